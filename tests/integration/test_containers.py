"""What tests may expect of their container, and what an image may be built from."""

import json
import os
import secrets
import subprocess
import sys

import pytest

from pipelines.images.cuda import _NEWEST_GLIBC
from pipelines.images.downloads import wheel_options
from tests.support import matrix_of

AS_USER = """\
[[ $(id -un) == builder && -w $HOME && -w . && -w $SOURCE_DIR ]] && echo reopened >/dev/stderr
(( 0x$(grep CapEff /proc/self/status | cut -f2) == 1 << 19 ))
getent hosts "$(hostname)"
echo "shm $(df -k --output=size /dev/shm | tail -1 | xargs)"
"""


@pytest.mark.slow
def test_a_user_with_a_home_a_capability_and_the_caches_that_root_filled(checkout):
    checkout.hello().run("build")
    checkout.write({"as-user.sh": AS_USER}).matrix(
        """
        axes: {compiler: [gcc]}
        settings: {user: builder, capabilities: cap_sys_ptrace}
        jobs:
          usual: {run: bash -e as-user.sh, expect: [reopened, shm 1048576]}
          roomy: {run: bash -e as-user.sh, shm-size: 2g, expect: shm 2097152, needs: []}
          root: {run: '[[ $EUID == 0 && -O hello ]]', user: root}
        """
    )
    checkout.replace("Makefile", "hello: main.o\n", "hello: main.o\n\tbash -e as-user.sh\n")
    checkout.run("ci")
    checkout.write({"include/value.h": "#define VALUE 2\n"}).run("build")
    checkout.write({"include/value.h": "#define VALUE 1\n", "new": ""})
    assert checkout.json("build").result()["compiles"] == {"hits": 1, "misses": 0}
    assert checkout.run("shell", "gcc", stdin="id -un\n").out.strip() == "builder"


@pytest.mark.slow
def test_ranks_on_every_node_run_as_the_user(checkout):
    checkout.hello(
        """
        settings: {user: builder, packages: [libfabric, openmpi]}
        jobs: {smoke: {nodes: 2, run: 'touch ~/a ./b; echo "I am $(id -un)"', expect: I am}}
        """,
        "autotools",
    )
    assert checkout.run("smoke").out.count("] I am builder") == 2


def test_setup_gets_proxies_and_secrets_and_the_image_keeps_neither(checkout, api):
    token = secrets.token_hex(12)
    env = {"TOKEN": token, "no_proxy": "inner.invalid"}
    matrix = f"""
        settings:
          setup-secrets: TOKEN
          setup: ['echo "using $TOKEN"', 'echo "${{#TOKEN}} $no_proxy" >/seen  # {os.getpid()}']
        jobs: {{look: {{needs: [], run: 'cat /seen; echo "[${{TOKEN:-}}${{no_proxy:-}}]"', expect: [24 inner.invalid, "[]"]}}}}
    """
    assert "TOKEN, which is not set" in checkout.hello(matrix).run("images", status=3).err
    image = checkout.json("run", "look", env=env).result("look")["image"]
    logs = "".join(path.read_text() for path in checkout.path.glob(".pipelines/_images/*"))
    assert "using ***" in logs
    assert token not in f"{logs}{api.history(image)}{api.inspect_image(image)}"
    checkout.matrix(matrix.replace("{#TOKEN}", "TOKEN"))
    assert "setup left a secret in /seen" in checkout.run("images", status=1, env=env).err


@pytest.mark.slow
@pytest.mark.parametrize(
    "writer",
    [
        "printf %s a:$TOKEN | base64 -w0",
        "printf %s ab:$TOKEN | base64 -w0",
        f"printf %s {'a' * 44}:$TOKEN | base64",  # which breaks the line in the token's middle
        "echo https://a:${TOKEN/+/%2b}@example.invalid",
    ],
)
def test_a_secret_that_setup_leaves_in_base64_or_in_a_url_is_found(checkout, writer):
    setup = f"{writer} >/npmrc  # {os.getpid()}"
    checkout.hello(json.dumps({"settings": {"setup-secrets": "TOKEN", "setup": setup}}))
    outcome = checkout.run("images", status=1, env={"TOKEN": f"a/+{secrets.token_hex(12)}"})
    assert "setup left a secret in /npmrc" in outcome.err


@pytest.fixture
def own_dockerfile(checkout):
    (base,) = checkout.hello().json("images").json["images"]

    def write(lines):
        checkout.write({"ci/Dockerfile": f"ARG BASE\nFROM $BASE\n{lines}\n", "ci/in/kept": "1"})
        return checkout.matrix(
            f"""
            settings: {{dockerfile: ci/Dockerfile, build-args: {{BASE: "{base["name"]}", WORD: "a $b"}}}}
            jobs: {{look: {{needs: [], run: cat /seen}}}}
            """
        )

    return write


@pytest.mark.slow
def test_a_dockerfile_is_built_with_buildkit(own_dockerfile, client):
    mount = 'RUN --mount=source=in,target=/in echo $TARGETARCH "$WORD" /in/* >/seen'
    checkout = own_dockerfile(f"ARG TARGETARCH\nARG WORD\n{mount}")
    checkout.write({"ci/in/secret.key": "", "ci/.dockerignore": "# keys\n**/*.key\n"})
    checkout.run("run", "look")
    assert f"{client.arch} a $b /in/kept\n" in checkout.log("default", "look")


@pytest.mark.slow
def test_a_here_document_is_run_or_refused_but_never_skipped(own_dockerfile, client):
    checkout = own_dockerfile("RUN <<EOF\necho from the body >/seen\nEOF")
    if client.info["ServerVersion"].startswith("20."):
        assert "Here-documents need Docker 23" in checkout.run("images", status=3).err
    else:
        checkout.run("run", "look")
        assert "from the body" in checkout.log("default", "look")


CUDA = matrix_of("{}").catalogue.cuda


@pytest.mark.slow
@pytest.mark.parametrize("version", CUDA)
def test_every_cuda_in_the_catalogue_resolves(version, tmp_path):
    for arch in CUDA[version].architectures:
        platforms = [
            each for each in wheel_options(arch, _NEWEST_GLIBC, tmp_path) if "--dest" not in each
        ]
        options = ["--dry-run", "--no-deps", f"--target={tmp_path}", *platforms]
        wheels = [*CUDA[version].wheels, *CUDA[version].nvcc]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", *options, *wheels], check=True
        )


@pytest.mark.slow
@pytest.mark.parametrize("version", ["11.8", "12.0", "12.9", "13.0", "13.5"])
def test_the_half_precision_and_nccl_headers_compile(checkout, version):
    same_major = [each for each in CUDA if each[:2] == version[:2]]
    assert version in (same_major[0], same_major[-1])
    settings = "{cuda-packages: nccl, cflags: '-isystem {{ cuda_home }}/include'}"
    checkout.hello(f"axes: {{cuda: {version}, language: [c, c++]}}\nsettings: {settings}")
    checkout.replace("main.c", "#include <stdio.h>", "#include <stdio.h>\n#include <cuda_fp16.h>\n#include <nccl.h>")  # fmt: skip
    checkout.run("build", "--matrix")


def test_a_job_may_ask_where_its_memory_lies(checkout):
    call = "return syscall(SYS_get_mempolicy, 0, 0, 0, 0, 0) && errno != ENOSYS;"
    headers = "#include <errno.h>\n#include <sys/syscall.h>\nlong syscall(long, ...);\n"
    checkout.hello("settings: {user: builder}\njobs: {unit: }")
    checkout.write({"main.c": f"{headers}int main(void) {{ {call} }}\n"}).run("unit")
