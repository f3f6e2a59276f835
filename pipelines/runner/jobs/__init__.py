"""The kinds of job, by the names that matrix/kinds.py gives them. base.py says what a job is."""

from pipelines.runner.jobs.base import JobType
from pipelines.support.registry import Registry

JOB_TYPES: Registry[JobType] = Registry(
    __name__,
    {
        "abi": "abi:JOB",
        "analyse": "analyse:JOB",
        "build": "build:JOB",
        "command": "command:JOB",
        "consumer": "consumer:JOB",
        "nodes": "nodes:JOB",
        "nox": "nox:JOB",
        "wheel": "wheel:JOB",
    },
)
