"""A confinement as a profile for `sandbox-exec` on macOS.

The profile allows whatever it does not deny, since the Keychain holds some agents' logins. Of the rules that
match a path, the last one decides.
"""

from collections.abc import Sequence

from lanes.processes.confinement.rules import Access, Confinement

PROGRAM = "/usr/bin/sandbox-exec"

_START = ("(version 1)", "(allow default)", "(deny file-write*)", '(allow file-write* (subpath "/dev"))')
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
    # Rules go by path, so what they protect must not be moved away with a folder above it.
    above = (folder for path, access in rules if access is not Access.WRITE for folder in path.parents)
    for folder in dict.fromkeys(each for each in above if confinement.access_to(each) is Access.WRITE):
        profile.append(f"(deny file-write* (literal {parameter(folder)}))")
    # Through the shell, a program that is not there ends with 127.
    start = ("/bin/sh", "-c", 'exec "$@"', "sh")
    return [confinement.mechanism.program, "-p", "\n".join(profile), *paths, "--", *start, *argv]
