import base64
import bz2
import gzip
import io
import json
import lzma
import zipfile
import zlib
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanes.compressed import with_contents, zstd
from lanes.secrets import Secrets, find_secrets
from tests.support.worktrees import repository_of

KEY = "made-up-4f9c2e71b0"


def found(project, env=None, files=None):
    project.write(files or {})
    return find_secrets(repository_of(project), env or {}, list(files or ()), "HEAD")


@pytest.mark.parametrize(
    "name",
    ["API_KEY", "GH_TOKEN", "PGPASSWORD", "client_secret", "DB_PASS", "npm_config__authToken", "apiKey"],
)
def test_a_variable_whose_name_says_so_is_masked(project, name):
    assert found(project, {name: KEY}).mask(f"got {KEY}.") == f"got ${name}."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("REGION", KEY),
        ("KEYBOARD_LAYOUT", KEY),
        ("TOKEN_FILE", KEY),
        ("API_KEY", "short"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("SSH_KEY", "/usr/bin/env"),
        ("TOKEN_TTL", "86400000"),
        ("AUTH_URL", "http://localhost:3000/api/auth"),
        ("GIT_CONFIG_KEY_0", "core.hooksPath"),
    ],
)
def test_what_can_turn_up_by_chance_is_no_secret(project, name, value):
    assert not found(project, {name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE", f"postgres://shop:{KEY}@localhost/shop"),
        ("REMOTE", f"https://{KEY}@git.example/shop"),
        ("MAPS", f"https://maps.example/tiles?zoom=2&api_key={KEY}"),
        ("CONNECTION", f"Server=db;Password={KEY};Pooling=true"),
        ("ACCOUNT", json.dumps({"id": "shop", "client_secret": KEY})),
        ("AUTH_HEADER", f"Bearer {KEY}"),
        ("API_KEYS", f"{KEY},{KEY[::-1]}"),
    ],
)
def test_one_inside_a_longer_value_is_masked_by_itself(project, name, value):
    assert found(project, {name: value}).mask(f"could not log in with {KEY}").endswith(f"with ${name}")


def test_the_ordinary_values_of_a_copy_file_are_none(project):
    lines = (
        *(
            "# See https://docs.example.com/getting-started",
            "API=https://api.example.com/v1",
            "TZ=Europe/Amsterdam",
        ),
        *("DATABASE_URL=postgres://postgres:postgres@localhost:5432/shop", "CACHE=sqlite:///cache.db"),
        *("UPLOADS=./data/uploads", "MAIL_FROM=noreply@example.com", "CHAT_MODEL=large-2024-07-18"),
    )
    assert not found(project, files={".env": "\n".join(lines)})


def test_a_value_that_the_base_has_is_none(project):
    project.commit({"compose.yaml": f"password: {KEY}\n"})
    secrets = found(project, {"DB_PASSWORD": KEY, "API_KEY": f"other-{KEY[::-1]}"})
    assert secrets.mask(f"{KEY} other-{KEY[::-1]}") == f"{KEY} $API_KEY"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".env", f"MODE=development\nSTRIPE={KEY}\n"),
        (".env.local", f"\ufeffexport STRIPE='{KEY}' # Live\r\n\r\nPORT=3000\r\n"),
        (".env", f"STRIPE = {KEY}  # Live"),
        ("config/local.json", json.dumps({"mode": "development", "billing": {"stripe": KEY}})),
        ("local.yaml", f"billing:\n  stripe: {KEY}\n  url: http://localhost:3000/api\n"),
        (".npmrc", f"//registry.example/:_authToken={KEY}\n"),
        ("local_settings.py", f"SECRET_KEY = '{KEY}'\nENGINE = 'django.db.backends.sqlite3'\n"),
        ("api_key.txt", f"{KEY}0000\n"),
        ("master.key", f"{KEY}0000\n"),
        ("id.pem", f"-----BEGIN PRIVATE KEY-----\r\n{KEY}0000\r\n-----END PRIVATE KEY-----\r\n"),
    ],
)
def test_a_copy_file_keeps_its_values_and_nothing_else_secret(project, path, text):
    secrets = found(project, files={path: text})
    harmless = "development 3000 http://localhost:3000/api django.db.backends.sqlite3 -----BEGIN PRIVATE"
    assert KEY not in secrets.mask(f"{KEY}0000") and secrets.mask(harmless) == harmless


def test_a_long_value_such_as_a_certificate_is_masked(project):
    value = "a1" * 45_000
    secrets = found(project, {"CERTIFICATE": value}, {".env": f"{value}\n"})
    assert secrets.mask(value) == "$ENV"


def test_it_is_masked_as_json_and_addresses_spell_it():
    value = 'a"b/c\\d e1234'
    assert Secrets({value: "KEY"}).mask(f"{json.dumps(value)} a%22b%2Fc%5Cd%20e1234") == '"$KEY" $KEY'


@pytest.mark.parametrize(
    "spelling",
    [
        r"ä\/b c+1234",
        r"\u00e4/b c+1234",
        "%C3%A4%2Fb+c%2B1234",
        "%c3%a4%2fb%20c%2b1234",
        "%C3%A4/b%20c%2B1234",
    ],
)
def test_other_programs_spell_it_in_other_ways(spelling):
    assert Secrets({"ä/b c+1234": "KEY"}).mask(spelling) == "$KEY"


ENCODERS = {
    "base64": base64.b64encode,
    "for an address": base64.urlsafe_b64encode,
    "in lines": base64.encodebytes,
    "in lines in JSON": lambda data: json.dumps(base64.encodebytes(data).decode()).encode(),
    "hex": lambda data: data.hex().upper().encode(),
    "hex dump": lambda data: data.hex(" ").encode(),
}


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_it_is_found_and_masked_wherever_it_stands_in_an_encoded_text(encode):
    value = f"{KEY}???>>>"
    secrets = Secrets({value: "KEY"})
    for before in range(60):
        data = encode(f"{'x' * before}{value}\n".encode())
        masked = secrets.mask_bytes(data)
        assert secrets.are_new_in(data, b"") and not secrets.are_new_in(data + b"more", data)
        assert b"$KEY" in masked and len(masked) < len(data) - len(value)
    assert not secrets.are_new_in(encode(value[:-2].encode()), b"")


def zipped(data, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("README", "Nothing here.")
        archive.writestr(".env", data)
    return file.getvalue()


def in_a_document(data):
    return b"%PDF-1.7 stream\n" + zlib.compress(data) + b"\nendstream"


PACKERS = (gzip.compress, bz2.compress, lzma.compress, zstd.compress, zipped, in_a_document)


@given(st.lists(st.sampled_from([*PACKERS, partial(zipped, method=zipfile.ZIP_BZIP2)]), max_size=3))
@settings(max_examples=30)
def test_it_is_found_however_it_was_compressed(packers):
    secrets, data, other = Secrets({KEY: "KEY"}), KEY.encode() * 9, b"nothing" * 9
    for pack in packers:
        data, other = pack(data), pack(other)
    assert secrets.are_new_in(data, other) and not secrets.are_new_in(data, data)
    assert not secrets.are_new_in(other, b"")


def test_it_is_found_in_utf_16_and_in_a_cut_archive_and_a_damaged_one_is_only_bytes():
    secrets, cut = Secrets({KEY: "KEY"}), zipped(KEY * 9)[:-40]
    assert all(secrets.are_new_in(data, b"") for data in (KEY.encode("utf-16"), KEY.encode("utf-16-be"), cut))
    assert not secrets.are_new_in(b"".join(pack(b"")[:12] + b"damaged" for pack in PACKERS), b"PK\x03\x04")


def test_colours_inside_it_do_not_hide_it():
    safe, held = Secrets({KEY: "KEY"}).mask_chunk(f"got \x1b[7m{KEY[:4]}\x1b[27m{KEY[4:]}\n".encode())
    assert (safe, held) == (b"got $KEY\n", b"")


@given(st.lists(st.sampled_from(["abab", "ab", "c", "ababcaba", "\n"]), max_size=12), st.data())
def test_however_a_stream_is_cut_no_secret_gets_through_and_nothing_else_is_lost(parts, data):
    secrets, rest = Secrets({"ababcaba": "A"}), "".join(parts).encode()
    whole, output, held = rest, b"", b""
    while rest:
        size = data.draw(st.integers(1, len(rest)))
        safe, held = secrets.mask_chunk(held + rest[:size])
        output, rest = output + safe, rest[size:]
    output += secrets.mask_bytes(held)
    assert b"ababcaba" not in output and output.replace(b"$A", b"ababcaba") == whole


def test_a_whole_line_is_never_held_back():
    """An agent may wait for the answer to it."""
    assert Secrets({KEY: "KEY"}).mask_chunk(b"made-up\n") == (b"made-up\n", b"")


BODY = "Zq7Lk2Vd9RfX0pWm4TsB8yHc1NgE6uJa3"
LONG = f"sk-shop-api03-{BODY}"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"using {LONG[:30]}...", "using $KEY..."),
        (f"assert '{LONG[:12]}...{LONG[-13:]}' == ''", "assert 'sk-shop-api0...$KEY' == ''"),
        (f'("{LONG[:40]}"\n     "{LONG[40:]}")', '("$KEY")'),
        (f"{LONG[:20]}\\\r\n{LONG[20:]}", "$KEY"),
        (f"a = {BODY[:16]}; b = {BODY[16:]}", "a = $KEY; b = $KEY"),
    ],
    ids=["its start", "its ends", "in two strings", "in two lines", "in two variables"],
)
def test_a_piece_of_it_is_masked_and_found_at_any_offset(text, masked):
    secrets = Secrets({LONG: "KEY"})
    for before in (" " * count for count in range(9)):
        data = f"{before}{text}".encode()
        assert secrets.mask(f"{before}{text}") == f"{before}{masked}"
        assert secrets.are_new_in(data, b"") and not secrets.are_new_in(data + b"more", data)


def test_a_piece_of_a_phrase_must_be_longer():
    secrets = Secrets({"correct-horse-battery-staple-again": "KEY"})
    assert secrets.mask("correct-horse-battery, correct-horse-battery-stap") == "correct-horse-battery, $KEY"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (LONG, "Keys look like sk-shop-api03-xxxx."),
        (f"django-insecure-{BODY}", "django-insecure-change-me"),
        (f"pypi-AgEIcHlwaS5vcmcCJD{BODY}{BODY[::-1]}", "pypi-AgEIcHlwaS5vcmcCJD..."),
        (f"https://a1b2x9y8z7q6w5.hooks.example/services/incoming/{BODY}", None),
        (f"eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJpc3MiOiJzaG9wIn0.{BODY}", None),
        (f"MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQ{BODY}", None),
        ("django.core.mail.backends.smtp.EmailBackend", "django.core.mail.backends.locmem.EmailBackend"),
        ("0123456789abcdef0123456789abcdef", 'digits = "0123456789abcdef"'),
        ("mysecretpassword1", "Type my secret password 1, or supersecretpassword1."),
    ],
)
def test_what_it_shares_with_harmless_text_is_no_piece(value, text):
    secrets, text = Secrets({value: "KEY"}), text or value.replace(BODY, "another")
    assert secrets.mask(text) == text and not secrets.are_new_in(text.encode(), b"")
    assert BODY not in value or secrets.mask(BODY[-20:]) == "$KEY"


def test_a_file_may_repeat_a_piece_that_the_base_has(project):
    project.commit({"public.js": f"pk_{BODY[:16]}\n"})
    secrets = found(project, {"API_KEY": f"sk_{BODY}"})
    assert [secrets.are_new_in(f"pk_{BODY[:end]}".encode(), b"") for end in (16, 20)] == [False, True]


def test_a_certificate_is_no_secret(project):
    blocks = {"CERTIFICATE": BODY, "PRIVATE KEY": BODY[::-1]}
    text = "".join(f"-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n" for kind, body in blocks.items())
    assert found(project, files={"a.pem": text}).mask(f"{BODY} {BODY[::-1]}") == f"{BODY} $A_PEM"


@pytest.mark.parametrize("size", [1, 5, 13, 31])
def test_however_a_stream_is_cut_no_piece_gets_through(size):
    secrets, rest = Secrets({LONG: "KEY"}), f"got {BODY[3:30]}, {BODY[:12]} and {LONG}\n".encode()
    output = held = b""
    for start in range(0, len(rest), size):
        safe, held = secrets.mask_chunk(held + rest[start : start + size])
        output += safe
    assert (output, held) == (b"got $KEY, $KEY and $KEY\n", b"")


@pytest.mark.parametrize(
    "file", [".env", ".envrc", "PROD.ENV", "new/.env", "a/b/c/.env.local", "a/.env.test", ".env.sample"]
)
def test_a_key_in_an_env_file_counts_although_no_lane_gets_that(project, file):
    project.commit({"a/b/c/app.js": "", "a/.env.test": "API_KEY=\n", ".gitignore": ".env*\n!.env.test\n"})
    project.write({file: f"API_KEY={KEY}\n"})
    assert found(project).mask(KEY) == (KEY if file == ".env.sample" else "$API_KEY")


def test_plain_words_in_such_a_file_count_only_if_their_key_says_so(project):
    plain = ("config.settings.local", "localhost,127.0.0.1", "postgres://db/shop?sslmode=disable")
    plain += ("correct-horse-battery", "MyShopFrontend", "shop-s3-eu-west-1")
    values = (*plain, "Summer2024!!", "qwjdkfjslkdjmnbv", BODY, "1b4e28ba-2fa1-11d2-883f-0016d3cca427")
    project.write({".env": "".join(f"SHOP={value}\n" for value in values)})
    assert [value for value in values if found(project).mask(value) == value] == list(plain)
    project.write({".env": "DB_PASSWORD=correct-horse-battery\nDB=postgres://shop:Summer2024@db/shop\n"})
    assert found(project).mask("correct-horse-battery Summer2024") == "$DB_PASSWORD $DB"


def test_a_picture_is_not_unpacked():
    picture = b"\x89PNG IDAT" + zlib.compress(bytes(2**20))
    assert with_contents(picture) == picture


def test_false_starts_use_up_the_limit_by_what_they_read(monkeypatch):
    monkeypatch.setattr("lanes.compressed._MOST_BYTES", 100_000)
    data = b"\x1f\x8b\x08\x08" * 20 + b"an endless name" * 1000 + zlib.compress(KEY.encode() * 9)
    assert with_contents(data) == data
