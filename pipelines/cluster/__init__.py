"""Multi-node runs: getting nodes (containers, SSH hosts, Slurm), and starting ranks on them."""

from pipelines.cluster.nodes import ClusterType
from pipelines.support.registry import Registry

CLUSTER_TYPES: Registry[ClusterType] = Registry(
    __name__,
    {"containers": "containers:CONTAINERS", "ssh": "ssh:SSH", "slurm": "slurm:SLURM"},
)
