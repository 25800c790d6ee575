"""A prepared run: the plan and the settings as they would run, and what the repository has of the batch.

Making one writes nothing. Blocking.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from coordinator.batch.journal import read_state
from coordinator.batch.layout import ABANDONED, Layout
from coordinator.batch.state import BatchState
from coordinator.plan import Plan, Task
from coordinator.preparation.hosts import describe_reviewer
from coordinator.preparation.listings import Listings
from coordinator.readers.initiative import check_slug, plan_files, read_plan
from coordinator.readers.rules import Read, read_floors, read_no_touch
from coordinator.readers.settings import SETTINGS_FILE, merge_layers, read_settings, without
from coordinator.refusal import Reason, Refusal
from coordinator.settings import AUTHORIZED, BUDGETS, Settings
from integration_guard.audit import Mismatch, read_claimed, trailer
from integration_guard.candidate import Batch
from integration_guard.lineage import identify, lacks_records, with_trailer
from kernel.digest import digest
from kernel.intent import Check, Command
from kernel.policy import CommitStyle, Policy
from lanes.commit_message import TASK_TRAILER
from lanes.git.location import current_folder, locate
from lanes.git.remotes import origin_urls
from lanes.git.repository import Repository
from lanes.processes.confinement.mechanisms import find_mechanism
from lanes.processes.confinement.rules import Mechanism
from lanes.secrets import Secrets, find_secrets
from lanes.text import one_line
from lanes.workspaces.confining import ConfinementSpec
from lanes.workspaces.setup import SetupSpec, find_copies, version_of

NEVER_IN_SCOPE = (SETTINGS_FILE, ".imm")
_AUTHORIZED = {name for name, field in Settings.model_fields.items() if (field.alias or name) in AUTHORIZED}
_STRICTNESS = (
    *("confine", "sandbox", "old_tests", "recheck", "guard_checks", "final_checks"),
    *("protect", "shared_paths", "union_paths", "grow_into", "max_growth"),
    *("reviewer", "review_angles", "review_directive"),
    *("qa_failure_limit", "repair_rounds", "host_timeout", *sorted(BUDGETS)),
)


@dataclass(frozen=True)
class PreparedRun:
    layout: Layout
    repository: Repository
    env: Mapping[str, str]
    settings: Settings
    flags: Mapping[str, object]
    """The flags that a resumed batch keeps."""
    plan: Plan
    policy: Policy
    head: str
    """The commit of the user's checkout."""
    recorded: BatchState | None = None
    batch: Batch | None = None
    """The batch to resume, from `recorded` or else from its branch. None for a new one, at `head`."""
    tip: str | None = None
    """The batch branch's commit. With no local branch and no state, that of origin's branch."""
    starts_at_head: bool = True
    """True for a new batch, and for one that starts again because its base was broken."""
    read_at: int = 0
    """In nanoseconds. A file whose time is earlier has not changed since it was read."""

    @cached_property
    def digest(self) -> str:
        """What an authorization is for. Defaults are left out, so that a new setting changes no digest."""
        tasks = [replace(task, issue=None) for task in self.plan.tasks]
        settings = self.settings.model_dump(include=_AUTHORIZED, exclude_defaults=True)
        # These two are left out at the values that stores leave out, so a batch's stored digest still holds.
        for key, left_out in _style_settings(CommitStyle()).items():
            settings[key] = getattr(self.settings, key)
            if settings[key] == left_out:
                del settings[key]
        return digest((self.plan.slug, tasks, settings, *filter(None, [self.plan.context])))

    @cached_property
    def strictness(self) -> dict[str, Any]:
        return strictness_of(self.settings)

    @property
    def recorded_flags(self) -> tuple[str, ...]:
        """Those of `flags` that only an earlier run was given."""
        return tuple(key for key in self.flags if self.settings.whence(key))

    @property
    def is_authorized(self) -> bool:
        return self.recorded is not None and self.recorded.digest == self.digest

    @property
    def base(self) -> str:
        """The commit that the batch starts from, or has started from."""
        return self.batch.base if self.batch and not self.starts_at_head else self.head

    @property
    def guard_checks(self) -> tuple[Check, ...]:
        return tuple(Check(Command.shell(script)) for script in self.settings.guard_checks)

    @property
    def final_checks(self) -> tuple[Check, ...]:
        timeout = self.settings.final_timeout
        return tuple(Check(Command.shell(check, timeout=timeout)) for check in self.settings.final_checks)

    @cached_property
    def setup_spec(self) -> SetupSpec:
        return setup_spec_of(self.settings, self.repository)

    @cached_property
    def secrets(self) -> Secrets:
        return find_secrets(self.repository, self.env, self.setup_spec.copies, self.base)

    @cached_property
    def mechanism(self) -> Mechanism | None:
        """What confines this run's jobs, unless that is turned off. Raises `CannotConfine`."""
        return find_mechanism(self.env) if self.settings.confine else None

    @property
    def confinement(self) -> str | None:
        """The name of the mechanism that confines this run's jobs. Raises `CannotConfine`."""
        return self.mechanism.name if self.mechanism else None

    @cached_property
    def lanes_dir(self) -> Path:
        return lanes_dir_of(self.settings, self.repository.root)


def setup_spec_of(settings: Settings, repository: Repository) -> SetupSpec:
    setup = Command.shell(settings.setup, timeout=settings.setup_timeout) if settings.setup else None
    copies = find_copies(repository, settings.copy_files)
    return SetupSpec(setup, settings.setup_inputs, copies, version_of(copies, repository.root), settings.keep)


def confinement_spec_of(settings: Settings) -> ConfinementSpec:
    writable, readable, pass_env = map(settings.joined, ("writable", "readable", "pass_env"))
    return ConfinementSpec(settings.confine, writable, readable, pass_env)


def setup_and_secrets(repository: Repository, state: BatchState) -> tuple[SetupSpec, Secrets]:
    """Return what a run of this batch would have, without reading its plan. Raises `Refusal`."""
    spec = setup_spec_of(read_settings(repository.root, [state.recorded_flags], os.environ), repository)
    return spec, find_secrets(repository, os.environ, spec.copies, state.base_head)


def strictness_of(settings: Settings) -> dict[str, Any]:
    """The settings that say how strictly a batch is judged and limited, as JSON data with defaults."""
    values = settings.model_dump(mode="json") | {"reviewer": describe_reviewer(settings)}
    return {key: values[key] for key in _STRICTNESS}


def commands_of(settings: Settings, tasks: Iterable[Task]) -> list[Command]:
    """The commands that a run starts in its checkouts: `setup`, and the checks."""
    scripts = filter(None, (settings.setup, *settings.guard_checks, *settings.final_checks))
    descriptors = (check for task in tasks for check in task.intent.descriptors)
    checks = (command for check in descriptors for command in (check.prepare, check.command) if command)
    return list(dict.fromkeys([*map(Command.shell, scripts), *checks]))


def lanes_dir_of(settings: Settings, root: Path) -> Path:
    if settings.lanes_dir:
        folder = root / _expanded(settings.lanes_dir)
    else:
        from platformdirs.unix import Unix

        # On macOS too: its own folder has a space in its name, which breaks make and node-gyp.
        folder = Unix("laneway").user_state_path / "lanes"
    return Path(os.path.realpath(folder))  # `resolve` raises on a loop of links, which the preflight refuses.


def _expanded(lanes_dir: str) -> Path:
    """Raises `Refusal`."""
    try:
        return Path(lanes_dir).expanduser()
    except RuntimeError as error:
        detail = f"The lanes' folder {lanes_dir} starts with the home of a user who is not known here."
        raise Refusal(Reason.SETTINGS_INVALID, detail, "Give the folder's full path.") from error


def head_of(repository: Repository) -> str:
    """Raises `Refusal`."""
    if head := repository.resolve("HEAD"):
        return head
    raise Refusal(
        Reason.REPOSITORY_UNSUPPORTED,
        "The repository has no commit yet, and lanes start from one.",
        "Make one: `git add -A && git commit -m 'Start'`.",
    )


def prepare_run(
    slug: str, flags: Settings | None = None, cwd: Path | None = None, *, has_plan: bool = True
) -> PreparedRun:
    """Without `has_plan`, the batch has no tasks. Raises `Refusal`, or what `errors.explain` knows."""
    flags, cwd, env = flags or Settings(), cwd or current_folder(), dict(os.environ)
    check_slug(slug)
    read_at = time.time_ns() - 20_000_000  # File times come from a coarser clock.
    layout = Layout(locate(cwd, env), slug)
    repository = Repository(layout.location, env)
    head = head_of(repository)
    recorded = read_state(layout)
    layers = _flag_layers(flags, cwd, recorded)
    settings = read_settings(repository.root, layers, env)
    batch, tip = _find_batch(repository, layout, recorded)
    starts_at_head = _can_change_base(recorded, head, tip) if recorded else batch is None
    if style := _style_so_far(repository, recorded, batch, tip):
        kept_style = _style_settings(style).items()
        unset = {key: value for key, value in kept_style if key not in settings.model_fields_set}
        settings = settings.model_copy(update=unset)
    base = batch.base if batch and not starts_at_head and repository.resolve(batch.base) else head
    if recorded and recorded.rewinding and recorded.rewinding.head == tip:
        base = recorded.rewinding.base
    read_at_base = partial(repository.read_file, base)
    floors = read_floors(read_at_base)
    forbidden = (*NEVER_IN_SCOPE, *read_no_touch(read_at_base))
    templates = recorded.plan.templates if recorded and not starts_at_head else ()
    resumed = (batch, tip) if batch and tip and not recorded else None
    if recorded and not recorded.plan.tasks:  # `laneway land` has begun it. A plan may follow.
        has_plan = any(path.stem == slug for path in plan_files(repository.root))
    plan = (
        Plan(slug, slug, ())
        if not has_plan
        else read_plan(
            repository.root,
            slug,
            carrier=settings.carrier,
            floors=floors,
            env=env,
            origin_urls=partial(origin_urls, repository.git),
            why_carrier=settings.whence("carrier"),
            lister=Listings(repository, base, forbidden, templates, resumed),
        )
    )
    policy = policy_of(settings, plan, read_at_base)
    kept = {key: value for key, value in merge_layers(layers).items() if key not in BUDGETS}
    prepared = PreparedRun(
        layout,
        repository,
        env,
        settings,
        kept,
        plan,
        policy,
        head,
        recorded,
        batch,
        tip,
        starts_at_head,
        read_at,
    )
    prepared = replace(prepared, tip=None) if _holds_nothing(prepared) else prepared
    _check_no_secret(prepared)
    return prepared


def _check_no_secret(prepared: PreparedRun) -> None:
    """Raises `Refusal` if the plan or a setting spells out a secret. Reports and commits would repeat it."""
    landed = prepared.recorded.landed if prepared.recorded else {}  # These can no longer be edited.
    plan = replace(prepared.plan, tasks=tuple(task for task in prepared.plan.tasks if task.id not in landed))
    sources = {"The plan": asdict(plan)} if prepared.secrets else {}
    sources |= {
        f"The setting `{key}`": value for key, value in prepared.settings.model_dump(mode="json").items()
    }
    for source, value in sources.items():
        for line in (line for text in _texts_in(value) for line in text.splitlines()):
            if (masked := prepared.secrets.mask(line)) != line:
                raise Refusal(
                    Reason.SETTINGS_INVALID,
                    f"{source} spells out a secret, shown here by name: {one_line(masked, 300)}",
                    "Write the variable's name in place of its value, in single quotes if it is in a flag."
                    " Agents and checks have your environment.",
                )


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def policy_of(settings: Settings, plan: Plan, read_at_base: Read) -> Policy:
    """Raises `Refusal`."""
    forbidden = (
        *plan.sources,
        *filter(None, [plan.task_list]),
        *NEVER_IN_SCOPE,
        *read_no_touch(read_at_base),
    )
    return Policy(
        shared=(*settings.shared_paths, *settings.union_paths),
        protected=settings.protect,
        forbidden=forbidden,
        floors=read_floors(read_at_base),
        union=settings.union_paths,
        grow_into=settings.grow_into,
        max_growth=settings.max_growth,
        overlap=settings.overlap == "merge",
        style=CommitStyle(
            settings.audit == "branch", settings.commit_subject, settings.sign_off, settings.hooks
        ),
        tests=settings.prove,
        old_tests=settings.old_tests,
        max_parts=settings.max_parts,
    )


def _style_settings(style: CommitStyle) -> dict[str, str]:
    return {"audit": "branch" if style.audit_branch else "tree", "commit_subject": style.subject}


def _style_so_far(
    repository: Repository, recorded: BatchState | None, batch: Batch | None, tip: str | None
) -> CommitStyle | None:
    """Return the style of a batch that is under way. A clone has only its last commit to go by."""
    if recorded:
        return recorded.policy.style
    for last in with_trailer(repository, tip, batch.id)[-1:] if batch and tip else ():
        with suppress(Mismatch):
            audited, stored = read_claimed(repository, last), CommitStyle().subject
            has_prefix = last.message.startswith(stored.format(task=audited.record.task_id, goal=""))
            return CommitStyle(not audited.is_in_tree, stored if has_prefix else Settings().commit_subject)
    return None


def _can_change_base(recorded: BatchState, head: str, tip: str | None) -> bool:
    """Whether HEAD has moved since the base was found broken, and no task has started."""
    return (
        recorded.ending is not None
        and recorded.ending.reason is Reason.BASE_BROKEN
        and head != recorded.base_head
        # The branch is at HEAD already if a run was killed between moving it and recording that.
        and tip in (recorded.base_head, head)
        and not (recorded.line or recorded.reopened or recorded.has_open_rebuild)
        and not any(task.lane or task.attempts or task.requested_base for task in recorded.tasks.values())
    )


def _flag_layers(flags: Settings, cwd: Path, recorded: BatchState | None) -> list[Mapping[str, object]]:
    given = flags.given()
    if flags.lanes_dir:
        given["lanes_dir"] = str(cwd / _expanded(flags.lanes_dir))
    given.pop("unset", None)
    return [given, without(recorded.recorded_flags if recorded else {}, flags.unset)]


def _find_batch(
    repository: Repository, layout: Layout, recorded: BatchState | None
) -> tuple[Batch | None, str | None]:
    tip = repository.resolve(layout.ref)
    if recorded:
        return Batch(recorded.batch_id, layout.slug, layout.branch, recorded.base_head), tip
    if tip:
        return identify(repository, layout.slug, layout.branch, tip), tip
    remote = repository.resolve(layout.origin_ref)
    if remote is None:
        return None, None
    abandoned = repository.refs(f"refs/heads/{ABANDONED}/{layout.slug}/*/batch").values()
    if any(repository.is_ancestor(remote, commit) for commit in abandoned):
        return None, None
    return identify(repository, layout.slug, layout.branch, remote), remote


def _holds_nothing(prepared: PreparedRun) -> bool:
    """Whether all there is of the batch is a branch on origin from a run that landed nothing."""
    repository, tip = prepared.repository, prepared.tip
    if prepared.batch or tip is None or repository.resolve(prepared.layout.ref):
        return False
    latest = {trailer(commit, TASK_TRAILER) for commit in with_trailer(repository, tip)[-1:]}
    may_be_ours = any(task.id in latest for task in prepared.plan.tasks) and lacks_records(repository, tip)
    return repository.is_ancestor(tip, prepared.head) and not may_be_ours
