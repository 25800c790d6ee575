import time

from coordinator.batch import events
from coordinator.views.documents.render import markdown
from coordinator.views.styles import render
from coordinator.views.terminal.board import Board
from coordinator.views.terminal.summary import summary
from kernel.events import Decision, Verb
from kernel.usage import Usage
from lanes.events import AgentName, HostsPaused, Spent, Step, StepEntered
from tests.support.chronicle import Chronicle, task

CHEAP, STRONG = AgentName("executor", "pi haiku"), AgentName("escalation 1", "pi opus")
SPARE = AgentName("fallback 1")


def attempt(batch, task_id, by, cost):
    batch.tell(StepEntered(task_id, Step.AGENT, 1, by=by), Spent(task_id, Usage(cost), by))


def test_the_report_shows_whether_the_cheap_agent_pays():
    batch = Chronicle([task(each) for each in "abcd"])
    for each in "abbcd":
        attempt(batch, each, CHEAP, 0.25)
    attempt(batch, "b", STRONG, 2)
    batch.tell(Spent("b", Usage(0.5), AgentName("reviewer")))
    batch.tell(events.PersonDecided("c", Decision(Verb.RETRY, as_is=True)))
    for each in "abc":
        batch.land(each)
    batch.end()
    report = batch.report
    assert [each.agent for each in report.children] == ["executor", "escalation 1", "executor", "executor"]
    assert sum(each.cost_usd or 0 for each in report.agents) == report.cost_usd
    assert (
        "Agents\n"
        "  executor (pi haiku)     1 landed, 5 attempts, $1.25\n"
        "  escalation 1 (pi opus)  1 landed, 1 attempt, $2.00\n"
        "  person                  1 landed\n"
        "  reviewer                $0.50\n"
    ) in summary(report, batch.history)
    assert "| 1 | 5 | $1.25 |" in markdown(batch.report_data)


def test_one_agent_needs_no_table():
    batch = Chronicle([task("a")])
    batch.start("a")
    assert "Agents" not in summary(batch.report, batch.history)
    assert batch.report.children[0].agent == "executor"


def test_the_views_say_who_is_limited_until_when(monkeypatch):
    batch = Chronicle([task("a")])
    monkeypatch.setattr(time, "time", lambda: batch.now)

    def notices():
        return render(Board(batch.history).activity(batch.now, 10))

    batch.tell(HostsPaused(3600, "Session limit.", CHEAP, SPARE))
    assert "executor (pi haiku) is paused until" in notices() and "fallback 1 stands in" in notices()
    assert batch.report.paused_until is None
    batch.tell(HostsPaused(60, "Overloaded.", SPARE))
    ends = [each.limited_until for each in batch.report.agents]
    assert ends == ["2027-01-15T09:00:00+00:00", "2027-01-15T08:01:00+00:00"]
    assert batch.report.paused_until == ends[1] and "stands in" not in notices()
    batch.tell(after=61)
    assert batch.report.paused_until is None and "fallback 1 is paused" not in notices()
