import hashlib
import json
import os
import re
import signal
import subprocess
import tarfile

import pytest

from tests.integration.test_dependencies import BUILT_BY, LIBRARY
from tests.support import Checkout, require_program, wait_until

PLUGIN = """
project: {name: example, source: examples/plugin}
settings: {packages: [libfabric, openmpi]}
axes: {compiler: [gcc]}
release: {version-file: VERSION}
"""


def with_remote(checkout, tmp_path, tag):
    checkout.commit()
    checkout.git("tag", tag)
    checkout.git("clone", "-q", "--bare", ".", tmp_path / "remote.git")
    checkout.git("remote", "add", "origin", tmp_path / "remote.git")
    checkout.git("fetch", "-q")
    checkout.git("branch", "-q", "-u", "origin/main")
    return Checkout(tmp_path / "remote.git", "")


def hook(repository, name, script):
    repository.write({name: f"#!/bin/sh\nrm $0\n{script}\n"})
    (repository.path / name).chmod(0o755)


def state(*repositories):
    return [each.git("for-each-ref") for each in repositories], repositories[0].git(
        "status", "--porcelain"
    )


def sums(checkout):
    return {
        name: checksum
        for checksum, name in map(str.split, checkout.read("dist/SHA256SUMS").splitlines())
    }


@pytest.mark.slow
def test_four_releases_of_the_plugin_with_a_kill_and_a_rejected_push(checkout, tmp_path):
    remote = with_remote(checkout.copy_plugin().matrix(PLUGIN), tmp_path, "v0.1.0")

    def release(message, *flags):
        if message:
            checkout.commit(message)
        version = checkout.json("release", "--push", *flags).json["version"]
        assert remote.git("show", f"v{version}:examples/plugin/VERSION") == version
        assert remote.git("rev-parse", "main") == checkout.git("rev-parse", "HEAD")
        return version, checkout.read("examples/plugin/VERSION").strip()

    checkout.commit("fix: a leak")
    before = state(checkout, remote)
    process = checkout.start("release", "--push")
    wait_until(
        lambda: list(checkout.path.glob(".pipelines/_release/checkout/*/.pipelines/gcc/build.log")),
        600,
    )
    process.kill()
    process.communicate()
    assert state(checkout, remote) == before
    hook(remote, "hooks/pre-receive", "exit 1")
    assert "refused the release" in checkout.run("release", "--push", status=3).err
    assert state(checkout, remote) == before

    assert release(None) == ("0.1.1", "0.1.2.dev0")
    first = sums(checkout)
    assert release("feat: a mode") == ("0.2.0", "0.2.1.dev0")
    assert release("docs: a word") == ("0.2.0.post0", "0.2.1.dev0")
    assert release("feat!: a break", "--pre", "rc") == ("1.0.0rc1", "1.0.0rc1")
    checkout.run("dist", "--tag", "v0.1.1", env={"PIPELINES_CACHE": str(tmp_path / "cold")})
    checkout.run("clean", "--caches", env={"PIPELINES_CACHE": str(tmp_path / "cold")})
    assert sums(checkout) == first


@pytest.mark.parametrize(
    "system",
    [
        "autotools",
        pytest.param("meson", marks=pytest.mark.slow),
        pytest.param("cmake", marks=pytest.mark.slow),
    ],
)
def test_a_release_has_proven_checksummed_artifacts_and_stays_here(checkout, tmp_path, system):
    file = {"autotools": "configure.ac", "meson": "meson.build", "cmake": "CMakeLists.txt"}[system]
    checkout.hello(
        f"""
        project: {{name: hello}}
        axes: {{compiler: [gcc]}}
        jobs: {{rpm: {{run: ./hello >a.rpm, artifacts: "*.rpm"}}}}
        release: {{version-file: {file}, jobs: rpm}}
        """,
        system,
    )
    remote = with_remote(checkout, tmp_path, "v1.0")
    checkout.commit("fix: $(touch x) <b>")
    subprocess.run(
        [require_program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", tmp_path / "key"],
        check=True,
    )
    checkout.git("config", "gpg.format", "ssh")
    checkout.git("config", "user.signingkey", tmp_path / "key")
    before = remote.git("for-each-ref")
    checkout.run("release", "--sign", "--signoff")
    assert (remote.git("for-each-ref"), checkout.git("status", "--porcelain")) == (before, "")
    assert checkout.git("log", "-2", "--format=%s").splitlines() == [
        "update development version to v1.0.2.dev0",
        "prepare release v1.0.1",
    ]
    assert "Signed-off-by" in checkout.git("log", "-1")
    assert "BEGIN SSH SIGNATURE" in checkout.git("cat-file", "tag", "v1.0.1")
    assert " * $(touch x) \\<b\\>" in checkout.read("CHANGELOG.md")
    listed = sums(checkout)
    assert list(listed) == [
        "a.rpm",
        "hello-1.0.1-gcc.tar.gz",
        "hello-1.0.1.tar.gz",
        "manifest.json",
    ]
    assert all(
        hashlib.sha256((checkout.path / "dist" / n).read_bytes()).hexdigest() == s
        for n, s in listed.items()
    )
    with tarfile.open(checkout.path / "dist/hello-1.0.1.tar.gz") as tar:
        assert ("hello-1.0.1/configure" in tar.getnames()) == (system == "autotools")
    manifest = json.loads(checkout.read("dist/manifest.json"))
    assert manifest["commit"] == checkout.git("rev-parse", "v1.0.1^{commit}")
    assert manifest["cells"][0]["packages"]["gcc-14"].startswith("14.")


@pytest.mark.slow
def test_a_tarball_that_does_not_build_stops_the_release(checkout):
    checkout.hello(system="autotools").replace("Makefile.am", " include/value.h", "")
    checkout.commit()
    before = state(checkout)
    assert "does not build" in checkout.run("release", status=1).err
    assert state(checkout) == before


@pytest.mark.slow
def test_no_tarball_ships_without_a_file_that_was_installed_elsewhere_or_with_none(checkout):
    build = "LIBDIR ?= /usr/local/lib\nliba.so: a.c\n\t$(CC) -shared -o $@ a.c\n"
    install = "install: liba.so\n\tinstall -D liba.so $(LIBDIR)/liba.so\n\tldconfig\n"
    checkout.write({"a.c": "int a;\n", "Makefile": build + install}).matrix("release: {}").commit()
    assert "outside $INSTALL_DIR: /usr/local/lib/liba.so" in checkout.run("build").out
    before = state(checkout)
    assert "would lack /usr/local/lib/liba.so" in checkout.run("release", status=1).err
    assert state(checkout) == before

    checkout.matrix("settings: {configure: ['LIBDIR={{ install_dir }}/lib']}\nrelease: {}").commit()
    checkout.run("release")
    (tarball,) = checkout.path.glob("dist/*-default.tar.gz")
    with tarfile.open(tarball) as files:
        assert any(name.endswith("/lib/liba.so") for name in files.getnames())

    checkout.write({"Makefile": build}).matrix("release: {}").commit("fix: install nothing")
    assert "installed nothing" in checkout.run("release").err
    assert not list(checkout.path.glob("dist/*-default.tar.gz"))


@pytest.mark.parametrize(
    ("where", "name"), [("remote", "hooks/post-receive"), ("checkout", ".git/hooks/post-merge")]
)
def test_killed_while_applying_the_next_release_finishes(checkout, tmp_path, where, name):
    checkout.hello("release: {version-file: VERSION}").write({"VERSION": "1.0.0"})
    remote = with_remote(checkout, tmp_path, "v1.0.0")
    checkout.commit("fix: a")
    hook(
        {"remote": remote, "checkout": checkout}[where], name, f"touch {tmp_path}/reached; sleep 1"
    )
    process = checkout.start("release", "--push")
    wait_until((tmp_path / "reached").exists, 600)
    os.kill(process.pid, signal.SIGKILL)
    process.communicate()
    checkout.write({"main.c": "the user's work"})
    assert checkout.json("release", "--push").json["version"] == "1.0.1"
    assert checkout.git("show-ref", "--tags", "--heads") == remote.git(
        "show-ref", "--tags", "--heads"
    )
    assert (checkout.read("main.c"), checkout.read("VERSION")) == ("the user's work", "1.0.2.dev0")
    assert "refs/pipelines" not in checkout.git("for-each-ref")


def protect(remote):
    script = "#!/bin/sh\n! grep -q refs/heads/main\n"
    (remote.write({"hooks/pre-receive": script}).path / "hooks/pre-receive").chmod(0o755)


@pytest.mark.parametrize("killed", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.slow
def test_a_protected_branch_is_released_in_two_steps(checkout, tmp_path, killed):
    checkout.hello("release: {commit: false, version-file: [VERSION, a.spec, include/v.h]}")
    files = {"VERSION": "%s", "a.spec": "Version: %s", "include/v.h": '#define A_VERSION "%s"'}
    checkout.write({name: text % "1.0.0" for name, text in files.items()})
    remote = with_remote(checkout, tmp_path, "v1.0.0")
    checkout.commit("fix: a")
    checkout.git("push", "-q")
    protect(remote)
    assert "release --prepare" in checkout.run("release", status=2).err

    def finish(*flags):
        if killed:
            hook(remote, "hooks/post-receive", f"touch {tmp_path}/reached; sleep 1")
            process = checkout.start("release", "--push", *flags)
            wait_until((tmp_path / "reached").exists, 600)
            process.kill()
            process.communicate()
            (tmp_path / "reached").unlink()
        return checkout.json("release", "--push", *flags).json

    branch = finish("--prepare", "--bump", "minor")["branch"]
    assert checkout.read("VERSION") == "1.0.0"
    remote.git("update-ref", "refs/heads/main", branch)
    checkout.git("pull", "-q")
    assert {name: checkout.read(name) for name in files} == {
        n: t % "1.1.0" for n, t in files.items()
    }
    head = checkout.git("rev-parse", "HEAD")
    assert finish()["version"] == "1.1.0"
    for each in (checkout, remote):
        assert each.git("rev-parse", "main", "v1.1.0^{commit}").split() == [head, head]
    assert checkout.git("status", "--porcelain") == ""


@pytest.mark.slow
def test_a_release_on_two_kinds_of_runner_is_built_in_shards_and_joined(checkout, tmp_path):
    checkout.hello(
        "project: {name: a}\naxes: {on: {x: , y: {runs-on: y}, z: {runs-on: z}}}\nrelease: {commit: false}"
    ).commit()
    for number in (1, 2, 3):
        checkout.run("dist", "--next", "--shard", f"{number}/3")
        assert "only shard" in checkout.run("publish", "dist", status=2).err
        (tmp_path / "parts").mkdir(exist_ok=True)
        (checkout.path / "dist").rename(tmp_path / f"parts/{number}")
        joined = checkout.run("dist", "--join", tmp_path / "parts", status=0 if number == 3 else 2)
    cells = ("default", "on-y", "on-z")
    expected = [*(f"a-0.1.0-{cell}.tar.gz" for cell in cells), "a-0.1.0.tar.gz", "manifest.json"]
    assert (list(sums(checkout)), checkout.git("tag")) == (expected, ""), joined
    assert len(json.loads(checkout.read("dist/manifest.json"))["cells"]) == 3


SHARED = {
    "part.c": "#include <zlib.h>\nconst char *part(void) { return zlibVersion(); }\n",
    "Makefile": (
        "libpart.so.1: part.c\n\t$(CC) -shared -fPIC -Wl,-soname,$@ -o $@ $< -lz\n"
        "install: libpart.so.1\n\tinstall -D $< $(DESTDIR)$(PREFIX)/lib/$<\n"
    ),
}
DEBIAN = {
    "debian/control": (
        "Source: part\nMaintainer: A <a@example.org>\nBuild-Depends: xz-utils\n\n"
        "Package: libpart1\nArchitecture: any\nDescription: part\n"
    ),
    "debian/changelog": "part (2:0.1-1) unstable; urgency=low\n\n  * Old.\n\n -- A <a@example.org>  Thu, 01 Jan 2026 00:00:00 +0000\n",
    "debian/rules": (
        "#!/usr/bin/make -f\nclean build:\nbinary:\n\tmake install DESTDIR=debian/tmp PREFIX=/usr\n"
        "\tmkdir debian/tmp/DEBIAN\n\tdpkg-gencontrol\n\tdpkg-deb -b debian/tmp ..\n"
    ),
}  # fmt: skip


def fields(checkout, name):
    command = [require_program("dpkg-deb"), "-f", checkout.path / "dist" / name]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return dict(line.split(": ", 1) for line in lines)


@pytest.mark.slow
def test_a_debian_package_has_its_dependencies_and_must_load_in_a_clean_image(checkout):
    matrix = "project: {name: Part}\nsettings: {packages: zlib}\nrelease: {packages: [deb]}"
    checkout.write(SHARED).matrix(matrix).commit()
    checkout.run("release", "--version", "1.0.0", "--pre", "rc")
    found = fields(checkout, "part_1.0.0-rc1-1+debian13_amd64.deb")
    assert (found["Version"], "zlib1g (>=" in found["Depends"]) == ("1.0.0~rc1-1+debian13", True)
    checkout.replace("Makefile", " -lz", "")
    checkout.commit("fix: a")
    assert "undefined symbol: zlibVersion" in checkout.run("release", status=1).err


@pytest.mark.slow
def test_a_projects_own_debian_folder_wins(checkout):
    checkout.write(SHARED | DEBIAN).matrix("settings: {packages: zlib}\nrelease: {packages: deb}")
    (checkout.path / "debian/rules").chmod(0o755)
    checkout.commit()
    checkout.run("release", "--version", "1.0.0")
    assert (
        fields(checkout, "libpart1_1.0.0-1+debian13_amd64.deb")["Version"] == "2:1.0.0-1+debian13"
    )


SPEC = """\
Name: libpart
Version: @VERSION@
Release: 3
Source0: @TARBALL@
Patch0: more.patch
Summary: {{ part }}
License: MIT
%description
A part.
%prep
%autosetup -p1 -n part-sources-%{version}
%install
test -f patched
make install DESTDIR=%{buildroot} PREFIX=/usr
%files
/usr/lib/libpart.so.1
"""
PATCH = "--- /dev/null\n+++ b/patched\n@@ -0,0 +1 @@\n+yes\n"


@pytest.mark.slow
@pytest.mark.parametrize("system", ["make", "autotools"])
def test_source_packages_are_made_for_a_project_with_no_packaging(checkout, system):
    checkout.hello("project: {name: hello}\nrelease: {packages: [source-deb, source-rpm]}", system)
    checkout.commit()
    checkout.run("release", "--version", "1.0.0", "--pre", "rc")
    assert "hello-1.0.0-rc1-1.src.rpm" in sums(checkout)
    with tarfile.open(checkout.path / "dist/hello_1.0.0-rc1-1+debian13.dsc.tar") as packed:
        assert sorted(packed.getnames()) == [
            "hello_1.0.0~rc1-1+debian13.debian.tar.xz",
            "hello_1.0.0~rc1-1+debian13.dsc",
            "hello_1.0.0~rc1.orig.tar.gz",
        ]


@pytest.mark.slow
def test_a_source_package_declares_its_needs_and_carries_the_cells_flags(checkout, tmp_path):
    checkout.hello("""
        project: {name: hello}
        settings: {packages: [pkgconfig(zlib)], cflags: ['-DWORD="so fast"'], ldflags: -lm}
        release: {packages: [source-deb, source-rpm]}
    """)
    main = "#include <math.h>\n#include <stdio.h>\nint main(int n, char **v) { printf(WORD); return !v + (int)log(n); }\n"
    checkout.write({"main.c": main}).commit()
    checkout.run("release", "--version", "1.0.0")
    assert b"pkgconfig(zlib)" in (checkout.path / "dist/hello-1.0.0-1.src.rpm").read_bytes()
    # A stranger, who has only the package.
    stranger = "tar -xf ../*/dist/*.dsc.tar; cat *.dsc; dpkg-source -x *.dsc sources; cd sources"
    stranger += '; bash debian/install.sh "$PWD/files"; files/usr/bin/hello'
    (tmp_path / "stranger").mkdir()
    said = subprocess.check_output(["bash", "-ec", stranger], cwd=tmp_path / "stranger", text=True)
    assert re.search(r"Build-Depends: .*zlib1g-dev", said)
    assert said.endswith("so fast")


@pytest.mark.slow
def test_a_projects_own_packages_must_hold_something(checkout):
    rules = DEBIAN["debian/rules"].replace("make install DESTDIR=debian/tmp PREFIX=/usr", "mkdir debian/tmp")  # fmt: skip
    spec = SPEC.partition("%install")[0] + "%files\n"
    checkout.write(
        SHARED | DEBIAN | {"debian/rules": rules, "part.spec": spec, "more.patch": PATCH}
    )
    checkout.matrix("settings: {packages: [zlib, patch]}\nrelease: {packages: [deb, source-deb, source-rpm]}")  # fmt: skip
    (checkout.path / "debian/rules").chmod(0o755)
    checkout.commit()
    shown = checkout.run("release", "--version", "1.0.0", status=1).err
    assert shown.count("error: the packages hold no file but documentation") == 3


@pytest.mark.slow
def test_a_projects_own_source_packages_must_rebuild(checkout):
    checkout.write(SHARED | DEBIAN | {"rpm/part.spec": SPEC, "rpm/more.patch": PATCH})
    checkout.matrix("settings: {packages: [zlib, patch]}\nrelease: {packages: [source-deb, source-rpm]}")  # fmt: skip
    (checkout.path / "debian/rules").chmod(0o755)
    checkout.commit()
    checkout.run("release", "--version", "1.0.0")
    assert {"libpart-1.0.0-3.src.rpm", "part_1.0.0-1+debian13.dsc.tar"} <= sums(checkout).keys()
    for name, old, new in [("rpm/part.spec", "libpart.so.1", "gone"), ("debian/rules", "make install", "make gone")]:  # fmt: skip
        checkout.replace(name, old, new)
        checkout.commit("fix: a")
        assert "did not pass" in checkout.run("release", status=1).err
        checkout.replace(name, new, old)


@pytest.mark.slow
@pytest.mark.parametrize("system", ["cmake", "meson", "autotools"])
def test_an_rpm_has_its_libraries_where_its_distros_look(checkout, system):
    checkout.write(LIBRARY | BUILT_BY[system])
    checkout.matrix("project: {name: answer}\nrelease: {packages: [source-rpm]}").commit()
    checkout.run("release", "--version", "1.0.0")
    logs = "".join(path.read_text() for path in checkout.path.rglob("source-rpm-package*.log"))
    assert "/usr/lib64" in logs


@pytest.mark.slow
def test_a_later_shard_tests_the_very_files_that_the_first_ships(checkout, tmp_path):
    checkout.hello("""
        project: {name: a}
        settings: {ldflags: '-Wl,--build-id=uuid'}
        jobs: {gpu: {run: cp hello tested, artifacts: [tested], runs-on: gpu}}
        release: {commit: false, jobs: [gpu]}
    """).commit()
    without_build = checkout.run("dist", "--next", "--shard", "2/2", "--builds", tmp_path, status=3)
    assert "did not arrive" in without_build.err
    (tmp_path / "parts").mkdir()
    for number, flags in (("1", []), ("2", ["--builds", checkout.path / ".pipelines/_builds"])):
        machine = {"PIPELINES_CACHE": tmp_path / f"cache-{number}"}
        said = checkout.run("dist", "--next", "--shard", f"{number}/2", *flags, env=machine).err
        checkout.run("clean", "--caches", env=machine)
        (checkout.path / "dist").rename(tmp_path / "parts" / number)
    assert "started  build" not in said
    checkout.run("dist", "--join", tmp_path / "parts")
    with tarfile.open(checkout.path / "dist/a-0.1.0-default.tar.gz") as shipped:
        program = shipped.extractfile("a-0.1.0-default/bin/hello").read()
    assert program == (checkout.path / "dist/tested").read_bytes()


@pytest.mark.slow
def test_packaging_that_configure_generates_is_used(checkout):
    checkout.hello(
        "release: {packages: [deb, source-deb, source-rpm], binaries: false}", "autotools"
    )
    generated = "Makefile debian/control debian/rules debian/changelog hello.spec"
    checkout.replace("configure.ac", "AC_CONFIG_FILES([Makefile])", f"AC_SUBST([WORD], [greeter])\nAC_CONFIG_FILES([{generated}])")  # fmt: skip
    checkout.write({
        "debian/control.in": "Source: @PACKAGE@\nMaintainer: A <a@example.org>\nBuild-Depends: debhelper-compat (= 13)\n\nPackage: @WORD@\nArchitecture: any\nDescription: a\n",
        "debian/rules.in": "#!/usr/bin/make -f\n%:\n\tdh $@\n",
        "debian/changelog.in": "@PACKAGE@ (@VERSION@) unstable; urgency=low\n\n  * Old.\n\n -- A <a@example.org>  Thu, 01 Jan 2026 00:00:00 +0000\n",
        "hello.spec.in": "Name: @WORD@\nVersion: @VERSION@\nRelease: 1\nSummary: a\nLicense: MIT\nSource0: a.tar.gz\n%description\na\n%prep\n%setup -q\n%install\ninstall -D main.c %{buildroot}/a\n%files\n/a\n",
    }).commit("feat: start")  # fmt: skip
    checkout.run("release", "--version", "2.0")
    packages = [name for name in sums(checkout) if name.endswith((".deb", ".dsc.tar", ".rpm"))]
    assert packages == ["greeter-2.0-1.src.rpm", "greeter_2.0-1+debian13_amd64.deb", "hello_2.0-1+debian13.dsc.tar"]  # fmt: skip
