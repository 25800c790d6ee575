import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from coordinator.drafting.drafter import Drafter
from coordinator.refusal import Reason, Refusal, State
from coordinator.settings import Settings
from lanes import pause
from lanes.hosts.catalog import HOST_NAMES
from tests.support.mock_model import Reply
from tests.support.project import PATIENCE, SLUG, eventually
from tests.support.real_hosts import model_fixture  # noqa: F401

PLAN = f"docs/initiatives/{SLUG}.toml"
TASK = {"id": "a", "goal": "Do it.", "scope": ["a.txt"], "checks": [{"run": 'touch "$FLAGS/checked"'}]}
GOOD = json.dumps({"title": "Work", "tasks": [TASK], "notes": ["I took blue."]})
BAD = json.dumps({"title": "Work", "tasks": [TASK | {"blocked_by": ["ghost"], "scope": ["**"]}]})


@pytest.fixture(autouse=True)
def own_temporary_folder(project, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", project.env["TMPDIR"])
    project.write({"good": GOOD, "bad": BAD}, project.flags)


def draft(project, script=None, request="Make it blue.", *, tries=3, env=None, **flags):
    flags = Settings(host_command=project.shell(script), **flags) if script else Settings(**flags)
    return Drafter(SLUG, flags, project.root, env or project.env, tries=tries, say=print).plan(request)


def assert_tidy(project, *new_files):
    assert project.git("status", "--porcelain", "-uall").splitlines() == [f"?? {name}" for name in new_files]
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert project.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    eventually(lambda: not project.processes(), "its processes to end")


@pytest.mark.extended
def test_faults_go_back_and_the_valid_plan_is_written_and_not_run(project):
    agent = """cat > "$FLAGS/prompt-$LANEWAY_ATTEMPT"; test -f README.md || exit 1; touch litter
        if [ "$LANEWAY_ATTEMPT" = 1 ]; then cat "$FLAGS/bad"; else cat "$FLAGS/good"; fi"""
    project.configure(host_command=agent, setup='touch "$FLAGS/set-up"', guard_checks=["make lint"])
    request = "Make it blue: {{ 7 * 6 }} $(touch $FLAGS/injected)"
    ran = project.laneway("draft", "-", "--json", stdin=request, cwd=project.root)
    assert (ran.status, ran.json["tries"], ran.json["notes"]) == (0, 2, ["I took blue."])
    assert ran.json["path"] == str(project.root / PLAN)
    first, second = ((project.flags / f"prompt-{number}").read_text() for number in (1, 2))
    assert all(text in first for text in (request, "## Scopes", "make lint"))
    assert second.startswith(first)
    assert all(text in second.removeprefix(first) for text in (BAD, "'ghost'", "'**' is too wide"))
    assert {path.name for path in project.flags.iterdir()} == {"good", "bad", "prompt-1", "prompt-2"}
    assert [child["task_id"] for child in project.laneway("plan", "--json").json["children"]] == ["a"]
    assert_tidy(project, PLAN, "laneway.toml")
    assert list(Path(project.env["TMPDIR"]).iterdir()) == []


def test_it_gives_up_after_its_tries_and_keeps_the_logs(project):
    with pytest.raises(Refusal, match="ghost") as raised:
        draft(project, '[ "$LANEWAY_ATTEMPT" = 2 ] || exit 1; cat "$FLAGS/bad"', tries=2)
    assert (raised.value.reason, raised.value.state) == (Reason.PLAN_INVALID, State.FAILED)
    desk = Path(raised.value.recovery_action.split()[-1])
    assert sorted(path.name for path in desk.glob("*.log")) == ["try-1-1.log", "try-2-1.log"]
    assert_tidy(project)


def test_a_rate_limit_costs_no_try_until_the_wait_is_over(project, monkeypatch):
    monkeypatch.setattr(pause, "FIRST_SECONDS", 0.01)
    with pytest.raises(Refusal, match="still unavailable") as raised:
        draft(project, "exit 75", max_wait=0.03)
    assert (raised.value.reason, raised.value.state) == (Reason.HOST_UNAVAILABLE, State.NEEDS_HUMAN)
    assert "laneway run" not in raised.value.recovery_action
    assert draft(project, 'raised once || { raise once; exit 75; }; cat "$FLAGS/good"', tries=1).tries == 1


def test_what_would_be_in_vain_is_refused_before_an_agent_starts(project):
    for request in (" \n", "x" * 70_000):
        with pytest.raises(Refusal, match="The request"):
            draft(project, "raise started", request)
    with pytest.raises(Refusal, match="No host is set"):
        draft(project)
    project.write({"docs/initiatives/Work.md": "Mine."})
    with pytest.raises(Refusal, match=r"Work\.md exists"):
        draft(project, "raise started")
    assert not (project.flags / "started").exists()


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_draft(project):
    mine = project.root / PLAN
    project.configure(writable=["docs"])  # The agent stands in for the person.
    with pytest.raises(Refusal, match="never overwritten") as raised:
        draft(project, f'mkdir -p {mine.parent}; echo mine > {mine}; cat "$FLAGS/good"')
    assert mine.read_text() == "mine\n"
    [kept] = Path(project.env["TMPDIR"]).glob("*/work.toml")
    assert str(kept) in raised.value.recovery_action


def test_a_signal_leaves_no_agent_and_no_checkout(project):
    argv = ["laneway", "draft", SLUG, "x", "--host-command", project.shell("raise reading; wait_for never")]
    with subprocess.Popen(argv, cwd=project.root, env=project.env) as drafting:
        project.wait_for("reading")
        drafting.send_signal(signal.SIGTERM)
        assert drafting.wait(PATIENCE) == 130
    assert_tidy(project)


@pytest.mark.extended
def test_a_failed_login_stops_it(project, model):
    model.script = lambda request: Reply(status=401)
    with pytest.raises(Refusal) as raised:
        draft(project, host="claude-code", env=dict(os.environ))
    assert raised.value.reason is Reason.HOST_UNAVAILABLE


@pytest.mark.extended
@pytest.mark.parametrize("host", HOST_NAMES)
@pytest.mark.sample(extended=1)
def test_a_real_program_corrects_its_draft(project, model, host):
    def answer(request):
        check = {"run": "test -f a.txt", "assertion": "", "timeout": None}
        blockers = [] if "was rejected" in request.prompt else ["ghost"]
        task = TASK | {"checks": [check], "blocked_by": blockers, "supersedes": [], "risk": "routine"}
        return Reply(
            json.dumps(
                {
                    "title": "Work",
                    "tasks": [task | {"prove": True, "for_each": [], "matching": None}],
                    "notes": [],
                }
            )
        )

    model.script = answer
    assert draft(project, host=host, env=dict(os.environ)).tries == 2
    assert_tidy(project, PLAN)
