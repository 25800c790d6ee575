"""What agents do to their lanes. The whole catalogue of git's states is in tests/lanes/git."""

import os
import sys

import pytest

from tests.support.project import BRANCH
from tests.support.worktrees import shell

pytestmark = pytest.mark.preloaded

ONCE = ("--max-parallel", 8, "--qa-failure-limit", 1, "--repair-rounds", 0)


@pytest.mark.extended
def test_only_the_files_count(project):
    project.commit({"swap/old": ""})
    habits = {
        "lock": 'touch lock.txt "$(git rev-parse --git-dir)/index.lock"',
        "reinit": "rm .git; git init -q; touch reinit.txt",
        "noisy": r"printf '\377\033[2J\033]0;title\007'; yes | head -c 30000000; touch noisy.txt",
    }
    for name, agent in habits.items():
        project.add(name, agent, checks=[f"git ls-files --error-unmatch {name}.txt"])
    project.add("nested", "git init -q nested; touch nested/x", scope=["nested"], checks=["test -f nested/x"])
    project.add("swap", "rm -r swap; echo x > swap", scope=["swap"], checks=["test -f swap"])
    project.add("flag", "git update-index --skip-worktree README.md; echo x > README.md; touch flag.txt")
    project.add("link", f"ln -s '{project.root}/README.md' link.txt")
    project.add("homeless", 'rm -rf "$PWD"')
    hides = "mkdir hides; echo '/needed' > hides/.gitignore; touch hides/needed"
    project.add("hides", hides, scope=["hides"], checks=["test -f hides/needed"])
    ran = project.run(*ONCE)
    assert ran.outcomes == {
        **dict.fromkeys([*habits, "nested", "swap"], "committed"),
        **dict.fromkeys(["flag", "link"], "scope_escape"),
        "homeless": "host_failed",
        "hides": "qa_failed",
    }
    assert project.files() == {"README.md", "lock.txt", "reinit.txt", "noisy.txt", "nested/x", "swap"}
    assert "\x1b" not in ran.stderr + ran.stdout


@pytest.mark.extended
def test_an_unconfined_agents_writes_to_the_users_checkout_are_named_and_left(project):
    exclude = 'echo "*.txt" >> "$(git rev-parse --git-path info/exclude)"'
    stray = f"echo stray | tee '{project.root}/README.md' '{project.root}/new'"
    project.add("a", f"{stray}; git config pull.ff only; {exclude}; touch a.txt")
    project.add("b", blocked_by=["a"])
    ran = project.run("--no-confine")
    assert project.landed() == ["a", "b"]
    assert "by an agent: README.md, new" in ran.stderr
    assert (project.root / "README.md").read_text() == "stray\n"


@pytest.mark.extended
def test_an_agent_that_closes_its_pipes_and_hangs_is_ended_and_its_files_stay(project):
    project.add("a", "touch a.txt; exec <&- >&- 2>&- sleep 600", goal="Never read. " * 5000)
    ran = project.run(*ONCE, "--host-timeout", 2)
    assert ran.outcomes == {"a": "host_timeout"}
    assert [each for each in project.processes() if each.name() == "sleep"] == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any name")
def test_names_that_are_not_utf8_land_are_verified_and_are_shown(project):
    write = r"""n=$(printf 'caf\351'); mkdir -p "$LANEWAY_TASK_ID/$n"; echo x > "$LANEWAY_TASK_ID/$n/$n" """
    project.configure(setup=r"""touch "$(printf 'made\377')" """, shared_paths=["a/"])
    project.add("a", write, scope=["a/"], checks=["cat a/*/*"])
    project.add("b", write, scope=["elsewhere"])
    ran = project.run(*ONCE)
    assert ran.outcomes == {"a": "committed", "b": "scope_escape"}
    assert "b/caf\ufffd/caf\ufffd" in ran["b"]["detail"]
    assert project.git("ls-tree", "-r", "--name-only", BRANCH, "a") == r'"a/caf\351/caf\351"'
    assert project.laneway("audit verify").status == 0


@pytest.mark.extended
def test_files_and_folders_that_may_not_be_read_or_written(project):
    project.commit({"a/old": "", "a/fixed/old": ""})
    agent = "mkdir a/closed; echo x | tee a/secret a/closed/in a/old; chmod 0 a/secret a/closed a/old"
    litter = (
        "echo dirt > a/fixed/old; mkdir -p junk/in; touch junk/in/x; chmod 0 junk/in junk; chmod 500 a/fixed"
    )
    project.add(
        "a", agent, scope=["a/"], checks=[f"test ! -e junk && test ! -s a/fixed/old && {{ {litter}; }}"]
    )
    project.configure(guard_checks=["test ! -e junk"])
    # root reads everything, unless it gives that right up.
    plain = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []
    ran = project.call(*plain, "env", *project.run_argv(*ONCE))
    assert ran.outcomes == {"a": "committed"}, ran.stderr
    assert [project.read(f"a/{name}") for name in ("secret", "closed/in", "old")] == ["x"] * 3
    assert shell(project, "git status --porcelain", ran["a"]["lane"]) == ""
