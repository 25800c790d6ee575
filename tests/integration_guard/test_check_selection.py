from integration_guard.check_selection import CheckSelector, Landing
from tests.support.yard import check, intent


def selector_of(*intents, **options):
    """Each landing's commit is named after its task."""
    selector = CheckSelector("base", [check("lint")], **options)
    for each in intents:
        selector.advance(each.task_id, each)
    return selector


def names(checks):
    return " ".join(map(str, checks))


def test_a_candidate_has_its_own_checks_and_those_of_all_that_its_lane_never_saw():
    selector = selector_of(intent("a"), intent("b"))
    assert names(selector.checks_for(intent("d"), "a", ["d"], [Landing(intent("c"), "c")])) == "d b c lint"
    assert names(selector.checks_for(intent("d"), "b", ["d"])) == "d lint"


def test_it_has_those_of_earlier_children_whose_scope_it_changes():
    selector = selector_of(intent("a", scope=["src/"]), intent("b", scope=["**/*.md"]), intent("c"))
    assert names(selector.checks_for(intent("d"), "c", ["src/x.py"])) == "d a lint"
    assert names(selector.checks_for(intent("d"), "c", ["src/x.md", "srcs"])) == "d a b lint"


def test_recheck_all_and_an_unknown_base_leave_nothing_out():
    landed = intent("a"), intent("b")
    assert names(selector_of(*landed, recheck_all=True).checks_for(intent("c"), "b", ["c"])) == "c a b lint"
    assert names(selector_of(*landed).checks_for(intent("c"), "elsewhere", ["c"])) == "c a b lint"


def test_a_persons_commit_is_a_base_like_any_other():
    selector = selector_of(intent("a"))
    selector.advance("theirs")
    selector.advance("b", intent("b"))
    assert names(selector.checks_for(intent("c"), "theirs", ["c"])) == "c b lint"
    assert selector.heads == ["base", "a", "theirs", "b"]
    assert [selector.heads_with(check(each))[1] for each in ("lint", "a", "b")] == [0, 1, 3]


def test_an_identical_check_is_there_once():
    selector = selector_of(intent("a", "suite", "lint"))
    assert names(selector.checks_for(intent("b", "suite"), "base", ["b"])) == "suite lint"


def test_a_superseded_check_is_retired_unless_another_task_has_it_too():
    selector, successor = (
        selector_of(intent("a", "old", "suite"), intent("b", "suite")),
        intent("c", supersedes=("a",)),
    )
    assert names(selector.checks_for(successor, "base", ["c"])) == "c suite lint"
    assert (
        names(selector.checks_for(intent("d"), "base", ["d"], [Landing(successor, "c")])) == "d suite c lint"
    )
    assert names(selector.all_checks()) == "old suite lint"
    selector.advance("c", successor)
    assert names(selector.all_checks()) == "suite c lint"
