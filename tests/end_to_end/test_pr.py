"""`laneway pr`, against a bare repository and the loopback GitHub."""

import pytest

from tests.support.forge import colleague_pushes, published
from tests.support.github import TOKEN
from tests.support.plans import command, version_2, write_intent
from tests.support.project import BRANCH

pytestmark = pytest.mark.preloaded
AUDIT = "imm-audit/work"


@pytest.fixture
def forge(project):
    with published(project) as forge:
        yield forge


@pytest.fixture
def landed(project, forge):
    project.configure(audit="branch")
    project.add("a")
    project.add("b", blocked_by=["a"])
    assert project.run().status == 0


def pr(project, *flags):
    return project.laneway("pr", "--json", *flags)


def follow_advice(project, refusal):
    """Run each command that a refusal names, as it is written."""
    for advice in " && ".join(refusal.json["recovery_action"].split("`")[1::2]).split(" && "):
        ran = project.call(*advice.split())
        assert ran.status == 0, f"{advice}\n{ran.stderr}"


@pytest.mark.extended
def test_one_pull_request_follows_the_branch_and_keeps_what_people_added(project, forge, landed):
    opened = pr(project, "--draft").json
    assert (opened["pull_request"], opened["pushed"], opened["warnings"]) == ("opened", [AUDIT, BRANCH], [])
    (pull,) = forge.pulls
    assert (pull["title"], pull["base"]["ref"], pull["draft"]) == ("Some work", "main", True)
    assert "| `b` |" in pull["body"] and str(project.folder) not in pull["body"]
    assert set(forge.git("branch", "--format=%(refname:short)").split()) == {"main", AUDIT, BRANCH}
    assert (pr(project).json["pull_request"], len(forge.writes)) == ("unchanged", 1)

    pull.update(title="My title", body=f"Read this first.\r\n\r\n{pull['body']}")
    project.laneway("drop", "b")
    assert (pr(project).ending, forge.head) == ((2, "invalid_request"), opened["head"])
    assert project.run().status == 0
    assert pr(project).json["pull_request"] == "updated"
    assert (len(forge.pulls), forge.head) == (1, project.git("rev-parse", BRANCH))
    assert pull["title"] == "My title" and pull["body"].startswith("Read this first.")
    assert "| `b` | skipped |" in pull["body"]

    pull.update(state="closed", merged_at="2026-01-01T10:00:00Z")
    forge.git("branch", "-D", BRANCH)
    assert (pr(project).json["pull_request"], forge.tip(BRANCH)) == ("merged", "")


@pytest.mark.extended
def test_a_push_that_was_only_fetched_is_not_overwritten(project, forge, landed):
    pr(project)
    theirs = colleague_pushes(project, BRANCH, {"note.txt": "mine\n"}, "Add \x1b[31ma note")
    project.git("fetch", "--quiet", "origin")
    project.laneway("drop", "b", "--run")
    for flags in ((), ("--overwrite", f"origin/{BRANCH}")):
        refused = pr(project, *flags)
        assert (refused.ending, forge.head) == ((3, "batch_head_lineage_broken"), theirs)
    assert f"{theirs[:12]} Add a note" in refused.stderr
    follow_advice(project, refused)
    assert forge.git("ls-tree", "--name-only", BRANCH).split() == ["README.md", "a.txt", "note.txt"]


@pytest.mark.extended
def test_a_push_that_was_taken_in_may_be_rebuilt(project, forge, landed):
    pr(project)
    theirs = colleague_pushes(project, BRANCH, {"note.txt": "mine\n"})
    project.git("fetch", "--quiet", "origin", f"{BRANCH}:{BRANCH}")
    assert "no run has checked" in pr(project).json["detail"]
    project.run()
    project.laneway("drop", "b", "--run")
    assert (pr(project).status, forge.git("show", f"{BRANCH}:note.txt")) == (0, "mine")
    assert forge.head != theirs

    colleague_pushes(project, BRANCH, {"more.txt": "mine\n"})
    follow_advice(project, pr(project))
    assert forge.head == project.git("rev-parse", BRANCH)

    forge.git("branch", "-f", BRANCH, f"{BRANCH}^")
    assert "took commits off" in pr(project).json["detail"]


@pytest.mark.extended
def test_a_push_between_the_look_and_the_push_is_not_overwritten(project, forge, landed):
    """The hook, which runs as it would for `git push`, is the colleague."""
    hook = project.root / ".git/hooks/pre-push"
    hook.write_text(f"#!/bin/sh\ngit --git-dir='{forge.remote}' branch -f {BRANCH} main\n")
    hook.chmod(0o755)
    assert (pr(project).ending, forge.tip(BRANCH), forge.pulls) == ((1, "io_error"), forge.tip("main"), [])


@pytest.mark.extended
def test_a_fresh_clone_carries_on_and_both_clones_keep_their_records(project, forge, landed):
    pr(project)
    first, second = project.root, project.folder / "second"
    project.git(
        "clone", "--quiet", "-c", "user.name=B", "-c", "user.email=b@example.com", forge.remote, second
    )
    project.root = second
    project.configure(audit="branch")
    project.add("c")
    assert (project.run().status, pr(project).json["pull_request"]) == (0, "updated")
    theirs, records = forge.head, forge.tip(AUDIT)
    project.root = first
    project.laneway("revise", "b", "--note", "Again.", "--run")
    assert pr(project).status == 3
    assert pr(project, "--overwrite", theirs).status == 0
    assert forge.git("merge-base", records, AUDIT) == records != forge.tip(AUDIT)
    assert project.git("for-each-ref", "--contains", theirs, "refs/laneway/work/")


@pytest.mark.extended
def test_another_forge_gets_the_push_and_the_text_is_printed(project, forge, landed):
    project.env = {name: value for name, value in project.env.items() if name not in forge.env}
    ran = project.laneway("pr")
    assert (ran.status, forge.tip(BRANCH), forge.requests) == (0, project.git("rev-parse", BRANCH), [])
    assert ran.stdout.startswith("Some work\n\n## Some work") and "laneway:" not in ran.stdout
    assert "laneway revise" in pr(project, "--feedback").json["recovery_action"]
    assert (
        pr(project, "--remote", "https://me:secret@example.invalid/x")
        .json["recovery_action"]
        .endswith("origin.")
    )


@pytest.mark.extended
def test_a_fork_is_pushed_to_and_origin_gets_the_pull_request(project, forge, landed):
    del project.env["GITHUB_REPOSITORY"]
    for remote, owner in (("origin", "octo"), ("fork", "maya")):
        url = f"https://github.example/{owner}/widgets.git"
        project.git("config", f"remote.{remote}.url", url)
        project.git("config", "--add", f"url.{forge.remote}.insteadOf", url)
    assert pr(project, "--remote", "fork").json["pull_request"] == "opened"
    assert forge.pulls[0]["head"]["label"] == f"maya:{BRANCH}"

    # One remote may fetch from one repository, and push to another.
    project.git("config", "remote.origin.pushurl", url)
    project.git("config", "remote.origin.url", "https://github.example/octo/widgets")
    project.git("config", f"url.{project.root}.insteadOf", "https://github.example/octo/widgets")
    project.git("config", "--unset", f"url.{forge.remote}.insteadOf", "octo")
    project.laneway("drop", "b", "--run")
    assert (pr(project).json["pull_request"], forge.head) == ("updated", project.git("rev-parse", BRANCH))


@pytest.mark.extended
def test_a_clone_of_a_fork_opens_the_pull_request_in_the_repository_that_it_follows(project, forge, landed):
    def opened_in():
        opened = pr(project).json
        assert (opened["pull_request"], forge.pulls[-1]["head"]["label"]) == ("opened", f"maya:{BRANCH}")
        assert pr(project).json["pull_request"] == "unchanged"
        into = forge.pulls.pop()["base"]["repo"]["full_name"]
        assert ("inside the fork" in "".join(opened["warnings"])) == (into == "maya/widgets")
        return into

    del project.env["GITHUB_REPOSITORY"]
    forge.parents["maya/widgets"] = "octo/widgets"
    project.git("remote", "set-url", "origin", url := "https://github.example/maya/widgets.git")
    project.git("config", f"url.{forge.remote}.insteadOf", url)
    project.git("remote", "add", "upstream", "https://github.example/unrelated/widgets.git")
    assert opened_in() == "maya/widgets"
    project.git("remote", "set-url", "upstream", "https://github.example/Octo/widgets.git")
    assert opened_in() == "octo/widgets"
    project.git("config", "remote.origin.gh-resolved", "base")
    assert opened_in() == "maya/widgets"
    project.git("config", "remote.origin.gh-resolved", "octo/widgets")
    assert opened_in() == "octo/widgets"

    # The fork's main is ahead of its parent's.
    project.git("update-ref", "refs/remotes/upstream/main", "main")
    project.commit({"mine.txt": "Only in the fork.\n"})
    project.git("push", "--quiet", "origin", "main")
    project.laneway("sync", "--run")
    assert "which main on GitHub lacks" in pr(project).json["warnings"][0]


RULESET = """\
#!/bin/sh
while read -r old new ref; do
  git cat-file -e "$old" && git cat-file -e "$new" && ! git merge-base --is-ancestor "$old" "$new" || continue
  echo "error: GH013: Repository rule violations found for $ref."
  echo "- Cannot force-push to this branch"
  exit 1
done 2>/dev/null
"""


@pytest.mark.extended
@pytest.mark.parametrize("rule", ["ruleset", "git's own"])
def test_a_remote_that_forbids_force_pushes_gets_advice_that_works(project, forge, landed, rule):
    if rule == "ruleset":
        project.write({"hooks/pre-receive": RULESET}, forge.remote)
        (forge.remote / "hooks/pre-receive").chmod(0o755)
    else:
        forge.git("config", "receive.denyNonFastForwards", "true")
    before = pr(project).json["head"]
    project.commit({"news.txt": "Main has moved on.\n"})
    project.laneway("sync", "--run")
    refused = pr(project)
    assert (refused.ending, forge.head) == ((1, "io_error"), before)
    assert "needs a force push" in refused.json["detail"] and "git pull" not in refused.stderr
    assert "imm-batch/*" in refused.json["recovery_action"]
    follow_advice(project, refused)
    forge.pulls[0]["state"] = "closed"
    assert (pr(project).json["pull_request"], forge.head) == ("opened", project.git("rev-parse", BRANCH))


@pytest.mark.extended
def test_a_failed_sweep_is_pushed_only_when_told_to_until_another_passes(project, forge):
    project.configure(audit="branch", final_checks=["test -f fix.txt"])
    project.add("a")
    assert project.run().ending == (3, "final_check_failed")
    refused = pr(project)
    assert refused.ending == (3, "final_check_failed") and "test -f fix.txt" in refused.json["detail"]
    assert "--allow-failed-sweep" in refused.json["recovery_action"]

    project.add("b")
    project.add("fix", blocked_by=["b"])
    assert project.run("--max-children", 1).ending == (4, "budget_reached")
    assert "none has passed since" in pr(project).json["detail"]
    assert (forge.tip(BRANCH), forge.tip(AUDIT), forge.pulls) == ("", "", [])
    assert "sweep failed" in pr(project, "--allow-failed-sweep").json["warnings"][0]
    assert forge.head == project.git("rev-parse", BRANCH) and "sweep failed" in forge.pulls[0]["body"]

    assert (project.run().status, pr(project).json["warnings"]) == (0, [])
    assert "sweep failed" not in forge.pulls[0]["body"]


@pytest.mark.extended
def test_only_the_issues_of_landed_tasks_close_with_the_merge(project, forge):
    parent = forge.initiative("work", title="Fixes #1 for @everyone")
    for name in "ab":
        forge.task(parent, name)
        write_intent(project.root, name, version_2(command("test", "-f", f"{name}.txt", timeout_ms=60_000)))
        project.script(name, f"echo {name} > {name}.txt")
    project.git("add", "--all")
    project.git("commit", "--quiet", "--message", "Add the intents")
    project.run("--carrier", "github", "--max-children", 1)
    forge.git("branch", "release", "main")
    warnings = pr(project).json["warnings"]
    body = forge.pulls[0]["body"]
    assert [line for line in body.splitlines() if line.startswith("Closes")] == ["Closes #2"]
    assert "Fixes `#1` for `@everyone`" in body and "not complete" in warnings[0]
    assert "only with a merge into main" in " ".join(pr(project, "--base", "release").json["warnings"])
    assert forge.pulls[0]["base"]["ref"] == "release"


@pytest.mark.extended
def test_each_error_of_github_has_its_next_step(project, forge, landed):
    for token in ("", "expired"):
        project.env["GH_ENTERPRISE_TOKEN"] = token
        assert "GH_ENTERPRISE_TOKEN" in pr(project).json["recovery_action"]
    assert forge.tip(BRANCH) == ""
    project.env["GH_ENTERPRISE_TOKEN"] = TOKEN
    failed = pr(project, "--base", "nowhere", "--verbose")
    assert "is pushed, but" in failed.json["detail"] and "base is invalid" in failed.json["detail"]
    assert "--base" in failed.json["recovery_action"] and TOKEN not in failed.stderr

    answer = forge.answer

    def lose_the_answer(request):
        reply = answer(request)
        return (None, b"", {}) if request.method == "POST" else reply

    forge.answer = lose_the_answer
    assert (pr(project).json["pull_request"], len(forge.pulls)) == ("opened", 1)
    forge.pulls[0]["state"] = "closed"
    assert "was closed" in pr(project).json["warnings"][0]
    project.commit({"local.txt": "Not pushed.\n"})
    project.laneway("sync", "--run")
    assert "which main on GitHub lacks" in pr(project).json["warnings"][0]


@pytest.mark.extended
def test_going_on_from_someone_elses_version_ends_in_a_push(project, forge, landed):
    pr(project)
    desk = project.folder / "desk"
    project.git("clone", "--quiet", "--branch", BRANCH, forge.remote, desk)
    project.git("reset", "--quiet", "--hard", "HEAD^", cwd=desk)
    identity = "-c", "user.name=Other", "-c", "user.email=other@example.com"
    project.git(*identity, "commit", "--amend", "--no-edit", cwd=desk)
    project.git("push", "--quiet", "--force", cwd=desk)
    for advice in pr(project).json["recovery_action"].split("`")[1:4:2]:
        ran = project.call(*advice.split())
    assert ran.status == 0 and "they land again: b." in ran.stderr
    assert pr(project).json["pull_request"] == "updated"


@pytest.mark.extended
def test_a_revision_of_what_was_merged_meanwhile_is_pushed_with_a_warning(project, forge, landed):
    pr(project)
    project.script("b", "echo more >> b.txt")
    project.laneway("revise", "b", "--note", "More.", "--run")
    forge.pulls[0].update(state="closed", merged_at="2026-01-01T10:00:00Z")
    assert "Part of it was merged" in pr(project).json["warnings"][0]
