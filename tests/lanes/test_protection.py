from types import SimpleNamespace

import pytest

from kernel.evidence import FileChange, TreeEntry
from lanes.git.objects import EXECUTABLE, FILE, SYMLINK
from lanes.objections import links_out, weakens

OBJECTS = SimpleNamespace(read_blob=str.encode)
"""A blob's id is its content."""
TESTS = """\
import a

class TestA:
    def test_one(self):
        assert a.one() == 1

def test_two():
    assert a.two()
"""


def change(old, new, path="tests/test_a.py", modes=(FILE, FILE)):
    return FileChange(
        path, *(text and TreeEntry(mode, text) for mode, text in zip(modes, (old, new), strict=True))
    )


@pytest.mark.parametrize(
    "addition",
    [
        change(TESTS, TESTS + "\ndef test_three():\n    assert a.three()\n"),
        change(TESTS, "import b\n" + TESTS.replace("== 1\n", "== 1\n        assert b\n")),
        change(TESTS, TESTS + "\nclass TestB:\n    def test_one(self):\n        assert a.b()\n"),
        change(TESTS.rstrip(), TESTS + "def test_one(): pass\n"),
        change(TESTS, TESTS.replace("\n", "\r\n")),
        change(TESTS, TESTS, modes=(FILE, EXECUTABLE)),
        change(None, "@pytest.mark.skipif(WINDOWS)\n" + TESTS),
        change(None, "import pytest\n", "tests/conftest.py"),
    ],
)
def test_adding_is_free(addition):
    assert not weakens(OBJECTS, addition)


@pytest.mark.parametrize(
    "weakening",
    [
        change(TESTS, None),
        change(TESTS, TESTS.replace("== 1", ">= 0")),
        change(TESTS, TESTS.replace("    assert a.two()\n", "")),
        change("one\ntwo\n", "two\none\n"),
        change("same\nsame\n", "same\n"),
        change(TESTS, TESTS.replace("def test_two", "@pytest.mark.xfail\ndef test_two")),
        change(TESTS, "pytestmark = pytest.mark.skip\n" + TESTS),
        change(TESTS, "pytest.importorskip('nothing')\n" + TESTS),
        change(TESTS, TESTS + "def test_two(): pass\n"),
        change(TESTS, TESTS + "class TestA: pass\n"),
        change(TESTS, TESTS.replace("\ndef test_two", "    def test_one(self): pass\n\ndef test_two")),
        change("it('a', f)\n", "it('a', f)\nit.only('b', g)\n"),
        change("#[test]\nfn a() {}\n", "#[test]\n#[ignore]\nfn a() {}\n"),
        change(None, "collect_ignore = ['test_a.py']\n", "tests/conftest.py"),
        change("\0golden\n", "\0golden\nmore\n"),
        change(TESTS, TESTS, modes=(FILE, SYMLINK)),
        change(TESTS, TESTS, modes=(EXECUTABLE, FILE)),
    ],
)
def test_changing_deleting_and_switching_off_are_not(weakening):
    assert weakens(OBJECTS, weakening)


def test_only_links_that_leave_the_repository_are_named():
    targets = {
        "a/up": "../b",
        "a/out": "../../b",
        "root": "/opt/data",
        "a/git": "../.git/config",
        "b": "a/up",
    }
    links = [change(None, target, path, (None, SYMLINK)) for path, target in targets.items()]
    assert links_out(OBJECTS, [*links, change(None, "/opt/data")]) == ["a/out", "root", "a/git"]
