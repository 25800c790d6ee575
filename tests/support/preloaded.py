"""A project whose Laneway commands are real processes, forked from one that has imported them already."""

import itertools
import multiprocessing
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from kernel.usage import Usage
from lanes.hosts.command import CommandHost
from tests.support.project import PATIENCE, Project, Ran

_PROGRAMS = ("laneway", "lane-steward", "start_unattended_batch")
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.support.zygote", __name__])


def _become(argv, cwd, env, outputs, prepare):
    from coordinator.cli import main

    os.setpgid(0, 0)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    sys.argv = argv
    if prepare:
        prepare()
    getattr(main, argv[0].replace("-", "_"))()


def price_each_attempt(dollars):
    """As `prepare`: a host command then reports a cost, as the agent programs do."""
    execute = CommandHost.execute

    async def priced(*args):
        return replace(await execute(*args), usage=Usage(dollars))

    CommandHost.execute = priced


class PreloadedProject(Project):
    def __init__(self, *args, **options):
        self._numbers = itertools.count()
        self._outputs = {}
        super().__init__(*args, **options)

    def close(self):
        for process in self._outputs:
            process.kill()
        super().close()

    def start(self, *argv, cwd=None, prepare=None):
        """Start one of Laneway's programs, which first calls `prepare`. `finish` waits for it."""
        number = next(self._numbers)
        outputs = [self.folder / f"command-{number}.{end}" for end in ("out", "err")]
        for path in outputs:
            path.touch()
        arguments = list(map(str, argv)), cwd or self.root, self.env, outputs, prepare
        process = _FORKS.Process(target=_become, args=arguments)
        process.start()
        self._outputs[process] = outputs
        return process

    def spawn(self, *flags, prepare=None):
        return self.start(*self.run_argv(*flags), prepare=prepare)

    def progress(self, runner):
        """What it has printed to standard error so far."""
        return self._outputs[runner][1].read_text()

    def finish(self, runner):
        runner.join(PATIENCE * 2)
        stdout, stderr = map(Path.read_text, self._outputs[runner])
        assert runner.exitcode is not None, f"it did not end:\n{stderr}"
        del self._outputs[runner]
        return self._faultless(Ran(runner.exitcode, stdout, stderr))

    def call(self, *argv, cwd=None, stdin=""):
        if argv[0] in _PROGRAMS and not stdin:
            return self.finish(self.start(*argv, cwd=cwd))
        return super().call(*argv, cwd=cwd, stdin=stdin)
