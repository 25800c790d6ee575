"""Immune-Brain's TaskIntent files: one task each, which the slices of both its carriers name by id."""

import hashlib
import json
import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from coordinator.fields import (
    MAX_CHECKS,
    LiteralPath,
    RiskName,
    ScopeEntries,
    Text,
    WritablePaths,
    check_argument,
    check_name,
    check_text,
    literal_path,
)
from coordinator.input_faults import Fault, Faults, shown
from coordinator.plan import Task
from coordinator.readers.dependencies import TaskLinks, check_graph, repeated
from coordinator.readers.files import KIB, parse_json, read_text
from coordinator.readers.validation import Table, validate
from kernel.audit import AUDIT_ROOT, RECEIPT_FILE
from kernel.intent import Acceptance, Check, Command, Floor, Intent, Risk, raised

_MAX_ARGUMENT_BYTES = 512


def _argument(text: str) -> str:
    if len(check_argument(text).encode()) > _MAX_ARGUMENT_BYTES:
        raise Fault(f"is longer than the limit of {_MAX_ARGUMENT_BYTES} bytes")
    return text


def _program(text: str) -> str:
    if "/" in text and (not text.startswith("./") or literal_path(text) == "."):
        raise Fault(f"must be a program's bare name, or ./path from the repository's root, not {shown(text)}")
    return text


_Program = Annotated[Text, AfterValidator(_program)]


class _Invocation(Table):
    argv: list[Annotated[str, AfterValidator(check_argument)]]
    cwd: LiteralPath
    timeout_ms: int = Field(ge=1, le=600_000)
    max_output_bytes: int = Field(ge=1, le=262_144)

    def of(self, program: str) -> Command:
        if "/" in program:
            # The file gives it from the repository's root, and a `Command` from its own folder.
            path = posixpath.relpath(f"/{literal_path(program)}", f"/{self.cwd}")
            program = path if path.startswith("../") else f"./{path}"
        return Command((program, *self.argv), self.cwd, self.timeout_ms / 1000, self.max_output_bytes)


class _Version1(_Invocation):
    contract: Literal["assurance_kernel/verification_descriptor/v1"]
    runner_id: _Program
    runner_version: Text

    def descriptor(self) -> Check:
        return Check(self.of(self.runner_id))


class _Command(_Invocation):
    executable: _Program
    argv: list[Annotated[str, AfterValidator(_argument)]] = Field(max_length=64)

    def command(self) -> Command:
        return self.of(self.executable)


class _Environment(Table):
    prepare: _Command | None = None
    writable_paths: WritablePaths | None = None


class _Version2(Table):
    contract: Literal["assurance_kernel/verification_descriptor/v2"]
    command: _Command
    environment: _Environment | None = None

    def descriptor(self) -> Check:
        environment = self.environment or _Environment()
        prepare, writable = environment.prepare, environment.writable_paths
        return Check(
            self.command.command(),
            prepare.command() if prepare else None,
            None if writable is None else tuple(sorted(set(writable))),
        )


def read_descriptor(text: str, faults: Faults, where: str) -> Check | None:
    with faults.at(where):
        data = parse_json(text)
        model: type[_Version1 | _Version2]
        match data:
            case {"contract": "assurance_kernel/verification_descriptor/v1"}:
                model = _Version1
            case {"contract": "assurance_kernel/verification_descriptor/v2"}:
                model = _Version2
            case _:
                raise Fault("must have the contract assurance_kernel/verification_descriptor/v1 or v2")
        if file := validate(model, data, faults, where):
            return file.descriptor()
    return None


MAX_INTENT_BYTES = 64 * KIB
_ARCHIVE = "docs/plans/archive"
_FOLDERS = ("docs/plans", _ARCHIVE)


class _Item(Table):
    id: Text
    assertion: Text
    verification: Text


class _TaskIntent(Table):
    contract: Literal["assurance_kernel/task_intent/v1"]
    task_id: str
    goal: Annotated[str, Field(max_length=2000), AfterValidator(check_text)]
    acceptance: list[_Item] = Field(min_length=1, max_length=MAX_CHECKS)
    scope_hint: ScopeEntries
    risk: RiskName
    revision: int = Field(ge=1)
    owner: Literal["user"]


@dataclass(frozen=True)
class IntentFile:
    source: str
    intent: Intent
    content: _TaskIntent

    def hash(self, floors: tuple[Floor, ...] = ()) -> str:
        """The hash by which Immune-Brain knows this intent. It is not `Intent.hash`."""
        risk = raised(self.intent.risk, floors, self.intent.paths)
        canonical = self.content.model_dump() | {"scope_hint": self.intent.scope, "risk": risk}
        text = json.dumps(canonical, sort_keys=True, ensure_ascii=False)
        return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class Slice:
    """What a carrier says of one task."""

    id: str
    task_id: str
    where: str
    blocked_by: tuple[str, ...]
    issue: int | None = None
    intent_hash: str | None = None
    is_completed: bool = False
    """Whether its issue was closed as completed."""


def read_tasks(
    root: Path, slices: Sequence[Slice], floors: tuple[Floor, ...], faults: Faults
) -> tuple[tuple[Task, ...], tuple[str, ...]]:
    """Returns the tasks, and the intent files that they were read from."""
    tasks, sources, links = [], [], []
    first: dict[str, Slice] = {}
    for piece in slices:
        where = f"{piece.where}: task {shown(piece.task_id)}"
        links.append(TaskLinks(piece.task_id, where, piece.blocked_by))
        if first.setdefault(piece.id, piece) is not piece:
            faults.add(piece.where, f"the slice id {shown(piece.id)} is also used at {first[piece.id].where}")
        if file := read_intent(root, piece.task_id, faults, where):
            # An issue may be older than the floor. That is the same intent still, and the floor holds anyway.
            if piece.intent_hash is not None and piece.intent_hash not in (file.hash(floors), file.hash()):
                faults.add(
                    where,
                    f"intent-hash: the issue has {shown(piece.intent_hash)}, but {file.source} now has "
                    f"{file.hash(floors)}; restore the file, or update the issue's marker",
                )
            is_done = piece.is_completed or _is_done(root, file)
            tasks.append(Task(file.intent, piece.blocked_by, issue=piece.issue, is_done=is_done))
            sources.append(file.source)
    check_graph(links, faults)
    return tuple(tasks), tuple(sources)


def _is_done(root: Path, file: IntentFile) -> bool:
    """Immune-Brain archives the intent of a task that it has stopped, too. Its proof tells the two apart."""
    try:
        proof = parse_json(
            read_text(root / AUDIT_ROOT / file.intent.task_id / RECEIPT_FILE, MAX_INTENT_BYTES)
        )
    except Fault:
        return file.source.startswith(f"{_ARCHIVE}/")
    return isinstance(proof, dict) and proof.get("terminal_lifecycle", proof.get("terminal_phase")) == "done"


def read_intent(root: Path, task_id: str, faults: Faults, named_at: str) -> IntentFile | None:
    """`named_at` is the place in the carrier that names the task."""
    with faults.at(named_at):
        sources = [f"{folder}/{check_name(task_id)}.intent.json" for folder in _FOLDERS]
        if not (source := next((source for source in sources if os.path.lexists(root / source)), None)):
            raise Fault(f"has no intent file: neither {' nor '.join(sources)} exists")
        with faults.at(source):
            return _read(root, source, task_id, faults)
    return None


def _read(root: Path, source: str, task_id: str, faults: Faults) -> IntentFile | None:
    if any((root / path).is_symlink() for path in (Path(source), *Path(source).parents[:-1])):
        raise Fault("is a symbolic link, or in a folder that is one")
    before = len(faults)
    data = parse_json(read_text(root / source, MAX_INTENT_BYTES))
    if (content := validate(_TaskIntent, data, faults, source)) is None:
        return None
    if content.task_id != task_id:
        message = f"task_id: must be {task_id!r}, as the file is named, not {shown(content.task_id)}"
        faults.add(source, message)
    for name in repeated(item.id for item in content.acceptance):
        faults.add(source, f"acceptance: two items have the id {shown(name)}")
    acceptance = []
    for item in content.acceptance:
        where = f"{source}: acceptance {shown(item.id)}: verification"
        if check := read_descriptor(item.verification, faults, where):
            acceptance.append(Acceptance(item.id, check, item.assertion))
    intent = Intent(
        task_id, content.goal, _normalized(content.scope_hint), tuple(acceptance), Risk(content.risk)
    )
    return IntentFile(source, intent, content) if len(faults) == before else None


def _normalized(scope: list[str]) -> tuple[str, ...]:
    entries = {entry.rstrip("/") for entry in scope}
    plain = {entry for entry in entries if "*" not in entry and "?" not in entry}
    outermost = [
        entry
        for entry in entries
        if plain.isdisjoint(entry[:end] for end, character in enumerate(entry) if character == "/")
    ]
    # The hash depends on this order, and JavaScript compares strings by their UTF-16 code units.
    return tuple(sorted(outermost, key=lambda entry: entry.encode("utf-16-be")))
