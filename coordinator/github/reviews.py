"""What reviewers say on a pull request, and which of them may write. Everything raises `GitHubError`."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from coordinator.github.client import MAX_PAGES, GitHub, GitHubError

Node = TypeVar("Node")

_PAGE = "pageInfo { hasNextPage endCursor }"
_SAID = "id url body state isMinimized author { __typename login }"
# Only a review has this. The REST API tells a person's permission only to those who may push themselves.
_MAY_PUSH = "authorCanPushToRepository"
_COMMENTS = f"""{_PAGE} nodes {{
  {_SAID} diffHunk originalCommit {{ oid }} pullRequestReview {{ {_MAY_PUSH} }}
}}"""
_THREAD = "id isResolved path diffSide line startLine originalLine originalStartLine"
# `list` is an alias, so that one function pages through each of these.
_THREADS = f"""query($id: ID!, $after: String) {{ node(id: $id) {{ ... on PullRequest {{
  list: reviewThreads(first: 50, after: $after) {{
    {_PAGE} nodes {{ {_THREAD} comments(first: 20) {{ {_COMMENTS} }} }}
}} }} }} }}"""
_REPLIES = f"""query($id: ID!, $after: String) {{ node(id: $id) {{ ... on PullRequestReviewThread {{
  list: comments(first: 100, after: $after) {{ {_COMMENTS} }}
}} }} }}"""
_REVIEWS = f"""query($id: ID!, $after: String) {{ node(id: $id) {{ ... on PullRequest {{
  list: latestOpinionatedReviews(first: 100, after: $after) {{ {_PAGE} nodes {{ {_SAID} {_MAY_PUSH} }} }}
}} }} }}"""


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class Author(_Model):
    kind: str = Field(alias="__typename")
    login: str


class Comment(_Model):
    """In a thread, or at the top of a review."""

    id: str
    url: str
    body: str
    state: str
    is_minimized: bool
    author: Author | None
    """None if the account was deleted."""
    diff_hunk: str = ""
    """It ends with the line that was commented on."""
    commit: str | None = Field(None, validation_alias=AliasPath("originalCommit", "oid"))
    """What the author was looking at. GitHub forgets a commit that no branch has had for long."""
    author_may_push: bool = Field(
        False, validation_alias=AliasChoices(_MAY_PUSH, AliasPath("pullRequestReview", _MAY_PUSH))
    )

    @property
    def is_by_writer(self) -> bool:
        """Whether its author is a person who may write to the repository. A bot may be able to push too."""
        return self.author_may_push and self.author is not None and self.author.kind == "User"

    @property
    def login(self) -> str:
        return self.author.login if self.author else "ghost"

    @property
    def is_shown(self) -> bool:
        """The token's owner also gets the drafts of their own review."""
        return self.state != "PENDING" and not self.is_minimized and bool(self.body.strip())


class _PageInfo(_Model):
    has_next_page: bool
    end_cursor: str | None


class _Page(_Model, Generic[Node]):
    page_info: _PageInfo
    nodes: list[Node]


class Thread(_Model):
    id: str
    is_resolved: bool
    path: str
    diff_side: str
    """`LEFT` for a line that was removed."""
    line: int | None
    """In the pull request's head. None if the thread is outdated, or is about a whole file."""
    start_line: int | None
    original_line: int | None
    """In the commit of its first comment."""
    original_start_line: int | None
    comments: _Page[Comment]


class _Listing(BaseModel, Generic[Node]):
    page: _Page[Node] = Field(validation_alias=AliasPath("node", "list"))


def unresolved_threads(github: GitHub, pull_id: str) -> Iterator[tuple[Thread, list[Comment]]]:
    """Each with all of its comments, oldest first."""
    for thread in _nodes(github, _THREADS, _Listing[Thread], pull_id):
        if not thread.is_resolved:
            comments, page = thread.comments.nodes, thread.comments.page_info
            if page.has_next_page:
                comments += _nodes(github, _REPLIES, _Listing[Comment], thread.id, page.end_cursor)
            yield thread, comments


def requests_for_changes(github: GitHub, pull_id: str) -> list[Comment]:
    """The text of each review that still asks for changes."""
    reviews = _nodes(github, _REVIEWS, _Listing[Comment], pull_id)
    return [review for review in reviews if review.state == "CHANGES_REQUESTED"]


def _nodes(
    github: GitHub, query: str, shape: type[_Listing[Node]], node_id: str, after: str | None = None
) -> Iterator[Node]:
    for _ in range(MAX_PAGES):
        page = github.query(query, shape, id=node_id, after=after).page
        yield from page.nodes
        if not page.page_info.has_next_page:
            return
        after = page.page_info.end_cursor
    raise GitHubError(f"a list of reviews has more than {MAX_PAGES} pages", "Open a new pull request.")
