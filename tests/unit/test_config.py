import codecs
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.config import expressions
from pipelines.config.merge import plain
from pipelines.config.problems import ConfigError
from tests.support import ROOT, matrix_of

CLEAN = """\
axes:
  distro: [debian-13]
  compiler: [gcc-13, clang-18]
  language: [c, c++]
  cuda: [none, 12.6]
settings:
  configure: [--one, --two]
"""


def summary(text):
    cells = matrix_of(text).tiers.resolve("all").cells
    return [(cell.id, cell.values, plain(cell.settings)) for cell in cells]


def problems(text):
    with pytest.raises(ConfigError) as caught:
        matrix_of(text)
    return caught.value.problems


@pytest.mark.parametrize(
    "typed",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        f"# caf\xe9\n{CLEAN}".encode("latin-1"),
        f"---\n{CLEAN}---\n".encode(),
        CLEAN.replace("\n", "  # why\n").encode(),
        CLEAN.replace("\n  ", "\n\u00a0\u00a0").encode(),
        CLEAN.replace(": ", ":\u00a0").encode(),
        CLEAN.replace("[--one, --two]", "--one '--two'").encode(),
        CLEAN.replace("[debian-13]", "Trixie").replace("gcc-13", "G++13").encode(),
        CLEAN.replace("debian-13", '"debian:13"').replace("c++]", "CXX]").encode(),
        CLEAN.replace("none", "None").replace("  cuda", "  CUDA").encode(),
        f"x-one: &one [--one]\n{CLEAN.replace('[--one,', '[*one,')}".encode(),
        (
            "x-s: &s {configure: [--one, --two]}\n"
            + CLEAN.replace("configure: [--one, --two]", "<<: *s")
        ).encode(),
    ],
)
def test_files_as_people_type_them_give_the_clean_result(typed):
    assert summary(typed) == summary(CLEAN)


def test_values_stay_text():
    matrix = matrix_of("settings: {env: {A: 12.10, B: on, C: no, D: 010, E: 1:30, F: null, G: }}")
    assert list(matrix.config.settings.env.values()) == [
        "12.10",
        "on",
        "no",
        "010",
        "1:30",
        "null",
        "",
    ]


def test_null_and_no_switch_nothing_on():
    config = matrix_of("settings: {image: null, steps: {test: ~}}\nrelease: null\ngithub: {registry: no}").config  # fmt: skip
    assert (config.settings.image, config.settings.steps.test, config.release) == (None, None, None)
    assert config.github.registry is False
    assert matrix_of("release: {changelog: none}").config.release.changelog is False


def test_every_mistake_is_reported_at_once_with_its_place_and_a_suggestion():
    found = problems("""\
        axes:
          compiler: [gcc, clnag-18]
        setings: {}
        settings:
          timeout: 10
          timeout: 5m
          cflags: ["{{ cuda_hom }}"]
        overrides:
          - when: {compilr: gcc}
        jobs:
          unit: {needs: [biuld]}
    """)
    assert [(p.at.line, p.at.column) for p in found] == [
        (2, 19), (3, 1), (5, 12), (6, 3), (7, 12), (9, 12), (11, 18),
    ]  # fmt: skip
    fixes = "\n".join(p.fix for p in found)
    for word in ("clang-18", "settings", "cuda_home", "compiler", "build"):
        assert f'Did you mean "{word}"?' in fixes
    assert str(found[0]).splitlines()[:3] == [
        'matrix.yaml:2:19: unknown compiler "clnag-18"',
        "  2 |   compiler: [gcc, clnag-18]",
        "    |                   ^^^^^^^^",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("- a", "takes a map"),
        ("version: 2", "Upgrade pipelines"),
        ("axes:\n\tcompiler: gcc", "not tabs"),
        ("axes: {compilers: [gcc, clang-18]}", 'Did you mean "compiler"'),
        ("axes: {compiler: []}", "has no values"),
        ("axes: {compiler: [gcc-13, GCC13]}", "repeats"),
        ("axes: {cuda: [12.10]}", "nvidia/cuda:12.10.0"),
        (
            "axes: {distro: [debian-12], compiler: [clang-18]}",
            "the catalogue has no clang-18 for debian-12",
        ),
        ("axes: {cuda: [11.8]}\nsettings: {nvcc: true}", "cuda-home: /usr/local/cuda"),
        ("overrides:\n- when:\n    cuda: !none", 'Quote it: "!none"'),
        ("tiers:\n  a:\n    cells:\n    - cuda: *", "Put quotes"),
        ("settings:\n  cc: {{ compiler }}", '"{{"'),
        ("settings: {env: {A-B: 1}}", "invalid variable name"),
        ("settings: {env: {CC: clang}}", "Set cc."),
        ("settings: {memory: 4}", "512m"),
        ("settings: {cflags: 'a {{ b'}", "never closed"),
        ("settings: {configure: [-x], steps: {configure: ./configure}}", '"$@"'),
        ("tiers: {a: {extends: b}, b: {extends: a}}", "extends itself"),
        ("jobs: {a: {run: x, needs: b}, b: {run: x, needs: a}}", "need each other"),
        ("jobs: {lint: }", "nothing to run"),
        ("jobs: {build: {run: make}}", "use settings"),
        ("jobs: {smoke: {run: x, nodes: 2}}", 'no "expect"'),
        ("jobs: {smoke: {run: x, nodes: 2, expect: a, artifacts: b}}", "keeps no artifacts"),
        ("jobs: {a: {run: x, cluster: containers}}", "Set nodes too"),
        (b"settings: {env: {A: caf\xe9}}", "not UTF-8"),
        ("jobs: {smoke: {run: x, nodes: two, expect: a}}", "whole number"),
        ("paths: [docs/]", 'Write "docs/**"'),
        ("paths: ['c++/**']", "repeats the character"),
        ("paths: ['!a']", "matches nothing"),
        ("report: {min-coverage: 80}", "nothing measures coverage"),
        ("clusters: {lab: {type: ssh}}", "no hostfile"),
        ("axes: {compiler: [gcc]}\nexclude: [{when: {compiler: gcc-13}}]", "matches no value"),
    ],
)
def test_bad_input_names_cause_and_fix(text, words):
    assert words in "\n".join(map(str, problems(text)))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * (1 << 20) + "\n", "1 MiB"),
        ("x-a: " + "[" * 10_000, "50 levels"),
        (
            "x-0: &a0 [1]\n"
            + "".join(f"x-{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12)),
            "200,000",
        ),
        (
            "axes:\n" + "".join(f"  a{n}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n" for n in range(20)),
            "100,000",
        ),
    ],
    ids=["size", "depth", "aliases", "cells"],
)
def test_limits_are_stated(text, limit):
    assert limit in str(problems(text)[0])


@given(st.data())
def test_no_damage_to_a_file_gives_anything_but_a_config_error(data):
    text = (ROOT / "matrix.yaml").read_text()
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(text)))
        junk = data.draw(st.text(" \n\t:-[]{},*&!\"'#|>x1", max_size=3))
        text = text[:at] + junk + text[at + data.draw(st.integers(0, 12)) :]
    try:
        assert matrix_of(text.encode()).tiers.names
    except ConfigError as error:
        assert error.problems  # noqa: PT017


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
    | st.just("a'\"$(id)`id`\\")
)
def test_a_substituted_value_stays_text_inside_any_quotes(value):
    command = """# it's
    printf '%s|' {{ v }} "<{{ v }}>" '<{{ v }}>' "$(printf '%s.' {{ v }})" "it's #' {{ v }}" """
    script = expressions.render(command, {"v": value}, shell=True)
    printed = subprocess.run(
        ["bash", "-c", script], capture_output=True, check=True
    ).stdout.decode()
    assert printed == f"{value}|<{value}>|<{value}>|{value}.|it's #' {value}|"


def test_a_here_document_takes_only_values_that_need_no_quotes():
    command = "cat <<-'END'\nit's {{ inside }}\n\tEND\necho $((1<<2)) {{ after }}"
    script = expressions.render(command, {"inside": "1.0", "after": "a $b"}, shell=True)
    assert subprocess.check_output(["bash", "-c", script]) == b"it's 1.0\n4 a $b\n"
    with pytest.raises(ConfigError, match="here-document"):
        expressions.render(command, {"inside": "$(id)", "after": "x"}, shell=True)


def test_only_double_braces_are_special():
    text = "${#a[@]} {% x %} {# y #} {{ v | upper }} {{ '{{' }}"
    assert expressions.render(text, {"v": "a"}) == "${#a[@]} {% x %} {# y #} A {{"


@pytest.mark.parametrize("expression", ["v.__class__", "v * 99999", "9 ** 9", "v.nothing"])
def test_expressions_are_sandboxed(expression):
    with pytest.raises(ConfigError, match="cannot evaluate"):
        expressions.render(f"{{{{ {expression} }}}}", {"v": "a"})
