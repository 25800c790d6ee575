"""Each probe also runs without the sandbox, where it must get through."""

import socket
import sys
import uuid

import psutil
import pytest

pytestmark = [pytest.mark.preloaded, pytest.mark.skipif(sys.platform != "linux", reason="needs bubblewrap")]


def passes(project, checks, *flags):
    """For each of `checks`, whether it passes in a rehearsal."""
    for name, check in checks.items():
        project.add(name, checks=[check])
    rehearsal = project.laneway("plan", "--rehearse", "--json", *flags).json["rehearsal"]
    return {each["task_id"]: each["outcome"] == "passes" for each in rehearsal["checks"]}


def python(code):
    return {"run": [sys.executable, "-c", code]}


def test_where_it_cannot_be_enforced_nothing_runs(project):
    project.write({"bin/bwrap": "#!/bin/sh\necho 'no user namespaces' >&2; exit 1\n"}, project.folder)
    (project.folder / "bin/bwrap").chmod(0o755)
    project.env["PATH"] = f"{project.folder / 'bin'}:{project.env['PATH']}"
    project.add("a", checks=[project.shell("raise ran")])
    for ran in (project.run("--sandbox"), project.laneway("plan", "--rehearse", "--sandbox", "--json")):
        assert ran.ending == (2, "settings_invalid") and "no user namespaces" in ran.json["detail"]
    assert not project.state.exists() and not list(project.flags.iterdir())


@pytest.mark.extended
def test_a_check_writes_only_to_its_checkout_and_tmpdir_or_to_its_writable_paths(project):
    project.commit({"src/a": ""})
    allowed = {
        "checkout": "touch new src/a",
        "tmpdir": 'touch "$TMPDIR/new"',
        "granted": {
            "run": 'touch new ../build/out/new "$TMPDIR/new"',
            "cwd": "src",
            "writable_paths": ["src", "build/out"],
        },
    }
    denied = {
        "beside": "touch ../new",
        "users": f"touch {project.root}/new",
        "home": f"touch {project.env['HOME']}/new",
        "git": "git update-ref refs/heads/new HEAD",
        "ungranted": {"run": "touch new", "writable_paths": ["src"]},
        "nothing": {"run": "touch src/a", "writable_paths": []},
    }
    expected = dict.fromkeys(allowed, True) | dict.fromkeys(denied, False)
    assert passes(project, allowed | denied, "--sandbox") == expected
    assert not (project.root / "new").exists()
    assert all(map(passes(project, denied, "--no-confine").get, denied))


@pytest.mark.extended
def test_a_check_reaches_neither_the_tests_server_nor_the_users_environment(project):
    project.env["USERS_SETTING"] = "set-by-this-test"
    own = (
        "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        probes = {
            "server": python(f"import socket; socket.create_connection({server.getsockname()})"),
            "variable": 'test -n "$USERS_SETTING"',
            "proc": 'grep -q "USERS_SETTING=set" /proc/$PPID/environ /proc/$$/environ',
            "processes": f"test -e /proc/{psutil.Process().pid}",
        }
        works = {"own": python(own), "berth": 'test "$LANEWAY_PORT_BASE" -gt 0 && git status'}
        expected = dict.fromkeys(probes, False) | dict.fromkeys(works, True)
        assert passes(project, probes | works, "--sandbox") == expected
        assert all(passes(project, probes).values())


@pytest.mark.extended
def test_a_batch_sandboxes_every_check_and_ends_all_that_one_started(project):
    tag = f"sleeper-{uuid.uuid4().hex}"
    daemon = f"(setsid env -i sh -c 'touch up; sleep 600; :' {tag} >/dev/null 2>&1 &)"
    daemon += "; until [ -e up ]; do sleep 0.02; done; echo daemon is up"
    project.configure(setup='echo "$FLAGS" > from-setup', sandbox=True, max_parallel=3)
    project.add("good", checks=['test -f good.txt -a -s from-setup -a -z "$FLAGS"', daemon])
    project.add("hangs", checks=[{"run": f"trap '' TERM; {daemon}; sleep 600", "timeout": 2}])
    project.add("absent", checks=[{"run": ["no-such-program"]}])
    ran = project.run("--qa-failure-limit", 1)
    assert ran.outcomes == {"good": "committed", "hangs": "qa_failed", "absent": "qa_failed"}
    assert "timed out" in ran["hangs"]["detail"] and "exited with 127" in ran["absent"]["detail"]
    assert not [each for each in psutil.process_iter(["cmdline"]) if tag in (each.info["cmdline"] or ())]
    assert project.laneway("check").status == 0
