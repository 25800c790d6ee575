"""The git folder that a job sees."""

import os
import shutil
import subprocess
import sys

import pytest

from lanes.git.job_config import with_settings
from lanes.steward import later_work
from tests.support.worktrees import Bench, add_submodule, path_with_git, shell


def job(bench, script, *, is_taken_back=True):
    with bench.worktree.private.in_use(is_taken_back=is_taken_back):
        return bench.shell(script)


def add_remote(project, root, name="origin"):
    remote = project.folder / f"{root.name}-{name}.git"
    project.git("init", "-q", "--bare", remote)
    project.git("remote", "add", name, remote, cwd=root)
    return remote


def test_a_job_sees_the_refs_settings_and_hooks_and_changes_only_its_copies(project):
    shell(
        project, "git tag -am One v1; git pack-refs --all; git branch mine; echo x > README.md; git stash -q"
    )
    project.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/heads/mine")
    project.git("config", 'odd.A "b".key', 'two\nlines # \\ "x"')
    project.write({".git/hooks/post-commit": '#!/bin/sh\ntouch "$FLAGS/hooked"\n'})
    (project.root / ".git/hooks/post-commit").chmod(0o755)
    bench = Bench(project)
    state = "git for-each-ref; cat .git/config .git/hooks/post-commit .git/info/exclude"
    before = shell(project, state)
    seen = job(bench, "git describe; git stash list; git rev-parse origin; git config 'odd.A \"b\".key'")
    assert seen == f'v1\n{bench.base}\ntwo\nlines # \\ "x"'
    careless = """git switch -q main; git commit -q --allow-empty -m x; git branch -D mine; git tag -d v1
        git stash clear; git config core.hooksPath .husky; git gc -q --prune=now
        cd "$(git rev-parse --git-common-dir)"; echo x | tee hooks/post-commit info/exclude"""
    job(bench, careless)
    assert shell(project, state) == before and (project.flags / "hooked").exists()
    assert bench.shell("git rev-parse --git-common-dir") == str(project.root / ".git")


def test_a_job_sees_no_other_lanes_branch(project):
    project.git("branch", "imm-lane/work/other")
    assert "other" not in job(Bench(project), "git branch --list; git rev-parse --verify HEAD")


@pytest.mark.parametrize("packing", ["true", "git pack-refs --all"])
def test_of_the_lanes_branches_only_a_jobs_own_is_copied(project, packing):
    shell(project, f"git branch imm-lane/work/own; git branch imm-lane/work/other; {packing}")
    own, copies = "refs/heads/imm-lane/work/own", Bench(project).repository.ref_copies
    refs, head = copies.now(own), project.git("rev-parse", "HEAD")
    assert refs.values == {**copies.now().values, own: head} and f"{head} {own}\n".encode() in refs.packed
    assert not any("imm-lane" in name for name in copies.now().values)


def test_the_next_job_has_the_new_refs_and_what_the_last_one_kept(project):
    bench = Bench(project)
    own = "echo x > README.md; git stash -q; git branch topic; git config my.key 1; git branch -D main"
    job(bench, f'{own}; git gc -q; touch "$(git rev-parse --git-path index.lock)"')
    project.commit({"new": ""})
    seen = job(bench, "git stash pop -q; cat README.md; git config my.key; git rev-parse topic main")
    assert seen.split() == ["x", "1", bench.base, project.git("rev-parse", "main")]


@pytest.mark.parametrize("damage", ["rm -rf ./*", "git config core.bare true", "echo [ > config; rm HEAD"])
def test_a_spoiled_folder_loses_no_file_and_serves_the_next_job(project, damage):
    bench = Bench(project)
    job(bench, f"echo x > new; git add new; cd '{bench.worktree.private.folder}'; {damage}")
    assert list(bench.changes()) == ["new"]
    assert job(bench, "git status --porcelain").endswith(" new")


def test_head_and_the_index_come_back_after_a_kill(project):
    project.commit({".gitignore": "built\n"})
    bench = Bench(project)
    script = "git switch -qc topic; git commit -q --allow-empty -m Mine; touch built; git add -f built"
    dying = f"""if True:
        import os, subprocess
        from pathlib import Path
        from lanes.git.location import locate
        from lanes.git.repository import Repository
        from lanes.git.worktree import Worktree
        location = locate(Path({str(project.root)!r}), os.environ)
        worktree = Worktree.open(Repository(location, os.environ), Path.cwd())
        with worktree.private.in_use(is_taken_back=True):
            subprocess.run({script!r}, shell=True, check=True)
            os._exit(9)"""
    assert subprocess.run([sys.executable, "-c", dying], cwd=bench.path, env=project.env).returncode == 9
    assert not bench.worktree.is_at(bench.branch, bench.base)
    assert project.git("log", "-1", "--format=%s", bench.worktree.head()[1]) == "Mine"
    assert list(bench.changes()) == ["built"]


def test_looking_at_a_lane_does_not_disturb_its_job(project):
    bench = Bench(project)
    with bench.worktree.private.in_use(is_taken_back=True):
        assert later_work(bench.worktree, bench.base) is None
        assert bench.shell("git rev-parse --git-common-dir") == str(bench.worktree.private.folder)


def test_a_lane_is_kept_for_the_work_in_an_agents_own_worktree(project):
    bench = Bench(project)
    job(bench, "git worktree add -q helper; touch helper/unsaved")
    assert "helper" in later_work(bench.worktree, bench.base)


def test_no_push_leaves_a_lane_or_its_submodule(project):
    add_submodule(project, "library", {"code": ""})
    remotes = []
    for root in (project.root, project.root / "library"):
        remotes += [add_remote(project, root, name) for name in ("plain", "twofold")]
        project.git("config", "remote.twofold.pushurl", remotes[-2], cwd=root)
    project.git("config", "--global", f"url.file://{project.folder}/.pushInsteadOf", f"{project.folder}/")
    bench = Bench(project)
    inner = [each.repository for each in bench.worktree.submodules.checked_out().values()]
    own_env = dict(project.env)
    project.env |= with_settings(project.env, [bench.worktree.private.refusing_pushes_of(inner)])
    pushes = f"for to in plain twofold {remotes[0]}; do git push -q $to HEAD:refs/heads/x || :; done"
    job(bench, f"{pushes}; git fetch -q twofold; cd library; {pushes}; git fetch -q twofold")
    project.env = own_env
    assert [project.git("for-each-ref", cwd=each) for each in remotes] == [""] * 4
    bench.shell("git -C library push -q plain HEAD:refs/heads/x")  # A person still can.


def test_a_job_moves_and_adds_submodules(project):
    upstream = add_submodule(project, "library", {"code": ""})
    bench = Bench(project)
    adding = f"git -c protocol.file.allow=always submodule add -q {upstream} other"
    job(bench, f"git submodule update --init -q; git mv library moved; {adding}; git commit -qm x")
    assert set(bench.changes()) == {".gitmodules", "library", "moved", "other"}
    bench.worktree.private.reset()
    assert bench.shell("git -C other ls-files; git -C moved ls-files") == "code\ncode"


def test_a_change_of_a_ref_is_seen_although_its_folder_was_read_before(project):
    bench = Bench(project)
    project.git("branch", "deep/er")
    for path in (project.root / ".git/refs").rglob("*"):
        os.utime(path, (1, 1))
    copies = bench.repository.ref_copies
    assert copies.now() is copies.now()
    project.commit({"new": ""})
    shell(project, "git branch -f deep/er; git tag new; git pack-refs; git update-ref -d refs/heads/lane")
    listed = project.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    assert copies.now().values == dict(map(str.split, listed))


@pytest.mark.extended
@pytest.mark.parametrize("storage", ["lfs", "elsewhere"])
def test_lfs_files_can_be_restored_and_added(project, storage):
    if not shutil.which("git-lfs"):
        pytest.skip("needs git-lfs")
    shell(project, f"git config lfs.storage {storage}; git lfs install --local; git lfs track '*.bin'")
    shell(project, "echo large > old.bin; git add -A; git commit -qm Large")
    bench = Bench(project)
    script = (
        "rm old.bin; git checkout -q old.bin; echo new > new.bin; git add -A; git commit -qm x; cat old.bin"
    )
    assert job(bench, script) == "large"
    assert list(bench.changes()) == ["new.bin"]
    assert len(list((project.root / ".git" / storage).glob("objects/*/*/*"))) == 2


@pytest.mark.extended
def test_with_reftable(project):
    project.env["PATH"] = path_with_git("newest")
    project.git("refs", "migrate", "--ref-format=reftable")
    bench = Bench(project)
    job(bench, "git log main; echo x > new; git add new; git commit -qm Mine")
    assert project.git("log", "-1", "--format=%s", bench.branch) == "Mine"
    assert job(bench, "git log -1 --format=%s; git status --porcelain") == "Mine"
