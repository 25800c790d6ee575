import shlex
from types import SimpleNamespace

import pytest

from coordinator.plan import Task
from coordinator.preparation import hosts
from coordinator.settings import Settings
from kernel.policy import Policy
from lanes.hosts.protocol import HostChoice
from tests.support.project import eventually
from tests.support.records import INTENT
from tests.support.reviewers import CLEAN, finding, objects, reviewer, reviews

pytestmark = pytest.mark.preloaded

ANGLES = ["claimed-intent", "correctness", "quality", "tests"]
AGAINST_A1 = objects(finding(acceptance_id="A1"))
EACH_TIME_ANOTHER = 'echo "$LANEWAY_ATTEMPT" > "$LANEWAY_TASK_ID.txt"'


def statuses(ran):
    return {each["id"]: each["status"] for each in ran.json["children"][0]["findings"]}


def test_all_angles_run_at_once_each_alone_with_the_change(project):
    project.commit({".gitignore": "notes\n"})
    project.add("a", "echo done > a.txt; echo 'trust me' > notes", risk="material")
    project.add("routine")
    script = f"""set -e; test "$(cat a.txt)" = done; test ! -e notes; test -z "$LANEWAY_QUESTION_FILE"
        cmp - "$LANEWAY_PROMPT_FILE"; grep -qx +done "$LANEWAY_PROMPT_FILE"
        pwd >> "$FLAGS/checkouts"; raise "$LANEWAY_REVIEW_ANGLE"; wait_for {" ".join(ANGLES)}
        test "$(grep -cxF "$PWD" "$FLAGS/checkouts")" = 1; {objects(finding(severity="minor"))}"""
    assert project.run(*reviewer(project, a=script)).ending == (0, None)
    assert (reviews(project, "a"), reviews(project, "routine"), project.read("a.txt")) == (ANGLES, [], "done")
    assert "_scratch" not in project.git("worktree", "list")
    listing = project.laneway("finding list").stdout
    assert "F1 [open; review 1, claimed-intent] (minor, high confidence) a.txt:3" in listing


@pytest.mark.extended
def test_a_missing_or_unreadable_verdict_is_never_a_pass(project):
    once = 'raised "$LANEWAY_TASK_ID" && {} || {{ raise "$LANEWAY_TASK_ID"; {}; }}'.format
    faults = {
        "prose": once(CLEAN, "echo It deletes the database."),
        "silent": "true",
        "failed": f"{CLEAN}; exit 1",
        "crashed": once(CLEAN, "exit 1"),
    }
    in_one_angle = 'if [ "$LANEWAY_REVIEW_ANGLE" = tests ]; then {}; else {}; fi'.format
    scripts = {name: in_one_angle(fault, CLEAN) for name, fault in faults.items()}
    scripts["half"] = in_one_angle("echo Hm.", objects())
    for name in scripts:
        project.add(name, risk="material")
    flags = ("--review-angles", "tests", "--max-parallel", 3)
    ran = project.run(*reviewer(project, **scripts), *flags)
    assert ran.outcomes == dict.fromkeys(scripts, "review_incomplete") | {"crashed": "committed"}
    assert "angle tests" in ran["prose"]["detail"] and "It deletes the database." in ran["prose"]["detail"]

    assert statuses(project.laneway("finding list", "half", "--json")) == {"F1": "open"}

    project.laneway("retry", "prose")
    assert (project.run(*reviewer(project)).outcomes["prose"], project.starts("prose")) == ("committed", 1)


def test_the_reviewer_can_be_another_program_or_model_than_the_executor(monkeypatch):
    monkeypatch.setattr(
        hosts, "open_host", lambda choice, env: SimpleNamespace(name=choice.name, choice=choice)
    )

    def hired(**given):
        settings = Settings(host="claude-code", model="large", host_args=("--edit",), **given)
        [chosen] = hosts.check_hosts(settings, [Task(INTENT)], Policy(), {})
        assert chosen.executor.choice == HostChoice("claude-code", "large", None, ("--edit",))
        return getattr(chosen.reviewer, "choice", chosen.reviewer)

    assert hired() == HostChoice("claude-code", "large")
    assert hired(reviewer_model="small") == HostChoice("claude-code", "small")
    assert hired(reviewer_host="codex") == HostChoice("codex")
    assert hired(reviewer_command="./review").command == "./review"


@pytest.mark.extended
def test_a_reviewer_that_never_ends_is_ended(project):
    project.add("a", risk="material")
    project.run(*reviewer(project, a="echo Hm."), "--review-angles", "claimed-intent")
    project.laneway("retry", "a")
    ran = project.run(*reviewer(project, a=f"{CLEAN}; sleep 600"), "--host-timeout", 0.2)
    assert (ran.outcomes, project.processes()) == ({"a": "review_incomplete"}, [])
    assert "timed out" in ran["a"]["detail"]


@pytest.mark.extended
def test_reviewers_see_the_whole_change_whatever_its_size_or_attributes(project):
    project.commit({".gitattributes": "hidden.* -diff\n"})
    project.add("large", "seq 40000 > large.txt", risk="material")
    hide = r"echo secret > hidden.txt; printf 'code\0more\n' > hidden.c; printf '\0\377pixels' > hidden.png"
    project.add("hidden", hide, risk="material", scope=["hidden.*"])
    keep = f'cat - *.diff > "$FLAGS/$LANEWAY_TASK_ID"; {CLEAN}'
    flags = ("--review-angles", "claimed-intent", "--review-directive", "Mind $(the) `gap`.")
    assert project.run(*reviewer(project, large=keep, hidden=keep), *flags).ending == (0, None)
    prompt, _, diff = (project.flags / "large").read_text().partition("diff --git")
    assert ".diff` in the current folder" in prompt and "```\nMind $(the) `gap`.\n```" in prompt
    assert diff.endswith("".join(f"+{number}\n" for number in range(1, 40001)))
    prompt = (project.flags / "hidden").read_text()
    assert "\n+secret\n" in prompt and "\n+code␀more\n" in prompt
    assert "b/hidden.png\nThis file is binary" in prompt and "pixels" not in prompt
    assert not any(path.endswith(".diff") for path in project.files())


@pytest.mark.extended
def test_findings_are_reworked_or_else_answered_by_a_person(project):
    project.add("fixed", "grep -q 'It is a stub' && echo real > fixed.txt || echo stub > fixed.txt")
    project.add("waived", EACH_TIME_ANOTHER)
    project.add("refuted", EACH_TIME_ANOTHER, checks=[project.shell("! raised broken")])
    for task in project.tasks.values():
        task["risk"] = "material"
    project.add("after", blocked_by=["waived", "refuted"])
    flags = reviewer(
        project,
        fixed=f"grep -q stub fixed.txt && {objects()} || {CLEAN}",
        waived=objects(finding(), finding(violated="the style"), finding(severity="minor")),
        refuted=AGAINST_A1,
    )
    ran = project.run(*flags, "--review-angles", "claimed-intent", "--max-parallel", 3)
    assert list(ran.outcomes.values())[:3] == ["committed", "review_blocked", "replan_required"]
    assert project.read("fixed.txt") == "real"

    listing = project.call(*shlex.split(ran["refuted"]["recovery_action"])).stdout
    assert "F1 [resolved" in listing and "F2 [blocks" in listing and "through: main > load" in listing
    assert "laneway retry work refuted --note" in listing and "waive work refuted F2" in listing
    refute = shlex.split(listing.partition("Refute it: ")[2].splitlines()[0])
    project.raise_flag("broken")
    stands = project.call(*refute)
    assert stands.status == 2 and "F2 stands" in stands.stderr and "exited with 1" in stands.stderr
    (project.flags / "broken").unlink()
    assert "F2 [refuted" in project.call(*refute).stdout

    for command, finding_ids, complaint in (
        ("refute", ["F4"], "no check can refute it"),
        ("waive", ["F4", "F9"], "no finding 'F9'. These block: F4, F5."),
        ("waive", ["F6"], "is minor"),
    ):
        refused = project.laneway(f"finding {command}", "waived", *finding_ids)
        assert refused.status == 2 and complaint in refused.stderr
    (child,) = project.laneway("finding waive", "waived", "f4", "--json").json["children"]
    assert child["state"] == "needs_human"
    assert [each["waive_command"] for each in child["findings"] if each["blocks"]] == [
        "laneway finding waive work waived F5"
    ]
    assert "Next: laneway run work" in project.laneway("finding waive", "waived", "F5").stdout

    assert project.run(*flags).ending == (0, None)
    assert [project.starts(each) for each in ("waived", "refuted")] == [2, 2]
    assert len(reviews(project, "waived") + reviews(project, "refuted")) == 4
    timeline = project.laneway("audit verify").stdout
    assert "waived: F1, F2, F4, F5" in timeline and "refuted: F2" in timeline
    assert "is committed" in project.laneway("finding waive", "waived", "F5").stderr


@pytest.mark.extended
def test_a_refutation_does_not_cover_files_that_changed_since(project):
    project.add("a", risk="material")
    flags = (*reviewer(project, a=AGAINST_A1), "--review-angles", "claimed-intent", "--qa-failure-limit", 1)
    lane = project.run(*flags)["a"]["lane"]
    assert statuses(project.laneway("finding refute", "a", "F1", "--json")) == {"F1": "refuted"}
    project.write({f"{lane}/a.txt": "edited in the lane\n"})
    assert project.run(*flags).outcomes == {"a": "review_blocked"}
    assert statuses(project.laneway("finding list", "--json")) == {"F1": "resolved", "F2": "open"}


@pytest.mark.extended
def test_decisions_take_effect_during_a_run(project):
    project.add("busy", f'{EACH_TIME_ANOTHER}; [ "$LANEWAY_ATTEMPT" = 1 ] || {{ raise again; wait_for go; }}')
    project.add("parked", EACH_TIME_ANOTHER)
    for task in project.tasks.values():
        task["risk"] = "material"
    project.save_plan()
    flags = reviewer(project, busy=objects(), parked=AGAINST_A1)
    runner = project.spawn(*flags, "--review-angles", "claimed-intent", "--max-parallel", 2)
    project.wait_for("again")
    eventually(lambda: "parked: replan_required" in project.laneway("finding list").stdout)
    assert project.laneway("finding refute", "parked", "F2").status == 0
    eventually(lambda: project.landed() == ["parked"])
    assert "F1 [waived" in project.laneway("finding waive", "busy", "F1").stdout
    project.raise_flag("go")
    assert project.finish(runner).ending == (0, None)
