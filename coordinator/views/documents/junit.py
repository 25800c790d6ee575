"""A report as JUnit XML: a test case for each task, and one for the batch."""

from datetime import UTC, datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from coordinator.batch.report import ChildReport, Report
from coordinator.refusal import Reason, State
from coordinator.views.documents.report_data import ReportData, TaskSection, excerpt
from coordinator.views.history import History, describe_rejection
from coordinator.views.wording import TaskOutcome, growth_and_merges
from lanes.text import one_line, printable

_OUTPUT_LINES = 100


def junit(data: ReportData) -> str:
    report, seconds = data.report, f"{data.history.seconds:.3f}"
    name = f"laneway.{report.initiative}"
    began = datetime.fromtimestamp(data.history.began_at, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    suites = Element("testsuites", name="laneway", time=seconds)
    suite = SubElement(suites, "testsuite", name=name, time=seconds, timestamp=began)
    for section in data.sections:
        case = SubElement(suite, "testcase", classname=name, name=section.id, time=f"{section.seconds:.3f}")
        _add_result(case, section, data.history)
    # Otherwise a batch whose final sweep failed, or that was cut short, would pass.
    whole = SubElement(suite, "testcase", classname=name, name="(batch)", time="0")
    if report.state is not State.COMPLETED:
        _explain(whole, "skipped" if report.reason is Reason.CHILDREN_PARKED else "error", report)
    if warnings := data.history.warnings():
        SubElement(whole, "system-err").text = printable("\n".join(warnings))
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        for element in (suites, suite):
            element.set(attribute, str(len(suite.findall(f".//{tag}"))))
    suite.set("skipped", str(len(suite.findall(".//skipped"))))
    indent(suites)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(suites, encoding="unicode")}\n'


def _add_result(case: Element, section: TaskSection, history: History) -> None:
    if section.outcome is not TaskOutcome.LANDED:
        _explain(case, "failure" if section.outcome is TaskOutcome.PARKED else "skipped", section.report)
    task, facts = section.report, [section.goal]
    for failed in section.timeline.failed_attempts:
        if failed.by_queue:
            text = f"{describe_rejection(failed.failure)} {history.describe_repair(failed)}"
            facts.append(f"Turned down by the queue: {text.rstrip()}")
    if paths := growth_and_merges(task.grown, task.merged, _OUTPUT_LINES):
        facts.append(f"It {paths}")
    facts += [f"Proven: without its change, this check fails: {task.proven_by}"] if task.proven_by else []
    facts += [f"Landed {'in part ' * bool(task.continued_in)}as {task.commit}"] if task.commit else []
    facts += [f"Left for {task.continued_in}: {task.rest}"] if task.rest else []
    facts += [f"Its agent's notes: {task.notes}"] if task.notes else []
    SubElement(case, "system-out").text = printable("\n\n".join(facts))


def _explain(case: Element, tag: str, report: ChildReport | Report) -> None:
    cause, detail = str(report.reason or report.state), printable(report.detail or "")
    element = SubElement(case, tag, message=one_line(detail.partition("\n")[0]) or cause)
    if tag != "skipped":
        action = f"\n\nNext: {printable(report.recovery_action)}" if report.recovery_action else ""
        element.set("type", cause)
        element.text = excerpt(detail, _OUTPUT_LINES) + action
