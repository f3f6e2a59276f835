"""The output of `smoke --dry-run`: how each run would be launched on its nodes."""

from typing import Any

from pipelines.report.style import Style


def launches_text(launches: list[dict[str, Any]]) -> str:
    """Format launches for a terminal, from the JSON that `--dry-run --json` prints."""
    return "\n\n".join(_launch_text(launch) for launch in launches)


def _launch_text(launch: dict[str, Any]) -> str:
    commands = [[name, launch[name]] for name in ("allocation", "command", "run") if launch[name]]
    style = Style()
    lines = style.table((), commands) + style.table((), _variable_rows(launch))
    indented = [f"  {line}" for line in lines]
    return "\n".join([launch["title"], *indented])


def _variable_rows(launch: dict[str, Any]) -> list[list[str]]:
    """Return a row for each environment variable of the ranks, with the reason for its value."""
    rows = []
    for variable in launch["variables"]:
        if variable["value"] is None:
            setting = f"{variable['name']} unset"
        else:
            setting = f"{variable['name']}={variable['value']}"
        rows.append([setting, variable["reason"]])
    devices_by_node = [
        f"{node}: {' '.join(map(str, devices))}" for node, devices in launch["devices"].items()
    ]
    rows.append(["RANK, WORLD_SIZE, LOCAL_RANK", "from the launcher"])
    rows.append(["PIPELINES_DEVICE", f"by local rank; {'; '.join(devices_by_node)}"])
    return rows
