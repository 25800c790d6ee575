"""The user's secrets: finding them, and masking them in what comes in from agents and checks.

A secret is the value of a variable whose name says so, or of a key in a `.env` or `copy` file, unless
the base has it.
"""

import html
import json
import math
import os
import re
from base64 import b64encode, urlsafe_b64encode
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote

from kernel.evidence import TreeEntry
from lanes.git.files import is_tool_cache
from lanes.git.objects import SUBMODULE, diff
from lanes.git.repository import Repository
from lanes.git.union import is_lfs_pointer
from lanes.secret_pieces import Pieces
from lanes.text import one_line

_SHORTEST = 8
_SHORTEST_UNNAMED = 12
"""For a value whose name does not say that it is a secret."""
_MAX_FILE_BYTES = 100_000
_ENV_FILE = re.compile(r"\.env(?:rc|(?!.*\.(?:example|sample|template|dist)$)\.[^/]*)?$", re.IGNORECASE)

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
_TYPED = re.compile(r"(?:[A-Z]?[a-z]{1,14}(?:[A-Z][a-z]{2,14})*|[A-Z]{1,14})\d{0,4}|\d{0,5}|\w{,3}")
"""A word or a small number, as in `shop_test`, `config.settings.local` or `password123`."""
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
    r"(?:^|/)(?:(?:env)?\.[^/]*|[^/.]+|[^/]*\.(?:env|vars|tfvars|json|toml|ya?ml|ini|cfg|conf|properties|pem|key))$",
    re.IGNORECASE,
)
_GAP = rb"(?:[ \t\r\n]|\\n)*"
"""What a dump puts between the characters of an encoding, also once that is in JSON."""
_LINE_BREAK = rb"""(?:[ \t"'`\\+,]{0,9}+(?:\r?\n|(?<=\\)n)[ \t"'`+#]*+)?"""
"""What stands between the parts of a string that source code or a terminal has wrapped."""
_AROUND_A_BREAK = b" \t\r\n\"'`\\+,#"
_PUBLIC_BLOCK = re.compile(r"-----BEGIN ((?:\w+ )?PUBLIC KEY|CERTIFICATE)-----[^-]*-----END \1-----")
_COLOURS = re.compile(rb"\x1b\[[0-9;]*m")


class Secrets:
    def __init__(
        self, names: Mapping[str, str], is_public: Callable[[bytes], bool] = lambda _: False
    ) -> None:
        """`names` has the name of each value. A masked text has `$NAME` in the value's place.

        `is_public` says whether a file may hold a piece of a value after all. It may block.
        """
        masks = {os.fsencode(value): os.fsencode(f"${name}") for value, name in names.items()}
        self._pieces, self._is_public = Pieces(masks), is_public
        self._long = {value: mask for value, mask in masks.items() if len(value) >= _SHORTEST_UNNAMED}
        self._encoded = {encoding: mask for value, mask in masks.items() for encoding in _encodings(value)}
        self._masks = self._encoded | {
            escape: mask for value, mask in masks.items() for escape in _escapes(value)
        }

    def __bool__(self) -> bool:
        return bool(self._masks)

    def mask(self, text: str) -> str:
        return os.fsdecode(self.mask_bytes(text.encode(errors="surrogateescape"))) if self else text

    def mask_bytes(self, data: bytes) -> bytes:
        if longest_first := sorted((mask for mask in self._masks if mask in data), key=len, reverse=True):
            data = re.sub(b"|".join(map(re.escape, longest_first)), lambda found: self._masks[found[0]], data)
        for value in self._encoded_in(data):
            wrapped = _GAP.join(re.escape(bytes([byte])) for byte in value)
            data = self._encoded[value].join(re.split(wrapped, data))
        for value, pattern in self._wrapped_in(data).items():
            data = self._long[value].join(pattern.split(data))
        return self._pieces.mask(data)

    def are_new_in(self, new: bytes, old: bytes) -> bool:
        """Return whether `new` holds a secret or a piece of one that `old` does not, also in an archive."""
        from lanes.compressed import with_contents  # Most commands do not need its libraries.

        new, before = with_contents(new), cache(lambda: with_contents(old))
        if any(value in new and value not in before() for value in self._masks):
            return True
        finders = self._encoded_in, self._wrapped_in
        if any((found := {*find(new)}) and found - {*find(before())} for find in finders):
            return True
        return not all(piece in before() or self._is_public(piece) for piece in self._pieces.found_in(new))

    def _wrapped_in(self, data: bytes) -> dict[bytes, re.Pattern[bytes]]:
        """Return the values that `data` has on one line or on several, each with its pattern."""
        joined = _without_breaks(data) if self._long else b""
        likely = (value for value in self._long if _without_breaks(value) in joined)
        patterns = {v: re.compile(_LINE_BREAK.join(re.escape(bytes([byte])) for byte in v)) for v in likely}
        return {value: pattern for value, pattern in patterns.items() if pattern.search(data)}

    def _encoded_in(self, data: bytes) -> set[bytes]:
        """Return the encodings that `data` has, whole or broken into lines or groups."""
        joined = data.replace(b"\\n", b"").translate(None, b" \t\r\n") if self else b""
        return {value for value in self._encoded if value in joined}

    def mask_chunk(self, data: bytes) -> tuple[bytes, bytes]:
        """Mask a part of a stream. Returns what is safe, and the end, which may be a secret's beginning."""
        if not self:
            return data, b""
        # A test runner may colour a part of a value, and the colours are stripped when the log is shown.
        if b"\x1b" in data and self.mask_bytes(plain := _COLOURS.sub(b"", data)) != plain:
            data = plain
        cut = len(data)
        for value in self._masks:
            start = data.find(value[:1], max(len(data) - len(value) + 1, 0))
            while start >= 0 and not value.startswith(data[start:]):
                start = data.find(value[:1], start + 1)
            cut = min(cut, start) if start >= 0 else cut
        cut = self._pieces.safe_end(data, cut)
        for value in self._masks:  # The end of a whole secret may look like the beginning of one.
            if 0 <= (start := data.find(value, max(cut - len(value) + 1, 0))) < cut:
                cut = start
        return self.mask_bytes(data[:cut]), data[cut:]


def _without_breaks(data: bytes) -> bytes:
    return data.replace(b"\\n", b"").translate(None, _AROUND_A_BREAK)


def _escapes(value: bytes) -> set[bytes]:
    """Return `value` as it is, and as JSON, an address, HTML or UTF-16 would spell it."""
    text = os.fsdecode(value)
    in_json = [json.dumps(text, ensure_ascii=escape)[1:-1] for escape in (True, False)]
    in_json += [form.replace("/", "\\/") for form in in_json]
    quoted = [quote(value, safe=safe) for safe in ("", "/", "!*'()")] + [quote_plus(value)]
    quoted += [re.sub("%..", lambda escape: escape[0].lower(), form) for form in quoted]
    wide = text.encode("utf-16-le", errors="replace")[:-1]  # Without its last byte, it fits both orders.
    return {wide, *map(os.fsencode, (text, html.escape(text), *in_json, *quoted))}


def _encodings(value: bytes) -> set[bytes]:
    """Return what the hex or base64 of any text that holds `value` must have in it."""
    found = {value.hex().encode(), value.hex().upper().encode()}
    for before in range(3):  # base64 takes three bytes at a time, and the value may start at any of them.
        own = slice(math.ceil(before * 8 / 6), (before + len(value)) * 8 // 6)
        found |= {encode(bytes(before) + value)[own] for encode in (b64encode, urlsafe_b64encode)}
    return found


NO_SECRETS = Secrets({})


def find_secrets(repository: Repository, env: Mapping[str, str], copies: Iterable[str], base: str) -> Secrets:
    """Return the secrets in `env`, `.env` files and `copies`, less those of `base`. Blocking."""
    names: dict[str, str] = {}
    for path in _env_files(repository):
        names |= _in_file(repository.root, path, spare_words=True)
    for path in copies:
        names |= _in_file(repository.root, path)
    for name, value in env.items():
        names |= _values(name, value)
    if names:
        wanted = os.fsencode("\n".join(names))
        search = ("grep", "--no-color", "--no-line-number", "--no-column", "-I", "-h", "-o", "-F", "-f", "-")
        for known in repository.git.text(*search, base, "--", stdin=wanted, ok=(0, 1, 128)).split("\n"):
            names.pop(known, None)

    @cache
    def base_has(piece: bytes) -> bool:
        search = ("grep", "-l", "-I", "-F", "-f", "-", base, "--")
        return bool(repository.git.text(*search, stdin=piece, ok=(0, 1, 128)))

    return Secrets(names, base_has)


def first_leak(repository: Repository, secrets: Secrets, *revisions: str) -> str | None:
    """Return where the first of these commits that adds a secret has it, in words. Blocking."""
    objects = repository.objects

    def content(entry: TreeEntry | None) -> bytes:
        data = objects.read_blob(entry.id) if entry and entry.mode != SUBMODULE else b""
        if is_lfs_pointer(data) and (name := re.search(r"sha256:((..)(..)\w+)", os.fsdecode(data))):
            storage = repository.common_dir / repository.configuration.get("lfs.storage", "lfs")
            with suppress(OSError):  # A push uploads the file itself.
                return storage.joinpath("objects", name[2], name[3], name[1]).read_bytes()
        return data

    for commit in repository.log(*revisions) if secrets else ():
        if secrets.mask(commit.message) != commit.message:
            return f"the message of {commit.id[:12]}"
        parent = objects.tree_of(commit.parents[0]) if commit.parents else objects.write_empty_tree()
        for change in diff(objects, parent, objects.tree_of(commit.id)):
            path = secrets.mask(change.path)
            if change.new and (
                path != change.path or secrets.are_new_in(content(change.new), content(change.old))
            ):
                return f"{one_line(path)} in {commit.id[:12]}"
    return None


def _env_files(repository: Repository) -> Iterator[str]:
    """Yield the user's `.env` files, which an agent that misses one in its lane can fetch."""
    root = repository.root
    for path in repository.git.fields("ls-files", "-z", "--cached", "--others", "--directory"):
        inside = (path + file.name for file in (root / path).glob("*.*")) if path.endswith("/") else [path]
        yield from (name for name in inside if _ENV_FILE.search(name) and (root / name).is_file())


def _in_file(root: Path, path: str, *, spare_words: bool = False) -> dict[str, str]:
    """In a file of settings every value counts, and in another only those whose key says so.

    With `spare_words`, plain words also need such a key: an agent may come up with them by itself.
    """
    found: dict[str, str] = {}
    with suppress(OSError):
        if is_tool_cache(path) or (root / path).stat().st_size > _MAX_FILE_BYTES:
            return {}
        text = _PUBLIC_BLOCK.sub("", os.fsdecode((root / path).read_bytes().removeprefix(BOM_UTF8)))
        file_name = re.sub(r"\W", "_", Path(path).name.strip(".")).upper()
        is_settings = bool(_SETTINGS_FILE.search(path) or (path.endswith(".txt") and _is_named(file_name)))
        found |= dict.fromkeys(_in_addresses(text), file_name)
        found |= dict.fromkeys(_BARE_TOKEN.findall(text) if is_settings else (), file_name)
        for name, quoted, literal, bare in _ASSIGNMENT.findall(text):
            value = quoted.replace("\\n", "\n") or literal or re.sub(r"\s+#.*|[,;]?\s*$", "", bare)
            # In source code, what follows the sign is a value only if it is quoted.
            if is_settings or not bare:
                is_spared = spare_words and _is_plain_words(value)
                found |= _values(name, value, is_any_name=is_settings and not is_spared)
    return found


def _values(name: str, value: str, *, is_any_name: bool = False) -> dict[str, str]:
    """Return the parts of `value` that are secret, each with `name`. Each line counts by itself."""
    lines = [line.strip() for line in value.splitlines() if not line.startswith("-----")]
    lines = [line for line in lines if not _LOCAL_ADDRESS.fullmatch(line)]
    inner = (inner_value for key, inner_value in _INNER_VALUE.findall(value) if _is_named(key))
    parts = [*_in_addresses(value), *_meaningful(inner, _SHORTEST)]
    if _is_named(name):
        parts += _meaningful(lines, _SHORTEST)
        words = re.split(r"[\s,]+|\\n", value)  # As in `Bearer KEY`, or a list of keys.
        parts += _meaningful(filter(_RANDOM.fullmatch, words), _SHORTEST)
    elif is_any_name and not _ABOUT_A_SECRET.search(_words(name)):
        parts += _meaningful((line for line in lines if not _NO_SECRET.fullmatch(line)), _SHORTEST_UNNAMED)
    return dict.fromkeys(parts, name)


def _is_plain_words(value: str) -> bool:
    return all(map(_TYPED.fullmatch, re.split(r"[-_.,:;/@=?&+]", value)))


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _is_named(name: str) -> bool:
    """Return whether `name` says that its value is a secret."""
    return bool(_SECRET_NAME.search(_words(name))) and not _ABOUT_A_SECRET.search(_words(name))


def _in_addresses(text: str) -> list[str]:
    """Return the passwords of the addresses in `text`, and any token that stands in a user's place."""
    passwords = (
        spelling for password in URL_PASSWORD.findall(text) for spelling in (password, unquote(password))
    )
    return [*_meaningful(passwords, _SHORTEST), *filter(_RANDOM.fullmatch, _URL_USER.findall(text))]


def _meaningful(values: Iterable[str], shortest: int) -> Iterator[str]:
    """Yield those that cannot turn up by chance, as `postgres` or a file's path can."""
    for value in values:
        is_path = value.startswith("/") and os.path.lexists(value)
        if len(value) >= shortest + 4 * bool(_WORDS.fullmatch(value)) and not is_path and "\0" not in value:
            yield value
