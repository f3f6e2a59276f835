"""The observer, on this machine's own kernel."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest

from pipelines.runner.sites.cell.protocol import read_opened
from tests.unit.conftest import BIN

PYTHON = f"{sys.executable} -S -c"
WAYS = {
    "read": "head -c 1 data",
    "a copy inside the kernel": "cat data >copy",
    "cp, which may clone": "cp --reflink=auto data copy",
    "an open for the size alone": "wc -c <data",
    "mmap": f"{PYTHON} 'import mmap; f = open(\"data\"); mmap.mmap(f.fileno(), 0, prot=1)'",
    "an empty environment": "env -i /bin/cat data",
    "a static program": "echo 'int open(); int main() { open(\"data\", 0); }' | gcc -w -static -xc -o s - && ./s",
    "exec": "./data",
    "a script's interpreter": "echo '#!./data' >script && chmod +x script && ./script",
    "the dynamic loader": "LD_PRELOAD=./data /bin/true",
    "dlopen": f"{PYTHON} 'import ctypes; ctypes.CDLL(\"./data\")' || true",
    "a symbolic link": "ln -s data link && cat link",
    "a hard link": "ln data link",
    "a path through /proc": "cat /proc/self/cwd/data",
    "a folder's descriptor": "exec 5<. && cat /dev/fd/5/data",
    "a rename": "mv data other",
    "a rename and back": "mv data other && mv other data",
    "a rename of its folder": "cd .. && mv folder other",
    "another file in its place": "echo x >new && mv new data",
    "truncate": f"{PYTHON} 'import os; os.truncate(\"data\", 1)'",
    "an append": "echo >>data",
    "chmod": "chmod 600 data",
    "removal": "rm data",
    "tar": "tar -cf archive data",
}  # fmt: skip
NO_WAYS = ["ls -l data", "test -f data", "cat other.txt", "ln -s data link", "find . -name data"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder").mkdir()
    shutil.copy("/bin/true", tmp_path / "folder/data")
    (tmp_path / "folder/other.txt").write_text("")
    return tmp_path / "folder"


@contextlib.contextmanager
def observing(helpers, folder, names):
    """Yields a function that adds a path, and a list that gets what was opened."""
    listed, found = folder.parent / "list", []
    listed.write_bytes(b"".join(os.fsencode(folder / name) + b"\0" for name in names))
    script = f"exec {helpers}/observe {listed} 3>&2"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(["bash", "-c", script], bufsize=0, **pipes) as observer:

        def add(name):
            observer.stdin.write(os.fsencode(folder / name) + b"\0")
            assert observer.stderr.read(1) == b"\n"

        assert observer.stderr.read(1) == b"\n"
        yield add, found
        records = os.fsdecode(observer.communicate()[0]).replace(f"{folder}/", "")
    assert observer.returncode == 0
    found.append(read_opened(records.split("\0")[:-1]))


def opened_by(helpers, folder, command, names=("data",)):
    with observing(helpers, folder, names) as (_, found):
        subprocess.run(["bash", "-c", command], cwd=folder, check=True, capture_output=True)
    return found[0]


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_reach_a_file_is_seen(helpers, folder, way):
    opened = opened_by(helpers, folder, WAYS[way])
    assert (opened.files, opened.unwatched) == (["data"], [])


@pytest.mark.parametrize("command", NO_WAYS)
def test_a_file_that_is_only_looked_at_is_proven_unopened(helpers, folder, command):
    assert opened_by(helpers, folder, command).files == []


def test_an_empty_file_counts_and_is_no_program(helpers, folder):
    opened = opened_by(helpers, folder, "cat other.txt; ./data", ["other.txt", "data"])
    assert (sorted(opened.files), opened.programs) == (["data", "other.txt"], ["data"])


def test_a_file_that_cannot_be_watched_counts_as_used(helpers, folder):
    opened = opened_by(helpers, folder, ":", ["absent", "data"])
    assert (opened.files, opened.unwatched) == (["absent"], ["absent"])


def test_more_events_than_the_kernel_queues_lose_nothing(helpers, folder):
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        names = [f"{number} \n\udcff" for number in range(min(int(limit.read()) // 2 + 100, 9000))]
    for name in names:
        (folder / name).touch()
    with observing(helpers, folder, names) as (_, found):
        for name in names[1:]:
            (folder / name).read_bytes()
    assert set(names[1:]) <= set(found[0].files)
    assert found[0].unwatched or names[0] not in found[0].files


@pytest.mark.parametrize(
    ("command", "used"), [("chmod +x data", False), ("rm data", False), ("./data; rm data", True)]
)
def test_a_program_that_is_named_later_counts_only_if_it_is_opened(helpers, folder, command, used):
    with observing(helpers, folder, []) as (add, found):
        add("data")
        subprocess.run(command, shell=True, cwd=folder, check=True)
    assert found[0].used_a_new_program is used


def test_with_no_list_there_is_no_proof(helpers, folder):
    assert subprocess.run([helpers / "observe", folder / "absent"], input=b"").returncode == 1


def test_a_link_waits_for_no_observer_that_could_not_start(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "state").mkdir()
    script = f"""
        helpers=/nowhere watch_folder=$PWD/state cell=$PWD
        source {BIN}/watch.sh
        start_watching
        read() {{ echo waited; }}
        source {BIN}/watch-program.sh /bin/true
    """
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, (tmp_path / "out/linked").read_text()[-5:]) == ("", "true\0")
