"""Exit statuses, refusals and advice stay true in odd surroundings."""

import os
import subprocess

import pytest

from tests.support.project import SLUG

pytestmark = pytest.mark.preloaded


@pytest.mark.parametrize(
    "lanes_dir", ["~no-such-user/lanes", pytest.param("../loop/lanes", marks=pytest.mark.extended)]
)
def test_a_lanes_folder_that_cannot_exist_is_refused_before_anything_is_written(project, lanes_dir):
    project.add("a")
    (project.folder / "loop").symlink_to("loop")

    ran = project.run("--lanes-dir", lanes_dir)

    assert ran.ending == (2, "settings_invalid")
    assert lanes_dir.removeprefix("..") in ran.json["detail"]
    assert not project.state.exists()


def test_a_deleted_current_folder_is_named_as_the_cause(project):
    project.add("a")

    ran = project.call("sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "-", *project.run_argv())

    assert ran.ending == (2, "repository_unsupported")
    assert "current folder has been deleted" in ran.json["detail"]


def test_a_batch_completes_though_the_folder_that_it_was_started_in_goes(project):
    (desk := project.root / "desk").mkdir()
    project.add("a", agent=f"rmdir {desk}; echo a > a.txt")

    ran = project.call(*(each for each in project.run_argv("--no-confine") if each != "--json"), cwd=desk)

    assert ran.status == 0
    assert f"{SLUG}: completed" in ran.stdout


@pytest.mark.extended
def test_streams_that_nobody_reads_change_no_exit_status(project):
    project.add("a")
    argv = [each for each in project.run_argv() if each != "--json"]

    assert project.call("sh", "-c", 'exec "$@" <&- >&- 2>&-', "-", *argv).status == 0
    assert project.landed() == ["a"]

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        for command, status in (("audit verify", 0), ("plan", 0), ("report", 0), ("retry --json", 2)):
            argv = ["laneway", *command.split(), SLUG]
            done = subprocess.run(
                argv, cwd=project.root, env=project.env, stdout=pipe, stderr=subprocess.PIPE
            )
            assert (done.returncode, b"Error" in done.stderr) == (status, False), command


def test_advice_after_a_system_error_fits_the_command(project):
    project.write({"docs": "A file, where the plans' folder belongs.\n"})

    ran = project.call("laneway", "init", "--json")

    assert ran.json["reason"] == "io_error"
    assert "laneway run" not in ran.json["recovery_action"]


@pytest.mark.extended
def test_a_conflict_without_markers_reaches_the_executor_of_a_child_that_only_lacked_a_review(project):
    project.commit({"logo.bin": b"\0base"})
    task = {"scope": ["logo.bin"], "checks": ["true"]}
    redraw = r"""v=a; grep -q '## Conflicts' && v=both; printf "\0$v" > logo.bin"""
    project.add("a", agent=redraw, risk="material", **task)
    project.add("b", agent=r"printf '\0other' > logo.bin", **task)
    assert project.run("--reviewer-command", "false").outcomes == {"a": "review_incomplete", "b": "committed"}
    project.laneway("retry", "a")

    assert project.run("--reviewer-command", """echo '{"findings": []}'""").ending == (0, None)
    assert project.read("logo.bin") == "\0both"


@pytest.mark.extended
def test_a_task_that_returns_to_the_plan_keeps_its_files_though_a_spare_lane_is_there(project):
    project.configure(reuse_lanes=True, qa_failure_limit=1)
    project.add("a", agent="echo half > a.txt; false")
    project.add("b")
    assert project.run().outcomes == {"a": "host_failed", "b": "committed"}
    del project.tasks["a"]
    project.save_plan()
    assert project.run().status == 0

    project.add("a", agent="echo whole >> a.txt", goal="Finish a.txt.")

    assert project.run().outcomes == {"a": "committed", "b": "committed"}
    assert project.read("a.txt") == "half\nwhole"


def test_a_check_whose_folder_is_missing_names_it_plainly(project):
    project.add("a", checks=[{"run": "true", "cwd": "nowhere"}])

    assert project.run("--qa-failure-limit", "1")["a"]["detail"].endswith("/nowhere'")


@pytest.mark.extended
def test_no_new_task_is_advised_for_a_broken_guard_check_since_none_would_start(project):
    project.configure(guard_checks=["test ! -e litter"])
    project.add("a")
    assert project.run().status == 0
    project.commit_to_batch({"litter": ""})

    ran = project.run()

    assert ran.ending == (3, "final_check_failed")
    assert "Or correct guard_checks" in ran.json["recovery_action"]
