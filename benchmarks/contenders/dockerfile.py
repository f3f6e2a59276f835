"""The tuned Dockerfile that bake builds. It needs no more than BuildKit 0.8 has built in."""

import json
from collections.abc import Sequence

from benchmarks.cells import CCACHE_FOLDER, Cell

# Bootstrap and configure see the .c files empty, so an edit to one leaves their layers cached.
_BLANK_SOURCES = "cp -a /context /skeleton; find /skeleton -name '*.c' -exec truncate -s 0 {} +"

# The kept tree starts as a copy of the configured layer, and again whenever that layer is new.
_SEED_TREE = """\
if [[ ! /work/stamp -nt /configured/stamp ]]; then
  rm -rf /work/*; cp -a /configured/src /configured/build /work; touch /work/stamp
fi"""

# By content, since BuildKit does not promise file times that make can use.
_COPY_CHANGES = """\
cd /context
find . -name '*.c' | while read -r name; do
  cmp -s "$name" "$SOURCE_DIR/$name" || cp "$name" "$SOURCE_DIR/$name"
done"""


def dockerfile(cells: Sequence[Cell], token: str, *, keep_trees: bool) -> str:
    """A new token shares no layer and no cache mount with an earlier build."""
    first = cells[0]
    lines = [
        f"FROM {first.image} AS skeleton",
        _run(first, ["target=/context"], f": {token}", _BLANK_SOURCES),
        f"FROM {first.image} AS bootstrap",
        "COPY --from=skeleton /skeleton /work/src",
        _run(first, [], f": {token}", first.step("bootstrap")),
    ]
    for cell in cells:
        lines += _cell_stage(cell, _warmed_by(cell, cells), token, keep_trees)
    # One target that gathers all cells is several times quicker, when cached, than one for each.
    lines.append("FROM scratch")
    lines += [f"COPY --from={cell.id} /installed /{cell.id}" for cell in cells]
    return "\n".join(lines) + "\n"


def _cell_stage(cell: Cell, leader: Cell | None, token: str, keep_tree: bool) -> list[str]:
    ccache = f"type=cache,id=ccache-{token},target={CCACHE_FOLDER}"
    tree = f"type=cache,id=tree-{token}-{cell.id},target=/work"
    # Mounting another stage is the only way to wait for it.
    wait = [f"from={leader.id},source=/installed,target=/leader"] if leader else []
    return [
        f"FROM {cell.image} AS {cell.id}",
        _run(
            cell,
            [ccache, "from=bootstrap,source=/work/src,target=/bootstrapped"],
            "mkdir /work; cp -a /bootstrapped $SOURCE_DIR",
            cell.step("configure"),
            *["touch /work/stamp; mv /work /configured"] * keep_tree,
        ),
        _run(
            cell,
            [ccache, *[tree] * keep_tree, "target=/context", *wait],
            *[_SEED_TREE] * keep_tree,
            _COPY_CHANGES,
            cell.step("compile"),
            cell.step("install"),
            "cp -a $INSTALL_DIR /installed",
        ),
    ]


def _warmed_by(cell: Cell, cells: Sequence[Cell]) -> Cell | None:
    """Bake starts every stage at once, and then all of them would miss the compile cache."""
    same_compiler = [other for other in cells[: cells.index(cell)] if other.cc == cell.cc]
    same_flags = [other for other in same_compiler if other.flags == cell.flags]
    return next(iter(same_flags or same_compiler), None)


def _run(cell: Cell, mounts: Sequence[str], *lines: str) -> str:
    command = json.dumps(cell.shell(*lines, ccache=True))
    return " ".join(["RUN", *(f"--mount={mount}" for mount in mounts), command])
