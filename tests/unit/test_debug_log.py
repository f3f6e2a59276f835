"""What a command tells of its own work."""

import re
import threading

import pytest
from docker import ContextAPI

from pipelines.engines.docker.address import engine_address
from pipelines.support import debug
from pipelines.support.locks import locked, try_lock
from pipelines.support.stop import Stop

LOG = ".pipelines/_debug.log"


def test_every_command_logs_its_calls_and_only_debug_shows_them(checkout):
    checkout.hello().commit()
    assert checkout.run("plan").err == ""
    assert re.search(r"git: rev-parse .*\n(.*\n)*.*git took \d\.\d+s", checkout.read(LOG))
    assert checkout.git("status", "--porcelain") == ""
    for words in (["plan", "--debug"], ["--debug", "plan"]):
        shown = checkout.run(*words).err
        assert "git took" in shown
        assert "invoke" not in shown
        assert checkout.read(LOG).endswith(shown)


def test_the_log_hides_secrets_and_logins(checkout):
    checkout.hello("secrets: [TOKEN]\nsettings: {setup-key: 'echo https://me:word@host/hunter2'}")
    checkout.run("images", "--print", env={"TOKEN": "hunter2"})
    assert "echo https://***@host/***" in checkout.read(LOG)
    assert not re.search("hunter2|me:word", checkout.read(LOG))


def test_the_log_is_bounded_and_keeps_its_end(tmp_path):
    with debug.debug_log(tmp_path / "log", shows_all=False):
        for number in range(5000):
            debug.logger.debug("%s line %d", "x" * 10_000, number)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 8 << 20
    assert (tmp_path / "log").read_text().endswith(" line 4999\n")


def test_an_ignored_error_is_logged(tmp_path):
    with debug.debug_log(tmp_path / "log", shows_all=False):
        with debug.ignoring(OSError, doing="reading"):
            (tmp_path / "absent").read_text()
        assert "ignored while reading: FileNotFoundError" in (tmp_path / "log").read_text()


def test_a_wait_says_once_what_it_is_for(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(debug, "_SILENT_SECONDS", 0)
    threading.Timer(0.5, try_lock(tmp_path / "lock").release).start()
    with debug.debug_log(None, shows_all=False), locked(tmp_path / "lock", Stop(), held_by="you"):
        assert capsys.readouterr().err == "Waiting for you.\n"


@pytest.mark.parametrize("way", ["variable", "link", "context"])
def test_the_private_daemon_is_known_by_any_name(tmp_path, monkeypatch, way):
    (tmp_path / "link").symlink_to("daemon/docker.sock")
    url = f"unix://{tmp_path}/{'link' if way == 'link' else 'daemon/docker.sock'}"
    monkeypatch.setenv("DOCKER_HOST", "" if way == "context" else url)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("DOCKER_CONTEXT", "ours")
    (tmp_path / "config.json").write_text("{}")
    ContextAPI.create_context("ours", host=url)
    monkeypatch.setenv("PIPELINES_DAEMON_DIR", str(tmp_path / "daemon"))
    assert engine_address().is_private
    assert engine_address().name == f"unix://{tmp_path}/daemon/docker.sock"
    monkeypatch.setenv("PIPELINES_DAEMON_DIR", str(tmp_path / "another"))
    assert not engine_address().is_private
