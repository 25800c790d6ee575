"""What can be said against a batch's checks without running them. Blocking."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePosixPath

from coordinator.plan import Plan
from coordinator.settings import Settings
from kernel.intent import Check, Intent
from kernel.scope import Entry, Scope
from lanes.git.repository import Repository
from lanes.text import listed, one_line

_NEVER_FAILS = re.compile(r"(?:.*(?:\|\||;)\s*)?(?:true|:|exit 0)|echo(?: [^;&|\n]*)?", re.DOTALL)
_WAYS_OUT = re.compile(r"\bexit(?! 0\b)|\bset -\w*e|\bexec\b")


def cannot_fail(script: str) -> bool:
    """Return whether the script plainly exits with 0, whatever the code is like."""
    return bool(_NEVER_FAILS.fullmatch(script.strip())) and not _WAYS_OUT.search(script)


def unchecked_batch(plan: Plan, settings: Settings) -> Iterator[str]:
    """Yield a warning if no check of the batch could fail."""
    own = [str(check) for task in plan.tasks if not task.intent.manual for check in task.intent.descriptors]
    if own and all(map(cannot_fail, (*own, *settings.guard_checks, *settings.final_checks))):
        yield (
            "No check of this batch can fail, so whatever the agents write will land. Give the tasks checks"
            " that run their code, or have `laneway init --refine` find `guard_checks`."
        )


def shared_checks(plan: Plan) -> dict[Check, int]:
    """Return the checks that several and most tasks have, each with the number of these."""
    counts = Counter(check for task in plan.tasks for check in task.intent.descriptors)
    return {check: number for check, number in counts.items() if number > max(len(plan.tasks) / 2, 1)}


def red_shared_check(command: str, tasks: int) -> str:
    """Return the warning about one of `shared_checks` that fails on the base."""
    return (
        f"`{one_line(command)}` is a check of {tasks} tasks, and fails on the base. While it does, each of"
        " them fails, however good its change. Fix that first, or give each task a check of its own."
    )


def missing_install(repository: Repository, settings: Settings) -> str | None:
    """Return a warning if checkouts will lack Node's packages. Other languages find theirs elsewhere."""
    if settings.setup or any("node_modules" in entry for entry in settings.copy_files):
        return None
    in_need = []
    for name in repository.git.fields("ls-files", "-z", "--", ":(glob)package.json", ":(glob)*/package.json"):
        with suppress(OSError, ValueError, RecursionError):
            match json.loads((repository.root / name).read_bytes()):
                case dict(manifest) if manifest.get("dependencies") or manifest.get("devDependencies"):
                    in_need.append(name)
    if not in_need or repository.git.fields("ls-files", "-z", "--", "node_modules", ".pnp.cjs"):
        return None
    return f"There is no `setup`, so lanes and checks lack the dependencies of {listed(in_need, 5)}."


def unmatched_inputs(intents: Sequence[Intent], tracked: Iterable[str]) -> Iterator[str]:
    """Yield a warning if some `inputs` match no tracked file, and nothing that a task may add."""
    files = sorted(tracked)
    known, scopes = set(files), Scope({entry for intent in intents for entry in intent.scope})

    def is_there(entry: Entry) -> bool:
        start = re.split(r"[^A-Za-z0-9_./-]", entry.path)[0].rstrip("/")
        rest = (files[place] for place in range(bisect_left(files, start), len(files)))
        near = takewhile(lambda path: path.startswith(start), rest)
        is_in_submodule = not known.isdisjoint(map(str, PurePosixPath(entry.text).parents))
        return is_in_submodule or any(map(entry.covers, near))

    unmatched = dict.fromkeys(
        f"{entry.text} ({intent.task_id})"
        for intent in intents
        for check in intent.descriptors
        for entry in Scope(check.inputs or ()).entries
        if not (
            is_there(entry) or any(scope.overlap(Scope([entry.text])) for scope in (intent.paths, scopes))
        )
    )
    if unmatched:
        yield (
            f"These `inputs` match no file and no task's scope: {listed(unmatched, 5)}. They are read from"
            " the repository's root. A check does not run again when a file that they miss changes."
        )
