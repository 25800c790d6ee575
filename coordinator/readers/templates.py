"""Templates: from one task with `for_each` to a task for each file."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import PurePosixPath
from typing import Any, TypeAlias

from coordinator.input_faults import Fault, shown
from coordinator.readers.places import Places, id_part
from kernel.intent import Listing
from kernel.scope import Entry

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


def filled(template: Data, path: str, paths: Collection[str]) -> Data:
    """The keys of `template` for the file `path`, which is one of `paths`. Raises `Fault`."""
    places = Places(path)

    def entries(written: list[str]) -> list[str]:
        for text in written:
            # Rather no task than one whose scope is wider than its author meant.
            if (entry := places.in_scope(text)) != (meant := places.in_text(text)):
                others = (each for each in paths if each != path and Entry.parse(entry).covers(each))
                if meant == path and (other := next(others, None)):
                    raise Fault(f"no scope entry names this file without {shown(other)}; rename one of them")
        return list(map(places.in_scope, written))

    def check(written: Data) -> Data:
        run = written["run"]
        table = written | {"run": places.in_shell(run) if isinstance(run, str) else places.in_argv(run)}
        table |= {key: places.in_text(written[key]) for key in ("assertion", "cwd") if key in written}
        table |= {"inputs": entries(written["inputs"])} if written.get("inputs") else {}
        if written.get("writable_paths"):
            table["writable_paths"] = list(map(places.in_text, written["writable_paths"]))
        return table

    task = template | {"goal": places.in_text(template["goal"]), "scope": entries(template["scope"])}
    if subject := template.get("subject"):
        task["subject"] = " ".join(places.in_text(subject).splitlines())
    return task | {"checks": list(map(check, template["checks"]))}
