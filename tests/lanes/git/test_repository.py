from concurrent.futures import ThreadPoolExecutor, wait

from kernel.locks import file_lock
from lanes.git.location import locate
from lanes.git.repository import Repository


def test_who_has_a_branch_is_found_although_a_worktree_is_being_added(project):
    repository = Repository(locate(project.root, project.env), project.env)
    project.git("branch", "free")
    project.git("worktree", "add", "-b", "taken", desk := project.folder / "desk")
    assert [repository.checked_out_at(each) for each in ("main", "taken", "free")] == [
        project.root,
        desk,
        None,
    ]
    commondir = repository.common_dir / "worktrees/desk/commondir"
    with ThreadPoolExecutor(1) as threads, file_lock(repository.common_dir):
        commondir.write_text("")  # As `git worktree add` leaves it for an instant.
        wait([asked := threads.submit(repository.checked_out_at, "taken")], timeout=0.2)
        commondir.write_text("../..\n")
    assert asked.result() == desk


def test_a_ref_of_laneways_own_keeps_its_earlier_commits_from_git_gc(project):
    repository = Repository(locate(project.root, project.env), project.env)
    head = repository.resolve("HEAD")
    commits = [repository.commit_unchecked(repository.objects.tree_of(head), head, text) for text in "ab"]
    for commit in commits:
        repository.set_ref("refs/laneway/work/_candidates", commit)
    project.git("gc", "--quiet", "--prune=now")
    assert list(map(repository.resolve, commits)) == commits


def test_renamed_branches_keep_their_reflogs_settings_and_worktrees(project):
    first = project.git("rev-parse", "HEAD")
    for name in ("plain", "packed", "described"):
        project.git("branch", name)
    project.git("worktree", "add", "-b", "taken", desk := project.folder / "desk")
    project.git("config", "branch.described.description", "Mine")
    project.git("pack-refs", "--all")
    project.git("commit", "--allow-empty", "--message", "Second")
    project.git("branch", "--force", "plain")
    names = {name: f"old/{name}" for name in ("plain", "packed", "described", "taken")}

    Repository(locate(project.root, project.env), project.env).rename_branches(names)

    assert set(project.git("branch", "--format=%(refname:short)").split()) == {"main", *names.values()}
    earlier = project.git("reflog", "--format=%H", "old/plain").split()
    assert (earlier[0], earlier[-1]) == (project.git("rev-parse", "main"), first)
    assert project.git("config", "branch.old/described.description") == "Mine"
    assert project.git("-C", desk, "branch", "--show-current") == "old/taken"
