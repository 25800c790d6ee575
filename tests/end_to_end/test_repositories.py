"""Repositories as people have them: each kind works, or is refused with the cause."""

import contextlib
import shutil

import pytest

from lanes.git import repository
from tests.support.preloaded import PreloadedProject
from tests.support.project import BRANCH
from tests.support.worktrees import add_submodule, path_with_git, shell

pytestmark = pytest.mark.preloaded

CLONE = 'git config uploadpack.allowFilter true; git clone -q {} "file://$PWD" ../work; cd ../work'
# Each script starts in a repository with some history, and ends in the checkout to be used.
KINDS = {
    "shallow, detached and nameless": CLONE.format("--depth=1") + "; git switch -q --detach",
    "partial and sparse": CLONE.format("--filter=tree:0 --sparse"),
    "worktree of a bare repository": "git clone -q --bare . ../b; git -C ../b worktree add -q ../w; cd ../w",
    "separate git folder": "git init -q --separate-git-dir ../elsewhere",
    "itself a submodule": (
        "git init -q ../o; cd ../o; git -c protocol.file.allow=always submodule add -q ../repo; cd repo"
    ),
    "odd names and settings": """
        git branch -m tronc; mv "$PWD" "../Mein Prøjekt (2)"; cd "../Mein Prøjekt (2)"
        git config core.autocrlf input; git config core.sharedRepository group; git config color.ui always
        git config core.splitIndex true; git config core.untrackedCache true; git config diff.noprefix true
        git config status.showUntrackedFiles no; git config i18n.commitEncoding latin1
    """,
}
FIRST_KIND, *OTHER_KINDS = KINDS


def works(project, *, cwd=None):
    """Two tasks side by side: one edits a far file with its own git, and both add to a shared one."""
    project.configure(shared_paths=["log"])
    far = "echo near >> far/file; git add far/file; git commit -qm x; echo far >> log; wait_for b"
    project.add("a", far, scope=["far/"], checks=["grep -q near far/file"])
    project.add("b", "echo b > b.txt; echo b >> log; raise b", checks=["test -f far/file"])
    ran = project.run("--max-parallel", 2, "--repair-rounds", 0, cwd=cwd)
    assert ran.status == 0, ran.stderr
    assert (project.read("far/file"), sorted(project.read("log").split())) == (
        "far\nnear",
        ["b", "far", "log"],
    )
    assert project.laneway("audit verify").status == 0
    return ran


def with_history(project):
    project.commit({".gitignore": ".imm/\n*.json\n", ".gitattributes": "log merge=union\n"})
    project.commit({"far/file": "far\n", "log": "log\n"})


@pytest.mark.parametrize(
    "kind", [FIRST_KIND, *(pytest.param(each, marks=pytest.mark.extended) for each in OTHER_KINDS)]
)
@pytest.mark.sample(extended=3)
def test_a_kind_of_repository(project, kind):
    with_history(project)
    project.root = project.folder / shell(project, f"{KINDS[kind].strip()}\npwd")
    project.lanes = project.folder / "Spuren für alle"
    before = project.git("config", "--local", "--list"), project.git("status", "-sb", "-uno")
    assert "changed during the run" not in works(project).stderr
    assert (project.git("config", "--local", "--list"), project.git("status", "-sb", "-uno")) == before


@pytest.mark.parametrize(
    ("git", "option"),
    [
        (None, "--object-format=sha256"),
        pytest.param("newest", "--ref-format=reftable", marks=pytest.mark.extended),
        pytest.param("oldest", "--object-format=sha1", marks=pytest.mark.extended),
    ],
)
def test_a_format_and_a_version_of_git(tmp_path, monkeypatch, git, option):
    if git:
        monkeypatch.setenv("PATH", path_with_git(git))
    with contextlib.closing(PreloadedProject(tmp_path, init_options=[option])) as project:
        if git == "newest":
            project.git("config", "worktree.useRelativePaths", "true")
        with_history(project)
        works(project)
        assert project.call("lane-steward", "release", "work", "a", "b").status == 0


def test_started_by_a_hook_in_a_subfolder_of_a_linked_worktree_and_running_no_hook(project):
    with_history(project)
    hooks = project.root / ".git/hooks"
    project.git("worktree", "add", "--quiet", project.folder / "linked")
    project.root = project.folder / "linked"
    for name in ("post-checkout", "reference-transaction", "post-index-change"):
        project.write({name: '#!/bin/sh\n[ -n "$LANEWAY_TASK_ID" ] || touch "$FLAGS/hook"\n'}, hooks)
        (hooks / name).chmod(0o755)
    git_dir = hooks.parent / "worktrees/linked"
    index = (git_dir / "index").read_bytes()
    project.env |= {"GIT_DIR": str(git_dir), "GIT_INDEX_FILE": str(git_dir / "index"), "GIT_PREFIX": "far/"}
    works(project, cwd=project.root / "far")
    assert ((git_dir / "index").read_bytes(), (project.flags / "hook").exists()) == (index, False)


OLD_GIT = """#!/bin/sh
case "$*" in *--version) echo git version 2.30.2;; *) echo --path-format=absolute; pwd; echo .git;; esac"""


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("rm -rf .git", "not in a work tree"),
        ("git config core.bare true", "core.bare is true"),
        ("rm -rf .git; git init -q", "no commit yet"),
        ("git config core.repositoryFormatVersion 1; git config extensions.future yes", "future"),
        ("mv \"$PWD\" '../a\nb'; ln -s 'a\nb' ../repo", "line break"),
        (f"mkdir ../bin; echo '{OLD_GIT}' > ../bin/git; chmod +x ../bin/git", "2.30.2 is too old"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(project, script, cause):
    project.add("a")
    shell(project, script)
    project.env["PATH"] = f"{project.folder / 'bin'}:{project.env['PATH']}"
    ran = project.run()
    assert (ran.ending, cause in ran.json["detail"]) == ((2, "repository_unsupported"), True)
    assert not project.lanes.exists()


@pytest.mark.extended
def test_submodules_serve_checks_and_move_but_edits_inside_are_parked_and_kept(project):
    pinned = add_submodule(project, "pinned", {"lib": "old\n"})
    moving = add_submodule(project, "moving", {"lib": "old\n"})
    shutil.rmtree(pinned)
    project.commit({"lib": "new\n"}, root=moving)
    project.git("config", "--global", "protocol.file.allow", "always")
    project.configure(setup="touch pinned/made")
    clean = "test -f pinned/made && test ! -e pinned/litter && grep old pinned/lib"
    project.add("reads", checks=[f"{clean} && touch pinned/litter && echo dirt > pinned/lib", "true"])
    project.add(
        "moves",
        "git -C moving pull -q origin main",
        scope=["moving"],
        checks=[f"{clean} && grep new moving/lib"],
    )
    project.add("edits", "echo mine > pinned/lib", scope=["pinned"], checks=["true"])
    project.add("strays", "touch strays.txt pinned/stray")
    ran = project.run("--max-parallel", 4, "--qa-failure-limit", 1)
    parked = dict.fromkeys(["edits", "strays"], "scope_escape")
    assert ran.outcomes == {"reads": "committed", "moves": "committed", **parked}
    assert ran["moves"]["attempts"] == 1
    assert "inside a submodule" in ran["edits"]["detail"]
    assert shell(project, "cat pinned/lib", ran["edits"]["lane"]) == "mine"
    assert project.git("rev-parse", f"{BRANCH}:moving") == project.git("rev-parse", "HEAD", cwd=moving)
    assert "changed during the run" not in ran.stderr
    assert project.call("lane-steward", "release", "work", "reads", "moves").status == 0


@pytest.mark.extended
def test_git_lfs(project):
    shell(
        project,
        "git lfs install --local; git lfs track '*.big'; echo old > old.big; git add .; git commit -qm x",
    )
    checks = ["grep -x old old.big && grep -x new new.big"]
    project.add("a", "echo new > new.big", scope=["new.big"], checks=checks)
    ran = project.run()
    assert (ran.status, "changed during the run" in ran.stderr, "LFS" in ran.stderr) == (0, False, False)
    assert project.read("new.big").startswith("version https://git-lfs")
    assert shell(project, f"git show {BRANCH}:new.big | git lfs smudge") == "new"
    assert project.files() == {".gitattributes", "README.md", "new.big", "old.big"}


def test_lfs_that_is_not_set_up_is_warned_of(project):
    project.commit({".gitattributes": "*.big filter=lfs -text\n"})
    project.add("a")
    assert "git lfs install" in project.run("--max-children", 0).stderr


def sign_with(project, program):
    shell(
        project,
        f"git config commit.gpgsign yes; git config gpg.format ssh; git config gpg.ssh.program {program}",
    )
    project.git("config", "user.signingKey", project.flags / "key")


@pytest.mark.extended
def test_what_lands_is_signed_and_a_signer_that_stops_working_lands_nothing(project):
    shell(
        project,
        'ssh-keygen -qt ed25519 -N "" -f key; echo "tester@example.com $(cat key.pub)" > signers',
        project.flags,
    )
    sign_with(project, "ssh-keygen")
    project.git("config", "gpg.ssh.allowedSignersFile", project.flags / "signers")
    project.add("a", 'touch a.txt; cd "$FLAGS"; mkdir away; mv key key.pub away')
    assert (project.run().ending, project.landed()) == ((1, "io_error"), [])
    shell(project, "mv away/* .", project.flags)
    assert (project.run().status, project.starts("a")) == (0, 1)
    assert project.git("log", "-1", "--format=%G? %GS", BRANCH) == "G tester@example.com"


def be_impatient():
    repository.SIGNING_TIMEOUT = 0.5


@pytest.mark.parametrize(
    ("signer", "cause"), [("echo no card >&2; exit 1", "no card"), ("sleep 600", "not finish")]
)
def test_a_signer_that_fails_or_hangs_is_found_before_any_agent_starts(project, signer, cause):
    project.write({"signer": f"#!/bin/sh\n{signer}\n"}, project.folder)
    (project.folder / "signer").chmod(0o755)
    sign_with(project, project.folder / "signer")
    project.add("a")
    ran = project.finish(project.spawn(prepare=be_impatient if "sleep" in signer else None))
    assert (ran.ending, cause in ran.json["detail"], project.starts("a")) == ((1, "io_error"), True, 0)
    assert [each for each in project.processes() if each.name() == "sleep"] == []
