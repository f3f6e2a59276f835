from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.errors import InputError, MachineError, RunFailure
from pipelines.results.findings import known_from, merge_findings
from pipelines.results.result import Finding, Result
from pipelines.runner.checks.diagnostics import Diagnostics
from pipelines.runner.checks.instruments.compute_sanitizer import INSTRUMENT as COMPUTE_SANITIZER
from pipelines.runner.checks.instruments.sanitizers import INSTRUMENT as SANITIZERS
from pipelines.runner.checks.instruments.valgrind import INSTRUMENT as VALGRIND
from pipelines.runner.checks.tests.cases import junit_files, read_junit
from pipelines.runner.checks.untested.branches import untaken_in
from pipelines.runner.jobs.consumer import named_by
from pipelines.triage.missing import missing_in
from tests.support import matrix_of


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("settings: {sanitize: [address, thread]}", "do not work together"),
        (
            "settings: {sanitize: leak}\naxes: {a: {b: , c: {sanitize: thread}}}",
            "do not work together",
        ),
        ("settings: {sanitize: adress}", 'Did you mean "address"'),
        ("settings: {sanitize: address}\njobs: {unit: {valgrind: true}}", "valgrind"),
        ("settings: {sanitize: address}\njobs: {a: {compute-sanitizer: memcheck}}", "cannot run"),
        ("jobs: {unit: {compute-sanitizer-options: --leak-check full}}", "Name a tool"),
        ("jobs: {a: {analyse: clangtidy}}", 'Did you mean "clang-tidy"'),
        ("jobs: {a: {analyse: cppcheck, run: ls}}", "its own command"),
        ("jobs: {a: {consumer: true, needs: []}}", "needs the build"),
        ("jobs: {a: {abi: false}}", "nothing to run"),
    ],
)
def test_what_cannot_work_is_refused_when_the_file_is_read(text, words):
    with pytest.raises(InputError, match=words):
        matrix_of(text)


def run_with(sources, start):
    findings = tuple(
        Finding(tool="t", rule="r", file="a.c", line=start + number, message="m", source=source)
        for number, source in enumerate(sources)
    )
    return Result(job="j", cell="c", variant=None, status="passed", findings=findings)


@given(st.lists(st.sampled_from("abc")), st.lists(st.sampled_from("abcd")), st.integers(1, 9))
def test_as_many_findings_are_new_as_were_added_wherever_the_old_ones_moved(old, added, shift):
    known = known_from([run_with(old, 1)])
    merged = merge_findings([run_with(added + old, shift)], known)
    assert sum(each.is_new for each in merged) == len(added)


def test_a_directive_in_a_comment_or_a_text_is_no_branch():
    source = (
        b'/*\n#if A\n*/\r\nchar *s = "/*";\n# if B && \\\n C // c\nint b;\n#else\nint c;\n#endif'
    )
    assert [(b.line, b.condition) for b in untaken_in(source, [4, 9])] == [(5, "B && C")]
    assert [b.condition for b in untaken_in(source, [4, 7])] == ["!(B && C)"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd examples && make", "examples/a.c examples/Makefile"),
        ('$CC "$SOURCE_DIR"/examples/a.c', "examples/a.c examples/Makefile"),
        ("$CC -Isrc src/demo.c top.c", "src/demo.c top.c"),
        ("ls . include", ""),
    ],
)
def test_a_consumer_gets_its_example_and_no_folder_of_the_librarys(command, expected):
    names = ["top.c", "examples/a.c", "examples/Makefile", "src/demo.c", "src/b.h", "include/a.h"]
    assert set(named_by(command, names, {"a.h", "b.h"})) == set(expected.split())


def test_a_sanitizers_report_in_an_unknown_form_is_a_finding_and_a_warning_is_not():
    places = SimpleNamespace(finding=lambda *parts: parts[-1])
    trouble = "ReserveShadowMemoryRange failed while trying to map"
    assert SANITIZERS.read(f"==7=={trouble}\n", places) == [trouble]
    assert (
        SANITIZERS.read("==7==WARNING: AddressSanitizer failed to allocate 0x1 bytes", places) == []
    )


@pytest.mark.parametrize(
    "report",
    [
        "FATAL: ThreadSanitizer: unexpected memory mapping 0x5e2a-0x5e2b",
        'ThreadSanitizer: CHECK failed: tsan_platform_linux.cpp:282 "((personality(old | ADDR_NO_RANDOMIZE))) != ((-1))"',
    ],
)
def test_too_wide_a_randomisation_is_the_machines_fault(report):
    with pytest.raises(MachineError, match="mmap_rnd_bits"):
        SANITIZERS.read(report, None)


def test_valgrinds_own_trouble_is_a_finding():
    places = SimpleNamespace(finding=lambda *parts: parts[-1])
    trouble = "Valgrind: debuginfo reader: Possibly corrupted debuginfo file."
    assert list(VALGRIND.read(f"==7== {trouble}\n", places)) == [trouble]


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        ('<testsuite><testcase name="a" time="NaN"/></testsuite>', [("a", "passed", 0)]),
        ('<testsuite><testcase name="a" time="1,200.5"/></testsuite>', [("a", "passed", 1200.5)]),
        ('<testsuite name="s"><testcase name="a"/><error/></testsuite>', [("a", "passed", 0), ("s", "failed", 0)]),
        ('<testsuite name="s" failures="1"><testcase name="a"/></testsuite>', [("a", "passed", 0), ("s", "failed", 0)]),
        (f'<?xml version="1.0"?><!-- {"x" * 2000} --><testsuites xmlns="u"><testcase name="a"><failure/></testcase></testsuites>', [("a", "failed", 0)]),
        ('<testsuite><testcase name="a"><system-out>No tests ran</system-out></testcase></testsuite>', [("a", "failed", 0)]),
        ('<testsuite><testcase name="a"><system-out>[0;33mNo tests ran</system-out></testcase></testsuite>', [("a", "failed", 0)]),
        ('<testsuite name="s" failures="1"><testcase name="a"><skipped/></testcase></testsuite>', [("a", "skipped", 0), ("s", "failed", 0)]),
        ("<docs><testsuite/></docs>", []),
    ],
)  # fmt: skip
def test_what_a_junit_file_says(tmp_path, xml, expected):
    (tmp_path / "a.xml").write_text(xml)
    cases = [each.case for path in junit_files(tmp_path) for each in read_junit(path)]
    assert [(case.name, case.status, case.seconds) for case in cases] == expected


def test_warnings_of_every_form_are_read_up_to_a_limit():
    diagnostics = Diagnostics()
    diagnostics(b'a.c:1:2: warning: "X" redefined\nb.cu(3): warning #177-D: unused\n')
    diagnostics(b"Makefile:3: warning: overriding recipe\n")
    assert [(each.path, each.rule) for each in diagnostics.messages()] == [("a.c", ""), ("b.cu", "#177")]  # fmt: skip
    diagnostics(b"".join(b"a.c:%d:1: warning: w [-Wa]\n" % line for line in range(50_000)))
    with pytest.raises(RunFailure, match="more than 50,000"):
        diagnostics.messages()


@pytest.mark.parametrize(
    "line",
    ["/bin/sh: 1: PROTOC-NOTFOUND: not found", "ld: cannot find -lZ-NOTFOUND", "a: libcuda.so.1: cannot open shared object file"],
)  # fmt: skip
def test_no_package_is_sought_for_what_none_can_have(line):
    assert missing_in(line) == []


PREFIXED = "========= COMPUTE-SANITIZER\n%s"
WRITE = """\
========= Invalid __global__ write of size 4 bytes
=========     at put(int *)+0x70 in /cuda/include/atomic.h:9
=========     by thread (4,0,0) in block (0,0,0)
=========         Device Frame: fill(int *)+0x20 in /src/fill.cu:12
=========
========= ERROR SUMMARY: 1 error
"""
FAILED_CALL = """\
========= Program hit cudaErrorInvalidValue (error 1) due to "invalid argument" on CUDA API call to cudaFree.
=========     Saved host backtrace up to driver entry point at error
=========     Host Frame: [0x454676]
=========                in /usr/lib/x86_64-linux-gnu/libcuda.so.1
=========     Host Frame:cudaFree [0x6b1c2]
=========                in %s
=========     Host Frame:main in /src/main.c:12 [0x1189]
=========                in /pipelines/build/app
=========
========= ERROR SUMMARY: 1 error
"""
RACE = """\
========= Error: Race reported between Write access at sum()+0x50 in /src/sum.cu:5
=========     and Read access at sum()+0x90 in /src/sum.cu:7 [1 hazard]
=========
========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)
"""


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (WRITE, [("invalid-write", "/src/fill.cu", 12)]),
        (RACE, [("race-reported", "/src/sum.cu", 5)]),
        (FAILED_CALL % "/usr/local/cuda-13.0/lib64/libnccl.so.2", []),
        (FAILED_CALL % "/pipelines/build/libown.so", [("program-hit", "/src/main.c", 12)]),
        ("========= ERROR SUMMARY: 0 errors\n", []),
        ("========= Target application terminated before first instrumented API call\n", []),
        ("========= RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)\n", [("error", "", 0)]),
        ("========= Error: Device not supported.\n========= ERROR SUMMARY: 0 errors\n", [("device-not", "", 0)]),
        ("", [("error", "", 0)]),
    ],
)  # fmt: skip
def test_what_compute_sanitizer_reports(report, expected):
    def first_own(frames):
        return next(((path, int(n)) for path, n in frames if path.startswith("/src")), ("", 0))

    places = SimpleNamespace(finding=lambda *parts: parts[1:4], first_own=first_own)
    assert COMPUTE_SANITIZER.read(PREFIXED % report, places) == expected
