"""Line coverage as Cobertura XML, which coverage tools write and coverage services read."""

import posixpath
from pathlib import Path
from xml.etree import ElementTree

from pipelines.errors import RunFailure
from pipelines.results.coverage import LineHits, Totals, merge_lines, total_of, totals


def read_cobertura(path: Path, prefix: str, root: Path | None = None) -> LineHits:
    """Read a Cobertura report, leaving out files that have no line that can run.

    A file that exists under `root`, in one of the report's source folders, is named relative to
    `root`. Any other file's name is joined to `prefix`.
    """
    classes: list[LineHits] = []
    try:
        report = ElementTree.parse(path).getroot()
        source_folders = [Path(source.text or "") for source in report.iter("source")]
        for element in report.iter("class"):
            name = _repository_path(element.attrib["filename"], prefix, source_folders, root)
            classes.append({name: _hits_by_line(element)})
    except (OSError, ElementTree.ParseError, KeyError, ValueError) as error:
        cause = f"{path.name} is no Cobertura report: {error}"
        raise RunFailure(cause, category="test") from None
    return {name: lines for name, lines in merge_lines(classes).items() if lines}


def _hits_by_line(class_element: ElementTree.Element) -> dict[int, int]:
    lines = class_element.findall("lines/line")
    return {int(line.attrib["number"]): int(line.attrib["hits"]) for line in lines}


def _repository_path(name: str, prefix: str, source_folders: list[Path], root: Path | None) -> str:
    """Turn a file's name in a Cobertura report into its path from the repository's root."""
    for folder in source_folders:
        path = folder / name
        if root and path.is_relative_to(root) and path.exists():
            return path.relative_to(root).as_posix()
    return posixpath.normpath(posixpath.join(prefix, name))


def render_cobertura(lines: LineHits) -> bytes:
    """Write line coverage as a Cobertura report with one package, and a class for each file."""
    total = total_of(map(totals, lines.values()))
    attributes = {
        **_rates(total),
        "lines-covered": str(total.hits),
        "lines-valid": str(total.lines),
        "branches-covered": "0",
        "branches-valid": "0",
        "timestamp": "0",
        "version": "1",
    }
    report = ElementTree.Element("coverage", attributes)
    sources = ElementTree.SubElement(report, "sources")
    ElementTree.SubElement(sources, "source").text = "."
    packages = ElementTree.SubElement(report, "packages")
    package = ElementTree.SubElement(packages, "package", _rates(total), name="")
    classes = ElementTree.SubElement(package, "classes")
    for name, hits_by_line in lines.items():
        _add_class(classes, name, hits_by_line)
    ElementTree.indent(report)
    return bytes(ElementTree.tostring(report, "utf-8", xml_declaration=True))


def _add_class(classes: ElementTree.Element, name: str, hits_by_line: dict[int, int]) -> None:
    """Add the <class> element of one file."""
    rates = _rates(totals(hits_by_line))
    element = ElementTree.SubElement(classes, "class", rates, name=name, filename=name)
    ElementTree.SubElement(element, "methods")
    lines = ElementTree.SubElement(element, "lines")
    for number, hits in sorted(hits_by_line.items()):
        ElementTree.SubElement(lines, "line", number=str(number), hits=str(hits))


def _rates(total: Totals) -> dict[str, str]:
    """Return the attributes that Cobertura requires at every level. Only lines are measured."""
    line_rate = total.hits / total.lines if total.lines else 0
    return {"line-rate": str(line_rate), "branch-rate": "0", "complexity": "0"}
