"""Meson. It refuses unknown options by itself."""

from pipelines.runner.spec.systems.base import BuildSystem

_TEST = (
    'meson test --print-errorlogs --num-processes "$PIPELINES_JOBS" '
    "${PIPELINES_SLOWDOWN:+--timeout-multiplier $PIPELINES_SLOWDOWN}"
)
_SOME_TESTS = rf"""
names=()
while IFS= read -r name; do
  ! is_chosen "$name" || names+=("$name")
done < <(meson test --list --no-rebuild | sed -E 's|^.* / ||; t; s/^([^ ]+ - )?[[:alnum:]_.+-]+://')
((${{#names[@]}} == 0)) || {_TEST} -- "${{names[@]}}"
"""

MESON = BuildSystem(
    name="meson",
    markers=("meson.build",),
    packages=("meson", "ninja"),
    programs=("meson", "ninja"),
    configure='meson setup --prefix="$INSTALL_DIR" --libdir=lib "$@" . "$SOURCE_DIR"',
    compile='ninja -j"$PIPELINES_JOBS"',
    install="meson install --no-rebuild",
    test=_TEST,
    some_tests=_SOME_TESTS,
    dist_inputs=("meson.build",),
    dist="meson dist --no-tests --formats gztar; made=(meson-dist/*.tar.gz)",
    dist_needs_git=True,
    logs=("meson-logs/meson-log.txt",),
)
