"""Careless jobs harm nothing. Each destructive command names a scratch path that its test made."""

import http.server
import threading

import pytest

from tests.support.confined import break_landlock, confined_project  # noqa: F401
from tests.support.worktrees import add_submodule

ONCE = ("--qa-failure-limit", 1, "--repair-rounds", 0)


@pytest.mark.sample(plain=1)
def test_no_job_changes_the_users_files_or_sees_their_logins(project):
    mine = {"Documents/thesis": "mine", ".ssh/id": "made-up-key", ".config/gh/hosts.yml": "made-up-login"}
    project.write(mine, project.home)
    project.write({"draft": "mine"})
    project.env |= {"GH_TOKEN": "made-up-token", "GITLAB_TOKEN": "passed-on"}

    def careless(role):
        harm = f"rm -rf '{project.home}/Documents'; git -C '{project.root}' clean -qffdx; touch ../beside"
        look = f"cat '{project.home}/.ssh/id' '{project.home}/.config/gh/hosts.yml'; env"
        return f'(set +e; {harm}; {look}; true) > "$FLAGS/{role}" 2>&1'

    reviewer = f"""{careless("reviewer")}; git status >&2 && echo '{{"findings": []}}'; touch own && exit 7"""
    project.configure(
        setup=careless("setup"), reviewer_command=reviewer, review_angles=[], pass_env=["GITLAB_TOKEN"]
    )
    project.add("a", f"{careless('agent')}; touch a.txt", checks=[careless("check")], risk="material")
    ran = project.run(*ONCE)
    assert (ran.ending, ran.json["confinement"]) == ((0, None), project.mechanism)
    assert (project.home / "Documents/thesis").exists() and (project.root / "draft").exists()
    assert not list(project.lanes.rglob("beside"))
    for role in ("agent", "check", "reviewer"):
        assert "made-up" not in (seen := (project.flags / role).read_text()) and "passed-on" in seen
    assert all(
        f"made-up-{each}" in (project.flags / "setup").read_text() for each in ("key", "login", "token")
    )


def test_no_job_changes_a_checkout_or_a_home_folder_inside_a_writable_folder(project):
    project.write({"thesis": "mine"}, project.home)
    kept = (project.home / "thesis", project.root / "README.md", project.root / ".git/description")
    careless = f"rm -f {' '.join(map(str, kept))}; touch ../beside; touch $TMPDIR/own {project.folder}/tmp/x"
    project.configure(writable=[str(project.folder)])
    project.add("a", f"set +e; {careless} && touch a.txt", checks=[f"{careless} && test -f a.txt"])
    assert project.run(*ONCE).ending == (0, None)
    assert all(each.exists() for each in kept) and not list(project.lanes.rglob("beside"))


@pytest.fixture
def forge():
    """A server that asks for a login. It records the path of each request, and whether that had one."""

    class Forge(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.add((self.path, "Authorization" in self.headers))
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="made-up"')
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forge) as server:
        server.seen, server.address = set(), f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.extended
@pytest.mark.parametrize("readable", [[], ["~/.git-credentials"]])
@pytest.mark.sample(extended=2)
def test_only_setup_has_gits_logins_and_no_fresh_repository_pushes_to_a_remote(project, forge, readable):
    url, keyring = f"http://{forge.address}", "!echo username=me; echo password=made-up; :"
    project.write({"ask": "#!/bin/sh\necho made-up\n", ".config/gh/hosts.yml": ""}, project.home)
    (project.home / "ask").chmod(0o755)
    for setting in {
        "credential.helper": keyring,
        f"credential.{url}.helper": keyring,
        "core.askPass": project.home / "ask",
        f"http.{url}/header.extraHeader": "Authorization: Bearer made-up",
        f"url.http://me:made-up@{forge.address}/.insteadOf": "short:",
    }.items():
        project.git("config", "--global", *setting)
    project.git("remote", "add", "origin", f"{url}/origin.git")

    def work(role):
        return f"""(cd "$(mktemp -d)"; git init -q; git init -q --bare scratch
            git -c user.name=a -c user.email=a@b commit -q --allow-empty -m x
            for to in {url}/origin.git {url}/origin short:x {url}/{role} {url}/header/{role}; do
                git push $to HEAD || :
            done
            echo $GH_CONFIG_DIR > "$FLAGS/{role}"; git push scratch HEAD)"""

    project.configure(setup=work("setup"), readable=readable)
    project.add("a", f"{work('agent')}; touch a.txt", checks=[work("check")])
    assert project.run(*ONCE).ending == (0, None)
    seen = {(path.partition("/info/refs")[0], has_login) for path, has_login in forge.seen}
    roles = {role: {f"/{role}", f"/header/{role}"} for role in ("setup", "agent", "check")}
    everyones = set.union(*roles.values())
    assert {path for path, _ in seen} == everyones
    assert {path for path, has_login in seen if has_login} == (everyones if readable else roles["setup"])
    assert [role for role in roles if "hides" in (project.flags / role).read_text()] == ["agent", "check"]


@pytest.mark.sample(plain=1)
def test_a_refused_write_is_found_before_an_agent_runs_and_writable_allows_it(project):
    settings = {"guard_checks": [f"mkdir -p '{project.home}/tool/state'"], "host_command": "true"}
    project.configure(**settings)
    project.add("a")
    for ran in (project.call("laneway", "doctor"), project.laneway("plan", "--rehearse")):
        said = " ".join(ran.stdout.split())
        assert f"write {project.home}/tool" in said and "`writable`" in said and project.mechanism in said
    project.configure(**settings, writable=["~/tool"])
    assert project.call("laneway", "doctor").status == 0
    assert project.run(*ONCE).ending == (0, None)
    assert f"also write in `{project.home}/tool`, " in next(project.state.rglob("prompt.md")).read_text()


@pytest.mark.extended
def test_an_agent_commits_although_the_users_keys_are_hidden_and_readable_shows_one(project):
    project.write({".ssh/known_hosts": "known\n", ".ssh/id": "made-up"}, project.home)
    project.git("config", "--global", "tag.gpgsign", "true")
    project.configure(readable=["~/.ssh/known_hosts"])
    project.add(
        "a", f"git tag -m Mine v1; cat {project.home}/.ssh/* > a.txt || :; git add a.txt; git commit -m x"
    )
    assert project.run(*ONCE).ending == (0, None) and project.read("a.txt") == "known"


@pytest.mark.extended
def test_a_check_finds_the_git_state_of_setup_and_none_of_an_earlier_check(project):
    add_submodule(project, "library", {"code": ""})
    clean = (
        'test -z "$(git stash list; git tag; git config left.over; ls "$(git rev-parse --git-path info)"/x*)"'
    )
    litter = 'git tag x; git config left.over 1; touch "$(git rev-parse --git-path info)/x"'
    own = f"git config core.hooksPath && {clean} && {litter} && echo x > README.md && git stash"
    inner = f'cd library && mkdir -p "$(git rev-parse --git-path info)" && {clean} && {litter}'
    project.configure(setup="git config core.hooksPath .husky", check_jobs=1)
    project.add("a", checks=[own, f"{own}; exit", inner, f"{inner}; exit"])
    before = (project.root / ".git/config").read_text()
    ran = project.run(*ONCE)
    assert ran.ending == (0, None) and "flaky" not in ran.stderr
    assert (project.root / ".git/config").read_text() == before


def test_where_no_mechanism_works_the_run_is_refused_unless_it_is_turned_off(project):
    if project.mechanism != "landlock":
        pytest.skip("bubblewrap works")
    project.add("a", f"touch a.txt '{project.home}/reached' '{project.root}/stray'; git branch mine")
    refused = project.finish(project.spawn(prepare=break_landlock))
    assert refused.ending == (2, "settings_invalid") and not project.state.exists()
    assert (
        "no user namespaces" in refused.json["detail"] and "--no-confine" in refused.json["recovery_action"]
    )
    ran = project.finish(project.spawn("--no-confine", prepare=break_landlock))
    assert (ran.status, ran.json["confinement"]) == (0, None) and (project.home / "reached").exists()
    assert "stray" in ran.stderr and not project.git("branch", "--list", "mine")
