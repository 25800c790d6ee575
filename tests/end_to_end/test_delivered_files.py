"""What lands is what the agent changed: all of it, and nothing else."""

import time
from pathlib import Path

import pytest

from lanes import objections
from lanes.git.own_index import OwnIndex
from tests.support.project import BRANCH

pytestmark = pytest.mark.preloaded
LINES = "".join(f"{n}\n" for n in range(20))


def after_a_landing(project, agent, **keys):
    project.commit({"src/list": LINES})
    keys = {"scope": ["src/"], "checks": ["true"]} | keys
    project.add("a", "echo a > src/a; echo first | cat - src/list > new; mv new src/list", **keys)
    project.add("b", agent, blocked_by=["a"], **keys)
    return project.run()


@pytest.mark.parametrize(
    "move",
    [
        "git switch -qc topic main",
        "git checkout -q --detach main",
        "git reset -q --hard main",
        "git reset -q main",
        "git commit -q --amend -m Mine",
    ],
)
@pytest.mark.parametrize("commits", ["true", "git add src/b src/list; git commit -qm Mine"])
@pytest.mark.extended
@pytest.mark.sample(extended=3)
def test_an_agent_that_leaves_its_branch_undoes_nothing_that_has_landed(project, move, commits):
    ran = after_a_landing(project, f"{move}; echo b > src/b; echo last >> src/list; {commits}")
    assert (ran.status, project.starts("b")) == (0, 1)
    assert (project.read("src/list"), project.files()) == (
        f"first\n{LINES}last",
        {"README.md", "src/a", "src/b", "src/list"},
    )


def test_nor_does_it_bring_in_what_main_has_gained(project):
    project.add("a")
    project.add("b", "git switch -qc topic main; echo b > b.txt", blocked_by=["a"])
    project.run("--max-children", 1)
    project.commit({"later.txt": ""})
    assert (project.run().status, project.files()) == (0, {"README.md", "a.txt", "b.txt"})


def test_a_conflict_that_comes_of_it_goes_back_to_the_agent(project):
    first = "git switch -qC topic main; echo mine > src/a"
    ran = after_a_landing(project, f"if grep -q '<<<<' src/a; then echo both > src/a; else {first}; fi")
    assert (ran.status, project.starts("b"), project.read("src/a")) == (0, 2, "both")


@pytest.mark.parametrize(
    ("agent", "scope", "delivered"),
    [
        ("mkdir src/build; git mv src/old src/build/", "src/", {"src/build/old"}),
        ("touch src/a.log; git add --force src/a.log", "src/", {"src/old", "src/a.log"}),
        ("touch src/a.log", "src/a.log", {"src/old", "src/a.log"}),
        (
            "mkdir -p src/build/__pycache__; touch src/build/x src/build/__pycache__/x",
            "src/build/",
            {"src/old", "src/build/x"},
        ),
        (
            "mkdir src/node_modules; touch src/node_modules/x; git add --all",
            "src/",
            {"src/old", "src/node_modules/x"},
        ),
        ("mkdir src/__pycache__; touch src/__pycache__/x src/y; git add --all", "src/", {"src/old", "src/y"}),
        ("true", "deps.lock", {"src/old", "deps.lock"}),
        ("git add deps.lock", "*.lock", {"src/old", "deps.lock"}),
        ("touch src/y; git add --all", "src/", {"src/old", "src/y"}),
        ("echo old >> .gitignore; git rm -q --cached src/old", "**", set()),
    ],
)
@pytest.mark.extended
@pytest.mark.sample(extended=3)
def test_what_it_staged_or_its_scope_names_is_delivered(project, agent, scope, delivered):
    project.commit({".gitignore": "build/\n*.log\n", "src/old": "old\n"})
    project.configure(setup="test -e deps.lock || echo 1 > deps.lock")
    project.add("a", agent, scope=[scope], checks=["true"])
    assert project.run().status == 0
    assert project.files() - {"README.md", ".gitignore"} == delivered


@pytest.mark.parametrize(
    ("agent", "delivered"),
    [
        ("mkdir build; mv old build/; touch build/other", {"stays", "build/old"}),
        ("mkdir build; (cat old; echo more) > build/new; rm old; git add --all", {"stays", "build/new"}),
        ("mv old old.log; echo output > other.log", {"stays", "old.log"}),
        ("mkdir -p a/node_modules/b; mv old a/node_modules/b/", {"stays", "a/node_modules/b/old"}),
        ("mkdir build; cp old stays build/; rm old", {"stays"}),
        ("mkdir build; cp old build/; mv old new", {"stays", "new"}),
        ("mkdir build; cp old build/; rm old; cd build; touch $(seq 30)", {"stays"}),
        ("mkdir build; mv old build/; cd build; touch $(seq 30)", {"stays", "build/old"}),
        ("mkdir build; cp stays build/; mv old build/", {"stays", "build/old"}),
        ("mv old old.local; echo '*.local' >> .gitignore", {"stays"}),
    ],
    ids=[
        "folder",
        "edited",
        "name",
        "fixture",
        "build",
        "renamed too",
        "install",
        "into an install",
        "into a build",
        "untracked on purpose",
    ],
)
@pytest.mark.sample(plain=1)
def test_a_file_that_it_moved_to_an_ignored_place_is_delivered_and_a_tools_copy_is_not(
    project, agent, delivered
):
    project.commit({".gitignore": "build/\n*.log\n", "old": LINES, "stays": "Another text.\n"})
    project.add("a", agent, scope=["**"], checks=["true"])
    assert project.run().status == 0
    assert project.files() - {"README.md", ".gitignore"} == delivered


@pytest.mark.extended
def test_it_stays_delivered_in_a_later_attempt_and_after_a_move(project):
    project.commit({".gitignore": "*.log\n"})
    first = "touch out.log; git add --force out.log; raise begun; eventually landed other"
    agent = f'if [ "$LANEWAY_ATTEMPT" = 1 ]; then {first}; else echo "$LANEWAY_ATTEMPT" > out.txt; fi'
    project.add(
        "a", agent, scope=["out.*"], checks=["test -f out.txt && { test ! -e other.txt || grep 3 out.txt; }"]
    )
    project.add("other", "wait_for begun; touch other.txt")
    assert (project.run("--max-parallel", 2).status, project.starts("a")) == (0, 3)
    assert "out.log" in project.files()


def test_any_other_ignored_file_in_its_scope_is_named(project):
    project.commit({".gitignore": "*.log\n"})
    agent = "mkdir -p %s/__pycache__; cd %s; touch kept sample.log __pycache__/x ../elsewhere.log"
    project.add("a", agent % ("a", "a"), scope=["a/"], checks=["true"])
    project.add("b", agent % ("b", "b"), scope=["b/"], checks=["test -f b/sample.log"])
    ran = project.run()
    [warning] = ran.json["warnings"]
    assert ": a/sample.log." in warning and ": b/sample.log." in ran["b"]["detail"]


@pytest.mark.extended
def test_so_is_whatever_else_it_wrote_and_may_change_that_is_not_delivered(project):
    project.commit({".gitignore": "lib/\n.sub/\n", "a/nested": ""})
    project.configure(setup="echo 1 | tee a/lock > a/untouched", grow_into=["b/"])
    agent = """
        git switch -qc side; touch a/side a/kept; git add a/side a/kept; git commit -qm x; git switch -q -
        for name in old new; do touch a/$name; git stash -qu -- a/$name; done
        touch a/later; git add a/later; git commit -qm x; git checkout -q HEAD~
        git worktree add -q --detach .sub/one; echo more > .sub/one/a/nested
        echo more >> a/lock; mkdir -p b/lib; touch a/kept b/lib/grown"""
    project.add("a", agent, scope=["a/"], checks=["test -f a/kept"])
    [warning] = project.run().json["warnings"]
    assert ": a/later, a/lock, a/nested, a/new, a/old, a/side, b/lib/grown." in warning


def test_a_conflict_that_it_left_in_its_own_git_does_not_land_and_an_example_of_one_does(project):
    example = "<<<<<<< HEAD\n=======\n>>>>>>> topic\n"
    project.commit({"a.txt": "base\n", "guide.txt": example})
    clash = "echo one > a.txt; git stash -q; echo two > a.txt; git commit -qam x; git stash pop || true"
    project.add("a", f'[ "$LANEWAY_ATTEMPT" != 1 ] || {{ {clash}; }}')
    project.add("example", "cp guide.txt example.txt")
    project.add("guide", f"{clash.replace('> a.txt', '>> guide.txt')}; git show HEAD:guide.txt > guide.txt")
    ran = project.run()
    assert {*project.landed()} == {"example", "guide"} and "markers are left in a.txt" in ran["a"]["detail"]


@pytest.mark.extended
def test_a_change_that_works_only_beside_its_lane_or_the_checkout_goes_back(project):
    project.add("a", 'touch a.data; echo "cat $PWD/a.data" > a.sh', scope=["a.*"], checks=["sh a.sh"])
    project.add("mentions", 'echo "Made in $PWD" > mentions.txt')
    project.write({"mine.csv": ""})
    project.add("b", f"echo cat {project.root}/mine.csv > b.txt", checks=["sh b.txt"])
    project.write({f"{project.root}-data/all.csv": ""})
    project.add("beside", f"echo cat {project.root}-data/all.csv > beside.txt", checks=["sh beside.txt"])
    ran = project.run("--qa-failure-limit", 1)
    assert ran.outcomes == {
        "a": "qa_failed",
        "mentions": "committed",
        "b": "qa_failed",
        "beside": "committed",
    }
    assert "the folder that it names in a.sh" in ran["a"]["detail"]


@pytest.mark.extended
def test_what_a_person_wrote_in_a_landed_lane_is_named_or_stays_when_it_is_revised(project):
    project.commit({".gitignore": "*.local\n"})
    project.add("a", "echo more >> a.txt")
    lane = Path(project.run()["a"]["lane"])
    project.write({"mine": "a draft\n", "mine.local": ""}, root=lane)
    project.laneway("revise", "a", "--note", "Again.")
    [warning] = project.run().json["warnings"]
    commit = warning.partition("--source ")[2].split()[0]
    assert "changed mine in" in warning and project.git("show", f"{commit}:mine") == "a draft"
    assert (lane / "mine.local").exists()


@pytest.mark.parametrize("file_mode", ["true", "false"])
def test_an_executable_bit_is_delivered_however_it_was_set(project, file_mode):
    project.commit({"old": ""})
    project.git("config", "core.fileMode", file_mode)
    agent = "touch plain staged set; git add --chmod=+x staged old; chmod +x set"
    project.add("a", agent, scope=["*"], checks=["test -x staged"])
    assert project.run().status == 0
    modes = {line.split()[-1]: line[3:6] for line in project.git("ls-tree", BRANCH).splitlines()}
    assert modes == {"README.md": "644", "plain": "644", "old": "755", "staged": "755", "set": "755"}


def allow_only_small_files():
    objections.MAX_FILE_BYTES = 2**20


def test_a_file_that_is_too_large_to_push_goes_back(project):
    project.add("a", "head -c 1100000 /dev/zero > a.txt")
    ran = project.finish(project.spawn(prepare=allow_only_small_files))
    assert ran.outcomes == {"a": "scope_escape"} and "more than 1 MiB: a.txt" in ran["a"]["detail"]


def test_a_lane_in_which_a_person_has_put_an_ignored_file_is_neither_reused_nor_released(project):
    project.commit({".gitignore": "*.local\n"})
    project.configure(reuse_lanes=True)
    project.add("a", "touch a.txt agents.local")
    project.add("b", blocked_by=["a"])
    lane = Path(project.run("--max-children", 1)["a"]["lane"])
    time.sleep(0.02)  # The clock that dates files is coarse.
    (lane / "mine.local").touch()
    assert project.run().status == 0
    project.call("lane-steward", "release", "work")
    assert (lane / "mine.local").exists()


def test_a_tag_named_head_does_not_keep_a_lane_from_being_released(project):
    project.add("a")
    lane = Path(project.run()["a"]["lane"])
    project.git("update-ref", "refs/tags/HEAD", BRANCH)
    assert project.call("lane-steward", "release", "work").status == 0 and not lane.exists()


CHANGES = "# Changes\n\n## Unreleased\n\n## 1.0\n\n- Start.\n"


def entry(text):
    return f"awk '{{ print }} NR == 4 {{ print \"{text}\" }}' CHANGES > new; mv new CHANGES"


@pytest.mark.parametrize(
    ("settings", "outcome", "grown"),
    [({}, "scope_escape", []), ({"grow_into": ["CHANGES"]}, "committed", ["CHANGES"])],
)
def test_removing_lines_from_a_union_path_takes_scope_or_growth(project, settings, outcome, grown):
    project.commit({"CHANGES": CHANGES})
    project.configure(union_paths=["CHANGES"], **settings)
    project.add("a", "touch a.txt; echo '- Only mine.' > CHANGES")
    ran = project.run()
    assert (ran.outcomes["a"], ran["a"]["grown"]) == (outcome, grown)


def test_a_union_does_not_join_a_task_with_a_persons_commit(project):
    project.commit({"CHANGES": CHANGES})
    project.configure(union_paths=["CHANGES"], repair_rounds=0)
    project.add("a", f"raise busy; wait_for go; touch a.txt; {entry('- Mine.')}")
    runner = project.spawn()
    project.wait_for("busy")
    project.commit_to_batch({"CHANGES": CHANGES.replace("## 1.0", "## 1.1\n\n- Theirs.\n\n## 1.0")})
    project.raise_flag("go")
    assert project.finish(runner).outcomes == {"a": "batch_integration_conflict"}


@pytest.mark.extended
def test_an_entry_that_merges_cleanly_into_a_release_goes_back_too(project):
    before = "## Unreleased\n\n- One.\n- Two.\n"
    project.commit({"CHANGES": before})
    project.configure(union_paths=["CHANGES"])
    move = "git show main:CHANGES > old; printf '## Unreleased\\n- Mine.\\n' | cat - old > CHANGES; rm old"
    project.add(
        "a", f"touch a.txt; if grep -q '>>>' CHANGES; then {move}; else echo '- Mine.' >> CHANGES; fi"
    )
    project.run()
    project.commit({"CHANGES": before.replace("Unreleased", "1.1")})
    project.laneway("sync")
    assert project.run().status == 0
    assert project.read("CHANGES") == "## Unreleased\n- Mine.\n## 1.1\n\n- One.\n- Two."


def test_it_still_joins_two_tasks_if_that_commit_is_elsewhere_in_the_file(project):
    project.commit({"CHANGES": CHANGES})
    project.configure(union_paths=["CHANGES"], repair_rounds=0, max_parallel=2)
    project.add("a", f"raise a; wait_for go; touch a.txt; {entry('- a')}")
    project.add("b", f"raise b; eventually landed a; touch b.txt; {entry('- b')}")
    runner = project.spawn()
    project.wait_for("a", "b")
    project.commit_to_batch({"CHANGES": f"{CHANGES}- Forgotten.\n"})
    project.raise_flag("go")
    assert project.finish(runner).status == 0
    assert project.read("CHANGES") == CHANGES.replace("## 1.0", "- a\n- b\n## 1.0") + "- Forgotten."


@pytest.mark.extended
def test_dropping_a_task_takes_its_entry_out_and_leaves_its_neighbours(project):
    project.commit({"CHANGES": CHANGES})
    project.configure(union_paths=["CHANGES"])
    for name in "ab":
        project.add(name, f"touch {name}.txt; {entry(f'- {name}')}")
    project.run()
    project.laneway("drop", "a")
    assert (project.run().status, project.starts("b")) == (0, 1)
    assert project.read("CHANGES") + "\n" == CHANGES.replace("## 1.0", "- b\n## 1.0")


def ignore_case():
    """Laneway then takes the disk for a Mac's, on which a file is still found under its old spelling."""
    OwnIndex._ignores_case = True


@pytest.mark.parametrize(
    ("rename", "renamed"),
    [("ln src/util src/Util", "src/Util"), ("mkdir SRC; ln src/util SRC/util", "SRC/util")],
    ids=["file", "folder"],
)
def test_a_rename_of_case_alone_is_delivered_where_the_disk_ignores_case(project, rename, renamed):
    project.commit({"src/util": "code\n"})
    project.add("a", rename, scope=["**"], checks=["true"])
    assert project.finish(project.spawn(prepare=ignore_case)).status == 0
    assert project.files() == {"README.md", renamed}
