import json
import subprocess
from contextlib import closing

import pytest

from coordinator.drafting.recipes import Recipe
from coordinator.refusal import Refusal
from kernel.policy import Policy
from lanes.git.location import locate
from lanes.git.repository import Repository
from tests.support.project import SLUG, Project

AGENTS = """Run `make 'old'` first.\r
Never run `make wipe`.\r
Ask before a release.\r
\r
## Immune-Brain Preferences\r
- Lane max parallel: 3\r
\r
## Layout\r
See lib/old.py.\r
"""
FILES = {
    "README.md": "It listens on port 80, always.\nPass --colour or --fast. Call api/v1.\n",
    "docs/-a b's.md": "It listens on port 80, always.\n",
    "CHANGELOG.md": "It listens on port 80, always.\n",
    "docs/adr/1.md": "We chose port 80.\n",
    "docs/rules.md": AGENTS,
    "docs/agents.md": "An agent listens on port 80, always.\n",
    "requirements.txt": "click\n",
    "server.py": "PORT = 8080\nROUTE = 'api/v1'\nFLAGS = ['--fast', '--colours']\n",
}
PORT = {
    "quote": "port 80,",
    "replacement": "port 8080,",
    "why": "It has moved.",
    "evidence_path": "server.py",
    "evidence": "PORT = 8080",
}


def gone(quote, name=None):
    return PORT | {"quote": quote, "evidence_path": None, "evidence": name or quote}


def reply(path, *claims, keep=()):
    return json.dumps({"files": [{"path": path, "claims": claims, "keep": keep}], "notes": []})


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    with closing(Project(tmp_path_factory.mktemp("recipes"))) as project:
        (project.root / "AGENTS.md").symlink_to("docs/rules.md")
        project.git("add", "AGENTS.md")
        project.commit(FILES)
        repository = Repository(locate(project.root, project.env), project.env)
        head = project.git("rev-parse", "HEAD")
        yield [Recipe(name, repository, head, Policy()) for name in ("stale-docs", "agent-docs")]


def passes(task, folder, text):
    """For each check, whether it passes once the task's file has `text`."""
    (file := folder / task.intent.scope[0]).parent.mkdir(exist_ok=True)
    file.write_bytes(text.encode())
    return [subprocess.run(each.command.argv, cwd=folder).returncode == 0 for each in task.intent.descriptors]


def test_each_recipe_has_its_own_files_and_none_has_a_record_of_the_past(recipes):
    assert [each.files for each in recipes] == [
        ["README.md", "docs/-a b's.md", "docs/agents.md"],
        ["docs/rules.md"],
    ]


def test_each_stale_file_gets_a_task_with_its_evidence_and_a_check_that_fails_today(recipes, tmp_path):
    files = [{"path": path, "claims": [PORT], "keep": []} for path in recipes[0].files]
    files[0]["claims"].append(gone("--colour"))
    draft = recipes[0].read_reply(json.dumps({"files": files, "notes": []}), tmp_path / "work.toml")
    assert [task.intent.scope for task in draft.plan.tasks] == [(path,) for path in recipes[0].files]
    for task in draft.plan.tasks:
        assert "server.py: PORT = 8080" in task.intent.goal
        texts = (FILES[task.intent.scope[0]], "", "It listens on port 8080, always.")
        assert [passes(task, tmp_path, text) for text in texts] == [[False], [False], [True]]


def test_a_task_cannot_lose_a_safety_rule_or_a_preference(recipes, tmp_path):
    answer = reply("docs/rules.md", gone("make 'old'"), gone("lib/old.py"), keep=["Ask before a release."])
    [task] = recipes[1].read_reply(answer, tmp_path / "work.toml").plan.tasks
    fixed = AGENTS.replace("old", "new")
    assert (passes(task, tmp_path, AGENTS), passes(task, tmp_path, fixed)) == ([False, True], [True, True])
    for text in ("Never ", "Ask before", "parallel: 3", "Immune-Brain"):
        assert passes(task, tmp_path, fixed.replace(text, "")) == [True, False]


@pytest.mark.parametrize(
    ("path", "claim", "fault"),
    [
        ("CHANGELOG.md", PORT, "not one of the listed files"),
        ("README.md", PORT | {"quote": "port 81"}, "is not in the file"),
        ("README.md", PORT | {"evidence": "Last changed in 2019"}, "is not in server.py"),
        ("README.md", gone("always", "Last changed in 2019"), "a name or a path that the quote has"),
        ("README.md", PORT | {"evidence_path": "docs/adr/1.md", "evidence": "We"}, "no file of the code"),
        ("README.md", gone("api/v1"), "is not gone; see server.py"),
        ("README.md", gone("--fast"), "is not gone; see server.py"),
        ("README.md", PORT | {"quote": "port 80"}, "could never pass"),
        ("docs/rules.md", gone("make wipe"), "must stay"),
        ("docs/rules.md", gone("max parallel: 3"), "must stay"),
    ],
)
def test_a_claim_without_evidence_or_against_what_stays_goes_back(recipes, tmp_path, path, claim, fault):
    with pytest.raises(Refusal, match=fault):
        recipes[path == "docs/rules.md"].read_reply(reply(path, claim), tmp_path / "work.toml")


@pytest.mark.extended
@pytest.mark.preloaded
def test_a_plan_is_written_only_if_something_is_stale(project):
    project.commit({name: FILES[name] for name in ("README.md", "server.py")})
    project.configure(host_command='touch "$FLAGS/asked"; cat "$FLAGS/reply"')
    assert "Nothing is stale" in project.laneway("draft", "--recipe", "agent-docs").stdout
    assert not (project.flags / "asked").exists()
    project.write({"reply": reply("README.md")}, project.flags)
    ran = project.laneway("draft", "--recipe", "stale-docs", "--json")
    assert (ran.status, ran.json["path"], (project.root / "docs").exists()) == (0, None, False)
    project.write({"reply": reply("README.md", PORT)}, project.flags)
    ran = project.laneway("draft", "--recipe", "stale-docs", "--json")
    assert (ran.json["children"], ran.json["path"]) == (
        [{"task_id": "readme"}],
        f"{project.root}/docs/initiatives/{SLUG}.toml",
    )
