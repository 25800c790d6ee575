"""The message of a landed commit: from the settings, the task's goal and what its executor wrote."""

import re
from collections.abc import Sequence

from kernel.intent import Intent
from lanes.text import printable

BATCH_TRAILER = "Immune-Brain-Batch"
TASK_TRAILER = "Laneway-Task"
_WIDTH = 72
_MOST_WIDTH = 100
"""A subject that is somewhat longer than `_WIDTH` reads better whole."""
_LEAST_ROOM = 30

_PLACE = re.compile(r"\{(task|goal|summary)\}")
_SENTENCE_END = re.compile(
    r"(?<!\be\.g)(?<!\bi\.e)(?<!\betc)(?<!\bvs)(?<![\s.])[.!?](?= [^a-z])|[\u3002\uff01\uff1f]"
)
_CLAUSE_END = re.compile(r"[,:;] | \(| [-\u2013—] ")
_CODE = re.compile(r"`[^`]*`")

# git reads trailers only in the last paragraph, but forges and bots read these wherever they stand.
_TRAILER = re.compile(
    r"\W*(?:\w[\w-]*-by|laneway-[\w-]+|immune-brain-[\w-]+|change-id|skip-checks|release-as)\s*:",
    re.IGNORECASE,
)
# At one of these git takes the message to have ended, and the paragraph before it for the trailers.
_ENDS_MESSAGE = re.compile(r"---|diff -|Index: |\S+ -+ >8 -+|Conflicts:")
# GitHub's words and GitLab's.
_CLOSES = re.compile(
    r"\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?)"
    r"(?=[\s:]*(?:issues?\s*)?[<\[(]?(?:[\w./-]*#\d|gh-\d|\S*/(?:issues|pull|work_items)/\d))",
    re.IGNORECASE,
)
_SKIPS_CI = re.compile(r"\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]", re.IGNORECASE)
_AUTOSQUASH = re.compile(r"\A(?:\s*(?:fixup|squash|amend)!)+\s*")


def commit_message(template: str, intent: Intent, written: str, trailers: Sequence[tuple[str, str]]) -> str:
    """`written` is the executor's message, or nothing."""
    goal = printable(intent.goal).strip()
    summary, _, body = harmless(written).partition("\n")
    subject = _one_line(intent.subject) if intent.subject else _subject(template, intent, summary)
    if summary and not intent.subject and _one_line(summary) not in subject:
        body = f"{summary}\n{body}"
    if not summary and goal not in subject:
        # Quoted, no line of the goal can pass for a trailer, or for the `---` after which git looks for none.
        body = "\n".join(f"> {line}".rstrip() for line in goal.splitlines())
    paragraphs = subject, body.strip("\n"), "\n".join(f"{name}: {value}" for name, value in trailers)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def harmless(written: str) -> str:
    """An executor's message, less all that git or a forge would act on."""
    lines = (_AUTOSQUASH.sub("", printable(line)).rstrip() for line in written.splitlines())
    text = "\n".join(line for line in lines if not _TRAILER.match(line)).strip()
    text = "\n".join(f"> {line}" if _ENDS_MESSAGE.match(line) else line for line in text.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", _without_commands(text))


def _without_commands(text: str) -> str:
    return _SKIPS_CI.sub(r"(\1)", _CLOSES.sub("Refs", text))


def _subject(template: str, intent: Intent, summary: str) -> str:
    def filled(goal: str, summary: str) -> str:
        values = {"task": intent.task_id, "goal": goal, "summary": summary}
        return _PLACE.sub(lambda place: values[place[1]], template)

    taken = len(filled("", ""))
    goal = _cut(_first_sentence(intent.goal), taken)
    subject = _one_line(filled(goal, _cut(_one_line(summary), taken) or goal))
    # The template's `fix: ` and a summary that starts with `#12` close an issue together.
    is_new_command = summary and len(_CLOSES.findall(subject)) > len(_CLOSES.findall(filled(goal, "…")))
    return (_without_commands(subject) if is_new_command else subject) or intent.task_id


def _first_sentence(goal: str) -> str:
    """It may be wrapped over several lines. A heading or a list ends it."""
    first, *rest = printable(goal).strip().splitlines() or [""]
    lines = [first.lstrip("#")] if re.match(r"#+ ", first) else [first]
    for line in rest if lines == [first] else ():
        if not line.lstrip()[:1].islower() and not line.lstrip().startswith("`"):
            break
        lines.append(line)
    text = _one_line(" ".join(lines))
    end = _SENTENCE_END.search(_hide_code(text))
    return text[: end.end()] if end else text.removesuffix(":")


def _cut(line: str, taken: int) -> str:
    """At the end of a clause if one is near, or else of a word. A first word that is too long stays whole."""
    room = max(_WIDTH - taken, _LEAST_ROOM)
    if len(line) <= max(_MOST_WIDTH - taken, room):
        return line
    hidden = _hide_code(line)
    if ends := [end.start() for end in _CLAUSE_END.finditer(hidden) if room // 2 <= end.start() <= room]:
        return line[: ends[-1]]
    space = max(line.rfind(" ", 0, room), 0) or line.find(" ", 0, _MOST_WIDTH)
    if space < 0 and len(line) <= _MOST_WIDTH:
        return line
    return f"{line[: space if space > 0 else room - 1]}…"  # Some scripts have no spaces.


def _hide_code(text: str) -> str:
    return _CODE.sub(lambda code: "X" * len(code[0]), text)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
