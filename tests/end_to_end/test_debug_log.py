"""The debug log tells what a run did, and holds no value of the environment."""

import pytest

pytestmark = pytest.mark.preloaded

SECRETS = {
    "ACCOUNT": "sk-0123'45\"67\\89",
    "DATABASE": "postgres://u:hunter2@db/x",
    "READ": "token-456\n",
    "PLAIN": "two\nlines here",
}


def test_it_names_each_git_command_process_and_decision_and_no_secret(project):
    project.env |= SECRETS
    project.configure(setup=f"true '{SECRETS['DATABASE']}' hunter2 token-456", qa_failure_limit=1)
    project.add("a", 'env; echo "$ACCOUNT" | cut -c 1-9; exit 3')
    project.add("b", checks=[{"run": ["true", SECRETS["ACCOUNT"], SECRETS["PLAIN"]]}])
    ran = project.run("--verbose")
    written = (project.state / "debug.log").read_text()
    for text in (written, "\n".join(line for line in ran.stderr.splitlines() if line[:4].isdigit())):
        for told in (
            "git version",
            "worktree add",
            "exited with 3",
            "cause=host_failed",
            "ChildLanded task_id=b",
        ):
            assert told in text
        assert "true $ACCOUNT $PLAIN" in text and "$DATABASE" in text
        assert not [part for part in ("sk-0123", "hunter2", "token-456", "lines here") if part in text]
    assert ran.outcomes == {"a": "host_failed", "b": "committed"}
    assert "verb=retry" in project.laneway("retry", "a", "--verbose").stderr
    assert "git " in project.laneway("audit verify", "--verbose").stderr


def test_a_log_that_cannot_be_written_changes_nothing(project):
    project.add("a")
    project.run("--max-children", 0)
    (project.state / "debug.log").unlink()
    (project.state / "debug.log").mkdir()
    assert project.run().outcomes == {"a": "committed"}
