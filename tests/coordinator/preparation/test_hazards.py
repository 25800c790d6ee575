import json

import pytest

from coordinator.preparation.hazards import hazards
from coordinator.settings import Settings
from tests.support.worktrees import repository_of


def said(project, **settings):
    repository, lanes = repository_of(project), project.folder / "lanes"
    found = hazards(repository, repository.resolve("HEAD"), lanes, project.env, Settings(**settings))
    return "\n".join(map(str, found))


def test_every_dependency_beside_the_checkout_is_named(project):
    manifests = {
        "package.json": ('\ufeff{"dependencies": {"a": "file:../my kit"}}', "../my kit"),
        "crates/x/Cargo.toml": ('[dependencies]\r\nb = { path = "../../../b" }\r\n', "../../../b"),
        "pyproject.toml": ("[tool.uv.sources]\nc = { path = '../c', editable = true }", "../c"),
        "go.mod": ("replace example.com/d => ../d // ours\n", "../d"),
        "requirements/dev.txt": ("-e ../e[test]\n", "../e"),
    }
    for name, (text, path) in manifests.items():
        (project.folder / path.rpartition("/")[2]).mkdir()
        project.commit({name: text})
        assert f"{path} (in {name})" in said(project)
    linked = " && ".join(f"ln -sfn '{project.folder / name}' .." for name in ("my kit", *"bcde"))
    assert said(project, setup=linked) == ""
    (project.root / "link").symlink_to("../b")
    project.git("add", "link")
    assert "../b (in link)" in said(project)


def test_paths_that_are_the_same_from_a_lane_are_not_named(project):
    (project.folder / "kit").mkdir()
    files = {"lib/x": "", "app/package.json": json.dumps({"a": "file:../lib", "b": "../../absent", "c": "/"})}
    project.commit(files | {"requirements.txt": f"# -e ../kit\n-e {project.folder}/kit\n"})
    assert said(project, guard_checks=("cd app && cat ../kit",)) == ""


def test_a_path_back_into_the_users_checkout_is_named(project):
    project.commit({"lib/x": "", "requirements.txt": f"lib @ file://{project.root}/lib\n"})
    assert f"makes a check fail that uses them: {project.root}/lib" in said(project)


def test_a_copy_of_the_checkout_that_is_installed_is_named(project):
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {}})
    project.write({"env/lib/python3.12/site-packages/x-1.dist-info/direct_url.json": origin}, project.folder)
    project.env["VIRTUAL_ENV"] = str(project.folder / "env")
    assert f"Your checkout's code is installed in {project.folder}/env" in said(project)


@pytest.mark.preloaded
def test_a_run_names_the_environment_that_an_agent_pointed_at_its_lane(project):
    (packages := project.folder / "env/lib/python3.12/site-packages").mkdir(parents=True)
    project.env["VIRTUAL_ENV"] = str(project.folder / "env")
    project.add("a", f'touch a.txt; echo "$PWD" > {packages}/shop.pth')
    ran = project.run()
    assert ran.status == 0 and f"Your environment {packages} has code from the lane" in ran.stderr
