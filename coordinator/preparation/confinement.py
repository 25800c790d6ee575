"""The settings of confinement, as the lanes take them."""

from coordinator.settings import Settings
from lanes.workspaces.confining import ConfinementSpec


def confinement_spec_of(settings: Settings) -> ConfinementSpec:
    writable, readable, pass_env = map(settings.joined, ("writable", "readable", "pass_env"))
    return ConfinementSpec(settings.confine, writable, readable, pass_env)
