import pytest

from coordinator.preparation.check_warnings import unmatched_inputs
from tests.support.yard import intent

FILES = ("Makefile", "src/Lexer.py", "src/deep/a.c", "vendor/submodule")


def warnings(entry):
    return list(unmatched_inputs([intent("a", inputs=(entry,)), intent("b", scope=["new/"])], FILES))


@pytest.mark.parametrize(
    "entry",
    [".", "Makefile", "src", "src/", "src/Lexer.py", "**/*.c", "vendor/submodule/x.h", "a", "new/*.py"],
)
def test_an_input_that_is_there_or_that_a_task_may_add_is_fine(entry):
    assert warnings(entry) == []


@pytest.mark.parametrize("entry", ["makefile", "scr/", "sr", "deep/a.c", "src/*.c", "src/lexer.py"])
def test_one_that_matches_nothing_is_named_with_its_task(entry):
    assert f"{entry} (a)" in warnings(entry)[0]
