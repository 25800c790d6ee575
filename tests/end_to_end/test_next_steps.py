"""What the closing summary offers for a completed batch."""

import pytest

pytestmark = pytest.mark.preloaded


def test_it_offers_a_pull_request_once_there_is_a_remote_and_hides_only_records_that_exist(project):
    project.add("a")
    assert project.run("--audit", "branch").status == 0
    alone = project.call("laneway", "status", "work").stdout
    project.git("remote", "add", "origin", str(project.folder / "origin.git"))
    assert "laneway pr work" in project.call("laneway", "status", "work").stdout
    assert "laneway pr" not in alone
    assert "..imm-batch/work\n" in alone
