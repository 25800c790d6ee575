"""SIGKILL before and after each durable step of a rebuild, and then the same command again."""

import random
import shutil
import signal

import pytest

from tests.support.project import BRANCH
from tests.support.rebuilt_batch import FLAGS, assert_promises_kept, rebuilt_batch
from tests.support.tripwire import Tripwire


def crash_and_resume(folder, point):
    """False if the run never came to `point`."""
    with rebuilt_batch(folder) as project:
        first = project.finish(project.spawn(*FLAGS, prepare=Tripwire(point)))
        if first.status == 0:
            return False
        assert first.status == -signal.SIGKILL, first.stderr
        try:
            head = project.git("rev-parse", BRANCH)
            assert head == project.old_head or project.files() >= {"last.txt", "conflicting.txt", "mine.txt"}
            assert project.status().json["state"] == "interrupted" or "RunEnded" in point
            assert_promises_kept(project, project.run(*FLAGS))
        except AssertionError as error:
            error.add_note(f"It was killed {point}, in {folder}")
            raise
    shutil.rmtree(folder)
    return True


@pytest.mark.extended
@pytest.mark.parametrize(
    "point",
    [
        "after store revised Reopened #1",
        "after journal batch RebuildStarted #1",
        "before journal batch CommitsLanded #1",
        "before journal batch RebuildFinished #1",
    ],
)
@pytest.mark.sample(extended=1)
def test_the_windows_around_the_start_and_the_end(tmp_path, point):
    assert crash_and_resume(tmp_path, point)


@pytest.mark.timeout(0)
def test_every_step(request, tmp_path):
    if not request.config.getoption("--every-crash-point"):
        pytest.skip("takes many minutes: pass --every-crash-point")
    with rebuilt_batch(tmp_path / "survey") as project:
        tripwire = Tripwire(survey=tmp_path / "points")
        assert_promises_kept(project, project.finish(project.spawn(*FLAGS, prepare=tripwire)))
    points = sorted((tmp_path / "points").read_text().splitlines())
    random.Random(3).shuffle(points)
    missed = [
        point for place, point in enumerate(points) if not crash_and_resume(tmp_path / str(place), point)
    ]
    print(f"Killed and resumed at {len(points) - len(missed)} of {len(points)} points. Not reached: {missed}")
    assert len(missed) < len(points) / 10
