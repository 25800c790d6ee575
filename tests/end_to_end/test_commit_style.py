"""A batch that is under way goes on as it began, whatever the defaults are."""

import shutil

import pytest

from tests.support.project import BRANCH

pytestmark = pytest.mark.preloaded


@pytest.mark.parametrize("has_state", [True, False], ids=["with its state", "from its branch"])
@pytest.mark.extended
def test_a_batch_keeps_its_commit_style(project, has_state):
    project.configure(audit="tree", commit_subject="imm({task}): {goal}")
    project.add("a")
    project.add("b")
    project.run("--max-children", 1)
    project.configure()
    if not has_state:
        shutil.rmtree(project.state)

    assert project.run(yes=not has_state).ending == (0, None)

    subject, _, *files = project.git("show", "--name-only", "--format=%s", BRANCH).splitlines()
    assert (subject, files[0].startswith(".imm/audit/b/")) == ("imm(b): Write b.txt.", True)


def test_a_setting_still_changes_it(project):
    project.add("a")
    project.add("b")
    project.run("--max-children", 1, "--commit-subject", "old: {goal}")
    project.run("--commit-subject", "new: {goal}")
    assert project.git("log", "-1", "--format=%s", BRANCH) == "new: Write b.txt."
