"""`laneway init --refine`: an agent proposes `setup` and the checks, and Laneway keeps what it sees pass."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tomlkit
from pydantic import ConfigDict, Field

from coordinator.actions.proposals import Proposer, Rejected, Request
from coordinator.actions.scratch_checks import open_scratch_checks
from coordinator.batch.layout import Layout
from coordinator.fields import check_text
from coordinator.input_faults import Faults, shown
from coordinator.new_files import edit_file
from coordinator.plan import Plan
from coordinator.preparation.check_warnings import cannot_fail
from coordinator.readers.settings import SETTINGS_FILE
from coordinator.readers.validation import Table, read_reply
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from kernel.policy import Policy
from lanes.asking import require_every_key
from lanes.git.location import locate
from lanes.templating import templates_in
from lanes.text import listed, one_line, printable
from lanes.verdict import Verdict

_KEYS = ("setup", "guard_checks", "final_checks")
_MAX_CHECKS = 20
_SLUG = "init"
"""Names the folders of its checkouts."""


class _Answer(Table):
    model_config = ConfigDict(json_schema_extra=require_every_key)

    setup: str | None = None
    guard_checks: list[str]
    final_checks: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)


@dataclass(frozen=True)
class LeftOut:
    command: str
    why: str


@dataclass(frozen=True)
class Tried:
    """What has passed of one proposal."""

    setup: str | None
    guard_checks: tuple[str, ...]
    final_checks: tuple[str, ...]
    left_out: tuple[LeftOut, ...]
    notes: tuple[str, ...]

    @property
    def checks(self) -> tuple[str, ...]:
        return (*self.guard_checks, *self.final_checks)


@dataclass(frozen=True)
class Refined(Tried):
    removed: tuple[str, ...]
    """The checks that the settings had, and no longer have."""
    tries: int
    cost_usd: float | None


class Refiner:
    """The agent's commands run as checks do: confined, in a new checkout of HEAD.

    Everything raises `Refusal`, or what `errors.explain` knows.
    """

    def __init__(
        self, flags: Settings, cwd: Path, env: Mapping[str, str], *, tries: int, say: Callable[[str], None]
    ) -> None:
        self._proposer = Proposer(Layout(locate(cwd, env), _SLUG), flags, env, tries, say)
        self._settings, self._say = self._proposer.settings, say
        self._best: Tried | None = None

    def refine(self, suite_place: str | None = None) -> Refined:
        """Put what has passed into `laneway.toml`, which must exist."""
        schema, prompt = json.dumps(_Answer.model_json_schema()), partial(self._prompt, suite_place)
        request = Request("set of checks", schema, prompt, self._read, (), ("docs/initiatives/example.toml",))
        proposal = self._proposer.propose(request)
        tried, old = proposal.value, self._settings
        edit_file(self._proposer.repository.root / SETTINGS_FILE, partial(_with_tried, tried))
        removed = tuple(
            check for check in (*old.guard_checks, *old.final_checks) if check not in tried.checks
        )
        return Refined(**vars(tried), removed=removed, tries=proposal.tries, cost_usd=proposal.usage.cost_usd)

    def _prompt(self, suite_place: str | None, rejected: Rejected | None) -> str:
        present = json.dumps(
            {key: getattr(self._settings, key) for key in _KEYS}, indent=2, ensure_ascii=False
        )
        template = templates_in("coordinator.starter").get_template("refine.md")
        return template.render(present=present, suite_place=suite_place, rejected=rejected)

    async def _read(self, reply: str, _: Path) -> Tried:
        """Any failure goes back to the agent. After its last try, the proposal that got furthest counts."""
        try:
            tried = await self._try(_checked(read_reply(_Answer, reply)))
            if not tried.left_out:
                return tried
            if tried.checks and (not self._best or len(tried.checks) >= len(self._best.checks)):
                self._best = tried
            raise Refusal(Reason.PLAN_INVALID, "\n\n".join(left.why for left in tried.left_out), "")
        except Refusal as refusal:
            if refusal.reason is Reason.PLAN_INVALID and self._proposer.is_last_try and self._best:
                return self._best
            raise

    async def _try(self, answer: _Answer) -> Tried:
        values = {"guard_checks": tuple(answer.guard_checks), "final_checks": tuple(answer.final_checks)}
        settings = self._settings.model_copy(update={"setup": answer.setup, **values})
        prepared, head = self._proposer.prepared(settings, Plan(_SLUG, "", ()), Policy()), self._proposer.head
        left_out = {}
        async with open_scratch_checks(prepared) as scratch:
            if answer.setup:
                self._say(f"Trying setup: {one_line(answer.setup)}")
            if not (verdict := await scratch.set_up(head)).passed:
                raise Refusal(Reason.PLAN_INVALID, f"{verdict.detail}\n{verdict.refusal}".strip(), "")
            scripts = (*answer.guard_checks, *answer.final_checks)
            for script, check in zip(scripts, (*prepared.guard_checks, *prepared.final_checks), strict=True):
                self._say(f"Trying: {one_line(script)}")
                if why := _objection(script, await scratch.check(head, check)):
                    left_out[script] = why
        return Tried(
            answer.setup,
            tuple(check for check in answer.guard_checks if check not in left_out),
            tuple(check for check in answer.final_checks if check not in left_out),
            tuple(LeftOut(script, why) for script, why in left_out.items()),
            tuple(line for note in answer.notes if (line := one_line(note, 2000))),
        )


def _checked(answer: _Answer) -> _Answer:
    """Return the answer with each command once, as the settings can hold it. Raises `Refusal`."""
    faults = Faults()
    setup = (answer.setup or "").strip() or None
    guard = list(dict.fromkeys(check.strip() for check in answer.guard_checks))
    final = [check for check in dict.fromkeys(map(str.strip, answer.final_checks)) if check not in guard]
    for command in (*filter(None, [setup]), *guard, *final):
        with faults.at(shown(command)):
            if check_text(command) != printable(command):
                faults.add(shown(command), "has a control character")
    if not 0 < len(guard) + len(final) <= _MAX_CHECKS:
        faults.add("guard_checks", f"give from 1 to {_MAX_CHECKS} checks in all")
    faults.raise_any(Reason.PLAN_INVALID)
    return answer.model_copy(update={"setup": setup, "guard_checks": guard, "final_checks": final})


def _objection(script: str, verdict: Verdict) -> str | None:
    if not verdict.passed:
        return f"{verdict.detail}\n{verdict.refusal}".strip()
    if verdict.modified:
        return f"The check `{one_line(script)}` changes {listed(verdict.modified, 5)}, and may only check."
    return f"The check `{one_line(script)}` cannot fail." if cannot_fail(script) else None


def _with_tried(tried: Tried, text: str) -> str:
    """Return the settings with the values that were tried. A comment keeps each old one."""
    old = tomlkit.parse(text).unwrap()
    new: dict[str, object] = {key: getattr(tried, key) for key in _KEYS[1:]} | {"setup": tried.setup}
    new = {key: list(value) if isinstance(value, tuple) else value for key, value in new.items()}
    changed = {key: value for key, value in new.items() if (value or None) != (old.get(key) or None)}
    for key in changed.keys() - old.keys():
        # Where `init` has left an example, the value takes its place.
        text = re.sub(
            rf"\A((?:(?!\[).*\n)*?)# ({key} = )(\"make \w+\"|\[\"make \w+\"\])\n", r"\1\2\3\n", text
        )
    document = tomlkit.parse(text)
    for key, value in changed.items():
        if value is None:
            continue
        item = tomlkit.item(value)
        if isinstance(value, list):
            item = tomlkit.array(item.as_string()).multiline(len(str(value)) > 80)
        document[key] = item.comment(f"Before: {json.dumps(old[key])}") if key in old else item
    text = document.as_string()
    if "setup" in changed:
        # What another `setup` reads is not known.
        gone = [key for key in ("setup_inputs", *(() if tried.setup else ("setup",))) if key in old]
        for key in gone:
            del document[key]
        text = re.sub(r"(?m)^# All that it reads\..*\n", "", document.as_string())
        text = "".join(f"# Before: {key} = {json.dumps(old[key])}\n" for key in gone if key == "setup") + text
    return text
