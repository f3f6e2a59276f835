"""The types of single value in matrix.yaml, and the parser of each.

A parser refuses a text by raising ValueError, whose message tells the user what to write instead.
"""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from pipelines.support.text import suggest

# "{{ compiler }}". The group is what stands between the braces.
EXPRESSION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MEANS_NO = re.compile(
    r"""
      false|no|n|f|off|never|none|null|nil|disabled?  # what people type
    | [-~.0]*                                         # nothing, a dash, a tilde or a zero
    | [\[({][\])}]                                    # an empty list or map from a template
    """,
    re.VERBOSE,
)

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_DURATION = 30 * _SECONDS_PER_UNIT["d"]
_TIME_UNITS = "s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?"
# An amount and its unit: "1.5 hours", or either half of "1h30m".
_DURATION_PART = rf"(\d+(?:\.\d+)?)\s*({_TIME_UNITS})(?![a-z])\s*"

_BYTES_PER_UNIT = {"k": 1024, "m": 1024**2, "g": 1024**3, "t": 1024**4}
# "512m", "4gb" or "1.5 gib".
_SIZE = r"(?P<amount>\d{1,12}(?:\.\d+)?)\s*(?P<unit>[kmgt])(?:i?b?)"
# "80", "8.0", "sm_90a" or "compute_80-real".
_CUDA_ARCHITECTURE = r"(?:sm_?|compute_)?(?P<major>\d+)\.?(?P<minor>\d[af]?)(?:-real)?,?"
# "/dev/infiniband" or "/dev/dri/card0". No part starts with a dot, which rules out "..".
_DEVICE_PATH = r"/dev(/[\w-][\w.-]*)+/?"
# "30", "-.5", "1_000" or "2.5e6".
_NUMBER = r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"
# "80", "82.5%" or "82.55 %".
_PERCENTAGE = r"(?P<whole>\d{1,3})(?:\.(?P<decimals>\d{1,2}))? ?%?"
_HUNDRED_PERCENT = 10_000  # in hundredths of a percent

_CAPABILITIES = """
    AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE
    DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN
    MAC_OVERRIDE MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID
    SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE
    SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM
"""


@dataclass(frozen=True)
class Parsed:
    """Annotates a type whose value `parse` makes from one string."""

    noun: str
    """What a message calls such a value, as in `invalid duration "5" for "timeout"`."""
    parse: Callable[[str], Any]


class Split:
    """Annotates a list for which a lone string is split as a shell would split it."""


def split_words(text: str) -> list[str]:
    """Split a string into words as a shell would, keeping each `{{ … }}` whole."""
    # A NUL, which no value may hold, stands in for each expression while the text is split.
    expressions = (match[0] for match in EXPRESSION.finditer(text))
    words = shlex.split(EXPRESSION.sub("\0", text))
    return [re.sub("\0", lambda _: next(expressions), word) for word in words]


def parse_boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("Write true or false.")
    return _BOOLEANS[text.lower()]


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as `90s` or `1h30m`."""
    text = text.lower()
    seconds = 0.0
    if re.fullmatch(f"(?:{_DURATION_PART})+", text):
        parts = re.findall(_DURATION_PART, text)
        seconds = sum(float(amount) * _SECONDS_PER_UNIT[unit[0]] for amount, unit in parts)
    if not 0 < seconds <= _LONGEST_DURATION:
        raise ValueError("Give a time of up to 30 days, with a unit: 90s, 10m, 1h30m.")
    return seconds


def parse_size(text: str) -> int:
    """Return the bytes in a size such as `512m` or `4g`."""
    match = re.fullmatch(_SIZE, text.lower())
    if not match or float(match["amount"]) == 0:
        raise ValueError("Give a size with a unit: 512m, 4g.")
    return int(float(match["amount"]) * _BYTES_PER_UNIT[match["unit"]])


def _parse_tag_form(text: str) -> str:
    expressions = [expression.strip() for expression in EXPRESSION.findall(text)]
    if expressions != ["version"]:
        raise ValueError('It holds {{ version }} once, as in "v{{ version }}".')
    return text


def parse_switch_or_text(text: str) -> bool | str:
    """Read a key that takes yes, no, or a text that implies yes, such as a reason.

    Returns True or False for a way of saying yes or no, and any other text unchanged.
    """
    words = [word.strip("'\"!,.") for word in text.lower().split()]
    if all(_MEANS_NO.fullmatch(word) for word in words):
        return False
    return _BOOLEANS.get(" ".join(words), text)


def _parse_network(text: str) -> bool | str:
    if text.lower() == "pinned":
        return "pinned"
    if text.lower() not in _BOOLEANS:
        raise ValueError("Write false for none, or pinned if all that is fetched is pinned.")
    return _BOOLEANS[text.lower()]


def _parse_variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("Use letters, digits and _, and start with a letter.")
    return text


def _parse_user_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]{0,31}", text):
        raise ValueError("Give a name, such as builder. The user is made if the image lacks it.")
    return text


def _parse_capability(text: str) -> str:
    """Return a Linux capability in Docker's spelling: `cap-sys-ptrace` is `SYS_PTRACE`."""
    name = text.upper().replace("-", "_").removeprefix("CAP_")
    known = _CAPABILITIES.split()
    if name not in known:
        raise ValueError(suggest(name, known))
    return name


def _parse_gpu(text: str) -> str:
    """Return a compute capability without prefix or dot: `sm_90a` is `90a`, and `8.0` is `80`."""
    match = re.fullmatch(_CUDA_ARCHITECTURE, text.lower())
    if not match:
        raise ValueError("Write a list of compute capabilities, such as [80, 90a].")
    return match["major"] + match["minor"]


def _parse_device(text: str) -> str:
    if not re.fullmatch(_DEVICE_PATH, text):
        raise ValueError("Name a device or a folder of them, such as /dev/infiniband.")
    return text.rstrip("/")


def _parse_pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"As a regular expression: {error}.") from None
    return text


def _parse_number(text: str) -> float:
    if not re.fullmatch(_NUMBER, text):
        raise ValueError("Give a plain number, such as 30 or 2.5e6. Its unit goes in unit.")
    return float(text.replace("_", ""))


def _parse_percent(text: str) -> int:
    """Return a percentage in hundredths, so that comparisons are exact: `82.5%` is 8250."""
    match = re.fullmatch(_PERCENTAGE, text)
    if match:
        two_decimals = (match["decimals"] or "").ljust(2, "0")
        hundredths = int(match["whole"] + two_decimals)
        if hundredths <= _HUNDRED_PERCENT:
            return hundredths
    raise ValueError("Give a percentage from 0 to 100, such as 82.5%.")


Percent = Annotated[int, Parsed("percentage", _parse_percent)]
Number = Annotated[float, Parsed("number", _parse_number)]
Pattern = Annotated[str, Parsed("pattern", _parse_pattern)]
Words = Annotated[tuple[str, ...], Split]
Duration = Annotated[float, Parsed("duration", parse_duration)]
Size = Annotated[int, Parsed("size", parse_size)]
Count = Annotated[int, Meta(ge=1, le=100_000)]
SwitchOrText = Annotated[bool | str, Parsed("switch or text", parse_switch_or_text)]
Network = Annotated[bool | str, Parsed("network", _parse_network)]
TagForm = Annotated[str, Parsed("tag", _parse_tag_form)]
VariableName = Annotated[str, Parsed("variable name", _parse_variable_name)]
VariableNames = Annotated[tuple[VariableName, ...], Split]
UserName = Annotated[str, Parsed("user name", _parse_user_name)]
_Capability = Annotated[str, Parsed("capability", _parse_capability)]
Capabilities = Annotated[tuple[_Capability, ...], Split]
_Gpu = Annotated[str, Parsed("CUDA architecture", _parse_gpu)]
Gpus = Annotated[tuple[_Gpu, ...], Split]
_Device = Annotated[str, Parsed("device", _parse_device)]
Devices = Annotated[tuple[_Device, ...], Split]
