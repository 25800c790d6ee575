from functools import partial
from types import SimpleNamespace

import pytest

from coordinator.github import client
from coordinator.github.issues import close_issue
from coordinator.github.repository_name import find_repository
from coordinator.input_faults import Faults
from coordinator.readers.task_intent import read_intent
from coordinator.refusal import Reason
from kernel.intent import Floor, Risk
from lanes.git.program import Git
from lanes.git.remotes import origin_urls
from tests.support.github import REPOSITORY, TOKEN, fake_github, markers
from tests.support.plans import read, refused, write, write_intent

NOW = 1_800_000_000


@pytest.fixture
def github(tmp_path):
    """Issue 1 is the initiative, 2 its task a, and 3 its task b, which waits for a."""
    with fake_github() as github:
        github.parent = github.initiative("demo", title="Better errors")
        github.task(github.parent, "b", blocked_by=[github.task(github.parent, "a")])
        for name in "abc":
            write_intent(tmp_path, name)
        yield github


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=pauses.append, time=lambda: NOW))
    return pauses


@pytest.fixture
def plan(tmp_path, github):
    return lambda slug="demo", **options: read(tmp_path, slug, carrier="github", env=github.env, **options)


@pytest.fixture
def refusal(plan):
    return lambda *args, **options: refused(Reason.PLAN_INVALID, plan, *args, **options)


def test_an_initiative_is_found_among_pages_of_other_issues(github, plan):
    github.issues[1]["state"] = "closed"
    github.issue(markers("initiative", "demo"), pull_request={"url": "…"})
    github.task(github.initiative("other"), "c")
    for _ in range(220):
        github.issue(None)
    found = plan()
    assert [(task.id, task.blocked_by, task.issue) for task in found.tasks] == [
        ("a", (), 2),
        ("b", ("a",), 3),
    ]
    assert (found.title, found.github_repository) == ("Better errors", REPOSITORY)
    assert found.sources == ("docs/plans/a.intent.json", "docs/plans/b.intent.json")
    assert len(github.requests) == 1 + 3 + 1 + 2
    assert {(each.method, each.headers["Authorization"]) for each in github.requests} == {
        ("GET", f"Bearer {TOKEN}")
    }


def test_a_local_file_comes_before_github(tmp_path, github, plan):
    write(tmp_path, "docs/initiatives/demo.md", "## S1: x\nTasks:\n- c")
    assert ([task.id for task in plan().tasks], github.requests) == (["c"], [])


def test_an_intent_hash_binds_the_file_with_or_without_its_floor(tmp_path, github, plan, refusal):
    floors = (Floor(Risk.MATERIAL, ("c.txt",)),)
    file = read_intent(tmp_path, "c", Faults(), "")
    issue = github.task(github.parent, "c", intent_hash=file.hash())
    assert len(plan(floors=floors).tasks) == 3
    issue["body"] = issue["body"].replace(file.hash(), file.hash(floors))
    assert len(plan(floors=floors).tasks) == 3
    write_intent(tmp_path, "c", goal="Something else.")
    assert refusal(floors=floors).detail.startswith(f"{REPOSITORY}#4: task 'c': intent-hash: the issue has")


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda g: g.initiative("demo"), "#4, octo/widgets#1 all claim to be this initiative"),
        (lambda g: g.relations.clear(), "#1: has no sub-issues"),
        (
            lambda g: g.issues[0].update(body=markers("initiative", "demo", repo_id=7)),
            "#1: repo-id: must be '4242'",
        ),
        (lambda g: g.relate(g.parent, "sub_issues", g.issue("By hand.")), "#4: must have the marker"),
        (lambda g: g.relate(g.parent, "sub_issues", {"id": 1, "number": 2}), "#2 is in another repository"),
        (
            lambda g: g.task(g.parent, "c", slice_id=None),
            "#4: must have the marker <!-- immune-brain:slice-id",
        ),
        (
            lambda g: g.task(g.parent, "c", slice_id="S-a"),
            "#4: the slice id 'S-a' is also used at octo/widgets#2",
        ),
        (lambda g: g.task(g.parent, "c", initiative_id="x"), "#4: initiative-id: must be 'demo', not 'x'"),
        (lambda g: g.task(g.parent, "a", slice_id="S9"), "#4: task 'a': id: 'a' is used twice"),
        (lambda g: g.task(g.initiative("other"), "a"), "#5: task-id: 'a' is also that of a sub-issue"),
        (
            lambda g: g.task(g.parent, "c", [{"id": 1, "number": 2}]),
            "#4: is blocked by an issue #2 that is no task",
        ),
        (lambda g: g.relate(g.issues[1], "dependencies/blocked_by", g.issues[2]), "cycle: a -> b -> a"),
        (
            lambda g: g.issues[2].update(body=g.issues[2]["body"] + "<!-- immune-brain:task-id=c -->"),
            "not 2 times",
        ),
    ],
)
def test_a_missing_or_repeated_identity_is_refused(github, refusal, change, fault):
    change(github)
    assert fault in refusal().detail


STRANGER = {"user": {"login": "stranger"}, "author_association": "NONE"}


@pytest.mark.parametrize("association", ["OWNER", "CONTRIBUTOR"], ids=["owner", "private member"])
def test_a_strangers_copy_of_the_issues_changes_nothing(github, plan, association):
    before = plan()
    for issue in list(github.issues):
        issue["author_association"] = association
        github.issue(issue["body"], **STRANGER)
        github.issue(issue["body"], **STRANGER | {"user": None, "sub_issues_summary": {"total": 0}})
    assert plan() == before


def test_a_private_members_own_copies_still_count(github, refusal):
    for issue in github.issues:
        issue.update(STRANGER)
    github.issue(github.issues[1]["body"], **STRANGER)
    assert "#4: task-id: 'a' is also that of a sub-issue" in refusal().detail
    github.task(github.initiative("demo", **STRANGER), "c")
    assert "all claim to be this initiative" in refusal().detail


@pytest.mark.parametrize("relation", ["sub_issues", "dependencies/blocked_by"])
def test_a_server_without_relations_is_not_blamed_on_the_token(github, refusal, relation):
    github.answer_next(404, {"message": "Not Found"}, ending=relation)
    action = refusal().recovery_action
    assert "3.19" in action and "TOKEN" not in action


def test_a_plan_is_still_read_when_the_api_version_has_ended(github, plan):
    before = plan()
    github.ended_versions.add(github.requests[0].headers["X-GitHub-Api-Version"])
    assert plan() == before
    close_issue(REPOSITORY, 2, "abc", github.env)
    assert github.issues[1]["state"] == "closed"


def test_an_unknown_initiative_gets_a_suggestion(refusal):
    assert refusal("demos").detail.endswith("is this initiative; did you mean 'demo'?")


@pytest.mark.parametrize(
    ("reply", "waits"),
    [
        ((429, {}, {"Retry-After": 7}), [7]),
        ((403, {}, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": NOW + 20}), [21]),
        ((403, {"message": "You have exceeded a secondary rate limit."}), [60]),
        ((502, b"<html>"), [1]),
        ((None,), [1]),
        ((204,), []),
    ],
)
def test_a_passing_fault_is_waited_out(github, plan, pauses, reply, waits):
    github.answer_next(*reply, ending="2/dependencies/blocked_by")
    assert ([task.blocked_by for task in plan().tasks], pauses) == ([(), ("a",)], waits)


@pytest.mark.parametrize(
    ("reply", "requests", "detail", "recovery"),
    [
        ((401, {"message": "Bad credentials"}), 1, "401: Bad credentials", "GH_ENTERPRISE_TOKEN"),
        (
            (403, {"message": "Resource not accessible"}, {"X-RateLimit-Remaining": 9}),
            1,
            "403: Resource",
            "GH_ENTERPRISE_TOKEN",
        ),
        ((404, b""), 1, "404: Not Found", "If it is private"),
        ((410, {"message": "Issues are disabled"}), 2, "410: Issues are disabled", "Turn on"),
        ((410, {"message": "This API version has ended"}), 2, "410: This API", "Upgrade Laneway"),
        (
            (403, {}, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": NOW + 1800}),
            1,
            "rate limit",
            "in 30 min",
        ),
        ((429, {}, {"Retry-After": 1}), 3, "rate limit", "in 1 min"),
        ((503, b"<html>"), 3, "503: Service Unavailable", "again"),
        ((None,), 3, "no answer from 127.0.0.1", "network"),
        ((200, b""), 1, "it is empty", "GITHUB_API_URL"),
        ((200, b"<html>Sign in"), 1, "Invalid JSON", "GITHUB_API_URL"),
    ],
)
def test_a_lasting_fault_is_refused_with_the_next_step(github, refusal, reply, requests, detail, recovery):
    github.answer_next(*reply, times=9)
    found = refusal()
    assert detail in found.detail and recovery in found.recovery_action
    assert len(github.requests) == requests


def test_a_renamed_repository_is_followed(github, plan):
    github.answer_next(301, {}, {"Location": f"{github.url}/repositories/4242"})
    assert len(plan().tasks) == 2
    assert github.requests[1].headers["Authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize(
    ("status", "header", "form"), [(200, "Link", '<{}>; rel="next"'), (302, "Location", "{}")]
)
def test_no_link_or_redirect_leads_to_another_server(github, refusal, status, header, form):
    with fake_github() as other:
        github.answer_next(status, [], {header: form.format(other.url)}, ending="/issues")
        assert "does not follow" in refusal().detail
        assert other.requests == []


def test_pages_that_never_end_are_given_up(github, refusal, monkeypatch):
    monkeypatch.setattr(client, "MAX_PAGES", 3)
    github.answer_next(200, [], {"Link": '<issues>; rel="next"'}, ending="/issues", times=9)
    assert "more than 3 pages" in refusal().detail


@pytest.mark.parametrize(
    ("tokens", "sent"),
    [
        ({"GH_ENTERPRISE_TOKEN": "a\n", "GITHUB_ENTERPRISE_TOKEN": "b"}, "Bearer a"),
        ({"GITHUB_ENTERPRISE_TOKEN": "b"}, "Bearer b"),
        ({}, None),
    ],
)
def test_an_enterprise_server_never_gets_the_token_for_github_com(github, plan, tokens, sent):
    github.env |= {"GH_TOKEN": "public", "GITHUB_TOKEN": "public", "GH_ENTERPRISE_TOKEN": ""} | tokens
    plan()
    assert github.requests[0].headers["Authorization"] == sent


def test_only_githubs_own_hosts_take_gh_token():
    own = ["api.github.com", "api.octo.ghe.com"]
    others = ["ghe.example", "notgithub.com", "api.github.com.example", "octoghe.com", "localhost"]
    assert [host for host in own + others if client.token_variables(host)[0] == "GH_TOKEN"] == own


def test_a_malformed_token_is_neither_sent_nor_shown(github, refusal):
    github.env["GH_ENTERPRISE_TOKEN"] = "secret\nsecret"
    assert "secret" not in refusal().detail and github.requests == []


@pytest.mark.parametrize("url", ["http://ghe.example/api/v3", "ghe.example", "https://", "https://a:b:c"])
def test_an_api_that_would_expose_the_token_gets_no_client(url):
    with pytest.raises(client.GitHubError, match="GITHUB_API_URL"), client.connect({"GITHUB_API_URL": url}):
        pass


@pytest.mark.parametrize(
    "url",
    [
        "https://github.com/octo/widgets.js",
        "https://me:secret@GitHub.com/octo/widgets.js.git/",
        "git@github.com:octo/widgets.js.git",
        "ssh://git@ssh.github.com:443/octo/widgets.js.git",
    ],
)
def test_the_repository_comes_from_origin(url):
    assert find_repository({}, lambda: [url]) == "octo/widgets.js"
    assert find_repository({"GITHUB_REPOSITORY": "a/b"}, lambda: [url]) == "a/b"


@pytest.mark.parametrize(
    ("url", "written", "meant"),
    [
        ("gh:widgets", "gh:", "https://github.com/octo/"),
        ("gh:octo/widgets", "gh:", "git@work:"),
        ("https://github.com/octo/widgets", "https://github.com/", "https://mirror.example/a/"),
        ("git@work:octo/widgets.git", "other:", "elsewhere:"),
        ("ssh://git@work/octo/widgets.git", "other:", "elsewhere:"),
    ],
)
def test_short_names_of_git_and_ssh_are_spelled_out(project, url, written, meant):
    project.git("remote", "add", "origin", url)
    project.git("config", f"url.{meant}.insteadOf", written)
    script = '#!/bin/sh\necho "user git"\n[ "$*" = "-G -- work" ] && echo hostname github.com\n'
    write(project.flags, "ssh", script).chmod(0o755)
    urls = partial(origin_urls, Git.at(project.root, project.env))
    assert find_repository({"PATH": str(project.flags)}, urls) == REPOSITORY


def test_in_a_clone_from_gh_repo_fork_the_plan_comes_from_upstream(project):
    project.git("remote", "add", "origin", "git@github.com:maya/widgets.git")
    project.git("remote", "add", "upstream", f"git@github.com:{REPOSITORY}.git")
    urls = partial(origin_urls, Git.at(project.root, project.env))
    assert find_repository({}, urls) == "maya/widgets"
    project.git("config", "remote.upstream.gh-resolved", "base")
    assert find_repository({}, urls) == REPOSITORY
    project.git("config", "remote.upstream.gh-resolved", "other/gadgets")
    assert find_repository({}, urls) == "other/gadgets"


@pytest.mark.parametrize(
    "url", ["", "git@alias:a/b", "/srv/a/b.git", "https://me:secret@ghe.example/a/b", "git@github.com:a/.."]
)
def test_an_origin_elsewhere_is_not_taken_for_github(tmp_path, url):
    with pytest.raises(client.GitHubError) as caught:
        find_repository({"PATH": str(tmp_path)}, lambda: [url])
    assert "GITHUB_REPOSITORY" in caught.value.recovery_action and "secret" not in str(caught.value)


def test_closing_an_issue_names_the_commit_once_and_leaves_the_plan_as_it_was(github, plan):
    before = plan()
    for _ in range(2):
        close_issue(REPOSITORY, 2, "abc123", github.env)
    issue = github.issues[1]
    assert (issue["state"], issue["state_reason"]) == ("closed", "completed")
    assert issue["said"] == ["Landed on the batch branch as abc123."]
    assert plan() == before


@pytest.mark.parametrize(
    ("status", "ending", "detail"), [(403, "", "#2 was not closed"), (502, "comments", "without a comment")]
)
def test_a_failure_to_close_says_how_far_it_got(github, status, ending, detail):
    github.answer_next(status, ending=ending)
    assert detail in refused(Reason.IO_ERROR, close_issue, REPOSITORY, 2, "abc", github.env).detail
    assert "said" not in github.issues[1]
