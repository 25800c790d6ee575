from contextlib import closing

import pytest

from coordinator.pull_request.authorship import Authorship
from lanes.git.location import locate
from lanes.git.repository import Repository
from tests.support.project import Project

ODD = "docs/Zoë's [notes].md"


@pytest.fixture(scope="module")
def authorship(tmp_path_factory):
    """In pkg/src/shared.py, `lexer` wrote line 2, `parser` lines 3 and 4, and a person line 6."""
    with closing(Project(tmp_path_factory.mktemp("authorship"))) as project:
        shared = "pkg/src/shared.py"
        project.commit(
            {shared: "old\nfirst\nsecond\nend\n", "pkg/src/lexer.py": "a\nb\n", "tests/test_old.py": ""}
        )
        base = project.git("rev-parse", "HEAD")
        for task, files in (
            ("lexer", {shared: "old\nL\nsecond\nend\n", "pkg/src/lexer.py": "a\nb\nc\n", ODD: "x\n"}),
            ("parser", {shared: "old\nL\nP\nP2\nend\n", "tests/test_parser.py": "t\n", "web/app.ts": "w\n"}),
            (None, {shared: "old\nL\nP\nP2\nend\nmine\n"}),
        ):
            project.commit(files, f"Change\n\nLaneway-Task: {task}" if task else "Mine")
        repository = Repository(locate(project.root, project.env), project.env)
        yield Authorship(repository, project.git("rev-parse", "HEAD"), [base], {"lexer", "parser"})


@pytest.mark.parametrize(
    ("path", "first", "last", "task"),
    [
        ("pkg/src/shared.py", 2, 2, "lexer"),
        ("pkg/src/shared.py", 1, 5, "parser"),
        ("pkg/src/shared.py", 2, 3, "parser"),
        ("pkg/src/shared.py", 6, 6, None),
        ("pkg/src/shared.py", 1, 1, None),
        ("pkg/src/lexer.py", 1, 1, "lexer"),
        ("pkg/src/lexer.py", 99, 99, "lexer"),
        (ODD, 1, 1, "lexer"),
        ("README.md", 1, 1, None),
        ("--help", 1, 1, None),
    ],
)
def test_lines_belong_to_the_task_that_wrote_them(authorship, path, first, last, task):
    assert authorship.of_lines(path, first, last) == task


def test_a_removed_line_belongs_to_the_task_that_removed_it(authorship):
    found = [authorship.of_removed_line("pkg/src/shared.py", text) for text in ("first", "second", "old")]
    assert found == ["lexer", "parser", None]


@pytest.mark.parametrize(
    ("output", "tasks"),
    [
        ("pkg/src/shared.py:2:1: F821 Undefined name", ["lexer"]),
        (
            ' --> src/shared.py:3:5\n  File "/home/runner/work/w/w/pkg/src/shared.py", line 2, in f',
            ["parser", "lexer"],
        ),
        ("D:\\a\\w\\w\\web\\app.ts(1,5): error TS2322", ["parser"]),
        ("::error file=pkg/src/shared.py,line=4::Too long", ["parser"]),
        ("tests/test_parser.py ....  [50%]\npkg/src/lexer.py:1: in lex", ["lexer"]),
        ("FAILED tests/test_parser.py::test_x - assert 1 == 2", ["parser"]),
        ("pkg/src/shared.py:2: DeprecationWarning: old\nFAILED tests/test_old.py::test_x", []),
        ("tests/test_parser.py::test_errors PASSED\nFAILED tests/test_old.py::test_x", []),
        ("pkg/src/shared.py:6: error: a person's line", []),
        ("site-packages/other/lexer.py:3: error", []),
        ("The runner has lost its connection.", []),
    ],
)
def test_a_failure_belongs_to_the_tasks_that_its_output_points_to(authorship, output, tasks):
    assert authorship.of_output(output) == tasks
