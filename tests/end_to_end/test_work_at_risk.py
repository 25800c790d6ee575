"""Work that `setup`, a Mac's disk, a saved state or a limit could lose in silence."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.preloaded


@pytest.mark.extended
def test_what_a_person_put_among_the_files_of_setup_outlives_the_next_setup(project):
    make = "mkdir data data/node_modules && echo new > data/made"
    project.commit({".gitignore": "data/\n", "setup.sh": make})
    project.configure(setup="sh setup.sh")
    project.add("a", 'echo "Which?" > "$LANEWAY_QUESTION_FILE"')
    lane = Path(project.run()["a"]["lane"])
    own = {"data/in/mine": "a draft", "data/made": "edited", "data/later": "mine", "data/node_modules/x": ""}
    project.write(own, root=lane)
    (lane / "data/in").chmod(0o555)  # As in Go's module cache.

    def run_with(setup):
        project.commit_to_batch({"setup.sh": setup})
        project.laneway("retry", "a")
        project.run()
        return {path: (lane / path).read_text().strip() for path in own if (lane / path).exists()}

    # It fails only in the lane, which alone has a branch.
    failing = f"{make} && ! git symbolic-ref -q HEAD"
    assert run_with(failing) == {"data/in/mine": "a draft", "data/later": "mine"}
    found = run_with(f"{make} && echo new > data/later")
    assert found == {"data/in/mine": "a draft", "data/made": "new", "data/later": "new"}
    replaced = Path(project.git("rev-parse", "--absolute-git-dir", cwd=lane), "laneway-replaced/data")
    assert {file.name: file.read_text() for file in replaced.iterdir()} == {"made": "edited", "later": "mine"}


def test_no_two_names_land_that_a_mac_takes_for_one(project):
    project.configure(max_parallel=3, repair_rounds=0, qa_failure_limit=1)
    project.add("alone", "touch readme.md", scope=["readme.md"], checks=["true"])
    project.add("first", "wait_for begun; mkdir docs; touch docs/a", scope=["docs/a"], checks=["true"])
    agent = "raise begun; eventually landed first; mkdir Docs; touch Docs/b"
    project.add("second", agent, scope=["Docs/b"], checks=["true"])
    ran = project.run()
    assert project.landed() == ["first"]
    assert "check out: README.md, readme.md" in ran["alone"]["detail"]
    assert "check out: Docs, docs" in ran["second"]["detail"]


@pytest.mark.extended
def test_no_state_is_saved_without_a_persons_edits(project):
    project.add("a", 'echo agent > a.txt; echo "Which?" > "$LANEWAY_QUESTION_FILE"')
    project.write({"a.txt": "person\n"}, root=Path(project.run()["a"]["lane"]))
    archive = project.folder / "state.zip"
    assert "yet: a.txt" in project.laneway("state save", archive).stderr and not archive.exists()
    project.laneway("retry", "a", "--as-is")
    assert project.laneway("state save", archive).status == 0
    assert project.git("show", "imm-lane/work/a:a.txt") == "person"


def test_remaining_work_is_never_cut_or_dropped_in_silence(project):
    writers = {"long": "seq 2000 >", "endless": "seq 9000 >", "link": "ln -s elsewhere"}
    for name, writer in writers.items():
        project.add(name, f'touch {name}.txt; {writer} "$LANEWAY_REST_FILE"')
    ran = project.run("--max-parts", 1)
    assert ran["long"]["rest"].split() == [str(number + 1) for number in range(2000)]
    assert all("More remains" in ran[name]["rest"] for name in ("endless", "link"))
