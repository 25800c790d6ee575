"""Build tools in one worktree share no cache, daemon or container with another, or with the user."""

import http.server
import json
import re
import threading
from pathlib import Path

import pytest

from lanes.workspaces.toolchains import no_replays
from tests.lanes.workspaces.test_installs import checker, contents, side_by_side

TURBO = Path(__file__).parents[3] / ".tools/turbo/bin"


async def test_each_checkout_has_a_compose_project_of_its_own(project):
    project.env["COMPOSE_PROJECT_NAME"] = "shop"
    names = await side_by_side(
        project, None, "echo $COMPOSE_PROJECT_NAME", {"a": {"a": "1"}, "b": {"b": "2"}}
    )
    assert len({"shop", *names.values()}) == 3
    assert all(re.fullmatch("[a-z0-9][a-z0-9_-]*", name) for name in names.values())


async def test_gradle_keeps_the_users_options_but_shares_no_daemon_or_cache(project):
    project.env["GRADLE_OPTS"] = "-Xmx1g -Dorg.gradle.daemon=true"
    async with checker(project) as output:
        options = (await output("echo $GRADLE_OPTS")).split()
    assert options[0] == "-Xmx1g"
    assert options[-2:] == ["-Dorg.gradle.daemon=false", "-Dorg.gradle.caching=false"]


async def test_gradles_home_is_the_users_with_one_more_init_script_which_runs_last(project):
    users = project.folder / "gradle"
    project.write({"gradle.properties": "proxy\n", "init.d/mirror.gradle": "mirror\n"}, users)
    project.env["GRADLE_USER_HOME"] = str(users)
    project.commit({"app/build.gradle.kts": ""})
    async with checker(project) as output:
        script = 'cd "$GRADLE_USER_HOME"; LC_ALL=C; cat gradle.properties init.d/*; cd -P caches; pwd'
        lines = (await output(script)).splitlines()
    assert lines[:2] == ["proxy", "mirror"] and lines[-1] == str(users.resolve() / "caches")
    assert "    settings.buildCache.local.enabled = false" in lines
    assert [path.name for path in (users / "init.d").iterdir()] == ["mirror.gradle"]


async def test_bazel_is_told_last_to_take_nothing_from_a_cache(project):
    project.write({"bin/bazelisk": '#!/bin/sh\nprintf "%s|" "$@"; echo\n'}, project.folder)
    (project.folder / "bin/bazelisk").chmod(0o755)
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"
    commands = "--batch test --disk_cache=/shared //...", "run //a -- 'b c' -- test", "query //..."
    async with checker(project) as output:
        printed = await output("; ".join(f"bazelisk {command}" for command in commands))
    ours = "--disk_cache=|--noremote_accept_cached|--nocache_test_results|"
    assert printed.splitlines() == [
        f"--batch|test|--disk_cache=/shared|//...|{ours}",
        f"run|//a|{ours}--|b c|--|test|",
        "query|//...|",
    ]


async def test_bazelisk_by_its_path_tells_bazel_the_same_through_the_workspaces_own_wrapper(project):
    # As Bazelisk does, it looks for a wrapper from the workspace's root, and tells that where Bazel is.
    bazelisk = 'BAZEL_REAL=$(command -v echo.sh) "$(realpath -ms "$ROOT/$BAZELISK_WRAPPER_DIRECTORY")/bazel"'
    project.write({"bin/echo.sh": '#!/bin/sh\necho "$@"\n'}, project.folder)
    (project.folder / "bin/echo.sh").chmod(0o755)
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"
    files = {f"{name}/MODULE.bazel": "" for name in "abc"} | {f"{name}/x/BUILD": "" for name in "abc"}
    files |= {"c/.bazeliskrc": "BAZELISK_WRAPPER_DIRECTORY = scripts\n"}
    for name in ("b/tools/bazel", "c/tools/bazel", "c/scripts/bazel"):
        files[name] = f'#!/bin/sh\nexec "$BAZEL_REAL" {name} "$@"\n'
    project.commit(files)
    script = f"chmod +x */*/bazel; for n in a b c; do (ROOT=$PWD/$n; cd $n/x; {bazelisk} test :t); done"
    async with checker(project) as output:
        printed = await output(f"{script}; chmod -x */*/bazel")
    command = "test :t --disk_cache= --noremote_accept_cached --nocache_test_results"
    assert printed.splitlines() == [command, f"b/tools/bazel {command}", f"c/scripts/bazel {command}"]


async def test_bazel_reads_a_policy_against_caches_after_the_users_own_files(project):
    project.env["BAZELRC"] = "/a.rc,/b.rc"
    async with checker(project) as output:
        names, *lines = (await output('echo "$BAZELRC"; cat "${BAZELRC##*,}"')).splitlines()
    assert names.split(",")[:-1] == ["/a.rc", "/b.rc"]
    policy = "".join(line for line in lines if not line.startswith("#"))
    assert policy.startswith("startup --invocation_policy=")
    flags = re.findall(r'flag_name: "(\w+)"', policy)
    assert flags == ["disk_cache", "remote_accept_cached", "cache_test_results"]


async def test_the_folders_of_nx_are_in_the_checkout(project):
    project.env |= dict.fromkeys(["NX_CACHE_DIRECTORY", "NX_WORKSPACE_DATA_DIRECTORY"], str(project.root))
    async with checker(project) as output:
        folders = (await output("echo $NX_CACHE_DIRECTORY $NX_WORKSPACE_DATA_DIRECTORY")).split()
    assert [folder.startswith(".nx/") for folder in folders] == [True, True]


def monorepo(project, script, folder="", **settings):
    """Commit a Turborepo workspace whose one task runs `script`."""
    if not TURBO.exists():
        pytest.skip("needs .ci/tools/turbo.sh")
    project.env |= {
        "PATH": f"{TURBO}:{project.env['PATH']}",
        **dict.fromkeys(["TURBO_TELEMETRY_DISABLED", "TURBO_NO_UPDATE_NOTIFIER"], "1"),
        "npm_config_update_notifier": "false",
    }
    files = {
        "package.json": {"name": "shop", "packageManager": "npm@10.0.0", "workspaces": ["web"]},
        "package-lock.json": {"lockfileVersion": 3, "packages": {"": {}, "web": {}}},
        "turbo.json": {"tasks": {"test": {}}, **settings},
        "web/package.json": {"name": "web", "scripts": {"test": script}},
    }
    project.commit({".gitignore": ".turbo\n"} | {folder + name: json.dumps(v) for name, v in files.items()})


@pytest.fixture
def remote_cache():
    """Gives a Remote Cache's address, and the artifacts that it has by their paths."""
    artifacts = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            artifacts[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

        def do_GET(self):
            body = b'{"status": "enabled"}' if "/status" in self.path else artifacts.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", artifacts
        server.shutdown()


@pytest.mark.extended
@pytest.mark.parametrize("cache", ["default", "variable", "cacheDir", "token", "login"])
@pytest.mark.sample(extended=2)
async def test_turbo_answers_from_no_cache_outside_the_checkout(project, remote_cache, cache):
    address, artifacts = remote_cache
    settings = {"cacheDir": "../shared"} if cache == "cacheDir" else {}
    monorepo(project, "cat ../limit.txt", remoteCache={"apiUrl": address, "teamSlug": "shop"}, **settings)
    project.commit({"limit.txt": "the old limit\n"})
    if cache == "variable":
        project.env["TURBO_CACHE_DIR"] = str(project.folder / "shared")
    elif cache == "token":
        project.env["TURBO_TOKEN"] = "made-up"
    elif cache == "login":
        project.write({"turborepo/config.json": '{"token": "made-up"}'}, project.folder)
        project.env["TURBO_CONFIG_DIR_PATH"] = str(project.folder)
    assert "the old limit" in project.call("turbo", "run", "test").stdout
    assert bool(artifacts) == (cache in ("token", "login"))
    before = contents(project.root / ".turbo")
    async with checker(project) as output:
        for limit in ("a new limit", "a newer limit"):  # turbo does not count this file as an input.
            assert limit in await output("turbo run test", {"limit.txt": limit})
        await output("turbo run test", {"web/new.txt": "A miss, which turbo stores."})
        await output("turbo run test --no-cache")
    assert contents(project.root / ".turbo") == before


@pytest.mark.extended
async def test_nor_from_one_that_the_check_itself_names(project):
    monorepo(project, "cat ../limit.txt")
    project.commit({"limit.txt": "the old limit\n"})
    check = f"turbo run test --cache-dir {project.folder}/shared"
    assert "the old limit" in project.call(*check.split()).stdout
    async with checker(project) as output:
        assert "a new limit" in await output(check, {"limit.txt": "a new limit"})


def test_a_cache_that_the_user_keeps_may_answer():
    assert no_replays(["target/", "web/.turbo/"]) == {"NX_SKIP_NX_CACHE": "true"}


@pytest.mark.extended
@pytest.mark.parametrize("folder", ["", "frontend/"])
async def test_turbos_tasks_see_laneways_variables_and_no_other_undeclared_one(project, folder):
    monorepo(
        project, 'echo "<$LANEWAY_PORT_BASE $GRADLE_OPTS|$UNDECLARED>"; env | grep -c ^LANEWAY_MARK', folder
    )
    project.env["UNDECLARED"] = "visible"
    async with checker(project) as output:
        printed = await output(f'cd ./{folder}; turbo run test && echo "<$LANEWAY_PORT_BASE $GRADLE_OPTS|>"')
    assert f"web:test: {printed.splitlines()[-1]}" in printed
