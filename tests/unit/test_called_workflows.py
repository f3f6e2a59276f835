"""The project's own workflows under the gate, and what `workflows` refuses."""

import pytest
import yaml

INSTALL = f"install: git+https://example.org/pipelines@{'1' * 40}"
CODEQL = """
on: {workflow_call: {secrets: {KEY: }}}
permissions: {actions: read}
jobs:
  scan:
    permissions: {security-events: write, contents: read}
    steps: [{run: "echo ${{ secrets.KEY }}"}]
"""


@pytest.fixture
def project(checkout):
    checkout.hello(f"paths: [src/**]\ngithub: {{workflows: codeql.yml, {INSTALL}}}")
    checkout.write({".github/workflows/codeql.yml": CODEQL}).commit()
    return checkout


def test_the_gate_waits_for_a_called_workflow(project):
    project.run("workflows")
    workflow = yaml.load(project.read(".github/workflows/pipelines-ci.yml"), yaml.BaseLoader)
    assert workflow["jobs"]["call-codeql"] == {
        "uses": "./.github/workflows/codeql.yml",
        "permissions": {"security-events": "write", "contents": "read", "actions": "read"},
        "secrets": {"KEY": "${{ secrets.KEY }}"},
    }
    gate = workflow["jobs"]["gate"]
    [verdict] = [step for step in gate["steps"] if "--gate" in step.get("run", "")]
    assert "call-codeql" in gate["needs"]
    assert '--upstream "call-codeql=$CALLED_1"' in verdict["run"]
    assert verdict["env"]["CALLED_1"] == "${{ needs.call-codeql.result }}"
    assert "paths" not in workflow["on"]["push"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("workflow_call", "push", "cannot be called"),
        ("secrets: {KEY: }", "inputs: {tag: {required: true}}", 'requires the input "tag"'),
        ("secrets.KEY", "secrets.OTHER", "would find the secret OTHER empty"),
        ("jobs:", "jobs: [", "is not YAML"),
    ],
)
def test_a_workflow_that_could_not_be_called_is_refused(project, old, new, cause):
    project.replace(".github/workflows/codeql.yml", old, new)
    assert cause in project.run("workflows", status=2).err


def test_an_unknown_block_is_refused(project):
    template = '{% extends "toolkit/ci.yml.j2" %}{% block befor_run %}{% endblock %}'
    project.write({".github/pipelines/ci.yml.j2": template})
    assert 'Did you mean "before_run"' in project.run("workflows", status=2).err


def test_a_workflow_that_git_ignores_is_refused(project):
    project.write({".gitignore": "*.yml\n"})
    assert (
        "git ignores .github/workflows/pipelines-ci.yml" in project.run("workflows", status=2).err
    )
    assert not (project.path / ".github/workflows/pipelines-ci.yml").exists()
