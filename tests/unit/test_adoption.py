import json
import re
import subprocess

import jsonschema
import pytest
import yaml

from pipelines.adoption.starter import first_matrix
from pipelines.adoption.survey import survey
from pipelines.config.key_docs import with_current_tables
from pipelines.config.schema import json_schema
from pipelines.errors import InputError
from pipelines.tasks import namespace
from tests.support import PROJECTS, ROOT, matrix_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block that is no matrix.yaml, such as a workflow, is marked `yml`.
EXAMPLES = [
    pytest.param(text, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.fixture
def checkout(checkout):
    checkout.env["DOCKER_HOST"] = f"unix://{checkout.env['PIPELINES_CACHE']}/none.sock"
    return checkout


def test_with_no_engine_init_writes_what_is_certain_and_says_so(checkout):
    outcome = checkout.write({"configure.ac": "PKG_CHECK_MODULES(A, a >= 1)"}).run("init")
    assert "some packages may be missing" in outcome.out
    assert matrix_of(checkout.read("matrix.yaml")).config.settings.packages == ("pkgconfig(a)",)


def test_init_overwrites_nothing(checkout):
    checkout.write(PROJECTS["make"] | {"tasks.py": "mine"})
    assert checkout.json("init", "--tasks", "--nox").json["written"] == [
        "matrix.yaml",
        "noxfile.py",
    ]
    checkout.run("init", status=2)
    assert checkout.read("tasks.py") == "mine"


def test_doctor_gives_the_fix_for_each_problem(checkout):
    checkout.matrix("axes: {compiler: gc}")
    problems = {
        c["name"]: c
        for c in checkout.json("doctor", status=1).json["checks"]
        if c["status"] == "problem"
    }
    assert 'Did you mean "gcc"' in problems["matrix.yaml"]["detail"]
    assert "unset DOCKER_HOST" in problems["engine"]["fix"]
    checks = checkout.hello().json("doctor", status=1).json["checks"]
    assert "install:" in next(each["fix"] for each in checks if each["name"] == "workflows")


def test_an_unknown_docker_context_is_an_error_and_not_the_default_socket(checkout):
    env = {"DOCKER_HOST": None, "DOCKER_CONTEXT": "absent"}
    assert "there is no such context" in checkout.hello().run("doctor", status=1, env=env).out


def test_tab_completion(checkout):
    assert (
        "--fail-fast" in checkout.run("--complete", "--", "pipelines", "build", "--f").out.split()
    )
    assert "workflows" in checkout.run("--complete", "--", "pipelines").out.split()
    script = checkout.run("--print-completion-script", "bash").out
    subprocess.run(["bash", "-c", f"{script}\ncomplete -p pipelines"], check=True)


@pytest.mark.parametrize(
    "text", [pytest.param((ROOT / "matrix.yaml").read_text(), id="ours"), *EXAMPLES]
)
def test_every_example_loads_and_fits_the_schema(text):
    assert not matrix_of(text).warnings
    jsonschema.validate(json.loads(json.dumps(yaml.safe_load(text))), json_schema())


@pytest.mark.parametrize(
    "wrong", [{"setings": {}}, {"jobs": {"a": {"nodes": 0}}}, {"project": {"system": "x"}}]
)
def test_the_schema_refuses_mistakes(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(wrong, json_schema())


def test_the_schema_explains_keys_and_offers_values_without_refusing_others(checkout):
    checkout.write({"images/catalogue.yaml": "distros: {ours: {image: ours, family: apt}}"})
    schema = checkout.run("schema").json
    jsonschema.Draft7Validator.check_schema(schema)
    job = schema["definitions"]["Job"]["properties"]
    assert job["timeout"]["description"] == "The limit on each run. Default: 1h."
    assert job["nodes"]["description"] == "How many nodes it runs on."
    offered = schema["properties"]["axes"]["properties"]["distro"]["anyOf"][0]["items"]["enum"]
    assert {"debian-13", "ours"} <= set(offered)
    jsonschema.validate({"axes": {"distro": ["trixie"], "cuda": {"12.4": {"nvcc": True}}}}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"axes": {"cuda": {"12.4": {"nvc": True}}}}, schema)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_has_the_models_keys_and_no_dead_link(page):
    text = page.read_text()
    assert with_current_tables(text) == text, "run ./invoke manual"
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_manual_names_every_key_task_and_flag():
    manual = "\n".join(page.read_text() for page in PAGES)
    keys = [key for each in json_schema()["definitions"].values() for key in each["properties"]]
    keys += json_schema()["properties"]
    flags = [
        f"--{a.names[0]}"
        for task in namespace.tasks.values()
        for a in task.get_arguments()
        if not a.positional
    ]
    assert [
        name
        for name in {*keys, *namespace.tasks, *flags}
        if not re.search(rf"[` ]{name}\b", manual)
    ] == []


def test_init_finds_the_default_branch_from_another(checkout):
    checkout.write(PROJECTS["make"]).commit()
    checkout.git("branch", "-m", "master")
    checkout.git("checkout", "-qb", "try-pipelines")
    assert matrix_of(first_matrix(survey(checkout.path))).config.github.branches == ("master",)


@pytest.mark.parametrize(
    "macros",
    [
        "m4_define([YAML_MAJOR], 0)\nm4_define([YAML_MINOR], 2)\nm4_define([YAML_PATCH], 5)\n",
        "m4_define(x_major_version, [0])dnl\r\nm4_define(x_minor_version, [2])dnl\r\nm4_define(x_micro_version, [5])dnl\r\n",
    ],
)  # fmt: skip
def test_a_version_in_three_macros_is_found_and_a_guess_is_owned_up_to(checkout, macros):
    checkout.write({"configure.ac": "AC_INIT([x], [THE_VERSION])\n"}).run("init")
    checkout.commit()
    assert "0.1.0 is taken for the first" in checkout.run("release", "--dry-run").err
    (checkout.path / "matrix.yaml").unlink()
    checkout.write({"configure.ac": macros + checkout.read("configure.ac")}).run("init")
    checkout.commit()
    outcome = checkout.json("release", "--dry-run")
    assert (outcome.json["version"], outcome.err) == ("0.2.5", "")
    checkout.git("tag", "x-0.3-20220414")
    assert "reads x-0.3-20220414" in checkout.run("release", "--dry-run").err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("axes: {compiler: [gcc, clang-81]}", 'unknown compiler "clang-81"'),
        ("axes: {compiler: [gcc clang-18]}", "Put a comma"),
        ("settings: {packages: [pkg-config(a)]}", 'Did you mean "pkgconfig"'),
        ("settings: {packages: [pkgconfig(a >= 1)]}", "no version"),
        ("settings: {capabilities: ptrace}", 'Did you mean "SYS_PTRACE"'),
        ("settings: {user: 1000}", "Give a name"),
        ("settings: {build-args: {A: b}}", "none is set"),
        ("jobs: {unti: }", 'Did you mean "unit"'),
    ],
)
def test_a_newcomers_slip_is_refused_with_what_was_meant(text, words):
    with pytest.raises(InputError, match=words):
        matrix_of(text)


def test_help_starts_with_the_tasks_and_a_missing_word_is_explained(checkout):
    assert "\nBuild and test:\n  build  " in checkout.run("--help").out
    assert "--shard I/N" in checkout.run("build", "--help").out
    assert "shell needs ID\n  A cell's id" in checkout.run("shell", status=2).err
