"""A snapshot holds the files that are there, whatever was done to git around them."""

import os
import sys

import pytest

from lanes.git.objects import EXECUTABLE, FILE, SYMLINK
from tests.support.worktrees import Bench, shell

FILES = {"file": "one\n", "folder/inner": "inner\n", "other/inner": "other\n", ".gitignore": "*.log\n"}
CONFLICT = """
    git switch -qc side; echo side > file; git commit -qam side
    git switch -q lane; echo mine > file; git commit -qam mine
"""
LATIN_1 = os.fsdecode(b"caf\xe9")
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any name")

HABITS = {
    "commits": ("echo 2 > file; git commit -qam x; echo n > new", {"file": FILE, "new": FILE}),
    "stages, then undoes": ("echo 2 > file; git add file; echo one > file", {}),
    "index.lock": ('echo 2 > file; touch "$(git rev-parse --git-dir)/index.lock"', {"file": FILE}),
    "corrupt index": ('echo 2 > file; echo junk > "$(git rev-parse --git-dir)/index"', {"file": FILE}),
    "half a merge": (CONFLICT + "! git merge side", {"file": FILE}),
    "half a rebase": (CONFLICT + "! git rebase side", {"file": FILE}),
    "bisects": ("git bisect start; git bisect bad; echo 2 > file", {"file": FILE}),
    "detaches": ("git switch -q --detach; echo 2 > file; git commit -qam x", {"file": FILE}),
    "orphan branch": ("git checkout -q --orphan none; echo 2 > file", {"file": FILE}),
    "assume-unchanged": ("git update-index --assume-unchanged file; echo 2 > file", {"file": FILE}),
    "skip-worktree": ("git update-index --skip-worktree file; echo 2 > file", {"file": FILE}),
    "same size and time": ("cp -p file t; echo two > file; touch -r t file; rm t", {"file": FILE}),
    "goes sparse": (
        "echo 2 > file; git sparse-checkout init --cone; git sparse-checkout set other",
        {"file": FILE},
    ),
    "deletes .git": ("rm .git; echo 2 > file", {"file": FILE}),
    "inits again": ("rm .git; git init -q; echo 2 > file; git add file", {"file": FILE}),
    "nested repositories": (
        "git init -q a; git init -q a/b; git init -q empty; touch a/x a/b/y",
        {"a/x": FILE, "a/b/y": FILE},
    ),
    "inits a tracked folder": ("git init -q folder; touch folder/x", {"folder/x": FILE}),
    "info/exclude": ('echo new >> "$(git rev-parse --git-path info/exclude)"; touch new', {"new": FILE}),
    "global ignore": ("mkdir -p ~/.config/git; echo new > ~/.config/git/ignore; touch new", {"new": FILE}),
    ".gitignore": (
        "printf 'file\\nnew\\n' > .gitignore; touch new; echo 2 > file",
        {".gitignore": FILE, "file": FILE},
    ),
    "caches": ("mkdir __pycache__ node_modules; touch __pycache__/x node_modules/y z.log", {}),
    "wanted cache name": (
        "mkdir -p t/node_modules; touch t/node_modules/y; echo '!node_modules' > t/.gitignore",
        {"t/.gitignore": FILE, "t/node_modules/y": FILE},
    ),
    "chmod": ("chmod +x file", {"file": EXECUTABLE}),
    "file to folder": ("rm file; mkdir file; touch file/x", {"file": None, "file/x": FILE}),
    "file to repository": ("rm file; git init -q file; touch file/x", {"file": None, "file/x": FILE}),
    "file to link": ("rm file; ln -s folder file", {"file": SYMLINK}),
    "file to pipe": ("rm file; mkfifo file pipe", {"file": None}),
    "folder to file": ("rm -r folder; touch folder", {"folder": FILE, "folder/inner": None}),
    "folder to link": ("rm -r folder; ln -s other folder", {"folder": SYMLINK, "folder/inner": None}),
    "odd names": ("touch ./-n 'a\nb' ':(top)*' 日本", dict.fromkeys(["-n", "a\nb", ":(top)*", "日本"], FILE)),
}


def modes(changes):
    return {path: node and node.mode for path, node in changes.items()}


@pytest.mark.sample(plain=15, extended=25)
@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_changes_nothing_about_what_is_seen_and_leaves_a_usable_lane(project, habit):
    script, expected = HABITS[habit]
    project.commit(FILES)
    bench = Bench(project)
    bench.shell(script)
    assert modes(bench.changes()) == expected
    bench.restore()
    seen = bench.shell("git symbolic-ref --short HEAD; git status | tail -n +2; git rev-parse HEAD^{tree}")
    assert seen.splitlines() == ["lane", "nothing to commit, working tree clean", bench.tree]
    bench.restore(bench.base)
    assert {name: (bench.path / name).read_text() for name in FILES} == FILES


@ON_LINUX
def test_a_name_that_is_not_utf8(project):
    bench = Bench(project)
    project.write({f"{LATIN_1}/{LATIN_1}": ""}, bench.path)
    assert list(bench.changes()) == [f"{LATIN_1}/{LATIN_1}"]


@ON_LINUX
def test_a_rename_of_case_loses_no_file_where_the_setting_describes_another_file_system(project):
    project.git("config", "core.ignoreCase", "true")
    bench = Bench(project)
    bench.shell("mv README.md readme.md")
    assert modes(bench.changes()) == {"README.md": None, "readme.md": FILE}


def test_what_the_user_ignores_is_left_out(project):
    project.write({"ignores": "\ufeff*.mine"}, project.folder / "home")
    project.git("config", "core.excludesFile", "~/ignores")
    project.write({".git/info/exclude": "*.here\r\n"})
    bench = Bench(project)
    bench.shell("touch a.mine b.here c.made d")
    assert list(bench.changes(leave_out={"c.made"})) == ["d"]


def test_line_ends_are_converted_and_a_file_committed_against_its_attributes_is_no_change(project):
    project.commit({"legacy.txt": "a\r\nb\r\n"})
    project.commit({".gitattributes": "*.txt text\n*.bat text eol=crlf\n", "run.bat": "a\r\n"})
    bench = Bench(project)
    assert (bench.path / "run.bat").read_bytes() == b"a\r\n"
    bench.shell(r"touch legacy.txt run.bat; printf 'x\r\n' > new.bat")
    changes = bench.changes()
    assert {path: bench.repository.objects.read_blob(node.id) for path, node in changes.items()} == {
        "new.bat": b"x\n"
    }


def test_the_lane_of_a_sparse_checkout_is_whole_for_the_agents_git_too(project):
    project.commit(FILES)
    shell(project, "git sparse-checkout init --cone; git config --worktree index.sparse true")
    project.git("sparse-checkout", "set", "folder")
    bench = Bench(project)
    bench.shell("echo 2 > other/inner; touch other/new; git add other; git commit -qm x; git reset -q --hard")
    assert "sparse" not in bench.shell("git status")
    assert list(bench.changes()) == ["other/inner", "other/new"]
    assert not (project.root / "other").exists()


def test_restoring_removes_whatever_a_check_left(project):
    project.commit(FILES)
    bench = Bench(project)
    bench.shell("mkdir -p a/b empty; touch a/b/c x.log; mkfifo a/pipe; git init -q r; ln -s ../repo link")
    bench.restore(bench.base)
    assert {each.name for each in bench.path.iterdir()} == {
        ".git",
        ".gitignore",
        "README.md",
        "file",
        "folder",
        "other",
    }
    assert (project.root / "file").exists()
