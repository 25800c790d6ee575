"""A batch in which `a` lands alone, and the others wait for it together. One of those breaks its check."""

import importlib
import itertools
from dataclasses import dataclass

from tests.support.project import BRANCH
from tests.support.tripwire import signal_self

FLAGS = ("--recheck", "rollup", "--max-parallel", 4, "--repair-rounds", 0, "--audit", "tree")
"""With the records elsewhere, the check of `a` would wait in its lane, and not in the queue."""


def _is_candidate_of(name):
    return f"git log -1 --format=%B | grep -qx 'Laneway-Task: {name}'"


def add_tasks(project, shell=None):
    """`a` stays in the guard until two others ride behind it, which they do once the third has joined."""
    shell = shell or project.shell
    two_ride = '[ "$(ls "$FLAGS" | grep -c ^rides)" -ge 2 ]'
    wait = f"if {_is_candidate_of('a')}; then raise guarded; eventually two_ride; fi"
    hold = f"two_ride() {{ {two_ride}; }}; {wait}"
    project.add("a", checks=[shell(f"{hold}; test -f a.txt && test ! -f c.txt")])
    for name in "bcd":
        check = shell(f"if {_is_candidate_of(name)}; then raise rides-{name}; fi; test -f {name}.txt")
        project.add(name, f"wait_for guarded; echo done > {name}.txt", checks=[check])


def assert_only_the_culprit_is_parked(project, ran):
    """After a kill they join in any order, and of `a` and `c` the later is to blame."""
    parked = "c" if "a" in project.landed() else "a"
    assert ran.outcomes == dict.fromkeys("abcd", "committed") | {parked: "batch_integration_check_failed"}
    assert sorted([*project.landed(), parked]) == list("abcd")
    assert [project.starts(name) for name in "abcd"] == [1] * 4
    for head in project.git("reflog", "--format=%H", BRANCH, "--").split()[:-1]:
        assert project.laneway("audit verify", head).status == 0
        assert f"{parked}.txt" not in project.git("ls-tree", "--name-only", head)


@dataclass(frozen=True)
class KillAt:
    """Call it in the coordinator's process. That dies before or after the nth call of an async method."""

    module: str
    method: str
    nth: int
    after: bool = False

    def __call__(self):
        class_name, name = self.method.split(".")
        owner, calls = getattr(importlib.import_module(self.module), class_name), itertools.count(1)
        original = getattr(owner, name)

        async def wrapped(*args, **options):
            if next(calls) != self.nth:
                return await original(*args, **options)
            if self.after:
                await original(*args, **options)
            return signal_self()

        setattr(owner, name, wrapped)
