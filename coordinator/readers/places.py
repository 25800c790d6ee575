"""Filling in a template's places, `{path}`, `{dir}`, `{name}` and `{stem}`, as each key of a task needs."""

import re
import shlex
import unicodedata
from collections.abc import Callable
from pathlib import PurePosixPath

from coordinator.input_faults import Fault, shown

# `${name}` is a variable of the shell's.
_PLACE = r"(?<!\$)\{(?P<place>path|dir|name|stem)\}"
_PLACES = re.compile(_PLACE)
_SHELL_PARTS = re.compile(rf"""(?P<around>["']?){_PLACE}(?P=around)|\\[^{{]|<<|(?<!\S)#|["'`\n]""")
_SHELLS = re.compile(r"(?:.*/)?(?:ba|da|k|z)?sh")
_MAX_ID = 110  # Leaves room for what makes it unique.


class Places:
    """The values for one file."""

    def __init__(self, path: str) -> None:
        file = PurePosixPath(path)
        self._values = {"path": path, "dir": str(file.parent), "name": file.name, "stem": file.stem}

    def in_text(self, text: str) -> str:
        return self._filled(text, str)

    def in_id(self, text: str) -> str:
        name = re.sub(r"\.{2,}", ".", self._filled(text, id_part)).lstrip("._-")[:_MAX_ID]
        return re.sub(r"(?i)\.(?=lock$)", "-", name.rstrip(".-")) or "file"

    def in_argv(self, argv: list[str]) -> list[str]:
        is_shell = [bool(_SHELLS.fullmatch(argument)) for argument in argv]
        return [
            self.in_shell(argument)
            if any(is_shell[:index]) and re.fullmatch(r"-[a-z]*c", argv[index - 1])
            else _PLACES.sub(self._argument, argument)
            for index, argument in enumerate(argv)
        ]

    def in_shell(self, script: str) -> str:
        """Raises `Fault` where a value needs quoting, and quoting would not make it one word."""
        closer = ""

        def fill(found: re.Match[str]) -> str:
            nonlocal closer
            part = found[0]
            if not found["place"]:
                if not closer:
                    closer = {"#": "\n", "<<": "the end", "\n": ""}.get(part, "" if part[0] == "\\" else part)
                elif closer == part or (closer == "'" and part == "\\'"):
                    closer = ""
                return part
            value = self._argument(found)
            if shlex.quote(value) == value:
                return found["around"] + value + found["around"]
            if closer or script[: found.start()].endswith("\\"):
                raise Fault(
                    f"{{{found['place']}}} stands in quotes, a comment or a here-document, where"
                    f" {shown(value)} would not be one word; write it outside them"
                )
            return shlex.quote(value)

        return _SHELL_PARTS.sub(fill, script)

    def _argument(self, found: re.Match[str]) -> str:
        """A path that starts an argument must not pass for an option."""
        value, before = self._values[found["place"]], found.string[: found.start()]
        is_option = value[0] == "-" and found["place"] in ("path", "dir") and not before[-1:].strip()
        return f"./{value}" if is_option else value

    def _filled(self, text: str, spell: Callable[[str], str]) -> str:
        return _PLACES.sub(lambda found: spell(self._values[found["place"]]), text)


def has_place(text: str) -> bool:
    return bool(_PLACES.search(text))


def id_part(text: str) -> str:
    letters = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return re.sub(r"[^A-Za-z0-9._]+", "-", letters).strip("-")
