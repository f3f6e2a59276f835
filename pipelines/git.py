"""The one place that calls git."""

import os
import re
import shlex
import shutil
import subprocess
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipelines.errors import MachineError
from pipelines.support.debug import logged_call, waiting_for
from pipelines.support.files import building_folder, remove
from pipelines.support.processes import end_with_descendants
from pipelines.support.secrets import without_login
from pipelines.support.stop import Stop, TimedOut
from pipelines.support.threads import in_background

GITLINK = "160000"
"""The mode of a submodule's entry."""
_DELETED = "000000"
"""The mode that a diff gives a deleted entry."""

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

_SECONDS_TO_ASK = 60
_SECONDS_TO_WORK = 1800
# With these, git gives up on a transfer over HTTP that has stood still for a minute.
_STALL_LIMIT = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"}

# A credential helper, which answers git with the password that `login_for` puts in a variable.
_PASSWORD_HELPER = '!f() { printf "password=%s\\n" "$PIPELINES_PASSWORD"; }; f'
# A line each for the hash, parents, author's email, author's time and subject; then the body.
_LOG_FORMAT = "%H%n%P%n%ae%n%at%n%s%n%b"
# A character with a meaning in .gitignore, such as the "[" of "a[1].c".
_GLOB_CHARACTER = r"([\[*?\\])"
# The path in a submodule's entry of `ls-files -z --stage`: "\0160000 <commit> 0\tthird_party/fmt".
_SUBMODULE_ENTRY = f"\0(?:{GITLINK}) [^\t]*\t([^\0]*)"


class GitError(MachineError):
    """A call of git failed."""


def git(
    folder: Path,
    *args: str,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    stop: Stop | None = None,
) -> str:
    """Run git in a folder and return what it prints. Raise GitError if it fails or hangs."""
    seconds = _SECONDS_TO_ASK if args[0] == "ls-remote" else _SECONDS_TO_WORK
    try:
        with (
            logged_call("git", f"{shlex.join(args)} (in {folder})"),
            (stop or Stop()).limited(seconds) as limited,
        ):
            return _call_git(folder, args, stdin, env, limited)
    except TimedOut as error:
        raise GitError(f"git {args[0]} failed in {folder}", f"git {error.cause}") from None


def _call_git(
    folder: Path, args: Sequence[str], stdin: str, env: Mapping[str, str] | None, stop: Stop
) -> str:
    """Run git in our own process group, where ssh can ask the terminal for a passphrase."""
    inherited = {
        name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES
    }
    try:
        process = subprocess.Popen(
            ["git", *args],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=inherited | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **(env or {})},
        )
    except FileNotFoundError:
        raise GitError("git is not installed", "Install git.") from None
    end = partial(end_with_descendants, process.pid)
    with process:
        try:
            with stop.calling(end):
                stdout, stderr = process.communicate(os.fsencode(stdin))
        except BaseException:
            end()
            raise
    if process.returncode:
        stop.check()
        message = (stderr or stdout).decode(errors="replace").strip()
        raise GitError(f"git {args[0]} failed in {folder}", message)
    return os.fsdecode(stdout)


def login_for(url: str) -> dict[str, str]:
    """Make the environment in which git logs in as `url` says, when given it without the login.

    git would pass a login in the URL on to its helpers' command lines, where ps shows it.
    """
    parts = urllib.parse.urlsplit(url) if url.startswith(("http://", "https://")) else None
    token = os.environ.get("PIPELINES_CHECKOUT_TOKEN")
    settings = []
    password = ""
    if parts and parts.username is not None:
        _, _, host = parts.netloc.rpartition("@")
        user = urllib.parse.unquote(parts.username)
        settings = _login_settings(f"{parts.scheme}://{host}", user, parts.password is not None)
        password = urllib.parse.unquote(parts.password or "")
    elif token:  # a workflow's, which only its own GitHub server is ever given
        server = os.environ.get("GITHUB_SERVER_URL", "https://github.com")
        _, _, host = server.partition("://")
        settings = _login_settings(server, "x-access-token", True)
        for over_ssh in (f"git@{host}:", f"ssh://git@{host}/"):
            settings.append((f"url.{server}/.insteadOf", over_ssh))
        password = token

    variables = {"GIT_TERMINAL_PROMPT": "0"}
    if not settings:
        return variables
    inherited_count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings, inherited_count):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
    variables["GIT_CONFIG_COUNT"] = str(inherited_count + len(settings))
    variables["PIPELINES_PASSWORD"] = password
    return variables


def _login_settings(server: str, user: str, has_password: bool) -> list[tuple[str, str]]:
    """List git's settings for a login at one server."""
    section = f"credential.{server}"
    settings = [(f"{section}.username", user)]
    if has_password:
        settings.append((f"{section}.helper", ""))  # the user's own helpers are not asked
    settings.append((f"{section}.helper", _PASSWORD_HELPER))
    return settings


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
    """When the author wrote the commit, in seconds since 1970."""

    @property
    def is_merge(self) -> bool:
        """Whether the commit has more than one parent."""
        return len(self.parents) > 1


@dataclass(frozen=True, slots=True)
class Repository:
    """A git working tree."""

    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """Find the nearest working tree that holds `folder`, without running git."""
        for candidate in (folder, *folder.parents):
            if (candidate / ".git").exists():
                return cls(candidate)
        return None

    def run(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        """Run git at the root and return what it prints. Raise GitError if it fails."""
        return git(self.root, *args, stdin=stdin, env={**(env or {}), **self._location})

    def contact(
        self,
        remote: str,
        *args: str,
        env: Mapping[str, str] | None = None,
        stop: Stop | None = None,
    ) -> str:
        """Run a command that talks to the server of `remote`, and say so if that takes long."""
        variables = {**_STALL_LIMIT, **(env or {}), **self._location}
        with waiting_for(f"the git server of {without_login(remote)}"):
            return git(self.root, *args, env=variables, stop=stop)

    @property
    def _location(self) -> dict[str, str]:
        """The variables that tell git where the repository is. It finds the user's by itself."""
        return {}

    def ask(self, *args: str) -> str | None:
        """Run git and return what it prints, less the last newline, or None if it fails."""
        try:
            return self.run(*args).removesuffix("\n")
        except GitError:  # already in the debug log, as every failed call is
            return None

    def commit(self, ref: str = "HEAD") -> str | None:
        """Return the full hash of the commit that `ref` names, or None if there is none."""
        return self.ask("rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")

    def branch(self) -> str | None:
        """Return the name of the current branch, or None if HEAD is detached."""
        return self.ask("symbolic-ref", "-q", "--short", "HEAD")

    def is_ancestor(self, commit: str, of: str) -> bool:
        """Say whether `commit` is the commit `of`, or is in its history."""
        return self.ask("merge-base", "--is-ancestor", commit, of) is not None

    def is_shallow(self) -> bool:
        """Say whether the clone lacks the older part of its history."""
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def shallow_ends(self) -> str:
        """Return the commits whose parents the clone lacks, one on a line."""
        file = self.private_file("shallow")
        return file.read_text() if file.exists() else ""

    def tags(self) -> dict[str, str]:
        """Map each tag's name to the object that it names."""
        lines = self.run("for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/tags")
        return dict(line.split(" ") for line in lines.splitlines())

    def tags_reached_from(self, commit: str) -> list[str]:
        """List the names of the tags in a commit's history."""
        listing = ("for-each-ref", "--format=%(refname:strip=2)", f"--merged={commit}", "refs/tags")
        return self.run(*listing).splitlines()

    def commits(self, since: str | None, until: str, paths: Sequence[str] = ()) -> list[Commit]:
        """List the commits after `since` up to `until`, oldest first, with merged branches.

        If `paths` are given, list only the commits that touch one of them.
        """
        span = f"{since}..{until}" if since else until
        options = ("-z", "--reverse", "--topo-order", "--full-history", "--no-show-signature")
        log = ("--literal-pathspecs", "log", *options, f"--format={_LOG_FORMAT}")
        commits = []
        for entry in names(self.run(*log, span, "--", *paths)):
            sha, parents, email, date, subject, body = entry.split("\n", 5)
            commits.append(Commit(subject, body, sha, email, tuple(parents.split()), date))
        return commits

    def fetch(self, clone: Path, *refspecs: str) -> None:
        """Fetch `refspecs` from the repository in another folder, with no tag or submodule."""
        options = ("-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self.run("fetch", *options, str(clone), *refspecs)

    def private_file(self, name: str) -> Path:
        """Return a path inside this checkout's own .git."""
        return self.root / self.run("rev-parse", "--git-path", name).removesuffix("\n")

    def ignores(self, path: Path) -> bool:
        """Say whether git ignores a path, which must be under the root."""
        return self.ask("check-ignore", "-q", "--", str(path.relative_to(self.root))) is not None

    def ignore(self, path: Path) -> None:
        """Have git ignore a file, in this clone only."""
        name = path.relative_to(self.root).as_posix()
        if self.ignores(path):
            return
        pattern = re.sub(_GLOB_CHARACTER, r"\\\1", name)
        exclude = self.private_file("info/exclude")
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("ab") as file:
            file.write(os.fsencode(f"\n/{pattern}\n"))

    def file_at(self, commit: str, path: str) -> bytes | None:
        """Return the bytes of a file in a commit, or None if the commit lacks the file."""
        try:
            return os.fsencode(self.run("cat-file", "blob", f"{commit}:{path}"))
        except GitError:
            return None

    def changed_since(self, commit: str) -> list[str]:
        """List the files that differ from a commit, tracked or not. A rename gives both names."""
        options = ("--name-only", "--no-renames", "--no-relative", "--ignore-submodules=none")
        tracked = self.run("diff", "-z", *options, commit, "--")
        untracked = self.run("ls-files", "-z", "--others", "--exclude-standard")
        return sorted({*names(tracked), *names(untracked)})

    def submodules_changed_since(self, commit: str) -> list[str]:
        """List the submodules that have been moved, edited, added or removed since a commit."""
        options = ("--raw", "--no-renames", "--no-relative", "--ignore-submodules=none")
        # Each file has two items: ":160000 160000 1a2b3c4 5d6e7f8 M", and then its name.
        items = names(self.run("diff", "-z", *options, commit, "--"))
        changes = zip(items[::2], items[1::2], strict=True)
        return [name for modes, name in changes if "160000" in modes.removeprefix(":").split()[:2]]

    def export(self, commit: str, tags: Mapping[str, str], source: Path, into: Path) -> None:
        """Make `into`/.git a repository of its own, for a copy of the folder `source`."""
        object_format = self.run("rev-parse", "--show-object-format").strip()
        copy = Clone(into)
        copy.run("init", "-q", "--template=", f"--object-format={object_format}")

        # A fetch would fail in a partial clone, for the old files that it never downloaded.
        pack = ("pack-objects", "-q", "--revs", "--missing=allow-any")
        tips = "".join(f"{tip}\n" for tip in (commit, *tags.values()))
        self.run(*pack, f"{into}/.git/objects/pack/pack", stdin=tips)
        shallow = self.private_file("shallow")
        if shallow.exists():
            shutil.copyfile(shallow, into / ".git/shallow")

        refs = "".join(f"create refs/tags/{name} {target}\n" for name, target in tags.items())
        copy.run("update-ref", "--stdin", stdin=refs)
        copy.run("update-ref", "--no-deref", "HEAD", commit)

        if source != self.root:
            # The copy is one folder of the commit. Without this, git would call it dirty.
            subfolder = source.relative_to(self.root).as_posix()
            tree = self.ask("rev-parse", "--verify", "-q", f"{commit}:{subfolder}")
            if tree:
                copy.run("replace", "-f", f"{commit}^{{tree}}", tree)
        copy.run("read-tree", "HEAD")


class Clone(Repository):
    """A working tree that we made, whose place git is told in every call.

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

    @property
    def _location(self) -> dict[str, str]:
        return {"GIT_DIR": str(self.root / ".git"), "GIT_WORK_TREE": str(self.root)}


class Mirror(Repository):
    """A bare repository that we keep between commands. As for a Clone, git is told its place."""

    @classmethod
    def at(cls, folder: Path) -> "Mirror":
        """Open the mirror in a folder, and make it anew if git cannot read it."""
        mirror = cls(folder)
        if not folder.is_dir() or mirror.ask("rev-parse", "--is-bare-repository") != "true":
            return cls.anew(folder)
        return mirror

    @classmethod
    def anew(cls, folder: Path) -> "Mirror":
        """Replace a folder by an empty mirror."""
        with building_folder(folder) as new:
            cls(new).run("init", "-q", "--bare", "--template=")
        return cls(folder)

    def is_damaged(self) -> bool:
        """Say whether a killed git has left a lock here, or any object is missing or corrupt."""
        return any(self.root.rglob("*.lock")) or self.ask("fsck", "--no-dangling") is None

    @property
    def _location(self) -> dict[str, str]:
        return {"GIT_DIR": str(self.root)}


def make_fixed_commit(folder: Path, tag: str) -> None:
    """Make a folder a repository of one empty commit with a tag, alike on every machine."""
    repository = Clone(folder)
    repository.run("init", "-q", "--template=", "--object-format=sha1")

    def store(kind: str, text: str) -> str:
        return repository.run("hash-object", "-w", "-t", kind, "--stdin", stdin=text).strip()

    who = "pipelines <pipelines@localhost> 946684800 +0000"
    tree = store("tree", "")
    commit = store("commit", f"tree {tree}\nauthor {who}\ncommitter {who}\n\nNot stamped\n")
    tag_object = store("tag", f"object {commit}\ntype commit\ntag {tag}\ntagger {who}\n\n{tag}\n")
    repository.run("update-ref", f"refs/tags/{tag}", tag_object)
    repository.run("update-ref", "--no-deref", "HEAD", commit)


class StagedEntry(NamedTuple):
    """An entry of git's index that differs from HEAD."""

    mode: str
    object_id: str
    name: str


def staged_entries(folder: Path) -> list[StagedEntry]:
    """List the entries under `folder` in which the index differs from HEAD."""
    options = ("--raw", "--no-abbrev", "--no-renames", "--relative", "--ita-visible-in-index")
    fields = names(git(folder, "diff-index", "-z", "--cached", *options, "HEAD", "--"))
    entries = []
    for change, name in zip(fields[::2], fields[1::2], strict=True):
        _old_mode, mode, _old_object_id, object_id, _status = change.split()
        entries.append(StagedEntry(mode, object_id, name))
    return entries


def stage(entries: Sequence[StagedEntry], original: Path, into: Path) -> None:
    """Put what `staged_entries` found in `original` into the index of the repository `into`."""
    files = [entry for entry in entries if entry.mode not in (_DELETED, GITLINK)]
    blobs = "".join(f"{file.object_id}\n" for file in files)
    git(original, "pack-objects", "-q", f"{into}/.git/objects/pack/pack", stdin=blobs)
    index_info = "".join(f"{entry.mode} {entry.object_id}\t{entry.name}\0" for entry in entries)
    Clone(into).run("update-index", "-z", "--index-info", stdin=index_info)


class VisibleFiles(NamedTuple):
    """The paths under a folder that git tracks or does not ignore."""

    files: list[str]
    inner_repositories: list[str]
    """Submodules and untracked clones, whose own files git does not list."""


def visible_files(folder: Path) -> VisibleFiles:
    """List the files and the inner repositories that are tracked or not ignored."""
    list_untracked = ("ls-files", "-z", "--others", "--exclude-standard")
    untracked_output = in_background(lambda: git(folder, *list_untracked))
    index = git(folder, "ls-files", "-z", "--stage")
    tracked = [entry.partition("\t")[2] for entry in names(index)]
    untracked = names(untracked_output.result())

    repositories = re.findall(_SUBMODULE_ENTRY, f"\0{index}")
    repositories += [name for name in untracked if name.endswith("/")]
    files = [name for name in (*tracked, *untracked) if name not in repositories]
    return VisibleFiles(files, [name.rstrip("/") for name in repositories])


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
