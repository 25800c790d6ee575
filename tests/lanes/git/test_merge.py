import pytest

from kernel.evidence import Snapshot
from kernel.policy import Policy
from lanes.commit_message import BATCH_TRAILER
from lanes.git.merge import has_conflict_markers, merge_onto
from lanes.git.objects import EXECUTABLE, SYMLINK, diff, find_file
from lanes.snapshots import merge_into_batch
from tests.support.cases import extended
from tests.support.worktrees import add_submodule, repository_of, shell

LOG = "".join(f"{n}\n" for n in range(1, 21))
TOP, END = "echo top | cat - log > new; mv new log", "echo end >> log"
MARKED = object()

# What landed first, what the lane did, the files that then differ from the base, and the conflicts.
CASES = {
    "apart": (TOP, END, {"log": f"top\n{LOG}end\n"}, ""),
    "other files": ("echo x > x", END, {"x": "x\n", "log": f"{LOG}end\n"}, ""),
    "same change": (END, END, {"log": f"{LOG}end\n"}, ""),
    "both delete": ("rm log", "rm log", {"log": None}, ""),
    "same place": ("echo first >> log", END, {"log": MARKED}, "log"),
    "both add": ("echo 1 > x", "echo 2 > x", {"x": MARKED}, "x"),
    "renamed there": ("mv log old/log", END, {"log": None, "old/log": f"{LOG}end\n"}, ""),
    "renamed here": (END, "mv log x", {"log": None, "x": f"{LOG}end\n"}, ""),
    "renamed, same place": ("echo first >> log; mv log x", END, {"log": None, "x": MARKED}, "x"),
    "renamed twice": ("mv log x", "mv log y", {"log": None, "x": LOG, "y": LOG}, "log x y"),
    "folder renamed there": (
        "mv old new",
        "echo x > old/x",
        {"old/kept": None, "new/kept": "kept\n", "new/x": "x\n"},
        "new/x",
    ),
    "folder renamed here": (
        "echo x > old/x",
        "mv old new",
        {"old/kept": None, "new/kept": "kept\n", "new/x": "x\n"},
        "new/x",
    ),
    "folder deleted": ("rm -r old", "echo x > old/x", {"old/kept": None, "old/x": "x\n"}, ""),
    "union": (
        "echo 'kept merge=union' > old/.gitattributes; printf first >> old/kept",
        "printf second >> old/kept",
        {"old/.gitattributes": "kept merge=union\n", "old/kept": "kept\nfirst\nsecond\n"},
        "",
    ),
    "attributes merged too": (
        "echo '# a' > .gitattributes; " + TOP,
        "echo '# a' > .gitattributes; " + END,
        {".gitattributes": "# a\n", "log": f"top\n{LOG}end\n"},
        "",
    ),
    "own driver": (
        "git config merge.x.driver 'echo driven > %A'; echo 'log merge=x' > .gitattributes; " + TOP,
        END,
        {".gitattributes": "log merge=x\n", "log": "driven\n"},
        "",
    ),
    "never merged": (
        "echo 'log -merge' > .gitattributes; " + TOP,
        END,
        {".gitattributes": "log -merge\n", "log": f"{LOG}end\n"},
        "log",
    ),
    "lfs": (
        "echo 'log merge=lfs' > .gitattributes; echo first >> log",
        END,
        {".gitattributes": "log merge=lfs\n", "log": f"{LOG}end\n"},
        "log",
    ),
    "binary": ("printf '\\0' >> log", TOP, {"log": f"top\n{LOG}"}, "log"),
    "deleted there": ("rm log", END, {"log": f"{LOG}end\n"}, "log"),
    "deleted here": (END, "rm log", {"log": None}, "log"),
    "a folder there": ("mkdir x; echo 1 > x/y", "echo 2 > x", {"x": "2\n"}, "x"),
    "a folder here": ("echo 1 > x", "mkdir x; echo 2 > x/y", {"x/y": "2\n"}, "x"),
    "a link there": ("rm log; ln -s old log", END, {"log": f"{LOG}end\n"}, "log"),
    "a link here": (END, "rm log; ln -s old log", {"log": "old"}, "log"),
    "two links": ("ln -s log x", "ln -s old x", {"x": "old"}, "x"),
}
QUICK = ("apart", "same place", "renamed there", "folder renamed there", "union", "binary", "a folder there")


def diverge(project, landed, lane):
    """The lane's files, and the commit of what landed."""
    project.commit({"log": LOG, "old/kept": "kept\n"})
    base = project.git("rev-parse", "HEAD")
    commit = "git add -A; git commit -qm x; git rev-parse HEAD"
    onto, own = shell(project, f"{landed}; {commit}; git switch -q --detach HEAD^; {lane}; {commit}").split()
    objects = repository_of(project).objects
    tree = objects.tree_of(own)
    return Snapshot(base, own, tree, diff(objects, objects.tree_of(base), tree)), onto


def merged(project, files, onto, **options):
    repository = repository_of(project)
    objects, result = repository.objects, merge_onto(repository, files, onto, **options)
    assert result.changes == diff(objects, objects.tree_of(onto), result.tree)
    changes = diff(objects, objects.tree_of(files.base), result.tree)
    contents = {each.path: each.new and objects.read_blob(each.new.id) for each in changes}
    texts = {
        path: data and (MARKED if has_conflict_markers(data) else data.decode())
        for path, data in contents.items()
    }
    return texts, " ".join(result.conflicts)


def node_of(project, files, onto, path):
    repository = repository_of(project)
    result = merge_onto(repository, files, onto)
    return find_file(repository.objects, result.tree, path), result.conflicts


@pytest.mark.sample(extended=30)
@pytest.mark.parametrize("case", [case if case in QUICK else extended(case) for case in CASES])
def test_both_sides_are_merged_as_git_merges_them(project, case):
    landed, lane, *expected = CASES[case]
    assert merged(project, *diverge(project, landed, lane)) == tuple(expected)
    assert project.git("status", "--porcelain") == ""


def test_modes_are_merged_and_kept(project):
    files, onto = diverge(project, "chmod +x log", f"{END}; ln -s log link")
    assert [node_of(project, files, onto, path)[0].mode for path in ("log", "link")] == [EXECUTABLE, SYMLINK]
    assert merged(project, files, onto) == ({"log": f"{LOG}end\n", "link": "log"}, "")


def test_a_union_path_keeps_both_sides_in_the_order_of_landing(project):
    name = 'a "b" [c]*\\\té'
    (project.folder / "attributes").write_text("mine merge=union")
    project.git("config", "core.attributesFile", project.folder / "attributes")
    project.commit({".gitattributes": "big merge=lfs\n", name: LOG})
    project.commit({"big": "version https://git-lfs.example/spec/v1\n"})
    add = 'for each in log mine big a*; do echo %s >> "$each"; done'
    files, onto = diverge(project, add % "first", add % "second")
    texts, conflicts = merged(project, files, onto, union=lambda path: path in (name, "big"))
    assert (texts[name], texts["mine"]) == (f"{LOG}first\nsecond\n", "first\nsecond\n")
    assert (texts["big"].split()[-2:], conflicts) == (
        ["https://git-lfs.example/spec/v1", "second"],
        "big log",
    )


@pytest.mark.parametrize(
    ("old", "landed", "own", "joined"),
    [
        ("top end", "top new a fence end", "top new b fence end", "top new a fence new b fence end"),
        ("top gone end", "top end", "top gone b end", "top b end"),
        ("top old end", "top new end", "top b old end", "top b new end"),
        ("top end", "top a b end", "top b end", "top a b end"),
        ("top old end", "top old a end", "top b end", None),
    ],
    ids=["common lines", "a removed line", "a changed line", "the same entry", "no mere addition"],
)
@pytest.mark.parametrize("ending", [r"\n", r"\r\n"], ids=["LF", "CRLF"])
def test_a_union_has_all_that_each_side_added_and_nothing_that_one_removed(
    project, old, landed, own, joined, ending
):
    def write(words):
        return f"printf '%s{ending}' {words} > list"

    shell(project, f"{write(old)}; git add list; git commit --quiet --message List")
    files, onto = diverge(project, write(landed), write(own))
    texts, conflicts = merged(project, files, onto, union=lambda _: True)
    assert (conflicts, joined and " ".join(texts["list"].split())) == ("" if joined else "list", joined)


TASKS = f"{BATCH_TRAILER}: B"


@pytest.mark.parametrize(
    ("attribute", "entries", "message", "own", "joined"),
    [
        ("", ["a b c"], TASKS, "b", "a b c b"),
        ("", ["a", "b"], TASKS, "a", "a b"),
        ("list merge=union", ["a end"], TASKS, "b end", "a end b end"),
        ("list merge=union", ["a b"], "A squash.", "a", "a b"),
    ],
    ids=["inside another", "the same entry", "same end", "squashed"],
)
def test_a_tasks_entry_is_left_out_only_if_that_very_entry_has_landed(
    project, attribute, entries, message, own, joined
):
    project.commit({".gitattributes": attribute, "list": ""})
    add = "printf '%%s\\n' %s >> list"
    landed = "; ".join(f"{add % entry}; git commit -qam Add -m '{message}'" for entry in entries)
    files, _ = diverge(project, "touch other", add % own)
    onto = shell(project, f"git switch -q --detach {files.base}; {landed}; git rev-parse HEAD").strip()
    result = merge_into_batch(repository_of(project), "B", Policy(union=("list",)), files, onto)
    assert (result.conflicts, project.git("show", f"{result.tree}:list").split()) == ((), joined.split())


def test_a_merge_runs_no_filter_and_keeps_line_ends(project):
    project.commit({".gitattributes": "* filter=x\n", "dos": LOG.replace("\n", "\r\n")})
    sides = diverge(project, f"{TOP}; printf 'a\\r\\n' >> dos", f"{END}; printf 'b\\r\\n' >> dos")
    for key, value in (
        ("filter.x.smudge", "false"),
        ("filter.x.required", "true"),
        ("core.autocrlf", "true"),
    ):
        project.git("config", key, value)
    assert merged(project, *sides) == ({"log": f"top\n{LOG}end\n", "dos": MARKED}, "dos")
    assert b"20\r\n" in repository_of(project).objects.read_blob(node_of(project, *sides, "dos")[0].id)


@pytest.mark.extended
@pytest.mark.parametrize(("start", "conflicts"), [("HEAD", ()), ("HEAD^", ("lib",))])
def test_a_submodule_that_both_moved_merges_if_one_commit_holds_the_other(project, start, conflicts):
    add_submodule(project, "lib", {"a": ""})
    step = "git -C lib commit -q --allow-empty -m"
    files, onto = diverge(project, f"{step} 1", f"git -C lib switch -q --detach {start}; {step} 2")
    node, found = node_of(project, files, onto, "lib")
    assert (node.id, found) == (project.git("-C", "lib", "rev-parse", "HEAD"), conflicts)


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["sha256", "reftable", "partial", "sparse"])
def test_it_merges_in_every_kind_of_repository(project, kind):
    if kind in ("sha256", "reftable"):
        option = "--object-format=sha256" if kind == "sha256" else "--ref-format=reftable"
        if kind == "reftable" and "ref-format" not in project.call("git", "init", "-h").stdout:
            pytest.skip("This git has no reftable.")
        shell(project, f"rm -rf .git README.md; git init -q {option}; git config user.name A")
        project.git("config", "user.email", "a@example.com")
    files, onto = diverge(project, f"{TOP}; mv log old/log; echo 1 > old/x", f"{END}; echo 2 > old/x")
    if kind == "partial":
        shell(project, f"git branch landed {onto}; git branch lane; git config uploadpack.allowFilter true")
        clone = "git clone -q --no-checkout --filter=blob:none file://$PWD/../origin.git fresh"
        shell(project, f"mv .git ../origin.git; {clone}; mv fresh/.git .")
    if kind == "sparse":
        project.git("sparse-checkout", "init", "--cone")
    expected = {"log": None, "old/log": f"top\n{LOG}end\n", "old/x": MARKED}
    assert merged(project, files, onto) == (expected, "old/x")


@pytest.mark.parametrize("renamer", [0, 1], ids=["renamed there", "renamed here"])
def test_a_union_follows_a_rename_between_union_paths(project, renamer):
    sides = ["echo first >> log", "echo second >> log"]
    sides[renamer] += "; mv log news"
    files, onto = diverge(project, *sides)
    joined = {"log": None, "news": f"{LOG}first\nsecond\n"}
    assert merged(project, files, onto, union=lambda _: True) == (joined, "")
    for only in ("log", "news"):
        assert merged(project, files, onto, union=only.__eq__)[1] == "news"
