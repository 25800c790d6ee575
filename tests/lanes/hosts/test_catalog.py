import pytest

from lanes.hosts.catalog import check_choice, open_host
from lanes.hosts.protocol import HostChoice, HostUnavailable, InvalidChoice
from tests.support.replayed_hosts import Replay, recording


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (HostChoice("claude"), "no host 'claude'. Use one of: claude-code, pi, codex"),
        (HostChoice("claude-code", effort="off"), "Use one of: low, medium, high, xhigh, max"),
        (HostChoice("pi", effort="High"), "no effort 'High'"),
        (HostChoice("codex", effort="hihg"), "no effort 'hihg'"),
        (HostChoice("codex", model="--oss"), "not a model's name"),
        (HostChoice("pi", model="two words"), "not a model's name"),
        (HostChoice("pi", model=""), "not a model's name"),
        (HostChoice("pi", "sonnet:low", "high"), "Give only one"),
        (HostChoice("claude-code", "claude-haiku-4-5-20251001", "low"), "Give no effort"),
        (HostChoice("claude-code", "claude-sonnet-4-20250514", "low"), "Give no effort"),
        (HostChoice("claude-code", "claude-opus-4-5", "max"), "Use one of: low, medium, high."),
        (HostChoice("claude-code", "us.anthropic.claude-sonnet-4-6", "xhigh"), "high, max."),
        (HostChoice("claude-code", args=("--fallback-model=haiku",)), "never falls back"),
    ],
)
def test_a_choice_that_would_not_be_honoured_is_refused(choice, message):
    with pytest.raises(InvalidChoice, match=message):
        open_host(choice, {"PATH": ""})


@pytest.mark.parametrize(
    "choice",
    [
        HostChoice("claude-code", "opus[1m]", "max"),
        HostChoice("claude-code", "claude-opus-4-7", "xhigh"),
        HostChoice("claude-code", "claude-haiku-4-5"),
        HostChoice("pi", "ollama/qwen3:8b", "off"),
        HostChoice("pi", "sonnet:high", "high"),
        HostChoice("codex", "gpt-6-sol", "xhigh"),
    ],
)
def test_a_good_choice_lacks_only_its_program(choice, tmp_path):
    check_choice(choice)
    with pytest.raises(HostUnavailable, match="not on PATH") as raised:
        open_host(choice, {"PATH": str(tmp_path)})
    assert "npm install -g @" in raised.value.remedy


async def test_a_lane_cannot_swap_the_program(tmp_path, monkeypatch, supervisor, assign):
    Replay(tmp_path / "bin", "pi").queue(recording("pi", "done"))
    monkeypatch.chdir(tmp_path)
    host = open_host(HostChoice("pi"), {"PATH": "bin"})
    assignment = assign()
    Replay(assignment.cwd / "bin", "pi").queue(recording("pi", "400"))
    assert (await host.execute(supervisor, assignment)).detail == "All done."
