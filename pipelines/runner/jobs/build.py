"""The build job: bring the cell's tree up to date, prove what was built, and fetch the install."""

import re
import uuid
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from pipelines.config.merge import plain
from pipelines.engines.base import Workspace
from pipelines.errors import CannotHonour, RunFailure
from pipelines.runner.attempt import Attempt, read_text
from pipelines.runner.caches.keys import build_setup
from pipelines.runner.caches.trees import (
    Tree,
    TreeRecord,
    Update,
    plan_update,
    portable_name,
    read_tree,
)
from pipelines.runner.claims.facts import Facts, false_claim, gather_facts, require_claims
from pipelines.runner.claims.objects import parse_binaries, require_honest_binaries
from pipelines.runner.place import Place
from pipelines.runner.scripts import script
from pipelines.support.archives import new_archive
from pipelines.support.shell import assignments
from pipelines.support.stop import Stop
from pipelines.support.text import digest, listing

_STEP_LINE = re.compile(rb"^==> (\w+)$", re.MULTILINE)


def run_build(attempt: Attempt, stop: Stop) -> None:
    session, place = attempt.session, attempt.place
    require_no_image(place)
    attempt.log.watchers.append(lambda lines: _follow_steps(attempt, lines))
    spec = attempt.workspace_spec(owns_tree=True)
    with session.engine.workspace(spec, stop) as workspace, stop.limited(attempt.timeout) as stop:
        # This machine can change under a tree, unlike an image.
        trusted = not (session.options.force or place.on_host)
        tree = read_tree(workspace, place.folders.root, stop) if trusted else None
        setup = build_setup(place, session.snapshot, attempt.image)
        tracked = _tracked_endings(place, session.snapshot.entries)
        update = plan_update(tree, setup, session.snapshot, tracked)
        facts = _facts(attempt, workspace, tree if update.mode != "fresh" else None, stop)
        attempt.log.note(f"# {update.mode} build: {update.why}")
        contents = {
            portable_name(n): portable_name(c) for n, c in session.snapshot.contents.items()
        }
        record = TreeRecord(key=attempt.key, setup=setup, contents=contents, facts=facts)
        incoming = _send(attempt, workspace, update, record)
        argv = ["bash", f"{incoming}/run.sh"]
        try:
            with attempt.run_script(workspace, argv, stop, {}) as (status, got):
                session.trees.used(spec.tree, read_text(got / "out/kilobytes"))
                _judge(attempt, facts, status, got)
        except RunFailure as failure:
            if failure.category == "oom":  # a killed probe may have left configure a wrong answer
                workspace.run(["rm", "-f", "state/reusable"], attempt.log.output, stop)
            raise


def require_no_image(place: Place, job_setup: Sequence[str] = ()) -> None:
    settings = place.settings
    if place.on_host and (settings.setup or job_setup):
        raise CannotHonour("the cell has setup commands, which need an image")
    if place.on_host and (settings.image or settings.dockerfile):
        raise CannotHonour(f"the cell is {settings.dockerfile or settings.image}, not this machine")


def _follow_steps(attempt: Attempt, lines: bytes) -> None:
    if b"==> " in lines and (steps := _STEP_LINE.findall(lines)):
        attempt.activity.step = steps[-1].decode()


def _tracked_endings(place: Place, files: Collection[str]) -> tuple[str, ...]:
    settings, system = place.settings, place.system
    own_rules = settings.steps.compile or settings.steps.configure or place.tools.nvcc
    turned_off = any("dependency-tracking" in option for option in settings.configure)
    generated = any(name in files for name in system.generator_files)
    return system.tracked_endings if generated and not (own_rules or turned_off) else ()


def _facts(attempt: Attempt, workspace: Workspace, tree: Tree | None, stop: Stop) -> Facts:
    place = attempt.place
    facts = tree.record.facts if tree else gather_facts(workspace, place, attempt.log.output, stop)
    attempt.log.note(f"# {facts.get('distro')} {facts.get('distro_version')}; {facts['cc']}")
    require_claims(place, facts)
    return facts


def _send(attempt: Attempt, workspace: Workspace, update: Update, record: TreeRecord) -> str:
    """Into a folder of its own, so that a transfer cut short never touches the tree."""
    session, place = attempt.session, attempt.place
    settings, system = place.settings, place.system
    steps = place.steps(session.snapshot.entries)
    incoming = f"incoming-{uuid.uuid4().hex}"
    # A project's own bootstrap command may depend on anything in the cell.
    shareable = settings.steps.bootstrap is None and not place.on_host
    inputs = [session.snapshot.shape, steps["bootstrap"], settings.env, settings.env_prepend]
    variables: dict[str, str | Sequence[str]] = {
        **{name: steps[name] for name in ("bootstrap", "configure", "compile", "install")},
        **session.compile_cache_variables(place, record.facts),
        "incoming": incoming,
        "mode": update.mode,
        "bootstrap_key": digest(plain([*inputs, settings.setup]))[:24] * shareable,
        "in_copy": "1" * system.builds_in_copy,
        "remember_links": "1" * (not place.on_host),
        "options": settings.configure,
        "make_options": place.make_options,
        "unrecognised": system.unrecognised,
        "check_options": "1" * place.checks("options"),
        "logs": system.logs,
        "artifacts": attempt.spec.artifacts,
    }
    with new_archive() as archive:
        build = "".join(map(script, ("bootstrap", "objects", "build")))
        program = script("common") + place.environment() + assignments(variables) + build
        archive.add_text(f"{incoming}/run.sh", program)
        archive.add_text(f"{incoming}/tree.json", msgspec.json.encode(record))
        archive.add_text(f"{incoming}/compiled", "\0".join(session.snapshot.compiled))
        place.add_wrappers(archive, incoming)
        session.snapshot.add_to(archive, f"{incoming}/src", update.changed)
        workspace.put(archive.finish())
    return incoming


def _judge(attempt: Attempt, facts: Facts, status: int, got: Path) -> None:
    place, out = attempt.place, got / "out"
    for log in (out / "logs").glob("*"):
        log.replace(attempt.files.folder / log.name)
    if place.checks("options") and (ignored := read_text(out / "unrecognised").splitlines()):
        cause = f"{place.system.name} did not recognise {listing(ignored)}"
        raise false_claim(cause, "options")
    attempt.require_success(status, out)
    attempt.step = None
    require_honest_binaries(place, facts, parse_binaries(read_text(out / "elf")))
    (got / "install").rename(attempt.files.install)
