"""docs/tutorial.md, played as a reader would: its commands are run, and its diffs applied."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

BLOCK = re.compile(r"^```(console|diff)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Times, ids and bandwidths differ from run to run.
VARYING = re.compile(r"\b\d+m ?\d+s\b|\b\d+(\.\d+)?s\b|\b[0-9a-f]{7,64}\b|[\d.]+ MB/s")


def comparable(line):
    return " ".join(VARYING.sub("N", line).split())


def apply(diff, folder):
    name, *lines = diff.splitlines()
    old = "".join(f"{line[1:]}\n" for line in lines if not line.startswith("+"))
    new = "".join(f"{line[1:]}\n" for line in lines if not line.startswith("-"))
    path = folder / name.removeprefix("--- ")
    assert path.read_text().count(old) == 1, path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_the_tutorial_is_true(checkout, tmp_path):
    folder = tmp_path / "reader"
    folder.mkdir()
    (folder / "pipelines").symlink_to(ROOT)
    env = checkout.environment({})
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    played = 0
    for kind, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if kind == "diff":
            apply(text, folder)
            continue
        for step in re.split(r"(?m)^\$ ", text)[1:]:
            command, *shown = step.splitlines()
            if command.startswith("cd "):
                folder /= command.removeprefix("cd ")
                continue
            done = subprocess.run(
                ["bash", "-c", f"{{ {command}\n}} 2>&1"], cwd=folder, env=env, stdout=subprocess.PIPE, text=True
            )  # fmt: skip
            printed = [comparable(line) for line in done.stdout.splitlines()]
            for line in shown:
                assert line.strip() == "…" or comparable(line) in printed, done.stdout
            assert bool(done.returncode) == ("FAILED" in step), done.stdout
            played += 1
    assert played > 15
