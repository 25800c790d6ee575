"""SIGKILL before and after each durable step of a batch, and then the same command again.

CI takes a seeded sample of the steps. `--every-crash-point` takes them all.
"""

import shutil
import signal
from functools import partial

import pytest

from tests.support.small_batch import FLAGS, assert_promises_kept, checkout_of, small_batch, survey
from tests.support.tripwire import Tripwire, signal_self


@pytest.fixture(scope="module")
def points(tmp_path_factory):
    return survey(tmp_path_factory.mktemp("survey"))


def crash_and_resume(folder, point, number):
    """False if the run never came to `point`: how often the guard cleans a checkout depends on timing."""
    with small_batch(folder) as project:
        checkout = checkout_of(project)
        first = project.finish(project.spawn(*FLAGS, prepare=Tripwire(point, partial(signal_self, number))))
        if first.status == 3:
            return False
        assert first.status == (-number if number == signal.SIGKILL else 130), first.stderr
        try:
            assert_promises_kept(project, project.run(*FLAGS), checkout)
        except AssertionError as error:
            error.add_note(f"It was killed {point}, in {folder}")
            raise
    shutil.rmtree(folder)
    return True


def crash_at_each(folder, points, number=signal.SIGKILL):
    """The points that were never reached."""
    return [
        point
        for place, point in enumerate(points)
        if not any(crash_and_resume(folder / f"{place}-{attempt}", point, number) for attempt in range(2))
    ]


@pytest.mark.extended
def test_the_windows_around_a_landing_and_a_repair(tmp_path):
    windows = ["before journal a TaskLanded #1", "after store b Moved #2", "before store a Restored #2"]
    assert crash_at_each(tmp_path, windows) == []


@pytest.mark.extended
@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["store", "journal", "git"])
def test_a_sample_of_the_steps(tmp_path, points, kind):
    sample = [point for point in points if point.split()[1] == kind][:3]
    assert len(crash_at_each(tmp_path, sample)) < len(sample) / 2


@pytest.mark.extended
@pytest.mark.thorough
def test_a_sample_of_the_steps_with_sigterm(tmp_path, points):
    assert len(crash_at_each(tmp_path, points[-3:], signal.SIGTERM)) < 2


@pytest.mark.timeout(0)
def test_every_step(request, tmp_path):
    if not request.config.getoption("--every-crash-point"):
        pytest.skip("takes many minutes: pass --every-crash-point")
    points = request.getfixturevalue("points")
    missed = crash_at_each(tmp_path, points)
    print(f"Killed and resumed at {len(points) - len(missed)} of {len(points)} points. Not reached: {missed}")
    assert len(missed) < len(points) / 20
