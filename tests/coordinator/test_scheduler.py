from dataclasses import replace

from coordinator.batch.state import ChildState
from coordinator.plan import Task
from coordinator.plan_graph import Clash, PlanGraph
from coordinator.scheduler import Schedule
from kernel.policy import Policy
from tests.support.in_memory import batch_of
from tests.support.yard import intent


def task(task_id, *scope, after=""):
    return Task(intent(task_id, scope=scope), tuple(after))


def schedule(tasks, slots=9, running="", shared=(), may_start=lambda _: True, overlap=False, **states):
    shown_states = {each.id: ChildState(states.get(each.id, "pending")) for each in tasks}
    return Schedule(
        batch_of(tasks, Policy(shared=shared, overlap=overlap)), shown_states, set(running), slots, may_start
    )


def pick(*args, **options):
    return "".join(schedule(*args, **options).starts())


def test_each_child_that_does_not_start_is_told_why():
    tasks = [task("a", "x"), task("b", "x/y"), task("c", after="a"), task("d"), task("e"), task("f")]
    assert schedule(tasks, slots=2, may_start=lambda each: each != "d").waits(9) == {
        "a": "ready",
        "b": "after a, whose x overlaps x/y",
        "c": "needs a",
        "d": "needs a lane from the steward",
        "e": "ready",
        "f": "needs a free slot",
    }


def test_the_longest_chain_goes_first_and_then_the_plans_order():
    tasks = [
        task("a"),
        task("b"),
        task("c"),
        task("d", after="c"),
        task("e", after="d"),
        task("f", after="b"),
    ]
    assert (pick([*tasks, task("g")]), pick(tasks, slots=1)) == ("cbag", "c")


def test_running_children_count_against_the_slots_and_are_not_picked_again():
    tasks = [task("a"), task("b"), task("c")]
    assert [pick(tasks, slots, "a", a="enrolled") for slots in (1, 2, 3)] == ["", "b", "bc"]


def test_a_dependent_waits_until_all_of_its_dependencies_are_committed():
    tasks = [task("a"), task("b"), task("c", after="ab")]
    ready = [state for state in ChildState if "c" in pick(tasks, a="committed", b=state)]
    assert ready == [ChildState.COMMITTED]


def test_a_child_that_overlaps_waits_and_holds_nobody_else_up():
    tasks = [task("a", "src/"), task("b", "src/*.py"), task("c", "docs/"), task("d", "**/x.md")]
    assert pick(tasks) == "ac"
    assert pick(tasks, running="b", b="settled") == "c"
    assert pick(tasks, a="needs_human", c="committed") == "bd"


def test_a_shared_path_is_no_overlap():
    tasks = [task("a", "a", "NEWS"), task("b", "b", "NEWS")]
    assert (pick(tasks), pick(tasks, shared=("NEWS",))) == ("a", "ab")


def test_those_that_an_earlier_run_left_running_go_first():
    tasks = [task("a", "src/"), task("b", after="a"), task("c", "src/"), task("d")]
    assert pick(tasks, c="enrolled", d="settled") == "cd"


def test_one_that_may_not_start_holds_neither_slot_nor_scope():
    assert pick([task("a", "x"), task("b", "x")], slots=1, may_start=lambda task_id: task_id != "a") == "b"


def test_a_clash_names_the_entries():
    scheduler = PlanGraph([task("a", "a", "src/"), task("b", "src/*.py"), task("c")], Policy())
    assert (scheduler.clash("a", "b"), scheduler.clash("a", "c")) == (Clash("b", "src/", "src/*.py"), None)


def test_where_scopes_may_overlap_disjoint_children_still_get_the_slots_first():
    tasks = [task("a", "x"), task("b", "x"), task("c"), task("d", "x")]
    assert [pick(tasks, slots, overlap=True) for slots in (2, 3, 4)] == ["ac", "acb", "acbd"]


def test_nothing_starts_on_the_paths_of_a_child_that_is_resolving_a_conflict():
    tasks = [task("a", "x"), task("b", "x"), task("c", "y"), task("d")]
    present = schedule(tasks, running="a", overlap=True, a="enrolled")
    present = replace(present, exclusive={"a"}, grown=lambda each: ["y/z"] if each == "a" else [])
    assert present.starts() == ["d"]
    assert present.waits(9)["c"] == "after a, which grew into y/z and is resolving a conflict"
