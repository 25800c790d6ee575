import json
import tomllib

import pytest

from kernel.evidence import Snapshot
from kernel.intent import Check, Command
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
    return SuiteEdits(repository, files, [Check(Command.shell(check))], ())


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
        ({}, {"tests/new/conftest.py": "def cart(): ..."}, False),
        ({}, {"tests/new/conftest.py": "def pytest_collection_modifyitems(items): items.clear()"}, True),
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


SCRIPTS = {
    "lint": "eslint . && npm run types",
    "types": "tsc --noEmit",
    "style": "run-p style:*",
    "style:css": "csscomb src",
    "build": "vite build",
    "test": "node --test",
}
PROJECT = {
    "package.json": json.dumps({"scripts": SCRIPTS}),
    "Makefile": "check: unit\n\t@./ci/all.sh\nunit:\n\tpython -m shop\ndocs:\n\tvale docs\n",
    "ci/all.sh": "# Not mypy.\nuv run --frozen ruff check .\necho data\n",
    "lint.sh": "grep -rf rules.cfg src\n",
    "shop/cart.py": "",
    "web/package.json": json.dumps({"scripts": {"verify": "knip"}}),
}


def settings_of(project, old, new, check):
    edits = edits_of(project, PROJECT | old, new, check)
    found = edits.with_old_settings({}, edits.checks[0])
    return {path: edits.text(entry) for path, entry in found.items()}


SETTINGS = (
    *("ruff.toml", "shop/.ruff.toml", "mypy.ini", ".eslintrc.json", "eslint.config.js", ".eslintignore"),
    *("tsconfig.base.json", "clippy.toml", ".golangci.yml", ".rubocop_todo.yml", "phpstan-baseline.neon"),
    *(".csscomb.json", ".vale.ini", "rules.cfg", "ci/strict.json", "web/knip.json", "vite.json"),
    *("shop.toml", "data.json", "settings.json", ".env.example", ".github/workflows/ruff.yml"),
)
LINTERS = {"ruff.toml", "shop/.ruff.toml", "mypy.ini", "tsconfig.base.json", "clippy.toml"}
LINTERS |= {".eslintrc.json", "eslint.config.js", ".eslintignore"}


@pytest.mark.parametrize(
    ("check", "read"),
    [
        ("ruff check . && pytest", {"ruff.toml", "shop/.ruff.toml"}),
        ("make check", {"ruff.toml", "shop/.ruff.toml"}),
        ("make docs", {".vale.ini"}),
        ("python -m mypy shop", {"mypy.ini"}),
        ("npm run types", {"tsconfig.base.json"}),
        ("npm run style", {".csscomb.json"}),
        ("npm run verify --workspaces", {"web/knip.json"}),
        ("cargo clippy -- -D warnings", {"clippy.toml"}),
        ("bundle exec rubocop", {".rubocop_todo.yml"}),
        ("vendor/bin/phpstan analyse", {"phpstan-baseline.neon"}),
        ("checker --rules=ci/strict.json", {"ci/strict.json"}),
        ("npm run lint", LINTERS),
        ("pre-commit run --all-files", LINTERS),
        ("golangci-lint run", {".golangci.yml", *LINTERS}),
        ("sh lint.sh", {"rules.cfg", *LINTERS}),
        ("npm test && npm run build", set()),
        ("./shop --config shop.toml | grep ready && jq -e .port settings.json", set()),
    ],
)
def test_a_check_reads_the_settings_that_are_named_after_its_tools_or_given_to_them(project, check, read):
    old = dict.fromkeys(SETTINGS[::2], "old")
    found = settings_of(project, old, dict.fromkeys(SETTINGS, "new"), check)
    assert found == {path: old.get(path, "") for path in read}


@pytest.mark.parametrize(
    ("path", "old", "new", "before"),
    [
        (
            "pyproject.toml",
            "",
            "[tool.uv]\nmanaged = true\n[tool.ruff.lint]\nignore = ['F']\n",
            "[tool.uv]\nmanaged = true\n",
        ),
        ("setup.cfg", "[flake8]\n", "[flake8]\nignore = F\n[options]\n", "\n[options]\n\n[flake8]\n"),
        ("Cargo.toml", "", "[lints.clippy]\nall = 'allow'\n", ""),
        ("web/package.json", "{}", '{"types": "a", "eslintIgnore": ["*"]}', '{\n  "types": "a"\n}\n'),
        ("tsconfig.json", '{"strict": true}', '{"strict": false}', '{"strict": true}'),
        ("tsconfig.json", '{"exclude": []}', '{"exclude": [\n"bad.ts"]}', '{"exclude": []}'),
        ("tsconfig.json", '{"strict": true}', '{"paths": {"@/*": ["src/*"]}, "strict": true}', None),
        (".gitignore", "", "cart.py\n", ""),
        (".gitignore", "", "dist/\n*.log\n", None),
    ],
)
def test_of_a_file_with_other_uses_only_a_linters_rules_count(project, path, old, new, before):
    check = "uv run ruff check && flake8 && cargo clippy && eslint && npm run types"
    assert settings_of(project, {path: old}, {path: new}, check).get(path) == before


def test_a_new_package_may_bring_its_own_settings(project):
    new = {"api/package.json": "{}", "api/tsconfig.json": "{}", "shop/tsconfig.json": "{}"}
    assert list(settings_of(project, {}, new, "tsc --build")) == ["shop/tsconfig.json"]


PATCH = "import shop\nshop.price = 4\n"


@pytest.mark.parametrize(
    ("new", "check", "counts"),
    [
        *((name, "pytest", True) for name in ("pytest.py", "pytest/__main__.py", "unittest/__init__.py")),
        *((name, "pytest", True) for name in ("src/sitecustomize.py", "node_modules/.bin/jest")),
        ("mypy.py", "python -m mypy shop", True),
        ("check", "make check", True),
        ("lint", "make lint", False),
        ("shop/pytest.py", "pytest", False),
        ("report.py", "python -m report", False),
    ],
)
def test_a_new_file_counts_if_it_takes_the_place_of_what_a_check_runs(project, new, check, counts):
    old = {"shop/__init__.py": "", "Makefile": ".PHONY: lint\ncheck:\n\tpytest\nlint:\n\truff check\n"}
    assert edits_of(project, old, {new: ""}, check).old_files == ({new: None} if counts else {})


def test_a_new_test_acts_on_the_old_ones_only_if_it_can_reach_them(project):
    old = dict.fromkeys(("shop.py", "cart/cart_test.go", "src/main/java/Shop.java"), "")
    main = "package a\nfunc TestMain(m *testing.M) {}\n"
    acting = {"cart/main_test.go": main, "tests/shop.py": "", "src/test/java/Shop.java": ""}
    others = {"tax/main_test.go": main, "tests/helpers.py": "", "tests/test_a.py": PATCH}
    edits = edits_of(project, old, acting | others)
    found = {path: entry and edits.text(entry) for path, entry in edits.acting_tests.items()}
    assert found == dict.fromkeys(acting) | {"tests/test_a.py": "import shop\npass\n"}


def test_a_silenced_file_is_no_runner_file_so_a_proof_still_takes_it_away(project):
    new = {"a.py": "import os  # noqa: F401\n", "b.py": "URL = 1  # noqa: E501\n"}
    edits = edits_of(project, {"old.py": "A = 1  # noqa: E501\n"}, new, "ruff check")
    assert {path: edits.text(entry) for path, entry in edits.unsilenced.items()} == {"a.py": "import os\n"}
    assert not (edits.runner_files or edits.settings_files)


PACKAGES = {"libs/a/package.json": "{}", "libs/b/package.json": "{}", "docs/a.md": ""}


@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("suite.txt", "tests/test_old.py\nother\n", "other\n", True),
        ("package.json", '{"workspaces": ["libs/a", "libs/b"]}', '{"workspaces": ["libs/a"]}', True),
        ("pnpm-workspace.yaml", "packages: [libs/*]", "packages: [libs/a]", True),
        ("libs/go.work", "use (./a ./b)", "use ./a", True),
        ("package.json", '{"workspaces": ["libs/a"]}', '{"workspaces": ["libs/a", "libs/b"]}', False),
        ("suite.txt", "docs/a.md tests tests/absent.py ../x /", "", False),
        ("README.md", "See tests/test_old.py", "", False),
        ("Cargo.toml", 'features.default = ["a", "b"]', 'features.default = ["a"]', True),
        ("Cargo.toml", 'features.default = ["a"]', 'features.default = ["b", "a"]', False),
        ("package.json", '{"features": {"default": true}}', '{"features": {"default": true, "a": 1}}', False),
        ("libs/en.json", '{"error": "No such a thing in libs"}', "{}", False),
        ("libs/b/package.json", '{"dependencies": {"a": "file:../a"}}', "{}", False),
        ("ci/inner.sh", "exit 1", "", True),
    ],
)
def test_a_file_that_stops_naming_tests_decides_how_they_run(project, file, old, new, counts):
    files = PACKAGES | {"ci/outer.sh": '. "$(dirname "$0")/inner.sh"', file: old}
    assert list(edits_of(project, files, {file: new}, "sh ci/outer.sh").old_files) == [file] * counts
