import itertools
import subprocess

import pytest
from markdown_it import MarkdownIt
from packaging.version import Version

from pipelines.errors import InputError
from pipelines.git import Commit, Repository
from pipelines.project.tags import read_tag
from pipelines.release.changelog import notes_from_commits, section_of, with_section
from pipelines.release.commits import classify, level_of, prefix_table
from pipelines.release.manifest import Manifest, seal
from pipelines.release.naming import ReleaseFile, final_names
from pipelines.release.packages import package_version
from pipelines.release.transaction import install_dist
from pipelines.release.version_file import VersionFile
from pipelines.release.versions import VersionHistory, VersionRequest, choose_version, next_dev
from pipelines.support.shell import assignments
from tests.support import ROOT, Checkout, require_program

PREFIXES = prefix_table({})


def changes(*messages):
    return classify([Commit(*message.split("\n", 1)) for message in messages], PREFIXES)


def version(tags, messages, branch="main", elsewhere="", **request):
    reachable = list(map(Version, tags.split()))
    everywhere = reachable + list(map(Version, elsewhere.split()))
    history = VersionHistory(
        branch=branch,
        reachable=reachable,
        everywhere=everywhere,
        level=level_of(changes(*messages)),
    )
    return str(choose_version(history, VersionRequest(**request)))


@pytest.mark.parametrize(
    ("tags", "messages", "more", "expected"),
    [
        ("1.2.3", ["whatever"], {}, "1.2.4"),
        ("1.2.3", ["fix: a", " Feature :b"], {}, "1.3.0"),
        ("1.2.3", ["fix: a\n- Breaking: no\n    feature: off"], {}, "1.2.4"),
        ("1.2.3", ["rdma: a (#1)\n* docs: b"], {}, "1.2.4"),
        ("1.2.3", ["Squashed commit of the following:\nDate: x\n\n    feat: b"], {}, "1.3.0"),
        ("1.2.3", ["feat(net)!: a"], {}, "2.0.0"),
        ("1.2.3", ["fix: a\nBREAKING CHANGE: b"], {}, "2.0.0"),
        ("1.2.3", ["docs: a", "update development version to v1.2.4.dev0"], {}, "1.2.3.post0"),
        ("1.2.3 1.2.3.post0", ["infra: a"], {}, "1.2.3.post1"),
        ("1.2.3", ["feat: a"], {"pre": "rc"}, "1.3.0rc1"),
        ("1.2.3 1.3.0rc1", ["feat: a"], {"pre": "rc"}, "1.3.0rc2"),
        ("1.2.3 2.0.0rc1", [], {}, "2.0.0"),
        ("1.2.3", ["feat: a"], {"bump": "patch"}, "1.2.4"),
        ("1.4.0", ["fix: a"], {"branch": "v1.22.x", "elsewhere": "1.21.1"}, "1.22.0"),
        ("1.21.0", ["feat: a"], {"branch": "v1.21.x", "elsewhere": "1.22.0"}, "1.21.1"),
        ("1.21.0", ["feat!: a"], {"branch": "v1.21.x", "bump": "patch"}, "1.21.1"),
        ("1.4.0", ["fix: a"], {"elsewhere": "1.21.1", "version": "1.22.0"}, "1.22.0"),
        ("", ["feat: a"], {}, "0.1.0"),
        ("2.5 2.6", ["feat: a"], {}, "2.7"),
        ("2.5 2.6", ["fix: a"], {}, "2.6.1"),
        ("2.5 2.5.1", ["feat: a"], {"pre": "rc"}, "2.6rc1"),
        ("2.6", ["feat!: a"], {}, "3.0"),
        ("2.5 2.6.0", ["feat: a"], {}, "2.7.0"),
        ("2.6.0", ["feat: a"], {"version": "2.7"}, "2.7"),
    ],
)
def test_the_next_version(tags, messages, more, expected):
    assert version(tags, messages, **more) == expected


@pytest.mark.parametrize(
    ("messages", "more", "words"),
    [
        ([], {}, "nothing to release"),
        (["a"], {"version": "0.9.0"}, "which HEAD follows"),
        (["feat: a"], {"elsewhere": "1.21.1"}, "1.21.1 is already tagged"),
        (["a"], {"branch": "v1.4.x", "bump": "minor"}, "releases only 1.4"),
        (["fix!: a"], {"branch": "v1.4.x"}, "a commit since 1.4.0 is marked as breaking"),
        (["a"], {"version": "1.4.0"}, "already tagged"),
        (["a"], {"version": "soon"}, "not a version"),
    ],
)
def test_refusals(messages, more, words):
    with pytest.raises(InputError, match=words):
        version("1.4.0", messages, **more)


@pytest.mark.parametrize(("released", "following"), [("2.9.0", "2.9.1.dev0"), ("2.9.0.post1", "2.9.1.dev0")])  # fmt: skip
def test_the_next_development_version(released, following):
    assert str(next_dev(Version(released))) == following


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("v1.13.2-aws", "1.13.2"),
        ("v1.7.0rc1-aws", "1.7.0rc1"),
        ("v1.4.0aws", "1.4.0"),
        ("v2.30.7-1", "2.30.7"),
        ("v2.4.2-1+cuda10.0", "2.4.2"),
        ("v1.22.0-rc3", "1.22.0rc3"),
        ("v1.22.0amzn1", "1.22.0"),
        ("other-v1.0.0", "None"),
        ("v1.9.0-dev", "None"),
    ],
)
def test_tags_as_projects_write_them(tag, expected):
    forms = [f"v{{{{ version }}}}{suffix}" for suffix in ("", "-aws", "aws", "-*+cuda*", "amzn1")]
    assert str(read_tag(tag, forms)) == expected


@pytest.mark.parametrize(
    ("name", "text", "written", "pattern"),
    [
        ("VERSION", "\xef\xbb\xbf%s\r\n", "2.1.0rc1", None),
        ("configure.ac", "# AC_INIT(a, 9.9) caf\xe9\nAC_PREREQ([2.69])\nAC_INIT([a, b],\n  [%s], [x])", "2.1.0rc1", None),
        ("CMakeLists.txt", 'cmake_minimum_required(VERSION 3.9)\nPROJECT(a DESCRIPTION "(VERSION 1.1)"\n VERSION %s)', "2.1.0", None),
        ("meson.build", "project('a', meson_version: '0.5', default_options: ['x'],\n version : '%s')", "2.1.0rc1", None),
        ("pyproject.toml", '[tool.a]\nversion = "9.9"\n[project]\nname = "a"\nversion = "%s"', "2.1.0rc1", None),
        ("a.spec.in", "Name: a\nVersion:  %s\nRelease: 1", "2.1.0~rc1", None),
        ("a.h", '#define OTHER "9.9"\n#define V "%s"', "2.1.0rc1", r'V "(?P<version>.*)"'),
    ],
)  # fmt: skip
def test_writing_a_version_changes_no_other_byte(name, text, written, pattern):
    file = VersionFile(name, (text % "1.0.3").encode("latin-1"), (pattern,) * bool(pattern))
    assert file.read() == Version("1.0.3")
    assert file.with_version(Version("2.1.0rc1")) == (text % written).encode("latin-1")


def test_versions_in_parts_and_computed_ones():
    parts = VersionFile(
        "v.mk", b"MAJOR := 2\nMINOR := 9\n", (r"MAJOR := (?P<major>\d+)\s+MINOR := (?P<minor>\d+)",)
    )
    assert parts.with_version(Version("10.11.0")) == b"MAJOR := 10\nMINOR := 11\n"
    with pytest.raises(InputError, match="version-pattern"):
        VersionFile("configure.ac", b"AC_INIT([a], m4_esyscmd([v.sh]))").read()


def test_commit_text_stays_text_in_the_changelog():
    notes = notes_from_commits(changes("fix: # <b>*a*</b> [x](y) in `a<b>` of my_name"))
    assert (
        "<li># &lt;b&gt;*a*&lt;/b&gt; [x](y) in <code>a&lt;b&gt;</code> of my_name</li>"
        in MarkdownIt().render(notes)
    )


def test_sections():
    old = b"# Log\r\n\r\n## Unreleased\r\n\r\n## v1.0.0\r\n"
    assert with_section(old, "v1.1.0", "new") == old.replace(
        b"## v1", b"## v1.1.0\r\n\r\nnew\r\n\r\n## v1"
    )
    notes = "# v1.1.10\nten\n# v1.1.1 (2026-01)\none\n## Fixes\nmore\n# v1.1.0\nzero"
    assert section_of(notes, Version("1.1.1")) == "one\n## Fixes\nmore"
    assert section_of(notes, Version("1.1.2")) is None


@pytest.fixture
def project(checkout):
    checkout.hello("release: {version-file: VERSION, signoff: true}").write(
        {"VERSION": "1.0.0\n"}
    ).commit()
    checkout.git("tag", "v1.0.0")
    return checkout


def test_a_dry_run_counts_merged_commits_and_changes_nothing(project):
    project.git("checkout", "-qb", "side")
    project.commit("feat: on a branch")
    project.git("checkout", "-q", "main")
    project.git("merge", "--no-ff", "side", "-m", "Merge side")
    before = project.git("for-each-ref"), sorted(project.path.iterdir())
    for flag in ("--dry-run", "--dry", "-R"):
        found = project.json("release", flag, "--push").json
        assert (found["previous"], found["version"], found["next_dev"]) == (
            "1.0.0",
            "1.1.0",
            "1.1.1.dev0",
        )
    assert (project.git("for-each-ref"), sorted(project.path.iterdir())) == before


def test_all_that_stands_in_a_releases_way_is_said(project):
    project.git("checkout", "-qb", "topic")
    said = project.write({"new.c": ""}).run("release", status=2).err
    assert "not among release.branches" in said
    assert "Commit or stash first: new.c" in said


def test_commits_checks_subjects_and_sign_offs(project):
    project.commit("feat: good\n\nSigned-off-by: Test <test@example.org>")
    assert "a minor release" in project.run("commits", "--since", "v1.0.0").out
    project.commit("fxi: bad")
    (_, bad) = project.json("commits", "--since", "v1.0.0", status=1).json["commits"]
    assert [problem[:22] for problem in bad["problems"]] == [
        "it has no known prefix",
        "it has no Signed-off-b",
    ]


def test_a_rerun_after_a_partial_upload_completes_the_release(checkout, github):
    checkout.matrix("release: {publish: true}").write({"dist/a.tar.gz": "a", "dist/b.tar.gz": "b"})
    seal(
        checkout.path / "dist",
        Manifest(name="a", release="1.0.0rc1", tag="v1", commit="c", notes="notes", cells=[]),
    )
    checkout.env |= github.env
    assert "404" in checkout.run("publish", "dist", status=3).err
    github.tags, github.broken_uploads = ["v1"], [502, None, 401]
    checkout.run("publish", "dist", status=3)
    assert github.releases[0]["draft"]
    assert "a.tar.gz: already there" in checkout.run("publish", "dist").out
    (release,) = github.releases
    assert (release["draft"], release["prerelease"], release["body"]) == (False, True, "notes")
    assert {a["name"]: a["state"] for a in github.assets} == dict.fromkeys(
        ["a.tar.gz", "b.tar.gz", "manifest.json", "SHA256SUMS"], "uploaded"
    )
    checkout.write({"dist/a.tar.gz": "tampered"}).run("publish", "dist", status=2)


@pytest.mark.parametrize(("version", "latest"), [("1.9.1", "false"), ("1.10.1", "true")])
def test_a_maintenance_release_does_not_become_the_latest(checkout, github, version, latest):
    checkout.matrix("release: {publish: true}").write({"dist/a": "a"})
    checkout.env |= github.env
    tag = f"v{version}"
    seal(checkout.path / "dist", Manifest(name="a", release=version, tag=tag, commit="c", notes="", cells=[]))  # fmt: skip
    github.tags, github.releases = [tag], [{"id": 1, "tag_name": "v1.10.0", "draft": False}]
    checkout.run("publish", "dist")
    assert github.releases[-1]["make_latest"] == latest


def test_a_linked_changelog_is_written_through_the_link(project):
    (project.write({"NEWS.md": "old"}).path / "CHANGELOG.md").symlink_to("NEWS.md")
    project.commit("fix: a")
    assert ": NEWS.md, VERSION" in project.run("release", "--dry-run").out


def test_a_header_has_its_version_as_text_and_in_parts():
    macros = ["ABI_MAJOR 7", "MAJOR %d", "MINOR %d", "PATCHLEVEL %d", 'VERSION "%s"']
    text = "".join(f"#define A_{macro}\n" for macro in macros)
    file = VersionFile("a.h", (text % (1, 9, 0, "1.9.0")).encode())
    assert file.with_version(Version("2.0.1")) == (text % (2, 0, 1, "2.0.1")).encode()
    with pytest.raises(InputError, match="version-pattern"):
        VersionFile("a.h", file.content.replace(b"PATCHLEVEL", b"THIRD")).read()


def test_dpkg_orders_the_versions_as_we_do():
    names = [
        "1.0.0",
        "1.0.0.post0",
        "1.0.0.post1",
        "1.0.1a1",
        "1.0.1b1",
        "1.0.1rc2",
        "1.0.1rc10",
        "1.0.1",
    ]
    for old, new in itertools.pairwise(f"{package_version(Version(name))}-1" for name in names):
        subprocess.run([require_program("dpkg"), "--compare-versions", old, "lt", new], check=True)


def edit(project, message, name=None):
    return project.write({name or message.split()[1]: message}).commit(message)


def proposal(project):
    found = project.json("release", "--dry-run").json
    return found["version"], [line[3:] for line in found["notes"].splitlines() if line[:2] == " *"]


def test_releases_that_are_only_on_a_maintenance_branch(project):
    edit(project, "feat: shipped")
    project.git("branch", "v1.21.x")
    same, other = edit(project, "fix: picked"), edit(project, "fix: reworked")
    edit(project, "fix: unshipped")
    project.git("checkout", "-q", "v1.21.x")
    project.git("tag", "v1.21.0")
    project.git("cherry-pick", same, other)
    project.write({"reworked": "another patch"}).git("commit", "-qa", "--amend", "--no-edit")
    project.git("tag", "v1.21.1")
    edit(project, "feat: backport")
    assert proposal(project) == ("1.21.2", ["backport"])
    project.git("checkout", "-q", "main")
    assert proposal(project) == ("1.22.0", ["unshipped"])
    project.git("tag", "v1.22.0")
    project.git("checkout", "-q", "v1.21.x")
    assert proposal(project) == ("1.21.2", ["backport"])


def test_a_clone_that_lacks_its_origins_tags_is_refused(project, tmp_path):
    project.commit("fix: a")
    project.git("clone", "-q", "--no-tags", ".", tmp_path / "clone")
    clone = Checkout(tmp_path / "clone", tmp_path / "cache")
    assert "lacks: v1.0.0" in clone.run("release", "--dry-run", status=2).err
    clone.git("fetch", "-q", "--tags")
    assert proposal(clone)[0] == "1.0.1"


def test_only_its_own_commits_count_in_a_repository_of_several(checkout):
    own = Checkout(checkout.path / "libs/a", "").hello("release: {}")
    checkout.commit()
    checkout.git("tag", "v1.0.0")
    checkout.git("checkout", "-qb", "side")
    edit(checkout, "feat: theirs", "libs/b/file")
    checkout.git("checkout", "-q", "main")
    edit(checkout, "fix: ours", "libs/a/file")
    checkout.git("merge", "side", "-m", "feat!: their merge")
    assert proposal(own) == ("1.0.1", ["ours"])


def test_a_revert_cancels_what_it_reverts_and_a_squash_counts_what_it_lists(project):
    project.git("revert", "--no-edit", edit(project, "feat!: gone"))
    assert "nothing to release" in project.run("release", "--dry-run", status=2).err
    project.git("checkout", "-qb", "side")
    edit(project, "feat: merged")
    project.git("checkout", "-q", "main")
    project.git("merge", "--no-ff", "side", "-m", "Merge side")
    project.git("revert", "--no-edit", "-m1", "HEAD")
    edit(project, "fix: back")
    project.git("revert", "--no-edit", "HEAD")
    project.git("revert", "--no-edit", "HEAD")
    assert proposal(project) == ("1.0.1", ["back"])
    project.commit("Some work (#12)\n\n* feat: listed\n\n* wip\n\n* fix: also")
    assert proposal(project) == ("1.1.0", ["listed", "back", "also"])
    project.commit(
        f"feat!: holds a revert (#13)\n\nThis reverts commit {project.commit('fix: b')}."
    )
    assert proposal(project)[0] == "2.0.0"


def test_any_subject_will_do_and_the_notes_go_by_subsystem(project):
    project.matrix("release: {subjects: any}").commit("rdma: one")
    for subject in ("prov/efa: two", "Plain words", "feat(rdma): three"):
        project.commit(subject)
    project.run("commits")
    assert project.json("release", "--dry-run").json["notes"].split("\n\n") == [
        *("### Bug Fixes and Other Changes", " * Plain words"),
        *("### prov/efa", " * two"),
        *("### rdma", " * one\n * three"),
    ]
    project.commit("fixup! rdma: one")
    project.run("commits", status=1)


def test_publish_makes_the_tag_once_and_never_moves_it(checkout, github):
    checkout.matrix("release: {commit: false}").write({"dist/a": "a"})
    checkout.env |= github.env
    for commit, status in (("c", 0), ("c", 0), ("d", 3)):
        (checkout.path / "dist/SHA256SUMS").unlink(missing_ok=True)
        seal(checkout.path / "dist", Manifest(name="a", release="1.0.0", tag="v1", commit=commit, notes="", cells=[]))  # fmt: skip
        checkout.run("publish", "dist", "--create-tag", status=status)
    assert (github.tags, len(github.releases)) == (["v1"], 1)


def test_a_preparation_that_was_merged_but_never_tagged_is_replaced(project):
    project.matrix("release: {commit: false, version-file: VERSION}").commit("fix: a")
    assert project.json("release", "--dry-run").json["branch"] == "prepare-release-v1.0.1"
    for level in ("patch", "major"):
        project.git(
            "merge", "-q", project.json("release", "--prepare", "--bump", level).json["branch"]
        )
    assert (
        "## v2.0.0" in project.read("CHANGELOG.md"),
        "1.0.1" in project.read("CHANGELOG.md"),
    ) == (True, False)
    assert project.json("release", "--dry-run").json["version"] == "2.0.0"


@pytest.mark.parametrize("target", ["$INSTALL_DIR", "$DESTDIR$INSTALL_DIR", "$DESTDIR/usr"])
def test_a_source_package_installs_only_under_its_own_folder(tmp_path, target):
    install = f"[[ {target} != /usr ]]; install -D /dev/null {target}/bin/tool"
    values = dict.fromkeys(["bootstrap", "configure", "compile", "in_copy"], "")
    values |= {"install": install, "options": (), "make_options": ()}
    script = assignments(values) + (ROOT / "pipelines/release/scripts/install.sh").read_text()
    subprocess.run(["bash", "-c", script, "install", tmp_path / "files"], cwd=tmp_path, check=True)
    assert list((tmp_path / "files").rglob("tool")) == [tmp_path / "files/usr/bin/tool"]


def test_a_dry_run_refuses_a_kind_of_package_that_no_cell_can_make(checkout):
    checkout.hello("release: {packages: [rpm]}").commit()
    assert "can make the package kind rpm" in checkout.run("release", "--dry-run", status=2).err


TWO_MACROS = "define([a_ver_major], 2)\ndefine([a_ver_minor], %s)\n\nAC_INIT([a], [a_ver_major.a_ver_minor])\n"
TWO_DEFINES = "#define A_MAJOR_VERSION 2\n#define A_MINOR_VERSION %s\n"


@pytest.mark.parametrize(("name", "text"), [("configure.ac", TWO_MACROS), ("a.h", TWO_DEFINES)])
def test_a_file_may_hold_only_two_numbers(name, text):
    file = VersionFile(name, (text % 7).encode())
    assert (str(file.read()), file.with_version(Version("2.8.1")).decode()) == ("2.7", text % 8)


@pytest.mark.parametrize(
    ("written", "message", "expected"),
    [("2.7.0", "feat: a", "2.7.0"), ("2.1.1", "docs: a", "2.1.1"), ("2.1.1.dev0", "docs: a", "2.1.0.post0")],
)  # fmt: skip
def test_a_release_never_lowers_a_version_that_someone_wrote(checkout, written, message, expected):
    checkout.hello("release: {version-file: VERSION}").write({"VERSION": "2.1.0"}).commit()
    checkout.git("tag", "v2.1.0")
    checkout.write({"VERSION": written}).commit(message)
    assert checkout.json("release", "--dry-run").json["version"] == expected
    if written == "2.7.0":
        refused = checkout.run("release", "--dry-run", "--version", "2.2.0", status=2)
        assert "lower than the 2.7.0 of a version file" in refused.err


def test_a_dry_run_names_what_this_machine_cannot_run(checkout):
    checkout.hello("jobs: {unit: , rdma: {run: x, devices: /dev/no-such-device}}").commit("feat: a")
    said = checkout.json("release", "--dry-run").json["cannot_run"]
    assert said == {"the job asks for /dev/no-such-device, and this machine lacks it": ["rdma in default"]}  # fmt: skip


def test_a_file_keeps_its_name_unless_another_has_it_too():
    def file(kind, name, prefix):
        return ReleaseFile(kind=kind, name=name, other_name=f"{prefix}-{name}", origin=prefix)

    files = [file("artifact", "a.txt", "gcc"), file("artifact", "b.txt", "gcc"), file("artifact", "b.txt", "clang")]  # fmt: skip
    files += [file("tarball", "p-1.tar.gz", "source"), file("python", "p-1.tar.gz", "gcc"), file("artifact", "manifest.json", "gcc")]  # fmt: skip
    names = final_names(files, reserved=["manifest.json"])
    assert [names[each] for each in files] == ["a.txt", "gcc-b.txt", "clang-b.txt", "source-p-1.tar.gz", "p-1.tar.gz", "gcc-manifest.json"]  # fmt: skip
    with pytest.raises(InputError, match="wheel-name"):
        final_names([file("python", "p.whl", "cuda-12"), file("python", "p.whl", "cuda-13")], [])


def test_only_the_last_releases_own_files_leave_dist(checkout, tmp_path):
    checkout.hello().commit()
    dist = checkout.path / "dist"
    for release in ("1", "2"):
        built = Checkout(tmp_path / release, "").write({f"a-{release}": "a", f"b-{release}": "b"})
        manifest = Manifest(name="a", release=release, tag="", commit="", notes="", cells=[])
        seal(built.path, manifest)
        install_dist(Repository.around(checkout.path), built.path, dist)
        checkout.write({"dist/mine": "", "dist/b-1": "edited"})
    assert sorted(path.name for path in dist.iterdir()) == ["SHA256SUMS", "a-2", "b-1", "b-2", "manifest.json", "mine"]  # fmt: skip
