"""One set of tests for both backends. git's own answer is the measure."""

import os

import pytest

from kernel.evidence import FileChange, TreeEntry
from lanes.git.errors import GitError
from lanes.git.libgit import LibgitObjects
from lanes.git.objects import (
    EXECUTABLE,
    FILE,
    SUBMODULE,
    SYMLINK,
    PathClash,
    PlumbingObjects,
    diff,
    edit,
    find_file,
)
from tests.support.project import Project
from tests.support.worktrees import repository_of

LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.fixture(scope="module", params=["pygit2", "plumbing", "plumbing with SHA-256"])
def scene(request, tmp_path_factory):
    options = ["--object-format=sha256"] if "256" in request.param else []
    project = Project(tmp_path_factory.mktemp("objects"), init_options=options)
    project.commit({"a/b/deep": "deep\n", "a/side": "side\n", "a.txt": "", "a0": "\0\r\n"})
    repository = repository_of(project)
    is_libgit = request.param == "pygit2"
    objects = LibgitObjects(repository.common_dir) if is_libgit else PlumbingObjects(repository.git)
    return project, objects, project.git("rev-parse", "HEAD^{tree}")


def test_blobs_and_commits_keep_their_bytes(scene):
    project, objects, tree = scene
    data = bytes(range(256)) + b"\r\n"
    assert objects.read_blob(objects.write_blob(data)) == data
    text = f"tree {tree}\nauthor A <a@b> 1 +0000\ncommitter A <a@b> 1 +0000\n\nÜber\n"
    commit = objects.write_commit(text.encode())
    assert (objects.tree_of(commit), project.git("cat-file", "commit", commit)) == (tree, text.rstrip())


@pytest.mark.parametrize("path", ["a", "a/b", "a.txt/x", "nothing", "a/nothing/x", LATIN_1])
def test_only_a_file_is_found_as_one(scene, path):
    _, objects, tree = scene
    assert objects.read_blob(find_file(objects, tree, "a/b/deep").id) == b"deep\n"
    assert find_file(objects, tree, path) is None


def test_an_edit_gives_the_tree_that_git_would_and_diff_gives_it_back(scene):
    project, objects, tree = scene
    blob = objects.write_blob(b"new")
    files = {
        "a/b/deep": None,
        "a/side": TreeEntry(EXECUTABLE, blob),
        "a-": TreeEntry(SYMLINK, blob),
        "sub/module": TreeEntry(SUBMODULE, "1" * len(blob)),
        **{
            name: TreeEntry(FILE, blob) for name in (f"{LATIN_1}/{LATIN_1}", '日本 "語"\t\n', "-x", ":(top)*")
        },
    }
    git = repository_of(project).git.using(GIT_INDEX_FILE=str(project.folder / "index"))
    git.run("read-tree", tree)
    lines = "".join(f"{n.mode if n else 0:o} {n.id if n else blob}\t{path}\0" for path, n in files.items())
    git.run("update-index", "-z", "--index-info", stdin=os.fsencode(lines))
    edited = edit(objects, tree, files)
    assert edited == git.text("write-tree")
    assert {change.path: change.new for change in diff(objects, tree, edited)} == files
    assert edit(objects, edited, {each.path: each.old for each in diff(objects, tree, edited)}) == tree


@pytest.mark.parametrize(("path", "clash"), [("a/b", "a/b"), ("a.txt/x", "a.txt")])
def test_a_file_and_a_folder_clash_unless_forced(scene, path, clash):
    _, objects, tree = scene
    node = TreeEntry(FILE, objects.write_blob(b"x"))
    with pytest.raises(PathClash, match=clash):
        edit(objects, tree, {path: node})
    assert FileChange(path, None, node) in diff(objects, tree, edit(objects, tree, {path: node}, force=True))


def test_deleting_everything_leaves_the_empty_tree(scene):
    _, objects, tree = scene
    empty = objects.write_empty_tree()
    assert edit(objects, tree, {each.path: None for each in diff(objects, empty, tree)}) == empty


def test_a_missing_object_is_an_error_of_git(scene):
    _, objects, tree = scene
    missing = "1" * len(tree)
    for use in (objects.read_blob, objects.tree_of, lambda each: objects.find(each, "a")):
        with pytest.raises(GitError):
            use(missing)


def test_a_ref_is_read_whether_it_is_loose_or_packed(scene):
    project, objects, _ = scene
    head = project.git("rev-parse", "HEAD")
    assert objects.read_ref("refs/heads/some/ref") is None
    project.git("branch", "some/ref")
    assert (objects.read_ref("refs/heads/some/ref"), objects.read_ref("refs/heads/some")) == (head, None)
    project.git("pack-refs", "--all")
    assert objects.read_ref("refs/heads/some/ref") == head
    project.git("branch", "--delete", "some/ref")
    assert objects.read_ref("refs/heads/some/ref") is None
