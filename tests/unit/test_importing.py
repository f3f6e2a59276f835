"""From old builds to a matrix.yaml whose cells are exactly those builds."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pipelines.adoption.starter import first_matrix
from pipelines.adoption.survey import survey
from pipelines.adoption.workflows.factoring import factor
from pipelines.adoption.workflows.facts import Build, Fact, JobCommand
from pipelines.adoption.workflows.leftovers import Leftover, leftover_workflow
from pipelines.adoption.workflows.reading import Workflow, load
from pipelines.adoption.workflows.sections import Imported
from pipelines.adoption.yaml_text import entry
from pipelines.matrix.choice import Choice
from pipelines.matrix.plan import make_plan
from tests.support import Checkout, matrix_of


def build(compiler="gcc", options=(), labels=None, cuda="none", has_tests=True):
    return Build(
        system="cmake",
        subfolder="",
        values={"distro": "debian-13", "compiler": compiler, "cuda": cuda, "arch": "amd64"},
        facts=[Fact("configure", option) for option in options],
        jobs=[JobCommand("unit")] if has_tests else [],
        labels=labels or {},
        old_job="linux",
    )


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hello")
    return survey(Checkout(folder, folder).hello(system="cmake").path)


def written(surveyed, builds):
    imported = Imported(
        layout=factor(builds),
        checks={},
        path_filter={},
        branches=(),
        called_workflow=None,
        in_source=False,
    )
    return first_matrix(surveyed, (), imported)


builds = st.builds(
    build,
    compiler=st.sampled_from(["gcc", "gcc-13", "clang-18"]),
    options=st.sets(st.sampled_from(["-DA=ON", "-DB=ON", "-DMODE=x y", "-DC=a,b"])).map(sorted),
    labels=st.dictionaries(
        st.sampled_from(["mode", "cuda", "1"]), st.sampled_from(["a", "no", ""])
    ),
    cuda=st.sampled_from(["none", "13.0"]),
    has_tests=st.booleans(),
)


@given(st.lists(builds, min_size=1, max_size=12))
def test_the_cells_and_their_tests_are_exactly_the_old_builds(surveyed, old):
    def of_build(each):
        options = frozenset(fact.value for fact in each.facts)
        return each.values["compiler"], each.values["cuda"], options

    def of_cell(cell):
        return cell.value("compiler"), cell.value("cuda"), frozenset(cell.settings.configure)

    runs = make_plan(matrix_of(written(surveyed, old)), Choice(matrix=True)).runs
    built = [of_cell(run.cell) for run in runs if run.is_build]
    tested = [of_cell(run.cell) for run in runs if not run.is_build]
    assert built[0] == of_build(old[0])
    assert (len(built), set(built)) == (len(set(built)), set(map(of_build, old)))
    assert (len(tested), set(tested)) == (len(set(tested)), {of_build(b) for b in old if b.jobs})


def test_a_product_with_a_hole_is_written_as_a_person_would(surveyed):
    old = [
        build(compiler, [f"-DMODE={mode}", "-DALL=ON"], {"cc": compiler, "build_mode": mode})
        for compiler in ("gcc", "gcc-13", "clang-18")
        for mode in ("Debug", "Release", "Small")
        if (compiler, mode) != ("gcc-13", "Small")
    ]
    file = yaml.safe_load(written(surveyed, old))
    assert file["settings"]["configure"] == ["-DALL=ON", "-DMODE={{ build_mode }}"]
    assert file["axes"] == {
        "compiler": ["gcc", "gcc-13", "clang-18"],
        "build-mode": ["Debug", "Release", "Small"],
    }
    assert file["exclude"] == [{"when": {"compiler": "gcc-13", "build-mode": "Small"}}]
    assert file["tiers"] == {"full": None, "pr": {"extends": "full", "reduce": "pairwise"}}
    assert file["github"]["tiers"] == {"pull-request": "pr"}


@given(st.lists(st.text(st.characters(codec="ascii"), min_size=1, max_size=60), max_size=6))
def test_text_stays_text_in_yaml(items):
    value = {"list": items, "joined": "x\n" + "\n".join(map(repr, items)) + "x"}
    read = yaml.load("\n".join(entry("key", value)) + "\n", yaml.BaseLoader)["key"]
    assert (read["list"], read["joined"].rstrip("\n")) == (items, value["joined"])


def test_a_copied_job_keeps_what_its_workflow_gave_it():
    text = """
    on: pull_request
    permissions: {packages: read}
    env: {TOP: 1}
    jobs:
      linux: {runs-on: ubuntu-latest}
      version: {runs-on: ubuntu-latest, outputs: {number: x}}
      all:
        needs: [linux, version]
        strategy: {matrix: {os: [ubuntu-latest, macos-14]}}
        steps: [{run: "echo ${{ needs.version.outputs.number }} ${{ secrets.KEY }}"}]
    """
    workflow = Workflow("ci.yml", text, load(text))
    copy = load(leftover_workflow([Leftover(workflow, "all", [{"os": "macos-14"}])]))
    assert list(copy["jobs"]) == ["all", "version"]
    assert copy["on"] == {"workflow_call": {"secrets": {"KEY": {"required": False}}}}
    job = copy["jobs"]["all"]
    assert job["strategy"]["matrix"] == {"include": [{"os": "macos-14"}]}
    assert (job["needs"], job["env"]) == (["version"], {"TOP": 1})
    assert job["permissions"] == {"packages": "read"}
    assert job["if"] == "github.event_name == 'pull_request'"
