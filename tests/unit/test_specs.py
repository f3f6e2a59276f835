"""RunSpecs and their keys."""

import msgspec
import pytest

from pipelines.config.model import Settings
from pipelines.engines.host import HostEngine
from pipelines.errors import CannotHonour
from pipelines.matrix.paths import PathFilter
from pipelines.project.listing import Listing
from pipelines.project.project import open_project
from pipelines.runner.abilities import require_abilities
from pipelines.runner.preview import resolve_jobs_of_cell
from pipelines.runner.reuse.keys import RunKeys
from pipelines.runner.reuse.reads import Reads, ReuseRule


def specs(checkout, text):
    checkout.write({"source/Makefile": ""}).matrix(f"project: {{source: source}}\n{text}")
    project = open_project(checkout.path)
    return resolve_jobs_of_cell(project, project.matrix.tiers.resolve("all").cells[0])


def test_every_setting_is_in_the_key_but_those_that_only_say_where_and_whether(checkout):
    (build,) = specs(checkout, "")

    def keys(spec):
        return RunKeys(spec, Listing({}), ReuseRule(PathFilter(), ".", "matrix.yaml"), "image", {})

    for field in msgspec.structs.fields(Settings):
        other = msgspec.structs.replace(build.cell.settings, **{field.name: "other"})
        new = keys(msgspec.structs.replace(build, cell=msgspec.structs.replace(build.cell, settings=other)))  # fmt: skip
        assert new.key(Reads()) != keys(build).key(Reads()), field.name
        why = new.fixed_inputs.change_since(keys(build).fixed_inputs)
        assert why == f"{field.encode_name} changed in matrix.yaml"
    (elsewhere,) = specs(checkout, "settings: {allow-failure: true, runs-on: big}")
    assert keys(elsewhere).key(Reads()) == keys(build).key(Reads())


@pytest.mark.parametrize("settings", ["setup: x", "image: debian"])
def test_what_an_engine_cannot_honour_skips_the_run(checkout, settings):
    with pytest.raises(CannotHonour):
        require_abilities(specs(checkout, f"settings: {{{settings}}}")[0], HostEngine.abilities)
    (note,) = require_abilities(specs(checkout, "settings: {memory: 1g}")[0], HostEngine.abilities)
    assert "memory did not apply" in note
