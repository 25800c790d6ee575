import pytest

from lanes.inline_tests import with_old_doctests, with_old_rust_tests

PYTHON = "class Cart:\n    def total(self):\n%s        return %d\n"
DOCSTRING = '        """Add up.\n\n        >>> Cart().total()\n        4\n        """\n'
RUST = "impl Cart {\n%s    #[inline]\n    pub fn total() -> u8 { %d }\n}\nimpl Tax {\n    fn total() {}\n}\n"
COMMENT = "    /// Adds up.\n    /// ```\n    /// assert_eq!(Cart::total(), 4);\n    /// ```\n"


@pytest.mark.parametrize(
    ("path", "source", "old", "new"),
    [
        ("a.py", PYTHON, DOCSTRING, DOCSTRING.replace("4", "5")),
        ("a.py", PYTHON, DOCSTRING, DOCSTRING.replace("total()", "total()  # doctest: +SKIP")),
        ("a.py", PYTHON, DOCSTRING, ""),
        ("a.py", "%sPRICE = %d\n", '""">>> PRICE\n4\n"""\n', ""),
        ("a.rs", RUST, COMMENT, COMMENT.replace("4", "5")),
        ("a.rs", RUST, COMMENT, COMMENT.replace("```", "```ignore", 1)),
        ("a.rs", RUST, COMMENT, ""),
        ("a.rs", "%sconst P: u8 = %d;\n", "//! ```\n//! assert_eq!(P, 4);\n//! ```\n", "//! Prices.\n"),
    ],
)
def test_a_weakened_doctest_is_put_back_and_the_code_is_not(path, source, old, new):
    assert with_old_doctests(path, source % (old, 4), source % (new, 5)) == source % (old, 5)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.py", PYTHON % (DOCSTRING, 4), PYTHON % (DOCSTRING.replace("Add up", "Sum"), 5)),
        (
            "a.py",
            PYTHON % (DOCSTRING, 4),
            PYTHON % (DOCSTRING.replace("4\n", "4\n        >>> 1\n        1\n"), 4),
        ),
        ("a.py", PYTHON % (DOCSTRING, 4), "class Cart:\n    pass\n"),
        ("a.py", PYTHON % (DOCSTRING, 4), "class ("),
        ("a.rs", RUST % (COMMENT, 4), RUST % (COMMENT.replace("Adds up", "Sums") * 2, 5)),
        ("a.md", ">>> 1\n1\n", "See:\n\n>>> 1\n1\n"),
    ],
    ids=["prose", "another example", "the function has gone", "no Python", "Rust", "a page"],
)
def test_other_edits_stay(path, old, new):
    assert with_old_doctests(path, old, new) == new


def test_a_page_that_loses_an_example_is_put_back_whole():
    assert with_old_doctests("a.md", ">>> 1\n1\n", "Nothing.\n") == ">>> 1\n1\n"


@pytest.mark.parametrize(
    "test",
    ["#[test]\nfn t() {", "#[tokio::test]\nasync fn t() -> Result<()> {", "#[cfg(all(test, unix))]\nmod t {"],
)
def test_a_rust_test_that_an_attribute_switches_off_is_put_back(test):
    source = f"const P: u8 = %d;\n\n%s{test}\n    check!(P);\n}}\n"
    assert with_old_rust_tests(source % (4, ""), source % (5, "#[cfg(any())]\n")) == source % (5, "")
