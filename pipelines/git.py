"""The one place that calls git."""

import os
import re
import shlex
import shutil
import subprocess
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines.errors import MachineError
from pipelines.support.debug import logged_call
from pipelines.support.files import remove
from pipelines.support.threads import in_background

GITLINK = "160000"
"""The mode of a submodule's entry."""

# Each of these aims git at a part of some repository. Hooks set several, for the user's own.
REPOSITORY_VARIABLES = frozenset(
    [
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_CONFIG",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_INTERNAL_SUPER_PREFIX",
        "GIT_NO_REPLACE_OBJECTS",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_REPLACE_REF_BASE",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    ]
)


class GitError(MachineError):
    """A call of git failed."""


def git(folder: Path, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """Run git in a folder and return what it prints. Raise GitError if it fails."""
    with logged_call("git", f"{shlex.join(args)} (in {folder})"):
        return _call_git(folder, args, stdin, env)


def _call_git(folder: Path, args: Sequence[str], stdin: str, env: Mapping[str, str] | None) -> str:
    inherited = {k: v for k, v in os.environ.items() if k not in REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            ["git", *args],
            cwd=folder,
            input=os.fsencode(stdin),
            capture_output=True,
            env=inherited | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **(env or {})},
            check=False,
        )
    except FileNotFoundError:
        raise GitError("git is not installed", "Install git.") from None
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise GitError(f"git {args[0]} failed in {folder}", said)
    return os.fsdecode(done.stdout)


def login_for(url: str) -> dict[str, str]:
    """Make the variables with which git reaches a URL that it is given without its login.

    git would pass a login in the URL on to its helpers' command lines, where ps shows it.
    """
    variables = {"GIT_TERMINAL_PROMPT": "0"}
    parts = urllib.parse.urlsplit(url if url.startswith(("http://", "https://")) else "")
    if parts.username is None:
        return variables
    section = f"credential.{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    settings = [(f"{section}.username", urllib.parse.unquote(parts.username))]
    if parts.password is not None:
        settings.append((f"{section}.helper", ""))  # the user's own helpers are not asked
    settings.append(
        (f"{section}.helper", '!f() { printf "password=%s\\n" "$PIPELINES_PASSWORD"; }; f')
    )
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings, first):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
    variables["GIT_CONFIG_COUNT"] = str(first + len(settings))
    variables["PIPELINES_PASSWORD"] = urllib.parse.unquote(parts.password or "")
    return variables


def names(output: str) -> list[str]:
    """List the items of a command's -z output."""
    return [name for name in output.split("\0") if name]


@dataclass(frozen=True, slots=True)
class Commit:
    """A commit's message and author."""

    subject: str
    body: str = ""
    sha: str = ""
    email: str = ""
    parents: tuple[str, ...] = ()
    date: str = ""
    """When its author wrote it."""

    @property
    def is_merge(self) -> bool:
        return len(self.parents) > 1


@dataclass(frozen=True, slots=True)
class Repository:
    """A git working tree."""

    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
        return cls(top) if top else None

    def run(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        return git(self.root, *args, stdin=stdin, env=env)

    def ask(self, *args: str) -> str | None:
        """Return git's answer, or None where it has none."""
        try:
            return self.run(*args).removesuffix("\n")
        except GitError:
            return None

    def commit(self, ref: str = "HEAD") -> str | None:
        return self.ask("rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")

    def branch(self) -> str | None:
        return self.ask("symbolic-ref", "-q", "--short", "HEAD")

    def is_ancestor(self, commit: str, of: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", commit, of) is not None

    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def shallow_ends(self) -> str:
        """List the commits whose parents the clone lacks."""
        file = self.private_file("shallow")
        return file.read_text() if file.exists() else ""

    def tags(self) -> dict[str, str]:
        """Map each tag's name to the object that it names."""
        lines = self.run("for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/tags")
        return dict(line.split(" ") for line in lines.splitlines())

    def tags_reached_from(self, commit: str) -> list[str]:
        listing = ("for-each-ref", "--format=%(refname:strip=2)", f"--merged={commit}", "refs/tags")
        return self.run(*listing).splitlines()

    def commits(self, since: str | None, until: str, paths: Sequence[str] = ()) -> list[Commit]:
        """List commits, oldest first, with those of merged branches; only those of any `paths`."""
        span = f"{since}..{until}" if since else until
        options = ("-z", "--reverse", "--topo-order", "--full-history", "--no-show-signature")
        log = ("--literal-pathspecs", "log", *options, "--format=%H%n%P%n%ae%n%at%n%s%n%b")
        entries = (each.split("\n", 5) for each in names(self.run(*log, span, "--", *paths)))
        return [Commit(s, b, sha, mail, tuple(p.split()), at) for sha, p, mail, at, s, b in entries]

    def fetch(self, clone: Path, *refspecs: str) -> None:
        """Take these from another folder, and nothing else."""
        options = ("-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self.run("fetch", *options, str(clone), *refspecs)

    def private_file(self, name: str) -> Path:
        """Return a path inside this checkout's own .git."""
        return self.root / self.run("rev-parse", "--git-path", name).removesuffix("\n")

    def ignores(self, path: Path) -> bool:
        return self.ask("check-ignore", "-q", "--", str(path.relative_to(self.root))) is not None

    def ignore(self, path: Path) -> None:
        """Have git ignore a file, in this clone only."""
        name = path.relative_to(self.root).as_posix()
        if not self.ignores(path):
            exclude = self.private_file("info/exclude")
            exclude.parent.mkdir(exist_ok=True)
            with exclude.open("ab") as file:
                file.write(b"\n/" + os.fsencode(re.sub(r"([\[*?\\])", r"\\\1", name)) + b"\n")

    def file_at(self, commit: str, path: str) -> bytes | None:
        try:
            return os.fsencode(self.run("cat-file", "blob", f"{commit}:{path}"))
        except GitError:
            return None

    def changed_since(self, commit: str) -> list[str]:
        """List the files that differ, committed and tracked or not. A rename counts twice."""
        options = ("--name-only", "--no-renames", "--no-relative", "--ignore-submodules=none")
        tracked = self.run("diff", "-z", *options, commit, "--")
        untracked = self.run("ls-files", "-z", "--others", "--exclude-standard")
        return sorted({*names(tracked), *names(untracked)})

    def export(self, commit: str, tags: Mapping[str, str], source: Path, into: Path) -> None:
        """Make `into`/.git a repository of its own, for a copy of the folder `source`."""
        hashing = self.run("rev-parse", "--show-object-format").strip()
        copy = Clone(into)
        copy.run("init", "-q", "--template=", f"--object-format={hashing}")
        # A fetch would fail in a partial clone, for the old files that it never downloaded.
        pack = ("pack-objects", "-q", "--revs", "--missing=allow-any")
        tips = "".join(f"{each}\n" for each in (commit, *tags.values()))
        self.run(*pack, f"{into}/.git/objects/pack/pack", stdin=tips)
        if (shallow := self.private_file("shallow")).exists():
            shutil.copyfile(shallow, into / ".git/shallow")
        refs = "".join(f"create refs/tags/{name} {target}\n" for name, target in tags.items())
        copy.run("update-ref", "--stdin", stdin=refs)
        copy.run("update-ref", "--no-deref", "HEAD", commit)
        inner = f"{commit}:{source.relative_to(self.root).as_posix()}"
        if source != self.root and (tree := self.ask("rev-parse", "--verify", "-q", inner)):
            # The copy is one folder of the commit. Without this, git would call it dirty.
            copy.run("replace", "-f", f"{commit}^{{tree}}", tree)
        copy.run("read-tree", "HEAD")


class Clone(Repository):
    """A working tree that we made, and that git is told by name.

    Left to itself, git takes a damaged repository for none, and looks in the folders above. It
    would find the user's own checkout there, and carry out our command in that.
    """

    @classmethod
    def of(cls, original: Path, into: Path) -> "Clone":
        """Replace the folder `into` by a clone that has no file checked out yet.

        A clone is never used twice, since a kill may have left it in any state. It borrows the
        original's objects, so a new one costs little.
        """
        remove(into)
        into.mkdir(parents=True)
        options = ("--shared", "--no-checkout", "--template=", "--config=core.autocrlf=false")
        git(into, "clone", "-q", *options, "--", str(original), ".")
        return cls(into)

    def run(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        place = {"GIT_DIR": str(self.root / ".git"), "GIT_WORK_TREE": str(self.root)}
        return git(self.root, *args, stdin=stdin, env={**(env or {}), **place})


class Mirror(Repository):
    """A bare repository that we keep between commands. As for a Clone, git is told it by name."""

    @classmethod
    def at(cls, folder: Path) -> "Mirror":
        """Open the mirror in a folder, and make it anew if git cannot read it."""
        mirror = cls(folder)
        if not folder.is_dir() or mirror.ask("rev-parse", "--is-bare-repository") != "true":
            remove(folder)
            folder.mkdir(parents=True)
            mirror.run("init", "-q", "--bare", "--template=")
        return mirror

    def run(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        return git(self.root, *args, stdin=stdin, env={**(env or {}), "GIT_DIR": str(self.root)})


def staged_entries(folder: Path) -> list[tuple[str, str, str]]:
    """List the mode, object and name of each entry under `folder` where the index is not HEAD's."""
    options = ("--raw", "--no-abbrev", "--no-renames", "--relative", "--ita-visible-in-index")
    fields = names(git(folder, "diff-index", "-z", "--cached", *options, "HEAD", "--"))
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [(change.split()[1], change.split()[3], name) for change, name in pairs]


def stage(entries: Sequence[tuple[str, str, str]], original: Path, into: Path) -> None:
    """Put what `staged_entries` found in `original` into the index of the repository `into`."""
    blobs = "".join(f"{blob}\n" for mode, blob, _ in entries if mode not in ("000000", GITLINK))
    git(original, "pack-objects", "-q", f"{into}/.git/objects/pack/pack", stdin=blobs)
    listed = "".join(f"{mode} {blob}\t{name}\0" for mode, blob, name in entries)
    Clone(into).run("update-index", "-z", "--index-info", stdin=listed)


def visible_files(folder: Path) -> tuple[list[str], list[str]]:
    """List the files that are tracked or not ignored, and apart from them inner repositories."""
    asking = in_background(lambda: git(folder, "ls-files", "-z", "--others", "--exclude-standard"))
    staged = git(folder, "ls-files", "-z", "--stage")
    tracked = [line[line.index("\t") + 1 :] for line in names(staged)]
    others = names(asking.result())
    inner = re.findall(f"\0(?:{GITLINK}) [^\t]*\t([^\0]*)", f"\0{staged}")
    inner += [name for name in others if name.endswith("/")]
    files = [*tracked, *others]
    return [name for name in files if name not in inner], [name.rstrip("/") for name in inner]


def clone_at(original: Path, into: Path, commit: str) -> Clone:
    """Replace the folder `into` by a checkout of a commit, with its submodules.

    Nothing is fetched from anywhere but `original`.
    """
    clone = Clone.of(original, into)
    clone.run("checkout", "-q", "--force", "--detach", commit)
    for entry in names(clone.run("ls-files", "-z", "--stage")):
        details, _, name = entry.partition("\t")
        mode, submodule_commit, _ = details.split()
        if mode == GITLINK and (original / name / ".git").exists():
            clone_at(original / name, into / name, submodule_commit)
    return clone
