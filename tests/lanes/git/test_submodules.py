import shutil

import pytest

from lanes.git.errors import GitError
from lanes.git.objects import SUBMODULE
from lanes.steward import later_work
from tests.support.worktrees import Bench, add_submodule, shell

ALLOWED = "git -c protocol.file.allow=always"


@pytest.fixture
def upstream(project):
    return add_submodule(project, "third party/lib", {"lib.txt": "lib\n", ".gitignore": "*.o\n"})


def test_nested_submodules_come_from_the_users_checkout_which_stays_as_it_was(project, upstream):
    inner = add_submodule(project, "inner", {"inner.txt": "inner\n"}, parent=upstream)
    shell(project, f"{ALLOWED} submodule update -q --init --remote --recursive; git commit -qam Bump")
    for gone in (upstream, inner):
        shutil.rmtree(gone)
    kept = [*project.root.glob(".git/modules/**/*"), project.root / ".git/config"]
    before = {path: path.read_bytes() for path in kept if path.is_file()}
    bench = Bench(project)
    assert bench.shell("cat third*/lib/inner/inner.txt; git status --porcelain") == "inner"
    assert bench.changes() == {}
    bench.shell("cd third*/lib; echo more >> inner/inner.txt")
    assert list(bench.changes()) == ["third party/lib"]
    assert {path: path.read_bytes() for path in before} == before


def test_one_that_the_user_has_not_got_is_fetched_unless_it_is_turned_off(project, upstream):
    project.git("clone", "--quiet", project.root, project.folder / "clone")
    project.root = project.folder / "clone"
    config = (project.root / ".git/config").read_bytes()
    project.git("config", "--global", "protocol.file.allow", "always")
    assert (Bench(project).path / "third party/lib/lib.txt").exists()
    assert (project.root / ".git/config").read_bytes() == config
    shutil.rmtree(upstream)
    with pytest.raises(GitError, match="upstream-lib"):
        Bench(project, "offline")
    project.git("config", "submodule.third party/lib.update", "none")
    bench = Bench(project, "without")
    assert bench.changes() == {}
    bench.shell("touch 'third party/lib/idea'")
    assert list(bench.changes()) == ["third party/lib", "third party/lib/idea"]


def test_a_new_worktree_fetches_a_commit_that_the_users_submodule_lacks(project, upstream):
    project.git("config", "--global", "protocol.file.allow", "always")
    project.commit({"lib.txt": "newer\n"}, root=upstream)
    newer = project.git("rev-parse", "HEAD", cwd=upstream)
    project.git("update-index", "--cacheinfo", f"{SUBMODULE:o},{newer},third party/lib")
    project.git("commit", "--quiet", "--message", "Pulled, without `git submodule update`")
    bench = Bench(project)
    assert bench.shell("cat third*/lib/lib.txt; git status --porcelain") == "newer"
    assert bench.changes() == {}


@pytest.mark.parametrize("then", [":", "git add -A; git commit -qm x", "rm .git"])
def test_edits_inside_are_a_change_that_survives_and_can_be_undone(project, upstream, then):
    bench = Bench(project)
    bench.shell(f"cd third*/lib; echo edited > lib.txt; echo new > new; {then}")
    first = bench.changes()
    assert first["third party/lib"].mode == SUBMODULE
    assert bench.changes() == first
    bench.restore()
    assert bench.shell("cd third*/lib; cat lib.txt new") == "edited\nnew"
    bench.shell("cd third*/lib; echo lib > lib.txt; rm new")
    assert bench.changes() == {}


def test_litter_inside_is_seen_and_cleaned_and_what_setup_made_is_no_change(project, upstream):
    bench = Bench(project)
    bench.shell("cd third*/lib; touch made built.o")
    assert bench.worktree.untracked() == {"third party/lib/made", "third party/lib/built.o"}
    assert bench.changes(leave_out={"third party/lib/made"}) == {}
    bench.shell("cd third*/lib; echo dirt > lib.txt")
    assert bench.worktree.modified_files()
    bench.restore(bench.base)
    assert bench.shell("cd third*/lib; ls; cat lib.txt") == "lib.txt\nlib"


@pytest.mark.extended
def test_one_is_moved_added_and_removed_and_another_worktree_follows(project, upstream):
    project.git("config", "--global", "protocol.file.allow", "always")
    project.commit({"lib.txt": "newer\n"}, root=upstream)
    lane, guard = Bench(project), Bench(project, "guard")
    lane.shell(f"git -C third*/lib pull -q origin main; git submodule add -q {upstream} second")
    assert lane.changes().keys() == {".gitmodules", "second", "third party/lib"}
    guard.tree = lane.tree
    guard.restore()
    assert guard.shell("cat third*/lib/lib.txt second/lib.txt") == "newer\nnewer"
    lane.shell("git rm -qf second third*/lib")
    assert lane.changes()["third party/lib"] is None
    guard.tree = lane.tree
    guard.restore()
    assert guard.shell("ls") == "README.md"
    guard.restore(guard.base)
    assert guard.shell("cat third*/lib/lib.txt") == "lib"


@pytest.mark.parametrize(
    "work",
    [
        "touch idea",
        "echo x > lib.txt; git stash -q",
        "git switch -qc idea; git commit -q --allow-empty -m x; git switch -q --detach HEAD^",
    ],
)
def test_later_work_inside_holds_the_lane(project, upstream, work):
    bench = Bench(project)
    assert later_work(bench.worktree, bench.base) is None
    bench.shell(f"cd third*/lib; {work}")
    assert "third party/lib" in later_work(bench.worktree, bench.base)


def test_files_in_a_repository_that_was_committed_by_accident_are_seen(project):
    project.git("update-index", "--add", "--cacheinfo", f"160000,{project.git('rev-parse', 'HEAD')},stray")
    project.git("commit", "--quiet", "--message", "Add a stray repository")
    lane = Bench(project)
    assert lane.changes() == {}
    lane.shell("echo work > stray/new.txt")
    assert lane.changes().keys() == {"stray", "stray/new.txt"}
