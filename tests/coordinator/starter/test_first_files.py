import json
import re
import tomllib

import pytest

from coordinator.readers.settings import read_settings
from coordinator.settings import Settings
from coordinator.starter.first_files import write_first_files
from coordinator.starter.paths import find_tests
from coordinator.starter.toolchains import Detector

EXAMPLE = "docs/initiatives/example.toml"
PYPROJECT = """\
[project]
name = "x"
optional-dependencies = { test = ["PyTest>=8"], gpu = ["torch"] }
[dependency-groups]
dev = ["ruff", { include-group = "docs" }]
"""
PACKAGE = json.dumps({"scripts": {"test": "vitest", "lint": "eslint .", "deploy": "x"}})
VENV = "python3 -m venv .venv && .venv/bin/pip install -q"


def detector(folder, files, untracked=()):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return Detector(folder, set(files) - set(untracked))


def checks_of(toolchain):
    return [*toolchain.linters, *filter(None, [toolchain.suite])]


@pytest.mark.parametrize(
    ("files", "setup", "checks"),
    [
        (
            {"pyproject.toml": PYPROJECT, "uv.lock": "", "tests/test_x.py": ""},
            "uv sync --locked --extra test",
            ["uv run --no-sync ruff check --no-fix --no-fix-only .", "uv run --no-sync python -m pytest -q"],
        ),
        ({"pyproject.toml": "[tool.uv]\ndev-dependencies = ['pytest']"}, "uv sync", []),
        (
            {"pyproject.toml": PYPROJECT},
            f"{VENV} 'pip>=25.1' && .venv/bin/pip install -q --group dev -e '.[test]'",
            [".venv/bin/ruff check --no-fix --no-fix-only ."],
        ),
        (
            {"requirements.txt": "# ruff\n", "requirements-dev.txt": "\ufeffpytest-cov\r\n", "x_test.py": ""},
            f"{VENV} -r requirements-dev.txt -r requirements.txt",
            [".venv/bin/python -m pytest -q"],
        ),
        ({"setup.py": ""}, f"{VENV} -e .", []),
        ({"package.json": PACKAGE, "package-lock.json": ""}, "npm ci", ["npm run lint", "npm run test"]),
        (
            {"package.json": '\ufeff{"scripts":\r\n{"test": "echo no test specified && exit 1"}}'},
            "npm install --no-package-lock",
            [],
        ),
        (
            {"package.json": PACKAGE, "pnpm-lock.yaml": ""},
            "pnpm install --frozen-lockfile",
            ["pnpm run lint", "pnpm run test"],
        ),
        ({"package.json": '{"packageManager": "pnpm@9.1.0", "scripts": 1}'}, "pnpm install", []),
        ({"Cargo.toml": "", "Cargo.lock": ""}, "cargo fetch --locked", ["cargo test --workspace --locked"]),
        ({"go.mod": ""}, "go mod download", ["go vet ./...", "go test ./..."]),
    ],
)
def test_toolchains(tmp_path, files, setup, checks):
    [toolchain] = detector(tmp_path, files).toolchains()
    assert (toolchain.setup, checks_of(toolchain)) == (setup, checks)


def test_no_command_relies_on_a_lock_file_that_lanes_lack(tmp_path):
    locks = dict.fromkeys(["uv.lock", "package-lock.json", "Cargo.lock"], "")
    files = {"pyproject.toml": "", "package.json": "{}", "Cargo.toml": ""}
    found = detector(tmp_path, files | locks, untracked=locks).toolchains()
    assert [each.setup for each in found] == ["uv sync", "npm install --no-package-lock", "cargo fetch"]


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"package.json": "{,}"}, "package.json: is not valid JSON"),
        ({"requirements.txt": "pytest".encode("utf-16")}, "requirements.txt: has NUL bytes"),
        ({"package.json": "{}", "yarn.lock": ""}, "yarn.lock: Laneway has no ready settings"),
        ({"pyproject.toml": "", "poetry.lock": ""}, "poetry.lock: Laneway has no ready settings"),
    ],
)
def test_what_cannot_be_fitted_is_named_and_the_rest_is_fitted(tmp_path, files, why):
    found = detector(tmp_path, files | {"go.mod": ""})
    assert [each.name for each in found.toolchains()] == ["go"]
    assert [each[: len(why)] for each in found.unsupported] == [why]


@pytest.mark.preloaded
def test_the_files_are_accepted_from_any_folder(project):
    project.commit({"go.mod": "", "package.json": PACKAGE, "CHANGELOG.md": "", "src/x.go": ""})
    ran = project.call("laneway", "init", "--json", cwd=project.root / "src")
    assert (ran.json["written"], ran.json["toolchains"]) == (["laneway.toml", EXAMPLE], ["npm", "go"])
    plan = project.call("laneway", "plan", "example", "--json").json
    assert (plan["rounds"], plan["warnings"]) == ([["layout", "testing"], ["index"]], [])
    assert plan["settings"]["setup"] == "npm install --no-package-lock && go mod download"
    assert plan["settings"]["union_paths"] == ["CHANGELOG.md"]
    assert plan["settings"]["grow_into"] == ["README.md", "go.mod", "package.json", "src/"]


def test_what_is_commented_out_is_valid_too(project):
    assert "No manifest" in write_first_files(project.root, project.env).warnings[0]
    settings, example = (
        tomllib.loads(re.sub(r"(?m)^# (?=\w+ = |\[\[)", "", (project.root / name).read_text()))
        for name in ("laneway.toml", EXAMPLE)
    )
    assert len(Settings.model_validate(settings).model_fields_set) == 15
    assert example["task"][-1]["checks"] == ["sh tests/feature.sh"]


@pytest.mark.parametrize("place", ["task", "commit", "final"])
def test_the_suite_runs_where_the_user_wants_it_and_nowhere_else(project, place):
    project.commit({"Cargo.toml": "", "rustfmt.toml": "", "tests/all.rs": ""})
    write_first_files(project.root, project.env, lambda _: place)
    settings, suite = read_settings(project.root, [], project.env), "cargo test --workspace"
    tasks = tomllib.loads((project.root / EXAMPLE).read_text())["task"]
    lists = {"task": tasks[-1]["checks"], "commit": settings.guard_checks, "final": settings.final_checks}
    assert [name for name, checks in lists.items() if suite in checks] == [place]
    assert settings.guard_checks[0] == "cargo fmt --all --check"
    assert (settings.keep, settings.prove, settings.reuse_lanes) == (("target/",), ("tests/",), True)


@pytest.mark.parametrize(
    ("tracked", "entries"),
    [
        (["src/latest.py", "docs/testing.md", "conftest.py", "vendor/x/x_test.go"], []),
        (["tests/test_a.py", "tests/conftest.py", "src/a.py"], ["tests/"]),
        (["a/a.go", "a/a_test.go", "a/testdata/in"], ["**/*_test.go", "**/testdata/"]),
        (["src/a.test.tsx", "app/__tests__/b.js", "api.spec.yaml"], ["**/__tests__/", "**/*.test.ts*"]),
    ],
)
def test_tests_are_found_by_their_names(tracked, entries):
    assert find_tests(tracked) == entries


def test_nothing_is_overwritten(project):
    (project.root / "laneway.toml").symlink_to(project.folder / "nowhere")
    project.write({"docs/initiatives/Example.md": "Mine."})
    files = write_first_files(project.root, project.env)
    assert (files.written, files.kept) == ((), ("laneway.toml", "docs/initiatives/Example.md"))
    assert not (project.folder / "nowhere").exists()
    assert (project.root / "docs/initiatives/Example.md").read_text() == "Mine."


def test_an_installed_host_is_chosen_unless_the_user_has_chosen(project):
    project.write({"bin/claude": ""}, project.folder)
    (project.folder / "bin/claude").chmod(0o755)
    env = project.env | {"PATH": f"{project.folder}/bin:{project.env['PATH']}"}
    write_first_files(project.root, env)
    assert read_settings(project.root, [], env).host == "claude-code"
    (project.root / "laneway.toml").unlink()
    project.write({"AGENTS.md": "## Immune-Brain Preferences\n\n- Lane Executor Host: pi\n"})
    write_first_files(project.root, env)
    assert read_settings(project.root, [], env).host == "pi"


LOCAL = 'PATH="$PWD/node_modules/.bin:$PATH"; '


@pytest.mark.parametrize(
    ("scripts", "check"),
    [
        ({"lint": "eslint --fix-dry-run . && tsc -w=false", "fix": "eslint --fix ."}, "npm run lint"),
        ({"lint": "eslint --fix .", "lint:check": "eslint ."}, "npm run lint:check"),
        ({"lint": "eslint . --fix && prettier -w src"}, f"{LOCAL}eslint . && prettier --check src"),
        ({"lint": "biome check --write --unsafe ."}, f"{LOCAL}biome check ."),
        ({"test": "jest -u --coverage"}, f"{LOCAL}jest --coverage"),
        ({"lint": "run-s lint:*", "lint:js": "xo --fix"}, None),
        ({"test": "mocha", "pretest": "npm run format", "format": "prettier --write ."}, None),
        ({"lint": "vue-cli-service lint"}, None),
        ({"lint": "turbo run lint"}, None),
        ({"lint": "npm run lint --workspaces"}, None),
        ({"test": "npm run test --workspaces"}, "npm run test"),
    ],
)
def test_no_guard_check_rewrites_the_code(tmp_path, scripts, check):
    member = json.dumps({"scripts": {"lint": "eslint --fix .", "test": "jest"}})
    files = {"package.json": json.dumps({"scripts": scripts}), "app/package.json": member}
    [npm] = detector(tmp_path, files).toolchains()
    assert (checks_of(npm), len(npm.left_out)) == (([check], 0) if check else ([], 1))


def package(**fields):
    return json.dumps({"name": "x"} | fields)


@pytest.mark.parametrize(
    ("files", "is_narrowed"),
    [
        ({"package.json": package(dependencies={"a": "^1"})}, True),
        ({"package.json": package(scripts={"prepare": "tsc"})}, False),
        ({"package.json": package(), "web/package.json": package(scripts={"postinstall": "x"})}, False),
        ({"package.json": package(), "cli/package.json": package(bin="dist/cli.js")}, False),
        ({"package.json": package(devDependencies={"a": "file:vendor/a.tgz"})}, False),
        ({"package.json": package(), "binding.gyp": ""}, False),
        ({"requirements.txt": "# Pinned\n\nflask[async]>=3 ; python_version > '3.8'\n"}, True),
        ({"requirements.txt": "-r base.txt\n"}, False),
        ({"requirements.txt": "./plugins/a\n"}, False),
        ({"requirements.txt": "a-1.0.tar.gz\n"}, False),
        ({"pyproject.toml": PYPROJECT}, False),
        ({"pyproject.toml": PYPROJECT, "uv.lock": ""}, True),
        ({"pyproject.toml": PYPROJECT + "[build-system]\n", "uv.lock": ""}, False),
        ({"Cargo.toml": "", "go.mod": ""}, True),
        ({"Cargo.toml": "", "setup.py": ""}, False),
    ],
)
def test_setup_inputs_are_narrowed_only_where_setup_reads_no_more(project, files, is_narrowed):
    project.commit(files)
    write_first_files(project.root, project.env)
    assert (read_settings(project.root, [], project.env).setup_inputs != ("**",)) == is_narrowed


@pytest.mark.parametrize(
    "files",
    [
        {"package.json": package(devDependencies={"turbo": "2", "next": "15", "webpack": "5"})},
        {"Cargo.toml": "", "build.rs": ""},
    ],
)
def test_no_cache_is_kept_of_a_tool_that_may_miss_an_input(project, files):
    project.commit(files)
    write_first_files(project.root, project.env)
    assert read_settings(project.root, [], project.env).keep == ()
