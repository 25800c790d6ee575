"""The old place of these names, until their last users have moved."""

from coordinator.github.client import GitHubError
from coordinator.github.issues import close_issue

__all__ = ["GitHubError", "close_issue"]
