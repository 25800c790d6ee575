"""The prompts for executors and reviewers, and the specifications in them. See `templates/`."""

import os
import re
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kernel.failure import Cause, Failure
from kernel.intent import Intent
from kernel.policy import Policy
from kernel.record import TaskRecord
from kernel.scope import Entry, InvalidScope
from lanes.briefing import NO_BRIEFING, Briefing
from lanes.commit_message import TASK_TRAILER
from lanes.git.repository import Repository
from lanes.templating import templates_in
from lanes.text import one_line, printable, shortened

FOLDER = "docs/specs/"
MAX_INLINE_BYTES = 100_000

# Between backticks a path may have spaces. In running text, the punctuation after it is not part of it.
_MENTION = re.compile(rf"`(?:\./)?({FOLDER}[^`\n]+)`|(?<![\w/-])(?:\./)?({FOLDER}[^\s`\"'<>()\[\]#]*\w)")


def spec_entries(intent: Intent) -> list[Entry]:
    """The files, folders and globs in the folder of specifications that the task names."""
    entries = [entry for entry in intent.paths.entries if f"{entry.path}/".startswith(FOLDER)]
    for text in (intent.goal, *(item.assertion for item in intent.acceptance)):
        for quoted, bare in _MENTION.findall(text):
            with suppress(InvalidScope):
                entries.append(Entry.parse(quoted or bare))
    return entries


def spec_paths(intent: Intent) -> list[str]:
    """Those of `spec_entries` that can be one file. They need not exist."""
    return list(dict.fromkeys(entry.path for entry in spec_entries(intent) if not entry.is_glob))


def read_specs(repository: Repository, record: TaskRecord, copies: Collection[str]) -> dict[str, str | None]:
    """The task's specifications as the executor got them, since it may have edited them. Blocking.

    One that is binary, or does not fit into a prompt, has no text.
    """
    specs: dict[str, str | None] = {}
    room = MAX_INLINE_BYTES
    for path in spec_paths(record.intent):
        content = repository.read_file(record.files.base, path)
        if content is None and path in copies:
            with suppress(OSError):
                content = (repository.root / path).read_bytes()
        if content is None:
            continue
        if len(content) > room or b"\0" in content:
            specs[path] = None
        else:
            specs[path] = content.decode("utf-8-sig", errors="replace")
            room -= len(content)
    return specs


_MOST_PATHS = 100
_MOST_COMMITS = 8
_MOST_SUBJECTS = 12
_TEMPLATES = templates_in("lanes")
_LOADING = threading.Lock()
"""The first lanes start together, and each would compile the template for itself."""


def executor_prompt(
    record: TaskRecord,
    policy: Policy,
    lane: Path,
    guard_checks: Sequence[str],
    others: Sequence[str] = (),
    subjects: Sequence[str] = (),
    briefing: Briefing = NO_BRIEFING,
) -> str:
    """`others` are from `conflicting_work`, and `subjects` from `recent_subjects`."""
    # Unlike pathlib, os.path takes a name that is too long for no file.
    specs = [path for path in spec_paths(record.intent) if os.path.isfile(lane / path)]  # noqa: PTH113
    with _LOADING:
        template = _TEMPLATES.get_template("executor.md")
    return template.render(
        record=record,
        failure=_still_to_fix(record, policy),
        briefing=briefing,
        told=_told(record, briefing),
        intent=record.intent,
        policy=policy,
        lane=lane,
        specs=specs,
        guard_checks=guard_checks,
        others=others,
        subjects=subjects,
    )


def _still_to_fix(record: TaskRecord, policy: Policy) -> Failure | None:
    """Return the last failure, unless it was no fault of the executor's or no longer holds."""
    match failure := record.failure:
        case Failure(Cause.UNFINISHED | Cause.MANUAL | Cause.TAKEN | Cause.REVIEW_INCOMPLETE):
            return None
        case Failure(Cause.UNPROVEN) if not policy.tests_for(record.intent):
            return None
        case Failure(Cause.QUESTION, question) if question in record.questions:
            return None
    return failure


def _told(record: TaskRecord, briefing: Briefing) -> list[tuple[str, str]]:
    """Return what people told this task and its earlier parts, each after the question that it answers."""
    own = list(zip(record.questions, record.notes, strict=True))
    return [*(note for note in briefing.earlier_notes if note not in own), *own]


def recent_subjects(repository: Repository, base: str, policy: Policy) -> list[str]:
    """Return the last subjects up to `base`, newest first, if the executor is to write one. Blocking."""
    if "{summary}" not in policy.style.subject:
        return []
    # Not Laneway's own, or the agents would copy each other.
    people = ("--no-merges", "--invert-grep", "--basic-regexp", f"--grep=^{TASK_TRAILER}: ")
    commits = repository.log(*people, f"--max-count={_MOST_SUBJECTS}", base, in_order=False)
    return [one_line(commit.subject, 120) for commit in reversed(commits)]


def conflicting_work(repository: Repository, record: TaskRecord) -> list[str]:
    """The messages of the last commits that changed the conflicting files, with their goals. Blocking."""
    paths = (f":(literal){path}" for path in record.conflicts[:_MOST_PATHS])
    since = f"{record.first_base}..{record.files.base}"
    commits = repository.log("--no-merges", f"--max-count={_MOST_COMMITS}", since, paths=paths)
    return [
        f"commit {commit.id[:12]}\n{shortened(printable(commit.message).strip(), 3000)}" for commit in commits
    ]


def reviewer_prompt(
    record: TaskRecord,
    angle: str,
    directive: str | None,
    *,
    diff: str | None,
    diff_file: str,
    specs: Mapping[str, str | None] | None = None,
    grown: Sequence[str] = (),
    briefing: Briefing = NO_BRIEFING,
    is_alone: bool = False,
) -> str:
    """Without `diff`, the reviewer is sent to `diff_file`. `specs` are from `read_specs`."""
    return _TEMPLATES.get_template("reviewer.md").render(
        record=record,
        intent=record.intent,
        angle=angle,
        directive=directive,
        diff=diff,
        diff_file=diff_file,
        specs=specs or {},
        grown=grown,
        briefing=briefing,
        told=_told(record, briefing),
        is_alone=is_alone,
    )
