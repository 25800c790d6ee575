"""Records on a branch of their own, on a real repository."""

from dataclasses import replace

import pytest

from integration_guard.audit import Mismatch, branch_with_change, is_in_style, read_audit
from integration_guard.audit_branch import Entry, append, fetch_command
from integration_guard.audit_trail import batch_of, verify_commits
from integration_guard.branch import Branch
from integration_guard.lineage import identify, lacks_records, landed_in, trace
from kernel.evidence import Snapshot
from kernel.policy import CommitStyle, Policy
from lanes.git.objects import diff
from lanes.git.repository import Repository
from tests.integration_guard.test_candidate import EDITED, TEXT, Scene
from tests.support.project import BRANCH, SLUG, Project
from tests.support.worktrees import repository_of, shell

AUDIT = f"imm-audit/{SLUG}"
APART = CommitStyle(audit_branch=True, subject="{summary}")


class Batch(Scene):
    def __init__(self, project):
        super().__init__(project)
        self.project = project

    def branch(self, style=APART):
        return Branch(self.repository, self.batch, Policy(style=style))

    def task(self, name, files=None):
        made = self.delivery(files or {f"src/{name}.txt": name})
        record = replace(made.audit, task_id=name, message=f"Add {name}")
        return replace(made, intent=replace(made.intent, task_id=name), audit=record)

    async def land(self, *deliveries, style=APART):
        branch, commits = self.branch(style), [self.tip]
        for each in deliveries:
            commits.append(await self.candidate(branch, each, commits[-1]))
        assert await branch.fast_forward(commits[0], commits[-1])
        return commits[1:]

    @property
    def tip(self):
        return self.project.git("rev-parse", BRANCH)

    def trail(self, ref=BRANCH):
        tip = self.project.git("rev-parse", ref)
        batch = batch_of(self.repository, SLUG, BRANCH, tip)
        return list(verify_commits(self.repository, batch, tip, Policy()))

    def verdicts(self, ref=BRANCH):
        return [link.verdict for link in self.trail(ref)]

    def read(self, commit):
        (found,) = self.repository.log("-1", commit)
        return found, read_audit(self.repository, found)


@pytest.fixture
def batch(project):
    return Batch(project)


async def test_a_batch_mixes_both_kinds_of_commit(batch, project):
    await batch.land(batch.task("x"), style=CommitStyle())
    y, _ = await batch.land(batch.task("y"), batch.task("z"))
    assert project.git("diff", "--name-only", f"{y}^", BRANCH).split() == ["src/y.txt", "src/z.txt"]
    assert batch.verdicts() == ["verified"] * 3
    found = identify(batch.repository, SLUG, BRANCH, batch.tip)
    assert list(landed_in(trace(batch.repository, found, found.base, batch.tip))) == ["x", "y", "z"]


async def test_a_kill_after_the_record_and_before_the_landing_harms_nothing(batch, project, monkeypatch):
    swap = Repository.swap_ref

    def dying(self, ref, new, old):
        if ref == batch.batch.ref:
            assert batch.read(new)[1].record.task_id == "x"
            raise InterruptedError
        return swap(self, ref, new, old)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Repository, "swap_ref", dying)
        await batch.land(batch.task("x"))
    assert batch.tip == batch.batch.base
    await batch.land(batch.task("y"), batch.task("x"))
    assert batch.verdicts() == ["verified"] * 2


async def test_a_candidates_record_outlasts_git_gc(batch, project):
    branch = batch.branch()
    commit = await batch.candidate(branch, batch.task("x"), batch.tip)
    project.git("gc", "--quiet", "--prune=now")
    assert await branch.fast_forward(batch.tip, commit) and batch.verdicts() == ["verified"]


@pytest.mark.parametrize("change", ["echo more >> src/x.txt; git commit -qa --amend -C HEAD", "reword"])
async def test_a_commit_that_was_not_the_one_checked_is_a_fault(batch, project, change):
    await batch.land(batch.task("x"))
    reword = "git log -1 --format=%B | sed 1s/x/y/ | git commit -q --amend -F -"
    shell(project, f"git checkout -q --detach {BRANCH}; {reword if change == 'reword' else change}")
    assert batch.verdicts("HEAD") == ["fault"]


async def test_a_rebuilt_commit_verifies_and_the_old_one_keeps_its_record(batch, project):
    first = batch.task("x", {"src/a": f"first\n{TEXT}"})
    x, y = await batch.land(first, second := batch.task("y", {"src/a": EDITED}))
    objects, (old, audited) = batch.repository.objects, batch.read(y)
    files = Snapshot(x, y, objects.tree_of(y), diff(objects, objects.tree_of(x), objects.tree_of(y)))
    project.commit({"src/a": TEXT.replace("line 9", "main")})
    batch.batch = replace(batch.batch, base=project.git("rev-parse", "HEAD"), found=("w",))
    project.git("branch", "--force", BRANCH, "HEAD")
    signed = replace(APART, sign_off=True)
    (again,) = await batch.land(replace(second, snapshot=files, audit=audited.record), style=signed)
    assert project.read("src/a") == EDITED.replace("line 9", "main").rstrip()
    assert batch.verdicts() == ["verified"] and batch.read(y)[1] == audited
    assert identify(batch.repository, SLUG, BRANCH, again).found == ("w",)
    text = project.git("log", "-1", "--format=%B", again)
    assert text.startswith("Add y\n") and text.endswith("\nSigned-off-by: Tester <tester@example.com>")
    styles = APART, signed, replace(APART, audit_branch=False)
    fits = [is_in_style(batch.repository, batch.batch, old, audited, second.intent, each) for each in styles]
    assert fits == [True, False, False]


@pytest.mark.parametrize("style", [APART, CommitStyle()])
async def test_a_batch_goes_on_from_a_base_that_has_some_of_it(batch, style):
    (x,) = await batch.land(batch.task("x"), style=CommitStyle())
    again = batch.task("x", {"src/more": "more"})
    batch.batch = replace(batch.batch, base=x)
    await batch.land(again, style=style)
    assert batch.verdicts() == ["verified"]


async def test_reverts_picks_and_squashes_are_a_persons(batch, project):
    x, y = await batch.land(batch.task("x"), batch.task("y"))
    squash = f"git merge -q --squash {y}; git log --format=%B main..{y} | git commit -qF -"
    shell(
        project, f"git checkout -qb joined; {squash}; git checkout -q {BRANCH}; git merge -q --no-edit joined"
    )
    assert sorted(batch.verdicts()) == ["person", "person", "verified", "verified"]
    for command, verb in (
        ("revert HEAD^^", "reverts"),
        ("revert HEAD", "restores"),
        ("revert HEAD", "reverts"),
    ):
        shell(project, f"GIT_EDITOR=true git {command}")
        assert batch.trail()[-1].detail == f"it {verb} the landing of x"
        assert [link.task_id for link in batch.trail() if link.reverted] == ["x"] * (verb == "reverts")
    project.git("cherry-pick", x)
    assert "fault" not in batch.verdicts() and not any(link.reverted for link in batch.trail())


async def test_a_squashed_landing_is_found_after_its_branch_has_gone(batch, project):
    (x,) = await batch.land(batch.task("x"))
    project.git("branch", "--delete", "--force", BRANCH)
    assert branch_with_change(batch.repository, x, batch.batch.base, "lane") is None
    project.commit({"src/x.txt": "x", "news": ""})
    project.commit({"src/x.txt": "edited since"})
    assert branch_with_change(batch.repository, x, batch.batch.base, "lane") == "main"


@pytest.mark.extended
async def test_a_clone_is_told_what_to_fetch_and_its_records_push_without_force(batch, project, tmp_path):
    (x,) = await batch.land(batch.task("x"))
    clone = Project(tmp_path / "clone")
    clone.git("remote", "add", "--track", BRANCH, "--fetch", "origin", project.root)
    repository = repository_of(clone)
    ran = clone.laneway("audit verify")
    assert ran.status == 1 and fetch_command(SLUG) in ran.stdout
    with pytest.raises(Mismatch):
        read_audit(repository, repository.log("-1", x)[0])
    append(repository, SLUG, [Entry("1" * 40, "b1", "y", {"file": b"y"})])
    shell(clone, fetch_command(SLUG))
    assert not lacks_records(repository, x)
    append(repository, SLUG, [Entry("2" * 40, "b1", "z", {"file": b"z"})])
    clone.git("push", "--quiet", "origin", AUDIT)
    assert batch.verdicts() == ["verified"]
    assert len(project.git("ls-tree", "-r", "--name-only", AUDIT).split()) == 4


def test_a_persons_commit_is_written_again_as_a_rebase_would(batch, project):
    project.git(
        "commit",
        "--allow-empty",
        "-m",
        "Größe\n\nWhy.",
        "--author=Ann <a@example.com>",
        "--date=2001-02-03T04:05+0200",
    )
    original = project.git("rev-parse", "HEAD")
    tree = batch.repository.objects.tree_of(original)
    again = batch.repository.commit_again(original, tree, [original], "Größe\n\nWhy.\n")
    layout = "log", "-1", "--date=raw", "--format=%an %ae %ad %cn %B"
    assert project.git(*layout, again) == project.git(*layout, original)
    assert project.git("rev-parse", f"{again}^") == original
