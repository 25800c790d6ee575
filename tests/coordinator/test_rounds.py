from hypothesis import given
from hypothesis import strategies as st

from coordinator.batch.state import ChildState
from coordinator.plan import Task
from coordinator.scheduler import Schedule
from kernel.intent import Intent
from kernel.policy import Policy
from tests.support.in_memory import batch_of


@st.composite
def plans(draw):
    names = [f"t{number}" for number in range(draw(st.integers(1, 10)))]
    tasks = []
    for index, name in enumerate(names):
        scope = draw(st.lists(st.sampled_from(["a", "a/x", "a/y", "b", "*/x", name]), min_size=1, max_size=2))
        blockers = draw(st.lists(st.sampled_from(names[:index]), unique=True, max_size=2)) if index else []
        tasks.append(Task(Intent(name, "A goal.", tuple(scope), ()), tuple(blockers)))
    return draw(st.permutations(tasks))


@given(plans(), st.integers(1, 10), st.booleans())
def test_the_forecast_is_what_the_scheduler_does(tasks, slots, overlap):
    batch = batch_of(tasks, Policy(overlap=overlap))
    shown_states, rounds = {task.id: ChildState.PENDING for task in tasks}, []
    while picked := Schedule(batch, shown_states, (), slots).starts():
        rounds.append(picked)
        shown_states |= dict.fromkeys(picked, ChildState.COMMITTED)
    assert batch.graph.rounds(slots) == rounds
