"""Builds, repairs and installs a project's wheel. The cell's own Python runs this, so it must
work on 3.9, and can import only the standard library and what `build` brings.

    configure OPTION…   notes the cell's options, as the backend takes them
    build               has the backend build the wheel, under `build`
    repair              has auditwheel put it in $INSTALL_DIR, with the libraries that it needs
    install FOLDER      installs the wheel in that folder into a new environment, $INSTALL_DIR
    import FOLDER       imports that wheel's modules

The first three start in the folder of pyproject.toml, and heed these variables:
    PIPELINES_SDIST        set if the wheel is to be built from an sdist, which is kept too
    PIPELINES_WHEEL_NAME   another name for the wheel's project
    PIPELINES_CMAKE_HOOK   hook.cmake, if the options are to be checked
"""

from __future__ import annotations

import importlib
import importlib.machinery
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

INSTALL = Path(os.environ["INSTALL_DIR"])
WORK = INSTALL.parent / "wheel"  # outside the sources, all of which a backend may pack
SETTINGS = WORK / "settings.json"
# The driver, and those of NVIDIA's libraries that an image may have outside its CUDA folder.
NVIDIA = ["libcuda.so*", "libnvidia-*", "libnvcuvid.so*", "libnccl.so*", "libcudnn*", "libnvshmem*"]
# With this in the environment, the wheel's packages come from there, whatever is first on sys.path.
# And while tests may import their helpers from the sources, the wheel's own code may not.
PIN_TO_INSTALL = """\
import builtins, importlib.machinery, os, sys

class InstalledWheel:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in {names!r}:
            return importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(__file__)])

def guarded_import(name, globals=None, locals=None, fromlist=(), level=0):
    __tracebackhide__ = True
    module = plain_import(name, globals, locals, fromlist, level)
    importer = str((globals or {{}}).get("__name__"))
    spec = getattr(module, "__spec__", None)
    if spec and importer.partition(".")[0] in {names!r}:
        places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
        if any(os.path.abspath(place).startswith({sources!r}) for place in places):
            raise ModuleNotFoundError(f"{{importer}} imports {{name}}, which the wheel lacks")
    return module

sys.meta_path.insert(0, InstalledWheel)
plain_import = builtins.__import__
builtins.__import__ = guarded_import
"""


def run(*argv: str | Path, hint: str = "") -> None:
    """Run a module of this Python, and exit as it does if it fails."""
    words = [str(word) for word in argv]
    print("#", shlex.join(["python", "-m", *words]), flush=True)
    status = subprocess.call([sys.executable, "-I", "-m", *words])
    if status:
        if hint:
            print(hint, flush=True)
        sys.exit(status)


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def backend() -> str:
    """Name the backend's top module, such as mesonpy."""
    if not Path("pyproject.toml").is_file():
        return "setuptools"
    toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
    tables = toml.loads(Path("pyproject.toml").read_text("utf-8-sig"))
    return str(tables.get("build-system", {}).get("build-backend", "setuptools")).split(".")[0]


def configure(*options: str) -> None:
    name = backend()
    settings = []
    if name in ("scikit_build_core", "mesonpy"):
        # At one path, so that ccache can answer and the cell's claims can be checked.
        settings.append(f"-Cbuild-dir={WORK / 'build'}")
    hook = os.environ.get("PIPELINES_CMAKE_HOOK")
    if hook and name == "scikit_build_core":
        settings.append(f"-Ccmake.define.CMAKE_PROJECT_INCLUDE={hook}")
    for option in options:
        if option.startswith("-C") and "=" in option:
            settings.append(option)
        elif name == "mesonpy":
            settings.append(f"-Csetup-args={option}")
        elif name == "scikit_build_core" and option.startswith("-D"):
            settings.append(f"-Ccmake.define.{option[2:]}")
        elif name == "scikit_build_core":
            settings.append(f"-Ccmake.args={option}")
        else:
            sys.exit(f"error: {name} cannot be given {option}; write -CNAME=VALUE, or use env")
    WORK.mkdir(exist_ok=True)
    SETTINGS.write_text(json.dumps(settings))


def build() -> None:
    source = Path.cwd()
    os.environ["PIP_NO_INDEX"] = "1"
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", os.environ["PIPELINES_JOBS"])
    for name in ("made", "repaired", "sdist", "unpacked"):  # which --quick would still have
        shutil.rmtree(WORK / name, ignore_errors=True)
    if os.environ.get("PIPELINES_SDIST"):
        run("build", "--no-isolation", "--sdist", "--outdir", WORK / "made", source)
        with tarfile.open(only(WORK / "made", "*.tar.gz")) as sdist:
            sdist.extractall(WORK / "sdist", filter="data")
        source = only(WORK / "sdist", "*")
    settings = json.loads(SETTINGS.read_text()) if SETTINGS.exists() else []
    run("build", "--no-isolation", "--wheel", "--outdir", WORK / "made", *settings, source)

    # What the build system compiled to test the compiler is no part of the build.
    for probes in ("CMakeFiles/[0-9]*/CompilerId*", "meson-private/sanity*"):
        for path in (WORK / "build").glob(probes):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
    for path in (WORK / "build").glob("CMakeFiles/[0-9]*/*.bin"):
        path.unlink()
    if not (WORK / "build").exists() and not any(source.rglob("*.o")):
        # The backend has removed its objects, so the claims are checked on what it linked.
        with zipfile.ZipFile(only(WORK / "made", "*.whl")) as wheel:
            wheel.extractall(WORK / "unpacked")


def rename(wheel: Path, name: str) -> Path:
    """Give a wheel's project another name. Its packages keep theirs."""
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
        sys.exit(f'error: "{name}" cannot name a project')
    run("wheel", "unpack", "--dest", WORK / "renamed", wheel)
    folder = only(WORK / "renamed", "*")
    metadata = only(folder, "*.dist-info") / "METADATA"
    named = re.sub(rb"(?m)^Name: .*", f"Name: {name}".encode(), metadata.read_bytes(), count=1)
    metadata.write_bytes(named)
    escaped = re.sub(r"[-_.]+", "_", name).lower()
    for path in [*folder.glob("*.dist-info"), *folder.glob("*.data")]:
        _, _, rest = path.name.partition("-")
        path.rename(folder / f"{escaped}-{rest}")
    wheel.unlink()
    run("wheel", "pack", "--dest-dir", wheel.parent, folder)
    shutil.rmtree(WORK / "renamed")
    return only(wheel.parent, "*.whl")


def repair() -> None:
    wheel = only(WORK / "made", "*.whl")
    if os.environ.get("PIPELINES_WHEEL_NAME"):
        wheel = rename(wheel, os.environ["PIPELINES_WHEEL_NAME"])
    for sdist in (WORK / "made").glob("*.tar.gz"):
        shutil.copy(sdist, INSTALL)
    if wheel.name.endswith("-any.whl"):
        shutil.copy(wheel, INSTALL)
        return
    never_bundled = set(NVIDIA)
    cuda = os.environ.get("CUDA_HOME")
    if cuda:
        libraries = [*Path(cuda).glob("lib64/lib*.so*"), *Path(cuda).glob("lib64/stubs/lib*.so*")]
        never_bundled.update(path.name.partition(".so")[0] + ".so*" for path in libraries)
    excluded = [f"--exclude={pattern}" for pattern in sorted(never_bundled)]
    run("auditwheel", "repair", *excluded, "--wheel-dir", INSTALL, wheel)


def modules_of(folder: str) -> tuple[list[str], list[str]]:
    """List a wheel's top modules and packages, and then its compiled modules."""
    with zipfile.ZipFile(only(Path(folder), "*.whl")) as wheel:
        paths = [name.split("/") for name in wheel.namelist()]
    tops = set()
    compiled = []
    for *folders, file in paths:
        stem, dot, ending = file.partition(".")
        parts = [*folders, stem]
        if not all(part.isidentifier() for part in parts):
            continue
        # A plain .so may be a library that the package loads by itself.
        is_compiled = dot + ending in importlib.machinery.EXTENSION_SUFFIXES[:-1]
        if is_compiled:
            compiled.append(".".join(parts))
        if is_compiled or ending == "py":
            tops.add(parts[0])
    return sorted(tops), sorted(compiled)


def install(folder: str) -> None:
    venv.create(INSTALL, symlinks=True)
    for_tests = Path(sys.base_prefix, "for-tests")
    run(
        "pip",
        f"--python={INSTALL}/bin/python",
        "install",
        "--quiet",
        "--no-cache-dir",
        "--no-compile",
        "--no-index",
        f"--find-links={for_tests}",
        f"--requirement={for_tests}/requirements.txt",
        only(Path(folder), "*.whl"),
        hint="If pyproject.toml does not list what is missing, add it to python-packages.",
    )
    packages = next(INSTALL.glob("lib/python*/site-packages"))
    tops, _ = modules_of(folder)
    guard = PIN_TO_INSTALL.format(names=tops, sources=os.environ["SOURCE_DIR"] + "/")
    (packages / "_installed_wheel.py").write_text(guard)
    (packages / "_installed_wheel.pth").write_text("import _installed_wheel\n")


def import_all(folder: str) -> None:
    tops, compiled = modules_of(folder)
    if not tops:
        sys.exit("error: the wheel has no module to import; if that is right, give the job a run")
    for name in dict.fromkeys([*tops, *compiled]):
        print("import", name, flush=True)
        importlib.import_module(name)


if __name__ == "__main__":
    step, *arguments = sys.argv[1:]
    if step == "configure":
        configure(*arguments)
    elif step == "build":
        build()
    elif step == "repair":
        repair()
    elif step == "install":
        install(*arguments)
    else:
        import_all(*arguments)
