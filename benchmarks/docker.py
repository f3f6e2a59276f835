"""The docker program, pointed at the engine that pipelines uses."""

import functools

from benchmarks.processes import BenchmarkError, run, say
from pipelines.engines.docker.address import engine_address
from pipelines.engines.docker.daemon import PrivateDaemon
from pipelines.errors import PipelinesError
from pipelines.support.stop import Stop

LABEL = "pipelines.benchmark"


@functools.cache
def engine_variables() -> dict[str, str]:
    if not engine_address().is_private:
        return {}
    daemon = PrivateDaemon()
    try:
        daemon.ensure_running(say, Stop())
    except PipelinesError as error:
        raise BenchmarkError(error.cause) from None
    return {"DOCKER_HOST": daemon.url}


def docker_bytes(*arguments: str, stdin: bytes = b"") -> bytes:
    return run(["docker", *arguments], env=engine_variables(), stdin=stdin)


def docker(*arguments: str, stdin: bytes = b"") -> str:
    return docker_bytes(*arguments, stdin=stdin).decode(errors="replace")


def remove_labelled(token: str) -> None:
    only_ours = ["--quiet", "--filter", f"label={LABEL}={token}"]
    if containers := docker("ps", "--all", *only_ours).split():
        docker("rm", "--force", *containers)
    if volumes := docker("volume", "ls", *only_ours).split():
        docker("volume", "rm", *volumes)
