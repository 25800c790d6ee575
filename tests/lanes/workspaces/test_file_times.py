"""The pool's tests show that `revert` leaves nothing of a check. These show where it gives up."""

import os

from lanes.workspaces.file_times import FileTimes, Trace
from tests.support.worktrees import Bench


def taken(bench, limit=100):
    file_times = FileTimes(bench.worktree, limit)
    file_times.take()
    return file_times


def test_a_lock_that_a_person_puts_on_the_worktree_stays(project):
    bench = Bench(project)
    file_times = taken(bench)
    project.git("worktree", "lock", "--reason", "mine", bench.path)
    assert (file_times.revert(), bench.worktree.lock_reason) == (Trace.LEFT, "mine")


def test_at_any_limit_it_either_reverts_or_says_that_it_did_not(project):
    bench, outcomes = Bench(project), set()
    project.write({"folder/inner/file": ""}, bench.path)
    litter = [bench.path / name for name in ("new", "folder/new", "folder/inner/new")]
    for limit in range(30):
        file_times = taken(bench, limit)
        for path in litter:
            path.touch()
        outcomes.add((file_times.revert(), any(path.exists() for path in litter)))
        for path in litter:
            path.unlink(missing_ok=True)
    assert outcomes == {(Trace.LEFT, True), (Trace.REMOVED, False)}


def test_it_is_not_trusted_where_the_clock_of_the_disk_stands_still(project, monkeypatch):
    bench = Bench(project)
    monkeypatch.setattr(os, "utime", lambda path: None)
    assert taken(bench).revert() is Trace.LEFT
