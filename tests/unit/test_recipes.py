import contextlib
import json
import subprocess
from types import SimpleNamespace

import pytest

from pipelines.config.model import Variant
from pipelines.engines.base import EngineRefused
from pipelines.engines.docker.images import DockerImages
from pipelines.engines.docker.resources import _require_memory_limit
from pipelines.errors import CannotHonour, InputError
from pipelines.images.bases import is_out_of_reach
from pipelines.images.recipe import Recipes
from pipelines.images.standalone import standalone_dockerfile
from pipelines.images.templates import Templates
from pipelines.matrix.architectures import ARCHITECTURES
from pipelines.project.dockerfile import base_images, buildkit_syntax, copied_patterns
from pipelines.project.project import open_project
from pipelines.runner.checks.instruments import instruments_of
from pipelines.support.stop import Stop
from tests.support import ROOT

AXES = "axes: {compiler: [gcc, clang-18], language: [c, c++], cuda: [none, 13.0]}\n"


def of_instruments(cell):
    chosen = instruments_of(cell.settings, Variant())
    return [each.cell_packages(cell.settings, cell.toolchain) for each in chosen]


def stages(checkout, text):
    project = open_project(checkout.matrix(text).path)
    recipes = Recipes(project, ["autotools"], checkout.path.parent / "cache", Stop(), instruments=of_instruments)  # fmt: skip
    cells = project.matrix.tiers.resolve("all").cells
    return {cell.id: recipes.for_run(cell, project.matrix.jobs["build"][0]) for cell in cells}


def tags(checkout, text):
    return {cell: stage.tag("amd64") for cell, stage in stages(checkout, text).items()}


def test_cells_that_differ_in_flags_share_an_image_and_images_share_layers(checkout):
    found = stages(checkout, AXES)
    assert len({stage.tag("amd64") for stage in found.values()}) == 4
    assert found["gcc_c_cuda-13.0"].parent.digest == found["gcc_cxx_cuda-none"].digest
    assert found["gcc_c_cuda-none"].parent.digest == found["clang-18_c_cuda-none"].parent.digest
    assert found["gcc_c_cuda-none"].tag("amd64") != found["gcc_c_cuda-none"].tag("arm64")


def test_a_change_touches_only_its_own_images(checkout):
    before = tags(checkout, AXES)
    assert tags(checkout, AXES + "settings: {cflags: -O3, env: {A: b}}") == before
    after = tags(checkout, AXES + "overrides: [{when: {compiler: gcc}, packages: hwloc}]")
    assert {cell for cell in before if before[cell] != after[cell]} == {
        c for c in before if "gcc" in c
    }


@pytest.mark.parametrize(
    "settings",
    ["{setup: x, setup-files: ci}", "{setup-key: cat ci/input}", "{dockerfile: ci/Dockerfile}"],
)
def test_the_tag_follows_an_images_inputs_and_nothing_else(checkout, settings):
    checkout.write({"ci/input": "1", "ci/Dockerfile": "FROM a\nCOPY --chown=1 \\\n input /x\n"})
    first = tags(checkout, f"settings: {settings}")
    assert tags(checkout.write({"main.c": "x"}), f"settings: {settings}") == first
    assert tags(checkout.write({"ci/input": "2"}), f"settings: {settings}") != first


@pytest.mark.parametrize("command", ["exit 1", "'true'"])
def test_a_setup_key_that_tells_nothing_is_refused(checkout, command):
    with pytest.raises(InputError, match="setup-key"):
        tags(checkout, f"settings: {{setup-key: {command}}}")


def test_users_text_stays_text_in_a_dockerfile(checkout):
    command = 'echo "$(a)" \\\nFROM evil # é'
    text = json.dumps({"settings": {"setup": command, "packages": ["a;b $(c)"]}})
    lines = standalone_dockerfile(stages(checkout, text)["default"], None).splitlines()
    assert sum(line.startswith("FROM") for line in lines) == 1
    assert json.loads(lines[-1].removeprefix("RUN "))[-1].endswith(command)
    assert any("'a;b $(c)'" in line for line in lines)


def test_every_catalogue_entry_renders(checkout):
    catalogue = open_project(checkout.matrix("{}").path).matrix.catalogue
    axes = {"distro": list(catalogue.distros), "compiler": catalogue.compiler_names()}
    found = stages(checkout, json.dumps({"axes": axes, "settings": {"packages": "openmpi"}}))
    assert {cell.partition("_")[0] for cell in found} == set(catalogue.distros)
    assert "gcc14-c++" in standalone_dockerfile(found["amazonlinux-2023_gcc-14"], None)
    assert "openmpi-devel" in standalone_dockerfile(found["rocky-9_gcc"], None)
    assert "libopenmpi-dev" in standalone_dockerfile(found["ubuntu-22.04_clang"], None)


def test_a_projects_images_folder_adds_entries_and_overrides_templates(checkout):
    checkout.write(
        {
            "images/catalogue.yaml": "distros: {mine: {image: a, family: apt, compilers: {gcc: }}}",
            "images/tools.Dockerfile.j2": 'ENV A=1\n{% include "toolkit/tools.Dockerfile.j2" %}',
        }
    )
    text = standalone_dockerfile(
        stages(checkout, "axes: {distro: [mine, debian-12]}")["mine"], None
    )
    assert text.startswith("FROM a\n")
    assert "ENV A=1\nUSER root" in text


def test_each_layers_setup_key_counts_also_for_a_dockerfile(checkout):
    text = "settings: {dockerfile: D, setup-key: cat a}\noverrides: [{when: {}, setup-key: cat b}]"
    checkout.write({"D": "FROM x", "a": "1", "b": "1"})
    seen = set()
    for edit in ({}, {"a": "2"}, {"b": "2"}):
        stage = stages(checkout.write(edit), text)["default"]
        while stage.parent:
            stage = stage.parent
        seen.add(stage.digest)
    assert len(seen) == 3


def test_the_last_pin_of_a_cuda_package_is_the_only_one(checkout):
    text = "axes: {cuda: 12.6}\nsettings: {cuda-packages: [nccl==2.1, nccl==2.2, nccl]}"
    wheels = stages(checkout, text)["cuda-12.6"].cuda_parts
    assert [wheel for wheel in wheels if "nccl" in wheel] == ["nvidia-nccl-cu12==2.2"]


def test_a_dockerfiles_bases_and_inputs():
    text = "# escape=`\nARG V=13\nFROM debian:$V AS a\ncopy --chmod=1 `\n  x y /\nFROM a\nCOPY --from=a z /"
    assert (base_images(text), list(copied_patterns(text))) == (["debian:13"], ["x", "y"])


def test_the_body_of_a_here_document_is_no_instruction():
    text = "FROM a\nRUN python3 <<'END' && cat <<-B\nfrom os import x\nEND\ncopy y z\n\tB\nRUN --mount=src=m,dst=/m x"
    assert (base_images(text), list(copied_patterns(text))) == (["a"], ["m"])
    assert buildkit_syntax(text) == "RUN <<END"
    assert buildkit_syntax('FROM a\nRUN echo "a <<B" $((1<<2)) <<<x\nCOPY --chown=1 a b') is None


def test_distro_setup_is_one_stage_for_all_compilers_and_cudas(checkout):
    checkout.write({"efa.sh": "", "icx.sh": ""})
    text = """
        settings: {distro-setup: sh efa.sh, setup-files: efa.sh, packages: curl}
        axes:
          distro: [debian-13, ubuntu-26.04]
          compiler: {gcc: , clang: {setup: sh icx.sh, setup-files: icx.sh, packages: lld}}
          cuda: [none, 13.0]
    """
    shared = set()
    for stage in stages(checkout, text).values():
        assert standalone_dockerfile(stage, None).count("sh efa.sh") == 1
        while "efa.sh" not in stage.instructions:
            stage = stage.parent
        shared.add(stage.digest)
        assert "curl" in stage.parent.instructions
    assert len(shared) == 2


def test_dnf_gets_its_own_spellings_and_a_gcovr(checkout):
    text = (
        "axes: {distro: rocky-9}\nsettings: {coverage: true, packages: [pkgconfig(a), program(b)]}"
    )
    dockerfile = standalone_dockerfile(stages(checkout, text)["rocky-9"], None)
    assert "provider 'program(b)' /usr/bin/b /usr/sbin/b" in dockerfile
    assert "pip install --no-cache-dir 'gcovr" in dockerfile


def test_what_engines_say_of_a_pull_limit_and_of_a_memory_limit():
    assert is_out_of_reach(EngineRefused("unexpected status from HEAD: 429 Too Many Requests"))
    _require_memory_limit(["Your kernel does not support swap limit capabilities."])
    with pytest.raises(CannotHonour):
        _require_memory_limit(["Your kernel does not support memory limit capabilities or the cgroup is not mounted. Limitation discarded."])  # fmt: skip


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("axes: {distro: [al2023], compiler: [gcc-14]}\nsettings: {sanitize: thread}", ["libasan8", "libtsan2"]),
        ("axes: {distro: [al2023]}", ["spal-release", " ccache "]),
        ("axes: {distro: [rocky-9]}\nsettings: {packages: header(mpi.h), setup: mpicc}", ["openmpi-devel", "/usr/lib64/openmpi/bin"]),
        ("axes: {distro: [rocky-9]}\nsettings: {packages: python(yaml)}", ["site-packages/yaml/__init__.py"]),
        ("axes: {distro: [jammy], compiler: [clang-18]}", ["-{codename}-18 main", "libclang-rt-18-dev"]),
        ("axes: {distro: [jammy], compiler: [gcc-13]}", ["ubuntu-toolchain-r/test", "g++-13"]),
    ],
)  # fmt: skip
def test_what_the_distros_that_we_cannot_run_are_asked_for(checkout, text, words):
    (stage,) = stages(checkout, text).values()
    assert [word for word in words if word not in standalone_dockerfile(stage, None)] == []


@pytest.mark.parametrize(
    ("engine", "target", "added"),
    [("amd64", "arm64", "ports.ubuntu.example/ubuntu-ports"), ("arm64", "amd64", "archive.ubuntu.example/ubuntu"), ("amd64", "i386", None)],
)  # fmt: skip
def test_ubuntu_gets_the_archive_of_the_other_architecture(tmp_path, engine, target, added):
    arch = ARCHITECTURES[target]._asdict()
    text = Templates([ROOT / "images"], tmp_path).render("cross", target=target, arch=arch)
    script = json.loads(text.splitlines()[0].removeprefix("RUN "))[-1]
    folder = tmp_path / "etc/apt/sources.list.d"
    folder.mkdir(parents=True)
    (tmp_path / "etc/os-release").write_text("ID=ubuntu\n")
    (folder / "ubuntu.sources").write_text("Types: deb\n")
    ubuntu = f"""
        dpkg() {{ echo {engine}; }}
        apt-get() {{ [[ $* == *SITE* ]] && echo http://own.ubuntu.example/x || echo noble main; }}
    """
    script = script.replace("/tmp/", f"{tmp_path}/").replace("/etc/", f"{tmp_path}/etc/")
    subprocess.run(["bash", "-ec", ubuntu + script], check=True)
    lists = [path.read_text() for path in folder.glob("*.list")]
    assert lists == ([f"deb [arch={target}] http://{added} noble main\n"] if added else [])
    assert (f"Remove: {target}" in (folder / "ubuntu.sources").read_text()) == bool(added)


def test_an_image_is_the_same_on_both_of_dockers_stores():
    def fingerprint(layers, **said):
        api = SimpleNamespace(inspect_image=lambda _: {"RootFS": {"Layers": layers}, **said})
        return DockerImages(SimpleNamespace(api=lambda: contextlib.nullcontext(api), arch="amd64")).fingerprint("x")  # fmt: skip

    older = fingerprint(["a"], Id="sha256:1", Config={"Env": ["A=1"], "User": "", "Cmd": None})
    assert older == fingerprint(["a"], Id="sha256:2", Config={"Env": ["A=1"]})
    assert older != fingerprint(["b"], Id="sha256:1", Config={"Env": ["A=1"]})


def test_coverage_takes_llvm_by_the_distros_own_name(checkout):
    checkout.hello(
        "axes: {distro: amazonlinux-2023, compiler: clang-19}\nsettings: {coverage: true}"
    )
    words = checkout.run("images", "--print").out.replace("\\n", " ").split()
    assert ("llvm19" in words, "llvm-19" in words, "which" in words) == (True, False, True)
