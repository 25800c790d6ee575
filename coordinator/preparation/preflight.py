"""Every reason to refuse a run, looked for before anything is written. Blocking."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from coordinator.batch.events import PlanAuthorized, TaskFound
from coordinator.batch.lookup import has_work, read_states
from coordinator.batch.runner_lock import batch_active, has_runner
from coordinator.batch.state import DONE, BatchState
from coordinator.batch.tasks import lift_old_skips
from coordinator.errors import cannot_confine
from coordinator.parts import with_parts
from coordinator.plan import Task, run_command
from coordinator.preparation.changed_settings import changed_settings
from coordinator.preparation.hosts import ChosenHosts, check_choices, check_hosts, check_reviewers
from coordinator.preparation.prepared_run import PreparedRun
from coordinator.readers.settings import SETTINGS_FILE
from coordinator.refusal import Reason, Refusal, State
from coordinator.settings import AUTHORIZED
from integration_guard.audit_branch import fetch_command
from integration_guard.cluster.job_spec import host_and_port
from integration_guard.errors import LineageBroken
from integration_guard.lineage import lacks_records, landed_in, trace
from kernel.policy import Policy
from kernel.scope import Scope
from lanes.git.location import Location
from lanes.git.packs import why_not_packable
from lanes.git.user_checkout import only_in_checkout, uncommitted
from lanes.processes.confinement.rules import CannotConfine
from lanes.processes.sandbox import why_no_sandbox
from lanes.prompts import FOLDER, spec_entries, spec_paths
from lanes.text import listed, one_line
from lanes.workspaces.environment import links_into, modules_above

_AGENTS = {"host_command", "host_args", "reviewer_command", "reviewer_args", "fallback", "escalation"}
_HERE = "pass `--check-cluster local` to run the checks on this machine"


def is_finished(prepared: PreparedRun) -> bool:
    """Whether the batch is complete, and nothing has changed since but its agents, of which none would run.

    Its branch may have been deleted.
    """
    recorded = prepared.recorded
    if not (recorded and recorded.ending and recorded.ending.state is State.COMPLETED):
        return False
    is_unchanged = prepared.is_authorized or (recorded.plan == prepared.plan and _has_other_agents(prepared))
    return is_unchanged and prepared.tip in (recorded.head, None) and not has_work(prepared.layout, recorded)


def _has_other_agents(prepared: PreparedRun) -> bool:
    """Return whether agents are all that has changed among the settings that the digest covers."""
    changed = AUTHORIZED.intersection(changed_settings(prepared) or ())
    return bool(changed) and changed <= _AGENTS


def preflight(prepared: PreparedRun) -> list[ChosenHosts]:
    """Returns the hosts that the run will use. Raises `Refusal`."""
    if has_runner(prepared.layout):
        raise batch_active(prepared.layout.slug)
    return hosts_for_plan(prepared)


def hosts_for_plan(prepared: PreparedRun) -> list[ChosenHosts]:
    """The preflight, whether or not the batch is running. Raises `Refusal`."""
    for check in _CHECKS:
        check(prepared)
    return check_hosts(prepared.settings, _tasks_to_do(prepared), prepared.policy, prepared.env)


def check_plan(prepared: PreparedRun) -> None:
    """Raises the `Refusal` of a run, if only a change of the plan or of the chosen agents would lift it."""
    try:
        tasks = _tasks_to_do(prepared)
    except Refusal as refusal:
        if refusal.reason is not Reason.BRANCH_EXISTS:
            raise
        tasks = list(prepared.plan.tasks)
    check_choices(prepared.settings, tasks)


def obstacles(prepared: PreparedRun) -> Iterator[Refusal]:
    """Yields the other refusals that a run would meet now. It needs no agent program."""
    for check in (*_CHECKS, _check_tasks):
        try:
            check(prepared)
        except Refusal as refusal:
            yield refusal


def _tasks_to_do(prepared: PreparedRun) -> list[Task]:
    """Raises `Refusal`."""
    landed = _landed(prepared)
    check_landed_unchanged(prepared, landed)
    recorded = prepared.recorded or BatchState()
    if recorded.rebuilds:
        landed = {}  # Any of them may need a repair.
    unfinished = {task.intent.part_of for task in recorded.planned_tasks if task.id not in landed}
    return [task for task in prepared.plan.tasks if task.id not in landed or task.id in unfinished]


def _check_tasks(prepared: PreparedRun) -> None:
    check_reviewers(prepared.settings, _tasks_to_do(prepared), prepared.policy)


def check_checkers(prepared: PreparedRun) -> None:
    """Raises `Refusal` unless checks can run as the settings ask."""
    check_lanes_dir(prepared.lanes_dir, prepared.layout.location)
    _check_confinement(prepared)
    if prepared.settings.cluster:
        _check_cluster(prepared, prepared.settings.cluster)  # Its workers try the sandbox.
    elif prepared.settings.sandbox and (why := why_no_sandbox(prepared.env)):
        action = "Install bubblewrap on a Linux that allows user namespaces, or pass --no-sandbox."
        raise Refusal(Reason.SETTINGS_INVALID, f"The sandbox cannot be enforced: {why}", action)


def _check_confinement(prepared: PreparedRun) -> None:
    try:
        _ = prepared.mechanism
    except CannotConfine as error:
        raise cannot_confine(error) from error


def _check_cluster(prepared: PreparedRun, address: str) -> None:
    """Raises `Refusal` if the checks cannot or may not go to a cluster. It asks the cluster nothing."""
    if host_and_port(address) is None:
        detail = f"--check-cluster takes the head's HOST:PORT, not {one_line(address)}"
        action = f"Pass the address that `ray start --head` printed, such as 10.0.0.5:6379, or {_HERE}."
        raise Refusal(Reason.SETTINGS_INVALID, detail, action)
    if find_spec("ray") is None:
        action = f"Install Laneway with the extra `ray`, or {_HERE}."
        raise Refusal(Reason.SETTINGS_INVALID, "--check-cluster needs Ray, which is not installed.", action)
    if prepared.setup_spec.copies and not prepared.settings.copy_to_cluster:
        detail = f"These `copy` files would leave this machine: {listed(prepared.setup_spec.copies)}"
        action = f"Set copy_to_cluster if the cluster may read them. Or take them out of `copy`, or {_HERE}."
        raise Refusal(Reason.SETTINGS_INVALID, detail, action)
    if why := why_not_packable(prepared.repository, prepared.tip or prepared.head):
        detail = f"The repository cannot be sent to a cluster: {why}."
        raise Refusal(Reason.REPOSITORY_UNSUPPORTED, detail, f"Leave the cluster out: {_HERE}.")


def authorize(prepared: PreparedRun, *, yes: bool, digest: str | None, head: str | None) -> None:
    """Raises `Refusal` unless this plan was authorized before, or is now."""
    slug = prepared.layout.slug
    action = f"Read it with `laneway plan {slug}`, then pass --approve-digest {prepared.digest} or --yes."
    if digest is not None and digest != prepared.digest:
        detail = (
            f"The plan and its settings have the digest {prepared.digest}, not the one that was approved."
        )
        raise Refusal(Reason.NOT_AUTHORIZED, detail, action)
    if head is not None and head != prepared.head and prepared.starts_at_head:
        detail = f"HEAD has moved from {head[:12]} to {prepared.head[:12]} since the plan was shown."
        raise Refusal(Reason.NOT_AUTHORIZED, detail, "Run the same command again.")
    if yes or digest or prepared.is_authorized:
        return
    if prepared.recorded:
        raise Refusal(Reason.PLAN_CHANGED, _what_changed(prepared.recorded, prepared), action)
    raise Refusal(Reason.NOT_AUTHORIZED, f"Nobody has authorized the plan {slug}.", action)


def authorization(prepared: PreparedRun, state: BatchState) -> list[PlanAuthorized]:
    """The event that makes the journal's plan that of `prepared`, if it is not. It lifts old skips."""
    plan, policy = prepared.plan, prepared.policy
    done = [[task.is_done for task in other.tasks] for other in (state.plan, plan)]
    if (state.digest, state.plan, state.policy, done[0]) == (prepared.digest, plan, policy, done[1]):
        return []
    lift_old_skips(prepared.layout, (task for task in plan.tasks if task.id not in state.tasks))
    return [PlanAuthorized(plan, prepared.digest, policy=policy)]


def _what_changed(recorded: BatchState, prepared: PreparedRun) -> str:
    plans = recorded.plan, prepared.plan
    old, new = ({task.id: replace(task, issue=None) for task in plan.tasks} for plan in plans)
    groups = {
        "New": [task_id for task_id in new if task_id not in old],
        "Edited": [task_id for task_id in new if old.get(task_id, new[task_id]) != new[task_id]],
        "Removed": [task_id for task_id in old if task_id not in new],
    }
    rules = list(_changed_rules(recorded.policy, prepared.policy))
    changes = [f"{label}: {listed(ids)}." for label, ids in groups.items() if ids]
    if recorded.plan.context != prepared.plan.context:
        changes.append("Its `context` is edited.")
    if changes:
        return " ".join(["The plan has changed since it was authorized.", *changes, *rules])
    if rules:
        return " ".join(["The settings have changed since the plan was authorized.", *rules])
    if list(old) != list(new):
        return "The order of the plan's tasks has changed since it was authorized."
    return (
        "A setting that names a command, a file to copy or a path rule has changed since it was authorized."
    )


def _changed_rules(old: Policy, new: Policy) -> Iterator[str]:
    lists = {
        "grow_into": (old.grow_into, new.grow_into),
        "union_paths": (old.union, new.union),
        "shared_paths": ({*old.shared} - {*old.union}, {*new.shared} - {*new.union}),
        "protect": (old.protected, new.protected),
        "prove": (old.tests, new.tests),
    }
    for key, (before, now) in lists.items():
        for verb, entries in (("gained", {*now} - {*before}), ("lost", {*before} - {*now})):
            if entries:
                yield f"`{key}` has {verb} {listed(sorted(entries))}."
    if old.style != new.style:
        yield "`audit`, `commit_subject`, `sign_off` or `hooks` has another value."
    if old.max_growth != new.max_growth:
        yield f"`max_growth` was {old.max_growth}, and is now {new.max_growth}."


def check_landed_unchanged(prepared: PreparedRun, landed: dict[str, str]) -> None:
    """`landed` has the intent's hash for each landed task. One that is leaving the branch may change."""
    slug, recorded = prepared.layout.slug, prepared.recorded or BatchState()
    planned = {task.id: task.intent.hash for task in with_parts(prepared.plan.tasks, (), landed)}
    found = {step.task_id for step in recorded.line if isinstance(step, TaskFound)}
    free = recorded.leaving | (found - planned.keys())  # No commit of the batch's is theirs.
    if edited := [
        task_id for task_id in landed if planned.get(task_id) != landed[task_id] and task_id not in free
    ]:
        command = f"revise {slug} {edited[0]}" if edited[0] in planned else f"drop {slug} {edited[0]}"
        back = "them back as they were, and add a task for the change (`supersedes` retires their checks)."
        off = f"Take each off the branch first, as with `laneway {command}`."
        raise Refusal(
            Reason.PLAN_CHANGED,
            f"These tasks have landed, and the plan now changes or drops them: {listed(edited)}",
            f"Put {back}" if edited[0] in found else f"{off} Or put {back}",
        )


def _landed(prepared: PreparedRun) -> dict[str, str]:
    recorded, batch, tip = prepared.recorded, prepared.batch, prepared.tip
    if recorded is None and tip is None:
        return {}
    if batch is None:
        raise _branch_exists(prepared, "It has no commit of Laneway's for this plan.")
    landed = recorded.landed if recorded else {}
    if recorded and recorded.rebuild:
        return landed  # The branch still has the old commits.
    try:
        steps = trace(prepared.repository, batch, recorded.head if recorded else batch.base, tip)
    except LineageBroken as error:
        if recorded:
            return landed  # The run reports it, with the batch's tasks.
        raise _branch_exists(prepared, str(error)) from error
    return landed | landed_in(steps)


def _branch_exists(prepared: PreparedRun, why: str) -> Refusal:
    layout = prepared.layout
    if prepared.repository.is_shallow:
        return Refusal(
            Reason.BRANCH_EXISTS,
            f"The branch {layout.branch} exists, and this shallow clone has too little of it to resume it.",
            f"git fetch --unshallow && {run_command(layout.slug)} --yes",
        )
    if prepared.tip and lacks_records(prepared.repository, prepared.tip):
        return Refusal(
            Reason.BRANCH_EXISTS,
            f"The branch {layout.branch} exists, and cannot be resumed without its audit records.",
            f"Fetch them with `{fetch_command(layout.slug)}`, or start again after"
            f" `laneway abandon {layout.slug}`.",
        )
    return Refusal(
        Reason.BRANCH_EXISTS,
        f"The branch {layout.branch} exists, and cannot be resumed. {why}",
        f"Put it aside with `laneway abandon {layout.slug}`, or give the plan another name.",
    )


def check_branch_names(prepared: PreparedRun) -> None:
    """git keeps branches as files, so one cannot be called what another has as its folder."""
    if prepared.recorded:
        return
    layout = prepared.layout
    folders = ["refs/heads/imm-batch", "refs/heads/imm-lane", layout.lane_refs]
    if prepared.policy.style.audit_branch:
        folders.append("refs/heads/imm-audit")
    for ref in prepared.repository.refs(*folders):
        if ref in folders or ref.startswith(f"{layout.ref}/"):
            name = ref.removeprefix("refs/heads/")
            detail = f"The branch {name} is in the way of this batch's branches."
            raise Refusal(Reason.BRANCH_EXISTS, detail, f"Rename it: `git branch -m {name} NEW-NAME`.")


def _check_clean(prepared: PreparedRun) -> None:
    if prepared.settings.allow_dirty or not prepared.starts_at_head:
        return
    exempt = {*prepared.plan.sources, SETTINGS_FILE}
    if dirty := [path for path in uncommitted(prepared.repository) if path not in exempt]:
        raise Refusal(
            Reason.DIRTY_TREE,
            f"Lanes start from HEAD, and would not have the uncommitted changes in {listed(dirty)}",
            "Commit or stash them, or pass --allow-dirty to start without them.",
        )


def _check_specs(prepared: PreparedRun) -> None:
    """Raises `Refusal` if a new batch would pay an agent to work without the specification of its task."""
    required = required_specs(prepared)
    if required and (missing := [path for path in missing_specs(prepared) if path in required]):
        raise Refusal(
            Reason.DIRTY_TREE,
            f"Lanes start from HEAD, and would not have your version of the specification {listed(missing)}",
            "Commit it (with `git add --force` if it is ignored), or pass --allow-dirty to start without it.",
        )


def required_specs(prepared: PreparedRun) -> set[str]:
    """A file that only a folder or a glob covers may be a draft for other work, so it is not required."""
    if not prepared.starts_at_head or prepared.settings.allow_dirty:
        return set()
    return {path for task in prepared.plan.tasks for path in spec_paths(task.intent)}


def missing_specs(prepared: PreparedRun) -> list[str]:
    """The specifications of unfinished tasks that the user's checkout has, and that lanes would not get."""
    tasks = [task for task in prepared.plan.tasks if spec_entries(task.intent)]
    if not tasks:
        return []
    states = read_states(prepared.layout, prepared.recorded) if prepared.recorded else {}
    unfinished = (task for task in tasks if states.get(task.id) not in DONE)
    named = Scope({entry.text for task in unfinished for entry in spec_entries(task.intent)})
    paths = only_in_checkout(prepared.repository, FOLDER, None if prepared.starts_at_head else prepared.tip)
    return [path for path in paths if named.covers(path) and path not in prepared.setup_spec.copies]


def check_lanes_dir(folder: Path, location: Location) -> None:
    """Raises `Refusal`."""
    action = "Pass --lanes-dir with a folder outside the repository that you can write to."
    if any(map(folder.is_relative_to, location.checkouts)):
        detail = f"The lanes' folder {folder} is inside the repository."
        raise Refusal(Reason.SETTINGS_INVALID, detail, action)
    links = [str(link) for path in modules_above(folder) for link in links_into(path, location.checkouts)]
    if through := listed(links):
        detail = f"From the lanes' folder {folder}, Node would load your checkout's code through {through}."
        raise Refusal(Reason.SETTINGS_INVALID, detail, "Pass --lanes-dir with a folder elsewhere.")
    with suppress(OSError):
        existing = next(path for path in (folder, *folder.parents) if path.exists() or path.is_symlink())
        if existing.is_dir() and os.access(existing, os.W_OK):
            return
    raise Refusal(Reason.SETTINGS_INVALID, f"The lanes' folder {folder} cannot be made or written.", action)


_CHECKS = (check_checkers, check_branch_names, _check_clean, _check_specs)
