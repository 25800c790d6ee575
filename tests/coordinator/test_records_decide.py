"""A skip counts once the task's record has it, although a kill kept it from the journal."""

import signal

import pytest

from tests.support.project import SLUG
from tests.support.tripwire import Tripwire

pytestmark = pytest.mark.preloaded


def skip_in_the_record_only(project):
    person = project.start("laneway", "skip", SLUG, "a", prepare=Tripwire("before journal a TaskSkipped #1"))
    assert project.finish(person).status == -signal.SIGKILL


def test_the_steward_makes_no_lane_for_it(project):
    project.add("a")
    project.add("b")
    project.run("--steward", "external", "--max-parallel", 2)
    skip_in_the_record_only(project)
    offers = project.call("lane-steward", "provision", SLUG, "--json").json
    assert [offer["task_id"] for offer in offers] == ["b"]


@pytest.mark.extended
def test_nobody_is_asked_to_commit_its_specification(project):
    spec = "docs/specs/a.md"
    project.add("a", goal=f"Follow {spec}.")
    project.run("--max-children", 0)
    project.write({spec: "Use teal."})
    assert spec in str(project.laneway("plan", "--json").json["warnings"])
    skip_in_the_record_only(project)
    assert "specification" not in str(project.laneway("plan", "--json").json["warnings"])
