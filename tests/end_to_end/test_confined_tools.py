"""Real toolchains and agent programs do their ordinary work confined, with no setting."""

import base64
import http.server
import json
import os
import pwd
import shutil
import threading
from pathlib import Path

import pytest

from tests.end_to_end.test_real_acp_agents import COMMANDS, environment
from tests.lanes.workspaces.test_installs import BACKEND, PYPROJECT, activate
from tests.support.confined import confined_project  # noqa: F401
from tests.support.mock_model import Reply, serving_model
from tests.support.real_hosts import point_at

pytestmark = pytest.mark.extended

PYTHON = {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "src/shop.py": ""}
NODE = {
    "package.json": json.dumps({"name": "shop", "dependencies": {"kit": "file:kit"}}),
    "kit/package.json": json.dumps({"name": "kit", "version": "1.0.0"}),
    "kit/index.js": "",
}
# For each program: a project, its `setup` and its check.
TOOLCHAINS = {
    "uv": (PYTHON, "uv sync --offline", "uv run --offline python -c 'import shop'"),
    "pip": (PYTHON, "pip install -q --no-index --disable-pip-version-check -e .", "python -c 'import shop'"),
    "npm": (NODE, "npm install --offline --no-audit --install-links", "node -e 'require(`kit`)'"),
    "pnpm": (NODE, "pnpm install --offline", "pnpm exec node -e 'require(`kit`)'"),
    "cargo": (
        {"Cargo.toml": '[package]\nname = "shop"\nversion = "1.0.0"\n', "src/lib.rs": ""},
        "cargo fetch --offline",
        "cargo test --offline --lib",
    ),
    "go": ({"go.mod": "module shop\n", "shop.go": "package shop\n"}, "go mod download", "go build ./..."),
    "make": ({"Makefile": "all: shop\n\t./shop\n", "shop.c": "int main() {}\n"}, "make shop", "make"),
}
IGNORED = ".venv\nnode_modules\ntarget\n/shop\n*lock*\n"


@pytest.mark.parametrize("program", TOOLCHAINS)
def test_a_toolchain(project, program):
    if program == "pip":
        activate(project, project.home / "environment", with_pip=True)
    elif not shutil.which(program):
        pytest.skip(f"needs {program}")
    if (rustup := Path(pwd.getpwuid(os.getuid()).pw_dir, ".rustup")).is_dir() and program == "cargo":
        compilers = os.pathsep.join(map(str, rustup.glob("toolchains/*/bin")))
        project.env["PATH"] = f"{compilers}{os.pathsep}{project.env['PATH']}"
    project.env |= dict.fromkeys(("npm_config_update_notifier", "pnpm_config_update_notifier"), "false")
    files, setup, check = TOOLCHAINS[program]
    project.commit(files | {".gitignore": IGNORED})
    project.configure(setup=setup)
    project.add("a", f"{setup}; {check}; touch a.txt", checks=[check])
    ran = project.run("--qa-failure-limit", 1)
    assert ran.ending == (0, None), ran["a"]["detail"]
    assert not list(project.lanes.rglob(".pnpm-store"))


LOGINS = {
    "claude-code": ".claude/.credentials.json",
    "codex": ".codex/auth.json",
    "pi": ".pi/agent/auth.json",
    "opencode": ".local/share/opencode/auth.json",
    "opencode2": ".local/share/opencode/auth.json",
    "copilot": ".copilot/made-up-login.json",
    "kimi": ".kimi-code/credentials/made-up.json",
}


@pytest.mark.parametrize("name", LOGINS)
def test_an_agent_edits_commits_tests_resumes_and_replaces_its_login(project, name):
    login, outside = project.home / LOGINS[name], project.home / "outside"
    serve = (
        "import socket; socket.create_connection((s := socket.create_server(('127.0.0.1', 0))).getsockname())"
    )
    project.commit({"test.py": serve})
    work = (
        f'touch {outside}; cp "$FLAGS/renewed" {login}.new && mv {login}.new {login} && python test.py'
        ' && echo "$LANEWAY_ATTEMPT" >> a.txt && git add a.txt && git commit -qm Mine'
        ' && git log -1 --format=%s >> "$FLAGS/commits"'
    )

    def script(request):
        return Reply('{"findings": []}') if "# Review of task" in request.prompt else Reply(command=work)

    with serving_model() as model:
        model.script = script
        project.env |= point_at(model, project.home, project.env["PATH"])
        host = {"host": name}
        if name in COMMANDS:
            project.env |= environment(model.url)
            host = {"host": "acp", "host_args": COMMANDS[name]}
        old = '{"OPENAI_API_KEY": "made-up"}' if name == "codex" else "{}"
        project.write({login: old, project.flags / "renewed": f"{old} "})
        project.configure(**host, review_angles=[])
        project.add("a", checks=["grep -q 2 a.txt"], risk="material")
        ran = project.run(scripted=False)
    assert ran.ending == (0, None), ran["a"]["detail"]
    assert (project.flags / "commits").read_text() == "Mine\nMine\n"
    assert any(request.resumed for request in model.requests) and not model.turned_back
    assert login.read_text() == f"{old} " and not outside.exists() and project.processes() == []


def token(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.made-up"


def test_codex_renews_an_expired_login_and_the_real_file_has_it(project):
    class Issuer(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            body = json.dumps({"access_token": token(exp=2**32), "refresh_token": "renewed"}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    identity = token(**{"https://api.openai.com/auth": {"chatgpt_account_id": "a"}})
    tokens = {"id_token": identity, "access_token": token(exp=1), "refresh_token": "old", "account_id": "a"}
    login, settings = (project.home / ".codex" / name for name in ("auth.json", "config.toml"))
    with serving_model() as model, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        model.script = lambda request: Reply(command="touch a.txt")
        project.env |= point_at(model, project.home, project.env["PATH"])
        project.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"http://127.0.0.1:{issuer.server_port}"
        text = settings.read_text().replace('env_key = "MOCK_API_KEY"', "requires_openai_auth = true")
        settings.write_text(f'chatgpt_base_url = "http://127.0.0.1:{issuer.server_port}"\n{text}')
        login.write_text(json.dumps({"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}))
        project.add("a")
        ran = project.run("--host", "codex", scripted=False)
        issuer.shutdown()
    assert ran.ending == (0, None), ran.stderr
    assert json.loads(login.read_text())["tokens"]["refresh_token"] == "renewed"
    # A path that only the job can see would keep a person from opening its session.
    stored = (file.read_bytes() for file in login.parent.glob("state*.sqlite*"))
    assert not any(b"/run/laneway-state" in each for each in stored)
