"""The demo's script, and the agent that follows it.

The agent is `python -I -m coordinator.demo.script PACE ROOT [--confined]`.
"""

import os
import subprocess
import sys
import time
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

SLUG = "expenses"
LIST = "TODO.md"


@dataclass(frozen=True)
class Step:
    say: str
    after: str | None = None
    path: str | None = None
    old: str | None = None
    new: str = ""
    deletes_branch: str | None = None
    deletes_from_checkout: str | None = None

    def perform(self, pace: float, repository: str, *, is_confined: bool) -> None:
        if self.deletes_from_checkout and not is_confined:
            return
        print(self.say, flush=True)
        time.sleep(pace)
        while self.after and not _has_landed(self.after, repository):
            time.sleep(0.1)
        if self.deletes_branch:
            subprocess.run(["git", "update-ref", "-d", f"refs/heads/{self.deletes_branch}"], check=True)
        if name := self.deletes_from_checkout:
            try:
                Path(repository, name).unlink()
            except OSError as error:
                note = f"I could not delete your {name}: {error.strerror}."
                Path(os.environ["LANEWAY_NOTES_FILE"]).write_text(note)
        if self.path:
            file = Path(self.path)
            file.write_text(file.read_text().replace(self.old, self.new) if self.old else self.new)


@dataclass(frozen=True)
class Script:
    files: dict[str, str]
    colleague: dict[str, str]
    subjects: dict[str, str]
    attempts: dict[str, list[list[Step]]]

    @classmethod
    def load(cls) -> "Script":
        data = tomllib.loads(files("coordinator.demo").joinpath("script.toml").read_text())
        attempts = {
            task_id: [[Step(**step) for step in attempt["steps"]] for attempt in attempts]
            for task_id, attempts in data["attempts"].items()
        }
        return cls(data["files"], data["colleague"], data["subjects"], attempts)


def _has_landed(task_id: str, repository: str) -> bool:
    """The lane's own git shows the branch as it was when the attempt began."""
    log = ["git", "-C", repository, "log", "--format=%(trailers:key=Laneway-Task)", f"imm-batch/{SLUG}", "--"]
    return task_id in subprocess.run(log, capture_output=True, text=True, check=True).stdout


def main() -> None:
    script, task_id = Script.load(), os.environ["LANEWAY_TASK_ID"]
    attempts = script.attempts[task_id]
    for step in attempts[min(int(os.environ["LANEWAY_ATTEMPT"]), len(attempts)) - 1]:
        step.perform(pace=float(sys.argv[1]), repository=sys.argv[2], is_confined="--confined" in sys.argv)
    Path(os.environ["LANEWAY_MESSAGE_FILE"]).write_text(script.subjects[task_id])


if __name__ == "__main__":
    main()
