"""Names that are one name on a disk that ignores letter case and Unicode normal forms, as a Mac's does."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from kernel.evidence import FileChange
from lanes.git.files import folders_of
from lanes.git.objects import Objects, folder_id

CLASH = "has a name that differs from another only in case or Unicode form, which a Mac cannot check out"


def name_clashes(objects: Objects, base: str, tree: str, changes: Iterable[FileChange]) -> list[str]:
    """Return the new files and folders of `tree` that clash, and what they clash with. Blocking.

    `changes` lead from the tree `base` to it. A clash that `base` has already does not count.
    """

    @cache
    def listing(folder: str) -> dict[str, list[str]]:
        names = defaultdict(list)
        if found := folder_id(objects.find(tree, folder)) if folder else tree:
            for entry in objects.compare(None, found):
                names[_folded(entry.path)].append(f"{folder}/{entry.path}".lstrip("/"))
        return names

    @cache
    def spellings(path: str) -> list[str]:
        parent, _, name = path.rpartition("/")
        folders = spellings(parent) if parent else [""]
        return [other for folder in folders for other in listing(folder).get(_folded(name), ())]

    added = (change.path for change in changes if change.old is None)
    paths = {path for file in added for path in (file, *folders_of(file))}
    clashing = (path for path in paths if len(spellings(path)) > 1 and not objects.find(base, path))
    return sorted({other for path in clashing for other in spellings(path)})


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())
