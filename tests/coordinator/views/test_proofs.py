"""Every view says which tasks are proven."""

from dataclasses import replace

from markdown_it import MarkdownIt

from coordinator.refusal import State
from coordinator.views.documents.junit import junit
from coordinator.views.documents.render import html_page, markdown
from integration_guard.events import TaskLanded
from kernel.digest import digest
from kernel.intent import Acceptance, Check, Command
from tests.support.chronicle import Chronicle, commit_of, task

CHECK = Check(Command.shell("probe <b> | `x`"))


def test_the_reports_name_the_proving_check_as_text():
    plain = task("a")
    proven = replace(plain, intent=replace(plain.intent, acceptance=(Acceptance("A1", CHECK),)))
    batch = Chronicle([proven, task("b")])
    batch.start("a", "b")
    batch.settle("a")
    batch.settle("b")
    batch.tell(TaskLanded("a", commit_of("a"), proven_by=digest(CHECK)))
    batch.land("b")
    batch.end(State.COMPLETED, None)
    assert [child.proven_by for child in batch.report.children] == [str(CHECK), None]
    table = MarkdownIt().enable("table").render(markdown(batch.report_data))
    for document in (table, html_page(batch.report_data, git=None), junit(batch.report_data)):
        assert "Proven" in document and "probe &lt;b&gt; | " in document
