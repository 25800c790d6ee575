import contextlib
import json
import shutil

import pytest

from coordinator.actions.auditing import verify_audit
from coordinator.refusal import Refusal
from lanes.git.repository import AGENT_EMAIL
from tests.support.preloaded import PreloadedProject
from tests.support.project import BRANCH, Project
from tests.support.reviewers import floors, no_touch


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A batch of `a`, a person's commit and `b`. Its plan is not committed."""
    with contextlib.closing(PreloadedProject(tmp_path_factory.mktemp("origin"))) as project:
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


def test_a_clone_verifies_origins_branch_and_names_a_persons_commit(clone, origin):
    ran = clone.laneway("audit verify")
    lines = [line[14:] for line in ran.stdout.splitlines()[:4]]
    assert lines == [
        "verified     imm(a): Write a.txt.",
        "             routine; checks passed: 1",
        "a person's   Add a file by hand",
        "verified     imm(b): Write b.txt.",
    ]
    assert ran.status == 0 and f"origin/{BRANCH} is verified." in ran.stdout
    assert str(origin.folder) not in clone.git("grep", "-h", "", "--", ".imm")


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
    tidied, reverted, twice = faults(clone)
    assert "audit record in .imm/audit/a/" in tidied and "audit record in .imm/audit/b/" in reverted
    assert twice == f"b had landed already, by {b[:12]}"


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
    for slug, ref, cwd, way_on in (
        ("work", None, shallow, "git fetch --unshallow"),
        ("other", None, clone.root, "git fetch origin imm-batch/other"),
        ("work", "nowhere", clone.root, "Name a branch"),
    ):
        with pytest.raises(Refusal) as refused:
            verify_audit(slug, ref, cwd=cwd)
        assert way_on in refused.value.recovery_action
