"""The constants of installed headers, as this machine's own compilers evaluate them."""

import contextlib
import re
import subprocess
from types import SimpleNamespace

import pytest
from packaging.version import Version

from pipelines.runner.checks.abi import excuses
from pipelines.runner.checks.abi.constants import compare_constants
from pipelines.runner.checks.abi.headers import QUESTIONS_FILE, HeaderCompiler, macro_questions
from pipelines.support.shell import Variables
from tests.support import require_program


class LocalBatches:
    """Runs a batch in a folder of this machine."""

    def __init__(self, folder):
        self._folder = folder

    def texts(self, commands):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        runs = [subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=self._folder, **options) for command in commands]  # fmt: skip
        return [(run.returncode, run.stdout) for run in runs]

    @contextlib.contextmanager
    def run(self, commands):
        yield [SimpleNamespace(status=status, text=text) for status, text in self.texts(commands)]


@pytest.fixture
def compare(tmp_path):
    """Compares two texts of include/net.h, beside other headers that stay as they are."""

    def run(old_text, new_text, others=None):
        installs = []
        for side, text in (("old", old_text), ("new", new_text)):
            installs.append({"include/net.h": text + "\n"} | (others or {}))
            (tmp_path / side / "include").mkdir(parents=True)
            for name, content in installs[-1].items():
                (tmp_path / side / name).write_text(content)
        (tmp_path / QUESTIONS_FILE).write_text(macro_questions(installs))
        commands = {"c": [require_program("gcc")], "c++": [require_program("g++")]}
        compiler = HeaderCompiler(commands=commands, environment=Variables(), batches=LocalBatches(tmp_path))  # fmt: skip
        return compare_constants(*installs, compiler)

    return run


def values(changes):
    return {constant.name: (constant.old, constant.new) for constant in changes.changed}


@pytest.mark.parametrize(
    ("template", "old", "new", "changed"),
    [
        ("#define BIT(n) (1u << (n))\n#define SYNC BIT(%s)", 1, 2, {"SYNC": (2, 4)}),
        ("#define BIT(n) (%s << (n))\n#define SYNC BIT(1)", 1, 2, {"SYNC": (2, 4)}),
        ("#define SYNC %s", "0x10", "(1 << 4)", {}),
        ("#define SERVER %s", 1, -1, {"SERVER": (1, -1)}),
        ('#define KEY "%s"', "a", "b", {"KEY": ('"a"', '"b"')}),
        ("#define SCALE %s", 0.5, 0.25, {"SCALE": (0.5, 0.25)}),
        ("#define NONE ((void *)%s)", -1, 0, {"NONE": (-1, 0)}),
        ("struct s { %s a; };\n#define SIZE sizeof(struct s)", "char", "int", {"SIZE": (1, 4)}),
        ("enum { A = %s };\n#define B (A + 1)\n#define A A", 1, 2, {"A": (1, 2), "B": (2, 3)}),
        ("%s", "#define A 1", "enum { A = 2 };", {"A": (1, 2)}),
        ("%s", "#define A 1", "enum { A = 1 };", {}),
        ("static const int limit = %s;", 1, 2, {"limit": (1, 2)}),
        ("namespace n { struct S { static constexpr long k = %s; }; }", 1, 2, {"n::S::k": (1, 2)}),
        ("namespace n { enum class E { A = %s }; }", 1, 2, {"n::E::A": (1, 2)}),
        ("namespace n { constexpr double d = %s; }", 1.5, 2.5, {"n::d": (1.5, 2.5)}),
        ("static inline int f(void) { enum { A = %s }; return A; }", 1, 2, {}),
    ],
)
def test_a_constant_is_judged_by_its_value(compare, template, old, new, changed):
    changes = compare(template % old, template % new)
    assert (values(changes), changes.left_out) == (changed, {})


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("int f(int);\n#define NOW f(%s)", "NOW"),
        ("#ifdef _WIN32\n#define FLAG %s\n#endif", "FLAG"),
        ("#include <absent.h>\n#define FLAG %s", "include/net.h"),
    ],
)
def test_an_edit_that_cannot_be_judged_is_listed(compare, template, name):
    changes = compare(template % 1, template % 2)
    assert (changes.changed, list(changes.left_out)) == ([], [name])


def test_a_header_that_does_not_compile_hides_no_other(compare):
    changes = compare("#define A 1", "#define A 2", {"include/win.h": "#include <windows.h>\n"})
    assert values(changes) == {"A": (1, 2)}


def excuse_of(changes, suppressions=""):
    known = excuses.Excuses(last_version=Version("1.4.0"), project_names=["net-io"], suppressions=suppressions)  # fmt: skip
    return known.of(changes.changed)


def test_only_the_projects_version_is_excused(compare):
    versions = ["NET_VERSION", "NET_IO_VERSION_MINOR", "NET_MINOR", "kVersionMinor"]
    versions += ["NE_TIO_VERSION"]
    others = ["NET_SERVER", "NET_PROTOCOL_VERSION", "NET_MAJOR", "NET_BUILD", "NET_UPDATE"]
    others += ["PROTOCOL_VERSION"]
    template = "".join(f"#define {name} %(number)s\n" for name in versions + others)
    template += '#define USER_AGENT "net/1.%(number)s.0"'
    changes = compare(template % {"number": 4}, template % {"number": 5})
    assert excuse_of(changes) == dict.fromkeys([*versions, "USER_AGENT"], excuses.VERSION)


def test_only_a_last_enumerator_that_counts_is_excused(compare):
    new = """
        enum color { RED, NEW_COLOR, COLOR_COUNT };
        typedef enum { netSum, netProd, netNEW, netNumOps } netRedOp_t;
        enum { OPT_A, OPT_B, OPT_NEW, OPT_BUFFER_SIZE };
        enum { KEY_A, KEY_NEW, KEY_MAX, KEY_B = 100 };
        enum { TAG_A, TAG_NEW, TAG_NUM_THREADS };
        typedef enum { NET_OK, NET_ERROR_IO, NET_ERROR_NEW, NET_ERROR_COUNT } net_status;
    """
    changes = compare(re.sub(r"\w*NEW\w*,", "", new), new)
    assert len(changes.changed) == 6
    counts = ["COLOR_COUNT", "netNumOps", "NET_ERROR_COUNT"]
    assert excuse_of(changes) == dict.fromkeys(counts, excuses.COUNT)


def test_an_abignore_file_excuses_what_it_names(compare):
    template = "#define A_TIMEOUT %d\n#define B %d\n#define C %d\nenum mode { FAST = %d };"
    changes = compare(template % (1, 1, 1, 1), template % (2, 2, 2, 2))
    text = "; why\n[suppress_variable]\n  name_regexp = _TIMEOUT$\n[suppress_variable]\nname = B\n[suppress_type]\nname = mode\n"
    assert excuse_of(changes, text) == dict.fromkeys(["A_TIMEOUT", "B", "FAST"], excuses.NAMED)


def test_the_high_bytes_of_an_initialiser_count(compare):
    changes = compare("#define LOCK { 0x4c4b, 0 }", "#define LOCK { 0x4d4b, 0 }")
    assert [constant.name for constant in changes.changed] == ["LOCK"]
