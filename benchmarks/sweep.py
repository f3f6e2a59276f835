"""How long a sweep takes on two SSH hosts, beside a shell loop of the same mpirun calls."""

import contextlib
import shutil
import statistics
import uuid
from collections.abc import Iterator
from pathlib import Path

from benchmarks.docker import LABEL, docker, remove_labelled
from benchmarks.figures import Figures
from benchmarks.processes import BenchmarkError, run, timed
from benchmarks.project import Project

_EXAMPLE = Path(__file__).parent.parent / "examples/plugin"
_HOSTS = ("alpha", "beta")
_SIZES = list(range(10))
_RAILS = list(range(10))
_BAD_RAIL = 7
_SUBJECT = f"a sweep of {len(_SIZES) * len(_RAILS)} variants"
_RANK = f"bin/ring && test $RAIL != {_BAD_RAIL}"
_BOOT = """\
mkdir -p /root/.ssh /run/sshd
install -m 600 /keys/key /root/.ssh/id_ed25519
cp /keys/key.pub /root/.ssh/authorized_keys
cp /keys/known_hosts /root/.ssh
exec /usr/sbin/sshd -D -h /root/.ssh/id_ed25519
"""
_LOOP = """\
cd /install
export INSTALL_DIR=/install
for size in {sizes}; do
  for rail in {rails}; do
    {launcher} -x INSTALL_DIR -x RAIL=$rail bash -c '{rank}' </dev/null
  done
done
exit 0
"""


def measure(folder: Path, rounds: int, figures: Figures) -> None:
    """Run the example's ring in every variant. The variants with one planted value fail."""
    project = Project(folder / "project")
    shutil.copytree(_EXAMPLE, project.folder, dirs_exist_ok=True)
    (project.folder / "hosts").write_text("\n".join(_HOSTS))
    ssh_config = folder / "keys/config"
    project.commit(_matrix(ssh_config))
    with contextlib.ExitStack() as clean_up:
        clean_up.callback(project.free_caches)
        image = project.ask("images")["images"][-1]["id"]
        project.run("build")
        install = project.folder / ".pipelines/default/install"
        clean_up.enter_context(_hosts(image, install, ssh_config))
        loop = _shell_loop(project).encode()

        def by_hand() -> None:
            printed = run(["ssh", "-F", ssh_config, _HOSTS[0], "bash"], stdin=loop)
            if printed.count(b"ring ok") < len(_SIZES) * (len(_RAILS) - 1):
                raise BenchmarkError(
                    f"the shell loop did not run every variant:\n{printed[-999:]!r}"
                )

        def sweep() -> None:
            printed = project.run("smoke", may_fail=True)
            if f"every one with rail={_BAD_RAIL}, and no other".encode() not in printed:
                raise BenchmarkError(f"the planted value was not blamed:\n{printed[-999:]!r}")

        contenders = [("toolkit", sweep), ("loop", by_hand)]
        for _ in range(rounds):
            for name, work in contenders:
                figures.add_seconds(_SUBJECT, "on two hosts", name, timed(work))
            contenders.reverse()
    samples = figures.seconds[_SUBJECT]["on two hosts"]
    ours, theirs = (statistics.median(samples[name]) for name in ("toolkit", "loop"))
    figures.ratios[f"{_SUBJECT}, against a shell loop"] = ours, theirs
    figures.save()


def _matrix(ssh_config: Path) -> dict[str, object]:
    smoke = {
        "cluster": "lab",
        "nodes": len(_HOSTS),
        "sweep": {"size": _SIZES, "rail": _RAILS},
        "env": {"RAIL": "{{ rail }}"},
        "run": _RANK,
        "expect": ["ring ok"],
    }
    cluster = {"type": "ssh", "hostfile": "hosts", "ssh-options": ["-F", str(ssh_config)]}
    return {
        "settings": {"packages": ["libfabric", "openmpi"]},
        "clusters": {"lab": cluster},
        "jobs": {"smoke": smoke, "host": {"run": "true", "packages": ["sshd"]}},
    }


def _shell_loop(project: Project) -> str:
    """Write the loop around the very mpirun options and variables that a sweep uses."""
    command = project.ask("smoke", "--dry-run")["launches"][0]["command"]
    launcher, _, _rank_script = command.rpartition(" bash ")
    sizes = " ".join(map(str, _SIZES))
    rails = " ".join(map(str, _RAILS))
    return _LOOP.format(sizes=sizes, rails=rails, launcher=launcher, rank=_RANK)


@contextlib.contextmanager
def _hosts(image: str, install: Path, ssh_config: Path) -> Iterator[None]:
    """Start sshd in a container for each host, and write the ssh config that reaches them."""
    keys = ssh_config.parent
    keys.mkdir()
    run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", keys / "key"])
    (keys / "known_hosts").write_text("* " + (keys / "key.pub").read_text())
    shutil.copytree(install, keys / "install", symlinks=True)
    token = uuid.uuid4().hex[:12]
    docker("network", "create", "--internal", token)
    try:
        config = []
        for host in _HOSTS:
            options = [f"--label={LABEL}={token}", f"--network={token}", "--init"]
            options += [f"--hostname={host}", f"--network-alias={host}"]
            options += [f"--volume={keys}:/keys:ro", f"--volume={keys}/install:/install:ro"]
            container = docker("run", "--detach", *options, image, "sh", "-c", _BOOT).strip()
            template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
            address = docker("inspect", "--format", template, container).strip()
            config += [f"Host {host}", f"HostName {address}"]
        config += ["Host *", "User root", "ConnectionAttempts 10"]
        config += [f"IdentityFile {keys}/key", f"UserKnownHostsFile {keys}/known_hosts"]
        ssh_config.write_text("\n".join(config) + "\n")
        yield
    finally:
        remove_labelled(token)
        docker("network", "rm", token)
