import pytest

from kernel.evidence import TreeEntry
from lanes.git.name_clashes import name_clashes
from lanes.git.objects import FILE, diff, edit
from tests.support.worktrees import repository_of


@pytest.mark.parametrize(
    ("before", "after", "clashes"),
    [
        ("README.md", "README.md readme.md", "README.md readme.md"),
        ("", "a/B a/b", "a/B a/b"),
        ("docs/a", "docs/a Docs/b", "Docs docs"),
        ("build", "build Build/a", "Build build"),
        ("caf\u00e9", "caf\u00e9 CAFE\u0301", "CAFE\u0301 caf\u00e9"),
        ("Docs/a docs/b", "Docs/a docs/b docs/A", "Docs/a docs/A"),
        ("Docs/a docs/b X x", "Docs/a docs/b docs/c X x y", ""),
        ("Docs/a README", "docs/a readme", ""),
        ("a/x", "a/x b/X", ""),
    ],
)
def test_only_a_new_name_that_a_mac_takes_for_another_is_a_clash(project, before, after, clashes):
    objects = repository_of(project).objects
    empty, file = objects.write_empty_tree(), TreeEntry(FILE, objects.write_blob(b""))
    base, tree = (edit(objects, empty, dict.fromkeys(names.split(), file)) for names in (before, after))
    assert name_clashes(objects, base, tree, diff(objects, base, tree)) == clashes.split()
