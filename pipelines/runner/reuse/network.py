"""The rule on the network: what came from outside is in no key, so its user is not cached."""

from pipelines.runner.spec.model import RunSpec

_USED_THE_NETWORK = (
    "it used the network; to be cached again, set `network: false`, "
    "or `network: pinned` if a hash or a commit pins all that it fetches"
)


def network_obstacle(spec: RunSpec, *, went_outside: bool) -> str | None:
    """Say why the work of a step that may have gone outside its containers must not be kept."""
    if went_outside and spec.network != "pinned":
        return _USED_THE_NETWORK
    return None
