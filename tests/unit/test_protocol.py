"""The boundary of a cell: both sides spell the same names, and nothing missing reads as empty."""

import re
import subprocess

import msgspec
import pytest

from pipelines.errors import MachineError
from pipelines.runner.sites.cell import protocol
from pipelines.runner.sites.cell.delivery import programs
from tests.support import require_program
from tests.unit.conftest import BIN

QUIET = "lo:" + " 0" * 16 + "\nIp: OutRequests\nIp: 0\n"
COMMON = {"step": "", "calls": "", "ccache": "", "missing-artifacts": "", "opened-as-artifacts": "", "binaries": "", "left-behind": "", "traffic": QUIET, "reports": None, "artifacts": None}  # fmt: skip
PHASE = {"opened": "osrc/a.c\0", "traffic": QUIET}
BUILD = COMMON | {
    **{f"{phase}/{name}": text for phase in ("configure", "compile") for name, text in PHASE.items()},
    **dict.fromkeys(["unrecognised", "removed", "built", "binaries-of-configure", "outside", "installed-outside"], ""),
    **dict.fromkeys(["logs", "option-records", "generated", "../../install"]),
    "tree": "81a4 'build/a.o'\0build/a.o\0",
    "hashes": f"{'0' * 64}  build/a.o\0",
    "kilobytes": "1\t.\n",
    "free-blocks": "1 4096\n",
}  # fmt: skip
JOB = COMMON | {
    "opened": "",
    "linked": "",
    "junit/offered": "",
    "junit/dealt": "",
    "automake-tests": "",
    "test-logs": "",
}


def request_of(kind, **values):
    return kind(**dict.fromkeys(kind.__struct_fields__, "x") | values)


READERS = {
    "build": (BUILD, protocol.BuildReport.read, request_of(protocol.BuildRequest, mode="fresh", bootstrap="")),
    "job": (JOB, protocol.JobReport.read, request_of(protocol.JobRequest)),
}  # fmt: skip


def read(kind, folder, parts):
    (folder / protocol.OUT).mkdir(parents=True)
    for name, text in parts.items():
        path = folder / protocol.OUT / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir() if text is None else path.write_text(text)
    _, reader, request = READERS[kind]
    return reader(request, 0, folder)


@pytest.mark.parametrize(
    "kind", protocol.ScriptRequest.__subclasses__(), ids=lambda kind: kind.script
)
def test_a_script_declares_the_inputs_of_its_request(kind):
    lines = re.findall(r"^declare (?:-a )?(.*)", programs()[f"{kind.script}.sh"], re.MULTILINE)
    inner = tuple(protocol.ScriptRequest.__subclasses__())
    own = [field.name for field in msgspec.structs.fields(kind) if field.type not in inner]
    assert sorted(" ".join(lines).split()) == sorted(own)


def test_shellcheck_passes_every_script_with_its_checks_of_undefined_variables():
    options = ["--shell=bash", "--external-sources", "--enable=check-unassigned-uppercase"]
    scripts = sorted(path.name for path in BIN.glob("*.sh"))
    done = subprocess.run([require_program("shellcheck"), *options, *scripts], cwd=BIN, capture_output=True, text=True)  # fmt: skip
    assert (done.returncode, done.stdout) == (0, "")
    assert not any(re.search(r"disable=.*SC215[34]", text) for text in programs().values())


@pytest.mark.parametrize("kind", READERS)
def test_any_part_that_is_missing_is_an_error(kind, tmp_path):
    parts = READERS[kind][0]
    assert read(kind, tmp_path / "whole", parts).status == 0
    for number, name in enumerate(parts):
        with pytest.raises(MachineError, match="lacks the part"):
            read(kind, tmp_path / str(number), {n: t for n, t in parts.items() if n != name})


@pytest.mark.parametrize("damage", [{"hashes": ""}, {"calls": "3\0\0/\0gcc\0-c\0"}, {"calls": "gcc\0"}])  # fmt: skip
def test_a_part_that_is_cut_short_is_an_error(damage, tmp_path):
    with pytest.raises(MachineError):
        read("build", tmp_path, BUILD | damage)


def counters(loopback=0, ethernet=0, requests=0, no_routes=0, refused=0):
    """Write /proc/net/dev and snmp as the kernel does, but with fewer counters."""
    rows = [f"{name}: {'0 ' * 9}{sent}{' 0' * 6}" for name, sent in (("lo", loopback), ("eth0", ethernet))]  # fmt: skip
    rows += ["Ip: OutRequests OutNoRoutes", f"Ip: {requests} {no_routes}"]
    rows += ["Tcp: MaxConn AttemptFails", f"Tcp: -1 {refused}"]
    return "\n".join(rows)


@pytest.mark.parametrize(
    ("printed", "went_outside", "was_refused"),
    [
        (counters(), False, False),
        (counters(loopback=40, requests=40), False, False),
        (counters(loopback=40, ethernet=2, requests=40), False, False),  # ARP alone
        (counters(loopback=40, ethernet=2, requests=41), True, False),
        (counters(no_routes=1), False, True),
        (counters(loopback=2, requests=2, refused=1), False, True),
        ("", True, True),
    ],
)
def test_the_kernels_counters_tell_whether_a_phase_used_the_network(printed, went_outside, was_refused, tmp_path):  # fmt: skip
    traffic = read("build", tmp_path, BUILD | {"compile/traffic": printed}).compiled.traffic
    assert (traffic.went_outside, traffic.was_refused) == (went_outside, was_refused)
