"""What users have stored opens whole. The files under stored/ are never edited, only added to."""

import json
from pathlib import Path

import pytest

from pipelines.errors import InputError
from pipelines.release.manifest import Manifest
from pipelines.release.transaction import Journal
from pipelines.results.plans import StoredPlan
from pipelines.results.report import Report
from pipelines.results.result import Result
from pipelines.results.storage import encode, read_result, read_stored
from tests.support import matrix_of

STORED = Path(__file__).with_name("stored")
KINDS = {"result": Result, "plan": StoredPlan, "report": Report, "manifest": Manifest, "journal": Journal}  # fmt: skip


def holds(now, before):
    """A later release may add keys."""
    if isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds, now, before))
    return now == before


@pytest.mark.parametrize("name", KINDS)
def test_version_1_opens_whole_and_a_later_version_is_refused(name, tmp_path):
    path = STORED / "1" / f"{name}.json"
    stored = json.loads(path.read_text())
    assert holds(json.loads(encode(read_stored(path, KINDS[name], name))), stored)
    later = tmp_path / path.name
    later.write_text(json.dumps(stored | {"version": 2}))
    with pytest.raises(InputError, match="Upgrade pipelines"):
        read_stored(later, KINDS[name], name)
    assert read_result(later) is None


def test_a_matrix_of_version_1_keeps_its_cells_and_jobs():
    matrix = matrix_of((STORED / "1/matrix.yaml").read_bytes())
    cells = {name: matrix.tiers.resolve(name).cells for name in matrix.tiers.names}
    assert (len(cells["full"]), len(cells["nightly"])) == (18, 22)
    assert cells["nightly"][-1].id == "debian-12_gcc_cxx_cuda-13.0"
    assert list(matrix.jobs) == ["build", "lint", "unit", "integration", "distcheck", "smoke", "toolkit"]  # fmt: skip
