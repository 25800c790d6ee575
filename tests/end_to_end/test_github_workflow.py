"""The workflow for users. Its own shell steps run here, against a bare repository and a loopback GitHub."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.support.forge import colleague_pushes, published
from tests.support.github import TOKEN
from tests.support.project import BRANCH, SLUG
from tests.support.reviewers import CLEAN

ROOT = Path(__file__).parents[2]
WORKFLOW = ROOT / "examples/github-actions/laneway.yml"
ACTIONLINT = ROOT / ".tools/actionlint/bin"
DOCUMENT = yaml.safe_load(WORKFLOW.read_text())
JOB = DOCUMENT["jobs"]["batch"]
INPUTS = DOCUMENT[True]["workflow_dispatch"]["inputs"]  # YAML 1.1 reads `on` as true.
URL = "https://example.invalid/laneway.git@main"


@dataclass
class Run:
    failed: list[str]
    output: str
    artifact: Path
    summary: Path

    @property
    def report(self):
        return json.loads((self.artifact / "report.json").read_text())


GH = """\
#!/bin/sh
# `gh api … --jq FILTER` and `gh run download RUN --name NAME --dir FOLDER`, for the artifacts.
set -eu
# It asks github.com unless it is told of another host, for which it takes another token.
[ "$GH_HOST" = github.example ] && [ -n "$GH_ENTERPRISE_TOKEN" ]
case "$1" in
  api) jq -r "$9" "$ARTIFACTS/list.json" ;;
  run) cp -R "$ARTIFACTS/$3/$5" "$7" ;;
esac
"""


class Actions:
    """As much of GitHub's runner as the workflow uses. Each job has its own paths, which are then deleted."""

    def __init__(self, project, forge):
        self.project, self.forge = project, forge
        self.number, self.states, self.artifacts = 0, [], project.folder / "artifacts"
        self.artifacts.mkdir()
        programs = {name: f'#!/bin/sh\necho "$@" > "$FLAGS/{name}"\n' for name in ("uv", "npm")} | {"gh": GH}
        for name, text in programs.items():
            project.write({f"bin/{name}": text}, project.folder)
            (project.folder / "bin" / name).chmod(0o755)

    def run(self, **inputs):
        self.number += 1
        machine, kept = self.project.folder / f"machine-{self.number}", self.artifacts / str(self.number)
        clone, temp = machine / "clone", machine / "temp"
        temp.mkdir(parents=True)
        kept.mkdir()
        (self.artifacts / "list.json").write_text(json.dumps({"artifacts": self.states[::-1]}))
        self.project.git("clone", "--quiet", "--no-local", self.forge.remote, clone)
        context = {f"inputs.{name}": inputs.get(name, each.get("default")) for name, each in INPUTS.items()}
        context |= {"vars.LANEWAY_URL": URL, "secrets.ANTHROPIC_API_KEY": "dummy", "github.token": TOKEN}
        context |= {
            "runner.temp": str(temp),
            "github.run_number": str(self.number),
            "github.run_attempt": "1",
        }

        context |= {name: json.dumps(value) for name, value in context.items() if isinstance(value, bool)}

        def expand(text):
            return re.sub(r"\$\{\{ (\S+) }}", lambda found: context[found[1]], text)

        run = Run([], "", kept / f"laneway-{self.number}.1", kept / "summary")
        env = self.project.env | {"PATH": f"{self.project.folder}/bin:{self.project.env['PATH']}"}
        env |= {"HOME": str(machine), "RUNNER_TEMP": str(temp), "GITHUB_STEP_SUMMARY": str(run.summary)}
        env |= {"ARTIFACTS": str(self.artifacts), "GITHUB_SERVER_URL": "https://github.example"}
        del env["GH_ENTERPRISE_TOKEN"]  # A step has only the token that the workflow gives it.
        for step in JOB["steps"]:
            if "run" in step and (not run.failed or step.get("if") == "always()"):
                own = {name: expand(value) for name, value in (JOB["env"] | step.get("env", {})).items()}
                argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", expand(step["run"])]
                done = subprocess.run(argv, cwd=clone, env=env | own, capture_output=True, text=True)
                run.output += done.stdout + done.stderr
                run.failed += [step["name"]] * bool(done.returncode)
            elif "upload-artifact" in step.get("uses", ""):
                self._upload(Path(expand(step["with"]["path"])), kept / expand(step["with"]["name"]))
        shutil.rmtree(machine)
        return run

    def _upload(self, path, artifact):
        if path.is_dir():
            shutil.copytree(path, artifact)
        elif path.exists():
            artifact.mkdir()
            shutil.copy(path, artifact)
            self.list_state(self.number)

    def list_state(self, run, *, from_repository=1, expired=False):
        origin = {"id": run, "repository_id": 1, "head_repository_id": from_repository}
        made = f"2026-01-01T10:{len(self.states):02}:00Z"
        self.states.append({"expired": expired, "created_at": made, "workflow_run": origin})

    def landed(self):
        return self.forge.git(
            "log", "--reverse", "--format=%(trailers:key=Laneway-Task,valueonly)", BRANCH
        ).split()

    def branches(self):
        return set(self.forge.git("for-each-ref", "--format=%(refname:short)").split())


@contextmanager
def workflow(project, **settings):
    """Yields the runner, and a function that starts the workflow with the plan's slug and digest."""
    project.configure(host_command=project.host_command, **settings)
    project.git("add", "--all")
    project.git("commit", "--quiet", "--message", "Add the plan")
    digest = project.laneway("plan", "--json").json["plan_digest"]
    with published(project) as forge:
        actions = Actions(project, forge)
        yield actions, partial(actions.run, slug=SLUG, digest=digest)


@pytest.mark.extended
def test_parked_work_notes_and_approvals_go_from_job_to_job(project):
    project.add("first", 'cat > "$FLAGS/prompt"; echo more >> first.txt')
    ask = 'echo half > asks.txt; echo "Which colour?" > "$LANEWAY_QUESTION_FILE"'
    project.add("asks", f'if grep -q "In \\$teal"; then echo teal >> asks.txt; else {ask}; fi')
    project.add("risky", risk="critical", blocked_by=["first"])
    with workflow(project, audit="branch", reviewer_command=CLEAN) as (actions, start):
        run = start()
        assert (run.failed, actions.landed()) == (["Run the batch"], ["first"]), run.output
        assert (project.flags / "uv").read_text() == f"tool install git+{URL}\n"
        assert list(run.artifact.glob("logs/tasks/asks/*/*.log"))
        assert ElementTree.parse(run.artifact / "junit.xml").findall(".//testcase[@name='asks']")
        assert all(
            "Which colour?" in path.read_text() for path in (run.summary, run.artifact / "report.html")
        )

        # A decision lasts even if the run after it is refused.
        run = start(action="approve", task="risky", digest="sha256:0")
        assert run.failed == ["Run the batch"], run.output
        actions.list_state(99, from_repository=2)
        actions.list_state(98, expired=True)
        colleague_pushes(project, "main", {"news.txt": "Main has moved on.\n"})
        start(action="sync", digest="sha256:0")
        run = start(action="retry", task="asks", note="In $teal.")
        assert (run.failed, run.report["state"]) == ([], "completed"), run.output
        forge = actions.forge
        assert (forge.git("show", f"{BRANCH}:asks.txt"), project.starts("asks")) == ("half\nteal", 2)
        assert (sorted(actions.landed()), project.starts("first")) == (["asks", "first", "risky"], 1)
        assert forge.git("merge-base", "main", BRANCH) == forge.tip("main")

        forge.thread("first.txt", 1, "Say more.")
        run = start(action="feedback")
        assert (run.failed, forge.git("show", f"{BRANCH}:first.txt")) == ([], "more\nmore"), run.output
        assert "Say more." in (project.flags / "prompt").read_text()
        assert (actions.branches(), len(forge.pulls)) == ({"main", BRANCH, "imm-audit/work"}, 1)


@pytest.mark.extended
@pytest.mark.thorough
def test_time_that_runs_out_passes_and_a_parked_child_fails_the_job(project):
    project.add("slow", "wait_for hurry; echo wrong > elsewhere.txt")
    with workflow(project, qa_failure_limit=1) as (actions, start):
        run = start(max_time="1")
        assert (run.failed, run.report["reason"]) == ([], "budget_reached"), run.output
        assert "::warning::The batch is not finished" in run.output
        project.raise_flag("hurry")
        run = start()
        assert (run.failed, run.report["reason"]) == (["Run the batch"], "children_parked"), run.output
        assert "slow" in run.summary.read_text() and actions.branches() == {"main"}


@pytest.mark.extended
def test_inputs_stay_text_and_a_refused_batch_pushes_nothing(project):
    project.add("a")
    code = '"$(touch "$FLAGS/injected")" --yes'
    with workflow(project) as (actions, start):
        for inputs in ({"slug": f"--yes {code}"}, {"digest": code}, {"max_time": code}):
            run = start(**inputs)
            assert (run.failed, run.report["state"]) == (["Run the batch"], "rejected"), run.output
        assert start(action="retry", task=code, note=code).failed == ["Record the decision"]
        assert (actions.branches(), actions.states) == ({"main"}, [])
    assert {path.name for path in project.flags.iterdir()} == {"uv", "npm"}


@pytest.mark.extended
def test_work_that_cannot_be_pushed_is_in_the_artifact(project):
    project.add("a")
    with workflow(project) as (actions, start):
        project.write({"hooks/pre-receive": "#!/bin/sh\nexit 1\n"}, actions.forge.remote)
        (actions.forge.remote / "hooks/pre-receive").chmod(0o755)
        run = start()
        assert (run.failed, actions.branches()) == (["Push, and open or update the pull request"], {"main"})
        project.laneway("state restore", actions.artifacts / "1/laneway-state-work/state.zip")
        assert project.landed() == ["a"]


@pytest.mark.extended
@pytest.mark.thorough
def test_a_failed_sweep_is_saved_but_pushed_only_when_told_to(project):
    project.add("a")
    with workflow(project, audit="branch", final_checks=["test -f never.txt"]) as (actions, start):
        for inputs in ({}, {"digest": "sha256:0"}):
            run = start(**inputs)
            assert run.failed == ["Run the batch", "Push, and open or update the pull request"], run.output
            assert "::error::The final sweep failed" in run.output and "test -f never.txt" in run.output
            assert actions.branches() == {"main"}
        run = start(allow_failed_sweep=True)
        assert (run.failed, actions.landed(), project.starts("a")) == (["Run the batch"], ["a"], 1)


@pytest.mark.extended
@pytest.mark.thorough
def test_a_job_without_the_saved_state_goes_on_from_the_pushed_branches(project):
    project.add("a")
    with workflow(project, audit="branch") as (actions, start):
        assert (start().failed, actions.branches()) == ([], {"main", BRANCH, "imm-audit/work"})
        run = start(action="forget-saved-state")
        assert (run.failed, run.report["state"], project.starts("a")) == ([], "completed", 1), run.output


def test_a_run_that_waits_is_not_cancelled_by_the_next():
    assert DOCUMENT["concurrency"] == {"group": "laneway-${{ inputs.slug }}", "queue": "max"}


def test_no_expression_is_pasted_into_a_script():
    scripts = [step["run"] for step in JOB["steps"] if "run" in step]
    assert scripts
    assert not any("${{" in script for script in scripts)


@pytest.mark.extended
def test_actionlint_and_shellcheck_find_nothing():
    if not (ACTIONLINT / "shellcheck").exists():
        pytest.fail("actionlint is not installed: run .ci/tools/actionlint.sh", pytrace=False)
    env = {"PATH": f"{ACTIONLINT}{os.pathsep}{os.environ['PATH']}"}
    # actionlint 1.7.12 is older than this key.
    argv = ["actionlint", "-ignore", 'unexpected key "queue" for "concurrency"', WORKFLOW]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
