import pytest

from integration_guard.hidden_failures import OldTestsAlone
from lanes.verdict import Verdict

TESTS = OldTestsAlone("", ["tests/helpers.py"], {"test_a.py", "a.js", "a_test.go", "ATest.java", "a.sh"})


@pytest.mark.parametrize(
    "output",
    [
        "\x1b[1m\x1b[31mtests/test_a.py\x1b[0m:12: AssertionError",
        '  File "/work/my shop/tests/test_a.py", line 12, in test_price',
        "      at Context.<anonymous> (test/a.js:12:32)",
        "    a_test.go:12: the price is wrong",
        "\tat shop.ATest.price(ATest.java:12)",
        "tests/a.sh: line 12: price: parameter not set",
    ],
)
def test_the_line_of_an_old_test_is_found_as_each_runner_prints_it(output):
    assert [line for _, line in TESTS.lines_in(Verdict(False, output))] == ["12"]


@pytest.mark.parametrize(
    "output",
    [
        "tests/test_a.py      12      0   100%\nFAIL Required test coverage of 90% not reached.",
        "tests/test_b.py:12: AssertionError\nsrc/data.js:12",
        "tests/test_a.py:12: in <module>\nModuleNotFoundError: No module named 'tests.helpers'",
    ],
)
def test_another_failure_points_at_none(output):
    assert TESTS.lines_in(Verdict(False, output)) == set()


def test_a_run_that_passes_misses_no_file_whatever_it_prints():
    assert TESTS.lines_in(Verdict(True, "helpers: not found\ntest_a.py:12: a warning")) == {
        ("test_a.py", "12")
    }
