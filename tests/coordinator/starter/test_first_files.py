import json
import re
import tomllib

import pytest

from coordinator.readers.settings import read_settings
from coordinator.settings import Settings
from coordinator.starter.first_files import write_first_files
from coordinator.starter.paths import find_tests

EXAMPLE = "docs/initiatives/example.toml"
PYPROJECT = """\
[project]
name = "x"
optional-dependencies = { test = ["PyTest>=8"], gpu = ["torch"] }
[dependency-groups]
dev = ["ruff", { include-group = "docs" }]
"""
PACKAGE = json.dumps({"scripts": {"test": "vitest", "lint": "eslint .", "deploy": "x"}})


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
    assert len(Settings.model_validate(settings).model_fields_set) == 17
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
        ({"package.json": package(overrides={"a": "file:vendor/a"})}, False),
        ({"package.json": package(), "pnpm-workspace.yaml": "injectWorkspacePackages: true\n"}, False),
        ({"package.json": package(), "yarn.lock": ""}, False),
        ({"pyproject.toml": PYPROJECT, "poetry.lock": ""}, False),
        ({"api/go.mod": "", "web/package.json": package(), "pom.xml": ""}, True),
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
        {"pom.xml": ""},
        {"build.gradle": ""},
    ],
)
def test_no_cache_is_kept_of_a_tool_that_may_miss_an_input(project, files):
    project.commit(files)
    write_first_files(project.root, project.env)
    assert read_settings(project.root, [], project.env).keep == ()


@pytest.mark.parametrize(
    ("files", "notes"),
    [({".changeset/config.json": "{}"}, [".changeset/"]), ({"pyproject.toml": "[tool.towncrier]\n"}, [])],
)
def test_a_changelog_that_a_tool_writes_is_left_to_it(project, files, notes):
    project.commit(files | {"CHANGELOG.md": "", "core/CHANGELOG.md": ""})
    write_first_files(project.root, project.env)
    settings = read_settings(project.root, [], project.env)
    assert settings.union_paths == ()
    assert [each for each in settings.grow_into if "change" in each.lower()] == notes


@pytest.mark.parametrize(
    ("scripts", "warning"),
    [({}, "No command that runs the tests"), ({"test": "nodemon t.js"}, "`npm run test` watches")],
)
def test_a_project_with_no_suite_is_told_why(project, scripts, warning):
    project.commit({"package.json": package(scripts=scripts)})
    [said] = write_first_files(project.root, project.env).warnings
    assert said.startswith(warning)
