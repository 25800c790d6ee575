"""What the hooks for agents' file tools refuse, and which OpenCode gets one."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

from lanes.hosts.catalog import open_host
from lanes.hosts.edit_guard import OPENCODE_PLUGIN, guard_variables
from lanes.hosts.protocol import Ending, HostChoice
from lanes.processes.confinement.rules import Access, Confinement
from tests.support.confined import choose


@pytest.mark.parametrize(
    ("name", "is_refused"),
    [
        ("../it's state/login", True),
        ("../it's state/linked-settings", True),
        ("deep/../login", True),
        ("elsewhere/../../it's state/login", True),
        ("../it's state/writable/file", False),
        ("../it's state too/file", False),
        ("it's state/login", False),
        ("no\0name", False),
    ],
)
def test_a_patch_is_refused_if_it_may_reach_the_state(tmp_path, name, is_refused):
    state, lane = tmp_path / "it's state", tmp_path / "lane"
    for folder in (state / "deep", lane):
        folder.mkdir(parents=True)
    (state / "linked-settings").symlink_to(tmp_path / "dotfile")
    (lane / "deep").symlink_to(state / "deep")
    (lane / "elsewhere").symlink_to(tmp_path / "a/b/c")
    [command] = guard_variables({state: Access.READ, state / "writable": Access.WRITE}).values()
    patch = f"*** Begin Patch\n*** Add File: a\n+x\n  *** Delete File: {name}\r\n*** End Patch"
    call = json.dumps({"cwd": str(lane), "tool_input": {"command": patch}})
    ran = subprocess.run(command, shell=True, input=call, capture_output=True, text=True)
    reason = f"Laneway does not let an agent edit its own state: {lane}/{name}\n"
    assert (ran.returncode, ran.stderr) == ((2, reason) if is_refused else (0, ""))


@pytest.mark.parametrize(
    ("version", "own", "given"),
    [
        ("1.19.5", "{/* mine */}", "{/* mine */}"),
        ("opencode v2.1.5", '{"plugins": ["mine"]}', json.dumps({"plugins": ["mine", OPENCODE_PLUGIN]})),
        ("opencode v2.1.5", "{/* mine */}", None),
    ],
)
async def test_only_opencode_2_gets_the_plugin(supervisor, assign, tmp_path, version, own, given):
    program, seen = tmp_path / "opencode", tmp_path / "seen"
    program.write_text(
        f'#!/bin/sh\n[ $1 = acp ] && printf %s "$OPENCODE_CONFIG_CONTENT" > {seen} || echo {version}'
    )
    program.chmod(0o755)
    confinement = Confinement(choose("landlock", dict(os.environ), tmp_path), {tmp_path: Access.WRITE})
    assignment = replace(assign(OPENCODE_CONFIG_CONTENT=own), confinement=confinement)
    host = open_host(HostChoice("acp", args=(str(program), "acp")), assignment.env)
    result = await host.execute(supervisor, assignment)
    if given:
        assert seen.read_text() == given
    else:
        assert result.ending is Ending.DENIED and "no plain JSON" in result.detail and not seen.exists()
