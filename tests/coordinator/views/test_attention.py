import shlex
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from coordinator.batch import events
from coordinator.views.attention import topics_of
from coordinator.views.branch_facts import NO_FACTS, BranchFacts
from coordinator.views.documents.render import markdown
from coordinator.views.manifests import dependencies_in
from coordinator.views.terminal.summary import summary
from integration_guard.events import TaskLanded
from kernel.events import Decision, Verb
from kernel.failure import Cause
from tests.support.chronicle import Chronicle, commit_of, task


def landing(task_id, **facts):
    return TaskLanded(task_id, commit_of(task_id), **facts)


def test_the_reports_lead_with_the_subjects_and_then_with_what_needs_an_eye():
    batch = Chronicle([task("a"), task("b")])
    batch.park("a", "All of it?", Cause.QUESTION)
    batch.tell(events.PersonDecided("a", Decision(Verb.RETRY, "Only the core.")), events.TaskQueued("a"))
    batch.tell(landing("a", notes="Needs a\nmigration.", changed_tests=("t.py",), is_reviewed=False))
    batch.tell(landing("b", rest="The docs.", is_reviewed=True, proven_by="check"))
    batch.park("b.2")
    batch.end()
    facts = BranchFacts({commit_of("a"): "Add the lexer"}, {"package.json": ("left-pad",)})
    body = markdown(replace(batch.report_data, facts=facts))
    order = ("Add the lexer", "part 1", "The docs.", "Needs a migration.", "All of it?", "Only the core.")
    order += ("t.py", "left-pad", "No reviewer")
    for text in (body.partition("<details>")[0], summary(batch.report, batch.history, facts)):
        places = [" ".join(text.split()).index(each) for each in order]
        assert places == sorted(places) and "1 of 2 tasks landed, 1 parked" in text
    assert "Time:" in body.partition("<details>")[2]


def test_a_task_is_listed_only_under_what_it_lacks():
    batch = Chronicle([task("proven"), task("reviewed"), task("neither")])
    batch.tell(landing("proven", proven_by="check", is_reviewed=False), landing("reviewed", is_reviewed=True))
    batch.tell(landing("neither", is_reviewed=False))
    listed = {topic.heading: topic.points[0].about for topic in topics_of(batch.state, NO_FACTS)}
    assert listed == {"Not proven": ("reviewed", "neither"), "Not reviewed": ("proven", "neither")}


def test_a_long_list_of_notes_leaves_room_for_the_next_task():
    batch = Chronicle([task("a"), task("b")])
    batch.tell(landing("a", notes="- Mind it.\n" * 300), landing("b", notes="Needs a migration."))
    assert "b: Needs a migration." in summary(batch.report, batch.history)


@pytest.mark.parametrize("goal", ["Add docs.", "--run", "Don't $(touch x); `y` </details> @all"])
def test_a_follow_up_is_one_word_of_its_command_and_stays_text(goal):
    batch = Chronicle([task("a")])
    batch.tell(landing("a", notes=f"- A caveat.\n- Follow-up: {goal}"))
    [topic] = topics_of(batch.state, NO_FACTS)
    assert [each.text for each in topic.points] == ["A caveat.", "Proposes a follow-up:"]
    command = topic.points[1].command
    assert shlex.split(command) == ["laneway", "add", "work", *["--"] * (goal == "--run"), goal]
    inline = (
        each for token in MarkdownIt().parse(markdown(batch.report_data)) for each in token.children or ()
    )
    assert command in [each.content for each in inline if each.type == "code_inline"]


@pytest.mark.parametrize(
    ("path", "text", "names"),
    [
        ("web/package.json", '{"name": "x", "devDependencies": {"@a/b": "1"}, "files": ["dist"]}', "@a/b"),
        ("package.json", "{", ""),
        ("pyproject.toml", '[project]\ndependencies = ["a>=1"]\n[dependency-groups]\ndev = ["b[c]"]', "a b"),
        ("Cargo.toml", '[target.unix.dependencies]\na = { features = ["b"] }', "a"),
        ("requirements-dev.txt", "# a\n-r b.txt\nc==1\n", "c"),
        (
            "go.mod",
            "go 1.22\nrequire a/b v1.0.0\nrequire (\n\tc/d v1.0.0\n\te/f v1.0.0 // indirect\n)",
            "a/b c/d",
        ),
        ("Gemfile", "gem 'a', '~> 1'", "a"),
        ("pom.xml", "<artifactId>x</artifactId><dependency>\n<artifactId>a</artifactId></dependency>", "a"),
        ("build.gradle.kts", 'implementation("a.b:c:1.0")', "a.b:c"),
        ("notes.txt", "a==1", ""),
    ],
)
def test_a_manifest_names_its_packages(path, text, names):
    assert dependencies_in(path, text) == set(names.split())
