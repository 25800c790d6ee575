"""Finding and ending processes by a mark in their environment.

Agent CLIs start their tools in new sessions, and daemons leave their parents, so neither a process group
nor a walk of children finds them all. What they do keep is the environment.
"""

import contextlib
import os
import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

GRACE_SECONDS = 3.0
_LAST_PID = Path("/proc/sys/kernel/ns_last_pid")
_FEW_PIDS = 300
_BUSY = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


@dataclass(frozen=True)
class Mark:
    """`name` is the batch's, and `value` a path, `/run/job/`. A mark covers those beneath it."""

    name: str
    value: str = "/"

    def below(self, step: str) -> "Mark":
        return Mark(self.name, f"{self.value}{step}/")

    @property
    def environment(self) -> dict[str, str]:
        return {self.name: self.value}


def batch_mark(key: str) -> Mark:
    """Covers the processes of every run of one batch. `key` is letters and digits."""
    return Mark(f"LANEWAY_MARK_{key.upper()}")


def end_marked(
    mark: Mark, *, sessions: Iterable[int] = (), since: int | None = None, at_once: bool = False
) -> None:
    """End the sessions of all processes that have `mark`: TERM, and KILL after a grace period.

    `sessions` are ended as well. Processes that are older than the process `since` are skipped.
    `at_once` leaves out TERM and the grace period.
    """
    known_sessions = set(sessions)
    warned: set[psutil.Process] = set()
    pause, waited, looked = 0.001, GRACE_SECONDS if at_once else 0.0, time.monotonic()
    # A process that is stuck in the kernel outlasts even KILL, and must not hang the batch.
    while (processes := find_marked(mark, known_sessions, since)) and waited < 2 * GRACE_SECONDS:
        # What a process starts while it cleans up gets its TERM only once that process is gone.
        is_cleaning_up = not warned.isdisjoint(processes)
        for process in processes:
            with contextlib.suppress(psutil.Error):
                if waited >= GRACE_SECONDS:
                    _kill_with_group(process, known_sessions)
                elif not is_cleaning_up:
                    warned.add(process)
                    process.terminate()
                    process.send_signal(signal.SIGCONT)
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
        # Capped, or a Ctrl-Z in between would use up the time before KILL was ever sent.
        waited, looked = waited + min(time.monotonic() - looked, GRACE_SECONDS / 2), time.monotonic()


def _kill_with_group(process: psutil.Process, sessions: set[int]) -> None:
    """A signal to a group also reaches what its members have forked since they were listed."""
    with contextlib.suppress(OSError):
        group = os.getpgid(process.pid)
        if os.getsid(process.pid) in sessions:
            os.killpg(group, signal.SIGKILL)
    process.kill()


def find_marked(
    mark: Mark, sessions: set[int], since: int | None = None, *, ignoring: Iterable[int] = ()
) -> list[psutil.Process]:
    """Adds the sessions of marked processes to `sessions`, and returns every live member of those."""
    own_session = os.getsid(0)
    members: dict[int, int] = {}
    seen = set(ignoring)
    # Between the listing and the look at it, a process may fork and exit. Its child is in the next listing.
    for _ in range(4):
        vanished = False
        for pid in sorted(set(_pids(since)) - seen):
            seen.add(pid)
            try:
                members[pid] = os.getsid(pid)
                if members[pid] not in sessions and members[pid] != own_session and _has_mark(pid, mark):
                    sessions.add(members[pid])
            except (ProcessLookupError, psutil.NoSuchProcess):
                vanished = True
            except (OSError, psutil.AccessDenied):  # On macOS, psutil may pass on an error with no number.
                continue
        if not vanished:
            break
    _add_descendants(sessions, {pid: session for pid, session in members.items() if session != own_session})
    found = []
    for pid in (pid for pid, session in members.items() if session in sessions):
        with contextlib.suppress(psutil.Error):
            # An id may be a thread's, whose process is not to be signalled twice.
            if psutil.pid_exists(pid) and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _pids(since: int | None) -> Iterable[int]:
    """Linux hands out ids in order. So after a short job a few may be new, and the rest need no listing."""
    with contextlib.suppress(OSError):
        if since is not None and since <= (last := int(_LAST_PID.read_bytes())):
            is_few = last - since < _FEW_PIDS
            return range(since, last + 1) if is_few else [pid for pid in psutil.pids() if pid >= since]
    return psutil.pids()


def _add_descendants(sessions: set[int], members: dict[int, int]) -> None:
    """A child that left both its session and its environment is still known by its parent."""
    if sessions.isdisjoint(members.values()):
        return
    parents: dict[int, int | None] = {}
    for leader in set(members.values()) - sessions:
        with contextlib.suppress(psutil.Error):
            parents[leader] = members.get(psutil.Process(leader).ppid())
    while more := {session for session, parent in parents.items() if parent in sessions} - sessions:
        sessions |= more


def _has_mark(pid: int, mark: Mark) -> bool:
    # After each job, its neighbours are looked at. This rules them out at a fifth of psutil's cost.
    with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb", buffering=0) as file:  # noqa: PTH123
        if (block := file.read()) and os.fsencode(f"{mark.name}={mark.value}") not in block:
            return False
    return mark_of(psutil.Process(pid), mark.name).startswith(mark.value)


def mark_of(process: psutil.Process, name: str) -> str:
    """Return the value of the mark `name`, or "" if the process has none or hides its environment."""
    environment = _environment_of(process)
    # In the middle of an exec, a process shows no environment. On macOS, hundreds never show one, and all
    # of them count as running.
    if environment == {} and not psutil.MACOS and process.status() in _BUSY:
        time.sleep(0.002)
        environment = _environment_of(process)
    return (environment or {}).get(name, "")


def _environment_of(process: psutil.Process) -> dict[str, str] | None:
    try:
        return process.environ()
    except (psutil.AccessDenied, SystemError):  # On macOS, psutil 7.2.2 may raise the second for the first.
        return None
