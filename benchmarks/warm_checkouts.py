"""Workloads in which lanes and checkouts are used again."""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import TRIVIAL_AGENT, Bench, Task, open_bench, trivial_tasks
from benchmarks.figures import Figure

# Its test needs its other file, so that the task is proven.
_AGENT = (
    f"{TRIVIAL_AGENT}; id=$LANEWAY_TASK_ID; echo"
    r""" "#[test] fn works() { dependency::work(); include_str!(\"../$id.txt\"); }" > "tests/$id.rs" """
)
# cargo runs a build script when it builds the crate from nothing, or when the script has changed.
_BUILD_SCRIPT = """use std::io::Write;
fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let tally = std::fs::OpenOptions::new().create(true).append(true).open(concat!(env!("BENCH"), "/builds"));
    tally.unwrap().write_all(b".").unwrap();
}
"""
_PACKAGE = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
_CRATE = {
    "Cargo.toml": _PACKAGE.format("app") + '[dependencies]\ndependency = { path = "vendor/dependency" }\n',
    "src/lib.rs": "",
    "tests/first.rs": "#[test] fn works() {}\n",
    "vendor/dependency/Cargo.toml": _PACKAGE.format("dependency"),
    "vendor/dependency/build.rs": _BUILD_SCRIPT,
    "vendor/dependency/src/lib.rs": "pub fn work() {}\n",
    ".gitignore": "target/\n",
}


def cargo(runs: int) -> Iterator[Figure]:
    """It counts builds, so one run is enough."""
    with open_bench() as bench:
        _start_crate(bench)
        # `init` keeps no cache where a crate has a build script, and here one counts the builds.
        first = _builds(bench, "first", "--keep", "target/")
        without = _builds(bench, "without", "--no-reuse-lanes")
    baseline = "no `keep` or `reuse_lanes`", [without]
    yield Figure("cargo: 8 tasks, 2 lanes, cold builds", [first], *baseline, unit="builds")
    yield Figure("cargo: the same", [first], "two each: lanes, guard, sweep", [6], 1, "builds")


def large(runs: int) -> Iterator[Figure]:
    tasks, adds = trivial_tasks(24), []
    with open_bench(files=50_000) as bench:
        for run in range(runs):
            place = str(bench.folder / f"worktree-{run}")
            adds.append(bench.time("git", "worktree", "add", "--quiet", "--detach", place).seconds)
        first = bench.run_batch(tasks, 4, "--reuse-lanes", slug="a").seconds / len(tasks)
    yield Figure("50,000 files: 24 tasks, 4 lanes, per task", [first], "one `git worktree add`", adds, 1)


def _start_crate(bench: Bench) -> None:
    bench.need("cargo", "rustc", "rustdoc", "cc", "ld", "as")
    bench.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")
    bench.env["CARGO_NET_OFFLINE"] = "true"
    bench.commit(_CRATE)
    bench.time("cargo", "generate-lockfile")
    bench.commit({}, "Lock")
    bench.time("laneway", "init")


def _builds(bench: Bench, slug: str, *flags: str) -> int:
    """How often one batch, with the settings that `init` wrote, builds the dependency."""
    (tally := bench.folder / "builds").write_text("")
    names = [f"{slug}{number}" for number in range(8)]
    tasks = [Task(name, [f"{name}.txt", f"tests/{name}.rs"], [f"cargo test --test {name}"]) for name in names]
    bench.run_batch(tasks, 2, *flags, agent=_AGENT, slug=slug)
    return len(tally.read_text())
