import os

import pytest

from pipelines.engines.docker.client import Client
from pipelines.engines.docker.resources import OWNER_LABEL
from pipelines.errors import MachineError
from pipelines.support.stop import Stop
from pipelines.support.text import digest
from tests.debian import Archive
from tests.integration.lab import lab  # noqa: F401
from tests.support import Checkout, unavailable


@pytest.fixture(scope="session")
def client():
    try:
        return Client(print, Stop())
    except MachineError as error:
        return unavailable(str(error))


@pytest.fixture
def api(client):
    with client.api() as api:
        yield api


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One folder for all workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture(scope="session")
def cache(client, shared, tmp_path_factory):
    """Each worker has its own, but they take turns at an image, so that none is built twice."""
    folder = tmp_path_factory.mktemp("cache")
    for name in ("locks", "wheels"):
        (shared / name).mkdir(exist_ok=True)
        (folder / name).symlink_to(shared / name)
    yield folder
    Checkout(folder, folder).run("clean", "--caches")


@pytest.fixture
def checkout(checkout, request):
    """No test may get another's cached result. A link is in every key, though nothing reads it."""
    name = f"test-{digest(request.node.nodeid)[:12]}"
    (checkout.path / "test-name").symlink_to(name)
    return checkout.write({name: request.node.nodeid})


@pytest.fixture
def owned_by(api):
    """The containers and networks that a process of the toolkit has made."""

    def find(process):
        things = api.containers(all=True, filters={"label": OWNER_LABEL})
        things += api.networks(filters={"label": OWNER_LABEL})
        return [thing for thing in things if f":{process.pid}:" in thing["Labels"][OWNER_LABEL]]

    return find


@pytest.fixture(scope="session")
def debian(shared):
    """Unpacks a package of Debian 12, or its source, without installing anything."""
    return Archive(shared / "apt", "bookworm").unpack
