"""The private copies of the agent programs that .ci/tools/hosts.sh installs, pointed at the mock model."""

import json
import os
from pathlib import Path

import pytest

from tests.support.mock_model import serving_model

PROGRAMS = Path(__file__).parents[2] / ".tools" / "hosts" / "bin"

CODEX_CONFIG = """
model_provider = "mock"
check_for_update_on_startup = false

[analytics]
enabled = false

[features]
plugins = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_API_KEY"
wire_api = "responses"
"""


def point_at(model, home, path):
    """Writes the programs' settings into the fresh folder `home`, and returns the variables they need."""
    missing = [name for name in ("claude", "pi", "codex", "bun", "node") if not (PROGRAMS / name).exists()]
    if missing:
        pytest.fail(f"{', '.join(missing)} not installed: run .ci/tools/hosts.sh", pytrace=False)
    settings = {
        ".pi/agent/models.json": json.dumps({"providers": {"anthropic": {"baseUrl": model.url}}}),
        ".codex/config.toml": CODEX_CONFIG.format(url=model.url),
    }
    for name, text in settings.items():
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(text)
    return {
        "PATH": f"{PROGRAMS}{os.pathsep}{path}",
        "ANTHROPIC_BASE_URL": model.url,
        "HTTPS_PROXY": model.url,
        "NO_PROXY": "127.0.0.1",
        "ANTHROPIC_API_KEY": "dummy",
        "MOCK_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
        "DO_NOT_TRACK": "1",
        "PI_OFFLINE": "1",
        "PI_TELEMETRY": "0",
    }


@pytest.fixture(name="model")
def model_fixture(bare_environment, monkeypatch):
    """The mock model. The test's emptied environment finds the private programs, and they find the mock."""
    with serving_model() as model:
        for name, value in point_at(model, Path.home(), os.environ["PATH"]).items():
            monkeypatch.setenv(name, value)
        yield model
    assert not model.turned_back, "a program tried to reach beyond loopback"
