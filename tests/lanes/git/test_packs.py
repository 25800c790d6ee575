import random

import pytest

from lanes.git.location import locate
from lanes.git.packs import Mirror, Packer, object_format, why_not_packable
from lanes.git.repository import Repository
from tests.support.project import Project

NOISE = random.Random(0).randbytes(50_000).hex()


def repository_at(root, project):
    return Repository(locate(root, project.env), project.env)


@pytest.mark.parametrize("kind", ["plain", "sha256", "shallow", "partial"])
def test_the_first_commit_goes_whole_and_the_others_as_differences(project, tmp_path, kind):
    if kind == "sha256":
        project = Project(tmp_path / kind, init_options=["--object-format=sha256"])
    project.commit({"history": NOISE[::-1]})
    project.commit({"history": "", "large": NOISE})
    root = project.root
    if option := {"shallow": "--depth=1", "partial": "--filter=blob:none"}.get(kind):
        project.git("config", "uploadpack.allowFilter", "true")
        root = tmp_path / "clone"
        identity = ("-c", "user.name=T", "-c", "user.email=t@example.com")
        project.git("clone", "--quiet", option, *identity, project.root.as_uri(), root)
    project.commit({"large": NOISE + "one more line\n", "odd\nname": "x"}, root=root)
    project.commit({"small": "x"}, root=root)
    repository = repository_at(root, project)
    base, first, second = (repository.resolve(f"HEAD~{back}") for back in (2, 1, 0))
    packer, mirror = Packer(repository), Mirror(tmp_path / "mirror", object_format(repository), project.env)

    # Out of order too: a commit whose parent was never sent builds on the first.
    packs = [packer.pack(commit) for commit in (base, second, first)]
    histories = []
    for pack in packs:
        assert pack.commit not in mirror
        mirror.add(pack)
        histories.append(project.git("rev-list", pack.commit, cwd=mirror.location.root).split())

    assert packer.wanted_for(second) == (first, second)
    assert [pack.basis for pack in packs] == [None, base, base]
    assert 50_000 < len(packs[0].data) < 70_000
    assert all(len(pack.data) < 1000 for pack in packs[1:])
    assert histories == [[base], [second], [first, base]]
    assert project.git("rev-list", second, cwd=mirror.location.root).split() == [second, first, base]
    project.git("fsck", "--strict", second, cwd=mirror.location.root)


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({".gitmodules": ""}, "it has submodules (.gitmodules)"),
        ({".gitattributes": "*.bin\tfilter=lfs\r\n"}, "it keeps files in Git LFS (.gitattributes)"),
        ({"a b/.gitattributes": "* filter=lfs diff=lfs\n"}, "it keeps files in Git LFS (a b/.gitattributes)"),
        ({".gitattributes": "# *.bin filter=lfs\n*.txt filter=lfsx\n", "notes": "* filter=lfs\n"}, None),
    ],
)
def test_a_commit_that_needs_more_than_its_objects_cannot_be_packed(project, files, why):
    project.commit(files)
    repository = repository_at(project.root, project)
    assert why_not_packable(repository, repository.resolve("HEAD")) == why
