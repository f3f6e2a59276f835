"""The engines, which run a cell's commands: in Docker containers, or on this machine."""

from pipelines.engines.base import Engine
from pipelines.support.registry import Registry

ENGINES: Registry[type[Engine]] = Registry(
    __name__, {"docker": "docker.engine:DockerEngine", "host": "host:HostEngine"}
)
"""The engines by name. The first is the default."""
