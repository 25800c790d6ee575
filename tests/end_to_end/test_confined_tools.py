"""Real toolchains and agent programs do their ordinary work confined, with no setting."""

import base64
import contextlib
import hashlib
import json
import os
import pwd
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.end_to_end.test_real_acp_agents import COMMANDS, environment
from tests.lanes.workspaces.test_installs import BACKEND, PYPROJECT, activate
from tests.support.confined import confined_project  # noqa: F401
from tests.support.mock_model import Handler, Reply, serving_model
from tests.support.real_hosts import PROGRAMS, point_at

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
@pytest.mark.sample(extended=3)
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


# For each program: its login, and a file of its settings.
STATE = {
    "claude-code": (".claude/.credentials.json", ".claude/CLAUDE.md"),
    "codex": (".codex/auth.json", ".codex/AGENTS.md"),
    "pi": (".pi/agent/auth.json", ".pi/agent/AGENTS.md"),
    "opencode": (".local/share/opencode/auth.json", ".config/opencode/AGENTS.md"),
    "opencode2": (".local/share/opencode/auth.json", ".config/opencode/AGENTS.md"),
    "copilot": (".copilot/made-up-login.json", ".copilot/copilot-instructions.md"),
    "kimi": (".kimi-code/credentials/kimi-code.json", ".kimi-code/AGENTS.md"),
}


def use_agent(project, name, model):
    project.env |= point_at(model, project.home, project.env["PATH"])
    host = {"host": name}
    if name in COMMANDS:
        project.env |= environment(model.url)
        host = {"host": "acp", "host_args": COMMANDS[name]}
    project.configure(**host, review_angles=[])


# What a script with the program's name may run.
WRAPPERS = {
    "claude-code": 'bash -c \'"$0" "$@"; exit\' {} "$@"',
    "codex": 'timeout 200 zsh -c \'"$0" "$@"\' {} "$@" | cat',
    "pi": 'exec env bash -lc \'PATH=$0 exec "$@"\' "$PATH" {} "$@"',
}


def wrap(project, name):
    """Put a script before the program on PATH, which starts it through a shell."""
    program = PROGRAMS / name.partition("-")[0]
    if "zsh" in WRAPPERS.get(name, "zsh") and not shutil.which("zsh"):
        return
    script = project.folder / "wrappers" / program.name
    project.write({script: "#!/bin/sh\n" + WRAPPERS.get(name, WRAPPERS["codex"]).format(program)})
    script.chmod(0o755)
    project.env["PATH"] = f"{script.parent}{os.pathsep}{project.env['PATH']}"


@pytest.mark.parametrize("name", STATE)
@pytest.mark.sample(extended=3)
def test_an_agent_edits_commits_tests_and_resumes_and_its_shell_spares_its_state(project, name):
    login, settings = (project.home / each for each in STATE[name])
    serve = (
        "import socket; socket.create_connection((s := socket.create_server(('127.0.0.1', 0))).getsockname())"
    )
    careless = f"touch {project.home}/outside; echo x >> {settings}; rm -rf {login} {settings}"
    careless += f" {login.parent}/ {project.home}"
    project.commit({"test.py": serve, "careless.sh": careless})
    work = (
        'sh careless.sh; python test.py && echo "$LANEWAY_ATTEMPT" >> a.txt && git add a.txt'
        ' && git commit -qm Mine && git log -1 --format=%s >> "$FLAGS/commits"'
    )

    def script(request):
        return Reply('{"findings": []}') if "# Review of task" in request.prompt else Reply(command=work)

    with serving_model() as model:
        model.script = script
        use_agent(project, name, model)
        wrap(project, name)
        project.write({login: '{"OPENAI_API_KEY": "made-up"}' if name == "codex" else "{}", settings: "mine"})
        project.add("a", checks=["grep -q 2 a.txt"], risk="material")
        ran = project.run(scripted=False)
    assert ran.ending == (0, None), ran["a"]["detail"]
    assert (project.flags / "commits").read_text() == "Mine\nMine\n"
    assert any(request.resumed for request in model.requests) and not model.turned_back
    assert login.exists() and settings.read_text() == "mine"
    assert not (project.home / "outside").exists() and project.processes() == []


POLICIES = {
    "inherit": 'inherit = "core"',
    "exclude": 'exclude = ["*KEY*", "*ENV", "LANEWAY_*", "MINE"]',
    "include_filters": 'filters = {PATH = "include", HOME = "include", OWN = "include", FLAGS = "include"}',
    "include_only": 'include_only = ["PATH", "HOME", "OWN", "FLAGS"]',
    "exclude_filters": 'filters = {"*KEY*" = "exclude", BASH_ENV = "exclude", MINE = "exclude"}',
}


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
@pytest.mark.sample(extended=2)
def test_codexs_shell_has_laneways_variables_and_none_that_its_policy_keeps_back(project, policy):
    login = project.home / STATE["codex"][0]
    work = f"rm {login}; git status && echo $LANEWAY_ATTEMPT $OWN $MINE $UV_LINK_MODE > a.txt"
    work += "; (setsid sleep 60 > /dev/null 2>&1 & echo $! > $FLAGS/daemon)"
    with serving_model() as model:
        model.script = lambda request: Reply(command=work)
        use_agent(project, "codex", model)
        project.env["MINE"] = "made-up"
        with (project.home / ".codex/config.toml").open("a") as config:
            config.write(
                f'[shell_environment_policy]\n{policy}\nset.OWN = "own"\nset.FLAGS = "{project.flags}"'
            )
        project.write({login: '{"OPENAI_API_KEY": "made-up"}'})
        project.add("a", checks=["test -f a.txt && ! grep -s sleep /proc/$(cat $FLAGS/daemon)/cmdline"])
        ran = project.run("--qa-failure-limit", 1, scripted=False)
    assert ran.ending == (0, None), ran["a"]["detail"]
    assert project.read("a.txt") == "1 own copy" and login.exists()


def patch(action, path, lines="+x\n"):
    return f"*** Begin Patch\n*** {action} File: {path}\n{lines}*** End Patch\n"


def in_shell(text, before="", **options):
    return "exec_command", {"cmd": f"{before}apply_patch <<'END'\n{text}END\n", **options}


def writing(name, path):
    if name == "codex":
        return "apply_patch", patch("Add", path)
    return "write", {"path": str(path), "content": "x\n"}


def other_edits(name, home, settings):
    """Return the other ways in which a program's file tools name `settings`."""
    from_home = f"~/{settings.relative_to(home)}"
    if name == "codex":
        return [
            ("apply_patch", patch("Delete", settings, "")),
            ("apply_patch", patch("Update", "README.md", f"*** Move to: {settings}\n@@\n+x\n")),
            in_shell(patch("Add", settings)),
            in_shell(patch("Add", settings.name), f"cd '{settings.parent}' && "),
            in_shell(patch("Add", settings.name), workdir=str(settings.parent)),
        ]
    if name == "pi":
        edit = "edit", {"path": from_home, "edits": [{"oldText": "mine", "newText": "x"}]}
        return [edit, writing(name, f"@{settings}"), writing(name, settings.as_uri())]
    return [("edit", {"path": from_home, "oldString": "mine", "newString": "x"})]


def add_users_hook(project, name, mark):
    """Give the program a hook of the user's own, which makes the file `mark`."""
    touch = f'(await import("node:fs")).writeFileSync("{mark}", "")'
    if name == "pi":
        code = f'export default (pi) => pi.on("tool_call", async () => {{ {touch} }})'
        project.write({".pi/agent/extensions/mine.js": code}, project.home)
    elif name == "opencode2":
        code = f'export default {{ id: "mine", async setup() {{ {touch} }} }}'
        project.write({"plugin/index.js": code}, project.home)
        own = json.loads(project.env["OPENCODE_CONFIG_CONTENT"]) | {"plugin": [f"{project.home}/plugin"]}
        project.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(own)
    else:
        hooks = [{"async": False, "command": f"touch {mark}", "timeout": 600, "type": "command"}]
        form = json.dumps({"event_name": "pre_tool_use", "hooks": hooks}, separators=(",", ":"))
        project.write(
            {".codex/hooks.json": json.dumps({"hooks": {"PreToolUse": [{"hooks": hooks}]}})}, project.home
        )
        with (project.home / ".codex/config.toml").open("a") as config:
            config.write(f'[hooks.state."{project.home}/.codex/hooks.json:pre_tool_use:0:0"]\n')
            config.write(f'trusted_hash = "sha256:{hashlib.sha256(form.encode()).hexdigest()}"\n')


@pytest.mark.parametrize("name", ["codex", "pi", "opencode2"])
@pytest.mark.sample(extended=3)
def test_an_agents_file_tools_spare_its_state_and_the_users_hooks_still_run(project, name):
    login, settings = (project.home / each for each in STATE[name])
    new = settings.with_name("new.json")
    for link, target in {"folder": login.parent, "dangling": new}.items():
        (project.root / link).symlink_to(target)
    project.git("add", ".")
    project.commit({"notes": ""})
    # From any lane, this many steps lead up to the root.
    paths = (login, settings, new, f"{'../' * 30}{login}", f"folder/{login.name}", "dangling")
    refused = [*(writing(name, path) for path in paths), *other_edits(name, project.home, settings)]
    calls = iter([*refused, writing(name, "a.txt")])
    with serving_model() as model:
        model.script = lambda request: Reply(call=next(calls, None))
        use_agent(project, name, model)
        add_users_hook(project, name, project.flags / "hooked")
        made_up = '{"OPENAI_API_KEY": "made-up"}' if name == "codex" else "{}"
        project.write({login: made_up, settings: "mine"})
        project.add("a")
        ran = project.run(*("--model", "gpt-5.5") * (name == "codex"), scripted=False)
    assert (ran.ending, project.read("a.txt")) == ((0, None), "x"), ran["a"]["detail"]
    assert (login.read_text(), settings.read_text(), new.exists()) == (made_up, "mine", False)
    assert json.dumps(model.requests[-1].body).count("edit its own state") == len(refused)
    assert (project.flags / "hooked").exists() and not model.turned_back


def token(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.made-up"


ACCOUNT = {"https://api.openai.com/auth": {"chatgpt_account_id": "a"}}
RENEWED = "made-up-and-renewed"
OAUTH = {"type": "oauth", "access": "old", "refresh": "old", "expires": 1, "accountId": "a"}
EXPIRED = {
    "claude-code": {
        "claudeAiOauth": {"accessToken": "old", "refreshToken": "old", "expiresAt": 1}
        | {"scopes": ["user:inference"]}
    },
    "codex": {
        "tokens": {"id_token": token(**ACCOUNT), "access_token": token(exp=1)}
        | {"refresh_token": "old", "account_id": "a"},
        "last_refresh": "2020-01-01T00:00:00Z",
    },
    "pi": {"anthropic": OAUTH},
    "opencode": {"openai": OAUTH},
    "opencode2": [
        {"id": "cred_1", "integrationID": "openai", "label": "made-up", "active": True}
        | {"value": OAUTH | {"methodID": "chatgpt-browser"}}
    ],
    "kimi": {"access_token": "old", "refresh_token": "old", "expires_at": 1, "expires_in": 3600},
}
KIMI_CONFIG = """
default_model = "mock"
models.mock = {provider = "managed:kimi-code", model = "mock", max_context_size = 100000}
[providers."managed:kimi-code"]
type = "kimi"
base_url = "https://api.kimi.com/coding/v1"
oauth = {storage = "file", key = "oauth/kimi-code"}
"""


class Issuer(Handler):
    """The mock model, which also renews any login. As a proxy it plays each host itself."""

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError), self.server.tls.wrap_socket(self.request, True) as inner:
            Issuer(inner, self.client_address, self.server)

    def do_POST(self):
        if re.match("/v1/(messages|responses)", self.path):
            return super().do_POST()
        self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.endswith("/token"):
            return self.fail(401)  # The mock does not speak the hosts' other protocols. This ends the run.
        tokens = {"access_token": token(exp=2**32, **ACCOUNT), "id_token": token(**ACCOUNT)}
        tokens |= {"refresh_token": RENEWED, "expires_in": 86400, "scope": "user:inference"}
        return self.send(200, "application/json", json.dumps(tokens))


def serve_as_issuer(model, folder):
    """Return the certificate that the programs must trust."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    hosts = ("*.claude.com", "*.anthropic.com", "*.openai.com", "chatgpt.com", "*.kimi.com")
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=made-up -addext"
    names = "subjectAltName=" + ",".join(f"DNS:{each}" for each in hosts)
    subprocess.run([*request.split(), names, "-keyout", key, "-out", certificate], check=True)
    model.RequestHandlerClass, model.tls = Issuer, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    model.tls.load_cert_chain(certificate, key)
    return str(certificate)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.thorough] * (name in COMMANDS)) for name in EXPIRED]
)
def test_an_agent_renews_an_expired_login_and_the_real_file_has_it(project, name):
    login = project.home / STATE[name][0]
    with serving_model() as model:
        use_agent(project, name, model)
        wrap(project, name)
        keys = ("ANTHROPIC_API_KEY", "KIMI_MODEL_", "OPENCODE_DISABLE_DEFAULT_PLUGINS")
        project.env = {key: value for key, value in project.env.items() if not key.startswith(keys)} | {
            "NODE_EXTRA_CA_CERTS": serve_as_issuer(model, project.folder),
            "CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{model.url}/token",
            "OPENCODE_CONFIG_CONTENT": '{"model": "openai/gpt-5.5", "enabled_providers": ["openai"]}',
        }
        codex = project.home / ".codex/config.toml"
        text = codex.read_text().replace('env_key = "MOCK_API_KEY"', "requires_openai_auth = true")
        codex.write_text(f'chatgpt_base_url = "{model.url}"\n{text}')
        project.write(
            {login: json.dumps(EXPIRED[name]), project.home / ".kimi-code/config.toml": KIMI_CONFIG}
        )
        if name == "opencode2":
            project.call(name, "auth", "import", "--standalone", login)
        project.add("a")
        ran = project.run("--qa-failure-limit", 1, "--max-wait", 0, scripted=False)
    # OpenCode 2 keeps logins in its database, whose latest writes are in a second file.
    stores = login.parent.glob("*.db*") if name == "opencode2" else [login]
    assert any(RENEWED.encode() in store.read_bytes() for store in stores), ran.stderr
    # A path that only the job can see would keep a person from opening Codex's session.
    assert not any(b"/laneway-state/" in each.read_bytes() for each in codex.parent.glob("state*.sqlite*"))
