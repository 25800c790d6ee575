"""Closing the issue of a task that has landed."""

from collections.abc import Mapping

from pydantic import BaseModel

from coordinator.github.client import GitHubError, connect
from coordinator.refusal import Reason, Refusal


class _State(BaseModel):
    state: str


def close_issue(repository: str, number: int, commit: str, env: Mapping[str, str]) -> None:
    """Close the issue as completed and name the commit, unless it is closed already. Raises `Refusal`."""
    path = f"repos/{repository}/issues/{number}"
    step = "was not closed"
    try:
        with connect(env) as github:
            if github.get(path, _State).state == "closed":
                return
            github.request("PATCH", path, {"state": "closed", "state_reason": "completed"})
            step = "was closed, but without a comment"
            github.request("POST", f"{path}/comments", {"body": f"Landed on the batch branch as {commit}."})
    except GitHubError as error:
        detail = f"{repository}#{number} {step}: {error}"
        raise Refusal(Reason.IO_ERROR, detail, error.recovery_action) from None
