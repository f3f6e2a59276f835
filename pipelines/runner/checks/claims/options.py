"""Asks the build system whether each option of `configure` reached it, and kept its value."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pipelines.runner.checks.claims.facts import false_claim
from pipelines.runner.checks.evidence import Evidence, left_out
from pipelines.runner.sites.cell.batch import BatchRunner
from pipelines.runner.sites.cell.protocol import BuildReport
from pipelines.runner.spec.layout import BACKEND_BUILD, BACKEND_LOG, MAKE_NOTES
from pipelines.runner.spec.model import CellSpec
from pipelines.runner.spec.systems.cmake import CMAKE
from pipelines.runner.spec.systems.make import NOTE_TAKING
from pipelines.runner.spec.systems.meson import MESON
from pipelines.support.shell import Variables, uses_arguments
from pipelines.support.text import comma_separated

# "-DFAST=ON" or "-DFAST:BOOL=ON". Meson's "-Dsub:fast=true" has no type in capitals.
_DEFINITION = re.compile(r"-D *(?P<name>[^=]+?)(?::[A-Z]+)?=(?P<value>.*)", re.DOTALL)
# "FAST:BOOL=ON" in CMakeCache.txt, or "FAST=OFF" in the note of hook.cmake
_CMAKE_ENTRY = re.compile(r'^"?([^#/\n][^=\n]*?)"?(?::[A-Z]+)?=(.*)$', re.MULTILINE)
# "--enable-fast", "--without-gui" or "--with-cuda=/usr/local/cuda"
_AUTOCONF_OPTION = re.compile(r"--(enable|disable|with|without)-([^=]+)(?:=(.*))?", re.DOTALL)
# "enable_fast='no'" in config.log
_AUTOCONF_VARIABLE = re.compile(r"^((?:enable|with)_\w+)='(.*)'$", re.MULTILINE)
# "MPI=1" or "CFLAGS+=-g"
_MAKE_ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)[+:?]*=(?P<value>.*)", re.DOTALL)
# How a backend's setting starts, and how the option starts that CMake or Meson gets for it.
_PASSED_ON = {"-Ccmake.define.": "-D", "-Ccmake.args=": "", "-Csetup-args=": ""}
_TRUTH_OF_WORD = {
    **dict.fromkeys(["on", "yes", "y", "true", "1", "enabled"], True),
    **dict.fromkeys(["off", "no", "n", "false", "0", "disabled"], False),
}

Records = Mapping[str, str]
"""The text of each file in which the build system has recorded its options, by the file's name."""


class _Fate(NamedTuple):
    """What became of one option."""

    option: str
    was_received: bool
    overridden_by: str | None = None
    """The value that the project put in its place."""


def require_a_receiving_step(cell: CellSpec) -> None:
    """Fail before the build if the step that gets the options as "$@" never uses its arguments."""
    if not (cell.settings.configure and cell.checks("options")):
        return
    steps = ["configure", "compile"] if cell.make_options else ["configure"]
    if not any(uses_arguments(cell.steps[step]) for step in steps):
        options = comma_separated(cell.settings.configure)
        cause = f'no step received {options}: steps.{steps[-1]} must pass on "$@"'
        raise false_claim(cause, "options")


def require_recognised(cell: CellSpec, unrecognised: Sequence[str]) -> None:
    if unrecognised and cell.checks("options"):
        cause = f"{cell.system.name} did not recognise {comma_separated(unrecognised)}"
        raise false_claim(cause, "options")


def check_options(cell: CellSpec, report: BuildReport, batches: BatchRunner) -> Iterator[Evidence]:
    """Fail a build that has passed, if an option was lost on the way or the project overrode it."""
    options = cell.settings.configure
    if not (options and cell.checks("options")):
        return
    name = cell.system.name
    if name == "python":
        yield _check_wheel_options(options, batches)
        return
    if not report.option_records:
        yield left_out(f"{name} left no record of its options", options)
        return
    _require_followed(name, options, report.option_records)
    if cell.make_options:
        require_recognised(cell, _unmentioned_variables(cell, report, batches))


def _require_followed(system: str, options: Sequence[str], records: Records) -> None:
    for fate in _FATES_BY_SYSTEM[system](options, records):
        if not fate.was_received:
            raise false_claim(f"{system} never received {fate.option}", "options")
        if fate.overridden_by is not None:
            cause = f'the project overrides {fate.option} with "{fate.overridden_by}"'
            raise false_claim(cause, "options")


def _check_wheel_options(given: Sequence[str], batches: BatchRunner) -> Evidence:
    """Ask the CMake or Meson that a wheel's backend ran. Such a backend checks its own settings."""
    options = [_as_build_system_gets(option) for option in given]
    for system in (CMAKE, MESON):
        paths = system.option_records
        answers = batches.texts([f"cat {BACKEND_BUILD}/{path}" for path in paths])
        records = {
            posixpath.basename(path): text
            for path, (status, text) in zip(paths, answers, strict=True)
            if not status
        }
        if not records:
            continue
        script = ["bash", "-c", system.unrecognised, "unrecognised", *options]
        command = Variables({"PIPELINES_CMAKE_LOG": BACKEND_LOG}).command(*script)
        [(_status, unused)] = batches.texts([shlex.join(command)])
        if unused:
            names = comma_separated(unused.splitlines())
            raise false_claim(f"{system.name} did not recognise {names}", "options")
        _require_followed(system.name, options, records)
        return Evidence()
    return left_out("the wheel's backend keeps no record of its settings", given)


def _as_build_system_gets(option: str) -> str:
    """Write a setting that a backend only passes on as CMake or Meson gets it."""
    for setting, start in _PASSED_ON.items():
        if option.startswith(setting):
            return start + option.removeprefix(setting)
    return option


def _unmentioned_variables(cell: CellSpec, report: BuildReport, batches: BatchRunner) -> list[str]:
    """List the options of a plain Makefile's build whose variable nothing that ran mentions."""
    assert report.compiled is not None
    variables = {
        **NOTE_TAKING,
        "PIPELINES_MAKE_NOTES": f"{cell.folders.root}/{MAKE_NOTES}",
        "PIPELINES_SCRIPTS": "\n".join(report.compiled.opened.scripts),
    }
    script = ["bash", "-c", cell.system.unrecognised, "unrecognised", *cell.make_options]
    [(_status, printed)] = batches.texts([shlex.join(Variables(variables).command(*script))])
    return [option for option in cell.make_options if option in printed.splitlines()]


def _cmake_fates(options: Sequence[str], records: Records) -> Iterator[_Fate]:
    values = dict(_CMAKE_ENTRY.findall(records.get("CMakeCache.txt", "")))
    values |= _CMAKE_ENTRY.findall(records.get("hidden-cache-entries.txt", ""))
    for option, name, value in _definitions(options):
        # CMake drops an entry that the project unsets, so one that is absent may have come.
        is_lost = name not in values and "hidden-cache-entries.txt" not in records
        yield _fate(option, value, values.get(name, value), was_received=not is_lost)


def _meson_fates(options: Sequence[str], records: Records) -> Iterator[_Fate]:
    """A project cannot override Meson's command line, so only that line is looked at."""
    command_line = records.get("cmd_line.txt", "").replace("\\", "")
    for option, name, _value in _definitions(options):
        bare_name = re.escape(name.rpartition(":")[2])
        yield _Fate(option, was_received=bool(re.search(rf"(?m)^\S*\b{bare_name} =", command_line)))


def _autoconf_fates(options: Sequence[str], records: Records) -> Iterator[_Fate]:
    log = records.get("config.log", "")
    command_lines = [line for line in log.splitlines() if line.startswith("  $ ")]
    if not command_lines:  # a hand-written configure may have a config.log too
        return
    values = dict(_AUTOCONF_VARIABLE.findall(log))
    by_variable = {}
    for option in options:
        if option.partition("=")[0] not in command_lines[0]:
            yield _Fate(option, was_received=False)
        parts = _AUTOCONF_OPTION.fullmatch(option)
        if parts:
            kind, feature, value = parts.groups()
            prefix = "with" if kind.startswith("with") else "enable"
            given = "no" if kind in ("disable", "without") else value or "yes"
            by_variable[f"{prefix}_{re.sub('[-+.]', '_', feature)}"] = option, given  # last wins
    for variable, (option, given) in by_variable.items():
        # A script often turns "yes" into the path that it found, or a path into "yes".
        final = values.get(variable, given)
        is_asked_for = given not in ("no", "auto", "check", "detect")
        if (given == "no" and final == "yes") or (is_asked_for and final == "no"):
            yield _Fate(option, was_received=True, overridden_by=final)


def _make_fates(options: Sequence[str], records: Records) -> Iterator[_Fate]:
    """Read the lines "variable NAME VALUE", of which each make has written its own."""
    seen: dict[str, list[str]] = {}
    for line in "".join(records.values()).splitlines():
        kind, _, rest = line.partition(" ")
        if kind == "variable":
            name, _, value = rest.partition(" ")
            seen.setdefault(name, []).append(value)
    assignments = filter(None, map(_MAKE_ASSIGNMENT.fullmatch, options))
    for name, given in {found["name"]: found for found in assignments}.items():  # the last wins
        if name not in seen:
            yield _Fate(given[0], was_received=False)
        elif "$" not in given["value"]:
            # The first make is the top one. It may give a part of the build values of its own.
            yield _fate(given[0], given["value"], seen[name][0], was_received=True)


def _definitions(options: Sequence[str]) -> list[tuple[str, str, str]]:
    """List each -DNAME=VALUE with its name and its value. Of two with one name, the last counts."""
    by_name = {}
    for previous, option in zip(["", *options], options, strict=False):
        whole = f"-D{option}" if previous == "-D" else option
        definition = _DEFINITION.fullmatch(whole)
        if definition:
            by_name[definition["name"]] = whole, definition["name"], definition["value"]
    return list(by_name.values())


def _fate(option: str, given: str, final: str, *, was_received: bool) -> _Fate:
    return _Fate(option, was_received, None if _is_kept(given, final) else final)


def _is_kept(given: str, final: str) -> bool:
    """Say whether a value is still in force. A project may respell it, or add to it."""
    final_truth = _TRUTH_OF_WORD.get(final.lower() or "off")
    if given.lower() in _TRUTH_OF_WORD and final_truth is not None:
        return _TRUTH_OF_WORD[given.lower()] == final_truth
    if given.lower() == "auto":  # which asks the project to choose
        return True
    return _words(given) <= _words(final)


def _words(value: str) -> set[str]:
    """Split a list of any kind. A path goes by its last part, since it may be made absolute."""
    words = re.split(r"[;,\s'\"]+", value.lower())
    return {word.rstrip("/").rpartition("/")[2] for word in words} - {"", ".", ".."}


_FATES_BY_SYSTEM: dict[str, Callable[[Sequence[str], Records], Iterator[_Fate]]] = {
    "autotools": _autoconf_fates,
    "cmake": _cmake_fates,
    "meson": _meson_fates,
    "make": _make_fates,
}
