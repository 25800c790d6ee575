"""Which task wrote a line, in the batch's head or in one that a rebuild has replaced since."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from integration_guard.audit import trailer
from kernel.audit import AUDIT_ROOT
from lanes.commit_message import TASK_TRAILER
from lanes.git.authors import blame
from lanes.git.repository import Repository

# As in `a/b.py:12`, `File "a/b.py", line 12`, `a/b.ts(12,5)`, and Actions' `::error file=a/b.py,line=12`.
_LINE_NUMBER = re.compile(r'(?::|", line |\(|:\[|,line=| line )(\d{1,9})\b')
_PATH = re.compile(r"[\w./@+-]+")
_FAILURE = re.compile(r"fail|error|panic|would reformat", re.IGNORECASE)
_PASSED = re.compile(r"\bPASS(?:ED)?\b")


class Authorship:
    """Of the commits that `head` has and `bases` lack. A commit's trailer names its task."""

    def __init__(
        self, repository: Repository, head: str, bases: Iterable[str], task_ids: Collection[str]
    ) -> None:
        self._git = repository.git
        self._range = (head, *(f"^{base}" for base in bases))
        named = {
            commit.id: trailer(commit, TASK_TRAILER) for commit in repository.log("--no-merges", *self._range)
        }
        self._tasks = {commit: name if name in task_ids else None for commit, name in named.items()}
        """None for a person's commit."""

    def of_lines(self, path: str, first: int, last: int) -> str | None:
        """The task that wrote most of these lines. If the batch wrote none of them, that of the file."""
        blamed = self._blame(path)
        # From the end: a comment is shown under its last line, so that one decides a tie.
        lines = (number for number in sorted(blamed, reverse=True) if first <= number <= last)
        writers = Counter(blamed[number] for number in lines)
        return writers.most_common(1)[0][0] if writers else self.of_file(path)

    def of_removed_line(self, path: str, text: str) -> str | None:
        """By its text, since its number depends on which two commits the reviewer was comparing."""
        removers = set()
        for commit in self._commits_by_path.get(path, ()):
            options = ("-p", "-U0", "--no-color", "--no-commit-id")
            patch = self._git.text("diff-tree", *options, commit, "--", f":(literal){path}")
            if f"-{text}" in patch.splitlines():
                removers.add(self._tasks[commit])
        return _only(removers) if removers else self.of_file(path)

    def of_file(self, path: str) -> str | None:
        """The task that changed it, if nobody else did."""
        return _only({self._tasks[commit] for commit in self._commits_by_path.get(path, ())})

    def of_output(self, output: str) -> list[str]:
        """The tasks at whose lines a failed check points; or else at whose files; or else the only task."""
        places = list(dict.fromkeys(self._places(output)))
        blames = {path: self._blame(path) for path in {path for path, line in places if line}}
        by_line = [blames[path][line] for path, line in places if line and line in blames[path]]
        found = by_line or [self.of_file(path) for path, _ in places] or [_only(set(self._tasks.values()))]
        return list(dict.fromkeys(filter(None, found)))

    def _places(self, output: str) -> Iterator[tuple[str, int | None]]:
        """Test runners list the files that pass too, so a bare name counts only on a line of failure."""
        for line in output.replace("\\", "/").splitlines():
            is_failure = _FAILURE.search(line)
            if _PASSED.search(line) or ("warning" in line.lower() and not is_failure):
                continue
            for word in _PATH.finditer(line):
                number = _LINE_NUMBER.match(line, word.end())
                if (number or is_failure) and (path := self._changed_path(word[0].rstrip("."))):
                    yield path, int(number[1]) if number else None

    def _changed_path(self, name: str) -> str | None:
        """CI names a file from the root of its machine, or from a folder of the repository."""
        name = name.removeprefix("./")
        same_name = self._paths_by_name.get(name.rpartition("/")[2], ())
        if within := [path for path in same_name if f"/{name}".endswith(f"/{path}")]:
            return max(within, key=len)
        return _only({path for path in same_name if path.endswith(f"/{name}")})

    def _blame(self, path: str) -> dict[int, str | None]:
        """The lines that these commits wrote, each with its task. Empty if `head` lacks the file."""
        if path not in self._commits_by_path:
            return {}
        commits = blame(self._git, path, *self._range)
        return {line: self._tasks[commit] for line, commit in commits.items() if commit in self._tasks}

    @cached_property
    def _commits_by_path(self) -> dict[str, Sequence[str]]:
        options = ("--stdin", "-r", "-z", "--name-only", "--no-renames")
        fields = self._git.fields(
            "diff-tree", *options, stdin="".join(f"{c}\n" for c in self._tasks).encode()
        )
        found: dict[str, list[str]] = defaultdict(list)
        commit = ""
        for field in fields:
            if field in self._tasks:
                commit = field
            elif not field.startswith(f"{AUDIT_ROOT}/"):
                found[field].append(commit)
        return dict(found)

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self._commits_by_path:
            found[path.rpartition("/")[2]].append(path)
        return found


def _only(values: Collection[str | None]) -> str | None:
    return next(iter(values)) if len(values) == 1 else None
