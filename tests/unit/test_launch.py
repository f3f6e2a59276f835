import os
import re
import subprocess
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.cluster import mpi, slurm
from pipelines.cluster.hostfile import pick_hosts, read_hostfile
from pipelines.cluster.launchers import Node, mpirun
from pipelines.cluster.nodes import NodeRequest
from pipelines.cluster.platforms import load_platform
from pipelines.cluster.ranks import rank_script
from pipelines.cluster.slurm import slurm_nodes
from pipelines.config.model import Cluster
from pipelines.errors import InputError, MachineError
from pipelines.support import secrets
from pipelines.support.log import Expectations, RunLog
from pipelines.support.shell import Variables
from pipelines.support.stop import Stop

SLURM = {"SLURM_PROCID": "0", "SLURM_NTASKS": "1", "SLURM_LOCALID": "0"}
OPEN_MPI = {
    "OMPI_COMM_WORLD_RANK": "5",
    "OMPI_COMM_WORLD_SIZE": "6",
    "OMPI_COMM_WORLD_LOCAL_RANK": "2",
}


@pytest.mark.parametrize(
    ("env", "arguments", "devices", "expected"),
    [
        (SLURM | OPEN_MPI, [], 8, "5 6 2 2"),
        (SLURM | OPEN_MPI, ["slurm"], 8, "0 1 0 0"),
        (SLURM | {"PMI_RANK": "3", "PMI_SIZE": "4", "MPI_LOCALRANKID": "1"}, [], 0, "3 4 1 1"),
        (OPEN_MPI, [], 2, "5 6 2 0"),
    ],
)
def test_the_innermost_launcher_names_the_rank(tmp_path, env, arguments, devices, expected):
    (tmp_path / "install").mkdir()
    command = "echo $RANK $WORLD_SIZE $LOCAL_RANK $PIPELINES_DEVICE"
    argv = [
        "bash",
        "-c",
        rank_script(Variables(), Variables(), "m", str(tmp_path), command, devices),
        "rank",
        *arguments,
    ]
    assert (
        subprocess.run(argv, env=env, capture_output=True, text=True).stdout.splitlines()[-1]
        == expected
    )


def test_a_ranks_variables_may_have_the_names_of_ours(tmp_path):
    (tmp_path / "install").mkdir()
    script = rank_script(Variables({"marker": "a", "UID": "b"}), Variables(), "m", str(tmp_path), "printenv marker UID folder", 0)  # fmt: skip
    done = subprocess.run(
        ["bash", "-c", script], env=OPEN_MPI | {"folder": "c"}, capture_output=True
    )
    assert done.stdout.split()[-3:] == [b"a", b"b", b"c"]


@pytest.mark.parametrize(
    ("platform", "versions", "expected"),
    [
        ("g5.12xlarge", {}, {}),
        ("ml.p4d.24xlarge", {}, {"FI_PROVIDER": "efa", "OFI_NCCL_PROTOCOL": "SENDRECV"}),
        ("trn1.32xlarge", {"aws-ofi-nccl": "1.10.0"}, {"FI_PROVIDER": "efa", "OFI_NCCL_PROTOCOL": "RDMA"}),
        ("p3dn.24xlarge", {"aws-ofi-nccl": "1.6.0"}, {"FI_PROVIDER": "efa", "OFI_NCCL_PROTOCOL": "SENDRECV"}),
        ("P5.48xlarge", {"libfabric": "1.17.1amzn1.0"}, {"FI_PROVIDER": "efa", "OFI_NCCL_PROTOCOL": "RDMA", "FI_EFA_USE_DEVICE_RDMA": "1"}),
        ("p4d.24xlarge", {"aws-ofi-nccl": "1.5.0-aws"}, {"FI_PROVIDER": "efa", "OFI_NCCL_PROTOCOL": "SENDRECV", "FI_EFA_USE_DEVICE_RDMA": "1", "NCCL_PROTO": "simple"}),
    ],
)  # fmt: skip
def test_platform_rules(tmp_path, platform, versions, expected):
    variables = load_platform(tmp_path, platform).variables(versions)
    assert {each.name: each.value for each in variables if each.value} == expected


SMOKE = """
    jobs:
      smoke: {run: ring, nodes: 2, ranks-per-node: %d, gpus: all, expect: ok, env: {FI_PROVIDER: tcp}}
    clusters:
      lab: {type: slurm, partition: gpu, platform: mine.large}
"""


def test_a_dry_run_gives_the_command_and_each_variable_with_its_reason(checkout):
    checkout.hello(SMOKE % 3).write(
        {
            "images/platforms.yaml": "platforms: {mine.large: {gpus: 8, has: [efa]}}\n"
            "rules: [{has: efa, env: {MINE: 1}, reason: we say so}]"
        }
    )
    (launch,) = checkout.json("smoke", "--cluster", "lab", "--dry-run").json["launches"]
    variables = {each["name"]: (each["value"], each["reason"]) for each in launch["variables"]}
    assert variables["FI_PROVIDER"] == ("tcp", "the job's env")
    assert variables["MINE"] == ("1", "mine.large: we say so")
    assert launch["devices"]["node-1"] == [0, 1, 2]
    assert "--partition=gpu --gpus-per-node=8" in launch["allocation"]
    shown = checkout.run("smoke", "--dry").out
    assert "mpirun --host node-0:3,node-1:3 -np 6" in shown
    assert "OFI_NCCL" not in shown


def test_more_ranks_than_gpus_is_refused_before_anything_is_built(checkout):
    checkout.hello(SMOKE % 9)
    assert (
        "9 ranks on a node that has 8 GPUs"
        in checkout.run("smoke", "--platform", "p4d.24xlarge", status=2).err
    )
    checkout.replace("matrix.yaml", "gpus: all", "gpus: all, share-gpus: true")
    (launch,) = checkout.json("smoke", "--platform", "p4d.24xlarge", "--dry-run").json["launches"]
    assert launch["devices"]["node-0"] == [*range(8), 0]


def test_the_users_options_replace_ours_and_work_on_open_mpi_5():
    argv = mpirun(mpi.OPEN_MPI, [Node("a", 1)], "/x", ["-bind-to", "core"], {}).argv
    assert argv.count("--bind-to") == 1
    assert argv[argv.index("--bind-to") + 1] == "core"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_hostfiles(tmp_path, encoding):
    text = "# lab\r\na slots=2 max_slots=9\r\n\r\n  me@b:3 # big\r\nc\r\nc\r\nd\tSlots = 1\r\n"
    (tmp_path / "hosts").write_bytes(text.encode(encoding))
    hosts = read_hostfile(tmp_path / "hosts")
    assert pick_hosts(hosts, 2, None) == [Node("a", 2), Node("me@b", 3)]
    assert hosts["c"] == 2
    with pytest.raises(InputError, match="the hostfile has 1"):
        pick_hosts(hosts, 2, 3)


def test_a_bad_host_line_is_pointed_at(tmp_path):
    (tmp_path / "hosts").write_text("a\n-oProxyCommand=x\n")
    with pytest.raises(InputError, match="hosts:2:1"):
        read_hostfile(tmp_path / "hosts")


@given(st.lists(st.integers(0, 40), max_size=6), st.sampled_from([0, 70_000]))
def test_secrets_and_expected_lines_are_found_however_output_is_cut(
    tmp_path_factory, cuts, padding
):
    text = b"x" * padding + b"a hunter2 b\nring ok\xff\nend hunter2"
    path = tmp_path_factory.mktemp("log") / "log"
    expectations = Expectations(["ring ok", "never"])
    secrets.declare_names(["TOKEN"])
    with path.open("wb") as file, mock.patch.dict(os.environ, TOKEN="hunter2"):
        log = RunLog(file)
        log.watchers.append(expectations)
        edges = [0, *sorted(padding + cut for cut in cuts), len(text)]
        for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
            log.output(text[start:end])
        log.note("never")
    assert path.read_bytes() == text.replace(b"hunter2", b"***") + b"\nnever\n"
    assert expectations.missing == ["never"]


def test_slurm_gives_ranks_their_cpus_and_keeps_mpi_off_dockers_bridge(checkout):
    def launch(cluster):
        jobs = "jobs: {smoke: {nodes: 2, run: a, expect: a, cluster: c}}"
        checkout.hello(f"clusters: {{c: {{type: slurm, {cluster}}}}}\n{jobs}")
        return checkout.json("smoke", "--dry-run").json["launches"][0]

    usual = launch("")
    assert "--exclusive" in usual["allocation"]
    assert re.search(r"btl=self,vader,tcp .*if_exclude=lo,docker0.* srun", usual["command"])
    own = launch("slurm-options: --cpus-per-task=8, mpi-options: --mca btl_tcp_if_include eth0")
    assert ("--exclusive" in own["allocation"], "docker0" in own["command"]) == (False, False)


def test_a_job_on_another_slurm_cluster_is_asked_for_and_cancelled_there(tmp_path, monkeypatch):
    """Several clusters need a database of accounts, so here Slurm's commands only take notes."""
    answers = {"sbatch": "7;far", "squeue": "CLUSTER: far\nFAILED||", "scancel": ""}
    for name, answer in answers.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >>calls; echo "{answer}"\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    request = NodeRequest(
        cluster=Cluster(type="slurm", slurm_options=("-M", "far,near")),
        folder="/tmp/a",
        nodes=1,
        ranks_per_node=1,
        mpi_options=(),
        mpi_variables={},
        timeout=1,
        gpus_per_node=0,
        environment="",
    )
    with pytest.raises(MachineError, match="job 7 on far became FAILED"):
        slurm_nodes(request, mock.Mock(project_folder=tmp_path), Stop()).__enter__()
    calls = (tmp_path / "calls").read_text().splitlines()
    assert "scancel --clusters=far 7" in calls
    assert all("--clusters=far" in call for call in calls if call.startswith("squeue"))


def test_slurms_commands_carry_no_secret_to_the_nodes(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    monkeypatch.setenv("PLAIN", "shown")
    secrets.declare_names(["TOKEN"])
    controller = slurm._Controller(Cluster(type="slurm"), tmp_path)
    assert controller.ask(["bash", "-c", 'echo "$PLAIN/${TOKEN:-}"']) == "shown/"


@pytest.mark.parametrize(("container", "minutes"), [(None, 33), ("apptainer", 48)])
def test_slurms_limit_covers_a_repeat_for_the_stack_and_sending_the_image(container, minutes):
    cluster = Cluster(type="slurm", container=container)
    request = mock.Mock(cluster=cluster, timeout=600, start_timeout=60, launches=1)
    assert f"--time={minutes}" in slurm.sbatch_command(request)
    request.launches = 4
    assert {f"--time={minutes + 30}", f"--time-min={minutes}"} <= set(slurm.sbatch_command(request))
