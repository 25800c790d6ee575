"""What a worktree may hold beside plain files: other worktrees, very deep folders, and filtered files."""

import shutil
import sys

import pytest

from lanes import steward
from lanes.git.errors import GitError
from lanes.git.files import MAX_DEPTH
from lanes.git.worktree import Worktree
from tests.support.worktrees import Bench, add_submodule, repository_of, shell

NEST = """import os, sys
for _ in range(int(sys.argv[2])):
    os.mkdir(sys.argv[1])
    os.chdir(sys.argv[1])
open("f", "w").close()
"""


def nest(project, folder, name, levels):
    assert project.call(sys.executable, "-c", NEST, name, levels, cwd=folder).status == 0


def test_a_worktree_inside_is_not_delivered_and_its_work_keeps_the_lane(project):
    bench = Bench(project)
    bench.shell("git worktree add -q -b helper .agent/helper; touch .agent/helper/draft")
    assert bench.changes() == {}
    assert ".agent/helper" in steward.later_work(bench.worktree, bench.base)
    bench.shell("cd .agent/helper; git add draft; git commit -qm Draft")
    assert steward.later_work(bench.worktree, bench.base) is None
    steward.remove(bench.repository, bench.path)
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert project.git("log", "-1", "--format=%s", "helper") == "Draft"


@pytest.mark.parametrize(
    ("name", "levels"),
    [pytest.param("d", 1100, marks=pytest.mark.extended), ("d" * 200, 30)],
    ids=["deep", "long"],
)
def test_a_runaway_nest_is_refused_unless_it_is_ignored_and_can_be_cleaned_away(project, name, levels):
    project.commit({".gitignore": "/ignored/d*\n", "ignored/kept": ""})
    bench = Bench(project)
    try:
        nest(project, bench.path / "ignored", name, levels)
        assert bench.changes() == {}
        nest(project, bench.path, name, levels)
        with pytest.raises(GitError, match="nested too deeply at d"):
            bench.changes()
        assert steward.disk_use(bench.repository, bench.path)
        bench.restore(bench.base)
        assert bench.shell("git status --porcelain --ignored") == ""
    finally:
        shell(project, "rm -rf ../lane")  # pytest could not.


def test_the_deepest_path_that_is_allowed_is_delivered(project):
    bench = Bench(project)
    nest(project, bench.path, "d", MAX_DEPTH)
    assert list(bench.changes()) == ["d/" * MAX_DEPTH + "f"]


def test_a_worktree_and_its_submodules_follow_a_rename_and_not_a_copy(project):
    shutil.rmtree(add_submodule(project, "lib", {"lib.txt": "lib\n"}))
    bench = Bench(project)
    bench.shell("touch work")
    original, project.root = (
        project.root,
        shutil.copytree(project.root, project.folder / "copy", symlinks=True),
    )
    assert Worktree.open(repository_of(project), bench.path) is None
    shutil.rmtree(project.root)
    project.root = original.rename(project.folder / "renamed")
    bench.repository = repository_of(project)
    bench.worktree = Worktree.open(bench.repository, bench.path)
    assert list(bench.changes()) == ["work"]
    assert bench.shell("git status --porcelain; git -C lib show HEAD:lib.txt") == "?? work\nlib"


@pytest.mark.extended
def test_git_crypt_is_plain_in_a_worktree_and_encrypted_in_its_snapshot(project):
    shell(project, "git-crypt init")
    project.commit({".gitattributes": "*.secret filter=git-crypt\n", "old.secret": "old\n"})
    bench = Bench(project)
    assert not bench.repository.is_crypt_locked(bench.base)
    assert (
        bench.shell("cat old.secret; echo new > new.secret; git status --porcelain") == "old\n?? new.secret"
    )
    [node] = bench.changes().values()
    assert bench.repository.objects.read_blob(node.id).startswith(b"\0GITCRYPT")
    shell(project, "git-crypt lock")
    assert repository_of(project).is_crypt_locked(bench.base)


@pytest.mark.extended
@pytest.mark.parametrize("how", ["option", "variable", "exclusion"])
@pytest.mark.sample(extended=4)
def test_lfs_with_smudging_off_gives_the_content_that_is_here_and_downloads_none(project, how):
    shell(project, f"git lfs install --local {'--skip-smudge' * (how == 'option')}")
    project.commit({".gitattributes": "*.big filter=lfs -text\n", "away.big": "away\n"})
    shell(project, "rm -r away.big .git/lfs/objects")
    project.commit({"here.big": "here\n"})
    if how == "variable":
        project.env["GIT_LFS_SKIP_SMUDGE"] = "1"
    if how == "exclusion":
        project.git("config", "lfs.fetchexclude", "*")
    bench = Bench(project)
    assert bench.shell("cat here.big; head -c 7 away.big; git status --porcelain") == "here\nversion"
    assert bench.changes() == {}
    bench.shell("echo new > here.big")
    assert bench.repository.objects.read_blob(bench.changes()["here.big"].id).startswith(b"version")
    bench.restore(bench.base)
    assert bench.shell("cat here.big") == "here"
