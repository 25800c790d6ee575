from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.github.pulls import MAX_BODY
from coordinator.pull_request.body import Body

LINES = st.sampled_from(
    ["", "| a | b |", "```", "Ünï 🙂", "- [x] Tested", "<!-- laneway:end -->", "  indented"]
)


def written(old, report, closes=(), handled=()):
    return Body.parse(old).around(lambda limit: report, closes, handled)


def test_what_people_wrote_stays_wherever_they_put_it():
    first = written("Opened by hand.", "## Work\n\nOne landed.\n", ["Closes #2"])
    edited = first.replace("## Work", "## Work\n\nMind the migration.") + "\n\n- [x] Tested on staging"
    second = written(edited.replace("\n", "\r\n"), "## Work\n\nTwo landed.\n")
    for text in ("Opened by hand.", "Mind the migration.", "- [x] Tested on staging", "Two landed."):
        assert second.count(text) == 1
    assert "One landed." not in second and "Closes #2" not in second
    assert written(second, "## Work\n\nTwo landed.\n") == second


def test_a_deleted_marker_costs_nobody_their_text():
    body = written("", "Old report.").replace("<!-- laneway:end -->", "My own words.")
    for report in ("Second report.", "Third report."):
        body = written(body, report)
        assert "My own words." in body
    assert "Second report." not in body


@settings(max_examples=50)
@given(st.lists(st.lists(LINES).map("\n".join), min_size=2, max_size=4))
def test_a_body_depends_only_on_the_last_report(reports):
    body = "Before."
    for report in reports:
        body = written(body, report)
    assert body == written("Before.", reports[-1])


def test_the_ids_of_handled_feedback_add_up():
    body = written(written("", "A", handled={"0a1b2c3d"}), "B", handled={"ffffffff"})
    assert Body.parse(body).handled == {"0a1b2c3d", "ffffffff"}


def test_the_report_gives_way_to_people_and_to_closing_lines():
    def report(limit):
        return "".join(f"| row {number:06} |\n" for number in range(max(limit, 900) // 15))

    closes = [f"Closes #{number}" for number in range(1000)]
    for length in (0, 30_000, 48_500):
        body = Body.parse("x" * length).around(report, closes, ())
        assert len(body) <= MAX_BODY and "x" * length in body and "Closes #999\n" in body
        assert ("| row 000001 |" in body) == (length < 48_500)
    assert Body.parse("x" * 65_500).around(report, (), ()) is None


def test_a_clone_that_lacks_a_persons_answers_keeps_them_in_the_body():
    heading, answer = "### What a person told the agents", "- `tea`: It asked: Milk? — The answer: No"
    log = f"```\n{heading}\n\n- Closes #9\n```"
    report = f"## Work\n\n{log}\n\n{heading}\n\n{answer}\n- And 2 more: see the page.\n"
    first = written("", report)
    second = written(first, "## Work\n")
    assert f"## Work\n\n{heading} earlier\n\n{answer}\n\n<!--" in second
    assert written(second, "## Work\n") == second
    assert written(second, report) == first
    assert "earlier" not in written(first, report.replace("`tea`", "`tea`, `jam`"))
