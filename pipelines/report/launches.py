"""What `smoke --dry-run` shows."""

from typing import Any

from pipelines.report.style import Style


def launches_text(launches: list[dict[str, Any]]) -> str:
    blocks = []
    for launch in launches:
        commands = [
            [name, launch[name]] for name in ("allocation", "command", "run") if launch[name]
        ]
        devices = (f"{node}: {' '.join(map(str, own))}" for node, own in launch["devices"].items())
        variables = [
            [
                f"{v['name']} unset" if v["value"] is None else f"{v['name']}={v['value']}",
                v["reason"],
            ]
            for v in launch["variables"]
        ]
        variables.append(["RANK, WORLD_SIZE, LOCAL_RANK", "from the launcher"])
        variables.append(["PIPELINES_DEVICE", f"by local rank; {'; '.join(devices)}"])
        lines = [*Style().table((), commands), *Style().table((), variables)]
        blocks.append("\n".join([launch["title"], *(f"  {line}" for line in lines)]))
    return "\n\n".join(blocks)
