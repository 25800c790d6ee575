import pytest

from lanes.directives import without_new_directives


def without(old, new, base="", path="a"):
    return without_new_directives([(path, (old, new))], lambda _: base, "test".__eq__).get(path)


@pytest.mark.parametrize(
    "comment",
    [
        *("# noqa", "#NOQA:F401,E501", "# type: ignore", "# type: ignore[arg-type]  # noqa", "# nosec B101"),
        *(
            "# pyright: ignore[reportCall]",
            "# pylint: disable=no-member",
            "# pragma: no cover",
            "# fmt: skip",
        ),
        *("//nolint:errcheck // It cannot fail.", "// eslint-disable-line no-var", "// NOLINT(bugprone-*)"),
        *("# rubocop:disable Lint/Void", "// @phpstan-ignore-line", "# ty: ignore"),
    ],
)
def test_one_at_the_end_of_a_line_is_cut_off(comment):
    assert without("", f"f('a#b')  {comment}\r\ng()\r\n") == "f('a#b')\r\ng()\r\n"


@pytest.mark.parametrize(
    ("line", "stand_in"),
    [
        *((line, "# Note") for line in ("# ruff: noqa", "# mypy: ignore-errors", "# pyright: basic")),
        *((line, "# Note") for line in ("# shellcheck disable=SC2086", "# fmt: off", "@no_type_check")),
        *((line, "// Note") for line in ("// @ts-nocheck", "// @ts-expect-error: why", "// prettier-ignore")),
        *((line, "// Note") for line in ("//lint:ignore U1000 why", "// biome-ignore lint/style: why")),
        *(
            (line, "// Note")
            for line in ("#[allow(dead_code)]", "#![allow(\n  a,\n  b\n)]", "#[rustfmt::skip]")
        ),
        *(
            (line, "// Note")
            for line in ("#[cfg_attr(test, allow(unused))]", '@SuppressWarnings({"a", "b"})')
        ),
        ("#pragma warning disable CS0168", "// Note"),
        ("/* eslint-disable */", "/* Note */"),
        ("/* eslint no-var: 0 */", "/* Note */"),
        ("/*\n eslint-disable\n*/", "/* Note\n*/"),
        ("{/* istanbul ignore next */}", "{/* Note */}"),
        ("<!-- markdownlint-disable -->", "<!-- Note -->"),
    ],
)
def test_one_on_its_own_line_becomes_a_plain_comment(line, stand_in):
    assert without("f()\n", f"  {line}\nf()\n") == f"  {stand_in}\nf()\n"


@pytest.mark.parametrize(
    "line",
    [
        *(
            "# Ignore errors, and skip the rest.",
            "# A one-off.",
            "# TODO: disable this",
            "// type of the row",
        ),
        *(
            'text = "import os  # noqa"',
            '"""\n# type: ignore\n"""',
            "`\n// @ts-nocheck\n`",
            "#[derive(Debug)]",
        ),
        *("# We need no noqa here.", "// Never write #[allow(x)] here."),
    ],
)
def test_an_ordinary_comment_or_a_string_is_none(line):
    assert without("", f"{line}\n") is None


def test_nor_is_an_example_in_the_docs():
    assert without("", "```\nimport os  # noqa\n```\nWrite # noqa\n", path="README.md") is None


@pytest.mark.parametrize(
    "new",
    ["g()\nif x:\n    f(a)  # noqa\n", "f(a, b) #noqa\ng()\n", "f(  # noqa\n    a\n)\ng()\n"],
    ids=["moved", "edited", "wrapped"],
)
def test_one_that_was_there_is_not_new(new):
    assert without("f(a)  # noqa\ng()\n", new) is None


def test_but_a_second_one_or_a_further_rule_is():
    assert without("f()  # noqa\n", "g()  # noqa\nf()  # noqa\n") == "g()\nf()  # noqa\n"
    assert without("f()  # noqa: A1\n", "f()  # noqa: A1, B2\n") == "f()\n"


def test_it_may_go_to_another_file_only_with_its_code():
    def gaining(old, new):
        changes = [("a", ("// @ts-nocheck\nf()\n", old)), ("b", ("", f"// @ts-nocheck\n{new}"))]
        return list(without_new_directives(changes, lambda _: "", "test".__eq__))

    assert [gaining("h()\n", "f()\n"), gaining("", "g()\n"), gaining("f()\n", "g()\n")] == [[], [], ["b"]]


@pytest.mark.parametrize(
    ("new", "counts"),
    [
        ("f()\ng()  # noqa: E501 It is an address.\n", False),
        ("f()\n#[allow(dead_code)]\ng()\n", False),
        ("f()  # noqa: E501\n", True),
        ("f()\ng()  # noqa: E501, F821\n", True),
        ("f()\ng()  # noqa\n", True),
        ("# ruff: noqa: E501\ng()\nf()\n", True),
    ],
)
def test_new_code_may_waive_by_name_a_rule_that_the_project_waives_elsewhere(new, counts):
    base = "a()  # noqa: E501\nb()  # noqa\n# ruff: noqa: E501\n#[allow(unused, dead_code)]\nF821 = 1\n"
    assert (without("f()\n", new, base) is not None) == counts


@pytest.mark.parametrize(
    ("new", "counts"),
    [
        ("f()\n// @ts-expect-error: it takes a list.\ng(1)\n", False),
        ("f()\ng(1)  # type: ignore[arg-type]\n", False),
        ("// @ts-expect-error\nf()\n", True),
        ("f()\n// @ts-ignore: it takes a list.\ng(1)\n", True),
        ("f()\ng(1)  # type: ignore\n", True),
    ],
)
def test_new_lines_of_a_test_may_expect_a_type_error_or_name_any_rule(new, counts):
    assert (without("f()\n", new, path="test") is not None) == counts
    assert without("f()\n", new, path="product") is not None
