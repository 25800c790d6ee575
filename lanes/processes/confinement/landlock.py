"""Applies Landlock to its own process, and then becomes the job.

Started as `python -I -S landlock.py [--own-signals] ACCESS:PATH... -- PROGRAM ARGUMENT...`. With no rule, it
leaves files alone. It imports little, since every job waits for it. The numbers are those of
linux/landlock.h.
"""

import ctypes
import os
import stat
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_SET_NO_NEW_PRIVS = 38
_WRITE_FILE, _READ_FILE, _TRUNCATE = 1 << 1, 1 << 2, 1 << 14
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))  # Remove, make, and move between folders.
_ON_FILES = _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SIGNAL = 1 << 1
OWN_SIGNALS = "--own-signals"
_SIGPIPE, _SIGXFSZ = 13, 25
_LIBC = ctypes.CDLL(None, use_errno=True)


def _call(number: int, *arguments: int | bytes | None) -> int:
    words = (
        ctypes.c_long(argument) if isinstance(argument, int) else argument
        for argument in (number, *arguments)
    )
    return _checked(_LIBC.syscall(*words))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _all_but(folder: str, left_out: list[str]) -> list[str]:
    """Return paths that cover `folder` but for `left_out`. Landlock only grants, so these are siblings."""
    if folder in left_out:
        return []
    if not (inside := [other for other in left_out if other.startswith(f"{folder.rstrip('/')}/")]):
        return [folder]
    depth = folder.rstrip("/").count("/") + 2
    above = {"/".join(other.split("/")[:depth]) for other in inside}
    try:
        paths = {entry.path for entry in os.scandir(folder) if not entry.is_symlink()}
    except OSError:  # It may be entered but not listed, as /home on a shared machine.
        paths = above
    return [*(paths - above), *(item for path in paths & above for item in _all_but(path, inside))]


def can_scope_signals() -> bool:
    """Return whether this kernel can keep a job from signalling other processes, as from Linux 6.12."""
    try:
        return _call(_CREATE_RULESET, None, 0, _GET_VERSION) >= 6
    except OSError:
        return False


def _restrict(rules: list[tuple[str, str]], scope: int) -> None:
    """Raises `OSError`."""
    if (version := _call(_CREATE_RULESET, None, 0, _GET_VERSION)) < 2:
        raise OSError("before Linux 5.19 it refuses to move any file to another folder")
    # A job that is kept from any file cannot mount, so bubblewrap could not start.
    handled = _WRITE_FILE | _READ_FILE | _CHANGE_FOLDER | (_TRUNCATE if version >= 3 else 0) if rules else 0
    fields = b"".join(field.to_bytes(8, sys.byteorder) for field in (handled, 0, scope))
    ruleset = _call(_CREATE_RULESET, fields, len(fields), 0)
    if rules:
        _grant(ruleset, handled, rules)
    _LIBC.prctl(*map(ctypes.c_ulong, (_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    _call(_RESTRICT_SELF, ruleset, 0)


def _grant(ruleset: int, handled: int, rules: list[tuple[str, str]]) -> None:
    hidden = [path for access, path in rules if access == "none" and os.access(path, os.F_OK)]
    protected = hidden + [path for access, path in rules if access == "read"]
    grants = [("/dev", _ON_FILES), ("/proc", _ON_FILES)]
    for access, folder in [("read", "/"), *rules]:
        rights, but = (handled, protected) if access == "write" else (_READ_FILE, hidden)
        grants += [(path, rights) for path in _all_but(folder, but) if access != "none"]
    # There may be thousands, such as all of /usr/bin, so the arguments are converted only once.
    rule = ctypes.create_string_buffer(12)
    add_rule = (*map(ctypes.c_long, (_ADD_RULE, ruleset, _PATH_BENEATH)), rule, ctypes.c_long(0))
    for path, rights in grants:
        try:
            opened = os.open(path, os.O_PATH)
        except OSError:
            continue
        fits = not rights & ~_ON_FILES or stat.S_ISDIR(os.fstat(opened).st_mode)
        allowed = rights & handled & (handled if fits else _ON_FILES)
        rule.raw = allowed.to_bytes(8, sys.byteorder) + opened.to_bytes(4, sys.byteorder)
        _checked(_LIBC.syscall(*add_rule))
        os.close(opened)


def main() -> int:
    end = sys.argv.index("--")
    options, argv = sys.argv[1:end], sys.argv[end + 1 :]
    rules = (option.partition(":") for option in options if option != OWN_SIGNALS)
    try:
        # Python may have added a locale to its own copy of the environment.
        with open("/proc/self/environ", "rb") as file:  # noqa: PTH123
            pairs = [entry.partition(b"=") for entry in file.read().split(b"\0")]
        _restrict([(access, path) for access, _, path in rules], _SCOPE_SIGNAL * (OWN_SIGNALS in options))
    except OSError as error:
        print(error.strerror or error, file=sys.stderr)
        return 126
    for number in (_SIGPIPE, _SIGXFSZ):  # Python ignores these, and the job would inherit that.
        _LIBC.signal(number, None)
    try:
        os.execvpe(argv[0], argv, {name: value for name, _, value in pairs if name})
    except OSError as error:
        print(f"could not start {argv[0]}: {error.strerror}", file=sys.stderr)
        return 127


if __name__ == "__main__":
    sys.exit(main())
