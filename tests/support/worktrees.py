"""The git gateway on a scratch repository, with the git program of a test's choice."""

import os
from pathlib import Path

import pytest

from lanes.git.location import locate
from lanes.git.objects import diff
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree

_GITS = Path(__file__).parents[2] / ".tools/git"


def path_with_git(which):
    """A PATH on which the `oldest` or the `newest` supported git comes first."""
    if not (_GITS / which / "bin/git").exists():
        pytest.fail("Run .ci/tools/git.sh first.")
    return os.pathsep.join([str(_GITS / which / "bin"), os.environ["PATH"]])


def repository_of(project):
    return Repository(locate(project.root, project.env), project.env)


def shell(project, script, cwd=None):
    ran = project.call("sh", "-ec", script, cwd=cwd)
    assert ran.status == 0, ran.stderr
    return ran.stdout.rstrip("\n")


def add_submodule(project, path, files, *, parent=None):
    """Commit a new repository of `files` as a submodule, by a relative URL. Returns its upstream's folder."""
    upstream, parent = project.folder / f"upstream-{Path(path).name}", parent or project.root
    project.git("config", "--global", "user.name", "Tester")
    project.git("config", "--global", "user.email", "tester@example.com")
    project.git("init", "--quiet", "--initial-branch=main", upstream)
    project.commit(files, root=upstream)
    allowed = ("-c", "protocol.file.allow=always")
    project.git(*allowed, "submodule", "add", "--quiet", f"../{upstream.name}", path, cwd=parent)
    project.git("commit", "--quiet", "--message", f"Add {path}", cwd=parent)
    return upstream


class Bench:
    """A worktree at the project's HEAD, as a lane is."""

    def __init__(self, project, name="lane"):
        self.project = project
        self.repository = repository_of(project)
        self.base = self.repository.resolve("HEAD")
        self.path, self.branch = project.folder / name, name
        self.worktree = Worktree.create(self.repository, self.path, self.base)
        self.worktree.point_at(self.base, self.branch)

    def shell(self, script):
        return shell(self.project, script, self.path)

    def changes(self, leave_out=()):
        """Take a snapshot: the new node of each changed path, or None."""
        self.tree = self.worktree.snapshot(self.base, leave_out)
        objects = self.repository.objects
        return {each.path: each.new for each in diff(objects, objects.tree_of(self.base), self.tree)}

    def restore(self, commit=None):
        """As after QA: to `commit`, or else to the last snapshot."""
        commit = commit or self.repository.commit_unchecked(self.tree, self.base, "Snapshot\n")
        self.worktree.point_at(commit, self.branch)
        self.worktree.delete(self.worktree.untracked())
