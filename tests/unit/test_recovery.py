"""What a kill, a dead server or a damaged file leaves behind is mended by the next command."""

import io
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pipelines import git
from pipelines.config.model import Dependency
from pipelines.errors import MachineError, Stopped
from pipelines.images.remotes import Remotes
from pipelines.project.watching import marks_of
from pipelines.runner.reuse import url_store
from pipelines.runner.reuse.stores import FolderStore, read_value
from pipelines.support.files import building_folder, remove_abandoned, temporary_folder
from pipelines.support.stop import Stop
from pipelines.support.threads import in_background
from tests.support import Checkout, wait_until


@pytest.fixture
def silent_server():
    """Takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def dependency_at(port):
    return Dependency(git=f"http://127.0.0.1:{port}/a.git", ref="main")


def test_a_killed_commands_temporary_folder_is_removed_and_a_live_ones_is_not(tmp_path):
    script = (
        "import os, pathlib, sys; from pipelines.support.files import temporary_folder\n"
        "with temporary_folder(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    (tmp_path / "pipelines.mine").mkdir()
    with temporary_folder(tmp_path) as live:
        subprocess.run([sys.executable, "-c", script, tmp_path], check=False)
        assert len(list(tmp_path.iterdir())) == 3
        remove_abandoned(tmp_path)
        assert set(tmp_path.iterdir()) == {live, tmp_path / "pipelines.mine"}


def test_a_folder_that_is_not_finished_leaves_the_old_one(tmp_path):
    with building_folder(tmp_path / "kept") as new:
        (new / "old").touch()
    with pytest.raises(ZeroDivisionError), building_folder(tmp_path / "kept") as new:
        (new / "new").write_text(str(1 / 0))
    assert [path.name for path in tmp_path.rglob("*")] == ["kept", "old"]


def loose_object(mirror, name):
    sha = git.Mirror(mirror).run("rev-parse", name).strip()
    return mirror / "objects" / sha[:2] / sha[2:]


DAMAGE = {
    "a lock on a ref": lambda mirror: (mirror / "refs/heads/main.lock").touch(),
    "a missing file": lambda mirror: loose_object(mirror, "main:a").unlink(),
    "a missing tree": lambda mirror: loose_object(mirror, "main^{tree}").unlink(),
    "an empty object": lambda mirror: os.truncate(loose_object(mirror, "main:a"), 0),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_copy_of_a_dependency_is_fetched_again(tmp_path, cache, damage):
    upstream = Checkout(tmp_path / "upstream", None)
    upstream.write({"a": "kept", "b": "old"}).commit()
    dependency = Dependency(git="upstream", ref="main")

    def checked_out():
        remotes = Remotes(tmp_path, cache, {}, Stop())
        with remotes.checkout(dependency, remotes.pin("up", dependency)) as folder:
            return (folder / "a").read_text(), (folder / "b").read_text()

    checked_out()
    (mirror,) = (cache / "dependencies").iterdir()
    for path in mirror.glob("objects/??/*"):
        path.chmod(0o644)
    DAMAGE[damage](mirror)
    if "lock" in damage:
        upstream.write({"b": "new"}).commit()
    assert checked_out() == ("kept", upstream.read("b"))


def test_a_git_server_that_never_answers_is_given_up(tmp_path, silent_server, monkeypatch):
    monkeypatch.setattr(git, "_SECONDS_TO_ASK", 0.5)
    remotes = Remotes(tmp_path, tmp_path, {}, Stop())
    with pytest.raises(MachineError, match="quiet could not be fetched: git timed out"):
        remotes.pin("quiet", dependency_at(silent_server.getsockname()[1]))


def test_a_stop_ends_git_and_its_helper(tmp_path, silent_server):
    stop = Stop()
    remotes = Remotes(tmp_path, tmp_path, {}, stop)
    dependency = dependency_at(silent_server.getsockname()[1])
    pinning = in_background(lambda: remotes.pin("quiet", dependency))
    connection, _ = silent_server.accept()
    with connection:
        stop.request("enough")
        with pytest.raises(Stopped):
            pinning.result(timeout=30)
        wait_until(lambda: connection.recv(4096) == b"")


def test_a_server_that_failed_is_not_asked_again(tmp_path):
    asked = []

    class Down(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(503)

    with ThreadingHTTPServer(("127.0.0.1", 0), Down) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        remotes = Remotes(tmp_path, tmp_path, {}, Stop())
        for name in "abc":
            with pytest.raises(MachineError, match=f"dependency {name} could not .* 503"):
                remotes.pin(name, dependency_at(server.server_port))
        server.shutdown()
    assert len(asked) == 1


@pytest.mark.parametrize("is_listening", [False, True])
def test_a_shared_cache_that_is_down_is_a_miss_with_one_warning(
    silent_server, monkeypatch, is_listening
):
    monkeypatch.setattr(url_store, "_SECONDS_FOR_VALUE", 0.5)
    url = f"ftp://127.0.0.1:{silent_server.getsockname()[1]}/ci"
    if not is_listening:
        silent_server.close()
    said = []
    store = url_store.UrlStore(url, said.append, Stop())
    assert [read_value(store, f"{name}.json", int) for name in "ab"] == [None, None]
    assert [line.partition(": ")[2][:28] for line in said] == ["cannot read the shared cache"]
    with pytest.raises(OSError, match=r"timed out|refused"):
        store.write("a.json", io.BytesIO())


def test_a_blob_that_cannot_fit_takes_no_other_with_it(tmp_path):
    store = FolderStore(tmp_path)
    store.write(f"{'a' * 64}.json", io.BytesIO(b"small"))
    os.utime(tmp_path / f"{'a' * 64}.json", (1, time.time() - 60))
    store.write(f"{'b' * 64}.tar", io.BytesIO(bytes(200)))
    store.evict(100)
    assert [path.suffix for path in tmp_path.iterdir()] == [".json"]


def test_watch_takes_its_own_output_for_no_edit(checkout):
    checkout.hello().commit()
    script = (
        "import pathlib; from pipelines.project.watching import marks_of\n"
        "print(sorted(pathlib.Path(name).name for name in marks_of(pathlib.Path.cwd(), [])))"
    )
    with (checkout.path / "watch.log").open("w") as log:
        subprocess.run([sys.executable, "-c", script], cwd=checkout.path, stdout=log, check=True)
    assert checkout.read("watch.log") == "['Makefile', 'main.c', 'matrix.yaml', 'value.h']\n"
    assert str(checkout.path / "watch.log") in marks_of(checkout.path, [])


def test_a_locale_that_is_not_utf8_changes_nothing(tmp_path, cache):
    checkout = Checkout(tmp_path / "project", cache)
    checkout.hello("jobs: {say: {needs: [], run: 'echo é', expect: é}}")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "1 passed" in checkout.run("run", "say", "--engine", "host", env=ascii_only).out


def test_a_workflows_token_goes_to_its_own_github_server_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINES_CHECKOUT_TOKEN", "hunter2")
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://git.example")
    login = git.login_for("git@git.example:team/a.git")
    where = git.git(tmp_path, "ls-remote", "--get-url", "git@git.example:team/a.git", env=login)
    assert where == "https://git.example/team/a.git\n"
    answer = git.git(tmp_path, "credential", "fill", stdin=f"url={where}", env=login)
    assert "password=hunter2" in answer
    with pytest.raises(git.GitError, match="could not read Username"):
        git.git(tmp_path, "credential", "fill", stdin="url=https://other.example/a\n", env=login)


def test_too_many_dependencies_are_refused_at_once(checkout):
    commit = "1" * 40
    many = ", ".join(f"d{number}: {{git: ., ref: '{commit}'}}" for number in range(61))
    checkout.hello(f"settings: {{dependencies: {{{many}}}}}")
    assert "over 60 dependencies" in checkout.run("build", status=2).err
