"""No check passes on the user's code in place of its own checkout's, however it gets there."""

import json
import sys
import venv

import pytest
import trio

from integration_guard.pool import open_pool
from integration_guard.slots import Slots
from kernel.intent import Command
from lanes.workspaces.setup import SetupSpec
from tests.support.confined import confined_project  # noqa: F401
from tests.support.yard import check, commit_on, context_of

SOUND = {"shop.py": "PRICE = 1\n", "bin/shop": "#!/bin/sh\n", "package.json": "{}", "pyproject.toml": ""}
BROKEN = {"shop.py": None, "bin/shop": "#!/bin/sh\nexit 1\n"}
IMPORT = "-Pc 'import shop'"


@pytest.fixture(autouse=True)
def sound_checkout(project):
    project.write(SOUND)
    (project.root / "bin/shop").chmod(0o755)
    project.commit(SOUND)
    (programs := project.home / ".local/bin").mkdir(parents=True)
    project.env["PATH"] = f"{programs}:{project.env['PATH']}"


def environment(project, folder, files, *, is_editable, source=""):
    """Make a Python environment in which an installer has put `files`."""
    venv.create(folder, symlinks=True)
    origin = json.dumps({"url": (project.root / source).as_uri(), "dir_info": {"editable": is_editable}})
    info = {"direct_url.json": origin, "RECORD": "".join(f"{name},,\n" for name in files)}
    site = next(folder.glob("lib/*/site-packages"))
    project.write(files | {f"shop-1.dist-info/{name}": text for name, text in info.items()}, site)
    return folder / "bin"


def program(path, text="#!/bin/sh\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def copied_tool(project):
    programs = environment(project, project.folder / "tools/shop", {"shop.py": ""}, is_editable=False)
    launcher = program(programs / "shop", f"#!{programs}/python\nimport shop\n")
    (project.home / ".local/bin/shop").symlink_to(launcher)
    return "shop"


def compiled_program(project):
    programs = environment(project, project.folder / "env", {"../../../bin/shop": ""}, is_editable=False)
    program(programs / "shop")
    project.env["PATH"] = f"{programs}:{project.env['PATH']}"
    return "shop"


def unknown_import_hook(project):
    hook = f"""\
import importlib.machinery, sys
class Finder:
    def find_spec(name, *_):
        return importlib.machinery.PathFinder.find_spec(name, [{str(project.root)!r}])
sys.meta_path.insert(0, Finder)
"""
    files = {"hook.py": hook, "hook.pth": "import hook\n"}
    programs = environment(project, project.folder / "env", files, is_editable=True)
    project.env["PATH"] = f"{programs}:{project.env['PATH']}"
    return f"python {IMPORT}"


def python_by_its_path(project):
    programs = environment(project, project.root / ".venv", {"a.pth": str(project.root)}, is_editable=True)
    return f"{programs}/python {IMPORT}"


def npm_link(project):
    project.env["npm_config_prefix"] = str(prefix := project.home / ".local")
    (prefix / "lib/node_modules").mkdir(parents=True)
    (prefix / "lib/node_modules/shop").symlink_to(project.root)
    (prefix / "bin/shop").symlink_to("../lib/node_modules/shop/bin/shop")
    return "shop"


def cargo_install(project):
    project.env["CARGO_INSTALL_ROOT"] = str(root := project.home / ".local")
    project.write({".crates.toml": f'[v1]\n"shop 1.0.0 (path+{project.root.as_uri()})" = ["shop"]\n'}, root)
    program(root / "bin/shop")
    return "shop"


def go_install(project):
    project.commit({"go.mod": "module example.com/shop/v2\n"})
    project.env["GOBIN"] = str(project.home / ".local/bin")
    program(project.home / ".local/bin/shop", "#!/bin/sh\nexit\nmod\texample.com/shop/v2\t(devel)\n")
    return "shop"


def link_on_path(project):
    (project.home / ".local/bin/shop").symlink_to(project.root / "bin/shop")
    return "shop"


def cd_into_the_checkout(project):
    return f"cd {project.root} && {sys.executable} shop.py"


def script_that_finds_its_own_checkout(project):
    project.commit({"ci/check.sh": 'cd "$(dirname "$0")/.." && bin/shop'})
    return f"sh {project.root}/ci/check.sh"


async def verdict_on(project, script, files, setup=None):
    async with (
        context_of(project, SetupSpec(setup and Command.shell(setup))) as context,
        open_pool(context, project.folder / "pool", Slots(1)) as pool,
    ):
        commit = commit_on(context.repository, project.git("rev-parse", "HEAD"), files)
        return await pool.check(commit, check(script), project.folder / "check.log")


@pytest.mark.sample(extended=10)
@pytest.mark.extended
@pytest.mark.parametrize(
    "route",
    [
        *(copied_tool, compiled_program, unknown_import_hook, python_by_its_path, npm_link, cargo_install),
        *(go_install, link_on_path, cd_into_the_checkout, script_that_finds_its_own_checkout),
    ],
)
async def test_a_check_that_reaches_the_users_code_fails_and_says_why(project, route):
    script = route(project)
    assert project.call("sh", "-c", script).status == 0
    verdict = await verdict_on(project, script, BROKEN)
    assert not verdict.passed
    assert "Laneway hides" in verdict.detail or "No module named 'shop'" in verdict.detail


async def test_setup_installs_no_code_that_a_manifest_names_by_the_checkouts_path(project):
    project.commit({"requirements.txt": f"shop @ {project.root.as_uri()}\n"})
    setup = "cp $(sed 's,.*file://,,' requirements.txt)/shop.py installed.py"
    verdict = await verdict_on(project, "test -s installed.py", BROKEN, setup)
    assert verdict.setup_failed and f"Laneway hides the code in {project.root}" in verdict.detail


@pytest.mark.sample(plain=1)
async def test_tools_data_and_git_in_the_users_checkout_stay_within_reach(project):
    project.commit({"data/README": "", "ci/check.sh": "test -e shop.py"})
    project.write({"data/big.csv": "1"})
    python = python_by_its_path(project).split()[0]
    setup = f"ln -s {project.root}/data/big.csv . && cp {project.root}/shop.py copy.py"
    for script in (f"cat big.csv && {python} -c 'import shop'", f"sh {project.root}/ci/check.sh"):
        assert (await verdict_on(project, script, {"a": "1"}, setup)).passed
    assert (await verdict_on(project, f"git -C {project.root} log", {"a": "1"})).passed


@pytest.mark.extended
@pytest.mark.parametrize(("source", "passes"), [("vendor/a.whl", True), ("got", True), ("dist/a.whl", False)])
async def test_what_others_wrote_stays_installed_wherever_it_came_from(project, source, passes):
    project.write({"got/setup.py": "", "vendor/a.whl": "", "dist/a.whl": ""})
    programs = environment(project, project.folder / "env", {"a.py": ""}, is_editable=False, source=source)
    project.env["PATH"] = f"{programs}:{project.env['PATH']}"
    (project.home / ".local/bin/tool").symlink_to(program(project.root / ".tools/tool"))
    assert (await verdict_on(project, "tool && python -c 'import a'", {"b": "1"})).passed == passes


@pytest.mark.extended
async def test_an_editable_tool_runs_the_checkouts_code(project):
    programs = environment(project, project.folder / "tool", {"a.pth": str(project.root)}, is_editable=True)
    launcher = program(programs / "shop", f"#!{programs}/python\nimport shop\nprint(shop.PRICE)\n")
    (project.home / ".local/bin/shop").symlink_to(launcher)
    verdict = await verdict_on(project, "shop", {"shop.py": "PRICE = 2\n"})
    assert await trio.Path(verdict.log).read_text() == "2\n"
