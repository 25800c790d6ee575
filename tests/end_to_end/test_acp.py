"""A scripted ACP agent behind the commands."""

import json
import sys
import tomllib

import pytest

from coordinator.actions.doctor import Health, diagnose
from coordinator.settings import Settings
from coordinator.starter.first_files import write_first_files
from tests.support import acp_agent

pytestmark = pytest.mark.preloaded


def use(project, turn, **settings):
    command = [sys.executable, "-IS", acp_agent.__file__, turn]
    project.configure(host="acp", host_args=command, review_angles=[], **settings)


def test_it_edits_and_reviews(project):
    review = json.dumps({"findings": []})
    use(
        project,
        f"say({review!r}) if '# Review' in prompts[0] else (tool(), open('a.txt', 'w'), say('Done.'))",
    )
    project.add("a", risk="material")
    assert (project.run(scripted=False).ending, project.landed()) == ((0, None), ["a"])
    assert "> execute: make\n    made\nDone." in project.laneway("logs", "a").stdout


def test_it_drafts(project):
    check = {"run": "test -f a.txt", "assertion": "", "timeout": None}
    task = {"id": "a", "goal": "Write a.txt.", "scope": ["a.txt"], "checks": [check]}
    use(project, f"say({json.dumps({'title': 'Work', 'tasks': [task], 'notes': []})!r})")
    ran = project.laneway("draft", "Write a file.", "--json")
    assert (ran.status, ran.json.get("tries")) == (0, 1), ran.json


def test_doctor_and_init_find_a_known_agent(project, tmp_path):
    (program := tmp_path / "installed" / "qwen").parent.mkdir()
    program.write_text("#!/bin/sh\necho 0.24.4\n")
    program.chmod(0o755)
    env = project.env | {"PATH": f"{program.parent}:{project.env['PATH']}"}

    def host():
        return next(each for each in diagnose(Settings(), project.root, env) if each.topic == "host")

    assert 'host = "acp" and host_args = ["qwen", "--acp"]' in host().remedy
    write_first_files(project.root, env)
    assert tomllib.loads((project.root / "laneway.toml").read_text())["host_args"] == ["qwen", "--acp"]
    assert (host().health, "0.24.4" in host().detail) == (Health.OK, True)
