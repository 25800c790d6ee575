"""A node's part, with no Ray."""

import subprocess
import sys
import tempfile
from dataclasses import replace

import psutil
import pytest
import trio

from integration_guard.cluster.bundle import Bundle
from integration_guard.cluster.node import NodeUnusable, open_node_state
from kernel.intent import Check, Command
from lanes.git.location import locate
from lanes.git.packs import Packer
from lanes.git.repository import Repository
from lanes.workspaces.confining import ConfinementSpec
from lanes.workspaces.setup import SetupSpec
from tests.support.confined import MECHANISMS, choose, scratch_folder
from tests.support.project import CAN_CONFINE, eventually

SPEC = ConfinementSpec(confine=CAN_CONFINE)


@pytest.fixture
def repository(project, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", project.env["TMPDIR"])
    monkeypatch.setenv("TMPDIR", project.env["TMPDIR"])
    return Repository(locate(project.root, project.env), project.env)


def check(script):
    return Check(Command.shell(script))


def leftovers(project):
    return list((project.folder / "tmp").iterdir()) + project.processes()


async def test_it_checks_what_it_is_sent_with_the_copy_files_and_one_setup(project, repository):
    project.commit({"status": "9"})
    project.write({"keys/tool": "#!/bin/sh\ncat outside/key\n", "../vault/key": "secret\n"})
    (project.root / "outside").symlink_to(project.folder / "vault")
    (project.root / "tracked").symlink_to(project.root / "status")
    (project.root / "keys/tool").chmod(0o700)
    setup_spec = SetupSpec(
        Command.shell('echo >> "$FLAGS/setups"'), ("README.md",), copies=("keys/tool", "outside", "tracked")
    )
    bundle, packer, outcomes = (
        Bundle.of(repository, setup_spec, sandbox=False, confinement_spec=SPEC),
        Packer(repository),
        [],
    )
    for name in ("keys/tool", "../vault/key"):
        (project.root / name).unlink()

    async with open_node_state(bundle, project.env) as node_state:
        for number, status in enumerate("03"):
            project.commit({"status": status})
            commit = repository.resolve("HEAD")
            node_state.mirror.add(packer.pack(commit))
            outcomes.append(
                await node_state.check(
                    number, commit, check("keys/tool; echo >> status; exit $(cat tracked)")
                )
            )

    assert [(each.verdict.passed, each.log) for each in outcomes] == [
        (True, b"secret\n"),
        (False, b"secret\n"),
    ]
    assert [each.verdict.modified for each in outcomes] == [("status",), ("status",)]
    assert (project.flags / "setups").read_text() == "\n"
    assert not leftovers(project)


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("kept_as", [None, "shop"])
async def test_a_check_cannot_change_the_nodes_copies(project, repository, monkeypatch, mechanism, kept_as):
    monkeypatch.setattr(tempfile, "tempdir", "/tmp")
    commit = repository.resolve("HEAD")
    bundle = replace(
        Bundle.of(repository, SetupSpec(), sandbox=False, confinement_spec=SPEC), kept_as=kept_as
    )
    with scratch_folder() as home:
        env = project.env | {"HOME": str(home)}
        choose(mechanism, env, home)
        async with open_node_state(bundle, env) as node_state:
            node_state.mirror.add(Packer(repository).pack(commit))
            mirror = node_state.mirror.location.root
            careless = f"touch {mirror}/.git/stray ../stray"
            ordinary = f"touch own && mkdir {home}/.cache/new && rm $(mktemp -p /tmp)"
            result = await node_state.check(0, commit, check(f"{careless}; {ordinary}"))
            assert result.verdict.passed, result.log
            assert not list(mirror.parent.rglob("stray"))


async def test_a_check_that_is_cancelled_or_drained_has_no_verdict(project, repository):
    commit, outcomes = repository.resolve("HEAD"), {}

    async def run(number):
        script = project.shell(f"raise {number}; wait_for never")
        outcomes[number] = await node_state.check(number, commit, check(script))

    bundle = Bundle.of(repository, SetupSpec(), sandbox=False, confinement_spec=SPEC)
    async with trio.open_nursery() as nursery, open_node_state(bundle, project.env) as node_state:
        node_state.mirror.add(Packer(repository).pack(commit))
        node_state.cancel(0)
        for number in range(3):
            nursery.start_soon(run, number)
        await trio.to_thread.run_sync(project.wait_for, "1", "2")
        node_state.cancel(1)
        await trio.to_thread.run_sync(eventually, lambda: 1 in outcomes)
        assert 2 not in outcomes

    assert outcomes == {0: None, 1: None, 2: None}
    assert not (project.flags / "0").exists()
    assert not leftovers(project)


async def test_a_machine_with_no_git_or_no_sandbox_is_unusable(project, repository, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sh").symlink_to("/bin/sh")
    for sandbox, why in ((True, "bwrap"), (False, "git")):
        bundle = Bundle.of(repository, SetupSpec(), sandbox=sandbox, confinement_spec=SPEC)
        with pytest.raises(NodeUnusable, match=why):
            async with open_node_state(bundle, project.env | {"PATH": str(tmp_path / "bin")}):
                pass
    assert not leftovers(project)


NODE_STATE = """
import os, signal, sys, trio
from integration_guard.cluster.bundle import Bundle
from integration_guard.cluster.node import open_node_state
from lanes.workspaces.setup import SetupSpec

async def main():
    async with open_node_state(Bundle("sha1", SetupSpec(), False, {}), os.environ):
        print("open", flush=True)
        await trio.sleep_forever()

signal.signal(signal.SIGCHLD, getattr(signal, sys.argv[1]))
trio.run(main)
"""


@pytest.mark.extended
def test_nothing_stays_behind_when_its_process_is_killed_with_all_its_children(project):
    argv = [sys.executable, "-c", NODE_STATE, "SIG_DFL"]
    with subprocess.Popen(argv, env=project.env, stdout=subprocess.PIPE) as node_state:
        assert node_state.stdout.readline() == b"open\n"
        assert any((project.folder / "tmp").iterdir())
        for child in psutil.Process(node_state.pid).children(recursive=True):
            child.kill()
        node_state.kill()
    eventually(lambda: not leftovers(project), "the cleanup")


def test_a_process_that_cannot_read_exit_statuses_is_unusable(project):
    done = subprocess.run(
        [sys.executable, "-c", NODE_STATE, "SIG_IGN"], env=project.env, capture_output=True, timeout=60
    )
    assert b"NodeUnusable: exit statuses cannot be read" in done.stderr
