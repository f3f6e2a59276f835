"""The build job, which every cell has. Other jobs build too, so the work is in building/."""

from pipelines.runner.building.build import build_tree
from pipelines.runner.jobs.base import JobType

JOB = JobType(run=build_tree)
