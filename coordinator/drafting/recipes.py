"""Recipes: plans that bring documents back in line with the code.

The agent only quotes. Laneway finds each quote in the repository and writes the checks itself. So every task
has evidence and a check that fails today, although no command of the agent's is run.
"""

import json
import posixpath
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from coordinator.drafting.answer import Answer, CheckTable, Draft, Task, draft_of, notes_of
from coordinator.drafting.guidance import TEMPLATES
from coordinator.input_faults import Fault, Faults, shown
from coordinator.preparation.file_kinds import CHANGELOG, FOR_AGENTS
from coordinator.readers.dependencies import repeated
from coordinator.readers.initiative import FOLDER
from coordinator.readers.validation import Table, read_reply
from coordinator.refusal import Reason
from kernel.policy import Policy
from lanes.git.objects import SYMLINK, list_tree
from lanes.git.repository import Repository
from lanes.text import one_line, printable

TITLES = {
    "stale-docs": "Bring the docs in line with the code",
    "agent-docs": "Bring the instructions for agents in line with the code",
}
_DOCUMENT = re.compile(
    r"(\.(md|mdx|mdc|markdown|rst|adoc)|(^|/)(README(\.txt)?|\.\w+rules)|\bdocs?/.*\.txt)$", re.I
)
_PAGE = re.compile(r"docs?/([^./]+/)*[a-z]+\.md")  # docs/agents.md is about agents, and not for them.
_NEVER_STALE = re.compile(
    rf"^{FOLDER}/|(^|/)(vendor|third[-_]party|node_modules|fixtures|testdata|adrs?|decisions)/"
    r"|(^|/)(\.changeset|changelogs?(\.d)?|changes|news(fragments)?|release[-_]?notes|history)[/.]"
    r"|(^|/)(licen[cs]e|copying|notice|code_of_conduct)[^/]*$|[*?]|^\s|\s$",
    re.IGNORECASE,
)
_MAX_KEPT_LINES = 150  # A README may hold years of history, and a check must stay readable.
_PROHIBITION = re.compile(r"\b(never|must not|do not|don['\u2019]t|forbidden|prohibited)\b", re.IGNORECASE)
_KEPT_SECTION = re.compile(
    r"^(#{1,6}) [ *]*(?:immune\Wbrain\s+preferences|change ?log|release notes)\b.*?(?=^(?!\1#)#+ |\Z)",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)


class _Claim(Table):
    quote: str
    replacement: str
    why: str
    evidence_path: str | None
    evidence: str


class _File(Table):
    path: str
    claims: list[_Claim]
    keep: list[str]


class _Reply(Table):
    files: list[_File]
    notes: list[str]


SCHEMA = json.dumps(_Reply.model_json_schema())


@dataclass(frozen=True)
class NothingStale:
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recipe:
    """Blocking."""

    name: str
    repository: Repository
    commit: str
    policy: Policy

    @property
    def is_for_agents(self) -> bool:
        return self.name == "agent-docs"

    @cached_property
    def files(self) -> list[str]:
        """Those that its tasks may change. A link to instructions for agents stands for its target."""
        for_agents = {path for path in self._tracked if FOR_AGENTS.search(path) and not _PAGE.fullmatch(path)}
        for_agents |= {self._link_target(path) for path in for_agents if _DOCUMENT.search(path)}
        return [
            path
            for path in self._tracked
            if _DOCUMENT.search(path) and path.isprintable() and (path in for_agents) == self.is_for_agents
            if not (_NEVER_STALE.search(path) or CHANGELOG.fullmatch(path) or self.policy.is_union(path))
            if not self.policy.is_forbidden(path) and self._link_target(path) == path
        ]

    def read_reply(self, reply: str, file: Path) -> Draft | NothingStale:
        """The plan is written to the scratch file `file`, to be read. Raises `Refusal` with all faults."""
        parsed, faults, tasks = read_reply(_Reply, reply), Faults(), []
        stale = [file for file in parsed.files if file.claims]
        for path in repeated(file.path for file in stale):
            faults.add(shown(path), "is there twice; put all its claims into one entry")
        for other, task_id in zip(stale, _task_ids([file.path for file in stale]), strict=True):
            with faults.at(shown(other.path)):
                tasks.append(self._task(task_id, other, faults))
        faults.raise_any(Reason.PLAN_INVALID)
        answer = Answer(title=TITLES[self.name], tasks=tasks, notes=parsed.notes)
        return draft_of(answer, file, self.policy, faults) if tasks else NothingStale(notes_of(answer))

    def _task(self, task_id: str, file: _File, faults: Faults) -> Task:
        if file.path not in self.files:
            raise Fault("is not one of the listed files")
        text = self._text(file.path)
        kept = []
        for rule in file.keep:
            with faults.at(f"{shown(file.path)}: keep"):
                kept.append(_found(rule, text, "the file"))
        kept += self._lines_to_keep(text)
        for number, claim in enumerate(file.claims, 1):
            with faults.at(f"{shown(file.path)}: claims[{number}]"):
                self._check_claim(claim, text, kept)
        path = shlex.quote(f"./{file.path}" if file.path.startswith("-") else file.path)
        gone = " ".join(f"-e {shlex.quote(claim.quote)}" for claim in file.claims)
        checks = [
            CheckTable(run=f"test -s {path} && ! grep -nF {gone} {path}", assertion="No stale text is left.")
        ]
        if kept:
            greps = (f"grep -qF -e {shlex.quote(line)} {path}" for line in dict.fromkeys(kept))
            stays = " &&\n".join(islice(greps, _MAX_KEPT_LINES))
            checks.append(
                CheckTable(run=stays, assertion="Safety rules, preferences and history are unchanged.")
            )
        goal = TEMPLATES.get_template("recipe_goal.md").render(
            path=file.path, claims=file.claims, line=lambda text: one_line(text, 2000)
        )
        return Task(id=task_id, goal=goal, scope=[file.path], checks=checks, prove=False)

    def _lines_to_keep(self, text: str) -> list[str]:
        """Whatever the agent says. Outside instructions for agents, "never" mostly describes."""
        lines = list(filter(_PROHIBITION.search, text.splitlines())) if self.is_for_agents else []
        lines += (line for section in _KEPT_SECTION.finditer(text) for line in section[0].splitlines())
        return [line.strip() for line in lines if line.strip() and _is_plain(line)]

    def _check_claim(self, claim: _Claim, text: str, kept: list[str]) -> None:
        quote = _found(claim.quote, text, "the file")
        if rule := next((line for line in kept if quote in line or line in quote), None):
            raise Fault(f"{shown(rule)} must stay; quote other text, or mention it in notes instead")
        if quote in claim.replacement:
            raise Fault("the replacement contains the quote, so the check could never pass; quote more")
        if (path := claim.evidence_path) is None:
            self._check_gone(claim.evidence, quote)
        elif path not in self._tracked or _is_prose(path):
            raise Fault(
                f"evidence_path: {shown(path)} is no file of the code, its tests or its configuration"
            )
        else:
            _found(claim.evidence, self._text(path), path)

    def _check_gone(self, name: str, quote: str) -> None:
        if not re.search(r"[^\W\d_]", name) or name not in quote:
            raise Fault("evidence: with no evidence_path, it must be a name or a path that the quote has")
        part = f"/{name.removeprefix('./').strip('/')}/"
        found = [path for path in self._tracked if part in f"/{path}/"]
        # A file that has gone is gone, even if a comment or an ignore file still names it.
        folder = f"{posixpath.dirname(name.removeprefix('./'))}/"
        if not any(path.startswith(folder) for path in self._tracked):
            search = ("grep", "-IlzFw", "-e", name, self.commit)
            hits = self.repository.git.text(*search, ok=(0, 1)).split("\0")[:-1]
            found += [path for hit in hits if not _is_prose(path := hit.partition(":")[2])]
        if found:
            raise Fault(f"evidence: {shown(name)} is not gone; see {found[0]}")

    @cached_property
    def _tracked(self) -> dict[str, bool]:
        """For each file, whether it is a link."""
        entries = list_tree(self.repository.git, "-r", self.commit)
        return {path: entry.mode == SYMLINK for path, entry in entries.items()}

    def _link_target(self, path: str) -> str:
        if not self._tracked[path]:
            return path
        target = self.repository.git.text("cat-file", "blob", f"{self.commit}:{path}")
        return posixpath.normpath(posixpath.join(posixpath.dirname(path), target))

    def _text(self, path: str) -> str:
        return (self.repository.read_file(self.commit, path) or b"").decode("utf-8-sig", "surrogateescape")


def _is_prose(path: str) -> bool:
    return bool(
        _DOCUMENT.search(path) or CHANGELOG.fullmatch(path) or path.startswith((".imm/", f"{FOLDER}/"))
    )


def _is_plain(text: str) -> bool:
    """Whether it is one line that a plan's file can hold unchanged."""
    return "\n" not in text and printable(text) == text


def _found(quote: str, text: str, where: str) -> str:
    if not quote.strip() or not _is_plain(quote) or quote not in text:
        raise Fault(f"{shown(quote)} is not in {where}; copy it exactly, from one line")
    return quote


def _task_ids(paths: list[str]) -> list[str]:
    names = [
        re.sub(r"[^a-z0-9]+", "-", path.lower().removesuffix(".md"))[-60:].strip("-") or "doc"
        for path in paths
    ]
    return [name if names.count(name) == 1 else f"{name}_{number}" for number, name in enumerate(names, 1)]
