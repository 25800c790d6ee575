"""Settings: the flags of `run`, which are also the keys of `laneway.toml`."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr
from pydantic.json_schema import SkipJsonSchema

from coordinator.agent_table import AgentTables
from coordinator.fields import ScopeEntry, SubjectTemplate
from coordinator.fields import Text as _Text
from coordinator.plan import MAX_PARALLEL
from kernel.evidence import CLAIMED_INTENT
from kernel.intent import EVERY_FILE

# An authorization covers these: each names a command, a file to copy, or a path rule.
AUTHORIZED = frozenset(
    {"host_command", "host_args", "reviewer_command", "reviewer_args", "setup", "setup_inputs", "notify"}
    | {"copy", "keep", "copy_to_cluster", "shared_paths", "protect", "guard_checks", "final_checks"}
    | {"audit", "commit_subject", "sign_off", "hooks", "prove", "old_tests"}
    | {"grow_into", "max_growth", "union_paths", "max_parts"}
    | {"fallback", "escalation", "confine", "writable", "readable", "pass_env"}
)
JOINED = ("writable", "readable", "pass_env")
"""For these, the lists of all sources count."""
BUDGETS = frozenset({"max_children", "max_cost", "max_time"})
LIVE = frozenset(
    {"max_parallel", "max_children", "max_cost", "max_parts", "qa_failure_limit", "repair_rounds"}
    | {"host", "model", "effort", "host_args", "host_command", "host_timeout", "idle_timeout"}
    | {"reviewer_host", "reviewer_model", "reviewer_effort", "reviewer_args", "reviewer_command"}
    | {"review_angles", "review_directive", "fallback", "escalation", "commit_subject", "sign_off"}
    | {"shared_paths", "union_paths", "grow_into", "max_growth", "overlap", "protect", "prove", "old_tests"}
    | {"guard_checks", "final_checks", "final_timeout"}
)
"""A running batch takes these up from `laneway apply`. The others shape what a run opens at its start."""

_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Width = Annotated[int, Field(ge=1, le=MAX_PARALLEL)]
_Paths = tuple[ScopeEntry, ...]
_Angle = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,63}$")]


class Settings(BaseModel):
    """Only the fields that are passed count as given; the others come from files, or are defaults."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    max_parallel: _Width = 1
    """How many tasks are worked on at once, up to 128."""
    host: _Text | None = None
    """The agent program that edits files: claude-code, pi, codex, or acp with its command in host_args."""
    model: _Text | None = None
    """The agent's model. By default, the program chooses."""
    effort: _Text | None = None
    """The agent's reasoning effort. By default, the program chooses."""
    host_args: tuple[_Text, ...] = ()
    """More arguments for the agent program. For acp, its whole command."""
    host_command: _Text | None = None
    """Use this command as the agent, in place of host. It is run by `sh -c`."""
    host_timeout: _Seconds = 3600
    """Seconds that one attempt of an agent may take."""
    idle_timeout: _Seconds | None = 900
    """End an agent after this many seconds without output, a changed file or work in its processes."""
    fallback: AgentTables = ()
    """Agents that take over, in order, while the agent or the reviewer is rate-limited or unavailable."""
    escalation: AgentTables = ()
    """Agents that get a task, in order, when the agent before them has failed at it."""
    reviewer_host: _Text | None = None
    """The agent program that reviews. By default, the one in host."""
    reviewer_model: _Text | None = None
    """The reviewer's model."""
    reviewer_effort: _Text | None = None
    """The reviewer's reasoning effort."""
    reviewer_args: tuple[_Text, ...] = ()
    """More arguments for the reviewer's program."""
    reviewer_command: _Text | None = None
    """Use this command as the reviewer, in place of reviewer_host. It is run by `sh -c`."""
    review_angles: Annotated[tuple[_Angle, ...], Field(max_length=8)] = ("correctness", "tests", "quality")
    """Up to 8 topics of a review, each with its own reviewer. claimed-intent is always added."""
    review_directive: _Text | None = None
    """What reviewers should pay attention to."""
    qa_failure_limit: Annotated[int, Field(ge=1)] = 2
    """Park a task after this many failed attempts."""
    repair_rounds: Annotated[int, Field(ge=0)] = 1
    """How often a task goes back to its agent after the queue has turned it down."""
    max_parts: Annotated[int, Field(ge=1)] = 3
    """The most parts in which one task may land. What then remains of its goal waits for you."""
    max_children: Annotated[int, Field(ge=0)] | None = None
    """Start at most this many tasks in this run."""
    max_cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """Start no further task once this run has spent this many US dollars."""
    max_time: _Seconds | None = None
    """Stop this run after this many seconds. The next run carries on."""
    max_wait: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 21600
    """The longest wait for a rate limit to lift, in seconds."""
    recheck: Literal["affected", "all", "rollup"] = "affected"
    """Which checks of landed tasks run again on each later commit."""
    check_jobs: _Width | None = None
    """How many checks run at once, up to 128. By default max_parallel, and if that is above 1, up to twice as
    many while the machine is mostly idle."""
    run_ahead: bool = False
    """Let the next agent work while the last one's files are checked, even if it builds on those files."""
    check_cluster: _Text | None = None
    """HOST:PORT of a Ray cluster on which checks run, or `local` for this machine."""
    cluster_wait: _Seconds = 60
    """The longest wait for a cluster that is silent or has lost its nodes, in seconds."""
    copy_to_cluster: bool = False
    """Let `copy` files leave this machine for the cluster's workers."""
    confine: bool = True
    """Let agents, setup and checks write only their own checkout, temporary folders and caches."""
    sandbox: bool = False
    """Run checks with no network, a bare environment, and nothing writable but their checkout."""
    writable: tuple[_Text, ...] = ()
    """More folders that agents, setup and checks may write."""
    readable: tuple[_Text, ...] = ()
    """Paths that confinement hides, and that agents and checks may read all the same."""
    pass_env: tuple[_Text, ...] = ()
    """Variables that confinement withholds, and that agents and checks get all the same."""
    lanes_dir: _Text | None = None
    """The folder for lanes, outside the repository. By default, laneway/lanes in your state folder."""
    reuse_lanes: bool = False
    """Give a landed task's worktree to the next task, and keep the queue's checkouts for the next run."""
    allow_dirty: bool = False
    """Start from HEAD although tracked files have uncommitted changes."""
    steward: Literal["builtin", "external"] = "builtin"
    """Who makes the lanes: Laneway itself, or an external program."""
    setup: _Text | None = None
    """The command that installs dependencies in each lane and checkout. It is run by `sh -c`."""
    setup_timeout: _Seconds = 1800
    """Seconds that one run of setup may take."""
    setup_inputs: _Paths = EVERY_FILE
    """The files that setup reads. It runs again when one changes. By default, every tracked file."""
    copy_files: Annotated[_Paths, Field(alias="copy")] = ()
    """Untracked files to copy from your checkout into each lane. They are never committed."""
    keep: _Paths = ()
    """Ignored build caches, such as target/, that stay when a lane or a checkout is cleaned."""
    shared_paths: _Paths = ()
    """Paths that any task may change. Git merges the changes."""
    union_paths: _Paths = ()
    """Paths, such as a changelog, to which any task may add lines. All added lines are kept."""
    grow_into: _Paths = ()
    """A task may change these paths although they are outside its scope."""
    max_growth: Annotated[int, Field(ge=0)] = 25
    """How many files outside its scope one task may change."""
    overlap: Literal["wait", "merge"] = "wait"
    """Whether tasks whose scopes overlap wait for each other, or run together and are merged."""
    guard_checks: tuple[_Text, ...] = ()
    """Commands that every commit must pass before it lands."""
    final_checks: tuple[_Text, ...] = ()
    """Commands that run once, on the last commit, such as a slow test suite."""
    final_timeout: _Seconds = 7200
    """Seconds that one of final_checks may take."""
    protect: _Paths = ()
    """Changing or deleting existing lines here needs a review, or `laneway approve`."""
    prove: _Paths = ()
    """Your test files. A task that changes other files needs a check that fails without that change."""
    old_tests: bool = True
    """If a task edits tests, or how they run, also run its checks with those files as they were."""
    audit: Literal["tree", "branch"] = "branch"
    """Where audit records go: into each commit, or onto the branch imm-audit/SLUG."""
    commit_subject: SubjectTemplate = "{summary}"
    """The first line of each commit. It may use {task}, {goal} and the agent's {summary}."""
    sign_off: bool = False
    """Add your Signed-off-by to each commit."""
    hooks: bool = False
    """Have each task's commit pass the repository's pre-commit and commit-msg hooks."""
    notify: _Text | None = None
    """A command that runs when a task parks and when a run ends. It gets the JSON report as its input."""
    carrier: Literal["local", "github"] = "local"
    """With github, a plan that has no local file is read from the repository's issues."""
    close_issues: bool = False
    """Close a task's GitHub issue once it has landed."""
    unset: SkipJsonSchema[tuple[_Text, ...]] = ()
    """Forget this flag, which an earlier run of the batch was given."""

    _origins: Mapping[str, str] = PrivateAttr(default_factory=dict)
    _personal: Mapping[str, object] = PrivateAttr(default_factory=dict)

    @classmethod
    def from_sources(
        cls, values: Mapping[str, object], origins: Mapping[str, str], personal: Mapping[str, object]
    ) -> Self:
        """Return `values` as settings. They lack the `JOINED` lists of `personal`, a person's own file."""
        settings = cls.model_validate(values)
        settings._origins, settings._personal = origins, personal
        return settings

    def joined(self, key: str) -> tuple[str, ...]:
        """Return one of the `JOINED` lists with the person's own entries, which no digest covers."""
        own = self._personal.get(key)
        return (*getattr(self, key), *(own if isinstance(own, list) else ()))

    def whence(self, *keys: str) -> str:
        """For the end of a refusal: a line for each of `keys` that this invocation's flags did not set."""
        return "".join(f"\n`{key}` comes from {self._origins[key]}." for key in keys if key in self._origins)

    @property
    def cluster(self) -> str | None:
        """`local` is how a flag overrides an address that a file has given."""
        return None if self.check_cluster == "local" else self.check_cluster

    @property
    def most_checks(self) -> int:
        """Return how many checks may run at once on a machine that is mostly idle."""
        return self.check_jobs or (1 if self.max_parallel == 1 else 2 * self.max_parallel)

    @property
    def most_tasks(self) -> int:
        """Return how many tasks may be under way at once. It keeps agents from outrunning the checks."""
        return self.max_parallel + self.run_ahead * max(self.max_parallel, self.check_jobs or 0)

    @property
    def angles(self) -> tuple[str, ...]:
        """All those of a review."""
        return tuple(dict.fromkeys((CLAIMED_INTENT, *self.review_angles)))

    def given(self) -> dict[str, object]:
        """The settings that were passed, under the names that `laneway.toml` uses."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)
