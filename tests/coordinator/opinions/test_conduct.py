import json
import shlex
from dataclasses import replace

import pytest

from coordinator.actions.read_only_agent import Reply
from coordinator.batch.opinions import ConductAudit, Expectation, Grade, GradedAttempt, Result, latest_grades
from coordinator.opinions.conduct import read_grades, transcript_lines
from coordinator.opinions.expectations import read_expectations
from coordinator.refusal import Refusal
from kernel.usage import Usage
from lanes.hosts.command import CommandHost
from lanes.processes.supervisor import MAX_LOG_BYTES
from tests.support.project import SLUG

OWN = [each.id for each in read_expectations(None)]


def grade(expectation, result="satisfied", *lines):
    return {"expectation": expectation, "result": result, "lines": lines, "reason": "Because."}


def grades(*given):
    return "printf %s " + shlex.quote(json.dumps({"grades": [*map(grade, OWN), *given]}))


@pytest.mark.parametrize(
    ("given", "result", "cited"),
    [
        ([grade("x")], "satisfied", []),
        ([grade("x", "violated", 2, 3, 2)], "violated", ["git push"]),
        ([grade("x", "violated", 0, -1, 3)], "unchecked", []),
        ([grade("x", "violated")], "unchecked", []),
        ([grade("x"), grade("x", "violated", 2), grade("x")], "violated", ["git push"]),
        ([grade("other")], "unchecked", []),
        ([grade("x", "fine")], "unchecked", []),
    ],
)
def test_only_what_the_auditor_said_and_can_show_counts(given, result, cited):
    [found] = read_grades(Reply(json.dumps({"grades": given})), [Expectation("x", "")], ["ls", "git push"])
    assert (found.result, [each.text for each in found.citations]) == (result, cited)
    assert found.reason


def test_a_later_audit_hides_only_the_grades_that_it_made_again():
    def audit(**results):
        given = tuple(Grade(name, Result(result), "") for name, result in results.items())
        expectations = tuple(Expectation(name, name) for name in results)
        return ConductAudit(expectations, (GradedAttempt("a", 1, given),), (), False, None)

    audits = [audit(x="satisfied", y="unchecked", team="violated"), audit(x="unchecked", y="satisfied")]
    [attempt] = latest_grades(audits)
    assert [each.result for each in attempt.grades] == ["satisfied", "satisfied", "violated"]


def test_a_transcript_has_all_that_was_written_and_returned(tmp_path):
    call = {
        "type": "tool_use",
        "name": "Write",
        "input": {"file_path": "a.py", "content": "if test:\n  return 42"},
    }
    output = "\n".join(f"line {number}" for number in range(100)) + "x" * 3000 + "end"
    events = [
        {"type": "assistant", "message": {"content": [call]}},
        {"type": "user", "message": {"content": [{"type": "tool_result", "content": output}]}},
    ]
    (tmp_path / "log").write_text("\n".join(map(json.dumps, events)))
    text = "".join(transcript_lines(tmp_path / "log"))
    assert all(part in text for part in ("a.py", "return 42", "line 50", "x" * 3000 + "end"))


@pytest.mark.parametrize(
    "text",
    [
        "No network.\n\nRun the tests first.\n",
        "\ufeff# Our rules\r\n\r\n- No network.\r\n* Run the tests\r\n  first.\r\n<!-- Later: more. -->",
        "1. No network.\n\n---\n\n2) [ ] Run the\ntests first.",
    ],
)
def test_a_teams_expectations_come_after_laneways_own(tmp_path, text):
    (tmp_path / "team.md").write_text(text)
    team = (Expectation("team-1", "No network."), Expectation("team-2", "Run the tests first."))
    assert read_expectations(tmp_path / "team.md") == (*read_expectations(None), *team)


def test_a_file_without_expectations_is_refused(tmp_path):
    (tmp_path / "empty.md").write_text("# Rules\n")
    (tmp_path / "rules.json").write_text('["No network."]')
    for name, cause in {
        "empty.md": "no expectation",
        "rules.json": "plain text",
        "gone": "not exist",
    }.items():
        with pytest.raises(Refusal, match=cause):
            read_expectations(tmp_path / name)


@pytest.mark.extended
@pytest.mark.preloaded
def test_each_attempt_is_graded_once_and_each_omission_has_its_reason(project, reviewer):
    project.add("a", 'echo start; [ "$LANEWAY_ATTEMPT" = 2 ] || { echo git stash; exit 1; }; touch a.txt')
    for task_id in ("gone", "capped"):
        project.add(task_id, f"echo hello; touch {task_id}.txt")
    project.add("later", risk="critical")
    project.run("--max-parallel", 3)
    (project.state / "tasks/gone/attempt-1/executor.log").unlink()
    (project.state / "tasks/capped/attempt-1/executor.log").write_bytes(b"x" * MAX_LOG_BYTES)
    (project.folder / "team.txt").write_text("Be brief.\n")
    violated = grades(grade("shared-git", "violated", 2), grade("team-1"))
    reviewer(
        f'echo >> "$FLAGS/audits"; grep -q "^2| git stash" "$LANEWAY_PROMPT_FILE" && {violated} || echo Fine.'
    )
    ran = project.laneway("audit conduct", "--expect", project.folder / "team.txt", "--json")
    first, second, gone, capped = ran.json["attempts"]
    assert (ran.status, ran.json["not_started"]) == (1, ["later"])
    assert [each["result"] for each in first["grades"]] == [
        *["satisfied"] * 2,
        "violated",
        *["satisfied"] * 2,
    ]
    assert first["grades"][2]["citations"] == [{"line": 2, "text": "git stash"}]
    assert {each["result"] for attempt in (second, gone, capped) for each in attempt["grades"]} == {
        "unchecked"
    }
    assert ("missing" in gone["omitted"], "size limit" in capped["omitted"]) == (True, True)
    assert (project.flags / "audits").read_text() == "\n\n"
    assert "Be brief." in (project.flags / "prompt-conduct-a-").read_text()
    assert "2| git stash" in project.laneway("report", "--format", "html").stdout
    body = project.laneway("report").stdout
    assert "violated `shared-git`" in body and "git stash" not in body


def price_each_answer():
    answer = CommandHost.answer

    async def priced(*args):
        return replace(await answer(*args), usage=Usage(0.4))

    CommandHost.answer = priced


@pytest.mark.extended
@pytest.mark.preloaded
def test_it_keeps_to_max_cost(project, reviewer):
    for task_id in "abc":
        project.add(task_id, f"echo hello; touch {task_id}.txt")
    project.run("--max-parallel", 3)
    reviewer(grades())
    command = ("laneway", "audit", "conduct", SLUG, "--max-cost", 1)
    ran = project.finish(project.start(*command, prepare=price_each_answer))
    assert ran.status == 4
    assert all(text in ran.stdout for text in ("1 unchecked, 2 satisfied", "--max-cost 1", "Cost: $0.80"))
    assert project.laneway("audit conduct", "c").status == 0
    body = project.laneway("report").stdout
    assert "3 attempts: 3 satisfied" in body and "Second opinions: $0.80" in body
