import json
import subprocess
import tracemalloc

import pytest

from coordinator.views.terminal.logs import Log, LogReader
from tests.support.project import PATIENCE, eventually

SAID = json.dumps({"type": "assistant", "message": {"content": [{"type": "text", "text": "I will look."}]}})


@pytest.mark.preloaded
@pytest.mark.extended
def test_logs_show_a_childs_output_in_order_and_no_other_childs(project):
    agent = f"echo '{SAID}'; printf 'try %s \\033[2J\\377\\n' $LANEWAY_ATTEMPT; echo $LANEWAY_ATTEMPT > a.txt"
    project.add("a", agent, checks=["echo checking; grep -q 2 a.txt"], risk="material")
    project.add("a-b", checks=["echo the neighbour"], blocked_by=["a"])
    project.configure(setup="echo installing", review_angles=[], audit="tree")
    assert project.run("--reviewer-command", "echo '{\"findings\": []}'").status == 0
    check = "`echo checking; grep -q 2 a.txt`"
    assert project.laneway("logs", "a").stdout.splitlines() == [
        *("==> attempt 0: setup", "installing"),
        *("==> attempt 1: executor", "I will look.", "try 1 \ufffd"),
        *(f"==> attempt 1: {check} failed", "checking"),
        *("==> attempt 2: executor", "I will look.", "try 2 \ufffd"),
        *(f"==> attempt 2: {check} passed", "checking"),
        *("==> attempt 2: review-claimed-intent-1", '{"findings": []}'),
        *(f"==> queue: {check} passed on {project.git('rev-parse', 'imm-batch/work^')[:12]}", "checking"),
    ]
    found = project.laneway("logs", "a", "--json").json["logs"]
    assert [(log["kind"], log["attempt"], log["text"]) for log in found[-3:]] == [
        ("check", 2, "checking\n"),
        ("review", 2, '{"findings": []}\n'),
        ("guard", None, "checking\n"),
    ]
    unknown = project.laneway("logs", "a-c")
    assert unknown.status == 2 and "Did you mean a-b?" in unknown.stderr


@pytest.mark.extended
def test_a_follower_and_a_watcher_of_events_keep_up_and_end_by_themselves(project):
    project.configure(audit="tree")  # So that the guard runs the check too.
    project.add("a", "echo first; printf sec; raise working; wait_for go; echo ond; touch a.txt")
    runner = project.spawn()
    project.wait_for("working")
    logs, events = project.folder / "logs", project.folder / "events"
    with logs.open("w") as log_file, events.open("w") as event_file:
        followers = [
            subprocess.Popen(["laneway", *argv], cwd=project.root, env=project.env, stdout=file)
            for argv, file in (
                (["logs", "work", "a", "-f"], log_file),
                (["status", "work", "--watch", "--events"], event_file),
            )
        ]
    eventually(lambda: "first" in logs.read_text() and '"agent"' in events.read_text())
    project.raise_flag("go")
    assert [process.wait(PATIENCE) for process in (runner, *followers)] == [0, 0, 0]
    assert logs.read_text().splitlines()[:3] == ["==> attempt 1: executor", "first", "second"]
    assert "==> queue: " in logs.read_text()
    lines = [json.loads(line) for line in events.read_text().splitlines()]
    assert (lines[0]["event"], lines[-1]["event"], lines[-1]["state"]) == (
        "batch_opened",
        "run_ended",
        "completed",
    )
    assert events.read_text() == project.laneway("status", "--events").stdout


@pytest.mark.extended
def test_a_reader_of_events_that_leaves_does_not_end_the_batch(project):
    project.add("a", "wait_for left; touch a.txt")
    argv = [each for each in project.run_argv("--events") if each != "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, cwd=project.root, env=project.env, **pipes) as runner:
        first = next(line for line in runner.stdout if line.startswith(b"{"))
        assert json.loads(first)["event"] == "batch_opened"
        runner.stdout.close()
        project.raise_flag("left")
        assert runner.wait(PATIENCE) == 0
    assert project.landed() == ["a"]
    assert project.run("--events").ending == (2, "settings_invalid")


def test_a_log_that_is_one_huge_line_is_not_held_whole(tmp_path):
    (path := tmp_path / "check-1.log").write_bytes(b"x" * 30_000_000)
    tracemalloc.start()
    try:
        length = sum(map(len, LogReader().lines(Log("check", 1, path))))
        assert (length, tracemalloc.get_traced_memory()[1] < 15_000_000) == (30_000_000, True)
    finally:
        tracemalloc.stop()
