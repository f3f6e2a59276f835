"""No command for a clone or a mirror reaches the repository around it, in whatever state it is."""

import shutil

import pytest

from pipelines.git import REPOSITORY_VARIABLES, GitError, Mirror, clone_at
from pipelines.project.commits import project_at
from pipelines.project.project import open_project

DAMAGE = {
    "no HEAD": lambda folder: (folder / "HEAD").unlink(),
    "an empty HEAD": lambda folder: (folder / "HEAD").write_text(""),
    "no objects": lambda folder: shutil.rmtree(folder / "objects"),
    "nothing in it": lambda folder: (shutil.rmtree(folder), folder.mkdir()),
}


@pytest.fixture
def edited(checkout):
    """A checkout of two commits, with an edit that is in neither. Gives the first commit."""
    first = checkout.hello().commit()
    checkout.write({"later": ""}).commit()
    checkout.write({"main.c": "a day of work"})
    yield first
    assert checkout.read("main.c") == "a day of work"
    assert checkout.git("branch", "--format=%(HEAD)%(refname)") == "*refs/heads/main"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_clone_is_made_again(checkout, edited, damage):
    project = open_project(checkout.path)
    folder = project.output / "_base/project"
    project_at(project, edited, folder)
    DAMAGE[damage](folder / ".git")
    assert project_at(project, edited, folder).commit == edited


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_command_in_a_damaged_clone_fails(checkout, edited, damage):
    clone = clone_at(checkout.path, checkout.path / "inner", edited)
    DAMAGE[damage](clone.root / ".git")
    with pytest.raises(GitError):
        clone.run("checkout", "--force", "--detach", edited)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_mirror_takes_no_fetch_and_is_made_again(checkout, edited, damage):
    mirror = Mirror.at(checkout.path / "cache/mirror")
    DAMAGE[damage](mirror.root)
    with pytest.raises(GitError):
        mirror.fetch(checkout.path, "main:refs/heads/theirs")
    Mirror.at(mirror.root).fetch(checkout.path, "main:refs/heads/theirs")
    assert mirror.commit("theirs") == checkout.git("rev-parse", "HEAD")


def test_no_variable_of_a_hook_leads_a_clones_command_elsewhere(checkout, edited, monkeypatch):
    settings = {"GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT"}
    assert set(checkout.git("rev-parse", "--local-env-vars").split()) - settings <= REPOSITORY_VARIABLES  # fmt: skip
    with monkeypatch.context() as hook:
        hook.setenv("GIT_CONFIG", str(checkout.path / ".git/config"))
        clone_at(checkout.path, checkout.path / "inner", edited).run("config", "a.b", "c")
    assert "[a]" not in checkout.read(".git/config")
