import sys

import pytest

from coordinator.preparation.prepared_run import prepare_run
from coordinator.views.terminal.plan_text import plan_text

pytestmark = pytest.mark.preloaded


def text_of(project):
    return plan_text(prepare_run("work", cwd=project.root))


@pytest.fixture
def parser(project):
    project.commit({"src/lexer.py": "", "src/parser.py": ""})
    project.add("lexer", scope=["src/lexer.py", "CHANGELOG.md"])
    project.add("parser", scope=["src/parsor.py"], blocked_by=["lexer"], risk="material")
    project.add("format", scope=["src/"], checks=[{"run": ["fmt", "a b"], "cwd": "src", "timeout": 5}])
    project.add("end", blocked_by=["format", "parser"], supersedes=["lexer"], host="pi")
    project.add("notes", scope=["CHANGELOG.md", "notes.txt"])
    project.configure(setup="make deps", guard_checks=["make lint"], shared_paths=["CHANGELOG.md"])
    return project


def test_the_text_has_all_that_is_authorized_and_what_to_expect(parser):
    text, document = parser.laneway("plan").stdout, parser.laneway("plan", "--json").json
    for expected in (
        "parser  material: is reviewed\n  goal   Write parser.txt.\n  scope  src/parsor.py\n",
        "  needs  lexer\n",
        "  check  (cd src && fmt 'a b')\n  within 5 s\n",
        "  after  lexer, whose src/lexer.py overlaps src/\n",
        "  also   host pi; retires the checks of lexer\n",
        "  lexer\n  └─ parser\n     └─ end  also needs format\n  format\n  on their own: notes\n",
        "   1  lexer, notes\n   2  parser\n   3  format\n   4  end\n",
        "--max-parallel 1: 5 rounds",
        "--max-parallel 2: 4 rounds",
        "  src/  delays 1 task\n",
        "warning: parser: src/parsor.py is not in the repository. Did you mean src/parser.py?\n",
        "  setup        make deps\n",
        "  guard_checks make lint\n",
        f"  base   {parser.git('rev-parse', 'HEAD')}\n  digest {document['plan_digest']}\n",
    ):
        assert expected in text
    assert document["rounds"] == [["lexer", "notes"], ["parser"], ["format"], ["end"]]
    assert document["children"][2]["clashes"][0] == {
        "other": "parser",
        "entry": "src/",
        "other_entry": "src/parsor.py",
    }
    assert document["bottlenecks"] == [{"path": "src/", "delayed_tasks": 1}]
    assert document["parallelism"] == {
        "max_parallel": 1,
        "rounds": 5,
        "fewest_rounds": 4,
        "widest": 2,
        "longest_chain": 3,
    }
    assert len(document["warnings"]) == 1 and document["settings"]["setup"] == "make deps"
    assert not parser.state.exists()


def test_overlapping_tasks_wait_or_meet_as_the_settings_say(project):
    project.add("a", scope=["hot.txt"])
    project.add("b", scope=["hot.txt"], grow=False)
    project.add("last", scope=["hot.txt"], blocked_by=["a", "b"])
    text = text_of(project)
    assert 'overlap = "merge" would save 1 round of 3 with --max-parallel 2\n' in text
    assert "  after  a, which also has hot.txt\n" in text and "meet" not in text

    project.configure(overlap="merge", grow_into=["src/"], max_parallel=2)
    text, document = text_of(project), project.laneway("plan", "--json").json
    assert "(grow = false)\n  meets  a, which also has hot.txt\n" in text
    assert "may each grow by 25 files" in text and "  overlap   merge\n" in text
    assert "  after " not in text and "would save" not in text
    assert (document["rounds"], document["bottlenecks"]) == ([["a", "b"], ["last"]], [])
    assert [(each["clash_count"], each["meet_count"]) for each in document["children"]] == [
        (0, 0),
        (0, 1),
        (0, 0),
    ]
    assert document["meetings"] == [{"path": "hot.txt", "task_ids": ["a", "b"]}]


def test_mermaid_takes_no_id_or_path_for_its_own_syntax(project):
    project.add("end", scope=['a"]|<b>`#.txt'])
    project.add("x__y__", scope=['a"]|<b>`#.txt'])
    project.add("last", blocked_by=["end"])
    assert project.laneway("plan", "--mermaid").stdout.split("\n    ") == [
        "flowchart LR",
        't1["end"]',
        't2["x#95;#95;y#95;#95;"]',
        't3["last"]',
        "t1 --> t3",
        't1 -.-|"a#34;#93;#124;#60;b#62;#96;#35;.txt"| t2\n',
    ]
    assert project.laneway("plan", "--mermaid", "--json").ending == (2, "settings_invalid")


def test_no_part_of_a_command_can_hide_or_pass_for_something_else(project):
    project.add("a", goal="Tidy.\x1b[2J\u202e", checks=["true \x1b]0;; rm x\x07\r\n  digest sha256:0"])
    text = text_of(project)
    assert "  goal   Tidy.\\x1b[2J\\u202e\n" in text
    assert "  check  true \\x1b]0;; rm x\\x07\\r\n       │   digest sha256:0\n" in text


def test_a_changed_plan_says_what_is_new(project):
    project.add("done")
    project.add("stuck", "exit 1")
    project.run("--qa-failure-limit", 1)
    base = project.git("rev-parse", "HEAD")
    project.commit({"later.txt": ""})
    project.add("stuck", goal="Another goal.")
    project.add("more")
    text = text_of(project)
    for expected in ("done  routine  landed", "stuck  routine  changed", "more  routine  new", base):
        assert expected in text


def calls_to_show(project, size):
    """Calls of functions are counted, since seconds differ from run to run."""
    project.tasks = {
        number: {
            "id": f"t{number}",
            "goal": "Work.",
            "checks": ["true"],
            "scope": [f"src/p{number}/*.py", *(f"lib/p{number}/m{n}.py" for n in range(18)), "README.md"],
            "blocked_by": [f"t{number - 2}"] if number > 1 else [],
        }
        for number in range(size)
    }
    project.save_plan()
    calls = 0

    def tally(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.settrace(tally)
    try:
        return text_of(project), calls
    finally:
        sys.settrace(None)


@pytest.mark.extended
def test_ten_times_the_tasks_take_about_ten_times_the_work_and_sum_up_on_a_page(project):
    (_, few), (text, many) = calls_to_show(project, 100), calls_to_show(project, 1000)
    assert many < 12 * few
    assert text.count("\n  check  true\n") == 1000
    lines = text[text.index("\nDependencies\n") :].splitlines()
    overview = [line for line in lines if "No check of this batch can fail" not in line]
    assert len(overview) < 70 and max(map(len, overview)) <= 80
    assert "  README.md  delays 999 tasks" in overview
