"""A job with too many processes is ended. Each forker here starts a fixed number of sleeping children."""

import os
import resource
import secrets
import shlex
import sys

import psutil
import pytest
import trio

from lanes.processes import process_limit
from lanes.processes.supervisor import Job, open_supervisor

LIMIT = 12
FORKER = """
import os, subprocess, sys, time
count, how, seconds = sys.argv[1:]
for _ in range(int(count)):
    if how == "unreaped":
        os.fork() or os._exit(0)
        continue
    env = {"PATH": os.defpath} if how == "unmarked" else None
    print(subprocess.Popen(["sleep", "60"], start_new_session=how != "plain", env=env).pid, flush=True)
time.sleep(float(seconds))
"""
WITH_A_LOW_LIMIT = f"""
from coordinator.cli.main import start_unattended_batch
from lanes.processes import process_limit
process_limit.MAX_PROCESSES = {LIMIT}
start_unattended_batch()
"""


def forker(count, how="plain", seconds=60):
    return [sys.executable, "-ISc", FORKER, str(count), how, str(seconds)]


@pytest.fixture
async def run(tmp_path, monkeypatch):
    monkeypatch.setattr(process_limit, "MAX_PROCESSES", LIMIT)
    async with open_supervisor(secrets.token_hex(6)) as supervisor:
        yield lambda argv: supervisor.run(
            Job(argv, tmp_path, os.environ, tmp_path / secrets.token_hex(4), 30)
        )


@pytest.mark.parametrize("how", ["plain", "in new sessions", "unmarked", "unreaped"])
async def test_a_job_past_the_limit_is_ended_with_all_its_processes(run, how):
    ended = await run(forker(LIMIT + 1, how))
    assert (ended.status, str(ended)) == (None, f"was ended: it had more than {LIMIT} processes at once")
    children = set(map(int, ended.tail.split()))
    assert {p.info["status"] for p in psutil.process_iter(["status"]) if p.pid in children} <= {"zombie"}


async def test_jobs_that_pass_the_limit_only_together_are_left_alone(run):
    statuses = []

    async def note(argv):
        statuses.append((await run(argv)).status)

    async with trio.open_nursery() as nursery:
        for how in ("plain", "in new sessions"):
            nursery.start_soon(note, forker(LIMIT - 1, how, seconds=1))
        nursery.start_soon(note, forker(2 * LIMIT))
    assert sorted(statuses, key=str) == [0, 0, None]


async def test_processes_that_have_ended_do_not_count(run):
    script = f"for _ in $(seq {3 * LIMIT}); do (true &); sleep 0.01; done; sleep 0.3"
    assert (await run(["sh", "-c", script])).status == 0


@pytest.mark.parametrize(
    ("per_user", "line", "file", "expected"),
    [
        (resource.RLIM_INFINITY, "0::/a/b", "elsewhere", process_limit.MAX_PROCESSES),
        (700, "0::/a/b", "elsewhere", 350),
        (700, "0::/a/b", "a", 256),
        (700, "8:pids:/a/b", "pids/a/b", 256),
    ],
)
def test_the_limit_leaves_half_of_what_the_system_allows(
    tmp_path, monkeypatch, per_user, line, file, expected
):
    for folder, limit in {"a/b": "max", file: "512"}.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "pids.max").write_text(f"{limit}\n")
    (tmp_path / "own").write_text(f"{line}\n")
    monkeypatch.setattr(process_limit, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(process_limit, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (per_user, resource.RLIM_INFINITY))
    assert process_limit.process_limit() == expected


@pytest.mark.extended
def test_the_task_fails_and_the_batch_goes_on(project):
    forks = shlex.join(forker(2 * LIMIT))
    project.add("check", checks=[forks])
    project.add("agent", forks)
    project.add("setup", "touch setup.txt")
    project.add("sound")
    project.configure(qa_failure_limit=1, repair_rounds=0, setup=f"test ! -e setup.txt || {forks}")
    ran = project.call(sys.executable, "-c", WITH_A_LOW_LIMIT, *project.run_argv()[1:])
    assert (ran.status, project.landed()) == (3, ["sound"])
    details = [child["detail"] or "" for child in ran.json["children"]]
    assert [f"more than {LIMIT} processes" in detail for detail in details] == [True, True, True, False]
