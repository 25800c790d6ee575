import re
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from coordinator.batch import events
from coordinator.refusal import Reason, State
from coordinator.views.documents.drawings import components_of, timeline_of
from coordinator.views.documents.junit import junit
from coordinator.views.documents.markdown_text import next_step, words
from coordinator.views.documents.render import MAX_MARKDOWN_BYTES, markdown
from coordinator.views.graph_layout import Graph
from tests.support.chronicle import Chronicle, large_batch, task

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *"`*_~[]()<>!#@$&\\|:. \n",
    "a",
    "1",
    "www.a.b",
    "http://a.b",
    "GH-1",
    "<b>",
    "&amp;",
    "```",
    "f(",
    "'",
    '"',
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
@example("Fixes #1, and tell @everyone: `a` b`` | [x](y) $x$ :tada:")
def test_whatever_is_written_stays_words_or_code_in_its_cell(text):
    cell = words(text).replace("|", "\\|")
    tokens = GITHUB.parse(f"| a | b |\n|---|---|\n| {cell} | end |\n")
    found, end = [token for token in tokens if token.type == "inline"][2:]
    assert end.content == "end"
    assert {token.type for token in found.children} <= {"text", "code_inline"}
    prose = "".join(token.content for token in found.children if token.type == "text")
    assert not any(sign in prose for sign in ("@", "#", "$", "www.", "://", "GH-1", ":tada:"))
    whole = "".join(token.content for token in found.children)
    assert whole.replace("`", "").replace(" ", "") == "".join(text.split()).replace("`", "")


def test_prose_stays_as_it_is():
    text = 'Rename money.fmt (the old one) to format_cents; don\'t touch `src/*.py`, or "docs".'
    assert words(text) == text


def read_back(source):
    """As a reader sees it, with each span of code in «»."""
    [tokens] = [token.children for token in GITHUB.parse(source) if token.type == "inline"]
    assert {token.type for token in tokens} <= {"text", "code_inline"}
    return "".join(each.content if each.type == "text" else f"«{each.content}»" for each in tokens)


@pytest.mark.parametrize(
    "seen",
    [
        "Add «has_context()», (and «a.b()») to «__init__.py».",
        'Call «f(x, g(y))»; set «mode="r"» or "«a[0]»"!',
        "Use «'-'.join(parts)», not «(a+b)*c» or «()».",
        "Don\u2019t “quote” it — the users' (old) way...",
    ],
)
def test_a_word_of_code_is_one_span_with_its_own_brackets_and_quotes(seen):
    assert read_back(words(seen.replace("«", "").replace("»", ""))) == seen


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("Fix it (`a b`), `c`/`d` and `Path`'s `has_context()`.", None),
        ("Quote ``a ` b`` so", "Quote «a ` b» so"),
        ("Tell @`all`, or `x`[0].", "Tell «@all», or «x[0]»."),
        (f"Run `{'make test ' * 9}`", f"Run «{'make test ' * 5}make…»"),
    ],
)
def test_the_users_own_spans_stay_spans(text, seen):
    assert read_back(words(text, 60)) == (seen or re.sub("`(.*?)`", r"«\1»", text))


def test_a_next_step_is_a_command_or_a_sentence_with_commands():
    assert read_back(next_step("laneway retry a b")) == "«laneway retry a b»"
    assert read_back(next_step("Leave it (`git switch -`).")) == "Leave it («git switch -»)."


@pytest.mark.extended
@pytest.mark.parametrize("output", ["short", ("é" * 5000 + "\n") * 50], ids=["short", "long"])
def test_markdown_fits_a_pull_request_and_keeps_the_parked(output):
    text = markdown(large_batch(1000, detail=f"It failed.\n{output}").report_data)
    assert len(text.encode()) <= MAX_MARKDOWN_BYTES
    assert text.count("Next: `laneway retry work port-module-") == 20
    assert "960 of 1,000 tasks landed" in text and "more: `laneway report work" in text
    assert "/lanes/" not in text and "/logs/" not in text


def test_junit_does_not_pass_a_batch_whose_children_all_landed_and_whose_sweep_failed():
    batch = Chronicle([task("a")])
    batch.land("a")
    batch.end(State.NEEDS_HUMAN, Reason.FINAL_CHECK_FAILED, "It broke a check.")
    suite = ElementTree.fromstring(junit(batch.report_data))[0]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "0", "1")
    assert suite.find("testcase/error").attrib == {
        "message": "It broke a check.",
        "type": "final_check_failed",
    }
    batch.tell(events.RunEnded(State.COMPLETED))
    assert ElementTree.fromstring(junit(batch.report_data)).get("errors") == "0"


def test_a_large_timeline_has_a_row_for_each_slot_and_every_lane_in_it():
    timeline = timeline_of(large_batch(200).report_data)
    assert (len(timeline.rows), sum(map(len, timeline.rows))) == (8, 196)


def test_no_two_nodes_of_the_graph_meet_and_a_chain_may_be_long():
    chain = [task(f"c{number}", *[f"c{number - 1}"] * bool(number)) for number in range(2000)]
    tasks = [task("a"), task("b"), task("ab", "a", "b"), task("a2", "a"), task("z", "ab", "b"), task("loose")]
    diamond, line = components_of(Graph(tasks + chain))
    places = {node.id: (node.x, node.y) for node in diamond.nodes}
    assert len(set(places.values())) == len(diamond.edges) == 5
    assert places["b"][0] == places["a"][0] < places["ab"][0] < places["z"][0]
    assert len(line.nodes) == 2000 and len({node.y for node in line.nodes}) == 1
