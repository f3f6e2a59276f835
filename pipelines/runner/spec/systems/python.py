"""A Python project, whose own backend builds a wheel. make_wheel.py does each step."""

from pipelines.runner.spec.layout import BACKEND_LOG, BIN
from pipelines.runner.spec.systems.base import BuildSystem

MAKE_WHEEL = f'python -I "$BUILD_DIR/../{BIN}/make_wheel.py"'

PYTHON = BuildSystem(
    name="python",
    markers=(),  # many a pyproject.toml only configures a linter
    programs=("python",),
    configure=f'{MAKE_WHEEL} configure "$@"',
    compile=f'{MAKE_WHEEL} build 2>&1 | tee "$BUILD_DIR/../{BACKEND_LOG}"',
    install=f"{MAKE_WHEEL} repair",
    test="",
    builds_in_copy=True,
)
