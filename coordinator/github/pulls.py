"""Finding, opening and updating the pull request of one branch. Everything raises `GitHubError`."""

from dataclasses import dataclass

from pydantic import AliasPath, BaseModel, Field

from coordinator.github.client import GitHub, GitHubError

MAX_TITLE = 256
MAX_BODY = 65_536


class Branch(BaseModel):
    ref: str
    sha: str


class PullRequest(BaseModel):
    number: int
    node_id: str
    html_url: str
    state: str
    title: str
    body: str | None = None
    draft: bool = False
    merged_at: str | None = None
    head: Branch
    base: Branch


class RepositoryInfo(BaseModel):
    full_name: str
    """As it is now. A remote may still have the name from before a transfer."""
    default_branch: str
    parent: str | None = Field(None, validation_alias=AliasPath("parent", "full_name"))
    """The repository of which it is a fork."""


@dataclass(frozen=True)
class Pulls:
    """The pull requests from one branch."""

    github: GitHub
    into: RepositoryInfo
    source: RepositoryInfo
    """The repository that has the branch: `into`, or a fork of it."""
    branch: str

    @classmethod
    def of(cls, github: GitHub, into: str, source: str, branch: str) -> "Pulls":
        found = {name: github.get(f"repos/{name}", RepositoryInfo) for name in dict.fromkeys((into, source))}
        return cls(github, found[into], found[source], branch)

    def latest(self) -> PullRequest | None:
        """The open one, or else the newest."""
        found = self.github.pages(self._path, list[PullRequest], head=self._head, state="all")
        # GitHub is known to ignore a filter that it does not understand.
        ours = (request for request in found if request.head.ref == self.branch)
        return max(ours, key=lambda request: (request.state == "open", request.number), default=None)

    def open(self, title: str, body: str, base: str, *, draft: bool) -> PullRequest:
        fields = {"title": title, "body": body, "head": self._head, "base": base, "draft": draft}
        if self.source != self.into:
            fields["head_repo"] = self.source.full_name
        try:
            return self.github.send("POST", self._path, fields, PullRequest)
        except GitHubError as error:
            # The answer may have been lost, or another `laneway pr` was quicker.
            if (made := self.latest()) and made.state == "open":
                return made
            if error.status == 403:
                error.recovery_action += (
                    " In GitHub Actions, give the job `pull-requests: write`, and let workflows create pull"
                    " requests in the repository's settings."
                )
            elif error.status == 422:
                error.recovery_action = (
                    f"Check that {self.into.full_name} has the branch {base}, and that this lacks the batch's"
                    " commits; `--base` names another. Not every repository allows `--draft`."
                )
            raise

    def amend(self, pull: PullRequest, body: str | None, base: str | None) -> PullRequest | None:
        """Give it the body and the base that are given. Return None if it has them already."""
        # A browser saves a body with CRLF.
        wanted = {"body": (body, (pull.body or "").replace("\r\n", "\n")), "base": (base, pull.base.ref)}
        changes = {key: new for key, (new, old) in wanted.items() if new and new != old}
        return self.update(pull, **changes) if changes else None

    def update(self, pull: PullRequest, **fields: str) -> PullRequest:
        try:
            return self.github.send("PATCH", f"{self._path}/{pull.number}", fields, PullRequest)
        except GitHubError as error:
            if error.status == 422 and "base" in fields:
                error.recovery_action = (
                    f"Check that {self.into.full_name} has the branch {fields['base']}; `--base` names"
                    " another. If that has these commits already, `laneway sync` takes them out."
                )
            raise

    @property
    def _path(self) -> str:
        return f"repos/{self.into.full_name}/pulls"

    @property
    def _head(self) -> str:
        return f"{self.source.full_name.partition('/')[0]}:{self.branch}"
