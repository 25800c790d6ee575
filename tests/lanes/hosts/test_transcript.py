import json
import subprocess
import sys

import pytest

from lanes.hosts.transcript import readable
from tests.support.replayed_hosts import recording


def shown(name, printed):
    return [text for text in map(readable, recording(name, printed).splitlines()) if text is not None]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("claude-code", "> Bash: echo hello"),
        ("pi", "> bash: echo hello"),
        ("codex", "> shell: /bin/bash -lc 'echo hello'"),
    ],
)
def test_every_hosts_log_reads_alike(name, call):
    session, *rest = "\n".join(shown(name, "done")).splitlines()
    assert session.startswith("[session ")
    assert rest == [call, "    hello", "All done.", "[done]"]
    assert shown(name, "400")[-1].startswith("[error] ")


@pytest.mark.parametrize(
    "line", ["plain text", "", "{broken", '{"findings": []}', '{"type": "mine"}', '{"type": []}', "[1]", "12"]
)
def test_what_is_no_stream_event_stays_as_it_is(line):
    assert readable(line) == line


def test_a_tools_long_output_keeps_its_start_and_end():
    item = {"type": "command_execution", "aggregated_output": "\n".join(map(str, range(100)))}
    lines = readable(json.dumps({"type": "item.completed", "item": item})).splitlines()
    assert (lines[0], lines[6], lines[-1], len(lines)) == ("    0", "    [88 lines left out]", "    99", 13)


def test_reading_a_log_does_not_import_trio():
    probe = "import sys, lanes.hosts.transcript; sys.exit('trio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0
