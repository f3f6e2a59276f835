"""Axes and their values: canonical spellings, versions, and the ids of cells."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pipelines.config.model import Config, Settings
from pipelines.config.problems import Problems, Text, position_of
from pipelines.matrix.catalogue import Catalogue
from pipelines.support.text import did_you_mean, digest, slug, suggest

DEFAULTS = {"distro": "debian-13", "compiler": "gcc", "language": "c", "cuda": "none"}
"""The value that every cell has on a built-in axis that the file leaves out."""
BUILT_IN = (*DEFAULTS, "arch")
NON_AXIS_VARIABLES = (
    "cell",
    "compiler_version",
    "cuda_home",
    "source_dir",
    "build_dir",
    "install_dir",
)
"""The variables that `{{ … }}` may use besides the axes."""
LONGEST_ID = 100

_ID_HASH_LENGTH = 8
_SPELLINGS = {
    "language": {"c": "c", "c++": "c++", "cxx": "c++", "cpp": "c++"},
    "arch": {
        **dict.fromkeys(["amd64", "x86_64", "x86-64", "x64"], "amd64"),
        **dict.fromkeys(["arm64", "aarch64"], "arm64"),
        **dict.fromkeys(["i386", "i686", "x86"], "i386"),
    },
}
# "gcc", "g++-13" or "clang 18".
_COMPILER = re.compile(r"(?P<driver>gcc|g\+\+|clang(?:\+\+)?)(?:[-_ :]?(?P<version>\d+))?")
# "12.6", "v12.6" or "cuda-12.6".
_CUDA = re.compile(r"(?:cuda[-_ :]?|v)?(?P<version>\d+\.\d+)")
# "clang-18", "ubuntu:24.04" or "v1.2.3".
_NAME_AND_VERSION = re.compile(r"(?P<name>.*?)[-_ :]?v?(?P<version>\d{1,9}(?:\.\d{1,9})*)")

Values = Mapping[str, str]
"""The values of one cell: for each declared axis, the name of one value."""


def canonical(axis: str, value: str, catalogue: Catalogue) -> str:
    """Return the standard spelling of a built-in axis's value: `G++ 13` is `gcc-13`.

    An unknown value, or a value of a project's own axis, is returned as typed.
    """
    folded = value.strip().lower()
    if axis == "distro":
        spelling = catalogue.find_distro(folded)
    elif axis == "compiler":
        spelling = _canonical_compiler(folded)
    elif axis == "cuda":
        spelling = _canonical_cuda(folded)
    else:
        spelling = _SPELLINGS.get(axis, {}).get(folded)
    return spelling or str(value)


def _canonical_compiler(spelling: str) -> str | None:
    match = _COMPILER.fullmatch(spelling)
    if not match:
        return None
    kind = "clang" if match["driver"].startswith("clang") else "gcc"
    if match["version"]:
        return f"{kind}-{match['version']}"
    return kind


def _canonical_cuda(spelling: str) -> str | None:
    if spelling == "none":
        return spelling
    match = _CUDA.fullmatch(spelling)
    return match["version"] if match else None


def known_values(axis: str, catalogue: Catalogue) -> list[str]:
    """List the values of a built-in axis that need no settings."""
    if axis == "distro":
        return list(map(str, catalogue.distros))
    if axis == "compiler":
        return catalogue.compiler_names()
    if axis == "cuda":
        return ["none", *map(str, catalogue.cuda)]
    return list(dict.fromkeys(_SPELLINGS[axis].values()))


def canonical_axis_name(name: str) -> str:
    """Return a built-in axis's name in lower case, and any other name as typed."""
    if name.lower() in (*BUILT_IN, "family"):
        return name.lower()
    return str(name)


def variable_name(axis: str) -> str:
    """Return the name by which `{{ … }}` refers to an axis."""
    return axis.replace("-", "_")


def split_version(value: str) -> tuple[str, str | None]:
    """Split a value into a name and a version, if it has one: `clang-18` is ("clang", "18")."""
    match = _NAME_AND_VERSION.fullmatch(value)
    if not match:
        return value, None
    return match["name"], match["version"]


@dataclass(frozen=True, slots=True)
class AxisValue:
    """One value of an axis, with its settings."""

    name: str
    """The canonical spelling."""
    typed: str
    """The spelling in the file, which knows its position."""
    settings: Settings


class _IdPart(NamedTuple):
    """What one value of an axis adds to the id of a cell."""

    text: str
    is_unique: bool
    """False if another value gives the same text, so that the id needs a hash as well."""


def _swept_values(config: Config) -> dict[str, list[str]]:
    swept: dict[str, dict[str, None]] = {}
    for job in config.jobs.values():
        for layer in (job, *job.variants.values()):
            for name, values in layer.sweep.items():
                swept.setdefault(str(name), {}).update(dict.fromkeys(map(str, values)))
    return {name: list(values) for name, values in swept.items()}


class Axes:
    """The axes that a file declares, in its order. Making one reports their mistakes."""

    def __init__(self, config: Config, catalogue: Catalogue, problems: Problems) -> None:
        self.catalogue = catalogue
        self.declared: dict[str, dict[str, AxisValue]] = {}
        """The values of each axis. Both are keyed by their canonical names."""
        self.typed_names: dict[str, str] = {}
        """The name of each axis as the file has it, which knows its position."""
        self._config = config
        for typed_name, values in config.axes.items():
            if self._check_axis(typed_name, values, problems):
                axis = canonical_axis_name(typed_name)
                self.typed_names[axis] = typed_name
                self.declared[axis] = self._read_values(axis, values, problems)
        self._id_parts = _id_parts(self.declared)
        self.swept = _swept_values(config)
        """The values that the sweeps of all jobs have for each name."""

    def values_of(self, axis: str) -> list[str]:
        """List the values that a selector can name. An undeclared axis has only its default."""
        if axis in self.declared:
            return list(self.declared[axis])
        if axis == "family":
            return ["apt", "dnf"]
        if axis in DEFAULTS:
            return [DEFAULTS[axis]]
        return self.swept[axis]

    def selectable(self) -> list[str]:
        """List the axes that a selector can name. These include `family`, the package manager."""
        return list(dict.fromkeys([*self.declared, *DEFAULTS, "family"]))

    def family_of(self, distro: str) -> str:
        """Return the package manager, `apt` or `dnf`, of a value of the distro axis."""
        value = self.declared.get("distro", {}).get(distro)
        if value and value.settings.family:
            return str(value.settings.family)
        if value and distro in self.catalogue.distros:
            return str(self.catalogue.distros[distro].family)
        return str(self._config.settings.family or "apt")

    def with_distro_and_family(self, values: Values) -> Values:
        """Add `distro` and `family` to a cell's values, for selectors where no distro is declared.

        The distro is the default one, or "" if the cell sets an image or a Dockerfile.
        """
        layers = [self._config.settings]
        layers += [self.declared[axis][value].settings for axis, value in values.items()]
        distro = DEFAULTS["distro"]
        family = "apt"
        for layer in layers:
            if layer.image or layer.dockerfile:
                distro = ""
            family = layer.family or family
        return {**values, "distro": distro, "family": family}

    def default_version(self, distro: str, compiler: str) -> str | None:
        """Return the version that a bare `gcc` or `clang` has on a distro, if it is known."""
        entry = self.catalogue.distros.get(distro)
        if entry is None or compiler not in entry.compilers:
            return None
        return entry.compilers[compiler].default

    def cell_id(self, values: Values) -> str:
        """Return the id of the cell with these values, such as `gcc-13_cuda-12.6`.

        An id that would be too long or ambiguous ends in a hash of the values that it names.
        """
        parts = [self._id_parts[axis][value] for axis, value in values.items()]
        name = "_".join([part.text for part in parts if part.text]) or "default"
        if len(name) <= LONGEST_ID and all(part.is_unique for part in parts):
            return name
        named_values = [item for item, part in zip(values.items(), parts, strict=True) if part.text]
        suffix = "-" + digest(named_values)[:_ID_HASH_LENGTH]
        return name[: LONGEST_ID - len(suffix)] + suffix

    def _check_axis(self, typed: str, values: Mapping[str, Settings], problems: Problems) -> bool:
        """Report an axis with a bad name or no values. Return whether the axis can be used."""
        name = canonical_axis_name(typed)
        variable = variable_name(name)
        if name == "family" or variable in NON_AXIS_VARIABLES:
            problems.add(typed, f'"{typed}" cannot name an axis', "It has a meaning of its own.")
            return False
        if variable in map(variable_name, self.declared):
            problems.add(typed, f'repeated axis "{typed}"', "Merge the two.")
            return False
        if not values:
            problems.add(typed, f'axis "{typed}" has no values', "List some, or remove the axis.")
            return False
        self._check_for_misspelt_axis(typed, values, problems)
        return True

    def _check_for_misspelt_axis(
        self, typed: str, values: Mapping[str, Settings], problems: Problems
    ) -> None:
        """Refuse `compilers: [gcc, clang]`, which would give two cells that gcc builds."""
        if canonical_axis_name(typed) in BUILT_IN:
            return
        if any(settings != Settings() for settings in values.values()):
            return
        for axis in BUILT_IN:
            known = known_values(axis, self.catalogue)
            if all(canonical(axis, value, self.catalogue) in known for value in values):
                question = did_you_mean(typed, [axis])
                if question:
                    problems.add(typed, f'unknown axis "{typed}"', question)

    def _read_values(
        self, axis: str, typed_values: Mapping[str, Settings], problems: Problems
    ) -> dict[str, AxisValue]:
        """Key an axis's values by their canonical names, and report repeated or unknown ones."""
        values: dict[str, AxisValue] = {}
        for typed, settings in typed_values.items():
            name = canonical(axis, typed, self.catalogue)
            if name in values:
                problems.add(typed, f'"{typed}" repeats "{values[name].typed}"', "Remove one.")
            elif axis in BUILT_IN:
                placed_name = Text.placed(name, position_of(typed))
                self._check_built_in_value(axis, placed_name, settings, problems)
            values[name] = AxisValue(name, typed, settings)
        return values

    def _check_built_in_value(
        self, axis: str, name: Text, settings: Settings, problems: Problems
    ) -> None:
        """Report a value that neither the catalogue nor the project's settings provide."""
        known = known_values(axis, self.catalogue)
        if name in known:
            return
        if axis == "compiler" and _COMPILER.fullmatch(name):
            return  # Its version is checked later, against the distro of each cell.

        layers = [settings, self._config.settings, *self._config.overrides]
        is_provided = False
        advice = ""
        if axis == "distro":
            is_provided = any(layer.image or layer.dockerfile for layer in layers)
            advice = f'For a distro of your own: {name}: {{image: "…", family: apt}}'
        elif axis == "compiler":
            is_provided = any(layer.cc for layer in layers)
            advice = f"For a compiler of your own: {name}: {{cc: …, cxx: …}}"
        elif axis == "cuda":
            is_provided = any(layer.cuda_home for layer in layers) and name[:1].isdigit()
            advice = cuda_home_advice(name)
        if is_provided:
            return

        has_several_words = " " in name.strip()
        if has_several_words and canonical(axis, name.split()[0], self.catalogue) in known:
            fix = "Put a comma between the values."
        else:
            fix = f"{suggest(name, known)}\n{advice}"
        problems.add(name, f'unknown {axis} "{name}"', fix)


def _id_parts(declared: Mapping[str, Mapping[str, AxisValue]]) -> dict[str, dict[str, _IdPart]]:
    """Work out, by axis and value, what each value adds to the id of a cell."""
    # A built-in axis has a fixed place in the id, so its values can only collide with each other.
    # All other axes share one namespace.
    namespace_of = {axis: axis if axis in BUILT_IN else "" for axis in declared}
    labels: dict[tuple[str, str], str] = {}
    label_counts: Counter[tuple[str, str]] = Counter()
    slug_counts: Counter[tuple[str, str]] = Counter()
    for axis, values in declared.items():
        for index, value in enumerate(values):
            label = _id_label(axis, value, is_first=index == 0)
            labels[axis, value] = label
            label_counts[namespace_of[axis], label] += 1
            slug_counts[namespace_of[axis], slug(label)] += 1

    parts: dict[str, dict[str, _IdPart]] = {axis: {} for axis in declared}
    for (axis, value), label in labels.items():
        text = slug(label)
        if not label:
            is_unique = True
        elif text == label:
            # Of the labels that share a slug, the one that is spelt so needs no hash.
            is_unique = label_counts[namespace_of[axis], label] == 1
        else:
            is_unique = slug_counts[namespace_of[axis], text] == 1
        parts[axis][value] = _IdPart(text, is_unique)
    return parts


def _id_label(axis: str, value: str, *, is_first: bool) -> str:
    """Return how a cell's id names a value, before unsafe characters are replaced.

    The first value of a project's own axis is its default, and is left out of the id.
    """
    if axis == "language":
        return value.replace("c++", "cxx")
    if axis == "cuda":
        return f"cuda-{value}"
    if axis in BUILT_IN:
        return value
    if is_first:
        return ""
    return f"{axis}-{value}"


def cuda_home_advice(version: str) -> str:
    """Return advice on taking a CUDA version from NVIDIA's image instead of the catalogue."""
    full_version = version if version.count(".") == 2 else f"{version}.0"
    image = f"nvidia/cuda:{full_version}-devel-ubuntu22.04"
    return (
        "To use a toolkit that an image brings, name the image and its distro under axes:\n"
        "  distro: [ubuntu-22.04]\n"
        f'  cuda: {{{version}: {{image: "{image}", cuda-home: /usr/local/cuda}}}}'
    )
