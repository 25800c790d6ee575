"""A confinement as a profile for `sandbox-exec` on macOS.

The profile allows whatever it does not deny, since the Keychain holds some agents' logins. Of the rules that
match a path, the last one decides.
"""

from collections.abc import Sequence

from lanes.processes.confinement.rules import Access, Confinement

PROGRAM = "/usr/bin/sandbox-exec"

_START = (
    *("(version 1)", "(allow default)", "(deny file-write*)", '(allow file-write* (subpath "/dev"))'),
    '(allow process-exec (literal "/bin/ps") (with no-sandbox))',  # No setuid program starts in a sandbox.
    *("(deny signal)", "(allow signal (target same-sandbox))"),
)
_COMMANDS = '(process-path-regex #"^/(usr/)?bin/")'
"""Only Apple's programs can be there, so no agent program is."""
_RULES = {
    Access.WRITE: ("allow file-read-data", "allow file-write*"),
    Access.READ: ("allow file-read-data", "deny file-write*"),
    Access.NONE: ("deny file-read-data", "deny file-write*"),
}


def command(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    """Return the command that runs `argv` confined. Paths are parameters, so none needs quoting."""
    profile, paths = list(_START), list[str]()

    def parameter(path: object) -> str:
        paths.append(f"-DP{len(paths)}={path}")
        return f'(param "P{len(paths) - 1}")'

    rules = confinement.needed_rules()
    for path, access in rules:
        name = parameter(path)
        profile += (f"({rule} (subpath {name}))" for rule in _RULES[access])
        if access is Access.NONE:  # Those rules stop neither a program nor a connection, as to ssh-agent.
            profile.append(f"(deny process-exec (literal {name}))")
            profile.append(f"(deny network-outbound (remote unix-socket (subpath {name})))")
    # Rules go by path, so neither a protected path nor a folder above it may be moved away or put there.
    pinned = (
        above for path, access in rules if access is not Access.WRITE for above in (path, *path.parents)
    )
    for path in dict.fromkeys(path for path in pinned if confinement.access_to(path.parent) is Access.WRITE):
        profile.append(f"(deny file-write-unlink file-write-create (literal {parameter(path)}))")
    for path in (path for path, access in confinement.for_commands.items() if access is Access.READ):
        inside = (other for other in confinement.for_commands if path in other.parents)
        filters = [_COMMANDS, f"(subpath {parameter(path)})"]
        filters += (f"(require-not (subpath {parameter(other)}))" for other in inside)
        rule = f"(deny file-write* (require-all {' '.join(filters)}))"
        profile.append(f"(if (defined? 'process-path-regex) {rule})")
    # Through the shell, a program that is not there ends with 127.
    start = ("/bin/sh", "-c", 'exec "$@"', "sh")
    return [confinement.mechanism.program, "-p", "\n".join(profile), *paths, "--", *start, *argv]
