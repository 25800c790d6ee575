"""What is worth saying before a run, and no reason to refuse it. Blocking."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from coordinator.preparation.proposal import Proposal
from coordinator.preparation.staffing import Staff
from coordinator.readers.rules import FLOORS_FILE, NO_TOUCH_FILE
from kernel.scope import Scope
from lanes.git.repository import Repository
from lanes.text import listed
from lanes.workspaces.environment import editable_installs, modules_above


def warnings_before(proposal: Proposal, staff: Mapping[str, Staff]) -> list[str]:
    settings, copies, found = proposal.settings, proposal.furnishing.copies, []
    hosts = (host for each in staff.values() for host in (each.executor, each.reviewer) if host)
    silent = sorted({host.name for host in hosts if not host.reports_cost})
    if silent and settings.max_cost is not None:
        text = f"--max-cost cannot count what these hosts spend, since they report no cost: {listed(silent)}"
        found.append(text)
    if idle := [entry for entry in settings.copy_files if not any(map(Scope([entry]).covers, copies))]:
        found.append(f"`copy` finds no untracked file for {listed(idle)}")
    found += _about_rules(proposal)
    around = hazards(proposal.repository, proposal.head, proposal.lanes_dir, proposal.env)
    return found + [f"{hazard.detail} {hazard.remedy}" for hazard in around]


def _about_rules(proposal: Proposal) -> Iterator[str]:
    """A file of rules that was never committed would otherwise seem to be in force."""
    repository, base = proposal.repository, proposal.batch.base if proposal.batch else proposal.head
    for name in (FLOORS_FILE, NO_TOUCH_FILE):
        path = repository.root / name
        if path.is_file() and path.read_bytes().split() != (repository.read_file(base, name) or b"").split():
            yield (
                f"{name} is not in force as your checkout has it. It is read from the batch's base,"
                f" {base[:12]}, where it must be committed as a plain file."
            )


@dataclass(frozen=True)
class Hazard:
    topic: Literal["imports", "lfs"]
    detail: str
    remedy: str


def hazards(repository: Repository, head: str, lanes_dir: Path, env: Mapping[str, str]) -> Iterator[Hazard]:
    """What in the surroundings can make a lane differ from a fresh clone, whatever the plan is."""
    if folders := [str(path) for root in repository.checkouts for path in editable_installs(env, root)]:
        yield Hazard(
            "imports",
            f"Your Python environment imports from your checkout: {listed(folders)}. Checks look in their"
            " lane first, but can still get your code: a module that a task has deleted, or a compiled one.",
            'Give each lane an environment of its own, as with setup = "uv sync" and checks that start with'
            " `uv run`.",
        )
    if (repository.root / "package.json").exists() and (modules := modules_above(lanes_dir)):
        yield Hazard(
            "imports",
            f"Node finds the packages in {listed(list(map(str, modules)))} from every lane, so a check can"
            " pass without a dependency that it needs.",
            "Pass --lanes-dir with a folder elsewhere.",
        )
    if repository.lacks_lfs(head):
        yield Hazard(
            "lfs",
            "The repository uses Git LFS, which is not set up here. Lanes get pointers in place of its"
            " files, and new ones are committed whole.",
            "Run `git lfs install`.",
        )
