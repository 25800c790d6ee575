"""An install in one worktree changes neither the user's environment nor what another worktree gets."""

import json
import shutil
import venv
from contextlib import asynccontextmanager

import pytest
import trio

from integration_guard.pool import open_pool
from integration_guard.slots import Slots
from kernel.intent import Command
from lanes.workspaces.installs import cargo_build_folders
from lanes.workspaces.setup import SetupSpec
from tests.support.yard import check, commit_on, context_of

# What an installer does: it writes to the environment of the Python that runs it.
INSTALLER = """\
import os, sysconfig
with open(sysconfig.get_path("purelib") + "/shop.pth", "w") as file:
    file.write(os.path.abspath("src"))
"""
BACKEND = """\
import os, zipfile
def build_editable(folder, *_, **__):
    info = {"METADATA": "Metadata-Version: 2.1\\nName: shop\\nVersion: 1\\n", "RECORD": "shop.pth,,\\n"}
    info["WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    with zipfile.ZipFile(f"{folder}/shop-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("shop.pth", os.path.abspath("src"))
        for name, text in info.items():
            wheel.writestr(f"shop-1.dist-info/{name}", text)
    return "shop-1-py3-none-any.whl"
"""
PYPROJECT = """\
build-system = { requires = [], build-backend = "backend", backend-path = ["."] }
project = { name = "shop", version = "1" }
"""


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path: path.read_bytes() for path in files if not path.is_symlink()}


def activate(project, folder, *, with_pip=False):
    venv.create(folder, symlinks=True, with_pip=with_pip)
    project.env |= {"VIRTUAL_ENV": str(folder), "PATH": f"{folder}/bin:{project.env['PATH']}"}
    (folder / "bin/installer").write_text(
        f"#!/bin/sh\n'''exec' '{folder}/bin/python' \"$0\"\n' '''\n{INSTALLER}"
    )
    (folder / "bin/installer").chmod(0o755)
    return next(folder.glob("lib/*/site-packages"))


@asynccontextmanager
async def checker(project, setup=None, size=1):
    """Gives a function that runs a script on HEAD plus `files`, and returns its output."""
    setup_spec = SetupSpec(Command.shell(setup)) if setup else None
    async with (
        context_of(project, setup_spec) as context,
        open_pool(context, project.folder / "pool", Slots(size)) as pool,
    ):
        head, logs = project.git("rev-parse", "HEAD"), iter(range(100))

        async def output(script, files=None):
            commit = commit_on(context.repository, head, files) if files else head
            verdict = await pool.check(commit, check(script), project.folder / f"logs/{next(logs)}")
            assert verdict.passed, verdict.detail
            return (await trio.Path(verdict.log).read_text()).strip()

        yield output


async def side_by_side(project, setup, script, versions):
    """The script's last line in each of two checkouts, once both are set up."""
    seen = {}

    async def run(output, name, files):
        meet = project.shell(f"raise {name}; wait_for {' '.join(versions)}; {script}")
        seen[name] = (await output(meet, files)).splitlines()[-1]

    async with checker(project, setup, size=2) as output, trio.open_nursery() as nursery:
        for name, files in versions.items():
            nursery.start_soon(run, output, name, files)
    return seen


SHOPS = {name: {"src/shop.py": f"print('{name}')"} for name in ("one", "two")}


@pytest.mark.extended
@pytest.mark.parametrize("place", ["repo", "elsewhere"])
async def test_each_checkout_imports_its_own_install_and_the_users_packages(project, place):
    project.commit({"src/shop.py": "", ".gitignore": ".venv\n"})
    environment = project.root / ".venv" if place == "repo" else project.folder / "my envs/shop"
    (activate(project, environment) / "library.py").touch()
    before = contents(environment)
    seen = await side_by_side(project, "installer", "python -Ic 'import library, shop'", SHOPS)
    assert (seen, contents(environment)) == ({"one": "one", "two": "two"}, before)


async def test_what_a_check_installs_is_gone_for_the_next(project):
    project.commit({"src/shop.py": ""})
    activate(project, project.folder / "env")
    async with checker(project) as output:
        await output("installer && python -c 'import shop'")
        await output("! python -c 'import shop'")


async def test_a_setup_that_installs_into_the_users_environment_by_a_script_fails(project):
    packages = activate(project, project.folder / "env")
    project.commit({"install.sh": f"{project.folder}/env/bin/installer"})
    async with checker(project, "sh install.sh") as output:
        with pytest.raises(AssertionError, match=f"installed this checkout into {packages}"):
            await output("true")


@pytest.mark.parametrize("name", ["the user's", "another lane"])
async def test_no_module_is_found_through_an_editable_install_of_another_checkout(project, name):
    project.commit({"src/shop.py": ""})
    other = project.root
    if name == "another lane":
        project.git("worktree", "add", "--quiet", "--detach", other := project.folder / name)
    project.write({"src/deleted.py": ""}, other)
    (activate(project, project.folder / "env") / "shop.pth").write_text(f"{other}/src\n")
    async with checker(project) as output:
        await output("python -c 'import shop' && ! python -c 'import deleted'")


@pytest.mark.parametrize("file", ["a.txt", "fast.so"])
async def test_a_copy_of_the_users_checkout_gives_way_to_the_lanes_code(project, file):
    project.commit({"api/src/shop/__init__.py": "print('the checkout')"})
    origin = json.dumps({"url": (project.root / "api").as_uri(), "dir_info": {}})
    info = {"direct_url.json": origin, "RECORD": f"shop/{file},,\nshop/__init__.py,,\n"}
    files = {f"shop-1.dist-info/{name}": text for name, text in info.items()}
    project.write(
        files | {"shop/__init__.py": "print('the copy')"}, activate(project, project.folder / "env")
    )
    async with checker(project) as output:
        lane = {"api/src/shop/__init__.py": "print('the lane')"}
        assert await output("python -c 'import shop'", lane) == "the lane"


@pytest.mark.extended
@pytest.mark.parametrize(
    ("setup", "variable"),
    [
        ("pip install -q --no-index -e .", "VIRTUAL_ENV"),
        ("uv pip install --offline -e .", "VIRTUAL_ENV"),
        ("uv sync --offline --active", "VIRTUAL_ENV"),
        ("uv sync --offline", "UV_PROJECT_ENVIRONMENT"),
    ],
)
@pytest.mark.sample(extended=2)
async def test_real_installers_leave_the_users_environment_alone(project, setup, variable):
    project.commit({"src/shop.py": "", "backend.py": BACKEND, "pyproject.toml": PYPROJECT})
    activate(project, environment := project.folder / "env", with_pip=setup.startswith("pip"))
    del project.env["VIRTUAL_ENV"]
    project.env |= {variable: str(environment)}
    project.env |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    if setup.startswith("uv") and not shutil.which("uv"):
        pytest.skip("needs uv")
    assert project.call("sh", "-c", setup).status == 0
    before = contents(environment)
    seen = await side_by_side(project, setup, "python -Ic 'import shop'", SHOPS)
    assert (seen, contents(environment)) == ({"one": "one", "two": "two"}, before)


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_npm_link_stays_in_its_checkout(project):
    project.commit({"package.json": json.dumps({"name": "shop", "version": "1.0.0", "bin": "cli.js"})})
    prefix = project.folder / "global"
    project.env |= {"npm_config_prefix": str(prefix), "npm_config_offline": "true"}
    project.env |= {"npm_config_audit": "false", "npm_config_update_notifier": "false"}
    versions = {name: {"cli.js": f"#!/bin/sh\necho {name}\n"} for name in ("one", "two")}
    seen = await side_by_side(project, "npm link", "chmod +x cli.js; shop", versions)
    assert (seen, prefix.exists()) == ({"one": "one", "two": "two"}, False)


async def test_go_and_cargo_install_into_the_checkouts_own_folder(project):
    project.commit({"go.mod": "", "rust/Cargo.toml": ""})
    project.env["GOWORK"] = str(project.folder / "go.work")
    install = (
        'mkdir -p "$GOBIN"; install tool "$GOBIN/from-go"; install tool "$CARGO_INSTALL_ROOT/bin/from-cargo"'
    )
    versions = {name: {"tool": f"#!/bin/sh\nprintf {name}\n"} for name in ("one", "two")}
    seen = await side_by_side(project, install, 'from-go; from-cargo; echo "$GOWORK"', versions)
    assert seen == {"one": "oneone", "two": "twotwo"}


async def test_a_subfolders_cargo_configuration_counts(project):
    project.commit({"rust/.cargo/config.toml": "build.target-dir = '/shared'"})
    async with checker(project) as output:
        assert await output('echo "${CARGO_TARGET_DIR#"$PWD"}"') == "/target/.laneway-build"


@pytest.mark.parametrize(
    ("env", "files", "moved"),
    [
        ({}, {}, []),
        ({"CARGO_TARGET_DIR": "out"}, {"home/.cargo/config.toml": "build.target-dir = '/t'"}, []),
        ({}, {"lanes/a/.cargo/config.toml": "build.target-dir = 'out'"}, []),
        ({}, {"home/.cargo/config.toml": "build.build-dir = '{workspace-root}/b'"}, []),
        ({}, {"home/.cargo/config.toml": "[build"}, []),
        ({"CARGO_TARGET_DIR": "/t"}, {}, ["CARGO_TARGET_DIR"]),
        ({"CARGO_BUILD_TARGET_DIR": "../t"}, {}, ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"]),
        ({}, {"home/.cargo/config.toml": "\ufeff[build]\r\ntarget-dir = 't'\r\n"}, ["CARGO_TARGET_DIR"]),
        ({}, {".cargo/config": "build.target-dir = 't'"}, ["CARGO_TARGET_DIR"]),
        ({}, {"lanes/a/.cargo/config.toml": "build.target-dir = '../t'"}, ["CARGO_TARGET_DIR"]),
        (
            {},
            {"home/.cargo/config.toml": "build.build-dir = '{cargo-cache-home}/b'"},
            ["CARGO_BUILD_BUILD_DIR"],
        ),
    ],
)
def test_cargo_builds_in_the_worktree(tmp_path, env, files, moved):
    lane = tmp_path / "lanes/a"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(text.encode())
    changed = cargo_build_folders(env | {"HOME": str(tmp_path / "home")}, lane, lane)
    assert list(changed) == moved and all(each.startswith(f"{lane}/") for each in changed.values())
