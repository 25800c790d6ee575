"""A task's logs oldest first, as text. No log is ever held in memory whole."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from coordinator.batch.journal import Journal
from coordinator.batch.layout import Layout
from coordinator.batch.runner_lock import has_runner
from coordinator.batch.state import RUNNING, ChildState
from coordinator.views.history import TaskTimeline
from lanes.hosts.transcript import readable
from lanes.text import one_line, printable

_MAX_LINE_BYTES = 2_000_000
# What a process prints wakes nobody, so its log is polled, as `tail -f` does.
_POLL_SECONDS = 0.25
_IN_LANE = re.compile(r"attempt-(?P<attempt>\d+)/(?P<kind>[a-z]+)[^/]*\.log")


@dataclass(frozen=True)
class Log:
    kind: str
    """executor, check, review, setup, prepare or guard."""
    attempt: int | None
    path: Path

    def title(self, timeline: TaskTimeline) -> str:
        place = "queue" if self.attempt is None else f"attempt {self.attempt}"
        runs = (
            ended for ended in reversed(timeline.checks) if _first_run(ended.log) == _first_run(self.path)
        )
        check = next(runs, None)
        if check is None:
            return f"{place}: {self.path.stem}"
        is_rerun = _first_run(self.path) != str(self.path)
        result = "passed" if check.passed and (is_rerun or not check.flaky) else "failed"
        where = f" on {check.commit[:12]}" if check.commit else ""
        return f"{place}: `{one_line(check.command)}` {result}{where}{', the second time' * is_rerun}"


def _first_run(log: Path | str | None) -> str:
    """The queue runs a failed check once more, into a log of its own."""
    return re.sub(r"-again(?=\.log$)", "", str(log))


def logs_of(layout: Layout, task_id: str) -> list[Log]:
    folder = layout.task_folder(task_id)
    logs = [
        Log(found["kind"], int(found["attempt"]), path)
        for path in folder.glob("*/*.log")
        if (found := _IN_LANE.fullmatch(path.relative_to(folder).as_posix()))
    ]
    in_queue = re.compile(rf"[0-9a-f]{{12}}-{re.escape(task_id)}-[0-9a-f]{{8}}(-again)?\.log")
    logs += [
        Log("guard", None, path)
        for path in layout.guard_logs.glob(f"*-{task_id}-*.log")
        if in_queue.fullmatch(path.name)
    ]
    return sorted(logs, key=lambda log: (log.path.stat().st_mtime_ns, log.path))


class LogReader:
    """Remembers how far it has read each log."""

    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}

    def is_new(self, log: Log) -> bool:
        return log.path not in self._offsets

    def lines(self, log: Log, *, may_grow: bool = False) -> Iterator[str]:
        """While the log may grow, an unfinished line is left for the next reading."""
        offset = self._offsets.setdefault(log.path, 0)
        with suppress(FileNotFoundError), log.path.open("rb") as file:
            # A check that runs again overwrites its log.
            file.seek(offset if offset <= log.path.stat().st_size else 0)
            while data := file.readline(_MAX_LINE_BYTES):
                if may_grow and len(data) < _MAX_LINE_BYTES and not data.endswith(b"\n"):
                    return
                self._offsets[log.path] = file.tell()
                line = data.decode(errors="replace").rstrip("\r\n")
                text = readable(line) if log.kind in ("executor", "review") else line
                if text is not None:
                    yield printable(text)


def transcript(
    journal: Journal, task_id: str, timeline: TaskTimeline, *, follow: bool
) -> Iterator[Log | str]:
    """Each log, followed by its lines. Following ends once the task can print no more."""
    reader, current = LogReader(), None
    while True:
        is_live = follow and has_runner(journal.layout)
        journal.catch_up()
        is_live = is_live and journal.state.shown_states().get(task_id) in (*RUNNING, ChildState.PENDING)
        logs = logs_of(journal.layout, task_id)
        ended = {ended.log for ended in timeline.checks}
        for log in logs:
            if reader.is_new(log):
                yield (current := log)
            # An executor runs alone, so it has ended once another log is newer.
            is_over = str(log.path) in ended or (log.kind == "executor" and log != logs[-1])
            for line in reader.lines(log, may_grow=is_live and not is_over):
                if log != current:
                    yield (current := log)
                yield line
        if not is_live:
            return
        time.sleep(_POLL_SECONDS)
