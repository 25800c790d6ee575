import re

import pytest

from coordinator.api import Cause, Reason


@pytest.mark.parametrize(("heading", "reasons"), [("Of a batch", Reason), ("Of a task", Cause)])
def test_every_reason_has_a_remedy(request, heading, reasons):
    page = (request.config.rootpath / "docs/recovery.md").read_text()
    table = page.partition(f"### {heading}\n")[2].partition("\n#")[0]
    remedied = re.findall(r"^\| `(\w+)` \|.*\| \S[^|]*\. \|$", table, re.MULTILINE)
    assert sorted(remedied) == sorted(reasons)
