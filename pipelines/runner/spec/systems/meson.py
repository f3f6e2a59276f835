"""Meson, which refuses unknown options by itself."""

from pipelines.runner.spec.systems.base import BuildSystem, define_run_tests
from pipelines.support.shell import read_script

_TEST = (
    'meson test --print-errorlogs --num-processes "$PIPELINES_JOBS" '
    "${PIPELINES_SLOWDOWN:+--timeout-multiplier $PIPELINES_SLOWDOWN}"
)

MESON = BuildSystem(
    name="meson",
    markers=("meson.build",),
    packages=("meson", "ninja"),
    programs=("meson", "ninja"),
    configure='meson setup --prefix="$INSTALL_DIR" --libdir=lib "$@" . "$SOURCE_DIR"',
    compile='ninja -j"$PIPELINES_JOBS"',
    install="meson install --no-rebuild",
    test=_TEST,
    some_tests=define_run_tests(_TEST) + read_script(__file__, "meson-some-tests.sh"),
    option_records=(
        "meson-private/cmd_line.txt",
        "meson-info/intro-buildoptions.json",
        "meson-logs/meson-log.txt",
    ),
    libdir_option="--libdir=",
    dist_inputs=("meson.build",),
    dist="meson dist --no-tests --formats gztar; made=(meson-dist/*.tar.gz)",
    dist_needs_git=True,
    logs=("meson-logs/meson-log.txt",),
)
