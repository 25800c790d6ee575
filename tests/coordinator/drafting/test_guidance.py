import json
import os
import re
import secrets
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from coordinator.cli import main
from coordinator.cli.skill import skill
from coordinator.drafting.answer import read_answer
from coordinator.drafting.guidance import draft_prompt, skill_text
from coordinator.input_faults import Faults
from coordinator.readers.toml_plan import read_toml_plan
from coordinator.settings import Settings
from kernel.policy import Policy
from lanes.hosts.catalog import HOST_NAMES, open_host
from lanes.hosts.protocol import Assignment, HostChoice
from lanes.processes.supervisor import open_supervisor
from tests.support.mock_model import Reply
from tests.support.real_hosts import model_fixture  # noqa: F401

HEADER = yaml.safe_load(skill_text().split("---\n")[1])


def example(language, text):
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


def install(where):
    result = CliRunner().invoke(skill, ["--install", where], catch_exceptions=False)
    return result.output.splitlines()


def test_the_skill_has_the_header_that_agents_want():
    assert (list(HEADER), HEADER["name"]) == (["name", "description"], "laneway")
    assert len(HEADER["description"]) <= 1024


def test_the_skill_names_only_commands_that_exist():
    assert set(re.findall(r"`laneway ([a-z]+)", skill_text())) <= set().union(*main._LANEWAY.values())


def test_the_examples_are_valid(tmp_path):
    (tmp_path / "plan.toml").write_text(example("toml", skill_text()))
    faults = Faults()
    assert len(read_toml_plan(tmp_path, "plan.toml", "plan", faults).tasks) == 2
    assert not faults
    answer = example("json", draft_prompt("Anything.", Settings(), (), None))
    assert read_answer(answer, tmp_path / "draft.toml", Policy()).plan.tasks[0].id == "short-name"


def test_the_drafter_gets_only_the_advice_that_fits_the_settings():
    loose = Settings(grow_into=("lib/core/",), max_growth=7, overlap="merge", union_paths=("NEWS",))
    on, off = (draft_prompt("Anything.", each, (), None) for each in (loose, Settings()))
    for advice in ("add nothing just in case", "git merges their changes"):
        assert advice in on and advice not in off and advice in skill_text()
    for advice in ("Leave nothing out", "already take turns"):
        assert advice in off and advice not in on and advice in skill_text()
    assert all(setting in on for setting in ("lib/core/", "up to 7 files", "NEWS"))


def test_installing_overwrites_nothing(project, monkeypatch):
    monkeypatch.chdir(project.root)
    claude, others = (project.root / name / "skills/laneway/SKILL.md" for name in (".claude", ".agents"))
    assert install("project") == [f"Wrote {claude}", f"Wrote {others}"]
    assert others.read_text() == CliRunner().invoke(skill).output
    claude.write_text("Mine.")
    kept, same = install("project")
    assert (kept.split()[0], same, claude.read_text()) == ("Kept", f"{others} is up to date.", "Mine.")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(project.folder / "claude"))
    assert install("user") == [
        f"Wrote {folder}/skills/laneway/SKILL.md"
        for folder in (project.folder / "claude", Path.home() / ".agents")
    ]


@pytest.mark.extended
@pytest.mark.parametrize("name", HOST_NAMES)
async def test_a_real_program_offers_the_installed_skill_to_its_model(project, model, name):
    install("user")
    model.script = lambda request: Reply()
    prompt, env = project.root / "README.md", dict(os.environ)
    assignment = Assignment(prompt, project.root, env, project.folder / "log", 120, print)
    async with open_supervisor(secrets.token_hex(6)) as supervisor:
        await open_host(HostChoice(name), env).execute(supervisor, assignment)
    assert re.search("- laneway: |<name>laneway<", json.dumps([request.body for request in model.requests]))
