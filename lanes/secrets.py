"""The user's secrets: finding them, and masking them in what comes in from agents and checks.

A secret is the value of a variable whose name says so, or of a key in a `copy` file, unless the base has it.
"""

import json
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from lanes.git.files import is_tool_cache
from lanes.git.repository import Repository

_SHORTEST = 8
_SHORTEST_UNNAMED = 12
"""For a value whose name does not say that it is a secret."""
_MAX_FILE_BYTES = 100_000

_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase)|secret|token|credential|(?:api|access|private|secret)key|(?:ssh|pg|db)pass)s?(?![a-z])"
    r"|(?<![a-z])(?:keys?|pass|pwd?|pat|auth|authorization|bearer|jwt|creds|salt|dsn|cookie|webhook)(?![a-z])"
)
_ABOUT_A_SECRET = re.compile(
    r"(?:^|_)(?:file|path|dir|sock|mode|type|method|provider|name|host|user|domain|region|model|version"
    r"|env|environment|locale|lang|tz|timezone|algorithm|ttl|timeout|expiry|expiration|ms|seconds)$"
    r"|^git_config_"
)
"""A name that says that its value is something else."""
URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^@/\s]+)@")
_WORDS = re.compile(r"[a-z]+(?:[-_ ][a-z]+)*")
_PLAIN_PATH = r"(?:/(?:[a-z._-]{0,19}|v?\d))*"
_LOCAL_ADDRESS = re.compile(
    rf"[\w+]+://(?:[^@/]*@)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::\d+)?{_PLAIN_PATH}"
)
_NO_SECRET = re.compile(
    rf"(?:[\w+]+://[a-z._-]*(?::\d+)?|\.\.?){_PLAIN_PATH}|[a-z._-]+@[a-z.-]+\.[a-z]+|[\d.: -]+|.*\s.*"
)
"""An address or a path of plain words, a mail address, a number, or a sentence."""
_INNER_VALUE = re.compile(r"""([A-Za-z_][\w.-]{0,99}+)"?(?:=|": *")([^\s;&",]+)""")
"""In a connection string, the query of an address, or JSON."""
_URL_USER = re.compile(r"://([^/:@\s]+)(?::[^@/\s]*)?@")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/.~-]{16,}=*")
_ASSIGNMENT = re.compile(
    r"""([A-Za-z_][\w.-]{0,99}+)["']?[ \t]*[=:](?!//)[ \t]*"""
    r"""(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s"'{\[][^\r\n]*))"""
)
_BARE_TOKEN = re.compile(r"^[\w+/.-]{20,}={0,2}(?=\r?$)", re.MULTILINE)
_SETTINGS_FILE = re.compile(
    r"(?:^|/)(?:(?:env)?\.[^/]*|[^/.]+|[^/]*\.(?:env|vars|tfvars|json|toml|ya?ml|ini|cfg|conf|properties|pem|key))$"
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
        text = os.fsdecode((root / path).read_bytes().removeprefix(BOM_UTF8))
        file_name = re.sub(r"\W", "_", Path(path).name.strip(".")).upper()
        is_settings = bool(_SETTINGS_FILE.search(path) or (path.endswith(".txt") and _is_named(file_name)))
        found |= dict.fromkeys(_in_addresses(text), file_name)
        found |= dict.fromkeys(_BARE_TOKEN.findall(text) if is_settings else (), file_name)
        for name, quoted, literal, bare in _ASSIGNMENT.findall(text):
            value = quoted.replace("\\n", "\n") or literal or re.sub(r"\s+#.*|[,;]?\s*$", "", bare)
            # In source code, what follows the sign is a value only if it is quoted.
            found |= _values(name, value, is_any_name=is_settings) if is_settings or not bare else {}
    return found


def _values(name: str, value: str, *, is_any_name: bool = False) -> dict[str, str]:
    """Return the parts of `value` that are secret, each with `name`. Each line counts by itself."""
    lines = [line.strip() for line in value.splitlines() if not line.startswith("-----")]
    lines = [line for line in lines if not _LOCAL_ADDRESS.fullmatch(line)]
    inner = (each for key, each in _INNER_VALUE.findall(value) if _is_named(key))
    parts = [*_in_addresses(value), *_meaningful(inner, _SHORTEST)]
    if _is_named(name):
        parts += _meaningful(lines, _SHORTEST)
        words = re.split(r"[\s,]+|\\n", value)  # As in `Bearer KEY`, or a list of keys.
        parts += _meaningful(filter(_RANDOM.fullmatch, words), _SHORTEST)
    elif is_any_name and not _ABOUT_A_SECRET.search(_words(name)):
        parts += _meaningful((line for line in lines if not _NO_SECRET.fullmatch(line)), _SHORTEST_UNNAMED)
    return dict.fromkeys(parts, name)


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _is_named(name: str) -> bool:
    """Return whether `name` says that its value is a secret."""
    return bool(_SECRET_NAME.search(_words(name))) and not _ABOUT_A_SECRET.search(_words(name))


def _in_addresses(text: str) -> list[str]:
    """Return the passwords of the addresses in `text`, and any token that stands in a user's place."""
    passwords = (spelling for each in URL_PASSWORD.findall(text) for spelling in (each, unquote(each)))
    return [*_meaningful(passwords, _SHORTEST), *filter(_RANDOM.fullmatch, _URL_USER.findall(text))]


def _meaningful(values: Iterable[str], shortest: int) -> Iterator[str]:
    """Yield those that cannot turn up by chance, as `postgres` or a file's path can."""
    for value in values:
        is_path = value.startswith("/") and os.path.lexists(value)
        if len(value) >= shortest + 4 * bool(_WORDS.fullmatch(value)) and not is_path and "\0" not in value:
            yield value
