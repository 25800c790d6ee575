"""`laneway pr --stack`: a branch and a pull request for each layer, each based on the one below.

Every call compares the batch with what the remote has, so it can be repeated after a kill.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from coordinator.actions.pushing import Lease, Push
from coordinator.github.pulls import PullRequest, Pulls
from coordinator.pull_request.base_branch import base_warnings, default_base, fork_warnings
from coordinator.pull_request.body import Body
from coordinator.pull_request.layers import Descriptions, Layer
from coordinator.pull_request.session import Session
from coordinator.refusal import Reason, Refusal
from lanes.text import one_line

Outcome = Literal["opened", "updated", "unchanged", "merged", "closed"]


@dataclass(frozen=True, kw_only=True)
class StackedPull:
    task_id: str | None
    """None for a rollup, and for people's commits."""
    branch: str
    base: str
    head: str
    pull_request: Outcome | None = None
    """None if the remote is not on GitHub."""
    number: int | None = None
    url: str | None = None
    title: str
    body: str


def pushed_layers(lease: Lease) -> list[str]:
    """Return the names of the stack's branches that this batch has pushed, from this clone or another."""
    stack = replace(lease, layer="")
    pins, fetched = stack.pin("pushed"), f"refs/remotes/{lease.remote.name}/{stack.branch}"
    # An earlier batch of the same slug may have left branches there.
    names = (
        ref.rpartition("/")[2]
        for ref, commit in lease.remote.repository.refs(pins, fetched).items()
        if ref.startswith(pins) or commit in lease.former_heads
    )
    return sorted(set(names))


def has_open_layer(pulls: Pulls, lease: Lease) -> bool:
    """Return whether a pull request of the stack is open. Raises `GitHubError`."""
    branches = (replace(lease, layer=name).branch for name in pushed_layers(lease))
    found = (replace(pulls, branch=branch).latest() for branch in branches)
    return any(pull and pull.state == "open" and Body.has_report(pull.body) for pull in found)


class Stack:
    """Brings the remote up to date: first `push`, then `update`. Raises `Refusal` or `GitHubError`."""

    def __init__(
        self, session: Session, lease: Lease, layers: Sequence[Layer], texts: Descriptions, base: str | None
    ) -> None:
        if (pulls := session.pulls) and pulls.source != pulls.into:
            detail = (
                f"A stack cannot come from the fork {pulls.source.full_name}: GitHub bases a pull request"
                f" only on a branch of {pulls.into.full_name}. Nothing was pushed."
            )
            action = f"Pass a --remote that pushes to {pulls.into.full_name}, or leave out --stack."
            raise Refusal(Reason.INVALID_REQUEST, detail, action)
        self.warnings: list[str] = []
        self._session, self._lease, self._texts = session, lease, texts
        self._layers = {layer.name: layer for layer in layers}
        self._latest = self._read([*self._layers, *pushed_layers(lease)])
        self._merged = self._find_merged()
        self.trunk = base or self._former_trunk() or default_base(session)
        self._bases: dict[str, str] = {}
        """Of the layers that are not merged yet, from the bottom up."""
        below = self.trunk
        for name in self._layers:
            if name not in self._merged:
                self._bases[name] = below
            below = self.trunk if name in self._merged else self._branch(name)

    def push(self, overwrite: Sequence[str]) -> list[str]:
        """Push the batch branch and those of the layers together. Returns the branches that moved."""
        if not self._bases:
            return []
        wanted = [(replace(self._lease, layer=name), self._layers[name].commit) for name in self._bases]
        push = Push.prepare([(self._lease, self._session.journal.state.head), *wanted], overwrite)
        # GitHub marks a pull request as merged, for good, as soon as its base has its head. A push would do
        # that to one that has changed places with its base.
        branches = [self._branch(name) for name in self._bases]
        for place, name in enumerate(self._bases):
            if (pull := self._open(name)) and pull.base.ref in branches[place + 1 :]:
                if not Body.has_report(pull.body):
                    detail = f"GitHub would take {pull.html_url}, which Laneway did not open, for merged."
                    action = f"Change its base to {self.trunk}, then run this again. Nothing was pushed."
                    raise Refusal(Reason.INVALID_REQUEST, detail, action)
                self._pulls(name).update(pull, base=self.trunk)
        return push.send()

    def update(self, pushed: Collection[str], *, draft: bool) -> list[StackedPull]:
        """Open, retarget, describe and close the pull requests. It deletes no branch."""
        links = {name: f"`{self._branch(name)}`" for name in self._bases}
        if not (pulls := self._session.pulls):
            return [self._to_open_by_hand(self._layers[name], links) for name in self._bases]
        if pushed:  # A person may have edited a body during the push.
            self._latest |= self._read([name for name in self._latest if self._open(name)])
        links |= {name: f"#{pull.number}" for name in self._bases if (pull := self._open(name))}
        outcomes: dict[str, Outcome] = dict.fromkeys(self._merged, "merged")
        for name in [name for name in self._bases if not self._open(name)]:
            self._latest[name] = self._create(self._layers[name], links, draft=draft)
            links[name], outcomes[name] = f"#{self._latest[name].number}", "opened"
        # Only now has the one above each a number.
        for name in self._bases:
            is_changed = self._amend(self._layers[name], links) or self._branch(name) in pushed
            outcomes.setdefault(name, "updated" if is_changed else "unchanged")
        closed = [name for name in self._latest if name not in self._layers and self._close(name)]
        outcomes |= dict.fromkeys(closed, "closed")
        if "opened" in outcomes.values():
            self.warnings += fork_warnings(pulls)
        if draft and not all(self._latest[name].draft for name in self._bases):
            self.warnings.append("--draft is only for new pull requests. Convert the others on their pages.")
        if self._merged and self._bases:
            self.warnings.append(
                f"Part of the stack is merged. Fetch {self.trunk}, and take that part out with"
                f" `laneway sync {self._lease.layout.slug} --run`. Then run this again."
            )
        self.warnings += base_warnings(
            self._session, pulls, self.trunk, closes_issues=bool(self._texts.closes)
        )
        return [self._result(name, outcomes[name]) for name in (*self._layers, *closed)]

    def _create(self, layer: Layer, links: Mapping[str, str], *, draft: bool) -> PullRequest:
        if earlier := self._latest.get(layer.name):
            fate = f"merged into {earlier.base.ref}" if earlier.merged_at else "closed"
            self.warnings.append(f"An earlier pull request of {layer.name} was {fate}: {earlier.html_url}")
        body = self._texts.body(layer, "", links) or ""
        return self._pulls(layer.name).open(layer.title, body, self._bases[layer.name], draft=draft)

    def _amend(self, layer: Layer, links: Mapping[str, str]) -> bool:
        """Give an open pull request its base and its body. Returns whether it lacked either."""
        pull = self._latest[layer.name]
        if not Body.has_report(pull.body):
            self.warnings.append(
                f"{pull.html_url} has no report of Laneway's, so its base and body are left as they are."
                f" It belongs on {self._bases[layer.name]}."
            )
            return False
        if (body := self._texts.body(layer, pull.body or "", links)) is None:
            self.warnings.append(f"What people wrote in {pull.html_url} leaves no room for the report.")
        if amended := self._pulls(layer.name).amend(pull, body, self._bases[layer.name]):
            self._latest[layer.name] = amended
        return amended is not None

    def _close(self, name: str) -> bool:
        """Close the pull request of what has left the stack, unless it holds someone else's work."""
        if not (pull := self._open(name)):
            return False
        if not (Body.has_report(pull.body) and pull.head.sha in self._lease.former_heads):
            self.warnings.append(
                f"{name} has left the stack. {pull.html_url} stays open, since someone else opened it or"
                " pushed to it."
            )
            return False
        body = self._texts.last_body(name, pull.body or "")
        self._latest[name] = self._pulls(name).update(pull, body=body, state="closed")
        return True

    def _find_merged(self) -> set[str]:
        """Return the layers whose commits have left the stack by a merge."""
        merged_at: dict[str, str] = {}
        for name, layer in self._layers.items():
            if not ((pull := self._latest.get(name)) and pull.merged_at and self._has(pull, layer.commit)):
                continue
            # A merge into the layer below counts only if that one was merged afterwards.
            if not self._is_stacked(pull) or pull.merged_at <= merged_at.get(pull.base.ref, ""):
                merged_at[self._branch(name)] = pull.merged_at
        return {name for name in self._layers if self._branch(name) in merged_at}

    def _has(self, pull: PullRequest, commit: str) -> bool:
        remote = self._session.remote
        return remote.obtain(pull.head.sha) and remote.repository.is_ancestor(commit, pull.head.sha)

    def _former_trunk(self) -> str | None:
        """Return what the bottom of the stack goes into, or went into."""
        bottoms = [
            pull
            for name, pull in self._latest.items()
            if not self._is_stacked(pull)
            and Body.has_report(pull.body)
            and (pull.state == "open" or name in self._merged or pull.head.sha in self._lease.former_heads)
        ]
        first = min(bottoms, key=lambda pull: pull.state != "open", default=None)
        return first.base.ref if first else None

    def _read(self, names: Sequence[str]) -> dict[str, PullRequest]:
        if not self._session.pulls:
            return {}
        return {name: pull for name in dict.fromkeys(names) if (pull := self._pulls(name).latest())}

    def _open(self, name: str) -> PullRequest | None:
        return pull if (pull := self._latest.get(name)) and pull.state == "open" else None

    def _is_stacked(self, pull: PullRequest) -> bool:
        return pull.base.ref.startswith(self._branch(""))

    def _branch(self, name: str) -> str:
        return replace(self._lease, layer=name).branch

    def _pulls(self, name: str) -> Pulls:
        assert self._session.pulls
        return replace(self._session.pulls, branch=self._branch(name))

    def _to_open_by_hand(self, layer: Layer, links: Mapping[str, str]) -> StackedPull:
        return StackedPull(
            task_id=layer.name if layer.name in self._session.journal.state.tasks else None,
            branch=self._branch(layer.name),
            base=self._bases[layer.name],
            head=layer.commit,
            title=layer.title,
            body=self._texts.body(layer, "", links) or "",
        )

    def _result(self, name: str, outcome: Outcome) -> StackedPull:
        pull, layer = self._latest[name], self._layers.get(name)
        return StackedPull(
            task_id=name if name in self._session.journal.state.tasks else None,
            branch=pull.head.ref,
            base=pull.base.ref,
            head=layer.commit if layer else pull.head.sha,
            pull_request=outcome,
            number=pull.number,
            url=pull.html_url,
            title=one_line(pull.title, len(pull.title)),
            body=pull.body or "",
        )
