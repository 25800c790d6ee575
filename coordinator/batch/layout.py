"""The names of one batch's branches, refs, files and folders."""

import hashlib
import os
import re
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from coordinator.plan import batch_branch
from kernel.policy import audit_branch
from lanes.git.location import Location
from lanes.git.ref_copies import LANE_BRANCHES
from lanes.git.repository import Repository

ABANDONED = "imm-abandoned"


@dataclass(frozen=True)
class Layout:
    location: Location
    slug: str

    def open_repository(self) -> Repository:
        """Return the repository, for git with this process's environment."""
        return Repository(self.location, os.environ)

    @property
    def branch(self) -> str:
        return batch_branch(self.slug)

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def audit_ref(self) -> str:
        return f"refs/heads/{audit_branch(self.slug)}"

    @property
    def origin_ref(self) -> str:
        return f"refs/remotes/origin/{self.branch}"

    @property
    def lane_branches(self) -> str:
        return f"{LANE_BRANCHES}/{self.slug}"

    @property
    def lane_refs(self) -> str:
        return f"refs/heads/{self.lane_branches}"

    def lane_branch(self, task_id: str) -> str:
        return f"{self.lane_branches}/{task_id}"

    def pins(self, task_id: str) -> str:
        return f"refs/laneway/{self.slug}/{task_id}"

    def old_head(self, commit: str) -> str:
        """Keeps a head that a rebuild has replaced."""
        return self.pins(f"_old/{commit[:12]}")

    @property
    def stash_pins(self) -> str:
        """No task's id starts like this."""
        return self.pins("_stash")

    @property
    def state(self) -> Path:
        return state_root(self.location) / self.slug

    @property
    def journal(self) -> Path:
        return self.state / "journal.sqlite"

    @property
    def lock(self) -> Path:
        return self.state / "runner.lock"

    @property
    def wakeup_pipes(self) -> Path:
        return self.state / "doorbells"

    @property
    def debug_log(self) -> Path:
        return self.state / "debug.log"

    @property
    def guard_logs(self) -> Path:
        return self.state / "guard"

    def task_folder(self, task_id: str) -> Path:
        return self.state / "tasks" / task_id

    def store(self, task_id: str) -> Path:
        return self.task_folder(task_id) / "kernel.sqlite"

    @property
    def key(self) -> str:
        """Tells this batch's processes and temporary folders from all others on the machine."""
        return _short_hash(self.state)

    def lanes_folder(self, lanes_dir: Path, batch_id: str) -> Path:
        """Under `lanes_dir`, which many repositories and batches share."""
        name = re.sub(r"[^A-Za-z0-9._-]+", "-", self.location.root.name).strip(".-")[:40] or "repository"
        return lanes_dir / f"{name}-{_short_hash(self.location.common_dir)}" / f"{self.slug}-{batch_id}"

    def own_lanes_folder(self, recorded: Path, batch_id: str) -> Path:
        """`recorded`, unless the repository was renamed or copied since a run recorded it."""
        is_own = recorded.parent.name.endswith(_short_hash(self.location.common_dir))
        return recorded if is_own else self.lanes_folder(recorded.parent.parent, batch_id)

    def scratch_folder_of(self, checkout: Path) -> Path | None:
        """The scratch folder of a batch of this slug that holds `checkout`, under any lanes' folder."""
        name = re.compile(rf"{re.escape(self.slug)}-\d{{8}}-[0-9a-f]{{8}}")
        folders = (scratch_folder(parent) for parent in checkout.parents if name.fullmatch(parent.name))
        return next(filter(checkout.is_relative_to, folders), None)


def new_batch_id() -> str:
    return f"{time.strftime('%Y%m%d', time.gmtime())}-{secrets.token_hex(4)}"


def state_root(location: Location) -> Path:
    return location.common_dir / "laneway"


def scratch_folder(lanes_folder: Path) -> Path:
    """For the guard's and the reviewers' checkouts. No task's id starts like this."""
    return lanes_folder / "_scratch"


def _short_hash(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:10]
