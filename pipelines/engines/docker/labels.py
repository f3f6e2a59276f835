"""The labels by which we know our own images, containers, volumes and networks."""

LABEL = "pipelines.toolkit"
"""On all that we make. We remove nothing that lacks it."""
OWNER_LABEL = "pipelines.owner"
CACHE_LABEL = "pipelines.cache"
