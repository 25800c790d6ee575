"""Which of a commit's check runs count, against the loopback GitHub."""

import pytest

from coordinator.github.ci import Ci
from coordinator.github.client import GitHubError, connect
from tests.support.forge import forge_for
from tests.support.github import REPOSITORY

COMMIT = "c" * 40


@pytest.fixture
def forge():
    with forge_for(None) as forge:
        yield forge


@pytest.fixture
def ci(forge):
    with connect(forge.env) as github:
        yield Ci(github, REPOSITORY)


@pytest.mark.parametrize("denied", [(), ("/check-runs",)], ids=["check runs", "jobs"])
@pytest.mark.parametrize(
    ("conclusion", "suite", "outcomes"),
    [
        ("success", {}, ["other"]),
        ("success", {"start": 2}, ["other"]),
        (None, {"start": 2}, ["running"]),
        ("failure", {"start": 2}, ["failed"]),
        ("skipped", {"start": 2}, ["failed"]),
        ("cancelled", {"start": 2}, ["failed"]),
        ("success", {"workflow": 2}, ["failed", "other"]),
        ("success", {"event": "push"}, ["failed", "other"]),
    ],
)
def test_only_a_later_run_of_the_same_job_replaces_a_failure(forge, ci, denied, conclusion, suite, outcomes):
    forge.denied, forge.page_size = denied, 1
    forge.check_run("test", commit=COMMIT)
    forge.check_run("test", conclusion, commit=COMMIT, **suite)
    assert sorted(each.outcome for each in ci.results_of(COMMIT)) == outcomes
    assert bool(ci.warnings) == bool(denied)


def test_a_pass_neither_hides_a_later_failure_nor_that_of_another_app(forge, ci):
    forge.check_run("test", "success", commit=COMMIT, app="one")
    forge.check_run("test", commit=COMMIT, app="one", start=2)
    forge.check_run("test", "success", commit=COMMIT, app="two")
    assert [each.outcome for each in ci.results_of(COMMIT)] == ["failed", "other"]


def test_a_log_that_may_not_be_read_leaves_the_annotations(forge, ci):
    forge.denied = ("/actions/",)
    forge.check_run("lint", commit=COMMIT, log="text", notes=[("a.txt", 1, "failure", "Wrong.")])
    (result,) = ci.results_of(COMMIT)
    assert ci.output_of(result).endswith("a.txt:1: Wrong.") and "the logs of jobs" in ci.warnings[0]


def test_a_rate_limit_is_not_taken_for_a_lack_of_access(forge, ci):
    forge.answer_next(403, {"message": "Slow down."}, {"retry-after": 600}, ending="/check-runs")
    with pytest.raises(GitHubError, match="rate limit"):
        ci.results_of(COMMIT)
