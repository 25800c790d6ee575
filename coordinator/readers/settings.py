"""Settings, from flags, the files `laneway.toml` and Immune-Brain's preferences. The first source wins."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from coordinator.input_faults import Faults, shown
from coordinator.readers.files import MIB, parse_toml, read_text
from coordinator.readers.preferences import Preference, agreed, read_preferences, repository_files, user_files
from coordinator.readers.validation import Location, dotted, validate
from coordinator.refusal import Reason
from coordinator.settings import JOINED, Settings

SETTINGS_FILE = "laneway.toml"
MAX_SETTINGS_BYTES = MIB

Layer = Mapping[str, object]

_ONLY_FLAGS = {
    "yes": "no file can authorize a batch; pass --yes",
    "approve_digest": "no file can authorize a batch; pass --approve-digest",
    "lane_offers": "offers hold for one invocation; pass --lane-offers",
    "unset": "it takes back a recorded flag; pass --unset",
}
# For the executor and the reviewer: the two ways to name its program, and the keys that depend on it.
_ROLES = (
    (("host", "host_command"), ("model", "effort", "host_args")),
    (("reviewer_host", "reviewer_command"), ("reviewer_model", "reviewer_effort", "reviewer_args")),
)
_RECOVERY = "Correct these settings, then run the command again. `laneway run --help` describes them."


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def parse_flags(given: Layer) -> Settings:
    """The flags alone. Raises `Refusal`, with faults named as `--flag-name`."""
    faults = Faults()
    settings = _checked(given, faults, "", _flag)
    faults.raise_any(Reason.SETTINGS_INVALID, _RECOVERY)
    return settings


def read_settings(root: Path, flags: Sequence[Layer], env: Mapping[str, str]) -> Settings:
    """`flags` are those of this invocation, then the recorded ones. Raises one `Refusal` with all faults."""
    faults = Faults()
    layers: list[Layer] = []
    origins: dict[str, str] = {}

    def add(layer: Layer, origin: Callable[[str], str]) -> None:
        before = merge_layers(layers)
        layers.append(layer)
        origins.update((key, origin(key)) for key in merge_layers(layers).keys() - before.keys())

    def add_preferences(preferences: list[Preference]) -> None:
        places = {
            preference.key: f"the preference at {preference.file}:{preference.line}"
            for preference in reversed(preferences)
        }
        add(agreed(preferences, faults), places.__getitem__)

    checked = [_checked(given, faults, "", _flag).given() for given in flags]
    layers += checked[:1]
    for recorded in checked[1:]:
        add(recorded, lambda key: f"a flag of an earlier run, which `--unset {flag_of(key)[2:]}` takes back")
    add(_read_file(root / SETTINGS_FILE, SETTINGS_FILE, faults), lambda _: SETTINGS_FILE)
    add_preferences(read_preferences(repository_files(root), faults))
    own_file = personal_file(env)
    personal = _read_file(own_file, str(own_file), faults) if own_file else {}
    add({key: value for key, value in personal.items() if key not in JOINED}, lambda _: str(own_file))
    add_preferences(_in_force(read_preferences(user_files(env), faults), merge_layers(layers)))
    faults.raise_any(Reason.SETTINGS_INVALID, _RECOVERY)
    return Settings.from_sources(merge_layers(layers), origins, personal)


def personal_file(env: Mapping[str, str]) -> Path | None:
    """Return where a person's settings for all repositories are, or None if there is no home folder."""
    folder = Path(env.get("XDG_CONFIG_HOME", ""))
    if not folder.is_absolute():  # The XDG specification says to ignore a relative path.
        folder = Path(env.get("HOME", ""), ".config")
    return folder / "laneway" / SETTINGS_FILE if folder.is_absolute() else None


def without(recorded: Layer, names: Sequence[str]) -> dict[str, object]:
    """The recorded flags, less those that `--unset` names as flags or as keys. Raises `Refusal`."""
    faults, unset = Faults(), set()
    known = {name: field.alias or name for name, field in Settings.model_fields.items() if name != "unset"}
    known |= {key: key for key in known.values()}
    for name in names:
        if key := known.get(name.lstrip("-").replace("-", "_").removeprefix("no_")):
            unset.add(key)
        else:
            hint = faults.hint(name, [flag_of(key)[2:] for key in known.values()])
            faults.add("--unset", f"{shown(name)} is not a setting{hint}")
    faults.raise_any(Reason.SETTINGS_INVALID, _RECOVERY)
    for program, details in _ROLES:
        # Left behind, they would go to whichever program a file names.
        if any(key in recorded and key in unset for key in program):
            unset.update(details)
    return {key: value for key, value in recorded.items() if key not in unset}


def merge_layers(layers: Sequence[Layer]) -> dict[str, object]:
    """One layer that means the same as `layers`, of which the first is the strongest."""
    merged: dict[str, object] = {}
    for layer in layers:
        masked: set[str] = set()
        for program, details in _ROLES:
            chosen, named = ([source.get(key) for key in program] for source in (merged, layer))
            if any(chosen):
                masked.update(program)
                # A host command takes no model, so one that a weaker source names is for another program.
                if (any(named) and named != chosen) or ("host_command" in program and chosen[1]):
                    masked.update(details)
        for key in JOINED:
            if isinstance(first := merged.get(key), list) and isinstance(more := layer.get(key), list):
                merged[key] = list(dict.fromkeys((*first, *more)))
        merged = {key: value for key, value in layer.items() if key not in masked} | merged
    return merged


def _in_force(preferences: list[Preference], stronger: Layer) -> list[Preference]:
    """Each host has a user-level file of its own, so these may well differ where something else decides."""
    files: dict[str, dict[str, object]] = {}
    for preference in preferences:
        files.setdefault(preference.file, {})[preference.key] = preference.value
    keys = {file: merge_layers([stronger, layer]).keys() - stronger.keys() for file, layer in files.items()}
    return [preference for preference in preferences if preference.key in keys[preference.file]]


def _read_file(path: Path, name: str, faults: Faults) -> Layer:
    if os.path.lexists(path):
        with faults.at(name):
            data = parse_toml(read_text(path, MAX_SETTINGS_BYTES))
            for key in list(data):
                if why := _ONLY_FLAGS.get(key.replace("-", "_")):
                    faults.add(name, f"{key}: {why}")
                    del data[key]
            return _checked(data, faults, name, dotted).given()
    return {}


def _checked(layer: Layer, faults: Faults, where: str, name: Callable[[Location], str]) -> Settings:
    """The layer as settings; with faults, no settings."""
    given = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in layer.items()
        if value is not None
    }
    if not where and (empty := [key for key, value in given.items() if value == ""]):
        for key in empty:
            flag = name((key,))
            faults.add(
                flag, f"must not be empty; `--unset {flag[2:]}` takes back what an earlier run was given"
            )
            del given[key]
    for (host, command), _ in _ROLES:
        if host in given and command in given:
            faults.add(where, f"{name((host,))} and {name((command,))} both name the program; give only one")
    return validate(Settings, given, faults, where, name) or Settings()


def _flag(location: Location) -> str:
    return flag_of(str(location[0]))
