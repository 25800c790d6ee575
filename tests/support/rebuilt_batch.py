"""A finished batch for which a sync with a conflict, a drop and a revision are asked, to be disturbed."""

import contextlib

from tests.support.preloaded import PreloadedProject
from tests.support.project import BRANCH, eventually

FLAGS = ("--max-parallel", 2)
AGENT = """
me=$LANEWAY_TASK_ID
if grep -q teal; then grep -q teal $me.txt || echo teal >> $me.txt
elif grep -qs main $me.txt; then echo main and $me > $me.txt
else echo $me > $me.txt; fi
"""
LINT = 'git rev-parse HEAD >> "$FLAGS/passed"'


@contextlib.contextmanager
def rebuilt_batch(folder):
    with contextlib.closing(PreloadedProject(folder)) as project:
        project.configure(audit="branch", guard_checks=[LINT])
        for task_id in ("picked", "revised", "dropped", "conflicting"):
            project.add(task_id, AGENT)
        assert project.run(*FLAGS).status == 0
        project.commit_to_batch({"mine.txt": "mine\n"})
        project.add("last", AGENT, blocked_by=["revised"])
        project.old_head = project.run(*FLAGS).json["head"]
        project.commit({"conflicting.txt": "main\n"})
        project.git("cherry-pick", project.status()["picked"]["commit"])
        for request in (["sync"], ["drop", "dropped"], ["revise", "revised", "--note", "In teal."]):
            assert project.laneway(*request).status == 0
        yield project


def assert_promises_kept(project, ran):
    assert (ran.status, ran.json["base_head"]) == (0, project.git("rev-parse", "main")), ran.json["detail"]
    # The branch moved once, to the finished result, and its old head is kept.
    heads = project.git("reflog", "--format=%H", BRANCH, "--").split()
    commits = project.git("rev-list", f"main..{BRANCH}").split()
    assert heads[:2] == [commits[0], project.old_head]
    assert set(commits) <= set((project.flags / "passed").read_text().split())
    assert project.old_head in project.git("for-each-ref", "refs/laneway/work/_old")
    # Nothing is lost or there twice, and only the two that needed an agent had one.
    assert len(commits) == 4
    assert {name: project.read(name) for name in project.files() - {"README.md"}} == {
        "picked.txt": "picked",
        "revised.txt": "revised\nteal",
        "conflicting.txt": "main and conflicting",
        "mine.txt": "mine",
        "last.txt": "last",
    }
    assert [project.starts(each) for each in ("picked", "dropped", "last")] == [1, 1, 1]
    assert (ran["dropped"]["state"], ran["picked"]["state"]) == ("skipped", "committed")
    prompts = (project.state / "tasks/revised").rglob("prompt*")
    assert max(path.read_text().count("In teal.") for path in prompts) == 1
    assert project.laneway("audit verify").status == 0
    assert project.status().json == ran.json
    eventually(lambda: not project.processes(), "the last process to end")
    project.git("fsck", "--no-dangling")
