"""A batch in every state, as the release of format 1 stored it. Its last run was killed in mid-landing.

`python -m tests.support.released_batch BIN` writes the fixture again, with that release's commands in `BIN`.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.project import SLUG, Project

ARCHIVE = Path(__file__).parent.parent / "fixtures/batch-1.tar.gz"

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
def dying(self, *events):
    if any(type(each).__name__ == "ChildLanded" for each in events):
        os.kill(os.getpid(), signal.SIGKILL)
    return append(self, *events)
EventLog.append = dying
start_unattended_batch()
"""


def unpack(project):
    """In place of the project's repository. Its lanes are gone, but for their branches."""
    shutil.rmtree(project.root)
    with tarfile.open(ARCHIVE) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Python has it from 3.11.4.
        for member in archive:
            member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
        archive.extractall(project.root)


def write(commands):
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
        python = (Path(commands, "python"), "-I", "-c", _DIE_BEFORE_THE_JOURNAL_HEARS)
        assert project.call(*python, SLUG, "--yes", "--max-parallel", 2).status < 0
        for command, *args in [
            ("retry", "asks", "--note", "Use teal."),
            ("finding waive", "objected", "F1"),
            ("approve", "critical"),
            *(("skip", each) for each in ("critical", "skipped", "retried")),
            ("retry", "retried"),
        ]:
            assert project.laneway(command, *args).status == 0
        project.close()
        shutil.rmtree(project.root / ".git/worktrees")
        for path in [*project.state.glob("tasks/*/attempt-*"), project.state / "doorbells"]:
            shutil.rmtree(path)
        with tarfile.open(ARCHIVE, "w:gz") as archive:
            archive.add(project.root, ".")


if __name__ == "__main__":
    write(sys.argv[1])
