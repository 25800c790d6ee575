import pytest

from coordinator.readers.settings import read_settings
from coordinator.starter.first_files import write_first_files
from coordinator.starter.paths import choose_paths
from kernel.scope import Scope

ORDINARY = [
    *("README.md", "read me.txt", ".gitignore", "pyproject.toml", "my docs/a.md", "[id]/page.tsx", "é/x"),
    *("src/a.py", "src/secrets.py", "src/guide.md", "src/Makefile", "src/lib/b.py", "src/hooks/useX.ts"),
]
HELD = [
    *(".github/workflows/ci.yml", "Jenkinsfile", "azure-pipelines.yml", "src/.gitlab-ci.yml"),
    *(".husky/pre-commit", "lefthook.yml", "src/lib/pre-push", ".pre-commit-config.yaml"),
    *("AGENTS.md", "src/claude.MD", "src/lib/.claude/settings.json", "docs/agents/no-touch.json"),
    *(".env", "src/.env.production", "src/lib/tls.key", "secrets/db", "src/client_secret.json"),
]


@pytest.mark.parametrize("held", [[], HELD, *([each] for each in HELD)])
def test_a_task_can_grow_into_all_that_is_ordinary_and_nothing_else(tmp_path, held):
    chosen = choose_paths(tmp_path, ORDINARY + held)
    scope = Scope(chosen.grow_into)
    assert list(filter(scope.covers, ORDINARY + held)) == ORDINARY
    assert scope.covers("src/new.py") and scope.covers("src/lib/new.py")
    assert not scope.covers("CLAUDE.md") and not scope.covers(".github/workflows/new.yml")
    assert {path for path in held if path.startswith("src/")} <= set(chosen.left_out)


def test_the_target_of_linked_instructions_is_left_out(tmp_path):
    (tmp_path / "CLAUDE.md").symlink_to("docs/rules.md")
    assert choose_paths(tmp_path, ["CLAUDE.md", "docs/rules.md", "docs/a.md"]).grow_into == ["docs/a.md"]


def test_changelogs_are_found_and_their_namesakes_are_not(tmp_path):
    logs = ["Changes.rst", "NEWS", "docs/release-notes.md", "packages/a/CHANGELOG.md"]
    others = [
        "changelog.json",
        "docs/history.md",
        "bin/changelog",
        "a/tests/CHANGELOG.md",
        "vendor/CHANGES.md",
    ]
    assert choose_paths(tmp_path, logs + others).union_paths == logs


def test_odd_names_are_written_as_they_are_or_named_in_a_warning(project):
    project.commit(dict.fromkeys(["*/x", "?GENTS.md", " lead", "a\\b", "~/x", 'say "hi"/x', "a b/x"], ""))
    warning = write_first_files(project.root, project.env).warnings[-1]
    assert all(name in warning for name in ("*/x", "?GENTS.md", " lead", "~/x"))
    assert set(read_settings(project.root, [], project.env).grow_into) == {"README.md", 'say "hi"/', "a b/"}


def test_a_task_may_add_go_code_at_the_root_but_no_python_file(tmp_path):
    assert choose_paths(tmp_path, ["a.go", "b.go", "setup.py"]).grow_into == ["*.go", "setup.py"]
