"""Git settings that keep a job from pushing and signing, and the forms in which git takes them."""

import os
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence

Setting = tuple[str, str]
Configuration = Sequence[tuple[str, str, str]]
"""The scope, key and value of each of the user's settings."""

LOGIN_COMMANDS = r"credential\.(.*\.)?helper|core\.(askpass|sshcommand)"
"""The keys whose values are commands that log in."""
_PUSH_NOWHERE = "url.laneway-does-not-push://.pushInsteadOf"
_ALL_NOWHERE = "url.laneway-does-not-push://.insteadOf"
# For that protocol git runs `git remote-laneway-does-not-push`, which may be an alias.
_REFUSAL = (
    "alias.remote-laneway-does-not-push",
    "!echo 'A job cannot push. Laneway delivers its work, so leave that in the checkout.' >&2; false",
)
_LOGIN_IN_URL = r"https?://[^/]*@"
_REWRITE_WITH_LOGIN = rf"url\.{_LOGIN_IN_URL}.*\.(push)?insteadof"
_URL_CHARACTERS = f"{string.ascii_letters}{string.digits}/:._~-"
_SIGNING = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated")


def no_push(configuration: Configuration) -> Iterator[Setting]:
    """Yield the settings that send every push of the repository with this `configuration` nowhere."""
    yield _PUSH_NOWHERE, ""
    yield from _no_push_to_remotes(configuration)
    for _, key, value in configuration:
        if re.fullmatch(r"remote\..*\.pushurl", key):  # `pushInsteadOf` does not apply to it.
            yield _ALL_NOWHERE, value


def job_settings(configuration: Configuration, *, may_sign: bool, may_log_in: bool) -> Iterator[Setting]:
    """Yield the settings of a confined job, which hold in every repository, such as a clone that it makes."""
    yield from _no_push_to_remotes(configuration)
    if not may_sign:
        yield from no_signing(configuration)
    if not may_log_in:
        yield from _no_logins(configuration)


def _no_push_to_remotes(configuration: Configuration) -> Iterator[Setting]:
    """Yield the settings under which no repository pushes to the user's remotes, or with a URL's password.

    A test can still push to a repository that it has made.
    """
    yield _REFUSAL
    for _, key, value in configuration:
        if re.fullmatch(r"remote\..*\.(push)?url", key) and re.match(r"[/~]|[^/]*:", value):
            yield from ((_PUSH_NOWHERE, url) for url in (value, value.removesuffix(".git")))
        elif re.fullmatch(r"url\..*\.pushinsteadof", key):  # Of two rules, the longer match wins.
            yield from ((_PUSH_NOWHERE, value + character) for character in _URL_CHARACTERS)
        elif re.fullmatch(_REWRITE_WITH_LOGIN, key):
            yield _PUSH_NOWHERE, value


def _no_logins(configuration: Configuration) -> Iterator[Setting]:
    """Yield the settings under which git has no credential helper, and no other login of the user's."""
    yield from (("credential.helper", ""), ("core.askPass", ""))  # The first empties the list for every URL.
    for _, key, value in configuration:
        if key == "core.sshcommand":  # It may name a key.
            yield key, "ssh"
        elif _is_http_login(key, value):
            yield key, ""


def holds_login(key: str, value: str) -> bool:
    """Return whether a setting has a login, or names a program that may."""
    keys = f"{LOGIN_COMMANDS}|{_REWRITE_WITH_LOGIN}"
    is_url_with_login = key.endswith("url") and re.match(_LOGIN_IN_URL, value)
    return bool(re.fullmatch(keys, key) or is_url_with_login) or _is_http_login(key, value)


def _is_http_login(key: str, value: str) -> bool:
    if re.fullmatch(r"http\.(.*\.)?extraheader", key):
        return bool(re.match("(?i)[^:]*(auth|token|key|secret|cookie)", value))
    return bool(re.fullmatch(r"http\.(.*\.)?cookiefile", key) and value)


def no_signing(configuration: Configuration) -> Iterator[Setting]:
    """Yield the settings under which a commit or a tag needs none of the user's keys."""
    return ((key, "false") for _, key, _ in configuration if key in _SIGNING)


def with_settings(env: Mapping[str, str], settings: Sequence[Setting]) -> dict[str, str]:
    """Return the variables that add `settings` to those which `env` gives git."""
    first = int(count) if (count := env.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    added = {"GIT_CONFIG_COUNT": str(first + len(settings))} if settings else {}
    for number, (key, value) in enumerate(settings, first):
        added |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return added


def config_text(settings: Iterable[Setting]) -> bytes:
    """Return `settings` as a configuration file."""

    def quoted(text: str) -> str:
        return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n"))

    lines, last = [], None
    for key, value in settings:
        start, _, name = key.rpartition(".")
        section, dot, subsection = start.partition(".")
        if start != last:
            lines.append(f"[{section} {quoted(subsection)}]\n" if dot else f"[{section}]\n")
        # Quoted only where needed, for the tools that read this file without git.
        is_plain = re.fullmatch(r"[-+*:@/.~\w]+", value)
        lines.append(f"\t{name} = {value if is_plain else quoted(value)}\n")
        last = start
    return os.fsencode("".join(lines))
