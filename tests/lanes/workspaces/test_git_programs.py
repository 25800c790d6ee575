"""A git that has escaped a job's settings sends no login over HTTP, and every other git works as before."""

import base64
import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from lanes.processes.confinement.mechanisms import confined
from lanes.processes.confinement.rules import Access, Mechanism
from lanes.workspaces import confining
from tests.lanes.workspaces.test_confining import ANSWER, SCRIPT, jobs_of
from tests.support.confined import confined_project  # noqa: F401

LOGIN = f"Basic {base64.b64encode(b'me:made-up').decode()}"
HEADER = ("http.extraHeader", f"Authorization: {LOGIN}")
QUIET = "GIT_CONFIG_NOSYSTEM=1 GIT_TERMINAL_PROMPT=0"
ESCAPED = f"env -i HOME=$HOME {QUIET} PATH=/usr/bin:/bin"
WITH_PATH = f'env -i HOME=$HOME {QUIET} PATH="$PATH"'
OTHER_GITS = Path(__file__).parents[3] / ".tools/git"
# For each kind of login: the arguments of `git config`, and the URL to push to.
LOGINS = {
    "header": (("--global", *HEADER), "http://{}/r.git"),
    "the repository's header": (("--local", *HEADER), "http://{}/r.git"),
    "rewritten URL": (("--global", "url.http://me:made-up@{}/.insteadOf", "short:"), "short:r.git"),
    "remote's URL": (("--local", "remote.origin.url", "http://me:made-up@{}/r.git"), "origin"),
    "general program": (("--global", "credential.helper", f"!{ANSWER}; :"), "http://{}/r.git"),
}


@pytest.fixture
def forge(project):
    """Serves `r.git`. Anyone may fetch, and a push needs the login."""
    project.git("clone", "-q", "--bare", project.root, bare := project.folder / "forge/r.git")

    class Forge(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path, _, query = self.path.partition("?")
            server.logins += (has_login := self.headers["Authorization"] == LOGIN)
            if "upload-pack" not in self.path and not has_login:
                self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="forge"\r\n\r\n')
                return
            request = {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
            request |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "REMOTE_USER": "me"}
            env = project.env | request | {"GIT_PROJECT_ROOT": str(bare.parent), "GIT_HTTP_EXPORT_ALL": "1"}
            answer = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forge) as server:
        server.logins, server.address = 0, f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.address}/r.git"
        server.pushed = lambda: project.git("tag", cwd=bare).split()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def run(project, confinement, script):
    argv, env = (
        confined(confinement, ["sh", "-c", f"exec 2>&1; {script}"]),
        confinement.environment(project.env),
    )
    return subprocess.run(argv, env=env, cwd=project.env["TMPDIR"], stdout=subprocess.PIPE, text=True).stdout


def push(project, url, tag, start=ESCAPED):
    return f"{start} git -C '{project.root}' push {url} HEAD:refs/tags/{tag}"


def hidden_transports(confinement):
    hidden = (path for path, access in confinement.rules.items() if access is Access.NONE)
    return [path for path in hidden if path.name.startswith("git-remote-")]


@pytest.mark.sample(plain=4)
@pytest.mark.parametrize("kind", LOGINS)
def test_a_login_that_cannot_be_hidden_does_not_push(project, forge, kind):
    setting, url = LOGINS[kind]
    project.git("config", *(word.format(forge.address) for word in setting))
    jobs, url = jobs_of(project), url.format(forge.address)
    run(project, jobs.setup, push(project, url, "setup"))
    run(project, jobs.others, f"{push(project, url, 'escaped')}; {push(project, url, 'path', WITH_PATH)}")
    assert forge.pushed() == ["setup"]


def test_the_cache_of_logins_does_not_push_even_if_it_starts_during_the_job(project, forge):
    daemon = f"git credential-cache --socket {project.env['TMPDIR']}/cache/socket"
    project.git("config", "--local", "credential.helper", daemon.removeprefix("git credential-"))
    jobs = jobs_of(project)
    store = (
        f"printf 'url=http://me:made-up@{forge.address}\\n' | {daemon} --timeout 60 store > /dev/null 2>&1"
    )
    for name in ("setup", "others"):
        run(project, getattr(jobs, name), f"{store}; {push(project, forge.url, name)}; {daemon} exit")
    assert forge.pushed() == ["setup"]


def test_nor_is_an_ssh_agent_reached_that_the_configuration_names(project):
    connect = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1].partition('=')[2])"
    ssh, path = shutil.copy("/usr/bin/env", project.folder / "env"), project.folder / "agent"
    command = f'{ssh} {sys.executable} -c "{connect}; print(1)" -oIdentityAgent={path}'
    project.git("config", "--global", "core.sshCommand", command)
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(path))
        agent.listen()
        jobs = jobs_of(project)
        assert [run(project, job, command) == "1\n" for job in (jobs.setup, jobs.others)] == [True, False]


def test_a_configuration_that_the_user_changes_during_a_job_does_not_push(project, forge):
    project.git("config", "--global", *HEADER)
    others, pipes = jobs_of(project).others, dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    argv = confined(others, ["sh", "-c", f"echo started; read changed; {push(project, forge.url, 'x')} 2>&1"])
    with subprocess.Popen(argv, env=others.environment(project.env), text=True, **pipes) as job:
        assert job.stdout.readline() == "started\n"
        project.git("config", "--global", "user.name", "Me")
        assert job.communicate("\n")[0] and job.returncode
    assert not forge.logins


@pytest.mark.parametrize("version", ["", pytest.param("oldest", marks=pytest.mark.extended), "newest"])
@pytest.mark.sample(plain=1)
def test_git_still_fetches_with_the_jobs_path_or_its_variables_and_works_locally_without(
    project, forge, version
):
    if version:  # These find their libraries from their own place.
        if not (programs := OTHER_GITS / version / "bin").exists():
            pytest.skip("needs the other versions of git that CI installs")
        project.env["PATH"] = f"{programs}{os.pathsep}{project.env['PATH']}"
    project.git("config", "--global", *HEADER)
    git = shutil.which("git", path=project.env["PATH"])
    script = f"git clone -q {forge.url} a && {WITH_PATH} git clone -q {forge.url} b"
    script += f" && {git} clone -q {forge.url} c && {ESCAPED} git clone -q c d && echo cloned"
    others = jobs_of(project).others
    assert run(project, others, script) == "cloned\n"
    # The last is how a hook would start it, with the copies on PATH.
    for path in ("/bin", '"$PATH"', '"$GIT_EXEC_PATH"'):
        for program in (git, "/usr/bin/git"):
            script = f"{ESCAPED} PATH={path} {program} -C '{project.root}' ls-remote {forge.url} || echo no"
            assert run(project, others, script).endswith("no\n")
    assert not forge.logins


def test_a_transport_is_not_reached_through_a_hard_link(project, forge):
    real, own = Path(project.git("--exec-path")), project.home / "prefix/it's here/git-core"
    own.mkdir(parents=True)
    shutil.copy(real / "git-remote-http", own)
    (own / "git-http-backend").symlink_to(real / "git-http-backend")  # For the forge.
    for name in ("https", "ftp", "ftps"):  # As `make install` leaves them.
        (own / f"git-remote-{name}").hardlink_to(own / "git-remote-http")
    project.git("config", *HEADER)
    project.env["GIT_EXEC_PATH"] = str(own)
    escaped = push(project, forge.url, "x", f'{ESCAPED} GIT_EXEC_PATH="{own}"')
    printed = run(project, jobs_of(project).others, f"{escaped}; git ls-remote {forge.url}")
    assert "\tHEAD\n" in printed and not forge.logins


@pytest.mark.parametrize(
    "setting", [("http.extraHeader", "X-Api-Key: made-up"), ("http.cookieFile", "~/jar")]
)
def test_other_headers_and_cookies_are_logins_too(project, setting):
    project.git("config", "--global", *setting)
    others = jobs_of(project).others
    assert run(project, others, f"git config {setting[0]}") == "\n" and hidden_transports(others)


def test_a_command_can_give_git_a_login_of_its_own(project, forge):
    project.git("config", "--global", "credential.helper", "!false")
    own = f"git -c 'credential.helper=!{ANSWER}; :' -C '{project.root}' push {forge.url} HEAD:refs/tags/own"
    run(project, jobs_of(project).others, own)
    assert forge.pushed() == ["own"]


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("git-lfs", path="/usr/bin"), reason="needs Git LFS")
def test_git_lfs_sends_no_login_and_still_filters(project, forge):
    project.git("config", "--global", *HEADER)
    project.git("config", "--global", "lfs.url", f"{forge.url}/info/lfs")
    jobs, locks = jobs_of(project), "git lfs locks"
    script = "git init -q new; cd new; git lfs install --local; git lfs track '*.bin'; echo big > a.bin"
    script += f"; git add a.bin; git-lfs ls-files -n; {locks}; {WITH_PATH} {locks}; {ESCAPED} {locks}"
    assert "\na.bin\n" in run(project, jobs.others, script) and not forge.logins
    run(project, jobs.setup, f"cd new; {ESCAPED} {locks}")
    assert forge.logins


@pytest.mark.parametrize("readable", [("~/.git-credentials",), ("/usr/lib", "/usr/libexec")])
def test_readable_gives_the_transport_back(project, forge, readable):
    project.git("config", *HEADER)
    run(project, jobs_of(project, readable=readable).others, push(project, forge.url, "x"))
    assert forge.pushed() == ["x"]


def test_nothing_is_copied_for_logins_that_are_hidden_already(project):
    files = {"bin/git-credential-keyring": SCRIPT, ".config/gh/hosts.yml": "", "store": ""}
    project.write(files, project.home)
    (project.home / "bin/git-credential-keyring").chmod(0o700)
    project.env["PATH"] = f"{project.home}/bin{os.pathsep}{project.env['PATH']}"
    for helper in ("", "store", "store --file ~/store", "keyring", "!/usr/bin/gh auth git-credential"):
        project.git("config", "--global", "--add", "credential.helper", helper)
    project.git("config", "--global", "http.proxy", "http://me:made-up@proxy.example")
    project.git("config", "--global", "http.extraHeader", "X-Team: monkeys")
    project.git("config", "--global", "core.sshCommand", "ssh -v")
    others = jobs_of(project).others
    assert not hidden_transports(others) and "GIT_EXEC_PATH" not in others.variables


def test_seatbelt_hides_the_transport_and_the_helper_of_each_git(project, monkeypatch):
    monkeypatch.setattr(confining, "find_mechanism", lambda *_: Mechanism("seatbelt", "sandbox-exec"))
    programs = [project.home / f"{name}/libexec/git-core" for name in ("brew", "apple")]
    for folder in programs:
        git = f'#!/bin/sh\n[ "$1" = --exec-path ] && echo {folder} || exec {shutil.which("git")} "$@"\n'
        files = {"git": git, "git-remote-http": "", "git-credential-osxkeychain": ""}
        project.write(files, folder)
        for name in files:
            (folder / name).chmod(0o700)
        project.env["PATH"] = f"{folder}{os.pathsep}{project.env['PATH']}"
    project.git("config", "--global", "credential.helper", "osxkeychain")
    project.git("config", "--global", *HEADER)
    _, _, profile, *rest = confined(jobs_of(project).others, ["make"])
    names = {path: name for name, _, path in (word.removeprefix("-D").partition("=") for word in rest)}
    for path in (folder / name for folder in programs for name in list(files)[1:]):
        assert f'(deny file-read-data (subpath (param "{names[str(path)]}")))' in profile.splitlines()
