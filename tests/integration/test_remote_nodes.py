"""SSH hosts and Slurm, against a real two-node lab in containers that these tests start."""

import os
import shlex
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from pipelines.engines.docker.resources import OWNER_LABEL
from pipelines.support import machine
from tests.integration.test_dependencies import BUILT_BY, LIBRARY, TOOL, repository
from tests.support import Checkout, require_program, slow_except, wait_until

pytestmark = pytest.mark.xdist_group("lab")

NAMES = ("alpha", "beta")
SLURM_CONF = """
ClusterName=lab
SlurmctldHost=alpha
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
StateSaveLocation=/var/spool/slurmctld
NodeName=alpha,beta CPUs=4
PartitionName=main Nodes=ALL Default=YES
PartitionName=closed Nodes=ALL State=DOWN
"""
BOOT = """
set -e
mkdir -p /root/.ssh /run/sshd /run/munge /var/spool/slurmctld /var/spool/slurmd
umask 077
echo "$KEY" | tee /root/.ssh/id_ed25519 >/etc/ssh/lab_key
echo "$PUBLIC" >/root/.ssh/authorized_keys
echo "* $PUBLIC" >/root/.ssh/known_hosts
chmod o+x /root
useradd -m -p '*' -s /bin/bash user && cp -r /root/.ssh /home/user && chown -R user /home/user
umask 022
echo "$CONF" >/etc/slurm/slurm.conf
echo CgroupPlugin=disabled >/etc/slurm/cgroup.conf
until getent hosts alpha && getent hosts beta; do sleep 0.1; done
munged --force
[ "$HOSTNAME" != alpha ] || slurmctld
slurmd
/usr/sbin/sshd -h /etc/ssh/lab_key
while :; do sleep 3600 & wait; done
"""


@dataclass
class Lab:
    folder: Path
    addresses: dict
    tools: Path

    @property
    def ssh_options(self):
        return f"-F {self.folder}/config"

    def run(self, command, host="alpha"):
        argv = ["ssh", *self.ssh_options.split(), host, command]
        return subprocess.run(argv, capture_output=True, text=True).stdout.strip()

    def leftovers(self):
        command = "ls -d /tmp/pipelines-*; grep -la 'sleep.60[0]' /proc/*/cmdline; squeue -h"
        return "".join(self.run(command, host) for host in NAMES)


@pytest.fixture(scope="module")
def lab(client, cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    recipe = Checkout(folder / "image", cache).hello(
        "settings: {packages: [libfabric, openmpi]}\n"
        "jobs: {node: {run: x, packages: [sshd, slurmctld, slurmd, slurm-client, munge]}}",
        "autotools",
    )
    image = recipe.json("images").json["images"][-1]["id"]
    subprocess.run(
        [require_program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", folder / "key"],
        check=True,
    )
    public = (folder / "key.pub").read_text()
    env = {"KEY": (folder / "key").read_text(), "PUBLIC": public, "CONF": SLURM_CONF}
    tools = Path(require_program("apptainer")).parents[1]
    network, labels = f"lab-{os.getpid()}", {OWNER_LABEL: machine.owner()}
    with client.api() as api:
        api.create_network(network, internal=True, labels=labels)
        ids = {}
        try:
            for name in NAMES:
                ids[name] = api.create_container(
                    image,
                    ["bash", "-c", BOOT],
                    hostname=name,
                    environment=env,
                    labels=labels,
                    # Apptainer needs a user namespace, which Docker's usual profile denies.
                    host_config=api.create_host_config(
                        network_mode=network,
                        security_opt=["seccomp=unconfined"],
                        binds={str(tools): {"bind": str(tools), "mode": "ro"}},
                    ),
                    networking_config=api.create_networking_config(
                        {network: api.create_endpoint_config(aliases=[name])}
                    ),
                )["Id"]
                api.start(ids[name])
            addresses = {
                name: api.inspect_container(each)["NetworkSettings"]["Networks"][network][
                    "IPAddress"
                ]
                for name, each in ids.items()
            }
            (folder / "known").write_text(f"* {public}")
            hosts = "".join(
                f"Host {name}\nHostName {address}\n" for name, address in addresses.items()
            )
            common = f"Host *\nUser root\nIdentityFile {folder}/key\nUserKnownHostsFile {folder}/known\nKexAlgorithms curve25519-sha256\n"
            (folder / "config").write_text(hosts + common)
            made = Lab(folder, addresses, tools)
            wait_until(lambda: made.run("sinfo -h -p main -o '%D %t'") == "2 idle")
            yield made
        finally:
            for each in ids.values():
                api.remove_container(each, force=True)
            api.remove_network(network)


def project(checkout, lab, kind, command="true", cluster="", job="", distro="debian-13"):
    where = {"ssh": "type: ssh, hostfile: hosts", "slurm": "type: slurm, login: alpha"}[kind]
    checkout.write({"hosts": "alpha slots=1\nbeta slots=3\n"})
    return checkout.hello(
        f"""
        axes: {{distro: [{distro}]}}
        settings: {{packages: [libfabric, openmpi]}}
        clusters:
          lab: {{{where}, ssh-options: {lab.ssh_options}, {cluster}}}
        jobs:
          smoke:
            cluster: lab
            nodes: 2
            env: {{A: "a 'b' $c"}}
            expect: c 1
            run: bin/hello; echo "$RANK/$WORLD_SIZE $LOCAL_RANK $MASTER_ADDR $A"; {command}
            {job}
        """,
        "autotools",
    )


def test_ssh_hosts_with_differing_slots(checkout, lab):
    outcome = project(checkout, lab, "ssh").json("smoke")
    assert "[rank 0 alpha] 0/4 0 alpha a 'b' $c" in outcome.err
    assert "[rank 3 beta] 3/4 2 alpha a 'b' $c" in outcome.err
    assert lab.leftovers() == ""
    assert not checkout.json("smoke").result("smoke")["cached"]


def test_an_unknown_host_key_is_refused(checkout, lab):
    project(checkout, lab, "ssh").replace(
        "matrix.yaml", "ssh-options: ", "ssh-options: -oUserKnownHostsFile=/dev/null "
    )
    assert (
        "Host key verification failed" in checkout.json("smoke", status=3).result("smoke")["reason"]
    )


@pytest.mark.slow
def test_two_names_for_one_host_do_not_cross_the_network(checkout, lab):
    project(checkout, lab, "ssh").write({"hosts": f"beta\nroot@{lab.addresses['beta']}\n"})
    assert checkout.json("smoke", status=1).result("smoke")["cause"]["category"] == "launch"


@pytest.mark.slow
def test_a_node_of_another_distro_is_an_error_unless_allowed(checkout, lab):
    project(checkout, lab, "ssh", distro="debian-12")
    assert (
        checkout.json("smoke", status=3).result("smoke")["reason"]
        == "alpha is debian 13, but the cell is debian-12"
    )
    project(checkout, lab, "ssh", distro="debian-12", cluster="allow-other-distro: true").run(
        "smoke"
    )


@pytest.mark.parametrize("launcher", ["srun", pytest.param("mpirun", marks=pytest.mark.slow)])
def test_the_plugins_ring_on_slurm_from_a_login_node(checkout, lab, tmp_path, launcher):
    # Slurm's own programs are found on PATH, and run where Slurm is.
    for name in ("sbatch", "squeue", "scancel", "scontrol", "srun"):
        program = tmp_path / "bin" / name
        program.parent.mkdir(exist_ok=True)
        program.write_text(
            f'#!/bin/bash\nexec ssh {shlex.join(lab.ssh_options.split())} alpha {name} "${{@@Q}}"\n'
        )
        program.chmod(0o755)
    checkout.copy_plugin().env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    checkout.write(
        {
            "matrix.yaml": checkout.read("matrix.yaml")
            + f"clusters: {{lab: {{type: slurm, launcher: {launcher}}}}}\n"
        }
    )
    checkout.replace(
        "matrix.yaml", "run: bin/ring", "run: echo is $RANK/$WORLD_SIZE $LOCAL_RANK; bin/ring"
    )
    shown = checkout.run("smoke", "--cluster", "lab", "--variant", "endpoint-per-comm").out
    assert "[rank 0 alpha] ring ok" in shown
    assert "[rank 3 beta] is 3/4 1" in shown
    assert lab.leftovers() == ""


@pytest.mark.parametrize("kind", ["ssh", "slurm"])
@pytest.mark.parametrize(
    ("command", "job", "reason"),
    [
        ("[ $RANK != 1 ] || exit 7; sleep 600", "", "rank 1 on beta exited with 7"),
        pytest.param(
            "[ $RANK != 1 ] || sleep 600",
            "timeout: 12s",
            "timed out after 12s; still running: rank 1 on beta",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["exit", "hang"],
)
def test_a_failing_rank_is_named_and_nothing_is_left(checkout, lab, kind, command, job, reason):
    assert (
        project(checkout, lab, kind, command, job=job)
        .json("smoke", status=1)
        .result("smoke")["reason"]
        == reason
    )
    assert lab.leftovers() == ""


@pytest.mark.parametrize("kind", slow_except("ssh", ["ssh", "slurm"]))
@pytest.mark.parametrize(
    "sign", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)]
)
def test_an_interrupt_or_the_run_after_a_kill_leaves_nothing(checkout, lab, kind, sign):
    process = project(checkout, lab, kind, "sleep 600").start("smoke")
    wait_until(lambda: "beta] c 1" in checkout.log("debian-13", "smoke"))
    assert lab.leftovers()
    process.send_signal(sign)
    checkout.finish(process, 130 if sign == signal.SIGINT else -sign)
    if sign == signal.SIGKILL:
        project(checkout, lab, kind).run("smoke")
    assert lab.leftovers() == ""


@pytest.mark.slow
def test_queue_time_is_limited_apart_from_run_time(checkout, lab):
    project(
        checkout, lab, "slurm", cluster="partition: closed, queue-timeout: 3s", job="timeout: 1s"
    )
    assert "was still queued after 3s" in checkout.json("smoke", status=3).result("smoke")["reason"]
    assert lab.leftovers() == ""


@pytest.mark.slow
def test_ranks_run_in_the_cells_own_image_over_ssh_and_slurm(checkout, lab):
    command = ". /etc/os-release; echo $HOSTNAME has $PRETTY_NAME; [[ $LD_LIBRARY_PATH == *.singularity.d/libs* ]]"
    # Apptainer does not run as root here.
    settings = "container: apptainer, env: {PATH: '%s/usr/bin'}"
    for kind, sent in (("ssh", "2 nodes"), ("slurm", "0 nodes")):
        project(checkout, lab, kind, command, settings % "", distro="debian-12")
        result = checkout.json("smoke", status=3).result("smoke")
        assert ("alpha" in result["reason"], "has no apptainer" in result["reason"]) == (True, True)
        project(checkout, lab, kind, command, settings % f"{lab.tools}/bin:", distro="debian-12")
        checkout.replace("matrix.yaml", "ssh-options: ", "ssh-options: -luser ")
        said = checkout.json("smoke").err
        assert all(f"{name} has Debian GNU/Linux 12" in said for name in NAMES)
        assert f"the image was sent to {sent}" in checkout.log("debian-12", "smoke")
        assert lab.leftovers() == ""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ssh", pytest.param("slurm", marks=pytest.mark.slow)])
def test_nodes_get_the_dependencies_and_both_commits(checkout, lab, kind, tmp_path):
    repository(checkout, "answer", LIBRARY | BUILT_BY["make"])
    repository(checkout, "tool", TOOL)
    job = """dependencies: {answer: {git: ../answer, ref: main}, tool: {git: ../tool, ref: main}}
            metrics: {rate: {match: 'c (\\d+)', better: lower, max-regression: 5%}}"""
    base = project(checkout, lab, kind, "tool", job=job).commit()
    checkout.write({"include/value.h": "#define VALUE 15\n"})
    checkout.env["PIPELINES_CACHE"] = str(tmp_path / "alone")
    outcome = checkout.json("smoke", "--against", base, status=1)
    checkout.run("clean", "--caches")
    assert "beta]  41" in outcome.err
    assert outcome.result("smoke")["reason"].startswith("rate rose from 1 to 15")
    assert lab.leftovers() == ""
