"""A run gets only its own secrets, and no secret or login is left where others can read it."""

import base64
import gzip
import re
import time
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pipelines.support.threads import in_background
from tests.integration.test_dependencies import BUILT_BY, LIBRARY, MATRIX, USER, repository

SECRETS = {name: f"value-of-{name}" for name in ("S_ALL", "S_ONE", "S_VARIANT", "S_NOX", "S_SETUP")}
LIST_THEM = 'echo "has" ${!S_*} end'
NOXFILE = f"""
import nox

@nox.session(python=False)
def show(session):
    session.run("bash", "-c", {LIST_THEM!r}, external=True)
"""


@pytest.mark.parametrize("engine", ["docker", "host"])
def test_each_run_gets_the_secrets_that_it_is_given_and_no_other(checkout, engine):
    checkout.write({"noxfile.py": NOXFILE}).hello(f"""
        secrets: [S_ALL]
        settings: {{steps: {{install: '{LIST_THEM}'}}}}
        jobs:
          plain: {{run: '{LIST_THEM}'}}
          one: {{run: '{LIST_THEM}', secrets: [S_ONE]}}
          two: {{run: '{LIST_THEM}', variants: {{a: {{secrets: [S_VARIANT]}}}}, setup-secrets: S_SETUP}}
          session: {{nox: show, secrets: [S_NOX]}}
    """)
    results = checkout.json("ci", "--engine", engine, env=SECRETS).results
    had = {r["job"]: re.findall("^has (.*)end", Path(r["log"]).read_text(), re.M) for r in results}
    assert had == {
        "build": [""],
        "plain": ["S_ALL "],
        "one": ["S_ALL S_ONE "],
        "two": ["S_ALL S_VARIANT "],
        "session": ["S_ALL S_NOX "],
    }


def test_a_secret_in_a_failures_own_words_is_masked(checkout):
    checkout.hello("jobs: {use: {run: 'true', secrets: [S_ONE], expect: value-of-S_ONE}}")
    outcome = checkout.json("ci", status=1, env=SECRETS)
    assert outcome.result("use")["cause"]["line"] == 'no line of the output has "***"'


def test_no_secret_or_key_of_a_node_is_in_the_engines_events(checkout, api):
    secret = uuid.uuid4().hex
    job = "{nodes: 2, run: 'echo length ${#S_ONE}', expect: length 32, secrets: [S_ONE]}"
    checkout.hello(f"settings: {{packages: [libfabric, openmpi]}}\njobs: {{smoke: {job}}}", "autotools")  # fmt: skip
    began = int(time.time())
    process = checkout.start("smoke", env={"S_ONE": secret})
    checkout.finish(process)
    events = api.events(since=began, until=int(time.time()) + 1, decode=True)
    own = [e["Action"] for e in events if f":{process.pid}:" in str(e["Actor"]["Attributes"])]
    assert any("mpirun" in action for action in own)
    text = "\n".join(own)
    for packed in re.findall(r"H4sI[\w+/=]+", text):
        text += gzip.decompress(base64.b64decode(packed)).decode(errors="replace")
    assert (secret in text, "PRIVATE KEY" in text) == (False, False)


class PrivateFiles(SimpleHTTPRequestHandler):
    """Serves whoever has the login, and notes every command line of that moment."""

    def do_GET(self):
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                self.server.command_lines.add(path.read_text(errors="replace"))
            except OSError:
                continue
        if self.headers["Authorization"] == f"Basic {base64.b64encode(self.server.login).decode()}":
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="x"')
        return self.end_headers()


@pytest.mark.parametrize(("typed", "sent"), [("bot:%s%%40x", "bot:%s@x"), ("%s", "%s:")])
@pytest.mark.slow
def test_a_dependencys_login_reaches_its_server_and_nothing_else(checkout, tmp_path, typed, sent):
    word = uuid.uuid4().hex
    answer = repository(checkout, "answer", LIBRARY | BUILT_BY["make"])
    answer.git("update-server-info")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(PrivateFiles, directory=answer.path))
    server.login, server.command_lines = (sent % word).encode(), set()
    in_background(server.serve_forever)
    url = f"http://{typed % word}@127.0.0.1:{server.server_port}/.git"
    checkout.write(USER).matrix("axes: {compiler: [gcc]}").commit()
    checkout.matrix(MATRIX.replace("../answer", "'%s'") % ("gcc", url, "main"))
    env = {"no_proxy": "127.0.0.1"}
    try:
        shown = checkout.json("unit", "--shared-cache", tmp_path / "shared", env=env).out
    finally:
        server.shutdown()
    for words in (["--explain", "gcc"], ["--explain", "gcc", "--json"], ["--diff", "HEAD"]):
        shown += checkout.run("matrix", *words).out
    assert "http://***@127.0.0.1" in shown
    assert any("remote-http" in line for line in server.command_lines)
    folders = (checkout.path / ".pipelines", tmp_path / "shared", Path(checkout.env["PIPELINES_CACHE"]))  # fmt: skip
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    stored = "".join(path.read_text("latin-1") for path in files)
    assert word not in shown + stored + "".join(server.command_lines)
