import pytest

from coordinator.preparation.hosts import check_choices, listed_agents
from coordinator.readers.settings import parse_flags, read_settings
from coordinator.refusal import Reason
from tests.support.plans import refused, write


def read(folder, text, *flags):
    write(folder, "laneway.toml", text)
    return read_settings(folder, [each.given() for each in flags], {"HOME": str(folder)})


def test_tables_names_and_flags_mean_the_same(tmp_path):
    tables = read(tmp_path, "[[fallback]]\nhost = 'pi'\n[[fallback]]\nhost = 'codex'\nhost_args = ['--oss']")
    entries = ["pi", "{host = 'codex', host_args = ['--oss']}"]
    assert read(tmp_path, f"fallback = ['pi', {entries[1]}]").fallback == tables.fallback
    assert read(tmp_path, "", parse_flags({"fallback": entries})).fallback == tables.fallback
    assert [each.host for each in tables.fallback] == ["pi", "codex"]


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        ("[{model = 'opus'}]", "escalation[1]: needs a host or a host_command"),
        ("[{host = 'pi', host_command = 'x'}]", "give only one"),
        ("[{host_command = 'x', model = 'm'}]", "takes no model"),
        ("['pi', {host = 'pi', modle = 'm'}]", "escalation[2].modle: is not a known key"),
        ("[{host = 'pi', host_args = '-v'}]", "escalation[1].host_args: must be a list"),
        ("{host = 'pi'}", "escalation: must be a list"),
        ("['{host: pi}']", "is not a table"),
        ("[3]", "must be a table"),
    ],
)
def test_a_wrong_table_is_refused_with_its_place(tmp_path, value, fault):
    assert fault in refused(Reason.SETTINGS_INVALID, read, tmp_path, f"escalation = {value}").detail


def test_each_listed_agent_is_checked_before_anything_starts(tmp_path):
    settings = read(tmp_path, "fallback = ['pi', {host = 'codex', effort = 'huge'}]")
    detail = refused(Reason.SETTINGS_INVALID, check_choices, settings, ()).detail
    assert detail.startswith("fallback 2: codex has no effort 'huge'")
    missing = refused(Reason.HOST_UNAVAILABLE, listed_agents, settings, "fallback", {"PATH": str(tmp_path)})
    assert missing.detail.startswith("fallback 1: ") and "laneway.toml" in missing.detail
