"""The shared cache on a real S3 server, SeaweedFS."""

import json
import socket
import subprocess

import pytest
import s3fs

from tests.support import require_program, wait_until

ROLES = {
    "admin": ["Admin", "Read", "Write", "List"],
    "ci": ["Read:team/cache/*", "Write:team/cache/*"],
    "blind": ["Write:team/cache/*"],
}


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


@pytest.fixture
def s3(tmp_path):
    """Gives the server's address, once it has the bucket "team"."""
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": name}], "actions": actions}
        for name, actions in ROLES.items()
    ]
    (tmp_path / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = {f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")}  # fmt: skip
    argv = [require_program("weed"), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    argv += ["-dir=.", "-s3.config=s3.json", "-master.volumeSizeLimitMB=64"]
    argv += [f"-{name}={port}" for name, port in ports.items()]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    admin = s3fs.S3FileSystem(key="admin", secret="admin", endpoint_url=url)

    def has_bucket():
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", ports["s3.port"])):
                return False
        admin.makedirs("team", exist_ok=True)
        return True

    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(has_bucket)
            yield url, admin
        finally:
            server.kill()


@pytest.mark.slow
def test_a_role_that_is_confined_to_a_prefix_shares_results(checkout, s3, tmp_path):
    url, admin = s3

    def build(role, secret, place="s3://team/cache"):
        env = {"AWS_ACCESS_KEY_ID": role, "AWS_SECRET_ACCESS_KEY": secret, "AWS_ENDPOINT_URL": url}
        env["AWS_EC2_METADATA_DISABLED"] = "true"
        checkout.run("clean", "--caches", "--output")
        return checkout.json("build", "--shared-cache", place, env=env)

    checkout.hello()
    assert "warning" not in build("ci", "ci").err
    assert build("ci", "ci").result()["cached"]
    assert build("ci", "expired").err.count("cannot read the shared cache") == 1
    assert build("blind", "blind").err.count("cannot read the shared cache") == 1
    assert "cannot write" in build("ci", "ci", "s3://team/other").err
    assert admin.ls("team", refresh=True) == ["team/cache"]
