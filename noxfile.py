"""The checks of pipelines itself. `./invoke` has already made the environment that they run in."""

import sys

import nox

from pipelines.nox import register_sessions

nox.options.default_venv_backend = "none"


def run_module(session: nox.Session, *arguments: str) -> None:
    session.run(sys.executable, "-m", *arguments, external=True)


@nox.session
def lint(session: nox.Session) -> None:
    """Style, types, and the direction of imports."""
    run_module(session, "ruff", "check")
    run_module(session, "ruff", "format", "--check")
    run_module(session, "mypy")
    check_imports = "from importlinter.cli import lint_imports_command as main; main()"
    session.run(sys.executable, "-c", check_imports, external=True)


@nox.session
def unit(session: nox.Session) -> None:
    """Tests that need no engine."""
    run_module(
        session, "pytest", "-q", "-nauto", "--dist=worksteal", "tests/unit", *session.posargs
    )


@nox.session
def integration(session: nox.Session) -> None:
    """Tests on a real engine. `-- --full` adds the slow ones."""
    run_module(
        session, "pytest", "-q", "-n3", "--dist=loadgroup", "tests/integration", *session.posargs
    )


@nox.session(default=False, name="docker-28")
def docker_28(session: nox.Session) -> None:
    """The integration tests on Docker 28, which is fetched from Debian sid."""
    tests = ("pytest", "-q", "-n3", "--dist=loadgroup", "tests/integration")
    run_module(session, "tests.docker28", *tests)


register_sessions()
