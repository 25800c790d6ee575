"""What one worktree publishes to the local Maven repository, no other finds there."""

import shutil
from pathlib import Path

import pytest
import trio

from lanes.workspaces.maven_repository import own_repository
from tests.lanes.workspaces.test_installs import side_by_side

POM = """<project xmlns="http://maven.apache.org/POM/4.0.0"><modelVersion>4.0.0</modelVersion>
<groupId>com.acme</groupId><artifactId>shop</artifactId><version>1</version></project>"""
MODULE = "<project><parent><groupId>com.acme</groupId></parent><artifactId>{}</artifactId></project>"
ARTIFACTS = ["com/acme/shop", "com/acme/cart", "com/acme/billing", "com/other/lib", "junit/junit"]
REPOSITORY = "repository=${MAVEN_OPTS##*-Dmaven.repo.local=}"


def fill(repository):
    for name in ARTIFACTS:
        (repository / name).mkdir(parents=True)
        (repository / name / "jar").write_text("the user's")


@pytest.mark.parametrize(
    ("files", "shared"),
    [
        ({"pom.xml": POM, "a/pom.xml": MODULE.format("cart")}, ARTIFACTS[2:]),
        ({"pom.xml": MODULE.format("cart_${scala}")}, ARTIFACTS[3:]),
        ({"build.gradle": "plugins { id 'maven-publish' }\ngroup 'com.acme'\n"}, ARTIFACTS[3:]),
        ({"a.gradle.kts": "`maven-publish`", "gradle.properties": "GROUP=com.acme\r\n"}, ARTIFACTS[3:]),
        ({"build.gradle": "apply plugin: 'maven-publish'\nimplementation group: 'com.other'"}, []),
        ({"build.gradle": "group = 'com.acme'", "pom.xml": "<"}, ARTIFACTS),
    ],
)
def test_all_but_the_projects_own_artifacts_are_shared(project, tmp_path, files, shared):
    project.write(files)
    fill(tmp_path / "elsewhere")
    settings = "<settings><localRepository>${user.home}/elsewhere</localRepository></settings>"
    project.write({".m2/settings.xml": settings}, tmp_path)
    own_repository(tmp_path / "own", [], {"HOME": str(tmp_path)})  # As before a task added the files.
    own_repository(tmp_path / "own", [project.root / name for name in files], {"HOME": str(tmp_path)})
    assert [name for name in ARTIFACTS if (tmp_path / "own" / name / "jar").exists()] == shared


async def test_each_checkout_finds_what_it_has_published_itself(project):
    project.commit({"pom.xml": POM})
    fill(users := Path(project.env["HOME"], ".m2/repository"))
    publish = f"{REPOSITORY}; cp mine $repository/com/acme/shop/jar"
    read = f"{REPOSITORY}; cat $repository/com/acme/shop/jar $repository/junit/junit/jar"
    found = await side_by_side(project, publish, read, {"a": {"mine": "a, "}, "b": {"mine": "b, "}})
    assert found == {"a": "a, the user's", "b": "b, the user's"}
    assert (users / "com/acme/shop/jar").read_text() == "the user's"


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("mvn"), reason="Maven is not installed")
@pytest.mark.parametrize("name", ["own", "with space"])
async def test_maven_takes_the_repository(project, tmp_path, name):
    project.commit({"pom.xml": POM})
    options = own_repository(tmp_path / name, [], project.env)
    ran = await trio.run_process(
        ["mvn", "-o", "-X", "validate"], cwd=project.root, env=project.env | options, capture_stdout=True
    )
    assert f"local repository at {tmp_path / name}" in ran.stdout.decode()
