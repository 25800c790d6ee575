import json

import pytest

from coordinator.drafting.answer import Decision, read_answer
from coordinator.drafting.questions import (
    Answers,
    questions_file,
    questions_text,
    read_answers,
    read_questions,
)
from coordinator.refusal import Refusal
from kernel.policy import Policy
from tests.support.project import SLUG

QUESTION = {
    "question": "Which blue?",
    "why": "The code has two.",
    "looked_at": ["README.md"],
    "recommended": "Navy.",
    "alternatives": ["Sky."],
}
TASK = {"id": "a", "goal": "Paint it.", "scope": ["a.txt"], "checks": [{"run": "test -f a.txt"}]}


def asked(*changes, known=()):
    return json.dumps({"known": known, "questions": [QUESTION | each for each in changes]})


def planned(*decisions):
    return json.dumps({"title": "Work", "tasks": [TASK | {"decisions": decisions}, TASK | {"id": "b"}]})


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / questions_file(SLUG)).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / questions_file(SLUG)).write_bytes(text.encode())
        return read_answers(tmp_path, SLUG)

    return read


def test_an_unedited_file_gives_the_recommendations_whatever_the_texts_hold(read):
    request = "Make it blue.\n\n# Heading\nAnswer: no\n    indented"
    tricky = {
        "question": "Why " * 22 + "Answer: x # y?",
        "why": "w\nAnswer: z",
        "alternatives": ["o\nQuestion: q"],
    }
    text = questions_text(
        SLUG, request, read_questions(asked({}, tricky, known=["It is\nred."]), ["README.md"])
    )
    decisions = (Decision("Q1", "Which blue?", "Navy."), Decision("Q2", tricky["question"], "Navy."))
    assert (
        read(text)
        == read("\ufeff" + text.replace("\n", "\r\n"))
        == Answers(request, ("It is red.",), decisions)
    )


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("Request: x\nQuestion 1: y\nAnswer:\n", ":3: the answer is empty"),
        ("Request: x\nQuestion 1: y\n  Answer: z\n", ":2: the question is not followed"),
        ("Request: x\nQuestion 1: y\nAnswer: z\nanswer: w", ":4: an answer must follow its question"),
        ("Use navy.\nRequest: x", ":1: belongs to no request"),
        ("Question: y\nAnswer: z", "Request:"),
    ],
)
def test_a_slip_in_the_file_is_named_by_its_line(read, text, fault):
    with pytest.raises(Refusal, match=fault):
        read(text)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ([{"looked_at": []}], "name the files that you read"),
        ([{"looked_at": ["ghost.py"]}], "ghost.py"),
        ([{"recommended": " "}], "recommended: must not be empty"),
        ([{}] * 6, "at most 5"),
    ],
)
def test_questions_that_skip_the_reading_or_the_recommendation_go_back(changes, fault):
    with pytest.raises(Refusal, match=fault):
        read_questions(asked(*changes), ["README.md"])


def test_a_decision_reaches_its_tasks_word_for_word_or_the_draft_goes_back(tmp_path):
    decisions = [Decision("Q1", "Which blue?", 'Navy, """not""" sky.'), Decision("Q2", "Gloss?", "No.")]
    with pytest.raises(Refusal, match=r"(?s)no decision 'Q7'.*Q2: reaches no task"):
        read_answer(planned("Q1", "Q7"), tmp_path / "work.toml", Policy(), decisions)
    first, second = read_answer(planned("Q1", "Q2"), tmp_path / "work.toml", Policy(), decisions).plan.tasks
    assert all(each.question in first.intent.goal and each.answer in first.intent.goal for each in decisions)
    assert second.intent.goal == "Paint it."


@pytest.mark.extended
@pytest.mark.preloaded
def test_the_persons_answer_ends_up_in_the_plan(project):
    project.write({"asked": asked({}), "try-1": planned(), "try-2": planned("Q1")}, project.flags)
    project.configure(host_command='grep -q Teal. && cat "$FLAGS/try-$LANEWAY_ATTEMPT" || cat "$FLAGS/asked"')
    assert "--questions" in project.laneway("draft", "--answers").stderr
    assert "Recommended: Navy." in project.laneway("draft", "Make it blue.", "--questions").stdout
    file = project.root / questions_file(SLUG)
    assert list(file.parent.iterdir()) == [file]
    file.write_text(file.read_text().replace("Navy.", "Teal."))
    assert "never overwritten" in project.laneway("draft", "Make it blue.", "--questions").stderr
    assert project.laneway("draft", "--answers", "--json").json["tries"] == 2
    assert "Teal." in (file.parent / f"{SLUG}.toml").read_text()
