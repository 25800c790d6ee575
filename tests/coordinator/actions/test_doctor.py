import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from coordinator.actions import doctor
from coordinator.settings import Settings
from lanes.hosts import catalog


@pytest.fixture
def machine(project):
    """The project, with nothing on PATH but git, sh, bubblewrap and what `install` adds."""
    (project.folder / "bin").mkdir()
    if bubblewrap := shutil.which("bwrap"):
        (project.folder / "bin/bwrap").symlink_to(bubblewrap)
    for name in ("git", "sh"):
        (project.folder / "bin" / name).symlink_to(shutil.which(name))
    project.env["PATH"] = str(project.folder / "bin")
    project.configure(host_command="true", lanes_dir=str(project.lanes))
    return project


def install(project, name, script):
    path = project.folder / "bin" / name
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def complaints(project, cwd=None, **flags):
    """For each topic that is not in order: its health, its detail and its remedy, on one line."""
    found = [
        each
        for each in doctor.diagnose(Settings(**flags), cwd or project.root, project.env)
        if each.health is not doctor.Health.OK and each.topic != "confinement"  # That depends on the machine.
    ]
    assert all(each.remedy for each in found)
    return {each.topic: f"{each.health}: {each.detail} {each.remedy}" for each in found}


def only(found, topic, health, text):
    assert list(found) == [topic]
    assert found[topic].startswith(health) and text in found[topic], found


def test_the_command_exits_with_1_on_a_fault_and_asks_a_host_only_its_version(machine):
    install(machine, "pi", 'echo "$@" >> "$FLAGS/calls"; echo 1.10.0')
    laneway = f"{sys.prefix}/bin/laneway"
    ran = machine.call(laneway, "doctor", "--host", "pi", "--json")
    assert (ran.status, ran.json["ok"]) == (0, True)
    topics = {each["topic"]: each["detail"] for each in ran.json["diagnoses"]}
    assert list(topics) == [
        "git",
        "repository",
        "settings",
        "host",
        "sandbox",
        "imports",
        "disk",
        "confinement",
    ]
    assert "1.10.0" in topics["host"]
    assert (machine.flags / "calls").read_text() == "--version\n"
    assert not machine.lanes.exists()
    (machine.folder / "bin/bwrap").unlink(missing_ok=True)
    ran = machine.call(laneway, "doctor", "--sandbox")
    assert ran.status == 1
    assert "Remedy: Install bubblewrap" in ran.stdout


def test_git(machine):
    install(
        machine,
        "git",
        f'case "$*" in *version) echo git version 2.9.5;; *) exec {shutil.which("git")} "$@"; esac',
    )
    only(complaints(machine), "git", "fault", "2.9.5 is too old")
    (machine.folder / "bin/git").unlink()
    only(complaints(machine), "git", "fault", "no git on PATH")


def test_the_repository_and_its_settings(machine):
    only(complaints(machine, machine.flags), "repository", "fault", "git init")
    machine.git("init", "--quiet", machine.flags)
    only(complaints(machine, machine.flags), "repository", "fault", "no commit yet")
    machine.write({"README.md": "Changed."})
    only(complaints(machine), "repository", "warning", "README.md")
    machine.git("checkout", ".")
    machine.configure(max_paralel=2)
    only(complaints(machine), "settings", "fault", "did you mean 'max_parallel'")
    (machine.root / "laneway.toml").unlink()
    only(complaints(machine, host_command="true"), "settings", "warning", "laneway init")


def test_hosts(machine, monkeypatch):
    machine.configure()
    only(complaints(machine), "host", "fault", "npm install -g")
    install(machine, "codex", "echo Node is too old >&2; exit 9")
    only(complaints(machine), "host", "fault", 'host = "codex"')
    only(complaints(machine, host="codex"), "host", "fault", "exited with 9: Node is too old")
    only(complaints(machine, host_command="true", reviewer_host="pi"), "reviewer", "fault", "not on PATH")
    only(complaints(machine, host="codex", effort="huge"), "settings", "fault", "no effort 'huge'")
    install(machine, "codex", f"exec {shutil.which('sleep')} 600")
    monkeypatch.setattr(catalog, "VERSION_SECONDS", 0.05)
    only(complaints(machine, host="codex"), "host", "fault", "did not finish")


def test_the_disk(machine, monkeypatch):
    only(complaints(machine, lanes_dir="lanes"), "disk", "fault", "inside the repository")
    machine.commit({"large": "x" * 1_000_000})
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5_000_000))
    only(complaints(machine), "disk", "warning", "5 MB free")
    only(complaints(machine, max_parallel=3), "disk", "fault", "9 checkouts")


def test_the_disk_needs_room_for_installs_and_caches_too(machine, monkeypatch):
    machine.commit({".gitignore": "/target/\n"})
    machine.write(dict.fromkeys(["web/node_modules/x", "target/debug/x", "notes/x"], "x" * 10_000_000))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=50_000_000))
    only(complaints(machine), "disk", "warning", "2 checkouts at once take 1 MB")
    only(complaints(machine, setup="true"), "disk", "warning", "2 checkouts at once take 21 MB")
    only(complaints(machine, setup="true", keep=["target/"]), "disk", "fault", "3 checkouts at once take 61")


def test_a_cache_that_git_does_not_ignore(machine):
    machine.commit({".gitignore": "/target/\nout/*\n*.db\n"})
    keep = ["target/debug/", "out", "index.db", ".mypy_cache/", "**/*.o", "build/"]
    only(complaints(machine, keep=keep), "keep", "warning", "no effect on build/, which")


def test_an_editable_install_of_the_checkout(machine):
    venv = machine.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    machine.commit({"src/app.py": ""})
    machine.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{machine.env['PATH']}"}
    assert complaints(machine) == {}
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "_app.pth").write_text(f"{machine.root}/src\n")
    only(complaints(machine), "imports", "warning", "imports from your checkout")


@pytest.mark.parametrize(
    ("settings", "topic", "health", "text"),
    [
        ({"setup": "no-such-tool install"}, "tools", "fault", "no-such-tool"),
        ({"setup": "(cd . && no-such-tool install)", "confine": False}, "tools", "fault", "no-such-tool"),
        ({"setup": "true", "guard_checks": ["true", "no-such-go vet"]}, "tools", "fault", "no-such-go"),
        ({"final_checks": ["cd . && CI=1 no-such-go test"]}, "tools", "fault", "Not on PATH: no-such-go."),
        ({"setup": "true", "final_checks": ["no-such-go"]}, "tools", "warning", "Only `setup` could"),
        ({"setup": "echo no index; exit 3"}, "checks", "fault", "no index"),
        ({"guard_checks": ["echo untidy; false"]}, "checks", "warning", "untidy"),
    ],
)
@pytest.mark.sample(plain=2)
def test_a_missing_tool_or_a_failing_command_is_found(project, settings, topic, health, text):
    project.configure(host_command="true", **settings)
    only(complaints(project), topic, health, text)


def test_a_tool_that_setup_installs_is_not_missed(project):
    project.configure(host_command="true", setup="echo true > tool; chmod +x tool", guard_checks=["./tool"])
    assert complaints(project) == {}
