import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanes.text import listed, one_line, printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m", "red"),
        ("\x1b(B\x1b[mreset", "reset"),
        ("\x1b7saved\x1b8\x1b=", "saved"),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1b]0;never closed\nnext", "\nnext"),
        ("a\r\n\tb", "a\n\tb"),
        ("txt.\u202eexe", "txt.exe"),
        ("caf\udce9 日本語", "caf\ufffd 日本語"),
    ],
)
def test_printable(text, shown):
    assert printable(text) == shown


@given(st.text(st.characters() | st.sampled_from("\x1b[];0m\x07\\\udc80")))
def test_printable_text_can_be_encoded_and_steers_no_terminal(text):
    shown = printable(text).encode().decode()
    assert {char for char in shown if unicodedata.category(char) == "Cc"} <= {"\n", "\t"}


def test_one_line_is_cut_to_its_width():
    assert one_line(" a\n\n b\tc ") == "a b c"
    assert one_line("abcdef", 4) == "abc…"


def test_a_long_list_says_how_many_more_there_are():
    assert listed(["a", "b"], 2) == "a, b"
    assert listed(["a", "b", "c"], 2) == "a, b and 1 more"
