"""Projects that lie outside the temporary folders, which jobs may write, under each mechanism of Linux."""

import contextlib
import os
import pwd
import tempfile
from pathlib import Path

import pytest

from lanes.processes.confinement import mechanisms
from lanes.processes.confinement.mechanisms import find_mechanism
from lanes.processes.confinement.rules import CannotConfine
from tests.support.preloaded import PreloadedProject

MECHANISMS = ("bubblewrap", "landlock")
# Scratch folders are made here. Each test replaces HOME with a temporary folder.
_OUTSIDE = pwd.getpwuid(os.getuid()).pw_dir


@contextlib.contextmanager
def scratch_folder():
    if not os.access(_OUTSIDE, os.W_OK):
        pytest.skip("needs a scratch folder outside the temporary folders")
    with tempfile.TemporaryDirectory(
        prefix="laneway-test-", dir=_OUTSIDE, ignore_cleanup_errors=True
    ) as folder:
        yield Path(folder).resolve()


def choose(name, env, folder):
    """Change `env` so that the mechanism `name` is found, and return that. Skips where it does not work."""
    if name == "landlock":
        (stub := folder / "no-bubblewrap/bwrap").parent.mkdir()
        stub.write_text("#!/bin/sh\necho 'no user namespaces' >&2; exit 1\n")
        stub.chmod(0o755)
        env["PATH"] = f"{stub.parent}{os.pathsep}{env['PATH']}"
    with contextlib.suppress(CannotConfine):
        if (found := find_mechanism(env)).name == name:
            return found
    return pytest.skip(f"needs {name}")


def break_landlock():
    """As the `prepare` of a preloaded command."""
    mechanisms._LAUNCHER = Path(os.devnull, "absent")


@pytest.fixture(name="project", params=MECHANISMS)
def confined_project(request):
    with scratch_folder() as folder, contextlib.closing(PreloadedProject(folder)) as project:
        project.mechanism = choose(request.param, project.env, folder).name
        project.home = Path(project.env["HOME"])
        project.write({".config/laneway/laneway.toml": f'writable = ["{project.flags}"]\n'}, project.home)
        yield project
