"""Bad input gets one refusal with its cause and the next step, and nothing is written."""

import shutil

import pytest

from coordinator.api import Refusal, Settings, run_batch
from tests.support.project import BRANCH, SLUG

REPORT_KEYS = {
    *("batch_id", "initiative", "state", "reason", "detail", "recovery_action", "branch", "base_head"),
    *("head", "plan_digest", "children", "releasable_lanes", "handoffs", "cost_usd", "paused_until"),
    *("confinement", "warnings", "agents", "base_ref", "behind", "run_ahead"),
}


def everything_in(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def no_repository(project):
    shutil.rmtree(project.root / ".git")


def no_commit(project):
    no_repository(project)
    project.git("init", "--quiet")


@pytest.mark.parametrize(
    ("prepare", "options", "reason", "named"),
    [
        (no_repository, {}, "repository_unsupported", "not in a work tree"),
        (no_commit, {}, "repository_unsupported", "no commit"),
        (lambda p: p.add("b", blocked_by=["ghost"]), {}, "plan_invalid", "ghost"),
        (lambda p: p.configure(max_paralel=2), {}, "settings_invalid", "max_paralel"),
        (lambda p: p.add("b", risk="material"), {}, "settings_invalid", "No reviewer"),
        (lambda p: p.add("b", model="big"), {}, "settings_invalid", "Task b"),
        (lambda p: p.write({"README.md": "edited"}), {}, "dirty_tree", "README.md"),
        (lambda p: p.git("branch", BRANCH), {}, "branch_exists", BRANCH),
        (lambda p: p.git("branch", "imm-lane"), {}, "branch_exists", "imm-lane"),
        (None, {"host_command": None}, "settings_invalid", "No host"),
        (None, {"host_command": None, "host": "hal"}, "settings_invalid", "hal"),
        (None, {"host_command": None, "host": "codex"}, "host_unavailable", "codex"),
        (None, {"lanes_dir": "lanes"}, "settings_invalid", "inside the repository"),
        (None, {"lanes_dir": "../library.sh/lanes"}, "settings_invalid", "cannot be made"),
        (None, {"yes": False}, "not_authorized", "Nobody"),
        (None, {"approve_digest": "sha256:0"}, "not_authorized", "digest"),
        (None, {"approve_head": "0" * 40}, "not_authorized", "HEAD has moved"),
    ],
)
async def test_a_refused_run_writes_nothing(project, monkeypatch, prepare, options, reason, named):
    (programs := project.folder / "bin").mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(programs))  # No agent program of this machine's can be found.
    project.add("a")
    if prepare:
        prepare(project)
    options = {"host_command": "true", "lanes_dir": str(project.lanes), "yes": True} | options
    settings = {key: options.pop(key) for key in options.keys() & Settings.model_fields.keys()}
    before = everything_in(project.folder)

    with pytest.raises(Refusal) as refused:
        await run_batch(
            SLUG, Settings(**{k: v for k, v in settings.items() if v}), cwd=project.root, **options
        )

    assert (refused.value.state, refused.value.reason) == ("rejected", reason)
    assert named in refused.value.detail
    assert refused.value.recovery_action
    assert everything_in(project.folder) == before


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--max-parallel", "many"], "many"),
        (["--max-parallel", "0"], "--max-parallel"),
        (["--what"], "--what"),
    ],
)
@pytest.mark.preloaded
def test_a_bad_flag_is_a_whole_json_report_too(project, flags, named):
    project.add("a")
    ran = project.run(*flags)
    assert (ran.ending, ran.json["state"]) == ((2, "settings_invalid"), "rejected")
    assert ran.json.keys() == REPORT_KEYS
    assert named in ran.json["detail"]


@pytest.mark.preloaded
def test_a_digest_authorizes_one_plan_with_its_commands(project):
    project.add("a")
    digest = project.laneway("plan", "--json", "--host-command", project.host_command).json["plan_digest"]

    assert project.run("--approve-digest", digest, "--setup", "true", yes=False).ending == (
        2,
        "not_authorized",
    )
    ran = project.run("--approve-digest", digest, "--max-parallel", 2, yes=False)

    assert (ran.ending, ran.json["plan_digest"]) == ((0, None), digest)
    assert ran.json.keys() == REPORT_KEYS


@pytest.mark.parametrize("name", ["TERM", pytest.param("HUP", marks=pytest.mark.extended)])
def test_a_signal_before_the_batch_opens_is_an_interruption(project, name):
    project.add("a")
    (programs := project.folder / "bin").mkdir()
    (programs / "git").write_text(f'#!/bin/sh\nkill -{name} $PPID\nexec {shutil.which("git")} "$@"\n')
    (programs / "git").chmod(0o755)
    project.env["PATH"] = f"{programs}:{project.env['PATH']}"

    ran = project.call("env", "--default-signal", *project.run_argv())

    assert (ran.status, ran.json["state"]) == (130, "interrupted")
    assert not project.state.exists()
