"""A clone in which a release is committed, tagged and built, so the user's checkout stays as is."""

from dataclasses import dataclass
from pathlib import Path

from pipelines.git import Repository, clone_at, names
from pipelines.project.project import Project, open_project
from pipelines.release.commits import DEVELOP, PREPARE
from pipelines.release.proposal import Files, Proposal, repository_of
from pipelines.support.files import remove

FOLDER = "_release"

# The git settings that say who commits and how they sign, such as user.name and gpg.format.
_IDENTITY_SETTINGS = r"^(user\.|gpg\.|commit\.gpgsign|tag\.gpgsign)"


@dataclass(frozen=True, slots=True)
class ReleaseClone:
    """The clone in which a release is made."""

    repository: Repository
    project_file: Path

    @classmethod
    def at(cls, project: Project, commit: str) -> "ReleaseClone":
        """Make a fresh clone at `commit`, which commits and signs as the user's checkout does."""
        original = repository_of(project)
        folder = project.output / FOLDER / "checkout" / project.root.name
        remove(folder.parent)
        clone = clone_at(original.root, folder, commit)
        settings = original.ask("config", "-z", "--get-regexp", _IDENTITY_SETTINGS) or ""
        for setting in names(settings):
            key, _, value = setting.partition("\n")
            clone.run("config", key, value or "true")  # to git, a key with no value is true
        return cls(clone, folder / project.file.relative_to(project.root))

    def project(self) -> Project:
        """Open the project as the clone has it now."""
        return open_project(self.project_file)

    def commit_release(self, proposal: Proposal, *, signoff: bool) -> None:
        """Commit the release's files, unless the release is only a tag."""
        if proposal.commits:
            self._commit(proposal.release_files, f"{PREPARE} {proposal.tag}", signoff)

    def tag_release(self, proposal: Proposal, *, sign: bool) -> None:
        """Tag HEAD, with the release notes as the tag's message."""
        kind = "--sign" if sign else "--annotate"
        message = f"{proposal.tag}\n\n{proposal.notes}\n"
        self.repository.run("tag", kind, "--cleanup=verbatim", "-F-", proposal.tag, stdin=message)

    def commit_development(self, proposal: Proposal, *, signoff: bool) -> None:
        """Commit the development version that follows the release, if the project has one."""
        if proposal.dev_files:
            self._commit(proposal.dev_files, f"{DEVELOP} {proposal.dev_tag}", signoff)

    def _commit(self, files: Files, message: str, signoff: bool) -> None:
        """Write `files` and commit them, even if git ignores them. No hook may refuse that."""
        for name, content in files.items():
            path = self.repository.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            self.repository.run("--literal-pathspecs", "add", "--force", "--", name)
        signoff_flag = "--signoff" if signoff else "--no-signoff"
        options = ("-q", "--allow-empty", "--no-verify", signoff_flag)
        self.repository.run("commit", *options, "-m", message)
