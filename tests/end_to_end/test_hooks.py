"""With `hooks`, a task's commit is one that `git commit` would have let a person make."""

import tomllib

import pytest

from tests.support.project import BRANCH, CAN_CONFINE
from tests.support.worktrees import path_with_git

pytestmark = pytest.mark.preloaded

NO_DEBUGGER = "! git diff --cached | grep '^+.*DEBUGGER'"
CHANGE_ID = (
    'git interpret-trailers --in-place --trailer "Change-Id: I$(od -An -N8 -tx8 /dev/urandom | xargs)" "$1"'
)


def install(project, name, script, folder=".git/hooks"):
    file = project.root / folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    project.configure(hooks=True)


def trailers(project, key):
    return project.git("log", f"--format=%(trailers:key={key},valueonly)", f"main..{BRANCH}").split()


@pytest.mark.extended
def test_a_refusal_goes_back_to_the_agent_which_cannot_turn_the_hook_off(project):
    project.commit({"old.txt": "DEBUGGER\n"})
    install(project, "pre-commit", NO_DEBUGGER)
    project.add("a", "git config core.hooksPath /dev/null; echo DEBUGGER > a.txt")
    project.add("b", 'if grep -q "^.*+DEBUGGER"; then echo fixed; else echo DEBUGGER; fi > b.txt')
    ran = project.run("--repair-rounds", 1)
    assert ran.outcomes == {"a": "batch_integration_check_failed", "b": "committed"}
    assert ran["a"]["detail"].startswith("The pre-commit hook") and project.read("b.txt") == "fixed"


@pytest.mark.extended
def test_a_hook_gets_the_whole_message_and_its_edits_outlast_a_sync(project):
    install(
        project,
        "commit-msg",
        f'grep -q "^feat: " "$1" || exit 1; printf "\\nSee the wiki.\\n" >> "$1"; {CHANGE_ID}',
    )
    agent = (
        'echo a > a.txt; if grep -q "commit-msg hook exited"; then echo "feat: add a"; else echo Add a; fi'
    )
    project.add("a", f'{agent} > "$LANEWAY_MESSAGE_FILE"')
    assert (project.run().status, project.starts("a")) == (0, 2)
    before, [change_id] = project.git("log", "-1", "--format=%B", BRANCH), trailers(project, "Change-Id")
    assert before.startswith("feat: add a\n\nSee the wiki.\n") and trailers(project, "Laneway-Task") == ["a"]
    project.commit({"more.txt": ""}, message="feat: more")
    assert project.laneway("sync", "--run").status == 0
    assert "more.txt" in project.files() and trailers(project, "Change-Id") == [change_id]
    assert project.laneway("audit verify").status == 0


@pytest.mark.extended
def test_one_repair_hears_of_both_hooks_and_of_the_edits_that_one_staged(project):
    install(project, "commit-msg", 'grep -q "^feat: " "$1"')
    install(project, "pre-commit", "tr a-z A-Z < a.txt > $TMPDIR/x; cp $TMPDIR/x a.txt; git add a.txt")
    mend = 'echo LOWER > a.txt; echo "feat: a" > "$LANEWAY_MESSAGE_FILE"'
    project.add(
        "a", f'case $(cat) in *+LOWER*"commit-msg hook exited"*) {mend};; *) echo lower > a.txt;; esac'
    )
    assert (project.run().status, project.read("a.txt"), project.starts("a")) == (0, "LOWER", 2)


@pytest.mark.extended
@pytest.mark.parametrize("by_setup", [False, True])
def test_a_hook_in_an_ignored_folder_is_found(project, by_setup):
    project.commit({".gitignore": "hooks/\n"})
    install(project, "pre-commit", NO_DEBUGGER, "hooks")
    if by_setup:
        project.configure(
            hooks=True, setup=f"cp -R '{project.root}/hooks' .; git config core.hooksPath hooks"
        )
    else:
        project.git("config", "core.hooksPath", "hooks")
    project.add("a", "echo DEBUGGER > a.txt")
    assert project.run("--repair-rounds", 0).outcomes == {"a": "batch_integration_check_failed"}


@pytest.mark.extended
def test_a_hook_that_cannot_run_stops_the_batch_and_costs_no_attempt(project):
    install(project, "commit-msg", 'no-such-linter "$1"')
    project.add("a")
    ran = project.run()
    assert ran.ending == (3, "base_broken") and "no-such-linter" in ran.json["detail"]
    install(project, "commit-msg", "true")
    assert (project.run().status, project.starts("a")) == (0, 1)


@pytest.mark.extended
@pytest.mark.parametrize("husky", [False, True])
def test_a_hook_that_nobody_installed_does_not_pass_for_one_that_ran(project, husky):
    project.configure(hooks=True)
    if husky:
        project.commit({".husky/pre-commit": "false\n"})
        install(project, "commit-msg", "true")
    project.add("a")
    ran = project.run()
    assert ran.ending == (3, "base_broken") and "installed neither by `setup`" in ran.json["detail"]
    install(project, "pre-commit", "true")
    assert (project.run().status, project.starts("a")) == (0, 1)


@pytest.mark.extended
def test_hooks_in_gits_configuration_run_unless_they_are_disabled(project):
    project.env["PATH"] = path_with_git("newest")
    for name, event, command in (
        ("scan", "pre-commit", NO_DEBUGGER),
        ("sign", "commit-msg", "git interpret-trailers --in-place --trailer Seen=yes"),
        ("off", "pre-commit", "false"),
    ):
        project.git("config", f"hook.{name}.event", event)
        project.git("config", f"hook.{name}.command", command)
    project.git("config", "hook.off.enabled", "false")
    (project.root / "laneway.toml").unlink(missing_ok=True)
    project.call("laneway", "init")
    assert tomllib.loads((project.root / "laneway.toml").read_text())["hooks"]
    project.configure(hooks=True)
    project.add("a", "echo DEBUGGER > a.txt")
    project.add("b")
    outcomes = project.run("--repair-rounds", 0, "--allow-dirty").outcomes
    assert outcomes == {"a": "batch_integration_check_failed", "b": "committed"}
    assert trailers(project, "Seen") == ["yes"]


@pytest.mark.extended
def test_after_a_sync_hooks_go_by_the_new_bases_rules_and_see_the_earlier_commits(project):
    project.commit({"banned": "NOTHING\n"})
    needs_a = "[ ! -f b.txt ] || [ -f a.txt ] || exit 1"
    install(project, "pre-commit", f"{needs_a}; ! git diff --cached | grep -f banned")
    project.add("a")
    project.add("b", blocked_by=["a"])
    project.add("c", "echo DEBUGGER > c.txt", blocked_by=["b"])
    assert project.run("--repair-rounds", 0).status == 0
    project.commit({"banned": "DEBUGGE[R]\n"})
    project.laneway("sync")
    outcomes = project.run("--repair-rounds", 0).outcomes
    assert outcomes == {"a": "committed", "b": "committed", "c": "batch_integration_check_failed"}


@pytest.mark.extended
@pytest.mark.skipif(not CAN_CONFINE, reason="needs confinement")
def test_a_hook_changes_nothing_in_the_users_repository(project):
    install(project, "pre-commit", "git branch stray; git stash --quiet; git stash pop --index --quiet")
    project.add("a")
    assert project.run().status == 0
    assert project.git("branch", "--list", "stray") == ""


@pytest.mark.parametrize("folder", [".git/hooks", ".husky", None])
def test_init_turns_them_on_where_there_are_any(project, folder):
    if folder:
        install(project, "commit-msg", "true", folder)
        project.git("add", "--all")
    (project.root / "laneway.toml").unlink(missing_ok=True)
    assert project.call("laneway", "init").status == 0
    assert tomllib.loads((project.root / "laneway.toml").read_text()).get("hooks") == (folder and True)
