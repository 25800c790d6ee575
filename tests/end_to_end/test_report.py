import contextlib
import json
import os
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from coordinator.views.documents.render import html_page
from lanes.git.program import Git
from tests.support.browser import open_browser
from tests.support.chronicle import large_batch
from tests.support.preloaded import PreloadedProject
from tests.support.project import BRANCH

HOSTILE = (
    '</pre></title><script>document.title=1</script><img src="x.png"> ]]> ``` | @all #1 [a](b) {{ 7*7 }}'
)
FILE = "out/<img src=x> é*.txt"
FINDING = {"path": "a.txt", "line": 1, "severity": "minor", "confidence": "high", "body": HOSTILE}


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    with contextlib.closing(PreloadedProject(tmp_path_factory.mktemp("reported"))) as project:
        (project.flags / "hostile").write_text(f"{HOSTILE}\x1b[2J\x00\x0b\n")
        (project.flags / "verdict").write_text(json.dumps({"findings": [FINDING]}))
        project.add(
            "odd", f'mkdir out; echo "<b>bold</b>" > "{FILE}"', scope=["out"], checks=["true"], goal=HOSTILE
        )
        project.add("reviewed", risk="material")
        big = "mkdir big; seq 2000 > big/a; seq 50000 > big/lock; printf %0900000d 0 > big/line"
        project.add("big", big, scope=["big"], checks=["true"])
        project.add("fails", "echo half done > fails.txt", checks=['seq 500; cat "$FLAGS/hostile"; exit 1'])
        project.add("later", blocked_by=["fails"])
        project.configure(reviewer_command='cat "$FLAGS/verdict"', review_angles=[], qa_failure_limit=1)
        project.step_summary = project.folder / "step-summary.md"
        project.step_summary.write_text("An earlier step.")
        project.env["GITHUB_STEP_SUMMARY"] = str(project.step_summary)
        assert project.run("--max-parallel", 4).ending == (3, "children_parked")
        project.page = project.folder / "report.HTML"
        assert project.laneway("report", "-o", project.page).status == 0
        yield project


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.addresses, self.ids, self.text = set(), set(), [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses.update(value for name, value in attributes if name in ("href", "src"))
        self.ids += [value for name, value in attributes if name == "id"]

    def handle_data(self, data):
        self.text += data


@pytest.mark.extended
def test_the_page_has_the_evidence_as_text_parked_first_and_bounded(batch):
    page = Page(batch.page.read_text())
    assert not page.tags & {"script", "img", "link"} and "url(" not in page.text
    assert page.addresses <= {f"#{each}" for each in page.ids}
    assert page.ids[:6] == ["changes", "parked", "task-fails", "timeline", "graph", "task-later"]
    for expected in (
        f"Goal{HOSTILE}",
        f"499\n500\n{HOSTILE}",
        f"a.txt:1: {HOSTILE}",
        f"{FILE}new file",
        "+<b>bold</b>",
        "+half done",
        "laneway retry work fails",
        "big/lock +50000 \N{MINUS SIGN}0",
        "big/line binary or large",
        f"git show {batch.status()['big']['commit'][:12]}",
    ):
        assert expected in page.text
    assert ".imm/audit" not in page.text and batch.page.stat().st_size < 100_000


@pytest.mark.extended
def test_markdown_is_text_and_the_step_summary_gets_the_same(batch):
    text = batch.laneway("report").stdout
    assert batch.step_summary.read_text() == f"An earlier step.\n{text}"
    page = Page(MarkdownIt("commonmark").enable("table").render(text))
    assert not page.tags & {"script", "img", "a", "title"}
    for expected in (
        "3 of 5 tasks landed, 1 parked, 1 blocked",
        f"500\n{HOSTILE}",
        "F1, minor",
    ):
        assert expected in page.text
    assert text.index("### What changed") < text.index("### Parked") < text.index("<details>")
    assert str(batch.lanes) not in text


@pytest.mark.extended
def test_junit_has_a_case_for_each_child(batch):
    suite = ElementTree.fromstring(batch.laneway("report", "--format", "junit").stdout)[0]
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["6", "1", "0", "2"]
    failure = suite.find("testcase[@name='fails']/failure")
    assert failure.get("type") == "qa_failed" and HOSTILE in failure.text
    assert suite.find("testcase[@name='odd']/system-out").text.startswith(HOSTILE)


@pytest.mark.preloaded
def test_a_place_that_cannot_be_written_is_named_and_changes_no_outcome(project):
    project.add("a")
    project.env["GITHUB_STEP_SUMMARY"] = str(project.folder / "nowhere/summary.md")
    ran = project.run()
    assert ran.status == 0 and "GITHUB_STEP_SUMMARY did not get the report" in ran.stderr
    refused = project.laneway("report", "-o", "nowhere/report.html")
    assert refused.status == 2 and "nowhere/report.html cannot be written" in refused.stderr


@pytest.mark.preloaded
@pytest.mark.extended
def test_it_accounts_for_every_commit_and_for_a_dropped_task(project):
    project.add("a")
    project.add("b", blocked_by=["a"])
    project.run()
    project.commit_to_batch({"mine.txt": "mine"}, HOSTILE)
    project.commit_to_batch({"more.txt": "more"}, "Add more")
    project.laneway("drop", "b")
    assert project.run().status == 0
    text = project.laneway("report").stdout
    for markup in (
        MarkdownIt("commonmark").enable("table").render(text),
        project.laneway("report", "--format", "html").stdout,
    ):
        page = Page(markup)
        assert "script" not in page.tags and "Add more" in page.text
        assert all(each[:12] in page.text for each in project.git("rev-list", f"main..{BRANCH}").split())
    assert len(re.findall(r"^- [0-9a-f]{12}: ", text, re.MULTILINE)) == 2
    assert re.search(r"`b` \| skipped .*A person gave it up", text)


@pytest.mark.preloaded
@pytest.mark.extended
def test_a_batch_whose_commits_are_gone_is_still_reported(project):
    project.add("a")
    project.run()
    project.commit_to_batch({"mine.txt": "mine"})
    project.run()
    project.git("worktree", "remove", "--force", project.status()["a"]["lane"])
    for ref in project.git("for-each-ref", "--format=%(refname)", "--no-merged=main").split():
        project.git("update-ref", "-d", ref)
    project.git("gc", "--quiet", "--prune=now")
    assert "1 of 1 task landed" in project.laneway("report", "--format", "html").stdout


def brightness(browser, name):
    colour = browser.value_of(f"getComputedStyle(document.body).{name}")
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


@pytest.mark.extended
def test_in_a_browser_it_loads_nothing_fits_and_follows_the_colour_scheme(batch, tmp_path):
    large = tmp_path / "large.html"
    large.write_text(html_page(large_batch(200).report_data, Git.at(tmp_path, os.environ)))
    with open_browser() as browser:
        for page, lanes in ((large, 196), (batch.page, 4)):
            for scheme, width in (("light", 1100), ("dark", 380)):
                browser.open(page, scheme=scheme, width=width)
                asked = [each["request"]["url"] for each in browser.heard("Network.requestWillBeSent")]
                assert (asked, browser.heard("Log.entryAdded")) == ([page.as_uri()], [])
                assert browser.value_of("document.title").startswith("work: needs you, ")
                contrast = brightness(browser, "backgroundColor") - brightness(browser, "color")
                assert contrast > 200 if scheme == "light" else contrast < -200
                bars = "[...document.querySelectorAll('.track a[href]')].filter(bar => bar.offsetWidth)"
                assert browser.value_of(f"new Set({bars}.map(bar => bar.hash)).size") == lanes
                assert browser.value_of("document.querySelector('#parked summary').offsetTop") < 1000
                browser.value_of("document.querySelectorAll('details').forEach(each => each.open = true)")
                assert browser.value_of("document.documentElement.scrollWidth") <= width
        browser.open(batch.page)
        diff_shows = "document.querySelector('#task-odd .diff').checkVisibility()"
        assert not browser.value_of(diff_shows)
        browser.value_of("document.querySelector('.loose [href=\"#task-odd\"]').click()")
        assert browser.value_of(f"new Promise(done => requestAnimationFrame(() => done({diff_shows})))")
