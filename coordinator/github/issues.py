"""GitHub's issues: reading those with a label, and closing one whose task has landed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

from pydantic import AliasPath, BaseModel, Field

from coordinator.github.client import GitHub, GitHubError, connect
from coordinator.refusal import Reason, Refusal

# The REST API does not say when an issue's text was edited.
_TEXT = """query($id: ID!) { node(id: $id) { ... on Issue { title body lastEditedAt } } }"""


class _State(BaseModel):
    state: str


class _User(BaseModel):
    login: str
    type: str = "User"


class _Said(BaseModel):
    body: str | None = None
    user: _User | None = None
    author_association: str = ""


class _Issue(_Said, _State):
    id: int
    node_id: str = ""
    number: int
    title: str
    html_url: str = ""
    comments: int = 0
    pull_request: object = None


class _Event(BaseModel):
    event: str
    created_at: datetime
    actor: _User | None = None
    label: str = Field("", validation_alias=AliasPath("label", "name"))


class _Text(BaseModel):
    title: str = Field(validation_alias=AliasPath("node", "title"))
    body: str = Field(validation_alias=AliasPath("node", "body"))
    edited_at: datetime | None = Field(validation_alias=AliasPath("node", "lastEditedAt"))


class _Permission(BaseModel):
    permission: str
    """`admin`, `write`, `read` or `none`. The role `maintain` is `write` here, and `triage` is `read`."""


@dataclass(frozen=True)
class LabelledIssue:
    number: int
    why_not: str | None = None
    """Why its text is not taken. It then has none."""
    title: str = ""
    body: str = ""
    is_by_writer: bool = False
    comments: tuple[tuple[str, str], ...] = ()
    """The login and the text, of those who may write."""
    blocked_by: tuple[int, ...] = ()
    """The open issues with the same label that block it, or are its sub-issues."""
    blocked_from_outside: tuple[str, ...] = ()
    """The other open ones."""


def labelled_issues(github: GitHub, repository: str, label: str, limit: int) -> list[LabelledIssue]:
    """Return the open issues with `label`, oldest first. Raises `GitHubError`."""
    found = github.pages(f"repos/{repository}/issues", list[_Issue], state="open", labels=label)
    issues = {issue.id: issue for issue in found if issue.pull_request is None}
    if len(issues) > limit:
        raise GitHubError(f"more than {limit:,} have that label", "Give a label that fewer issues have.")
    reader = _Reader(github, repository, label, issues)
    return [reader.read(issue) for issue in sorted(issues.values(), key=lambda issue: issue.number)]


class _Reader:
    def __init__(self, github: GitHub, repository: str, label: str, issues: Mapping[int, _Issue]) -> None:
        self._github, self._path, self._label, self._issues = github, f"repos/{repository}", label, issues
        self._writers: dict[str, bool] = {}

    def read(self, issue: _Issue) -> LabelledIssue:
        path, title, body = f"{self._path}/issues/{issue.number}", issue.title, issue.body or ""
        if not (is_by_writer := self._is_by_writer(issue)):
            # The text is read before the events, so that no edit can come between unseen.
            text = self._github.query(_TEXT, _Text, id=issue.node_id)
            if why_not := self._why_not_approved(path, text.edited_at):
                return LabelledIssue(issue.number, why_not)
            title, body = text.title, text.body
        comments = self._github.pages(f"{path}/comments", list[_Said]) if issue.comments else []
        blockers = [issue for issue in self._blockers(path) if issue.state == "open"]
        return LabelledIssue(
            issue.number,
            None,
            title,
            body,
            is_by_writer,
            tuple((c.user.login, c.body) for c in comments if c.user and c.body and self._is_by_writer(c)),
            tuple(issue.number for issue in blockers if issue.id in self._issues),
            tuple(issue.html_url or f"#{issue.number}" for issue in blockers if issue.id not in self._issues),
        )

    def _why_not_approved(self, path: str, edited_at: datetime | None) -> str | None:
        """A label stands for the text as it was then. An issue form adds labels in its author's name."""
        events = self._github.pages(f"{path}/events", list[_Event])
        labellings = [e for e in events if e.event == "labeled" and e.label.lower() == self._label.lower()]
        last = max(reversed(labellings), key=lambda event: event.created_at, default=None)
        if not (last and self._may_write(last.actor)):
            return "nobody who may write to the repository wrote or labelled it"
        edits = [edited_at, *(event.created_at for event in events if event.event == "renamed")]
        if any(edit and edit >= last.created_at for edit in edits):
            return "it was edited after it was labelled; read it, and take the label off and on again"
        return None

    def _blockers(self, path: str) -> Iterator[_Issue]:
        for relation in ("dependencies/blocked_by", "sub_issues"):
            try:
                yield from self._github.pages(f"{path}/{relation}", list[_Issue])
            except GitHubError as error:
                if error.status != 404:  # An older Enterprise Server has neither.
                    raise

    def _is_by_writer(self, said: _Said) -> bool:
        """`MEMBER` and `COLLABORATOR` are also said of those who may only read."""
        return said.author_association == "OWNER" or self._may_write(said.user)

    def _may_write(self, user: _User | None) -> bool:
        """A bot may be able to write too, but it repeats what anyone tells it."""
        if user is None or user.type != "User":
            return False
        if user.login not in self._writers:
            self._writers[user.login] = self._permission(user.login) in ("admin", "write")
        return self._writers[user.login]

    def _permission(self, login: str) -> str:
        path = f"{self._path}/collaborators/{quote(login, safe='')}/permission"
        try:
            return self._github.get(path, _Permission).permission
        except GitHubError as error:
            if error.status == 403:
                detail = f"GitHub does not tell this token whether {login} may write to the repository"
                action = "Use the token of someone who may push. It needs only to read issues and metadata."
                raise GitHubError(detail, action) from None
            if error.status != 404:  # The account is gone.
                raise
        return "none"


def close_issue(repository: str, number: int, commit: str, env: Mapping[str, str]) -> None:
    """Close the issue as completed and name the commit, unless it is closed already. Raises `Refusal`."""
    path = f"repos/{repository}/issues/{number}"
    step = "was not closed"
    try:
        with connect(env) as github:
            if github.get(path, _State).state == "closed":
                return
            github.request("PATCH", path, {"state": "closed", "state_reason": "completed"})
            step = "was closed, but without a comment"
            github.request("POST", f"{path}/comments", {"body": f"Landed on the batch branch as {commit}."})
    except GitHubError as error:
        detail = f"{repository}#{number} {step}: {error}"
        raise Refusal(Reason.IO_ERROR, detail, error.recovery_action) from None
