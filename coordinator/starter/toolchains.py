"""Finding a repository's projects, at its root and in its folders, and the toolchain of each."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from coordinator.input_faults import Fault
from coordinator.starter.catalog import MANIFESTS, TOOLCHAINS, Language, Toolchain
from coordinator.starter.folder import Folder
from coordinator.starter.node_projects import node_projects
from coordinator.starter.npm_scripts import WATCHES
from coordinator.starter.project import Project, plain_project
from coordinator.starter.python_projects import python_projects
from lanes.text import listed

_MAX_DEPTH = 3
_MAX_FOLDERS = 20
_MANIFEST = re.compile("|".join(f"(?P<{language}>{names})" for language, names in MANIFESTS.items()))
# A manifest in such a folder is not that of the product. A scope entry cannot spell a wildcard.
_ASIDE = re.compile(
    r"(^|/)(\.[^/]*|_*(examples?|samples?|demos?|templates?|docs?|website|tests?|e2e|fixtures?|testdata|fuzz"
    r"|bench(es|marks?)?|playgrounds?|vendor|third[-_]party|node_modules)_*)/|[*?{\\]|(^|/)\s",
    re.IGNORECASE,
)
_TEST_RULE = re.compile(r"^(?:[\w./-]+ +)*test(?: +[\w./-]+)* *::?(?![:=])(.*(?:\n\t.*)*)", re.MULTILINE)
_PHONY_TEST = re.compile(r"^\.PHONY *:.*(?<![^\s:])test(?!\S)", re.MULTILINE)
_WATCH = re.compile(r"--watch(All)?(?![=\w-])|\b(watchexec|entr|nodemon|ptw|cargo watch)\b")


def _make_projects(toolchain: Toolchain, folder: Folder) -> list[Project]:
    name = next(filter(folder.has, ("GNUmakefile", "makefile", "Makefile")), "Makefile")
    text, project = (
        re.sub(r"\\\n", " ", folder.text(name).replace("\r\n", "\n")),
        plain_project(toolchain, folder),
    )
    if not (rules := _TEST_RULE.findall(text)):
        return []
    if any(map(_WATCH.search, rules)):
        return [replace(project, suite=None, left_out=(f"`{project.suite}` {WATCHES}",))]
    # Otherwise make takes a folder named `test` for the finished target, and runs nothing.
    return [
        replace(project, suite="make -B test")
        if folder.has("test") and not _PHONY_TEST.search(text)
        else project
    ]


_READERS: Mapping[Language, Callable[[Toolchain, Folder], list[Project]]] = {
    "python": python_projects,
    "node": node_projects,
    "make": _make_projects,
}


@dataclass(frozen=True)
class Detector:
    root: Path
    tracked: Collection[str]
    unsupported: list[str] = field(default_factory=list)

    def toolchains(self) -> list[Project]:
        """Return the projects, with commands for the root. What cannot be read is added to `unsupported`."""
        top, found = Folder(self.root, frozenset(self.tracked)), list[Project]()
        covered: defaultdict[Language, list[str]] = defaultdict(list)
        candidates, skipped = self._candidates(), []
        for path, language in candidates:
            if path.startswith(tuple(covered[language])) or (language == "make" and _is_tested(path, found)):
                continue
            if len({project.folder for project in found if project.setup}) >= _MAX_FOLDERS:
                skipped.append(path)
                continue
            folder = replace(top, path=path)
            try:
                toolchain = _toolchain_of(folder, language)
                read = _READERS.get(language)
                projects = read(toolchain, folder) if read else [plain_project(toolchain, folder)]
                covered[language] += [path] if any(map(folder.shows, toolchain.workspace)) else []
            except Fault as fault:
                self.unsupported.append(str(fault))
                continue
            covered[language] += (member for project in projects for member in project.members)
            # Within another project, one that has nothing to check is not worth its install.
            is_inner = any(path.startswith(project.folder) and path != project.folder for project in found)
            if not is_inner or any(
                project.suite or project.linters or project.left_out for project in projects
            ):
                found += projects
        if skipped:
            self.unsupported.append(f"There are too many projects to take in {listed(skipped, 5)} too")
        return [project.seen_from_the_root() for project in found]

    def _candidates(self) -> list[tuple[str, Language]]:
        """Return each folder with a manifest, and its language. Outer ones come first, and Makefiles last."""
        found = set()
        for path in (*self.tracked, *(path.name for path in self.root.iterdir())):
            folder, name = posixpath.split(path)
            if (manifest := _MANIFEST.fullmatch(name)) and path.count("/") <= _MAX_DEPTH:
                folder = posixpath.join(folder, "")
                if path.isprintable() and not _ASIDE.search(folder) and (self.root / path).exists():
                    found |= {(folder, language) for language in MANIFESTS if manifest[language]}
        order = list(MANIFESTS)
        return sorted(found, key=lambda pair: (pair[1] == "make", pair[0].split("/"), order.index(pair[1])))


def _toolchain_of(folder: Folder, language: Language) -> Toolchain:
    known = [toolchain for toolchain in TOOLCHAINS if toolchain.language == language]
    shown = (toolchain for toolchain in known if any(map(folder.shows, toolchain.signs)))
    hinted = (toolchain for toolchain in known if any(map(folder.shows, toolchain.hints)))
    return next(shown, None) or next(hinted, known[-1])


def _is_tested(path: str, projects: list[Project]) -> bool:
    """Return whether a project in, above or beneath the folder has a suite already."""
    return any(
        project.suite and (path.startswith(project.folder) or project.folder.startswith(path))
        for project in projects
    )
