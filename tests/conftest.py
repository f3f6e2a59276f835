import contextlib
import os

import pytest
from hypothesis import settings

from pipelines.support import secrets
from tests.fake_github import FakeGitHub
from tests.support import Checkout

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="add the slow tests")
    parser.addoption("--edits", type=int, help="random edits for each build system and compiler")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


def pytest_configure():
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "GIT_", "PIPELINES_")) and name not in (
            "PIPELINES_DAEMON_DIR",
            "GIT_SSL_CAINFO",
        ):
            del os.environ[name]
    os.environ.update(
        PIPELINES_NO_PULL="1",
        GIT_CONFIG_GLOBAL=os.devnull,
        GIT_AUTHOR_NAME="Test",
        GIT_AUTHOR_EMAIL="test@example.org",
        GIT_COMMITTER_NAME="Test",
        GIT_COMMITTER_EMAIL="test@example.org",
    )


@pytest.fixture
def checkout(tmp_path, cache):
    """An empty project folder, whose awkward name every test thereby tries."""
    return Checkout(tmp_path / "my prøject's $(dir)", cache)


@pytest.fixture(autouse=True)
def no_declared_secrets(monkeypatch):
    """What one test's matrix.yaml declares as secret must not be masked in the next test."""
    for name in ("_names", "_logins"):
        monkeypatch.setattr(secrets, name, getattr(secrets, name))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def github():
    with contextlib.closing(FakeGitHub()) as fake:
        yield fake
