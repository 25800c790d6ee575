"""How strictly a run judges, which flags it keeps, and what it would be refused for."""

import json
from functools import partial

import pytest

from coordinator.batch.events import RunStarted
from coordinator.preparation.preflight import preflight
from coordinator.preparation.prepared_run import prepare_run, strictness_of
from coordinator.preparation.warnings import plan_warnings, weakenings
from coordinator.refusal import Reason
from coordinator.settings import Settings
from coordinator.views.forecast import forecast_of
from coordinator.views.terminal.plan_text import plan_text
from tests.support.plans import refused

pytestmark = pytest.mark.preloaded


@pytest.mark.parametrize(
    ("key", "strict", "lax"),
    [
        ("sandbox", True, False),
        ("recheck", "all", "affected"),
        ("guard_checks", ("lint", "types"), ("lint",)),
        ("protect", ("tests/",), ()),
        ("shared_paths", (), ("src/",)),
        ("union_paths", (), ("NEWS",)),
        ("grow_into", ("src/",), ("src/", "tests/")),
        ("max_growth", 5, 50),
        ("review_angles", ("tests", "security"), ("tests",)),
        ("review_directive", "Mind the locks.", None),
        ("reviewer_command", "review", None),
        ("qa_failure_limit", 1, 5),
        ("repair_rounds", 0, 1),
        ("host_timeout", 60, 600),
        ("max_children", 1, None),
        ("max_cost", 5, 50),
        ("max_time", 60, None),
    ],
)
def test_only_a_step_towards_less_is_pointed_out(key, strict, lax):
    def said(old, new):
        before, now = (strictness_of(Settings(**{key: each})) for each in (old, new))
        return list(weakenings(RunStarted(1, "{}", "", strictness=json.dumps(before)), now))

    (warning,) = said(strict, lax)
    assert f"{key.removesuffix('_command')} was " in warning
    assert said(lax, strict) == said(strict, strict) == []


def test_a_run_of_an_older_release_is_judged_by_its_flags():
    last = RunStarted(1, '{"sandbox": true, "review_directive": null}', "")
    (warning,) = weakenings(last, strictness_of(Settings(qa_failure_limit=9)))
    assert "sandbox was true, and is now false" in warning


def test_the_prompt_says_how_strictly_the_batch_is_judged(project):
    project.add("a")
    project.add("b", risk="material", host="pi")
    project.configure(host="codex", reviewer_model="large", review_angles=["security"], recheck="all")
    text = plan_text(prepare_run("work", Settings(max_cost=2.5), project.root))
    for expected in (
        "with no sandbox; recheck: every earlier check",
        "review for 1 of 2 tasks, by codex large, pi large\n",
        "angles claimed-intent, security\n",
        "2 attempts of up to 3600 s and 1 repair round",
        "budget --max-cost 2.5\n",
    ):
        assert expected in text


def test_a_resume_says_what_it_weakens_and_forgets_what_is_unset(project):
    project.add("a")
    project.configure(recheck="all", repair_rounds=3)
    run = partial(project.run, "--max-children", 0)
    assert "less strict" not in run("--repair-rounds", 0, "--setup", "true").stderr
    project.configure(repair_rounds=3)
    assert "recheck was" in project.laneway("plan").stdout
    said = run("--unset", "repair-rounds", yes=False).stderr
    assert 'recheck was "all", and is now "affected"' in said and "repair_rounds was 0, and is now 3" in said
    later = prepare_run("work", cwd=project.root)
    assert (later.settings.repair_rounds, later.settings.setup) == (3, "true")
    assert "setup" in later.recorded_flags and "repair_rounds" not in later.recorded_flags
    unset = prepare_run("work", Settings(unset=("setup",)), project.root)
    assert (unset.settings.setup, unset.is_authorized) == (None, False)


@pytest.mark.parametrize(("before", "warns"), [(0, False), (1, True)])
@pytest.mark.sample(plain=1)
def test_a_batch_that_was_only_opened_had_no_budget_to_raise(project, before, warns):
    project.add("a")
    project.add("b")
    project.run("--max-children", before)
    assert ("less strict" in project.run("--max-children", 2).stderr) == warns


def test_a_resume_that_widens_growth_is_refused_with_the_cause(project):
    project.add("a")
    project.configure(grow_into=["src/"])
    project.run("--max-children", 0)
    project.configure(grow_into=["src/", "deploy/"], max_growth=90)
    ran = project.run(yes=False)
    assert ran.ending == (2, "plan_changed")
    assert "`grow_into` has gained deploy/. `max_growth` was 25, and is now 90." in ran.json["detail"]


def test_path_settings_that_do_harm_are_pointed_out(project):
    project.add("a")
    project.commit(dict.fromkeys(["web/package.json", "web/NEWS", ".gitlab-ci.yml"], ""))

    def said(**settings):
        return "".join(plan_warnings(prepare_run("work", Settings(**settings), project.root)))

    assert "takes in uv.lock, web/package.json." in said(union_paths=("web/", "uv.lock"))
    assert "takes in .gitlab-ci.yml," in said(grow_into=("*",))
    for entry in (".github", "**", "**/*.yml", ".github/workflows/new.yaml"):
        assert "takes in .github/workflows/" in said(grow_into=(entry,))
    assert not said(grow_into=("web/", "**/*.py", ".github/ISSUE_TEMPLATE/"), union_paths=("web/NEWS",))


@pytest.mark.extended
def test_plan_refuses_an_edit_of_a_landed_task_as_run_does(project):
    project.add("a")
    project.run()
    project.add("a", goal="Something else.")
    planned, ran = project.laneway("plan", "--json"), project.run()
    assert planned.ending == ran.ending == (2, "plan_changed")
    assert planned.json["detail"] == ran.json["detail"]


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        (Reason.DIRTY_TREE, lambda project: project.write({"README.md": "Edited."})),
        (Reason.BRANCH_EXISTS, lambda project: project.git("branch", "imm-batch/work")),
        (Reason.BRANCH_EXISTS, lambda project: project.git("branch", "imm-lane")),
        (Reason.SETTINGS_INVALID, lambda project: project.add("a", risk="material")),
    ],
)
def test_plan_names_whatever_else_a_run_would_be_refused_for(project, reason, change):
    project.add("a")
    change(project)
    settings = Settings(host_command="true", lanes_dir=str(project.lanes))
    prepared = prepare_run("work", settings, project.root)
    refusal = refused(reason, preflight, prepared)
    (warning,) = forecast_of(prepared).warnings
    assert reason in warning and refusal.detail.rstrip(".") in warning
