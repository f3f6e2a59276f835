"""Where commands run."""

from pipelines.engines.base import Engine
from pipelines.support.registry import Registry

ENGINES: Registry[type[Engine]] = Registry(
    __name__, {"docker": "docker.engine:DockerEngine", "host": "host:HostEngine"}
)
"""The first is the default."""
