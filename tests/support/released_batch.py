"""Batches as earlier releases stored them.

`batch-1` has every state, and its last run was killed in mid-landing. The two of format 2 were killed in a
rebuild: just after the branch had moved back, and with half of its commits landed again.

`python -m tests.support.released_batch FORMAT BIN` writes them again, with that release's commands in `BIN`.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.project import SLUG, Project

FIXTURES = Path(__file__).parent.parent / "fixtures"
KILLED_REBUILDS = {"batch-2-rewound": "BranchRewound", "batch-2-replaying": "TaskLanded"}

_AGENT = """
me=$LANEWAY_TASK_ID
case $me in
  asks) grep -q teal || { echo 'Which colour?' > "$LANEWAY_QUESTION_FILE"; exit; } ;;
  fails|skipped|retried) test -e "$FLAGS/fixed" || exit 1 ;;
esac
echo "$me $LANEWAY_ATTEMPT" >> $me.txt
if [ $me = working ] && [ ! -e "$FLAGS/fixed" ]; then touch "$FLAGS/busy"; sleep 300; fi
if [ $me = landing ]; then until [ -e "$FLAGS/busy" ]; do sleep 0.1; done; fi
"""
_FINDING = (
    '{"findings": [{"path": "objected.txt", "severity": "major", "confidence": "high", "body": "Wrong.",'
    ' "trigger": "Any.", "caller_chain": ["main"], "violated": "The goal."}]}'
)
_DIE_BEFORE_THE_JOURNAL_HEARS = """
import os, signal
from coordinator.cli.main import start_unattended_batch
from kernel.eventlog import EventLog
append = EventLog.append
def dying(self, *events, **options):
    if any(type(each).__name__ == "{event}" for each in events):
        os.kill(os.getpid(), signal.SIGKILL)
    return append(self, *events, **options)
EventLog.append = dying
start_unattended_batch()
"""


def unpack(project, name="batch-1"):
    """In place of the project's repository. Its lanes are gone, but for their branches."""
    shutil.rmtree(project.root)
    with tarfile.open(FIXTURES / f"{name}.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Python has it from 3.11.4.
        for member in archive:
            member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
        archive.extractall(project.root)


def write_format_1(commands):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder, init_options=["--template="])
        project.env["PATH"] = f"{commands}:{project.env['PATH']}"
        project.configure(host_command=_AGENT, reviewer_command=f"echo '{_FINDING}'", qa_failure_limit=1)
        for task_id in ("landed", "asks", "fails", "skipped", "retried"):
            project.add(task_id)
        project.add("waits", blocked_by=["asks"])
        project.add("objected", risk="material")
        project.add("critical", risk="critical")
        assert project.call("laneway", "run", SLUG, "--yes").status == 3
        project.add("working")
        project.add("landing")
        _run_until(project, commands, "TaskLanded")
        for command, *args in [
            ("retry", "asks", "--note", "Use teal."),
            ("finding waive", "objected", "F1"),
            ("approve", "critical"),
            *(("skip", each) for each in ("critical", "skipped", "retried")),
            ("retry", "retried"),
        ]:
            assert project.laneway(command, *args).status == 0
        _pack(project, "batch-1")


def write_format_2(commands):
    for name, event in KILLED_REBUILDS.items():
        with tempfile.TemporaryDirectory() as folder:
            project = Project(folder, init_options=["--template="])
            project.env["PATH"] = f"{commands}:{project.env['PATH']}"
            agent = 'echo "$LANEWAY_ATTEMPT" >> "$LANEWAY_TASK_ID.txt"'
            project.configure(host_command=agent, audit="branch")
            for task_id in ("first", "dropped", "revised"):
                project.add(task_id)
            assert project.laneway("run", "--yes").status == 0
            project.commit_to_batch({"mine.txt": "mine\n"})
            project.add("last", blocked_by=["first"])
            assert project.laneway("run", "--yes").status == 0
            project.commit({"news.txt": "news\n"})
            for request in (["sync"], ["drop", "dropped"], ["revise", "revised", "--note", "Again."]):
                assert project.laneway(*request).status == 0
            _run_until(project, commands, event)
            _pack(project, name)


def _run_until(project, commands, event):
    python = (Path(commands, "python"), "-I", "-c", _DIE_BEFORE_THE_JOURNAL_HEARS.format(event=event))
    assert project.call(*python, SLUG, "--yes", "--max-parallel", 2).status < 0


def _pack(project, name):
    project.close()
    shutil.rmtree(project.root / ".git/worktrees")
    logs = [*project.state.glob("tasks/*/attempt-*"), *project.state.glob("guard")]
    for path in [*logs, project.state / "doorbells"]:
        shutil.rmtree(path)
    (project.state / "debug.log").unlink(missing_ok=True)
    with tarfile.open(FIXTURES / f"{name}.tar.gz", "w:gz") as archive:
        archive.add(project.root, ".")


if __name__ == "__main__":
    {"1": write_format_1, "2": write_format_2}[sys.argv[1]](sys.argv[2])
