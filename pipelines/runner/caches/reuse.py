"""Whether a run has passed before, and the bringing back of its result."""

import time
from collections.abc import Mapping

from pipelines.config.merge import plain
from pipelines.matrix.plan import Run
from pipelines.results.files import RunFiles
from pipelines.results.result import Result
from pipelines.runner.caches.keys import run_key
from pipelines.runner.session import Session


def key_of(session: Session, run: Run, image: str | None, keys: Mapping[Run, str | None]) -> str:
    place = session.place(run.cell) if run.cell else None
    others: list[object] = [keys[need] for need in run.needs]
    if cluster := session.cluster_of(run):
        from pipelines.runner.jobs.launch import Launch

        others += [plain(cluster), repr(Launch(session, run).platform)]
    return run_key(run, place, session.snapshot, image, others)


def is_cacheable(session: Session, run: Run) -> bool:
    """Only what ran in an image, with nothing from outside, is a function of its key."""
    if session.options.for_release or session.stage_of(run) is None:
        return False
    if run.job.spec.gpus or session.secrets_of(run):
        return False
    return all(is_cacheable(session, need) for need in run.needs if need.job.spec.artifacts)


def restore(session: Session, run: Run, key: str) -> Result | None:
    if session.options.force or not is_cacheable(session, run):
        return None
    files = RunFiles(session.project.output, run.id)
    started = time.monotonic()
    if not (old := session.results.restore(key, files)):
        return None
    kept = {name: getattr(old, name) for name in ("key", "image", "tests", "notes")}
    seconds = round(time.monotonic() - started, 3)
    log = str(files.log)
    return session.new_result(run, "passed", cached=True, seconds=seconds, log=log, **kept)
