"""What stops the whole batch, since it is no task's fault and only a person can fix it."""

from pathlib import Path


class LineageBroken(Exception):
    def __init__(self, detail: str, head: str) -> None:
        super().__init__(detail)
        self.head = head
        """The last commit that is known to be good."""


class BranchCheckedOut(Exception):
    def __init__(self, branch: str, path: Path) -> None:
        super().__init__(f"{branch} is checked out at {path}, and is not moved under a work tree.")
        self.path = path


class BaseBroken(Exception):
    def __init__(self, commit: str, detail: str) -> None:
        super().__init__(f"A check fails on {commit[:12]} without any waiting task's change.\n{detail}")


class HookBroken(Exception):
    def __init__(self, detail: str) -> None:
        super().__init__(f"A git hook cannot run, even with no task's change.\n{detail}")


class ClusterUnavailable(Exception):
    """Checks cannot run on the cluster. That says nothing about any of them."""

    def __init__(self, detail: str, remedy: str) -> None:
        super().__init__(detail, remedy)  # Both, so that it can be pickled.
        self.detail = detail
        self.remedy = remedy
