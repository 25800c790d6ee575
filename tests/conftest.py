import collections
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


def pytest_report_header(config):
    return [] if config.getoption("thorough") else ["slow tests: deselected (see --extended and --thorough)"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    _mark_cases_outside_sample(items, "extended", "thorough")
    _mark_cases_outside_sample(items, "plain", "extended")
    unwanted = {marker for marker in ("extended", "thorough") if not config.getoption(marker)}
    left_out = {item for item in items if any(map(item.get_closest_marker, unwanted))}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def _mark_cases_outside_sample(items, tier, next_tier):
    """Of the cases in `tier` of a test with `sample(tier=N)`, all but N evenly spread ones move on."""
    cases = collections.defaultdict(list)
    for item in items:
        sample = item.get_closest_marker("sample")
        own_tier = next(filter(item.get_closest_marker, ("thorough", "extended")), "plain")
        if sample and tier in sample.kwargs and own_tier == tier:
            cases[item.function, sample.kwargs[tier]].append(item)
    for (_, size), found in cases.items():
        kept = {found[place * len(found) // size] for place in range(size)}
        for item in set(found) - kept:
            item.add_marker(next_tier)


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
