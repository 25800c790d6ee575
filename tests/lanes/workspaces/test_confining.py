"""What a job has of the user's logins and toolchains, also in a command that clears its environment."""

import os
import shutil
import subprocess

import pytest

from lanes.git.location import locate
from lanes.processes.confinement.mechanisms import confined
from lanes.workspaces.confining import Confinements, ConfinementSpec
from tests.support.confined import confined_project  # noqa: F401

ANSWER = "echo username=me; echo password=made-up"
SCRIPT = f"#!/bin/sh\n{ANSWER}\n"
STORE = "https://me:made-up@forge.example\n"
ASK = "printf 'url=https://forge.example\\n' | git credential fill"
CLEARED = "HOME=$HOME GIT_CONFIG_NOSYSTEM=1 GIT_TERMINAL_PROMPT=0"
# For each kind of login: the user's setting, and a file in the home folder that it needs.
IN_A_FILE = {
    "store": ("credential.helper", "store --file=~/secrets/git", "secrets/git", STORE),
    "named": ("credential.helper", "keyring", "bin/git-credential-keyring", SCRIPT),
    "script": ("credential.https://forge.example.helper", "!~/my\\ tools/ask work", "my tools/ask", SCRIPT),
    "argument": ("credential.helper", '!/bin/sh "$HOME/ask.sh"', "ask.sh", ANSWER),
    "token": ("credential.helper", '!echo username=me; echo "password=$(cat ~/.t)"; :', ".t", "made-up"),
    "askpass": ("core.askPass", "ask-me", "bin/ask-me", "#!/bin/sh\necho made-up\n"),
}


def jobs_of(project, **settings):
    (scratch := project.folder / "tmp/run").mkdir(exist_ok=True)
    location = locate(project.root, project.env)
    return Confinements.of(ConfinementSpec(**settings), project.env, location, project.lanes, scratch)


def run(project, confinement, script, kept="PATH=$PATH"):
    """Return all that `script` prints in a job that has cleared its environment, but for `kept`."""
    argv = confined(confinement, ["sh", "-c", f'env -i {CLEARED} {kept} sh -c "$0" 2>&1', script])
    env, cwd = confinement.environment(project.env), project.env["TMPDIR"]
    return subprocess.run(argv, env=env, cwd=cwd, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("kind", IN_A_FILE)
def test_a_login_in_a_file_or_a_program_is_out_of_reach_with_no_variable_of_laneways(project, kind):
    key, value, name, text = IN_A_FILE[kind]
    project.write({name: text}, project.home)
    (project.home / name).chmod(0o700 if text.startswith("#!") else 0o600)
    project.git("config", "--global", key, value.replace("=~", f"={project.home}"))
    project.git("config", "--global", "user.name", "Me")
    project.env["PATH"] = f"{project.home}/bin{os.pathsep}{project.env['PATH']}"
    jobs, users_path = jobs_of(project), f"PATH={project.env['PATH']}"
    assert "made-up" in run(project, jobs.setup, ASK, users_path)
    script = f"{ASK}; cat '{project.home / name}'; /bin/sh -c 'git config --global user.name'"
    printed = run(project, jobs.others, script, users_path)
    assert "made-up" not in printed and printed.endswith("\nMe\n")


def test_a_login_in_the_configuration_is_left_out_and_the_rest_of_it_works(project):
    project.write({"dotfiles/more": "[user]\nname = Me\nemail = me@example.com\n"}, project.home)
    (project.home / ".gitconfig").symlink_to("dotfiles/git")
    for setting in {"include.path": "dotfiles/more", "commit.gpgsign": "true"}.items():
        project.git("config", "--file", project.home / "dotfiles/git", *setting)
    project.git("config", "--file", project.home / "dotfiles/more", "credential.helper", f"!{ANSWER}; :")
    project.git("config", "--global", "http.extraHeader", "Authorization: Bearer made-up")
    script = f"{ASK}; git config http.extraHeader; cd $(mktemp -d -p .); git init -q"
    script += "; git commit -q --allow-empty -m x; git log --format=%an"
    jobs = jobs_of(project)
    assert "password=made-up" in run(project, jobs_of(project, readable=("~/.git-credentials",)).others, ASK)
    # Only bubblewrap can show other contents in a file's place. Landlock depends on the job's PATH.
    kept = f"PATH={project.env['PATH']}" if project.mechanism == "bubblewrap" else "PATH=$PATH"
    printed = run(project, jobs.others, script, kept)
    assert "made-up" not in printed and printed.endswith("\nMe\n")
    copies = [path for path in (project.folder / "tmp/run").rglob("*") if path.is_file()]
    assert copies and not any(b"made-up" in path.read_bytes() for path in copies)


def test_a_program_that_also_serves_other_ends_is_not_hidden(project):
    project.write({"bin/cloud": "#!/bin/sh\necho cloud\n"}, project.home)
    (project.home / "bin/cloud").chmod(0o700)
    project.env["PATH"] = f"{project.home}/bin{os.pathsep}{project.env['PATH']}"
    for helper in ("store", "cache", "!cloud ~/.gitconfig", f"!{shutil.which('cat')} /dev/null /tmp 'odd"):
        project.git("config", "--global", "--add", "credential.helper", helper)
    project.git("config", "--global", "core.askPass", shutil.which("true"))
    script = "cloud && env true && cat /dev/null && git init -q new && echo fine"
    assert run(project, jobs_of(project).others, script) == "cloud\nfine\n"


def test_a_toolchain_can_be_downloaded_and_bubblewrap_keeps_the_installed_ones(project):
    pythons, rustup = project.home / ".local/share/uv/python", project.home / ".rustup"
    mine = (pythons / "cpython/python", rustup / "toolchains/stable/rustc", rustup / "settings.toml")
    project.write(dict.fromkeys(mine, "mine"))
    script = f"mkdir {pythons}/new {rustup}/toolchains/new && echo downloaded; rm -rf {pythons} {rustup}"
    assert run(project, jobs_of(project).others, script).startswith("downloaded\n")
    if project.mechanism == "bubblewrap":
        assert all(path.exists() for path in mine)
        run(project, jobs_of(project, writable=("~/.rustup",)).others, script)
        assert [path.exists() for path in mine] == [True, False, False]


@pytest.mark.extended
def test_a_refused_push_says_why(project):
    project.git("init", "-q", "--bare", remote := project.folder / "tmp/origin.git")
    project.git("remote", "add", "origin", remote)
    push = f"git clone -q {project.root} clone; git -C clone push {remote} HEAD || echo refused"
    project.add("a", f'git push origin HEAD 2> "$FLAGS/lane" || (cd $TMPDIR; {push}) > a.txt 2>&1')
    assert project.run().ending == (0, None) and not project.git("for-each-ref", cwd=remote)
    for said in ((project.flags / "lane").read_text(), project.read("a.txt")):
        assert said.startswith("A job cannot push. Laneway delivers its work") and "git command" not in said


def test_gh_cannot_take_its_folder_for_empty_and_ask_the_keyring(project):
    project.write({".config/gh/hosts.yml": "forge.example: {user: me}\n"}, project.home)
    printed = run(project, jobs_of(project).others, "cat ~/.config/gh/hosts.yml")
    assert printed == "Laneway hides the login of gh.\n" or "Permission denied" in printed
