"""Loads the contents of a matrix.yaml into a `Config`."""

from pipelines.config.decode import decode
from pipelines.config.document import Map, Null, parse
from pipelines.config.model import FORMAT_VERSION, Config
from pipelines.config.problems import Problems, Text

SMALLEST_FILE = "axes: {compiler: [gcc, clang-18]}"


def load_config(data: bytes, file: str, problems: Problems) -> Config:
    """Read a matrix.yaml. `file` is its name in messages.

    Mistakes go to `problems`; the result is then partial, and only fit for more checking.
    """
    root = parse(data, file, problems)
    if isinstance(root, Null):
        raise problems.fatal(root, "the file is empty", f"Start with: {SMALLEST_FILE}")
    if isinstance(root, Map):
        _refuse_newer_format(root, problems)
    return decode(root, Config, problems)


def _refuse_newer_format(root: Map, problems: Problems) -> None:
    """Stop at a file in a newer format, before its new keys are reported as mistakes."""
    version = root.entries.get(Text("version"))
    # Unlike int(), float() takes any number of digits.
    if isinstance(version, Text) and version.isdecimal() and float(version) > FORMAT_VERSION:
        raise problems.fatal(
            version,
            f"this release of pipelines reads format version {FORMAT_VERSION}, not {version}",
            "Upgrade pipelines.",
        )
