"""A real two-node lab in containers, with sshd and Slurm."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from pipelines.engines.docker.resources import OWNER_LABEL
from pipelines.support import machine
from tests.support import Checkout, require_program, wait_until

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


@pytest.fixture(scope="session")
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
