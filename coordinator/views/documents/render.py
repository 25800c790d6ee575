"""A report as an HTML page, and as Markdown. Their text is in `templates/`."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from jinja2 import Environment

from coordinator.views import wording
from coordinator.views.documents.drawings import NODE_HEIGHT, components_of, timeline_of
from coordinator.views.documents.markdown_text import code, next_step, paths, words
from coordinator.views.documents.report_data import LINE_WIDTH, ReportData, TaskSection, excerpt
from coordinator.views.graph_layout import Graph, mermaid
from coordinator.views.history import describe_rejection
from coordinator.views.terminal.opinions import describe_findings, describe_grades
from coordinator.views.terminal.summary import time_taken
from coordinator.views.time_spent import biggest_saving, describe_time_spent
from coordinator.views.wording import TaskOutcome, describe_bets, detail_lines, tally, verdict
from lanes.events import Step
from lanes.git.diffstat import patch_of
from lanes.git.program import Git
from lanes.templating import templates_in
from lanes.text import one_line, printable, shortened

MAX_FILES = 40
MAX_LINES = 600
MAX_TOTAL_CHARACTERS = 3_000_000
_LONGEST_FILE = 5 * MAX_LINES
"""The start of a longer change, such as a lock file's, tells nothing and would crowd out the rest."""
_KINDS = {"+": "add", "-": "del", "@": "hunk"}


@dataclass(frozen=True)
class Patch:
    lines: list[tuple[str, str]]
    """Each with its kind: file, hunk, add, del, or none."""
    is_whole: bool


def patches_of(git: Git, sections: Iterable[TaskSection]) -> dict[str, Patch]:
    """Each task's diff. The first sections get the room first. Blocking."""
    patches, room = {}, MAX_TOTAL_CHARACTERS
    for section in sections:
        short = [stat.path for stat in section.files if stat.added + stat.removed <= _LONGEST_FILE]
        paths = short[:MAX_FILES]
        text = patch_of(git, section.commit, paths) if section.commit and paths and room > 0 else ""
        lines = list(islice(_lines(text), MAX_LINES + 1))
        is_whole = len(lines) <= MAX_LINES and len(paths) == len(section.files) and (room > 0 or not paths)
        patches[section.id] = Patch(lines[:MAX_LINES], is_whole)
        room -= sum(len(line) + 20 for _, line in lines)
    return patches


def _lines(patch: str) -> Iterator[tuple[str, str]]:
    in_header = False
    for line in patch.split("\n")[:-1]:
        in_header = line.startswith("diff --git ") or (in_header and not line.startswith("@@"))
        if not in_header:
            yield _KINDS.get(line[:1], ""), shortened(line, LINE_WIDTH)
        elif line.startswith("diff --git "):
            # With renames off, the line names one path twice.
            names = line.removeprefix("diff --git ")
            yield "file", names[: len(names) // 2].replace("a/", "", 1)
        elif not line.startswith(("index ", "--- ", "+++ ")):
            yield "hunk", line


MAX_MARKDOWN_BYTES = 60_000
"""GitHub takes 65,536 characters as a pull request's body. The rest is left for a person's own words."""
_MOST_DRAWN = 50
_FILLS = {TaskOutcome.LANDED: "#1a7f37", TaskOutcome.PARKED: "#cf222e", TaskOutcome.BLOCKED: "#9a6700"}


def html_page(data: ReportData, git: Git) -> str:
    """Blocking."""
    graph = Graph(data.history.state.planned_tasks)
    page = _templates(data).overlay(autoescape=True).get_template("report.html")
    return printable(
        page.render(
            began=time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(data.history.began_at)),
            timeline=timeline_of(data),
            steps=list(Step),
            outcomes={section.id: section.outcome for section in data.sections},
            kinds=list(TaskOutcome),
            components=list(components_of(graph)),
            loose=graph.loose,
            node_height=NODE_HEIGHT,
            patches=patches_of(git, data.sections),
        )
    )


def markdown(data: ReportData, limit: int = MAX_MARKDOWN_BYTES) -> str:
    """It has no path of a lane or a log, since it is meant to be published."""
    tasks, template = data.history.state.planned_tasks, _templates(data).get_template("report.md")
    edges = sum(len(task.blocked_by) for task in tasks)
    fills = {section.id: _FILLS.get(section.outcome, "#59636e") for section in data.sections}
    graph = mermaid(tasks, fills=fills) if edges > 1 and max(len(tasks), edges // 4) <= _MOST_DRAWN else None
    # Each list is cut to `rows`, and each excerpt to `lines`, until the whole fits.
    for rows, lines in ((1000, 20), (300, 20), (100, 20), (100, 5), (50, 1), (20, 1), (5, 1), (1, 1)):
        text = printable(template.render(graph=graph, rows=rows, lines=lines))
        if len(text.encode()) <= limit:
            break
    return text


def _templates(data: ReportData) -> Environment:
    templates = templates_in("coordinator.views.documents")
    # Before it is escaped: to take a terminal's escapes out afterwards could take markup with them.
    templates.finalize = lambda value: printable(value) if type(value) is str else value
    templates.filters |= {
        "count": wording.count,
        "dollars": wording.dollars,
        "duration": wording.duration,
        "step_name": wording.step_name,
        "stopwatch": wording.stopwatch,
        "excerpt": lambda detail, lines: excerpt(printable(detail), lines),
        "one_line": one_line,
        "subject": lambda section: wording.title_of(section.state, data.facts.subjects),
        "part": lambda section: wording.part_label(section.state),
        "next_step": next_step,
        "words": words,
        "paths": paths,
        "code": code,
        "findings": describe_findings,
        "grades": describe_grades,
        "rejection": describe_rejection,
        "cell": lambda text: text.replace("|", "\\|"),
    }
    templates.globals |= {
        "data": data,
        "report": data.report,
        "history": data.history,
        "agents": wording.agents_to_compare(data.report),
        "grown_or_merged": wording.grown_or_merged(data.report, data.history.state),
        "verdict": verdict(data.report),
        "detail_lines": "\n".join(detail_lines(data.report)),
        "tally": tally(data.report),
        "time_taken": time_taken(data.history),
        "ran_ahead": describe_bets(data.report.run_ahead) if data.report.run_ahead else "",
        "time_spent": describe_time_spent(data.history),
        "biggest_saving": biggest_saving(data.history),
    }
    return templates
