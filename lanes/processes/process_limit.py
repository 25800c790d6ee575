"""Ending a job whose processes multiply, while Laneway and the other jobs still have room for theirs."""

import os
import resource
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from lanes.processes.marks import Mark, end_marked, mark_of

MAX_PROCESSES = max(1000, 32 * (os.cpu_count() or 1))
_PERIOD_SECONDS = 0.1
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def process_limit() -> int:
    """Return how many processes one job may have at once: at most half of what the system allows."""
    allowed = [resource.getrlimit(resource.RLIMIT_NPROC)[0], *_cgroup_limits()]
    return min([MAX_PROCESSES, *(limit // 2 for limit in allowed if limit > 0)])


def _cgroup_limits() -> Iterator[int]:
    """Those of containers and systemd, in either version of cgroups."""
    with suppress(OSError):
        for line in os.fsdecode(_OWN_CGROUPS.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents) if controllers in ("", "pids") else ():
                with suppress(OSError, ValueError):  # ValueError: "max".
                    yield int((_CGROUPS / controllers / group / "pids.max").read_text())


@dataclass
class WatchedJob:
    mark: Mark
    session: int
    is_over_limit: bool = False


class ProcessLimit:
    """Counts in a thread of its own, since none could be started once the machine is full."""

    def __init__(self, mark: Mark, limit: int) -> None:
        """`mark` covers all jobs."""
        self.limit = limit
        self._mark = mark
        self._jobs: dict[int, WatchedJob] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="process limit", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    @contextmanager
    def watching(self, mark: Mark, session: int) -> Iterator[WatchedJob]:
        """Kill the job's processes if they pass the limit, and say so in what this gives."""
        self._jobs[session] = job = WatchedJob(mark, session)
        try:
            yield job
        finally:
            del self._jobs[session]

    def _watch(self) -> None:
        # Listing ids is cheap, and finding their jobs is not. So that waits until a job could be too large.
        counted: set[int] = set()
        largest = 0
        while not self._closed.wait(_PERIOD_SECONDS):
            with suppress(OSError):  # As with too many open files. The next look may work.
                pids = set(psutil.pids() if self._jobs else ())
                counted &= pids  # An id that has gone may be used again.
                if self._jobs and largest + len(pids - counted) > self.limit:
                    largest, counted = self._end_large_jobs(pids), pids

    def _end_large_jobs(self, pids: set[int]) -> int:
        """Return the size of the largest job that stays."""
        jobs, largest = self._jobs.copy(), 0
        for session, members in self._by_job(pids, jobs).items():
            if len(members) > self.limit and _without_orphaned_zombies(members) > self.limit:
                jobs[session].is_over_limit = True
                end_marked(jobs[session].mark, sessions=[session], at_once=True)
            else:
                largest = max(largest, len(members))
        return largest

    def _by_job(self, pids: set[int], jobs: dict[int, WatchedJob]) -> dict[int, set[int]]:
        """Return each job's processes. A session is a job's by its id, its mark or its parent."""
        sessions: dict[int, list[int]] = defaultdict(list)
        for pid in sorted(pids):
            with suppress(OSError):
                sessions[os.getsid(pid)].append(pid)
        sessions.pop(os.getsid(0), None)
        marks = {job.mark.value: session for session, job in jobs.items()}
        owners = {session: session for session in jobs}
        found: dict[int, set[int]] = defaultdict(set)
        for session, members in sessions.items():  # Parents come first, unless the ids have wrapped.
            if session not in owners:
                with suppress(OSError, psutil.Error):
                    first = psutil.Process(members[0])
                    owner = marks.get(mark_of(first, self._mark.name))
                    if owner := owner or owners.get(os.getsid(first.ppid())):
                        owners[session] = owner
            if session in owners:
                found[owners[session]].update(members)
        return found


def _without_orphaned_zombies(members: set[int]) -> int:
    """Count `members`. In a container whose first process reaps nothing, ended orphans stay for ever."""
    count = len(members)
    for pid in members:
        with suppress(psutil.Error):  # One that has gone by now still counts: a fork loop's are short-lived.
            process = psutil.Process(pid)
            count -= process.status() == psutil.STATUS_ZOMBIE and process.ppid() not in members
    return count
