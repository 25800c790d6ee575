"""Stand-ins for the agent programs, which replay what the real ones printed against the mock model.

The recordings are from the versions in .ci/tools/hosts.sh, less the fields and events that nothing reads.
"""

from pathlib import Path

from lanes.hosts.catalog import PROGRAMS, open_host
from lanes.hosts.protocol import HostChoice

RECORDINGS = Path(__file__).with_name("recordings")

SCRIPT = """#!/bin/sh
run=1
while [ -e "{folder}/$run.args" ]; do run=$((run + 1)); done
printf '%s\\0' "$@" >"{folder}/$run.args"
cat >"{folder}/$run.prompt"
env >"{folder}/$run.env"
cat "{folder}/$run.stream"
. "{folder}/$run.then"
"""


def recording(host, name):
    return (RECORDINGS / host / f"{name}.jsonl").read_text("utf-8")


class Replay:
    """A program that prints one queued stream each time that it is run, and notes how it was run."""

    def __init__(self, folder, name, **choice):
        self.folder = folder
        self._queued = 0
        folder.mkdir()
        program = folder / PROGRAMS[name].executable
        program.write_text(SCRIPT.format(folder=folder))
        program.chmod(0o755)
        self.host = open_host(HostChoice(name, **choice), {"PATH": str(folder)})

    def queue(self, stream, then="exit 0"):
        self._queued += 1
        (self.folder / f"{self._queued}.stream").write_text(stream, "utf-8")
        (self.folder / f"{self._queued}.then").write_text(then)
        return self.host

    @property
    def runs(self):
        """The arguments of each run."""
        return [path.read_text().split("\0")[:-1] for path in sorted(self.folder.glob("*.args"))]

    @property
    def prompt(self):
        return (self.folder / "1.prompt").read_text()

    @property
    def env(self):
        return dict(line.partition("=")[::2] for line in (self.folder / "1.env").read_text().splitlines())
