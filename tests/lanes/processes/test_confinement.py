"""The three translators of a confinement. Those of Linux run for real, also without root's privileges."""

import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from lanes.hosts.own_state import with_own_state
from lanes.processes.confinement.landlock import can_scope_signals
from lanes.processes.confinement.mechanisms import confined, find_mechanism
from lanes.processes.confinement.rules import Access, Confinement, Mechanism
from lanes.processes.sandbox import minimal_environment, sandboxed, why_no_sandbox
from tests.support.confined import MECHANISMS, choose

BUBBLEWRAP = Mechanism("bubblewrap", "bwrap")


@pytest.fixture(params=MECHANISMS)
def nothing_writable(request, tmp_path):
    return Confinement(choose(request.param, dict(os.environ), tmp_path))


def run(confinement, script, cwd, prefix=(), **env):
    argv = [*prefix, *confined(confinement, ["sh", "-c", script])]
    env = confinement.environment({"PATH": os.defpath, **env})
    return subprocess.run(argv, cwd=cwd, env=env, input="", capture_output=True, text=True)


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("mine")


def test_a_job_writes_and_reads_only_what_its_rules_allow(nothing_writable, tmp_path):
    make(tmp_path, "lane/a/file", "notes/file", "keys/secret", "keys/hosts", "token")
    (tmp_path / "link").symlink_to("keys")
    confinement = (
        nothing_writable.allowing(Access.WRITE, [tmp_path / "lane", tmp_path / "absent"])
        .allowing(Access.NONE, [tmp_path / "keys", tmp_path / "token", tmp_path / "no-token"])
        .allowing(Access.READ, [tmp_path / "keys/hosts"])
    )
    allowed = "mkdir lane/b; ln lane/a/file lane/b; cat notes/file keys/hosts; rm -r lane/a; echo >/dev/null"
    assert run(confinement, f"set -e; {allowed}", tmp_path).stdout == "minemine"
    for refused in (
        *("echo x > notes/file", "rm notes/file", "mv notes lane", "mkdir new", "touch keys/new"),
        *("ln notes/file lane/hard", "ln -s ../notes lane/soft; echo x > lane/soft/file"),
        *("grep mine keys/secret", "grep mine link/secret", "grep mine token"),
    ):
        assert run(confinement, refused, tmp_path).returncode, refused
    assert (tmp_path / "notes/file").read_text() == "mine"


def test_what_is_protected_inside_a_writable_folder_stays(nothing_writable, tmp_path):
    kept = ("work/repo/.git/HEAD", "work/lanes/other/file", "home/thesis", "keys/secret")
    make(tmp_path, *kept, "work/lanes/own/file", "work/beside/file", "home/.cache/file")
    (tmp_path / "link").symlink_to("work/repo")
    rules = dict.fromkeys((".", "work/lanes/own", "home/.cache"), Access.WRITE)
    rules |= dict.fromkeys(("work/repo", "work/lanes", "home"), Access.READ) | {"keys": Access.NONE}
    confinement = replace(nothing_writable, rules={tmp_path / name: each for name, each in rules.items()})
    allowed = "for folder in work/lanes/own work/beside home/.cache; do mv $folder/file $folder/new; done"
    assert run(confinement, f"set -e; {allowed}", tmp_path).returncode == 0
    careless = f"cat keys/secret; echo x | tee {' '.join(kept)} link/new; rm -rf work/repo work/lanes home"
    assert run(confinement, careless, tmp_path).stdout == "x\n"
    assert [(tmp_path / name).read_text() for name in kept] == ["mine"] * 4
    assert not (tmp_path / "link/new").exists()


def test_a_job_ends_its_own_processes_and_no_other(nothing_writable, tmp_path):
    if not nothing_writable.mechanism.scopes_signals:
        pytest.skip("needs Linux 6.12")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as users:
        script = f"kill -9 {users.pid} || echo refused; sleep 300 & kill -9 $!; wait $!; echo $?"
        assert run(nothing_writable, script, tmp_path).stdout == "refused\n137\n"
    assert users.returncode == 0


def test_an_agents_command_ends_what_an_earlier_one_started(nothing_writable, tmp_path):
    make(tmp_path, "home/.codex/auth.json")
    env = {"HOME": str(tmp_path / "home")}
    confinement = with_own_state(nothing_writable, ["codex"], env)
    script = """id=$(bash -c 'sleep 300 >/dev/null 2>&1 & echo $!'); bash -c "kill -9 $id && echo ended" """
    assert run(confinement, agent(script), tmp_path, **env).stdout == "ended\n"


def test_a_job_starts_as_it_would_unconfined(nothing_writable, tmp_path):
    env = {"PATH": os.defpath, "odd-name": "kept"}
    printed = subprocess.run(confined(nothing_writable, ["env"]), env=env, capture_output=True, text=True)
    assert {line.partition("=")[0] for line in printed.stdout.splitlines()} - {"PWD"} == set(env)
    assert run(nothing_writable, "yes | head -1", tmp_path).stderr == ""  # SIGPIPE is not ignored.
    assert subprocess.run(confined(nothing_writable, ["no-such-program"])).returncode == 127


@pytest.mark.skipif(os.getuid() != 0, reason="all the other tests run without privileges here")
def test_it_needs_no_privileges(nothing_writable, tmp_path):
    if not shutil.which("setpriv"):
        pytest.skip("needs setpriv")
    make(tmp_path, "lane/file", "file")
    powerless = ("setpriv", "--securebits=+noroot,+noroot_locked", "--inh-caps=-all", "--bounding-set=-all")
    confinement = nothing_writable.allowing(Access.WRITE, [tmp_path / "lane"])
    if confinement.mechanism.name == "bubblewrap":  # It takes the user id 0 for a privileged one.
        powerless = ("unshare", "--map-user=1000", "--map-group=1000")
    ran = run(confinement, "grep CapEff /proc/self/status; rm lane/file file", tmp_path, powerless)
    assert ran.stdout.split() == ["CapEff:", "0" * 16], ran.stderr
    assert not (tmp_path / "lane/file").exists() and (tmp_path / "file").exists()


def test_an_agent_renews_its_login_by_a_rename_and_the_real_file_has_it(nothing_writable, tmp_path):
    make(tmp_path, "home/.codex/auth.json", "home/.claude/.credentials.json")
    home = str(tmp_path / "home")
    confinement = with_own_state(nothing_writable, ["/opt/bin/codex exec"], {"HOME": home})
    run(
        confinement,
        "for file in .codex/auth.json .claude/.c*; do echo new >$file~; mv $file~ $file; done",
        home,
    )
    assert Path(home, ".codex/auth.json").read_text() == "new\n"
    assert Path(home, ".claude/.credentials.json").read_text() == "mine"


def test_bubblewrap_keeps_settings_and_hooks_from_the_program_and_the_login_from_a_wide_delete(tmp_path):
    own = [f"home/.claude/{name}" for name in (".credentials.json", "settings.json", "projects/chat")]
    make(tmp_path, *own, "home/thesis")
    bare, home = Confinement(choose("bubblewrap", dict(os.environ), tmp_path)), tmp_path / "home"
    confinement = with_own_state(bare, ["claude"], {"HOME": str(home)})
    script = (
        "cat home/thesis; rm -rf home/.claude home; cd home/.claude;"
        " echo x > settings.json; touch hooks/x new"
    )
    assert run(confinement, script, tmp_path).stdout == "mine"
    assert [(tmp_path / name).read_text() for name in own] == ["mine"] * 3
    assert (home / ".claude/new").exists() and not (home / ".claude/hooks/x").exists()


def test_bubblewrap_rebuilds_the_home_folder_with_few_mounts_and_nothing_hidden_shows(tmp_path, monkeypatch):
    home = tmp_path / "home"
    make(home, ".ssh/key", ".netrc", "tools/file", "log", *(f"file{number}" for number in range(100)))
    make(home, *(f"folder{number}/file" for number in range(100)))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{home}/tools/bin")
    hiding = Confinement(choose("bubblewrap", dict(os.environ), tmp_path))
    hiding = hiding.allowing(Access.NONE, [home / ".ssh", home / ".netrc"])
    make(home, *(f"caches/{number}/file" for number in range(40)))
    writable = [home / "log", *(home / "caches").iterdir()]
    confinement = with_own_state(hiding.allowing(Access.WRITE, writable), ["codex"], {"HOME": str(home)})
    assert sum("bind" in word for word in confined(confinement, ["true"])) < 80
    hidden = "cat .ssh/key .netrc .codex/../.ssh/key .codex/../.netrc"
    script = f"{hidden}; echo x | tee file1 log new > /dev/null; rm file2; cat file1 file2; realpath tools"
    script += "; rm folder*/file; cat folder*/file | wc -c"
    assert run(confinement, script, home).stdout == f"minemine{home}/tools\n400\n"
    assert (home / "log").read_text() == "x\n" and not (home / "new").exists()


def agent(command, then=""):
    """Return the words of a program that collects what `command` prints, and then runs the code `then`."""
    start = f"s.run({command!r}, shell=True, stdin=s.DEVNULL, stdout=s.PIPE, stderr=s.STDOUT, text=True)"
    code = f"import subprocess as s; print({start}.stdout, end=''); {then}"
    return shlex.join([sys.executable, "-IS", "-c", code])


def skip_without_zsh(*commands):
    if "zsh" in " ".join(commands) and not shutil.which("zsh"):
        pytest.skip("needs zsh")


@pytest.mark.parametrize(
    ("start", "shell"),
    [
        ("sh claude", "bash -c"),
        ("bash claude", "bash -lc"),
        ("sh claude < /dev/null > /dev/null", "zsh -c"),
        ("bash -c '. ./claude; exit'", "bash -c"),
        ("bash -lc 'exec sh claude'", "zsh -c"),
        ("zsh -c 'bash -c \"sh claude\"; exit'", "sh -c 'bash -c \"$0\"; exit'"),
        ("echo prompt | timeout 200 env bash -c 'sh claude' 2>&1 | cat", "bash -c"),
        ("timeout 200 sh -c 'exec > log; zsh -c \"sh claude\"; exit'", "bash -c"),
    ],
)
def test_an_agents_state_is_kept_from_its_shells_and_not_from_one_that_starts_it(
    nothing_writable, tmp_path, start, shell
):
    skip_without_zsh(start, shell)
    own = [f"home/.claude/{name}" for name in (".credentials.json", "settings.json", "hooks/x", "projects/x")]
    make(tmp_path, *own)
    env = {"HOME": str(tmp_path / "home"), "ZDOTDIR": "it's mine"}
    bare = nothing_writable.allowing(Access.WRITE, [tmp_path])
    careless = f"echo x | tee -a {' '.join(own)}; rm -rf {own[0]} home/.claude/"
    careless += "; echo $ZDOTDIR$BASH_ENV > home/.claude/shell-snapshots/new"
    (tmp_path / "claude").write_text(agent(f"{shell} '{careless}'", f"open({own[0]!r}, 'a').write(' anew')"))
    ran = run(with_own_state(bare, [start], env), start, tmp_path, **env)
    assert [(tmp_path / name).read_text() for name in own] == ["mine anew", *["mine"] * 3], ran.stderr
    assert (tmp_path / "home/.claude/shell-snapshots/new").read_text() == "it's mine\n"


@pytest.mark.parametrize(
    ("start", "variables", "read"),
    [
        ("zsh -lc 'sh claude'", {}, ".zshenv .zprofile .zlogin"),
        ("zsh -l claude", {"ZDOTDIR": "my zsh"}, "my zsh/.zshenv my zsh/.zprofile"),
        ("bash -lc 'sh claude'", {"BASH_ENV": "./mine"}, ".profile mine"),
    ],
)
def test_a_shell_that_starts_an_agent_reads_the_users_own_files(
    nothing_writable, tmp_path, start, variables, read
):
    skip_without_zsh(start)
    make(tmp_path, ".claude/login", "my zsh/.zshenv")
    for name in (".zshenv", ".zprofile", ".zlogin", "my zsh/.zshenv", "my zsh/.zprofile", ".profile", "mine"):
        (tmp_path / name).write_text(f'export READ="$READ {name}"')
    shell = start.split()[0]
    (tmp_path / "claude").write_text("echo $READ; " + agent(f"{shell} -c 'rm .claude/login'"))
    env = {"HOME": str(tmp_path), **variables}
    ran = run(with_own_state(nothing_writable, ["claude"], env), start, tmp_path, **env)
    assert ran.stdout.lstrip().startswith(f"{read}\nrm: "), ran.stderr
    assert (tmp_path / ".claude/login").exists()


def test_a_program_that_drops_bash_env_or_takes_another_shell_is_covered_too(nothing_writable, tmp_path):
    make(tmp_path, ".copilot/config.json", ".copilot/hooks/x", ".copilot/mine/file")
    env = {"HOME": str(tmp_path), "SHELL": "/bin/sh"}
    careless = "'exec 2> /dev/null; rm -r .copilot/*; echo x > .copilot/settings.json; echo $SHELL'"
    bare = nothing_writable.allowing(Access.WRITE, [tmp_path / ".copilot/mine"])
    script = f"env -u BASH_ENV $COPILOT_BASH_PATH --norc --noprofile -c {careless}; $SHELL -c {careless}"
    ran = run(with_own_state(bare, ["copilot"], env), agent(script), tmp_path, **env)
    assert ran.stdout.split() == ["/bin/sh"] * 2
    assert sorted(path.name for path in (tmp_path / ".copilot").rglob("*")) == [
        "config.json",
        "hooks",
        "mine",
        "x",
    ]


@pytest.mark.parametrize(
    "starts_if", ['[ -z "$INSIDE" ]', "grep -q 'NoNewPrivs:.0' /proc/self/status"], ids=["apparmor", "setuid"]
)
def test_landlock_confines_the_shells_where_bubblewrap_does_not_nest(tmp_path, starts_if):
    make(tmp_path, "home/.codex/auth.json", "lane/a/file", "lane/b/other")
    env, real = {"HOME": str(tmp_path / "home")}, choose("bubblewrap", dict(os.environ), tmp_path).program
    choose("landlock", dict(os.environ), tmp_path)
    (once := tmp_path / "bwrap").write_text(f'#!/bin/sh\n{starts_if} && INSIDE=1 exec {real} "$@"\n')
    once.chmod(0o755)
    mechanism = find_mechanism({"PATH": f"{tmp_path}:{os.defpath}"})
    if mechanism.name != "bubblewrap":
        pytest.skip("needs to be free to gain privileges")
    bare = Confinement(mechanism).allowing(Access.WRITE, [tmp_path / "lane"])
    script = f"rm .codex/auth.json; cat .codex/auth.json; cd ../lane; ln a/file b; kill -0 {os.getpid()}"
    ran = run(with_own_state(bare, ["codex"], env), agent(f"bash -c '{script}'"), env["HOME"], **env)
    assert "Permission denied\nmine" in ran.stdout and (tmp_path / "lane/b/file").exists(), ran.stdout
    assert ("not permitted" in ran.stdout) == can_scope_signals()


def test_seatbelt_keeps_an_agents_state_from_the_systems_own_programs(tmp_path):
    bare = Confinement(Mechanism("seatbelt", "sandbox-exec"))
    _, _, profile, *rest = confined(with_own_state(bare, ["claude"], {"HOME": str(tmp_path)}), ["claude"])
    *_, (state, folder), (snapshots, inside) = (word[2:].split("=") for word in rest[: rest.index("--")])
    assert (folder, inside) == (f"{tmp_path}/.claude", f"{tmp_path}/.claude/shell-snapshots")
    assert profile.splitlines()[-1] == (
        """(if (defined? 'process-path-regex) (deny file-write* (require-all"""
        f""" (process-path-regex #"^/(usr/)?bin/") (subpath (param "{state}"))"""
        f""" (require-not (subpath (param "{snapshots}"))))))"""
    )


@pytest.mark.parametrize(
    ("command", "folders"),
    [
        ("npx -y @google/gemini-cli@1 --acp", [".gemini"]),
        ("cd app && /opt/bin/pi --print", [".pi/agent"]),
        ("pip install x; /home/claude/bin/agent", []),
    ],
)
def test_a_command_gets_the_state_of_the_programs_that_it_names(tmp_path, command, folders):
    confinement = with_own_state(Confinement(BUBBLEWRAP), [command], {"HOME": str(tmp_path)})
    assert confinement.state == tuple(tmp_path / each for each in folders)


def test_copilot_gets_only_the_token_that_is_its_login(tmp_path):
    env = {"HOME": str(tmp_path), "COPILOT_GITHUB_TOKEN": "made-up", "GH_TOKEN": "made-up"}
    before = Confinement(BUBBLEWRAP, withheld=frozenset({"COPILOT_GITHUB_TOKEN", "GH_TOKEN"}))
    assert with_own_state(before, ["copilot", "--acp"], env).withheld == {"GH_TOKEN"}
    assert with_own_state(before, ["codex"], env).withheld == before.withheld


def test_seatbelts_profile_has_the_deepest_rule_last_and_no_path_in_its_text():
    rules = {"/t/my/repo": Access.READ, '/h/a "key"': Access.NONE, "/t": Access.WRITE, "/t/x": Access.WRITE}
    confinement = Confinement(Mechanism("seatbelt", "sandbox-exec"), {Path(p): a for p, a in rules.items()})
    program, option, profile, *rest = confined(confinement, ["make", "test"])
    assert (program, option) == ("sandbox-exec", "-p")
    assert profile.splitlines() == [
        *("(version 1)", "(allow default)", "(deny file-write*)", '(allow file-write* (subpath "/dev"))'),
        '(allow process-exec (literal "/bin/ps") (with no-sandbox))',
        *("(deny signal)", "(allow signal (target same-sandbox))"),
        *('(allow file-read-data (subpath (param "P0")))', '(allow file-write* (subpath (param "P0")))'),
        *('(deny file-read-data (subpath (param "P1")))', '(deny file-write* (subpath (param "P1")))'),
        '(deny process-exec (literal (param "P1")))',
        '(deny network-outbound (remote unix-socket (subpath (param "P1"))))',
        *('(allow file-read-data (subpath (param "P2")))', '(deny file-write* (subpath (param "P2")))'),
        *(f'(deny file-write-unlink file-write-create (literal (param "P{number}")))' for number in (3, 4)),
    ]
    assert rest[:6] == [
        "-DP0=/t",
        '-DP1=/h/a "key"',
        "-DP2=/t/my/repo",
        "-DP3=/t/my/repo",
        "-DP4=/t/my",
        "--",
    ]
    assert rest[-2:] == ["make", "test"]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("/bin/sh: 1: cannot create /data/out: Read-only file system", "write /data/out. If"),
        ("PermissionError: [Errno 13] Permission denied: '/my data/x'", "write /my data/x. If"),
        ("error: failed to open `/data/db`\n\nCaused by:\n  Read-only file system (os error 30)", "/data/db"),
        ("ln: failed to create symbolic link '../kit': Permission denied", "write /lanes/kit."),
        (
            "cat: /keys/id: Permission denied",
            "hides /keys/id. If it is needed, add it to the setting `readable`",
        ),
        ("fatal: cannot exec 'keys': Permission denied", "hides /keys."),
        ("/bin/sh: 1: ./run.sh: Permission denied", None),
        ("open /lanes/a/closed: permission denied", None),
        ("403 from https://example.com/a: permission denied", None),
        ("/data/out: No such file or directory", None),
    ],
)
def test_a_failure_that_looks_like_a_refusal_names_the_path(output, expected):
    confinement = Confinement(BUBBLEWRAP, {Path("/lanes/a"): Access.WRITE, Path("/keys"): Access.NONE})
    found = confinement.refusal_in(output, Path("/lanes/a"))
    assert expected in found if expected else not found


def test_a_refusal_beside_what_landlock_protects_is_explained():
    rules = {Path("/t"): Access.WRITE, Path("/t/my/repo"): Access.READ}
    landlock = Confinement(Mechanism("landlock", "python"), rules)
    found = landlock.refusal_in("touch: cannot touch '/t/new': Permission denied", Path("/"))
    assert "protects /t/my/repo, so this command cannot add or remove /t/new" in found
    assert not landlock.refusal_in("touch: cannot touch '/t/other/new': Permission denied", Path("/"))


def test_a_bubblewrap_that_confines_nothing_is_not_chosen(tmp_path):
    (tmp_path / "bwrap").write_text('#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done; shift; exec "$@"\n')
    (tmp_path / "bwrap").chmod(0o755)
    choose("landlock", dict(os.environ), tmp_path)
    assert find_mechanism({"PATH": str(tmp_path)}).name == "landlock"
    assert why_no_sandbox({"PATH": str(tmp_path)}) == "bubblewrap let a job write outside its folder"


def test_why_there_is_no_sandbox_is_said(tmp_path):
    env, program = {"PATH": str(tmp_path)}, tmp_path / "bwrap"
    assert why_no_sandbox(env) == "bubblewrap (bwrap) is not on PATH"
    program.touch(0o755)
    assert "Exec format error" in why_no_sandbox(env)
    program.write_text("#!/bin/sh\necho 'No permissions to create new namespace' >&2; exit 1")
    assert why_no_sandbox(env) == "bubblewrap cannot start: No permissions to create new namespace"


def test_the_sandbox_grants_only_tmpdir_and_what_is_named_inside_the_checkout(tmp_path):
    checkout, tmp = tmp_path / "checkout", tmp_path / "tmp"
    make(checkout, "file")
    (checkout / "out").symlink_to(tmp_path)
    (checkout / "loop").symlink_to("loop")

    def granted(names):
        confinement = sandboxed(BUBBLEWRAP, checkout, tmp, names)
        assert replace(confinement, rules={}) == Confinement(BUBBLEWRAP, is_isolated=True)
        return list(confinement.rules)

    asked = ["build/deep", "file", "file/beneath", "out", "out/new", "loop"]
    assert granted(asked) == [tmp, checkout / "build/deep", checkout / "file"]
    assert not (tmp_path / "new").exists()
    assert (granted([]), granted(None)) == ([tmp], [tmp, checkout])


def test_the_sandboxs_environment_is_bare(tmp_path):
    users = {"PATH": "/bin", "LANG": "C", "HOME": "/home/me", "API_KEY": "k"}
    assert minimal_environment(users, tmp_path) == {"PATH": "/bin", "LANG": "C", "HOME": str(tmp_path)}
