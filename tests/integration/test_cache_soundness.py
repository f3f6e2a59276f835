"""After any edits, a run with the caches gives what a build by hand in a new folder gives.

`pytest tests/integration/test_cache_soundness.py --full --edits 125` plays 1,000 edits.
"""

import io
import itertools
import re
import tarfile

import pytest

from pipelines.engines.docker.container import Container
from pipelines.support.stop import Stop
from tests.integration.edits import BUILD_FILES, Edits

BY_HAND = """
mkdir /w/build /w/install
export CC="%s -DFLAG=%s" NOTE=%s SOURCE_DIR=/w/src INSTALL_DIR=/w/install PIPELINES_JOBS=2
[ ! -e /w/src/Makefile ] || cp -a /w/src/. /w/build
(set -e; cd /w/src; {bootstrap}; cd /w/build; {configure}; {compile}; {install}) >&2
[ $? = 0 ] || exit 1
/w/install/bin/hello
(cd /w/build; {job unit}) >&2 || exit 2
"""
# Of the build and of unit, by that script's exit status.
OUTCOMES = [("passed", "passed"), ("failed", "skipped"), ("passed", "failed")]


@pytest.fixture
def by_hand(client, api, checkout, compiler):
    """Builds and tests the checkout with the bare compiler, and none of the toolkit's scripts."""
    started = {}

    def build():
        if not started:
            (image,) = checkout.json("images").json["images"]
            started["id"] = api.create_container(image["id"], ["sleep", "infinity"])["Id"]
            api.start(started["id"])
            commands = checkout.json("matrix", "--explain", compiler).json["commands"]
            started["script"] = re.sub(
                r"\{([a-z ]+)\}", lambda m: commands.get(m[1], ":").replace("%", "%%"), BY_HAND
            )
        container, packed, printed = Container(client, started["id"]), io.BytesIO(), bytearray()
        with tarfile.open(fileobj=packed, mode="w") as tar:
            tar.add(
                checkout.path,
                "w/src",
                filter=lambda m: None if re.search(r"/\.(git|pipelines)", m.name) else m,
            )
        container.run(["rm", "-rf", "/w"], print, Stop())
        container.put(io.BytesIO(packed.getvalue()), "/")
        script = started["script"] % (
            compiler,
            *re.findall(r"\d", checkout.read("matrix.yaml"))[-2:],
        )
        status = container.run(["bash", "-c", script], lambda _: None, Stop(), data=printed.extend)
        return OUTCOMES[status], printed.decode().strip()

    yield build
    if started:
        api.remove_container(started["id"], force=True)


def with_caches(checkout, cell, *, twins=False):
    """With `twins`, a second cell is built too, which shares the first's bootstrap and configure."""
    cells = [cell, f"{cell}_twin-second"] if twins else [cell]
    results = checkout.json("unit", *(["--matrix"] if twins else []), status=None).results
    outcomes = set()
    for each in cells:
        statuses = tuple(result["status"] for result in results if result["cell"] == each)
        installed = (checkout.path / ".pipelines" / each / "install").exists()
        outcomes.add((statuses, checkout.installed_output(each) if installed else ""))
    (outcome,) = outcomes
    return outcome


def pairs():
    for system, compiler in itertools.product(BUILD_FILES, ["gcc", "clang-18"]):
        is_usual = (system, compiler) == ("make", "clang-18")
        yield pytest.param(system, compiler, marks=() if is_usual else pytest.mark.slow)


@pytest.mark.parametrize(("system", "compiler"), list(pairs()))
def test_any_sequence_of_edits_gives_what_a_clean_build_does(
    checkout, by_hand, system, compiler, request, tmp_path
):
    checkout.env["PIPELINES_CACHE"] = str(tmp_path / "own-cache")
    checkout.env["PIPELINES_SHARED_CACHE"] = str(tmp_path / "shared-cache")
    request.addfinalizer(lambda: checkout.run("clean", "--caches"))
    edits, names = Edits(checkout, system, compiler), Edits.names()
    # The quick form gives each edit to one build system, and the full one each to all.
    turn = list(BUILD_FILES).index(system)
    sequence = (
        edits.random.sample(names, len(names))
        if request.config.getoption("--full")
        else names[turn::4]
    )
    if number := request.config.getoption("--edits"):
        sequence = edits.random.choices(names, k=number)
    first = by_hand()
    assert (first[0], with_caches(checkout, compiler)) == (OUTCOMES[0], first)
    for number, name in enumerate(sequence, 1):
        getattr(edits, name)()
        expected = by_hand()
        assert (expected[0] != OUTCOMES[0]) == name.startswith("break"), name
        found = with_caches(checkout, compiler, twins=number % 3 == 0)
        assert found == expected, sequence[max(0, number - 8) : number]
        if name.startswith("break"):
            edits.mend()
