import contextlib
import multiprocessing.util
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.preloaded import PreloadedProject
from tests.support.project import Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Under `nohup` or `&`, Laneway would inherit these as ignored. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--extended", action="store_true", help="also run the tests marked `extended`")
    parser.addoption("--thorough", action="store_true", help="also run those that CI has no time for")
    parser.addoption("--every-crash-point", action="store_true", help="crash at every step, not at a sample")


def pytest_sessionstart():
    # The fork server's socket goes here. A test's own TMPDIR can be too long for a socket's path.
    multiprocessing.util.get_temp_dir()


def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 1  # Many tests wait for a process.


_LEFT_OUT = {
    "extended": "slow, or needs a program that .ci/run installs: pass --extended",
    "thorough": "too slow for CI: pass --extended --thorough",
}


def pytest_collection_modifyitems(config, items):
    for marker, reason in _LEFT_OUT.items():
        for item in () if config.getoption(marker) else items:
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path_factory):
    """No test sees the machine's home folder, git configuration, proxies or keys."""
    for name in set(os.environ) - {"PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def project(request, tmp_path):
    kind = PreloadedProject if request.node.get_closest_marker("preloaded") else Project
    with contextlib.closing(kind(tmp_path)) as made:
        yield made
