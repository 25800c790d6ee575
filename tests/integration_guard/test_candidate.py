"""Candidates on a real repository: what a merge may change, and what keeps their objects."""

import os
from dataclasses import replace

import pytest

from integration_guard.audit import Mismatch, verify
from integration_guard.branch import Branch, open_branch
from integration_guard.candidate import Batch, Conflict
from kernel.audit import AuditRecord, Delivery
from kernel.digest import digest
from kernel.evidence import Binding, CheckEvidence, Snapshot
from kernel.intent import Floor, Risk
from kernel.policy import Policy
from lanes.git.durability import is_whole
from lanes.git.errors import GitError
from lanes.git.objects import diff
from tests.support.project import BRANCH, SLUG
from tests.support.worktrees import repository_of
from tests.support.yard import commit_on, intent

TEXT = "".join(f"line {n}\n" for n in range(20))
EDITED = TEXT.replace("line 18", "the task")
RENAMED = {"src/a": None, "lib/a": TEXT}


class Scene:
    def __init__(self, project):
        project.commit({"src/a": TEXT})
        project.git("branch", BRANCH)
        self.repository = repository_of(project)
        self.batch = Batch("b1", SLUG, BRANCH, project.git("rev-parse", "HEAD"))

    def commit(self, files):
        return commit_on(self.repository, self.batch.base, files)

    def delivery(self, files, scope=("src", "lib")):
        objects, base, wish = self.repository.objects, self.batch.base, intent("t", scope=scope)
        self.repository.set_ref("refs/heads/lane", commit := self.commit(files))
        tree, checks = objects.tree_of(commit), tuple(map(digest, wish.descriptors))
        snapshot = Snapshot(base, commit, tree, diff(objects, objects.tree_of(base), tree))
        qa = CheckEvidence(Binding.of(wish, snapshot), checks)
        facts = wish.hash, wish.scope, checks, wish.risk, 1, base, tree, snapshot.changes, qa
        return Delivery(wish, snapshot, AuditRecord("t", *facts), first_base=base)

    async def candidate(self, branch, delivery, parent):
        return await branch.commit(
            delivery, await branch.merge(delivery, parent), delivery.intent.descriptors
        )

    def verify(self, commit, rules):
        return verify(self.repository, self.batch, self.repository.log("-1", commit)[0], rules)


@pytest.fixture
def scene(project):
    return Scene(project)


@pytest.mark.parametrize(
    ("landed", "own", "paths"),
    [
        ({"src/a": f"first\n{TEXT}"}, {"src/a": EDITED}, ("src/a",)),
        ({"src/a": EDITED}, {"src/a": EDITED, "src/b": "b"}, ("src/b",)),
        (RENAMED, {"src/a": EDITED}, ("lib/a",)),
        ({"src/a": EDITED}, RENAMED, ("lib/a", "src/a")),
        ({"src/a": None, "shared": TEXT}, {"src/a": EDITED}, ("shared",)),
    ],
)
async def test_a_merged_candidate_names_what_it_changes_and_verifies(scene, landed, own, paths):
    branch, delivery = Branch(scene.repository, scene.batch, Policy(shared=("shared",))), scene.delivery(own)
    parent = scene.commit(landed)
    assert (await branch.merge(delivery, parent)).paths == paths
    audited = scene.verify(await scene.candidate(branch, delivery, parent), Policy())
    assert {change.path for change in audited.receipt.changes(audited.record)} == set(paths)


@pytest.mark.parametrize(
    ("scope", "policy", "said", "audited"),
    [
        (["src"], Policy(), "outside its scope", None),
        (["src", "lib"], Policy(forbidden=("lib",)), "outside its scope", "lib/a is outside its scope"),
        (["src", "lib"], Policy(floors=(Floor(Risk.MATERIAL, (), ("lib",)),)), "risk floor", "no review"),
        (["src", "lib"], Policy(protected=("lib",)), "protected lines", None),
    ],
)
async def test_a_rename_takes_no_change_past_the_rules(scene, scope, policy, said, audited):
    branch, parent = Branch(scene.repository, scene.batch, policy), scene.commit(RENAMED)
    delivery = scene.delivery({"src/a": EDITED}, scope)
    conflict = await branch.merge(delivery, parent)
    assert isinstance(conflict, Conflict) and conflict.paths == ("lib/a",) and said in conflict.detail
    if audited:
        with pytest.raises(Mismatch, match=audited):
            scene.verify(await scene.candidate(replace(branch, policy=Policy()), delivery, parent), policy)


async def test_candidates_outlast_git_gc_and_leave_no_ref(scene, project):
    deliveries = [scene.delivery({f"src/{name}": name}) for name in "bc"]
    refs = project.git("for-each-ref")
    async with open_branch(scene.repository, scene.batch, Policy()) as branch:
        candidates = [await scene.candidate(branch, each, scene.batch.base) for each in deliveries]
        project.git("gc", "--quiet", "--prune=now")
        assert all(is_whole(scene.repository, each) for each in candidates)
    assert project.git("for-each-ref") == refs
    project.git("gc", "--quiet", "--prune=now")
    assert not any(is_whole(scene.repository, each) for each in candidates)


async def test_every_new_object_is_flushed_before_the_branch_moves(scene, project, monkeypatch):
    branch, base = Branch(scene.repository, scene.batch), scene.batch.base
    commit = await scene.candidate(branch, scene.delivery({"src/deep/er/b": "b", "src/a": EDITED}), base)
    flushed, read_ref = set(), scene.repository.objects.read_ref
    monkeypatch.setattr(os, "fsync", lambda fd: flushed.add((os.fstat(fd).st_ino, read_ref(scene.batch.ref))))
    assert await branch.fast_forward(base, commit)
    new = [line.split()[0] for line in project.git("rev-list", "--objects", f"{base}..{commit}").splitlines()]
    files = [project.root / ".git/objects" / name[:2] / name[2:] for name in new]
    assert flushed >= {(path.stat().st_ino, base) for file in files for path in (file, file.parent)}


async def test_the_branch_never_moves_to_a_commit_that_lacks_an_object(scene, project):
    branch, base = Branch(scene.repository, scene.batch), scene.batch.base
    commit = await scene.candidate(branch, scene.delivery({"src/b": "b"}), base)
    blob = project.git("rev-parse", f"{commit}:src/b")
    (project.root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    assert not is_whole(scene.repository, commit)
    with pytest.raises(GitError, match="were deleted"):
        await branch.fast_forward(base, commit)
    assert project.git("rev-parse", BRANCH) == base
