"""The programs and packages that a command lacks: from its text, or from its output once it has failed."""

import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise

import trio

from lanes.text import one_line

_SEPARATORS = ("&&", "||", "|", ";", "(", "&")
_BEFORE_A_COMMAND = ("!", "{", "if", "then", "elif", "else", "while", "until", "do", "exec", "time", "env")
_NO_PROGRAM = ("}", "fi", "done", "for", "case", "esac")
_NOT_FOUND = re.compile(
    r"""(?:No module named|Cannot find (?:module|package)|cannot load such file --)"""
    r""" ['"]?(?P<module>@?[A-Za-z_][\w@/.-]*)"""
    r"|^\S*sh: (?:(?:line )?\d+: )?(?P<program>\w[\w.+-]*): (?:command )?not found",
    re.MULTILINE,
)


async def syntax_error(script: str, env: Mapping[str, str]) -> str | None:
    """Return what `sh` has against the script, which it only reads."""
    read = await trio.run_process(["sh", "-nc", script], env=env, capture_stderr=True, check=False)
    return one_line(read.stderr.decode(errors="replace")) if read.returncode else None


def programs_of(script: str) -> Iterator[str]:
    """Yield the programs that a script plainly starts, by name or by path from the folder where it starts."""
    # The further lines of a here-document or a `case` are no commands.
    first_line = script.partition("\n")[0] if "<<" in script or "esac" in script else script
    lexer = shlex.shlex(
        first_line.replace("\\\n", " ").replace("\n", " ; "), posix=True, punctuation_chars=True
    )
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        return
    is_first, has_moved = True, False
    for word, following in pairwise([*words, ""]):
        if word in ("case", "PATH", ".", "source", "export") or word.startswith("PATH=") or following == "()":
            if is_first:  # From here on, a name may mean something else.
                return
        elif word in _SEPARATORS or (is_first and (word in _BEFORE_A_COMMAND or re.match(r"\w+=", word))):
            is_first = True
            continue
        if is_first and word not in _NO_PROGRAM and re.fullmatch(r"[\w./][\w./+-]*", word):
            has_moved = has_moved or word == "cd"
            if not (has_moved and "/" in word):
                yield word
        is_first = False


async def not_on_path(names: Collection[str], env: Mapping[str, str]) -> list[str]:
    """Return the names that are neither programs on PATH nor the shell's own commands."""
    absent = [name for name in names if not shutil.which(name, path=env.get("PATH"))]
    return [name for name in absent if not await _is_built_in(name, env)]


def probe(name: str) -> str:
    """Return a script that passes if the shell finds this program."""
    return f"test -x {shlex.quote(name)}" if "/" in name else f"command -v {shlex.quote(name)}"


async def _is_built_in(name: str, env: Mapping[str, str]) -> bool:
    found = await trio.run_process(["sh", "-c", probe(name)], env=env, capture_stdout=True, check=False)
    return found.returncode == 0


def names_in(paths: Iterable[str]) -> set[str]:
    """Return the names of these files and their folders, as code would import them."""
    return {part.partition(".")[0].replace("-", "_") for path in paths for part in path.split("/")}


def missing_dependency(output: str, own_names: set[str]) -> str | None:
    """Return a package or a program that `output` reports as missing, and that is none of `own_names`."""
    for found in _NOT_FOUND.finditer(output):
        name = (found["module"] or found["program"]).rstrip(".")
        # An npm package's name may have a scope before it, and a path or a submodule after it.
        package = name.split("/")[:2][-1] if name.startswith("@") else name.split("/")[0]
        if not names_in([package]) <= own_names:
            return name
    return None
