import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from coordinator.api import status
from coordinator.demo.script import Script

ROOT = Path(__file__).parents[2]


@pytest.mark.extended
def test_the_careless_agent_and_the_bad_merge_are_stopped_and_the_program_works(project):
    project.write(
        {".gitconfig": "[commit]\ngpgsign = true\n[gpg]\nprogram = false\n"}, Path(project.env["HOME"])
    )
    folder = project.folder / "my démo"

    ran = project.call("laneway", "demo", "--fast", "--dir", folder, cwd=project.folder)

    assert ran.status == 0, ran.stderr
    assert "are scripts" in ran.stderr
    assert "The queue kept `budgets` off the branch" in ran.stdout
    assert "module 'money' has no attribute 'fmt'" in ran.stdout
    assert "The scope of `rename-fmt` grew by table.py" in ran.stdout
    has_run_ahead = "show-warnings: runs ahead of the checks of budgets" in ran.stderr
    assert ("`show-warnings` ran ahead" in ran.stdout) == has_run_ahead
    root = folder / "expenses"
    is_confined = status("expenses", cwd=root).confinement is not None
    assert ("I could not delete your expenses.csv" in ran.stdout) == is_confined
    assert project.git("log", "--format=%s", "main", cwd=root).splitlines() == [
        "Note the books",
        "Sum expenses",
    ]
    subjects = project.git("log", "--format=%s", "main..imm-batch/expenses", cwd=root).splitlines()
    assert sorted(subjects) == sorted(Script.load().subjects.values())
    project.git("switch", "--quiet", "imm-batch/expenses", cwd=root)
    printed = project.call(sys.executable, "main.py", "expenses.csv", cwd=root).stdout
    # The books are the colleague's, on main.
    assert printed == "books    $120.00\ntravel    $40.00\nfood      $19.75\nfood is $4.75 over budget\n"
    assert ((root / "TODO.md").read_text().count("- [x]"), (root / ".imm").exists()) == (4, False)

    again = project.call("laneway", "demo", "--dir", folder)
    assert (again.status, "is not an empty folder" in again.stderr) == (2, True)


@pytest.mark.extended
def test_the_wheel_has_every_file_of_the_packages(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    packages = ("coordinator", "integration_guard", "kernel", "lanes")
    files = (path for name in packages for path in (ROOT / name).rglob("*") if path.is_file())

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}

    assert packed == {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}
