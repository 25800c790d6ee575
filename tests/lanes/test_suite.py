import json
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
        ("python tool/x.py --help 2>&1 | grep -q usage", False),
        ('test "$(./tool/x.py 2)" = 4', False),
        ("./tool/x.py | tee log", True),
    ],
)
def test_a_file_decides_how_a_check_runs_only_if_the_check_runs_it(project, check, is_run):
    assert bool(edits_of(project, {"tool/x.py": "1"}, {"tool/x.py": "2"}, check).old_files) == is_run


def test_a_test_script_behind_a_package_script_counts_and_the_product_does_not(project):
    scripts = {"test": "sh run.sh && node src/index.js", "all": "sh ci/run-tests.sh", "start": "sh up.sh"}
    manifest, files = json.dumps({"scripts": scripts}), ("ci/run-tests.sh", "run.sh", "src/index.js", "up.sh")
    edits = edits_of(
        project, {"package.json": manifest} | dict.fromkeys(files, "1"), dict.fromkeys(files, "2")
    )
    assert list(edits.old_files) == ["ci/run-tests.sh", "run.sh"]


def test_the_tests_inside_a_rust_file_are_put_back_and_its_code_is_not(project):
    def source(price, test):
        return f"const P: u8 = {price};\n\n#[cfg(test)]\nmod tests {{\n    fn t() {{\n{test}\n    }}\n}}\n"

    old_test = 'let json = r#"{\n}\n"#;'
    old = dict.fromkeys(("a.rs", "b.rs", "c.rs"), source(4, old_test))
    new = {"a.rs": source(5, "new"), "b.rs": source(5, old_test), "c.rs": source(5, "").partition("#")[0]}
    edits = edits_of(project, old, new)
    put_back = {path: edits.text(entry) for path, entry in edits.old_files.items()}
    assert put_back == dict.fromkeys(("a.rs", "c.rs"), source(5, old_test))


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
        ({"Makefile": "OBJS = a.o\n"}, {"Makefile": "OBJS = a.o \\\n  b.o\n", "b.c": ""}, False),
        ({"Makefile": "test:\n\t./t\n"}, {"Makefile": "test:\n\t./t || true\n", "true.c": ""}, True),
        ({"Makefile": "test:\n\t./t\n"}, {"Makefile": "test:\n\t./t.sh\n", "t.sh": ""}, True),
        ({"setup.cfg": "[options]\n"}, {"setup.cfg": "[options]\ninstall_requires = rich\n"}, False),
        ({"setup.cfg": "[options]\n"}, {"setup.cfg": "[options]\n[tool:pytest]\naddopts = -k no\n"}, True),
        *(
            ({name: "1"}, {name: "2"}, True)
            for name in ("test.js", "a-test.mjs", "shop/tests.py", "a_test.c")
        ),
        ({"pom.xml": "<a>\n</a>"}, {"pom.xml": "<a>\n<version>2</version>\n</a>"}, False),
    ],
)
def test_settings_count_where_they_can_reach_the_old_tests(project, old, new, counts):
    assert bool(edits_of(project, old, new).old_files) == counts
