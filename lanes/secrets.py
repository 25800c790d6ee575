"""The user's secrets: finding them, and masking them in what comes in from agents and checks.

A secret is the value of a variable whose name says so, or of a key in a `copy` file, unless the base has it.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from lanes.git.files import is_tool_cache
from lanes.git.repository import Repository

_SHORTEST = 8
_SHORTEST_UNNAMED = 12
"""For a value whose name does not say that it is a secret."""
_MAX_FILE_BYTES = 100_000

_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase)|secret|token|apikey|credential)s?(?![a-z])"
    r"|(?<![a-z])(?:key|pass|pwd|pat|auth|authorization|dsn|cookie|webhook)(?![a-z])"
)
_ABOUT_A_SECRET = re.compile(
    r"_(?:file|path|dir|sock|mode|type|method|provider|name|host|user)$|^git_config_"
)
URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^@/\s]+)@")
_WORDS = re.compile(r"[a-z]+(?:[-_ ][a-z]+)*")
_NO_SECRET = re.compile(r"\w+://(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::\d+)?[\w/.-]*|[\d.: -]+|.*\s.*")
_ASSIGNMENT = re.compile(
    r"""([A-Za-z_][\w.-]*)["']?[ \t]*[=:][ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s"'{\[][^\r\n]*))"""
)
_BARE_TOKEN = re.compile(r"^[\w+/.-]{20,}={0,2}(?=\r?$)", re.MULTILINE)
_SETTINGS_FILE = re.compile(
    r"(?:^|/)(?:\.[^/]*|[^/.]+|[^/]*\.(?:env|vars|tfvars|json|toml|ya?ml|ini|cfg|conf|properties|pem|key))$"
)
_COLOURS = re.compile(rb"\x1b\[[0-9;]*m")


class Secrets:
    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` has the name of each value. A masked text has `$NAME` in the value's place."""
        self._masks = {
            os.fsencode(spelling): os.fsencode(f"${name}")
            for value, name in names.items()
            for spelling in (value, json.dumps(value)[1:-1], quote(os.fsencode(value), safe=""))
        }
        longest_first = sorted(self._masks, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, longest_first)) or b"(?!)")

    def __bool__(self) -> bool:
        return bool(self._masks)

    def mask(self, text: str) -> str:
        return os.fsdecode(self.mask_bytes(text.encode(errors="surrogateescape"))) if self else text

    def mask_bytes(self, data: bytes) -> bytes:
        if not any(value in data for value in self._masks):  # Far quicker than the pattern.
            return data
        return self._pattern.sub(lambda found: self._masks[found[0]], data)

    def are_new_in(self, new: bytes, old: bytes) -> bool:
        """Return whether `new` holds a secret that `old` does not."""
        return any(value in new and value not in old for value in self._masks)

    def mask_chunk(self, data: bytes) -> tuple[bytes, bytes]:
        """Mask a part of a stream. Returns what is safe, and the end, which may be a secret's beginning."""
        if not self:
            return data, b""
        # A test runner may colour a part of a value, and the colours are stripped when the log is shown.
        if b"\x1b" in data and self.are_new_in(plain := _COLOURS.sub(b"", data), data):
            data = plain
        cut = len(data)
        for value in self._masks:
            start = data.find(value[:1], max(len(data) - len(value) + 1, 0))
            while start >= 0 and not value.startswith(data[start:]):
                start = data.find(value[:1], start + 1)
            cut = min(cut, start) if start >= 0 else cut
        for value in self._masks:  # The end of a whole secret may look like the beginning of one.
            if 0 <= (start := data.find(value, max(cut - len(value) + 1, 0))) < cut:
                cut = start
        return self.mask_bytes(data[:cut]), data[cut:]


NO_SECRETS = Secrets({})


def find_secrets(repository: Repository, env: Mapping[str, str], copies: Iterable[str], base: str) -> Secrets:
    """Return the secrets in `env` and in the untracked files `copies`, less those of `base`. Blocking."""
    names: dict[str, str] = {}
    for path in copies:
        names |= _in_file(repository.root, path)
    for name, value in env.items():
        names |= _values(name, value)
    if names:
        wanted = os.fsencode("\n".join(names))
        search = ("grep", "--no-color", "--no-line-number", "--no-column", "-I", "-h", "-o", "-F", "-f", "-")
        for known in repository.git.text(*search, base, "--", stdin=wanted, ok=(0, 1, 128)).split("\n"):
            names.pop(known, None)
    return Secrets(names)


def _in_file(root: Path, path: str) -> dict[str, str]:
    """In a file of settings every value counts, and in another only those whose key says so."""
    found: dict[str, str] = {}
    with suppress(OSError):
        if is_tool_cache(path) or (root / path).stat().st_size > _MAX_FILE_BYTES:
            return {}
        text = (root / path).read_text("utf-8-sig", errors="replace")
        is_settings = bool(_SETTINGS_FILE.search(path))
        for token in _BARE_TOKEN.findall(text) if is_settings else ():
            found[token] = re.sub(r"\W", "_", Path(path).name.strip(".")).upper()
        for name, quoted, literal, bare in _ASSIGNMENT.findall(text):
            value = quoted.replace("\\n", "\n") or literal or re.sub(r"\s+#.*|[,;]?\s*$", "", bare)
            # In source code, what follows the sign is a value only if it is quoted.
            found |= _values(name, value, is_any_name=is_settings) if is_settings or not bare else {}
    return found


def _values(name: str, value: str, *, is_any_name: bool = False) -> dict[str, str]:
    """Return the parts of `value` that are secret, each with `name`. Each line counts by itself."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    is_named = bool(_SECRET_NAME.search(words)) and not _ABOUT_A_SECRET.search(words)
    lines = [line.strip() for line in value.splitlines() if not line.startswith("-----")]
    parts = [*_meaningful(URL_PASSWORD.findall(value), _SHORTEST)]
    if is_named:
        parts += _meaningful(lines, _SHORTEST)
    elif is_any_name:
        parts += _meaningful((line for line in lines if not _NO_SECRET.fullmatch(line)), _SHORTEST_UNNAMED)
    return dict.fromkeys(parts, name)


def _meaningful(values: Iterable[str], shortest: int) -> Iterator[str]:
    """Yield those that cannot turn up by chance, as `postgres` or a file's path can."""
    for value in values:
        is_path = value.startswith("/") and os.path.lexists(value)
        if len(value) >= shortest + 4 * bool(_WORDS.fullmatch(value)) and not is_path and "\0" not in value:
            yield value
