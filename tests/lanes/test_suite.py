import tomllib

import pytest

from kernel.evidence import Snapshot
from kernel.intent import Command, Descriptor
from lanes.git.objects import diff
from lanes.suite import SuiteEdits
from tests.support.worktrees import repository_of


def edits_of(project, old, new, check="true"):
    project.commit({"tests/test_old.py": ""} | old)
    project.commit(new)
    repository = repository_of(project)
    base, commit = repository.resolve("HEAD^"), repository.resolve("HEAD")
    trees = [repository.objects.tree_of(each) for each in (base, commit)]
    files = Snapshot(base, commit, trees[1], diff(repository.objects, *trees))
    return SuiteEdits(repository, files, [Descriptor(Command.shell(check))], ())


@pytest.mark.parametrize(
    ("check", "is_run"),
    [
        ("./tool/x.py --all", True),
        ("CI=1 uv run python -u tool/x.py", True),
        ("cd tool && ./x.py", True),
        ("make && bash -e 'tool/x.py'", True),
        ("grep -q done tool/x.py", False),
        ("python -m py_compile tool/x.py", False),
        ("ruff check tool/x.py", False),
        (". ./tool/x.py && hello", False),
    ],
)
def test_a_file_decides_how_a_check_runs_only_if_the_check_runs_it(project, check, is_run):
    assert bool(edits_of(project, {"tool/x.py": "1"}, {"tool/x.py": "2"}, check).old_files) == is_run


def test_a_test_script_behind_a_package_script_counts_and_the_product_does_not(project):
    manifest = '{"scripts": {"test": "sh ci/run-tests.sh", "start": "node src/index.js"}}'
    files = ("ci/run-tests.sh", "src/index.js")
    edits = edits_of(
        project, {"package.json": manifest} | dict.fromkeys(files, "1"), dict.fromkeys(files, "2")
    )
    assert list(edits.old_files) == ["ci/run-tests.sh"]


def test_a_manifest_keeps_its_new_dependencies(project):
    new = '\ufeff[project]\r\ndependencies = ["rich"]\r\n[tool.pytest.ini_options]\r\naddopts = "-k no"\r\n'
    edits = edits_of(project, {"pyproject.toml": "[project]\n"}, {"pyproject.toml": new})
    before = tomllib.loads(edits.text(edits.old_files["pyproject.toml"]))
    assert (before["project"], before["tool"]) == ({"dependencies": ["rich"]}, {})


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ({"package.json": '{"version": "1"}'}, {"package.json": '{"version": "2"}'}, False),
        ({"package.json": "{}"}, {"package.json": "{ broken"}, True),
        ({}, {"web/package.json": '{"scripts": {"test": "true"}}'}, False),
        ({}, {"conftest.py": "collect_ignore = ['tests']"}, True),
        ({}, {"tests/pytest.ini": "[pytest]"}, True),
        ({"Cargo.toml": "[package]\n"}, {"Cargo.toml": "[package]\nautotests = false\n"}, True),
        ({"pom.xml": "<a>\n</a>"}, {"pom.xml": "<a>\n<skipTests>true</skipTests>\n</a>"}, True),
        ({"pom.xml": "<a>\n</a>"}, {"pom.xml": "<a>\n<version>2</version>\n</a>"}, False),
    ],
)
def test_settings_count_where_they_can_reach_the_old_tests(project, old, new, counts):
    assert bool(edits_of(project, old, new).old_files) == counts
