import pytest

from lanes.git.objects import EXECUTABLE, diff, find_file
from lanes.git.replay import has_conflict_markers, replay
from tests.support.worktrees import repository_of, shell

# The script of what landed first, the lane's, and the merged file or None for a conflict.
CASES = {
    "apart": ("printf 'A\\nb\\nc\\n' > log", "printf 'a\\nb\\nC\\n' > log", b"A\nb\nC\n"),
    "same change": ("echo d >> log", "echo d >> log", b"a\nb\nc\nd\n"),
    "same place": ("echo first >> log", "echo second >> log", None),
    "union": (
        "echo 'log merge=union' > .gitattributes; echo first >> log",
        "echo second >> log",
        b"a\nb\nc\nfirst\nsecond\n",
    ),
    "union with no last line end": (
        "echo 'log merge=union' > .gitattributes; printf first >> log",
        "printf second >> log",
        b"a\nb\nc\nfirst\nsecond",
    ),
    "never merged": (
        "echo 'log -merge' > .gitattributes; printf 'A\\nb\\nc\\n' > log",
        "echo d >> log",
        None,
    ),
    "binary": ("printf '\\0A\\nb\\nc\\n' > log", "echo d >> log", None),
    "deleted": ("rm log", "echo d >> log", None),
    "a folder now": ("rm log; mkdir log; touch log/x", "echo d >> log", None),
}


def replayed(project, landed, lane, may_merge=lambda _: True):
    project.commit({"log": "a\nb\nc\n"})
    commit = "git add -A; git commit -qm x; git rev-parse HEAD"
    onto, own = shell(project, f"{landed}; {commit}; git switch -q --detach HEAD^; {lane}; {commit}").split()
    repository = repository_of(project)
    objects = repository.objects
    changes = diff(objects, project.git("rev-parse", f"{own}^^{{tree}}"), objects.tree_of(own))
    result = replay(repository, changes, onto, may_merge)
    node = find_file(objects, result.tree, "log")
    return result.conflicts, objects.read_blob(node.id), node.mode


@pytest.mark.parametrize("case", CASES)
def test_a_path_that_changed_on_both_sides(project, case):
    landed, lane, merged = CASES[case]
    conflicts, content, _ = replayed(project, landed, lane)
    if merged:
        assert (conflicts, content) == ((), merged)
    else:
        assert set(conflicts) == {"log"}
        assert has_conflict_markers(content) == (case == "same place")


def test_a_mode_survives_a_merge(project):
    assert replayed(project, "chmod +x log", "echo d >> log") == ((), b"a\nb\nc\nd\n", EXECUTABLE)


def test_a_path_that_is_not_shared_conflicts_although_it_would_merge(project):
    assert replayed(project, *CASES["apart"][:2], may_merge=lambda _: False)[0] == ("log",)
