"""A worktree that is moved by parts must end as one that was checked out whole."""

import os
import random

import pytest

from kernel.evidence import TreeEntry
from lanes.git.objects import EXECUTABLE, FILE, SYMLINK, edit
from lanes.git.program import Git
from lanes.git.worktree import Worktree
from tests.support.worktrees import Bench

# A name is a file in one commit and a folder in another.
PATHS = ["a", "b", "a/a", "a/b", "a/a/a", "b/a", "c/a", "c/b"]
MEDDLING = [
    "echo two >> README.md",
    "rm README.md",
    "chmod +x README.md",
    "rm -rf a; ln -s c a",
    "mkdir -p b.d/x",
]


@pytest.fixture
def bench(project, monkeypatch):
    monkeypatch.setattr("lanes.git.own_index.LARGE_INDEX_BYTES", 0)
    return Bench(project)


@pytest.fixture
def commands(monkeypatch):
    """Each git command that is run, without its settings."""
    seen, run = [], Git.run

    def spy(git, *args, **options):
        seen.append([each for each in args if each != "-c" and "=" not in each])
        return run(git, *args, **options)

    monkeypatch.setattr(Git, "run", spy)
    return seen


def random_commit(bench, dice):
    objects = bench.repository.objects
    tree = objects.tree_of(bench.base)
    for path in dice.sample(PATHS, dice.randrange(6)):
        node = TreeEntry(
            dice.choice([FILE, FILE, EXECUTABLE, SYMLINK]), objects.write_blob(dice.choice([b"c", b"d"]))
        )
        tree = edit(objects, tree, {path: node}, force=True)
    return bench.repository.commit_unchecked(tree, bench.base, "Some files\n")


def contents(root):
    paths = (path for path in root.rglob("*") if path.name != ".git")
    return {
        path.relative_to(root): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),  # noqa: PTH115
        )
        for path in paths
    }


@pytest.mark.extended
def test_any_series_of_moves_ends_as_a_fresh_checkout_does(bench, commands):
    dice = random.Random(4)
    for number, meddling in enumerate([*MEDDLING, *[""] * 15]):
        commit = random_commit(bench, dice)
        if meddling:
            bench.shell(meddling)
            bench.restore(commit)
        else:
            commands.clear()
            bench.worktree.point_at(commit, bench.branch, is_untouched=number % 2 == 0)
            assert number % 2 or ["read-tree", "--reset", "-u", commit] not in commands
        fresh = Worktree.create(bench.repository, bench.project.folder / f"fresh-{number}", commit)
        fresh.point_at(commit)
        assert contents(bench.path) == contents(fresh.path)
        assert bench.worktree.status() == []


def test_an_index_that_another_process_has_written_is_read_again(bench, project):
    project.git("config", "index.skipHash", "true")
    bench.restore(bench.base)
    bench.shell('touch new; GIT_INDEX_FILE="$(git rev-parse --git-dir)/laneway-index" git add new')
    assert list(bench.changes()) == ["new"]


def test_a_scan_dates_the_index_anew_only_if_it_finds_no_change(bench):
    index = bench.worktree.git_dir / "laneway-index"
    os.utime(index, (1, 1))
    assert bench.worktree.touched() == [] and index.stat().st_mtime > 1
    os.utime(index, (1, 1))
    bench.shell("echo two >> README.md")
    assert bench.worktree.touched() == ["README.md"] and index.stat().st_mtime == 1
