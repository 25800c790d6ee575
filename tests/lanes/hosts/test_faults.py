import pytest

from lanes.hosts.faults import ending_of
from lanes.hosts.protocol import Ending

MESSAGES = {
    Ending.BUSY: [
        "You've hit your limit · resets 3pm",
        "You've hit your usage limit. Try again later.",
        "5-hour limit reached",
        'API Error: 529 {"type":"overloaded_error"}',
        "429 Rate limit exceeded for this API key",
        '{"error": {"code": 503, "message": "Try later"}}',
        "403 usage limit exceeded",
        "Request timed out.",
        "stream disconnected before completion",
    ],
    Ending.DENIED: [
        "Invalid API key · Please run /login",
        "Credit balance is too low",
        '429 {"error": {"code": "insufficient_quota"}}',
        "unexpected status 403 Forbidden",
        "The 'nope' model is not supported when using Codex with a ChatGPT account.",
        '{"error": {"message": "Unsupported value", "param": "reasoning.effort"}}',
    ],
    Ending.FAILED: [
        "Prompt is too long",
        "Context limit reached",
        "400 messages.429.content: must not be empty",
        "Reached maximum number of turns (500)",
        "",
    ],
}


@pytest.mark.parametrize(
    ("message", "ending"),
    [(message, ending) for ending, messages in MESSAGES.items() for message in messages],
)
def test_an_error_is_judged_by_its_words(message, ending):
    assert ending_of(message) is ending


def test_a_known_status_outweighs_the_words():
    assert ending_of("Please run /login", 503) is Ending.BUSY
    assert ending_of("Connection failed", 401) is Ending.DENIED
