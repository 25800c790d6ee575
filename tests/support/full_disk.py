"""Fills a real disk at chosen steps of the small batch, frees it, and resumes.

Run as `python -m tests.support.full_disk FOLDER repository|lanes COUNT` in a mount namespace of its own.
"""

import contextlib
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support.small_batch import FLAGS, assert_promises_kept, checkout_of, small_batch, survey
from tests.support.tripwire import Tripwire


@contextlib.contextmanager
def on_a_small_disk(folder):
    folder.mkdir(exist_ok=True)
    contents = folder.rename(folder.with_name("contents"))
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], check=True)
    try:
        shutil.copytree(contents, folder, dirs_exist_ok=True)
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(filler):
    with filler.open("wb", buffering=0) as file, pytest.raises(OSError, match="No space left"):
        while True:
            file.write(bytes(65536))


def fill_and_resume(folder, disk, point):
    """Whether the full disk stopped the batch."""
    with small_batch(folder) as project, on_a_small_disk(project.lanes if disk == "lanes" else project.root):
        filler = (project.lanes if disk == "lanes" else project.root / ".git") / "filler"
        checkout = checkout_of(project)
        first = project.finish(project.spawn(*FLAGS, prepare=Tripwire(point, partial(fill, filler))))
        filler.unlink(missing_ok=True)
        print(point, first.ending, first.json["detail"], file=sys.stderr)
        assert {"a", "b"}.isdisjoint(re.findall(r"(\w+): parked", first.stderr)), first.stderr
        assert first.ending in ((1, "io_error"), (3, "children_parked"))
        assert first.status != 1 or "Free some disk space" in first.json["recovery_action"]
        assert_promises_kept(project, project.run(*FLAGS), checkout)
    return first.status == 1


def main(folder, disk, count):
    points = [point for point in survey(Path(folder, "survey")) if point.startswith("before")][: int(count)]
    print(sum(fill_and_resume(Path(folder, str(n)), disk, point) for n, point in enumerate(points)))


if __name__ == "__main__":
    main(*sys.argv[1:])
