"""A real Ray cluster on this machine, in a network namespace that has only loopback.

Ray probes the network and cloud metadata addresses when it starts, so nothing of it runs outside that
namespace: start Laneway with `cluster.inside` before its command line.
"""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.project import eventually

ADDRESS = "127.0.0.1:6379"
_MARK = "TEST_CLUSTER_NODE"
_SMALL = ("--object-store-memory=80000000", "--disable-usage-stats", "--include-log-monitor=false")
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",
    # A killed node is given up at once; a slow one is not.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "300",
    "RAY_health_check_timeout_ms": "30000",
}


class Node:
    """Checks that run here have its name as `$NODE`, and their checkouts beneath `folder`."""

    def __init__(self, cluster, name, options, env):
        self.name = name
        self.folder = cluster.folder / name
        self.folder.mkdir(exist_ok=True)
        self._cluster = cluster
        self._mark = secrets.token_hex(8)
        own = {"NODE": name, "HOME": str(self.folder), "TMPDIR": str(self.folder), _MARK: self._mark}
        # Ray's workers overwrite their environment with their title, unless they are told not to.
        env = {"PATH": os.environ["PATH"], "SPT_NOENV": "1", **_SETTINGS, **own, **env}
        ray = [*cluster.inside, Path(sys.executable).with_name("ray"), "start", f"--node-name={name}"]
        ray += ["--node-ip-address=127.0.0.1", "--dashboard-agent-listen-port=0", *_SMALL, *options]
        self._argv, self._env = ray, env

    def start(self):
        output = self.folder / "start.log"
        with output.open("wb") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            done = subprocess.run(self._argv, env=self._env, cwd=self.folder, timeout=180, **pipes)
        assert done.returncode == 0, output.read_text()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == self._mark:
                    found.append(process)
        return found

    def leftovers(self):
        """What Laneway has on this node's disk."""
        return list(self.folder.glob("laneway-*"))

    def _send_signal(self, number):
        processes = self.processes()
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)
        return processes

    def kill(self):
        """As if its power were cut."""
        self._send_signal(signal.SIGSTOP)
        eventually(lambda: not self._send_signal(signal.SIGKILL), f"the end of {self.name}")
        del self._cluster.nodes[self.name]


class Cluster:
    def __init__(self):
        # Not under pytest's folders, whose paths are too long for Ray's Unix sockets.
        self.folder = Path(tempfile.mkdtemp(prefix="ray-"))
        self.nodes = {}
        self._started = 0
        as_root = [] if os.getuid() == 0 else ["--map-root-user"]
        self._namespace = subprocess.Popen(
            ["unshare", "--net", *as_root, "sh", "-c", "ip link set lo up && echo up && read _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._namespace.stdout.readline() == b"up\n", "no network namespace can be made here"
        as_user = ["--user", "--preserve-credentials"] if as_root else []
        token = ["env", "RAY_AUTH_MODE=token", f"RAY_AUTH_TOKEN={secrets.token_hex(16)}"]
        self.inside = ["nsenter", f"--target={self._namespace.pid}", "--net", *as_user, *token]

    @property
    def workers(self):
        return [node for name, node in self.nodes.items() if name != "head"]

    def restore(self, workers, cpus):
        """Start what it takes to have a head and `workers` workers."""
        if "head" not in self.nodes:
            self._kill_nodes()
            # It has no CPUs, and stands for the coordinator's machine too.
            options = ["--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false", "--no-monitor"]
            self._start("head", [*options, f"--temp-dir={self.folder / 'ray'}"], {})
        while len(self.workers) < workers:
            self.start_worker(cpus)

    def start_worker(self, cpus, env=None):
        options = [f"--address={ADDRESS}", f"--num-cpus={cpus}", f"--memory={1000 * 2**20}"]
        return self._start(f"worker{self._started}", options, env or {})

    def close(self):
        self._kill_nodes()
        self._namespace.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _kill_nodes(self):
        for node in list(self.nodes.values()):
            node.kill()

    def _start(self, name, options, env):
        first = 20000 + 500 * self._started  # Nodes that share a machine must not share ports.
        self._started += 1
        ports = [f"--min-worker-port={first}", f"--max-worker-port={first + 499}"]
        self.nodes[name] = Node(self, name, [*options, *ports], env)
        self.nodes[name].start()
        return self.nodes[name]
