import json
import subprocess

import pytest

from coordinator.starter.toolchains import Detector

PYPROJECT = """\
[project]
name = "x"
optional-dependencies = { test = ["PyTest>=8"], gpu = ["torch"] }
[dependency-groups]
dev = ["ruff", { include-group = "docs" }]
"""
PACKAGE = json.dumps({"scripts": {"test": "vitest run", "lint": "eslint .", "deploy": "x"}})
UV_TEST = "uv run --no-sync python -m pytest -q"
NPM = "npm install --no-package-lock"
VENV = "python3 -m venv .venv && .venv/bin/pip install -q"


def detector(folder, files, untracked=()):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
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
        (
            {"pyproject.toml": "[tool.uv]\ndev-dependencies = ['pytest']"},
            "uv sync",
            [f"{UV_TEST} || test $? = 5"],
        ),
        (
            {"pyproject.toml": PYPROJECT, "test_x.py": ""},
            f"{VENV} 'pip>=25.1' && .venv/bin/pip install -q --group dev -e '.[test]'",
            [".venv/bin/ruff check --no-fix --no-fix-only .", ".venv/bin/python -m pytest -q"],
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
        (
            {
                "pyproject.toml": "[tool.uv]\ndefault-groups = ['all']\n[tool.mypy]\nfiles = ['src']\n"
                "[dependency-groups]\nall = ['mypy', {include-group = 'unit'}]\n"
                "unit = ['pytest', {include-group = 'all'}]\ndocs = ['ruff']",
                "test_x.py": "",
            },
            "uv sync",
            ["uv run --no-sync mypy", UV_TEST],
        ),
        (
            {
                "pyproject.toml": "[project]\nname = 'a_b'\n"
                "optional-dependencies = {dev = ['A-B[unit]'], unit = ['pytest']}\n[tool.uv]",
                "test_x.py": "",
            },
            "uv sync --extra dev",
            [UV_TEST],
        ),
        (
            {
                "pyproject.toml": "[tool.poetry.group.test]\noptional = true\ndependencies.pytest = '*'\n"
                "[tool.poetry.group.style]\noptional = true\ndependencies.ruff = '*'",
                "test_x.py": "",
            },
            "poetry install --no-interaction --with test",
            ["poetry run python -m pytest -q"],
        ),
        (
            {
                "pyproject.toml": "[tool.pdm.dev-dependencies]\nunit = ['pytest']",
                "pdm.lock": "",
                "test_x.py": "",
            },
            "pdm sync",
            ["pdm run python -m pytest -q"],
        ),
        (
            {"Pipfile": "[dev-packages]\npytest = '*'", "Pipfile.lock": "", "test_x.py": ""},
            "pipenv sync --dev",
            ["pipenv run python -m pytest -q"],
        ),
        (
            {"package.json": '{"packageManager": "yarn@4.5.0", "scripts": {"lint": "xo --fix && tsc"}}'},
            "yarn install --no-immutable",
            ["yarn exec 'xo && tsc'"],
        ),
        ({"package.json": "{}", "yarn.lock": "", ".yarnrc.yml": ""}, "yarn install --immutable", []),
        ({"package.json": "{}", "yarn.lock": ""}, "yarn install --frozen-lockfile", []),
        ({"package.json": '{"packageManager": "npm@11.0.0"}', "yarn.lock": ""}, NPM, []),
        (
            {"package.json": "{}", "bun.lock": "", "a.test.ts": ""},
            "bun install --frozen-lockfile",
            ["bun test"],
        ),
        (
            {"pom.xml": "<modules><module>a</module></modules>", "a/pom.xml": ""},
            "",
            ["mvn --batch-mode verify"],
        ),
        ({"settings.gradle": "", "gradlew": "", "app/build.gradle": ""}, "", ["bash gradlew check"]),
        ({"Makefile": "all:\n\ncheck test: all\r\n\t./t\n"}, "", ["make test"]),
        ({"Makefile": "test:\n\t./t\n", "test/a": ""}, "", ["make -B test"]),
        ({"Makefile": ".PHONY: a \\\n test\ntest:\n\t./t\n", "test/a": ""}, "", ["make test"]),
        ({"Makefile": "test:\n\tjest --watch\n"}, "", []),
        ({"Cargo.toml": "[workspace]", "a/Cargo.toml": ""}, "cargo fetch", ["cargo test --workspace"]),
        (
            {"go.mod": "", "Makefile": "test:\n", "examples/a/go.mod": ""},
            "go mod download",
            ["go vet ./...", "go test ./..."],
        ),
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
        ({"package.json": "{}", "pnpm-workspace.yaml": "a: ["}, "pnpm-workspace.yaml: is not valid YAML"),
        ({"api/pyproject.toml": "["}, "api/pyproject.toml: is not valid TOML"),
    ],
)
def test_what_cannot_be_fitted_is_named_and_the_rest_is_fitted(tmp_path, files, why):
    found = detector(tmp_path, files | {"go.mod": ""})
    assert [each.name for each in found.toolchains()] == ["go"]
    assert [each[: len(why)] for each in found.unsupported] == [why]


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
        ({"lint": "vue-cli-service lint"}, f"{LOCAL}vue-cli-service lint --no-fix"),
        ({"test": "jest --watch"}, f"{LOCAL}jest"),
        ({"test": "jest --watchAll=false"}, "npm run test"),
        ({"test": "jest --watch", "test:ci": "jest"}, "npm run test:ci"),
        ({"test": "npm run unit", "unit": "mocha -w"}, None),
        ({"test": "react-scripts test"}, "CI=true npm run test"),
        ({"test": "vitest"}, "CI=true npm run test"),
        ({"test": "vitest watch"}, f"{LOCAL}vitest run"),
        ({"test": "ng test"}, f"{LOCAL}ng test --watch=false"),
        ({"test": "karma start k.js && a"}, f"{LOCAL}karma start k.js --single-run && a"),
        ({"test": "nodemon --exec mocha"}, None),
        ({"test": 'pnpm --filter "./a*" test', "format": "prettier --write ."}, "npm run test"),
        ({"test": "pnpm --filter app lint"}, None),
        ({"test": "yarn workspace app run lint"}, None),
        ({"test": "cd app && npm run lint"}, None),
        ({"test": "npm run lint --prefix app"}, None),
        ({"test": "mocha lint", "format": "prettier -w .", "x": "it's"}, "npm run test"),
        ({"test": "concurrently 'npm:t:*'", "t:a": "tsc --watch"}, None),
        ({"test": "pnpm run '/^t:/'", "t:a": "tsc --watch"}, None),
        ({"test": "run-s t:*", "t:a": "tsc", "t:a:watch": "tsc -w"}, "npm run test"),
        ({"types": "tsc --noEmit"}, "npm run types"),
        ({"build:typescript": "tsc", "typescript:check": "tsc --noEmit"}, "npm run typescript:check"),
        ({"types": "openapi-typescript api.json", "lint": "xo"}, "npm run lint"),
        ({"test": "npm run typecheck && mocha", "typecheck": "tsc"}, "npm run test"),
        ({"lint": "turbo run lint"}, None),
        ({"lint": "npm run lint --workspaces"}, None),
        ({"test": "npm run test --workspaces"}, "npm run test"),
    ],
)
def test_no_guard_check_rewrites_the_code_or_watches(tmp_path, scripts, check):
    member = json.dumps({"scripts": {"lint": "eslint --fix .", "test": "jest"}})
    files = {"package.json": json.dumps({"scripts": scripts}), "app/package.json": member}
    npm = detector(tmp_path, files).toolchains()[0]
    assert (checks_of(npm), len(npm.left_out)) == (([check], 0) if check else ([], 1))


def package(scripts=None, **fields):
    return json.dumps({"scripts": scripts or {}} | fields)


def all_checks(tmp_path, files):
    return [check for each in detector(tmp_path, files).toolchains() for check in checks_of(each)]


MEMBERS = {"libs/a/package.json": package({"test": "mocha"}), "libs/b/package.json": package({"test": "ava"})}
IN_EACH = ["cd libs/a && {0} run test", "cd libs/b && {0} run test"]


@pytest.mark.parametrize(
    ("files", "checks"),
    [
        ({"package.json": package(workspaces=["libs/*"])}, ["npm run test --workspaces --if-present"]),
        ({"package.json": package(), "pnpm-workspace.yaml": "packages: ['./libs/**']"}, ["pnpm -r run test"]),
        (
            {"package.json": package(workspaces={"packages": ["libs/*"]}), "yarn.lock": ""},
            [each.format("yarn") for each in IN_EACH],
        ),
        ({"package.json": package({"test": "jest"}, workspaces=["libs/*"])}, ["npm run test"]),
        ({"package.json": package({"test": "npm t -w libs/a"}, workspaces=["libs/*"])}, ["npm run test"]),
        (
            {"package.json": package({"test": "node own.js"}, workspaces=["libs/*"])},
            ["npm run test", *(each.format("npm") for each in IN_EACH)],
        ),
        (
            {
                "package.json": package({"test": "npm test --workspaces"}, workspaces=["libs/*"]),
                "libs/b/package.json": package({"test": "ava --watch"}),
            },
            ["cd libs/a && npm run test", f"cd libs/b && ({LOCAL}ava)"],
        ),
        (
            {
                "package.json": package(workspaces=["libs/*"]),
                "libs/b/package.json": package({"test": 'echo "Error: no test specified" && exit 1'}),
            },
            ["cd libs/a && npm run test"],
        ),
    ],
)
def test_every_package_of_a_workspace_is_tested_and_installed_once(tmp_path, files, checks):
    found = detector(tmp_path, MEMBERS | files).toolchains()
    assert [check for each in found for check in checks_of(each)] == checks
    assert [(each.folder, each.left_out) for each in found if each.setup or each.left_out] == [("", ())]


@pytest.mark.parametrize(
    ("entry", "check"), [("dist/a.js", "npm run build && npm run types"), ("./a.js", "npm run types")]
)
def test_a_workspace_is_built_first_if_its_packages_import_what_a_build_makes(tmp_path, entry, check):
    files = {
        "package.json": package({"build": "npm run build -ws", "types": "tsc"}, workspaces=["a", "b"]),
        "a/package.json": package({"build": "unbuild"}, name="a", exports={".": {"import": entry}}),
        "a/a.js": "",
        "b/package.json": package(dependencies={"a": "*"}),
    }
    assert all_checks(tmp_path, files) == [check]


def test_each_member_of_a_uv_workspace_is_installed_and_runs_its_own_tests(tmp_path):
    member = "[dependency-groups]\ntest = ['pytest']"
    files = {"pyproject.toml": "[tool.uv.workspace]\nmembers = ['libs/*']\nexclude = ['libs/old']"}
    files |= {"test_all.py": "", "libs/a/pyproject.toml": member, "libs/a/tests/test_a.py": ""}
    root, a = detector(tmp_path, files | {"libs/old/pyproject.toml": ""}).toolchains()
    assert (root.setup, root.inputs, a.setup) == ("uv sync --all-packages --group test", (), "")
    assert (root.suite, a.suite) == (f"{UV_TEST} --ignore libs/a/", f"cd libs/a && {UV_TEST}")


def test_projects_in_folders_are_each_installed_and_checked_there(tmp_path):
    files = {"api/Cargo.toml": "", "web app/package.json": package({"test": "mocha"}), "Makefile": "test:\n"}
    api, web = detector(tmp_path, files).toolchains()
    assert (api.setup, api.keep, api.inputs[1]) == (
        "(cd api && cargo fetch)",
        ("api/target/",),
        "**/Cargo.lock",
    )
    assert (web.setup, web.suite) == (f"(cd 'web app' && {NPM})", "cd 'web app' && npm run test")


def test_a_check_for_a_folder_fails_when_that_has_gone(tmp_path):
    [check] = all_checks(tmp_path, {"web/package.json": package({"lint": "true --fix || true"})})
    statuses = [
        subprocess.run(check, shell=True, cwd=each).returncode for each in (tmp_path, tmp_path / "web")
    ]
    assert statuses[0] == 0 != statuses[1]


def test_too_many_projects_are_named(tmp_path):
    found = detector(tmp_path, {f"m{number:02}/go.mod": "" for number in range(21)})
    assert (len(found.toolchains()), "m20/" in found.unsupported[0]) == (20, True)
