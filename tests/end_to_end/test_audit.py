import contextlib
import json
import shutil

import pytest

from coordinator.actions.audit import verify_audit
from coordinator.refusal import Refusal
from integration_guard.audit import Audited
from integration_guard.errors import LineageBroken
from integration_guard.lineage import identify, trace
from lanes.git.repository import AGENT_EMAIL
from tests.support.cases import extended
from tests.support.preloaded import PreloadedProject
from tests.support.project import BRANCH, Project
from tests.support.reviewers import floors, no_touch
from tests.support.worktrees import repository_of, shell


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A batch of `a`, a person's commit and `b`. Its plan is not committed."""
    with contextlib.closing(PreloadedProject(tmp_path_factory.mktemp("origin"))) as project:
        project.configure(audit="tree")
        project.commit({".imm/audit/old/run/terminal-proof.json": '{"contract": "of Immune-Brain"}'})
        project.add("a", "echo $TMPDIR $PWD; echo a > a.txt", checks=[f"ls {project.folder} a.txt"])
        project.add("b", blocked_by=["a"])
        project.run("--max-children", 1)
        project.commit_to_batch({"by-hand.txt": ""}, "Add a file \x1b[31mby hand")
        assert project.run().ending == (0, None)
        yield project


@pytest.fixture
def clone(origin, tmp_path):
    """A fresh clone that has origin's batch checked out, and no plan or state."""
    project = Project(tmp_path)
    project.git("remote", "add", "origin", origin.root)
    project.git("fetch", "--quiet", "origin")
    project.git("checkout", "--quiet", "--detach", f"origin/{BRANCH}")
    return project


def faults(project):
    report = verify_audit("work", "HEAD", cwd=project.root)
    found = [link.detail for link in report.commits if link.verdict == "fault"]
    assert report.verified == (not found and report.detail is None)
    return found or ([] if report.verified else [report.detail])


def record_of(project, task_id, name="task-record.json"):
    (path,) = project.root.glob(f".imm/audit/{task_id}/*/{name}")
    return path


def amend(project, *options):
    project.git("add", "--all")
    project.git("commit", "--quiet", "--amend", *(options or ["--no-edit"]))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.extended
def test_a_clone_verifies_origins_branch_and_names_a_persons_commit(clone, origin):
    ran = clone.laneway("audit verify")
    lines = [line[14:] for line in ran.stdout.splitlines()[:4]]
    assert lines == [
        "verified     Write a.txt.",
        "             routine; checks passed: 1",
        "a person's   Add a file by hand",
        "verified     Write b.txt.",
    ]
    assert ran.status == 0 and f"origin/{BRANCH} is verified." in ran.stdout
    assert str(origin.folder) not in clone.git("grep", "-h", "", "--", ".imm")


@pytest.mark.extended
def test_a_changed_commit_is_a_fault_in_the_status_and_the_json(clone):
    clone.git("switch", "--quiet", "--create", BRANCH)
    clone.write({"b.txt": "not what was checked", "extra": ""})
    amend(clone)
    ran = clone.laneway("audit verify", "--json")
    assert (ran.status, ran.json["verified"], ran.json["ref"]) == (1, False, BRANCH)
    assert [(each["verdict"], each["task_id"], each["detail"]) for each in ran.json["commits"][1:]] == [
        ("person", None, None),
        ("fault", "b", "its change differs from its record in b.txt, extra"),
    ]


@pytest.mark.parametrize(
    ("name", "changes", "fault"),
    [
        ("task-record.json", {"attempts": 9}, "its task record was changed"),
        ("task-record.json", {"changes": 7}, "unreadable"),
        ("terminal-proof.json", {"contract": "laneway/terminal_proof/v2"}, "unreadable"),
        ("terminal-proof.json", {"rechecked": []}, "did not rerun"),
        ("terminal-proof.json", {"batch_base": "1" * 40}, "does not descend"),
        ("terminal-proof.json", {"batch_base": "--all\0"}, "unreadable"),
        ("terminal-proof.json", {"batch_id": "../up"}, "unreadable"),
        ("terminal-proof.json", {"batch_id": "another"}, "No commit since the base"),
        ("terminal-proof.json", {"initiative": "another"}, "another batch"),
    ],
)
@pytest.mark.sample(plain=1)
def test_an_edited_record_is_a_fault(clone, name, changes, fault):
    edit_json(record_of(clone, "b", name), **changes)
    amend(clone)
    assert fault in faults(clone)[-1]


def test_a_record_cannot_hide_earlier_commits_by_naming_a_later_base(clone):
    edit_json(record_of(clone, "b", "terminal-proof.json"), batch_base=clone.git("rev-parse", "HEAD^"))
    amend(clone)
    assert "holds records of its own batch" in faults(clone)[0]


@pytest.mark.parametrize(("commit", "task_id"), [("HEAD", "b"), ("HEAD~2", "a")])
def test_a_stripped_trailer_does_not_make_a_commit_a_persons(clone, commit, task_id):
    clone.git("checkout", "--quiet", commit)
    amend(clone, "--message", "Just a change")
    assert faults(clone) == [f"it adds the audit record of {task_id} without this batch's trailer"]


def test_a_commit_without_its_record_is_a_fault(clone):
    shutil.rmtree(clone.root / ".imm/audit/b")
    amend(clone)
    assert faults(clone) == ["it has no audit record"]


def test_changing_an_earlier_record_and_landing_twice_are_faults(clone):
    b = clone.git("rev-parse", "HEAD")
    edit_json(record_of(clone, "a"), risk="material")
    clone.git("commit", "--quiet", "--all", "--message", "Tidy up")
    clone.git("revert", "--no-edit", b)
    clone.git("cherry-pick", b)
    edit_json(record_of(clone, "b", "terminal-proof.json"), parent=clone.git("rev-parse", "HEAD^"))
    amend(clone)
    tidied, twice = faults(clone)
    assert "audit record in .imm/audit/a/" in tidied
    assert twice == f"b had landed already, by {b[:12]}"


def landings_on_resume(project):
    """What a run that has only the branch takes to have landed."""
    repository, tip = repository_of(project), project.git("rev-parse", "HEAD")
    batch = identify(repository, "work", BRANCH, tip)
    return [step.commit for step in trace(repository, batch, batch.base, tip) if isinstance(step, Audited)]


# What is done on main with the landings $A and $B, and how the two lines are then joined.
NEWS, INTO_BATCH = "echo > news; git add news; git commit -qm News", "git checkout -q $B; git merge main"
COPIES = {
    "picked": (f"{NEWS}; git cherry-pick $A $B", INTO_BATCH),
    "picked onto its own parent": ("GIT_COMMITTER_NAME=Other git cherry-pick $A", INTO_BATCH),
    "picked, and the batch merged into main": ("GIT_COMMITTER_NAME=Other git cherry-pick $A", "git merge $B"),
    "picked without its record": (
        "git cherry-pick -n $B; git rm -rqf .imm/audit/b; git commit -C $B",
        INTO_BATCH,
    ),
    "picked and reverted": (f"{NEWS}; git cherry-pick $B; git revert HEAD", INTO_BATCH),
    "squashed": ("git merge --squash $B; git commit", INTO_BATCH),
    "squashed with the trailers": ("git merge --squash $B; git commit -C $B", INTO_BATCH),
    "merged": (f"{NEWS}; git merge $B", INTO_BATCH),
    "merged and reverted": (f"{NEWS}; git merge $B; git revert -m 1 HEAD", f"{INTO_BATCH} --no-ff"),
}
QUICK = ("picked", "picked onto its own parent", "squashed with the trailers")


def copy_and_join(project, on_main, join):
    a, b = project.git("rev-parse", "HEAD~2", "HEAD").split()
    shell(
        project, f"export GIT_EDITOR=true; A={a} B={b}; git checkout -qB main origin/main; {on_main}; {join}"
    )
    return [a, b]


@pytest.mark.parametrize("how", [how if how in QUICK else extended(how) for how in COPIES])
def test_a_landing_that_comes_back_through_main_is_no_fault_and_lands_once(clone, how):
    landings = copy_and_join(clone, *COPIES[how])
    report = verify_audit("work", "HEAD", cwd=clone.root)
    assert faults(clone) == []
    assert [link.commit for link in report.commits if link.verdict == "verified"] == landings
    assert landings_on_resume(clone) == landings


@pytest.mark.parametrize(
    ("forgery", "join"),
    [
        ("echo > x; git add x; git commit -C $B", INTO_BATCH),
        ("git checkout -q $B; echo changed > b.txt; git commit -aC $B", "true"),
        (
            f"{NEWS}; git cherry-pick -n $B; echo | tee -a .imm/audit/b/*/task*; git commit -aC $B",
            f"{INTO_BATCH} -s ours",
        ),
    ],
)
def test_a_landings_trailers_on_another_change_are_a_forgery(clone, forgery, join):
    copy_and_join(clone, forgery, join)
    assert "b had landed already" in faults(clone)[0]
    with pytest.raises(LineageBroken):
        landings_on_resume(clone)


def test_a_copy_from_an_abandoned_batch_does_not_hide_this_one(clone):
    other = '(cd .imm/audit/a; id=$(ls); mv $id old; sed -i.x "s/$id/old/" old/*)'
    trailers = "-m Old -m 'Immune-Brain-Batch: old\nLaneway-Task: a'"
    on_main = f"{NEWS}; git cherry-pick -n $A; {other}; git add -A; git commit {trailers}"
    landings = copy_and_join(clone, on_main, INTO_BATCH)
    assert (faults(clone), landings_on_resume(clone)) == ([], landings)


def test_a_revert_and_its_revert_are_named_and_no_faults(clone):
    clone.git("switch", "--quiet", "--create", BRANCH)
    clone.git("revert", "--no-edit", "HEAD~2")
    ran = clone.laneway("audit verify")
    assert ran.status == 0
    assert "it reverts the landing of a" in ran.stdout and "Landed and then reverted: a." in ran.stdout
    clone.git("revert", "--no-edit", "HEAD")
    report = verify_audit("work", cwd=clone.root)
    assert report.verified and not any(link.reverted for link in report.commits)
    assert report.commits[-1].detail == "it restores the landing of a"


def test_a_revert_follows_a_file_that_was_renamed_since(clone):
    shell(clone, "git mv b.txt c.txt; git commit -qm Rename; git revert HEAD^ || git rm -q c.txt")
    shell(clone, "GIT_EDITOR=true git revert --continue")
    assert faults(clone) == []


@pytest.mark.parametrize("b", ["git checkout HEAD b.txt", "echo changed > b.txt; git add b.txt"])
def test_deleting_a_record_is_no_revert_whatever_the_message_says(clone, b):
    shell(clone, f"git revert -n HEAD; {b}; git commit -q --no-edit")
    assert "deletes the audit record in .imm/audit/b/" in faults(clone)[0]


@pytest.mark.parametrize("path", ["b.txt", "a.txt", "new.txt"])
def test_a_proof_cannot_pass_an_edit_off_as_a_merge(clone, path):
    def node(revision):
        found = clone.call("git", "rev-parse", "-q", "--verify", f"{revision}:{path}").stdout.strip()
        return {"mode": 0o100644, "id": found} if found else None

    clone.write({path: "never checked"})
    amend(clone)
    merged = [{"path": path, "old": node("HEAD^"), "new": node("HEAD")}]
    edit_json(record_of(clone, "b", "terminal-proof.json"), merged=merged, shared=[path])
    amend(clone)
    assert faults(clone) == [f"it claims a merge in {path}, where there was nothing to merge"]


def test_merging_is_no_fault_in_either_direction_unless_it_drops_records(clone):
    clone.git("checkout", "--quiet", "-B", "main", "origin/main")
    clone.git("rm", "--quiet", "-r", ".imm")
    clone.commit({"theirs.txt": ""}, "imm(x): Theirs\n\nImmune-Brain-Batch: another")
    for ours, theirs, strategy in (
        (f"origin/{BRANCH}", "main", "ort"),
        ("main", f"origin/{BRANCH}", "ort"),
        ("main", f"origin/{BRANCH}", "ours"),
    ):
        clone.git("checkout", "--quiet", "--detach", ours)
        clone.git("-c", "merge.directoryRenames=false", "merge", "--no-edit", "--strategy", strategy, theirs)
        assert len(faults(clone)) == (strategy == "ours")
    verdicts = [link.verdict for link in verify_audit("work", "HEAD", cwd=clone.root).commits]
    assert verdicts.count("other_batch") == 1


def test_a_rebased_commit_and_an_agents_commit_are_faults(clone):
    clone.git("rebase", "--quiet", "--onto", "HEAD~2", "HEAD^")
    clone.git("-c", f"user.email={AGENT_EMAIL}", "commit", "--allow-empty", "--message", "Mine")
    rebased, agents = faults(clone)
    assert "which is not its parent" in rebased and "an agent's unchecked work" in agents


@pytest.mark.parametrize(
    ("rules", "fault"),
    [
        (floors(material={"paths": ["a.txt"]}), "it is material and has no review of this change"),
        (no_touch("a.txt"), "a.txt is outside its scope"),
    ],
)
def test_the_rules_are_those_of_the_base(clone, rules, fault):
    landing = clone.git("rev-parse", "HEAD~2")
    clone.commit(rules)
    assert faults(clone) == []
    clone.git("checkout", "--quiet", f"{landing}^")
    clone.commit(rules)
    base = clone.git("rev-parse", "HEAD")
    clone.git("cherry-pick", landing)
    edit_json(record_of(clone, "a", "terminal-proof.json"), parent=base, batch_base=base)
    amend(clone)
    assert faults(clone) == [fault]


def test_what_cannot_be_verified_is_never_a_pass(clone, origin):
    assert "nothing to verify" in verify_audit("work", "origin/main", cwd=clone.root).detail
    assert not verify_audit("other", "HEAD", cwd=clone.root).verified
    shallow = clone.folder / "shallow"
    clone.git("clone", "--quiet", "--depth=1", "--branch", BRANCH, origin.root.as_uri(), shallow)
    for slug, ref, cwd, next_step in (
        ("work", None, shallow, "git fetch --unshallow"),
        ("other", None, clone.root, "git fetch origin imm-batch/other"),
        ("work", "nowhere", clone.root, "Name a branch"),
    ):
        with pytest.raises(Refusal) as refused:
            verify_audit(slug, ref, cwd=cwd)
        assert next_step in refused.value.recovery_action
