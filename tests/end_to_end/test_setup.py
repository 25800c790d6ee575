"""`setup`, `copy`, ports, shared paths, and the ways in which a check could pass on the wrong code."""

import sys
import venv
from pathlib import Path

import pytest

from tests.support.worktrees import shell

pytestmark = pytest.mark.preloaded

ONCE = ("--max-parallel", 6, "--qa-failure-limit", 1, "--repair-rounds", 0)


@pytest.mark.extended
def test_setup_copy_ports_and_tmpdir_serve_lanes_and_the_guard_alike(project):
    project.write({".env": "TOKEN=1\n", "данные/深い/x.json": "{}"})
    note = 'echo "$PWD $LANEWAY_PORT_BASE $TMPDIR" >> "$FLAGS/berths"'
    setup = f"cp .env made; echo dirt >> README.md; {note}"
    check = 'test -f made && test -f данные/深い/x.json && test -d "$TMPDIR" && grep dirt README.md'
    for name, other in ("ab", "ba"):
        agent = f"echo changed >> .env; touch {name}.txt; raise {name}; wait_for {other}"
        project.add(name, agent, scope=[f"{name}.txt"], checks=[check])
    project.configure(setup=setup, copy=[".env", "данные/**/*.json", "missing"], guard_checks=[check])
    ran = project.run(*ONCE, "--check-jobs", 1)
    assert (ran.status, project.files()) == (0, {"README.md", "a.txt", "b.txt"})
    assert "dirt" not in project.read("README.md")
    assert (project.root / ".env").read_text() == "TOKEN=1\n"
    assert "finds no untracked file for missing" in ran.stderr
    _, ports, folders = zip(*map(str.split, (project.flags / "berths").read_text().splitlines()), strict=True)
    assert len({int(port) // 100 for port in ports}) == len(set(folders)) == 3
    assert not any(Path(folder).exists() for folder in folders)


@pytest.mark.extended
def test_a_failed_setup_starts_no_agent_and_a_retry_gets_the_fixed_copy(project):
    project.write({".env": "wrong\n"})
    project.configure(setup="cat .env; grep -qv wrong .env", copy=[".env"])
    project.add("a", checks=["grep right .env"])
    ran = project.run(*ONCE)
    assert (ran.outcomes, "\nwrong" in ran["a"]["detail"], project.starts("a")) == (
        {"a": "setup_failed"},
        True,
        0,
    )
    for content, outcome in (("better\n", "qa_failed"), ("right\n", "committed")):
        project.write({".env": content})
        project.laneway("retry", "a")
        assert project.run().outcomes == {"a": outcome}


@pytest.mark.extended
def test_a_task_that_changes_a_lock_file_is_checked_against_its_new_dependencies(project):
    project.commit({"app/uv.lock": "old\n", ".gitignore": "deps/\n"})
    project.configure(setup='mkdir -p deps; touch "deps/$(cat app/uv.lock)"', guard_checks=["true"])
    check = 'test "$(ls deps)" = new && pwd >> "$FLAGS/checked"'
    project.add("a", "echo new > app/uv.lock; touch deps/by-hand", scope=["app/"], checks=[check])
    assert project.run(*ONCE).status == 0
    assert len(set((project.flags / "checked").read_text().splitlines())) == 2


@pytest.mark.extended
@pytest.mark.parametrize("attributes", ["CHANGELOG.md merge=union\n", ""])
def test_six_tasks_that_add_to_one_changelog_all_land(project, attributes):
    project.commit({"CHANGELOG.md": "# Changes\n", ".gitattributes": attributes})
    project.configure(shared_paths=["CHANGELOG.md"])
    names = list("abcdef")
    resolve = """grep -v '^[<=>]' CHANGELOG.md > "$TMPDIR/x"; cp "$TMPDIR/x" CHANGELOG.md"""
    for name in names:
        add = f"touch {name}.txt; echo {name} >> CHANGELOG.md; raise {name}; wait_for {' '.join(names)}"
        project.add(name, f"if raised {name}; then {resolve}; else {add}; fi")
    assert project.run("--max-parallel", 6).status == 0
    assert sorted(project.read("CHANGELOG.md").splitlines()[1:]) == names
    assert sum(map(project.starts, names)) == (6 if attributes else 11)


@pytest.mark.extended
def test_an_editable_install_of_the_checkout_passes_no_broken_lane(project):
    project.commit({"src/shop.py": "PRICE = 1\n"})
    venv.create(environment := project.root / ".venv", symlinks=True)
    project.write({"_shop.pth": f"{project.root / 'src'}\n"}, next(environment.glob("lib/*/site-packages")))
    project.env |= {"VIRTUAL_ENV": str(environment), "PATH": f"{environment / 'bin'}:{project.env['PATH']}"}
    check = "python -c 'import shop; assert shop.PRICE == 1'"
    project.add("breaks", "echo 'PRICE = 2' > src/shop.py", scope=["src/"], checks=[check])
    project.add("sound", checks=[check])
    ran = project.run(*ONCE)
    assert ran.outcomes == {"breaks": "qa_failed", "sound": "committed"}
    assert f"imports from your checkout: {project.root / 'src'}" in ran.stderr


@pytest.mark.parametrize("prefix", [False, pytest.param(True, marks=pytest.mark.extended)])
@pytest.mark.extended
def test_stale_bytecode_passes_no_broken_lane_or_candidate(project, prefix):
    """Python trusts bytecode for a source of the same size and time, so here every source has one time."""
    assert "PYTHONDONTWRITEBYTECODE" not in project.env
    if prefix:
        project.env["PYTHONPYCACHEPREFIX"] = str(project.folder / "bytecode")
    project.commit({"one.py": "OK = 1\n", "two.py": "OK = 1\n"})

    def check(name):
        return f"touch -t 202001010000 {name}.py; {sys.executable} -Sc 'import {name}; assert {name}.OK'"

    project.configure(setup=check("two").replace("assert", "0 and"), guard_checks=[check("two")])
    project.add("lane", f"{check('one')}; echo 'OK = 0' > one.py", scope=["one.py"], checks=[check("one")])
    project.add("guard", "echo 'OK = 0' > two.py", scope=["two.py"], checks=["true"])
    ran = project.run(*ONCE, "--check-jobs", 1)
    assert ran.outcomes == {"lane": "qa_failed", "guard": "batch_integration_check_failed"}


def node_workspace(project):
    project.commit(
        {"package.json": "{}", ".gitignore": "node_modules\n", "packages/shop/index.js": "exports.ok = 1"}
    )
    shell(project, "mkdir -p node_modules/@my; ln -s ../../packages/shop node_modules/@my/shop")
    check = """node -e 'process.exit(require("@my/shop").ok ? 0 : 1)'"""
    project.add(
        "breaks", "echo 'exports.ok = 0' > packages/shop/index.js", scope=["packages/"], checks=[check]
    )
    project.add("sound", checks=[check])


@pytest.mark.extended
def test_a_copied_node_modules_leads_to_the_lanes_own_packages(project):
    node_workspace(project)
    project.configure(copy=["node_modules"])
    assert project.run(*ONCE).outcomes == {"breaks": "qa_failed", "sound": "committed"}


@pytest.mark.extended
def test_node_path_does_not_lead_to_the_users_packages(project):
    node_workspace(project)
    project.env["NODE_PATH"] = str(project.root / "node_modules")
    assert project.run(*ONCE).outcomes == {"breaks": "qa_failed", "sound": "qa_failed"}


def test_a_node_modules_above_the_lanes_is_refused_if_it_holds_the_users_code_and_else_warned_of(project):
    node_workspace(project)
    shell(
        project,
        "mkdir -p node_modules/@my; ln -s ../../repo/packages/shop node_modules/@my/shop",
        project.folder,
    )
    ran = project.run(*ONCE)
    assert (ran.ending, "@my/shop" in ran.json["detail"]) == ((2, "settings_invalid"), True)
    (project.folder / "node_modules/@my/shop").unlink()
    assert f"packages in {project.folder / 'node_modules'}" in project.run("--max-children", 0).stderr
