"""A clone in which a release is committed, tagged and built, so the user's checkout stays as is."""

from dataclasses import dataclass
from pathlib import Path

from pipelines.git import Repository, clone_at, names
from pipelines.project.project import Project, open_project
from pipelines.release.commits import DEVELOP, PREPARE
from pipelines.release.proposal import Files, Proposal, repository_of
from pipelines.support.files import remove

FOLDER = "_release"

_IDENTITY = r"^(user\.|gpg\.|commit\.gpgsign|tag\.gpgsign)"


@dataclass(frozen=True, slots=True)
class ReleaseClone:
    """The clone in which a release is made."""

    repository: Repository
    project_file: Path

    @classmethod
    def at(cls, project: Project, commit: str) -> "ReleaseClone":
        original = repository_of(project)
        folder = project.output / FOLDER / "checkout" / project.root.name
        remove(folder.parent)
        clone = clone_at(original.root, folder, commit)
        for entry in names(original.ask("config", "-z", "--get-regexp", _IDENTITY) or ""):
            key, _, value = entry.partition("\n")
            clone.run("config", key, value or "true")
        return cls(clone, folder / project.file.relative_to(project.root))

    def project(self) -> Project:
        return open_project(self.project_file)

    def commit_release(self, proposal: Proposal, *, signoff: bool) -> None:
        if proposal.commits:
            self._commit(proposal.release_files, f"{PREPARE} {proposal.tag}", signoff)

    def tag_release(self, proposal: Proposal, *, sign: bool) -> None:
        how = "--sign" if sign else "--annotate"
        message = f"{proposal.tag}\n\n{proposal.notes}\n"
        self.repository.run("tag", how, "--cleanup=verbatim", "-F-", proposal.tag, stdin=message)

    def commit_development(self, proposal: Proposal, *, signoff: bool) -> None:
        if proposal.dev_files:
            self._commit(proposal.dev_files, f"{DEVELOP} {proposal.dev_tag}", signoff)

    def _commit(self, files: Files, message: str, signoff: bool) -> None:
        for name, content in files.items():
            path = self.repository.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            self.repository.run("--literal-pathspecs", "add", "--force", "--", name)
        options = ["--allow-empty", "--no-verify", "--signoff" if signoff else "--no-signoff"]
        self.repository.run("commit", "-q", *options, "-m", message)
