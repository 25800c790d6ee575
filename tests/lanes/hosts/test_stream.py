import json
import math
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel.usage import Session, Usage
from lanes.hosts.catalog import HOST_NAMES, PROGRAMS
from lanes.hosts.driver import Stream
from lanes.hosts.protocol import Assignment, Ending, HostChoice
from lanes.hosts.transcript import readable
from lanes.processes.supervisor import Exit
from tests.support.replayed_hosts import RECORDINGS, recording

RECORDS = [
    (path.parent.name, line)
    for path in sorted(RECORDINGS.glob("*/*.jsonl"))
    for line in path.read_text("utf-8").splitlines()
]
ODD_VALUES = (None, True, -1, math.nan, 10**400, "", "\ud800\x1b[2J", [], [None], {}, {"type": []})


def stream_of(name):
    return Stream(
        PROGRAMS[name], HostChoice(name), Assignment(Path(), Path(), {}, Path(), 60, lambda line: None)
    )


def exit_of(status):
    return Exit(status, "", 0, 60)


def damaged(value):
    """`value` with one part of it replaced, in every way."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: part} for part in damaged(value[key]))
    elif isinstance(value, list) and value:
        yield from ([part] for part in damaged(value[0]))


@settings(max_examples=30)
@given(st.sampled_from(HOST_NAMES), st.integers(1, 500))
async def test_it_makes_no_difference_where_the_chunks_end(name, size):
    printed = recording(name, "done").replace("All done.", "Fertig: 日本語\u2028ü").encode()
    whole, chunked = stream_of(name), stream_of(name)
    logged = whole.feed(printed)
    assert b"".join(chunked.feed(printed[at : at + size]) for at in range(0, len(printed), size)) == logged
    assert chunked.result(exit_of(0)) == whole.result(exit_of(0))
    assert chunked.result(exit_of(0)).answer == "Fertig: 日本語\u2028ü"


async def test_no_field_of_an_unexpected_type_gets_through():
    shapes = {(name, frozenset(json.loads(line)), len(line) // 100): line for name, line in RECORDS}
    for (name, *_), line in shapes.items():
        for text in map(json.dumps, damaged(json.loads(line))):
            stream = stream_of(name)
            stream.feed(text.encode())
            outcome = stream.result(exit_of(0))
            assert math.isfinite(outcome.usage.cost_usd or 0)
            assert 0 <= outcome.usage.input_tokens + outcome.usage.output_tokens < 2**63
            assert b"\x1b" not in (outcome.detail + (readable(text) or "")).encode()


async def test_an_agent_that_works_on_after_its_result_is_not_ended():
    stream = stream_of("claude-code")
    lines = recording("claude-code", "done").encode().splitlines(True)
    stream.feed(b"".join(lines))
    assert stream.scope.deadline < math.inf
    stream.feed(lines[1])
    assert stream.scope.deadline == math.inf
    assert stream.result(exit_of(0)).ending is Ending.FAILED


async def test_a_reply_that_is_reported_once_per_block_counts_once():
    stream = stream_of("claude-code")
    _, first, _, second, _ = recording("claude-code", "done").encode().splitlines(True)
    stream.feed(first + second + first)
    assert stream.result(exit_of(None)).usage.input_tokens == 200


@pytest.mark.parametrize(("is_late", "ending"), [(False, Ending.DONE), (True, Ending.TIMED_OUT)])
async def test_a_result_counts_only_before_the_deadline(is_late, ending):
    stream = stream_of("claude-code")
    if is_late:
        stream.time_out()
    stream.feed(recording("claude-code", "done").encode())
    assert stream.result(exit_of(None)).ending is ending


async def test_a_run_that_timed_out_reports_what_it_had_used():
    stream = stream_of("pi")
    stream.feed(recording("pi", "done").encode().partition(b'{"type":"tool_execution_end"')[0])
    outcome = stream.result(exit_of(None))
    assert (outcome.ending, outcome.detail) == (Ending.TIMED_OUT, "pi timed out after 60 s.")
    assert outcome.session.usage == outcome.usage == Usage(pytest.approx(0.0008), 100, 20)


async def test_a_session_id_that_could_be_read_as_an_option_is_dropped():
    stream = stream_of("codex")
    stream.feed(b'{"type": "thread.started", "thread_id": "--last"}\n')
    assert stream.result(exit_of(0)).session is None


WORK = {"type": "assistant", "message": {"content": [{"type": "text", "text": "Let me look."}]}}


def limit(status, **fields):
    info = {"status": status, "resetsAt": 5000, "overageStatus": "rejected"} | fields
    return {"type": "rate_limit_event", "rate_limit_info": info}


def error(text, category=None):
    message = {"model": "<synthetic>", "content": [{"type": "text", "text": text}]}
    result = {"type": "result", "subtype": "success", "is_error": True, "result": text}
    return {"type": "assistant", "message": message, "error": category}, result


@pytest.mark.parametrize(
    ("records", "ending", "retry_after"),
    [
        (error("Nobody has seen this."), Ending.UNEXPLAINED, None),
        ((WORK, *error("Nobody has seen this.")), Ending.FAILED, None),
        ((), Ending.UNEXPLAINED, None),
        ((WORK, *error("Nobody has seen this.", "billing_error")), Ending.DENIED, None),
        (error("Connection failed.", "authentication_failed"), Ending.DENIED, None),
        (error("The login service hiccupped.", "server_error"), Ending.BUSY, None),
        (error("Enough. Try again in 2 minutes.", "rate_limit"), Ending.BUSY, 120),
        ((limit("rejected"), *error("Spend limit hit. Retry in 5s", "billing_error")), Ending.BUSY, 4000),
        ((WORK, limit("rejected")), Ending.BUSY, 4000),
        ((limit("rejected", resetsAt=None), *error("Spend limit hit.")), Ending.DENIED, None),
        ((limit("allowed"), *error("Overloaded")), Ending.BUSY, None),
        ((limit("allowed_warning"), *error("Not logged in")), Ending.DENIED, None),
        ((limit("rejected", isUsingOverage=True), *error("Overloaded")), Ending.BUSY, None),
        ((limit("rejected"), WORK, *error("Overloaded")), Ending.BUSY, None),
    ],
)
async def test_claude_codes_own_signs_come_before_its_words(monkeypatch, records, ending, retry_after):
    monkeypatch.setattr(time, "time", lambda: 1000)
    stream = stream_of("claude-code")
    stream.feed("\n".join(map(json.dumps, records)).encode())
    outcome = stream.result(exit_of(1))
    assert (outcome.ending, outcome.retry_after) == (ending, retry_after)


@pytest.mark.parametrize(("version", "cost"), [("2.1.276", 3), ("2.1.277", 2), ("2.2.0", 2), (None, 2)])
async def test_claude_codes_total_has_the_earlier_runs_only_in_newer_versions(version, cost):
    session = Session("claude-code", "old", Usage(1))
    assignment = Assignment(Path(), Path(), {}, Path(), 60, lambda line: None, session)
    stream = Stream(PROGRAMS["claude-code"], HostChoice("claude-code"), assignment)
    for record in (
        {"type": "system", "subtype": "init", "session_id": "old", "claude_code_version": version},
        {"type": "result", "subtype": "success", "is_error": False, "total_cost_usd": 3},
    ):
        stream.feed(json.dumps(record).encode() + b"\n")
    result = stream.result(exit_of(0))
    assert (result.usage.cost_usd, result.session.usage.cost_usd) == (cost, 1 + cost)


async def test_the_log_has_all_but_deltas(monkeypatch):
    monkeypatch.setattr("lanes.hosts.driver.MAX_LINE_BYTES", 50)
    stream, delta = stream_of("pi"), b'{"type": "message_update", "delta": "ke"}\n'
    chunks = (b"first\n\n" + delta, b"x" * 60, b"y\n" + delta + b"unfinished", b"")
    assert b"".join(map(stream.feed, chunks)) == b"first\n\n" + b"x" * 60 + b"y\nunfinished"
