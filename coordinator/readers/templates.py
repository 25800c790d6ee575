"""Templates: from one task with `for_each` to a task for each file."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any, TypeAlias

from coordinator.readers.places import Places, id_part
from kernel.intent import Listing
from kernel.scope import escaped

Data: TypeAlias = dict[str, Any]
Lister: TypeAlias = Callable[[tuple[str, ...], str | None, tuple[str, ...]], tuple[Listing, tuple[str, ...]]]
"""The files for a `for_each` and a `matching`, except the plan's own. Raises `Fault`."""


def task_ids(written: str, paths: Sequence[str], taken: set[str]) -> tuple[str, ...]:
    """An id for each path. `taken` has the plan's ids in lower case, and gains these."""
    plain = [Places(path).in_id(written) for path in paths]
    counts, numbers = Counter(map(str.lower, plain)), Counter[str]()
    ids = []
    for path, name in zip(paths, plain, strict=True):
        if counts[name.lower()] > 1 or name.lower() in taken:
            folder = id_part(PurePosixPath(path).parent.name.replace(".", "-"))[:12]
            name = f"{name}-{folder}".rstrip("-")  # noqa: PLW2901
        unique = name
        while unique.lower() in taken:
            numbers[name.lower()] += 1
            unique = f"{name}-{numbers[name.lower()] + 1}"
        taken.add(unique.lower())
        ids.append(unique)
    return tuple(ids)


def filled(template: Data, path: str) -> Data:
    """The keys of `template` for the file `path`. Raises `Fault`."""
    places, in_entry = Places(path), Places("/".join(map(escaped, path.split("/")))).in_text

    def check(written: Data) -> Data:
        run = written["run"]
        table = written | {"run": places.in_shell(run) if isinstance(run, str) else places.in_argv(run)}
        table |= {"assertion": places.in_text(written["assertion"])} if "assertion" in written else {}
        table |= {"cwd": in_entry(written["cwd"])} if "cwd" in written else {}
        for key in filter(written.get, ("inputs", "writable_paths")):
            table[key] = list(map(in_entry, written[key]))
        return table

    task = template | {
        "goal": places.in_text(template["goal"]),
        "scope": list(map(in_entry, template["scope"])),
    }
    if subject := template.get("subject"):
        task["subject"] = " ".join(places.in_text(subject).splitlines())
    return task | {"checks": list(map(check, template["checks"]))}
