"""What we ask of other tools, held against the tools themselves."""

import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipelines.engines.docker.resources import DockerResources
from pipelines.images.cuda import fetch_part
from pipelines.runner.checks.instruments.compute_sanitizer import INSTRUMENT as COMPUTE_SANITIZER
from pipelines.support.progress import Activity
from pipelines.support.stop import Stop
from pipelines.support.threads import in_background
from tests.debian import Archive
from tests.support import ROOT, matrix_of, unavailable, wait_until

pytestmark = pytest.mark.slow
CATALOGUE = matrix_of("axes: {compiler: gcc}").catalogue


@pytest.mark.parametrize("name", ["debian-12", "debian-13"])
def test_apt_can_install_every_compiler_that_the_catalogue_offers(shared, name):
    distro = CATALOGUE.distros[name]
    archive = Archive(shared / f"apt-{name}", distro.suite)
    complaints = {}
    for kind, compiler in distro.compilers.items():
        for version in compiler.versions:
            install = CATALOGUE.compiler(distro, "apt", kind, version)
            packages = [*install.packages, *install.sanitizers, *install.cmake]
            complaints[f"{kind}-{version}"] = archive.cannot_install(packages)
    assert complaints == dict.fromkeys(complaints, "")


@pytest.mark.parametrize(
    "cuda",
    [str(each) for each in CATALOGUE.cuda if CATALOGUE.cuda_parts("compute-sanitizer", each)],
)
def test_each_compute_sanitizer_takes_our_flags(cache, tmp_path, cuda):
    (part,) = CATALOGUE.cuda_parts("compute-sanitizer", cuda)
    requirement = part.replace("{version}", cuda)
    folder = fetch_part(requirement, "amd64", cache, Activity(""), Stop(), refresh=False)
    (program,) = {path.resolve() for path in folder.rglob("compute-sanitizer/compute-sanitizer")}
    job = SimpleNamespace(compute_sanitizer=["memcheck"], compute_sanitizer_options=("--leak-check", "full"))  # fmt: skip
    script = f"report={tmp_path}/report\n{COMPUTE_SANITIZER.command(SimpleNamespace(spec=SimpleNamespace(job=job)))}"  # fmt: skip
    env = {"PATH": f"{program.parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-c", script, "launcher", "true"], env=env, timeout=120, check=False)
    # It opens its report only once it has read its flags.
    assert "=========" in (tmp_path / "report").read_text()


def test_a_run_with_nodes_waits_for_the_addresses_of_another(client, api, cache, caplog):
    if not client.is_private:
        unavailable("this uses up an engine's networks, so it needs the private daemon")
    resources = DockerResources(cache, "unused", cache, print, Stop())
    taken = []
    try:
        with pytest.raises(Exception, match="address pool"):  # noqa: PT012
            for number in range(40):
                labels = resources._labels
                taken.append(api.create_network(f"taken-{number}", internal=True, labels=labels))
        caplog.set_level("INFO", "pipelines")
        creating = in_background(lambda: resources._create_network("taken-last", Stop()))
        wait_until(lambda: creating.done() or "give back" in caplog.text)
        api.remove_network(taken.pop()["Id"])
        creating.result(timeout=60)
        assert api.networks(names=["taken-last"])
    finally:
        resources.close()


@pytest.fixture
def open_folder():
    """Only root may enter pytest's own folders."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_our_own_workflows_jobs_pass_as_a_user_with_no_ccache(open_folder):
    """GitHub's runner is not root, and has neither ccache nor the programs of our ./invoke."""
    if os.geteuid():
        unavailable("this needs root, to become another user")
    programs = open_folder / "bin"
    programs.mkdir()
    for path in Path("/usr/bin").iterdir():
        if path.name not in ("ccache", "mmdebstrap", "podman"):
            (programs / path.name).symlink_to(path)
    home = open_folder / "home"
    shutil.copytree(ROOT, home / "checkout", ignore=shutil.ignore_patterns(".venv", ".*_cache", ".pipelines"))  # fmt: skip
    # This Python may lie in root's home, which is then replaced by a folder that has only that.
    python = Path(sys.base_prefix)
    closed = [folder for folder in python.parents if not folder.stat().st_mode & stat.S_IXOTH]
    open_up = f"""
        mkdir {open_folder}/python && mount --bind {python} {open_folder}/python
        mount -t tmpfs -o mode=755 none {closed[-1]}
        mkdir -p {python} && mount --bind {open_folder}/python {python}
    """ if closed else ""  # fmt: skip
    script = f"""
        {open_up}
        chown -R 65534 {home} && cd {home}/checkout
        export HOME={home} TMPDIR={home} PYTHONPATH=$PWD CI=true PATH={Path(sys.executable).parent}:{programs}
        unset XDG_CACHE_HOME PYTEST_XDIST_WORKER
        setpriv --reuid=65534 --regid=65534 --clear-groups {shlex.quote(sys.executable)} -m pipelines run toolkit --variant unit
    """
    argv = ["unshare", "--mount", "bash", "-ec", script]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
