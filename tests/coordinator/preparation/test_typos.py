import pytest

from coordinator.preparation.typos import TypoFinder
from kernel.intent import Intent

TRACKED = [
    "README.md",
    "src/parser.py",
    "src/api.py",
    "src/user_store.py",
    "tests/test_a.py",
    "db/0001_up.sql",
]


def warnings(*scope):
    return list(TypoFinder(TRACKED).warnings(Intent("task", "A goal.", scope, ())))


@pytest.mark.parametrize(
    ("entry", "meant"),
    [
        ("src/parsor.py", "src/parser.py"),
        ("src/parse.py", "src/parser.py"),
        ("src/parsser.py", "src/parser.py"),
        ("scr/parser.py", "src/parser.py"),
        ("./readme.md", "README.md"),
        ("src/user-store.py", "src/user_store.py"),
        ("test/", "tests/"),
        ("test/**/*.py", "tests/**/*.py"),
    ],
)
def test_a_near_miss_names_what_is_there(entry, meant):
    assert warnings(entry) == [f"{entry} is not in the repository. Did you mean {meant}?"]


@pytest.mark.parametrize(
    "entry",
    [
        "src/parser.py",
        "src",
        "src/lexer.py",
        "src/app.py",
        "tests/test_b.py",
        "db/0002_up.sql",
        "new/x",
        "**",
        ".",
    ],
)
def test_a_path_that_is_there_or_plainly_new_raises_no_doubt(entry):
    assert warnings(entry) == []


def test_a_rename_raises_no_doubt():
    assert warnings("src/parser.py", "src/parsers.py") == []


def test_braces_are_pointed_out():
    assert "ordinary characters" in warnings("src/{parser,api}.py")[0]
