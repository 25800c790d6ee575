import os
import secrets

import pytest

from lanes.hosts.protocol import Assignment
from lanes.processes.supervisor import open_supervisor


@pytest.fixture
async def supervisor():
    async with open_supervisor(secrets.token_hex(6)) as supervisor:
        yield supervisor


@pytest.fixture
def activity():
    return []


@pytest.fixture
def assign(tmp_path, activity):
    def assign(prompt="Do the task.", *, timeout=120, session=None, lane="lane", **env):
        (tmp_path / lane).mkdir(exist_ok=True)
        (tmp_path / "prompt.md").write_text(prompt)
        return Assignment(
            tmp_path / "prompt.md",
            tmp_path / lane,
            {**os.environ, **env},
            tmp_path / "log",
            timeout,
            activity.append,
            session,
        )

    return assign
