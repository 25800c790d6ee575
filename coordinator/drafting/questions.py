"""Questions before a plan: an agent's reply, the file in which a person answers, and reading that back."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from coordinator.drafting.answer import Decision
from coordinator.drafting.guidance import TEMPLATES
from coordinator.fields import MAX_TEXT
from coordinator.input_faults import Faults, shown
from coordinator.readers.files import KIB, read_text
from coordinator.readers.initiative import FOLDER
from coordinator.readers.validation import Table, read_reply
from coordinator.refusal import Reason
from lanes.text import one_line, printable

MAX_QUESTIONS = 5
_MAX_FILE_BYTES = 512 * KIB
_LABEL = re.compile(r"(request|known|question|answer)(?: *\d+)? *[:\uff1a](.*)", re.IGNORECASE)
_COMMENT = re.compile(r"#(\s.*)?")


class Question(Table):
    question: str
    why: str
    looked_at: list[str]
    recommended: str
    alternatives: list[str]


class Questions(Table):
    known: list[str]
    questions: list[Question]


SCHEMA = json.dumps(Questions.model_json_schema())


@dataclass(frozen=True)
class Answers:
    request: str
    known: tuple[str, ...]
    decisions: tuple[Decision, ...]


def questions_file(slug: str) -> str:
    """Not Markdown, since that would be a plan."""
    return f"{FOLDER}/{slug}.questions.txt"


def read_questions(reply: str, tracked: Collection[str]) -> Questions:
    """Raises `Refusal` with all faults."""
    parsed, faults = read_reply(Questions, reply), Faults()
    paths = {*tracked, *(str(folder) for path in tracked for folder in Path(path).parents)}
    if len(parsed.questions) > MAX_QUESTIONS:
        faults.add("questions", f"ask at most {MAX_QUESTIONS}: those that change the plan most")
    for number, question in enumerate(parsed.questions, 1):
        where = f"questions[{number}]"
        for key in ("question", "why", "recommended"):
            if not one_line(getattr(question, key)):
                faults.add(where, f"{key}: must not be empty")
        if tracked and not question.looked_at:
            faults.add(where, "looked_at: name the files that you read, and that leave it open")
        for path in question.looked_at:
            if str(Path(path)) not in paths:
                faults.add(where, f"looked_at: {shown(path)} is no path from the repository's root")
    faults.raise_any(Reason.PLAN_INVALID)
    return parsed


def questions_text(slug: str, request: str, questions: Questions) -> str:
    """Every further line of a text is indented, so that none is read back as a label."""
    request = "\n    ".join(printable(request).strip().splitlines())
    return TEMPLATES.get_template("questions.txt").render(
        slug=slug, request=request, questions=questions, line=lambda text: one_line(text, 2000)
    )


def read_answers(root: Path, slug: str) -> Answers:
    """Raises `Refusal` with all of the file's faults."""
    name, faults = questions_file(slug), Faults()
    action = "Correct the file, and run this again."
    if not (root / name).exists():
        action = f"laneway draft {slug} 'WHAT YOU WANT' --questions"
    with faults.at(name):
        fields = _fields(read_text(root / name, _MAX_FILE_BYTES))
        requests = [text for _, label, text in fields if label == "request" and text]
        if len(requests) != 1:
            faults.add(name, "must have one line that starts with `Request:` and says what you want")
        decisions, labels = list[Decision](), [None, *(label for _, label, _ in fields), None]
        for index, (number, label, text) in enumerate(fields):
            where, before, after = f"{name}:{number}", labels[index], labels[index + 2]
            if not label:
                faults.add(where, "belongs to no request or question; a comment starts with `# `")
            elif label in ("question", "answer") and not 0 < len(text) <= MAX_TEXT // 16:
                faults.add(where, f"the {label} is {'too long' if text else 'empty'}")
            elif label == "question" and after != "answer":
                faults.add(where, "the question is not followed by a line that starts with `Answer:`")
            elif label == "answer" and before != "question":
                faults.add(where, "an answer must follow its question, and a question has only one")
            elif label == "answer":
                question = one_line(fields[index - 1][2], MAX_TEXT)
                decisions.append(Decision(f"Q{len(decisions) + 1}", question, text))
        if not faults:
            known = tuple(one_line(text, 2000) for _, label, text in fields if label == "known")
            return Answers(requests[0], known, tuple(decisions))
    raise faults.refusal(Reason.INVALID_REQUEST, action)


def _fields(text: str) -> list[tuple[int, str, str]]:
    """Each label's line number, the label, and the text up to the next one."""
    fields: list[tuple[int, str, list[str]]] = []
    for number, line in enumerate(map(printable, re.split(r"\r\n?|\n", text)), 1):
        if found := _LABEL.fullmatch(line):
            fields.append((number, found[1].lower(), [found[2]]))
        elif _COMMENT.fullmatch(line):
            continue
        elif fields:
            fields[-1][2].append(line.removeprefix("    ").rstrip())
        elif line.strip():
            fields.append((number, "", [line]))
    return [(number, label, "\n".join(lines).strip()) for number, label, lines in fields]
