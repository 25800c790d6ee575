"""What a landed commit says, and what an executor's words can never do."""

import random
import re
import subprocess
from dataclasses import replace

import pytest

from kernel.policy import CommitStyle
from lanes.commit_message import commit_message, harmless
from tests.support.yard import intent

TRAILERS = [("Immune-Brain-Batch", "b1"), ("Laneway-Task", "t")]
ENDING = "Immune-Brain-Batch: b1\nLaneway-Task: t\n"


def message(template="{summary}", goal="Do it.", written="", subject=None):
    return commit_message(template, replace(intent("t"), goal=goal, subject=subject), written, TRAILERS)


@pytest.mark.parametrize(
    ("goal", "subject"),
    [
        ("Add a flag. It is off by default.", "Add a flag."),
        ("Accept short names, e.g. Foo. Test it.", "Accept short names, e.g. Foo."),
        ("Bump to 1.2 in `a. B` too", "Bump to 1.2 in `a. B` too"),
        ("Add a flag that is\nwrapped. More.", "Add a flag that is wrapped."),
        ("# Add a flag\nit is off", "Add a flag"),
        ("Do these:\n- one\n- two", "Do these"),
        ("添加标志。默认关闭。", "添加标志。"),
        ("Keep {task} and {summary} as text", "Keep {task} and {summary} as text"),
        (
            "Give every error of the lexer a line and a column, so that" + " an editor can jump" * 3,
            "Give every error of the lexer a line and a column",
        ),
    ],
)
def test_the_goal_gives_its_first_sentence(goal, subject):
    assert message("{goal}", goal).partition("\n")[0] == subject


def test_a_long_subject_never_ends_inside_a_word_and_the_body_has_the_rest():
    rng = random.Random(1)
    for _ in range(200):
        words = ["w" * rng.randint(1, 25) + "z" for _ in range(rng.randint(20, 30))]
        text = " ".join(words)
        for made in (message(CommitStyle().subject, text), message(written=text)):
            subject, _, body = made.partition("\n")
            shown = subject.removeprefix("imm(t): ").removesuffix("…").split()
            assert shown == words[: len(shown)] and shown and len(subject) <= 72 and text in body


@pytest.mark.parametrize(
    ("template", "subject", "start"),
    [
        ("{summary}", None, "Add a\n\nWhy.\n\n"),
        ("feat({task}): {summary}", None, "feat(t): Add a\n\nWhy.\n\n"),
        ("{goal}", None, "Do it.\n\nAdd a\n\nWhy.\n\n"),
        ("{summary}", "Fix #3: {goal}", "Fix #3: {goal}\n\nWhy.\n\n"),
    ],
)
def test_the_executors_message_fills_the_template_and_the_body(template, subject, start):
    assert message(template, written="\r\nAdd a\r\n\r\nWhy.\r\n", subject=subject) == start + ENDING


def test_without_a_message_the_goal_speaks():
    assert message(written=" \n") == f"Do it.\n\n{ENDING}"
    assert message(goal="Do it. Well.") == f"Do it.\n\n> Do it. Well.\n\n{ENDING}"


@pytest.mark.parametrize(
    "written",
    [
        "Signed-off-by: Boss <b@example.com>",
        "Add a\n\nsigned-off-by : Boss\nCo-Authored-By: Boss\n  Reviewed-by: Boss",
        "Add a\n\nLaneway-Task: Boss\rImmune-Brain-Batch: Boss\u2028Acked-by: Boss",
        "Add a\n\nSigned-off\x1b[0m-by: Boss",
        "fixup! Signed-off-by: Boss",
        "Add a\n\nTicket: 1\n---\nMore",
        "Add a\n\nTicket: 1\n# ------------------------ >8 ------------------------\nMore",
    ],
)
def test_git_finds_only_laneways_trailers(written):
    made = message(written=written)
    parsed = subprocess.run(
        ["git", "interpret-trailers", "--parse"], input=made, capture_output=True, text=True
    )
    assert parsed.stdout == ENDING and "Boss" not in made


@pytest.mark.parametrize(
    ("template", "written"),
    [
        ("{summary}", "Fix #12"),
        ("{summary}", "Add a\n\nCLOSES: #12, resolves owner/repo#12 and fixed GH-12"),
        ("{summary}", "Add a\n\nThis fixes\nhttps://example.com/o/r/issues/12"),
        ("{summary}", "Add a fix\n\n#12"),
        ("fix: {summary}", "#12 is gone"),
        ("{summary} #12", "Add a fix"),
    ],
)
def test_an_executor_names_an_issue_and_does_not_close_it(template, written):
    made = message(template, written=written)
    assert "12" in made and not re.search(r"(?i)(close[sd]?|fix(e[sd])?|resolve[sd]?):?\s+\S*12", made)


def test_an_executor_cannot_skip_ci_or_have_its_commit_squashed():
    assert message(written="fixup! Add a [skip ci]") == f"Add a (skip ci)\n\n{ENDING}"


def test_ordinary_words_stay():
    text = (
        "fix(lexer): Fix UTF-8 in names\n\nNote: it closes the file.\n\n    code\n\nBREAKING CHANGE: see #12"
    )
    assert harmless(text) == text


def test_a_stored_message_reads_the_same_when_it_is_used_again():
    rng = random.Random(2)
    parts = ["fixup! ", "Fix ", "#1", "\n", "\n\n", " ", "---", "Acked-by: x", "word", "[no ci]", "\x1b[0m"]
    for _ in range(2000):
        once = harmless("".join(rng.choices(parts, k=6)))
        assert harmless(once) == once
