"""What a lane holds beside its snapshot and its furnishing, and keeps when it is put back. Blocking."""

import json

from lanes.git.files import write_whole
from lanes.git.worktree import Worktree
from lanes.workspaces.furnishing import Inventory, is_project_bytecode


class Belongings:
    """A lane's own ignored files. The list is on disk, so that what a check adds is known after a crash."""

    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree
        self._file = worktree.git_dir / "laneway-belongings.json"

    def note(self) -> None:
        """Bytecode is deleted instead: a check would run it in place of the agent's last edit."""
        own = self._worktree.untracked() - Inventory(self._worktree).kept.keys()
        bytecode = set(filter(is_project_bytecode, own))
        self._worktree.delete(bytecode)
        write_whole(self._file, json.dumps(list(own - bytecode)))

    def recall(self) -> list[str]:
        return list(json.loads(self._file.read_bytes())) if self._file.exists() else []

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)
