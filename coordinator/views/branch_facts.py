"""What git knows of a batch's commits, and the journal does not. Blocking."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from coordinator.batch.layout import Layout
from coordinator.batch.state import BatchState
from coordinator.views.manifests import dependencies_in, is_manifest
from lanes.git.errors import GitError
from lanes.git.program import Git

_MOST_MANIFESTS = 100


@dataclass(frozen=True)
class BranchFacts:
    subjects: Mapping[str, str] = field(default_factory=dict)
    """By commit."""
    new_dependencies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By manifest."""


NO_FACTS = BranchFacts()


def branch_facts(layout: Layout, state: BatchState) -> BranchFacts:
    """Return the facts, or none if git has pruned the commits."""
    git, base, head = git_of(layout), state.base_head, state.head
    if head == base:
        return NO_FACTS

    def packages(commit: str, path: str) -> set[str]:
        blob = git.run("cat-file", "blob", f"{commit}:{path}", ok=(0, 128)).stdout
        return dependencies_in(path, blob.decode("utf-8-sig", errors="replace"))

    try:
        lines = git.fields("log", "-z", "--no-show-signature", "--format=%H %s", f"{base}..{head}", "--")
        changed = git.fields("diff-tree", "-r", "-z", "--name-only", "--no-renames", base, head)
        manifests = list(filter(is_manifest, changed))[:_MOST_MANIFESTS]
        added = {path: packages(head, path) - packages(base, path) for path in manifests}
    except GitError:
        return NO_FACTS
    subjects = {commit: subject for line in lines for commit, _, subject in [line.partition(" ")]}
    return BranchFacts(subjects, {path: tuple(sorted(names)) for path, names in added.items() if names})


def git_of(layout: Layout) -> Git:
    return Git.at(layout.location.root, os.environ)
