"""The tuned Dockerfile that bake builds. It needs no more than BuildKit 0.8 has built in."""

import json
from collections.abc import Sequence

from benchmarks.cells import CCACHE_FOLDER, Cell, Workload
from pipelines.matrix.cells import CONTAINER_ROOT as ROOT

_CODE = r"-regextype egrep -type f -regex '.*\.(c|cc|cpp|cxx|cu|h|hh|hpp|cuh)'"
# No layer sees the docs, and bootstrap and configure see no code. So edits leave those cached.
_BLANK = f"""\
cp -a /context /sources; find /sources -type f -iname '*.md' -exec truncate -s 0 {{}} +
cp -a /sources /skeleton; find /skeleton {_CODE} -exec truncate -s 0 {{}} +"""

_FIXED_COMMIT = """\
cd /skeleton; export GIT_{AUTHOR,COMMITTER}_{NAME=a,EMAIL=a@example.invalid,DATE='@1 +0000'}
git init -q; git commit -q --allow-empty -m a; git tag -m a v0.0.0; rm -f .git/index"""

# The kept tree starts as a copy of the configured layer, and again whenever that layer is new.
_SEED_TREE = f"""\
if [[ ! {ROOT}/stamp -nt /configured/stamp ]]; then
  rm -rf {ROOT}/*; cp -a /configured/. {ROOT}; touch {ROOT}/stamp
fi"""

# By content, since BuildKit does not promise file times that make can use.
_COPY_CHANGES = f"""\
cd /context
find . {_CODE} -exec md5sum {{}} + | (cd $SOURCE_DIR; md5sum -c --quiet 2>/dev/null || true) |
  sed 's/: FAILED.*//' | xargs -r -d '\\n' cp --parents -t $SOURCE_DIR"""


def dockerfile(work: Workload, token: str, *, keep_trees: bool, fix_version: bool) -> str:
    """A new token shares no layer and no cache mount with an earlier build."""
    first = work.cells[0]
    history = [_FIXED_COMMIT] if fix_version and work.needs_git else []
    lines = [
        f"FROM {first.image} AS blanked",
        _run(first, ["target=/context"], f": {token}", _BLANK, *history),
        f"FROM {first.image} AS bootstrap",
        f"COPY --from=blanked /skeleton {ROOT}/src",
        _run(first, [], f": {token}", first.step("bootstrap")),
    ]
    for cell in work.cells:
        lines += _cell_stage(cell, work, token, keep_trees)
    # One target that gathers all cells is several times quicker, when cached, than one for each.
    lines.append("FROM scratch")
    lines += [f"COPY --from={cell.id} /installed /{cell.id}" for cell in work.cells]
    return "\n".join(lines) + "\n"


def _cell_stage(cell: Cell, work: Workload, token: str, keep_tree: bool) -> list[str]:
    ccache = f"type=cache,id=ccache-{token},target={CCACHE_FOLDER}"
    tree = f"type=cache,id=tree-{token}-{cell.id},target={ROOT}"
    # Mounting another stage is the only way to wait for it.
    leader = _warmed_by(cell, work.cells)
    wait = [f"from={leader.id},source=/installed,target=/leader"] if leader else []
    set_aside = [f"cd /; touch {ROOT}/stamp; mv {ROOT} /configured"] if keep_tree else []
    trees = [tree] if keep_tree else []
    seed = [_SEED_TREE] if keep_tree else []
    return [
        f"FROM {cell.image} AS {cell.id}",
        _run(
            cell,
            [ccache, f"from=bootstrap,source={ROOT}/src,target=/bootstrapped"],
            f"mkdir {ROOT}; cp -a /bootstrapped $SOURCE_DIR",
            cell.step("configure"),
            *set_aside,
        ),
        _run(
            cell,
            [ccache, *trees, "from=blanked,source=/sources,target=/context", *wait],
            *seed,
            _COPY_CHANGES,
            *map(cell.step, work.steps),
            "mkdir -p $INSTALL_DIR; cp -a $INSTALL_DIR /installed",
        ),
    ]


def _warmed_by(cell: Cell, cells: Sequence[Cell]) -> Cell | None:
    """Bake starts every stage at once, and then all of them would miss the compile cache."""
    earlier = cells[: cells.index(cell)]
    flags = cell.spec.axes.get("flags")
    same_compiler = [other for other in earlier if other.spec.compiler == cell.spec.compiler]
    same_compiler = [other for other in same_compiler if other.spec.as_cxx == cell.spec.as_cxx]
    same_flags = [other for other in same_compiler if other.spec.axes.get("flags") == flags]
    return next(iter(same_flags or same_compiler), None)


def _run(cell: Cell, mounts: Sequence[str], *lines: str) -> str:
    command = json.dumps(cell.shell(*lines))
    return " ".join(["RUN", *(f"--mount={mount}" for mount in mounts), command])
