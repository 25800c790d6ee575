"""Taking the open issues with one label as items. Blocking."""

import re
import unicodedata
from collections.abc import Mapping

from coordinator.github.client import GitHubError, connect
from coordinator.github.issues import LabelledIssue, labelled_issues
from coordinator.github.repository_name import given_repository, repository_at
from coordinator.importing.source import MAX_ITEMS, Issue, SetAside, Source, issue_key
from coordinator.importing.stated_order import numbers_needed
from coordinator.input_faults import shown
from coordinator.refusal import Reason, Refusal, State
from integration_guard.task_list import Form, Item, Section
from lanes.git.remotes import origin_urls
from lanes.git.repository import Repository
from lanes.text import one_line

_CODE_OR_HIDDEN = re.compile(
    r"(?P<code>^(?P<fence>`{3,}+|~{3,}+)[^`\n]*\n.*?(?:^(?P=fence)|\Z)|`[^`\n]+`)"
    r"|<!--.*?(?:-->|\Z)|^ {0,3}\[[^\]\n]+\]: *(?:#|<>)[^\n]*",
    re.DOTALL | re.MULTILINE,
)


def read_issues(repository: Repository, label: str, env: Mapping[str, str]) -> Source:
    """Raises `Refusal`."""
    if not label.strip() or "," in label:  # GitHub would take a comma as two labels, and none as any.
        detail = f"The label {shown(label)} is empty or has a comma."
        raise Refusal(Reason.INVALID_REQUEST, detail, "Give one label: --issues ready.")
    try:
        if not (name := given_repository(env) or repository_at(origin_urls(repository.git), env)):
            action = "Set GITHUB_REPOSITORY to owner/name, and for GitHub Enterprise also GITHUB_API_URL."
            raise Refusal(Reason.INVALID_REQUEST, "No remote `origin` names a repository on GitHub.", action)
        with connect(env) as github:
            github.require_token()
            found = labelled_issues(github, name, label, MAX_ITEMS)
    except GitHubError as error:
        detail = f"The issues cannot be read: {error}"
        raise Refusal(Reason.IO_ERROR, detail, error.recovery_action, state=State.FAILED) from None
    labelled = {issue.number for issue in found}
    needs = {issue.number: _needs(issue, labelled) for issue in found}
    why_not = {issue.number: issue.why_not for issue in found if issue.why_not}
    why_not |= {
        issue.number: f"it waits for {issue.blocked_from_outside[0]}, which is open and not in this plan"
        for issue in found
        if issue.blocked_from_outside and not issue.why_not
    }
    while stuck := {n: m for n in needs.keys() - why_not for m in needs[n] if m in why_not}:
        why_not |= {number: f"it waits for #{other}, which is set aside" for number, other in stuck.items()}
    issues = {
        _item(issue, needs[issue.number]): Issue(issue.number, issue.is_by_writer)
        for issue in found
        if issue.number not in why_not
    }
    return Source(
        name=f"the issues labelled {shown(label)} in {name}",
        items=list(issues),
        find={issue_key(issue.number): item for item, issue in issues.items()}.get,
        title=f"Issues labelled {one_line(label)}",
        github_repository=name,
        issues=issues,
        # Not even the title of an issue that was not taken is repeated: an agent may be reading this.
        set_aside=[SetAside(f"#{number}", why_not[number]) for number in sorted(why_not)],
    )


def _needs(issue: LabelledIssue, labelled: set[int]) -> list[int]:
    written = (
        int(n) for line in _visible(issue.body).splitlines() for n in numbers_needed(line) if n.isdecimal()
    )
    return [n for n in dict.fromkeys([*issue.blocked_by, *written]) if n in labelled and n != issue.number]


def _item(issue: LabelledIssue, needs: list[int]) -> Item:
    name, title = str(issue.number), one_line(_visible(issue.title), 300) or f"Issue {issue.number}"
    item = Item(name, title, title, True, (0, 0), Section(), None, True, Form.RECORD)
    comments = (f"@{login} commented:\n{_visible(text)}" for login, text in issue.comments)
    item.details = "\n\n".join([_visible(issue.body), *comments]).strip().splitlines()
    item.fields, item.key = {"dependencies": list(map(str, needs))}, issue_key(issue.number)[1:]
    return item


def _visible(text: str) -> str:
    """Return `text` without what GitHub does not show, since whoever labelled the issue has not read that."""
    text = _CODE_OR_HIDDEN.sub(lambda found: found["code"] or "", text.replace("\r\n", "\n"))
    # The joiners are a part of Persian and Indic words, and of emoji.
    return "".join(char for char in text if unicodedata.category(char) != "Cf" or char in "\u200c\u200d")
