"""Choosing the executor and the reviewer of each task from the settings and the plan."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from coordinator.plan import Task
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from kernel.digest import digest
from kernel.intent import Risk
from kernel.policy import Policy
from lanes.events import EXECUTOR, REVIEWER, AgentName, Notice
from lanes.hosts.acp.agents import ACP
from lanes.hosts.catalog import HOST_NAMES, check_choice, open_host
from lanes.hosts.command import CommandHost
from lanes.hosts.protocol import Host, HostChoice, HostUnavailable, InvalidChoice
from lanes.roster import Agent, Roster
from lanes.task_hosts import TaskHosts
from lanes.text import listed

Choice = HostChoice | str | None
"""A program by name, a command, or nothing."""

_EXECUTOR = ("host", "model", "effort", "host_args")
_REVIEWER = ("reviewer_host", "reviewer_model", "reviewer_effort", "reviewer_args")
_LISTS = ("fallback", "escalation")
_SET_REVIEWER = "Pass --reviewer-host or --reviewer-command, or set one of them in laneway.toml."


@dataclass(frozen=True)
class ChosenHosts:
    executor: Host
    reviewer: Host | None


def check_choices(settings: Settings, tasks: Iterable[Task]) -> None:
    """Refuse a host, model or effort that could never work. Needs no program."""
    roles = ((_executor, _EXECUTOR), (_reviewer, _REVIEWER))
    own = ((_about(task), choose(settings, task), keys) for task in (None, *tasks) for choose, keys in roles)
    others = ((f"{name}: ", choice, (key,)) for key in _LISTS for name, choice in _listed(settings, key))
    for about, choice, keys in chain(own, others):
        try:
            if isinstance(choice, HostChoice):
                check_choice(choice)
        except InvalidChoice as error:
            detail = f"{about}{error}{settings.whence(*keys)}"
            raise _invalid(detail, "Correct it, and run this again.") from error


def check_reviewers(settings: Settings, tasks: Iterable[Task], policy: Policy) -> None:
    """Raises `Refusal` if a task that has an executor needs a review, and has no reviewer."""
    if unreviewed := [
        task.id
        for task in tasks
        if _executor(settings, task)
        and _reviewer(settings, task) is None
        and policy.risk(task.intent) is not Risk.ROUTINE
    ]:
        raise _invalid(
            f"No reviewer is set, and the risk of these tasks needs a review: {listed(unreviewed)}",
            _SET_REVIEWER,
        )


def describe_reviewer(settings: Settings, task: Task | None = None) -> str | None:
    """Without `task`, that of the tasks which name no agent of their own."""
    choice = _reviewer(settings, task)
    if isinstance(choice, HostChoice):
        return " ".join(filter(None, (choice.name, choice.model, choice.effort, *settings.reviewer_args)))
    return choice


def check_hosts(
    settings: Settings, tasks: Sequence[Task], policy: Policy, env: Mapping[str, str]
) -> list[ChosenHosts]:
    """One for each way in which `tasks` choose them. Raises `Refusal` if a task lacks one that it needs."""
    check_choices(settings, tasks)
    if any(_executor(settings, task) is None for task in tasks):
        raise _no_host()
    check_reviewers(settings, tasks, policy)
    kinds = {(task.host, task.model, task.effort): task for task in tasks}
    chosen = []
    for task in kinds.values():
        executor, reviewer = _own_agents(settings, task, env)
        chosen.append(ChosenHosts(executor.host, reviewer.host if reviewer else None))
    others = (agent for key in _LISTS if tasks for agent in listed_agents(settings, key, env))
    return [*chosen, *(ChosenHosts(agent.host, None) for agent in others)]


def executor_keys(settings: Settings, task: Task) -> list[str]:
    """The `key` of each agent that could make the task's first attempt. Needs no program."""
    fallback = (choice for _, choice in _listed(settings, "fallback"))
    return [digest(choice) for choice in (_executor(settings, task), *fallback)]


def listed_agents(settings: Settings, key: str, env: Mapping[str, str]) -> tuple[Agent, ...]:
    """Those of the setting `key`, which is `fallback` or `escalation`. Raises `Refusal`."""
    agents = []
    for name, choice in _listed(settings, key):
        try:
            agents.append(_agent(name, choice, env))
        except HostUnavailable as error:
            detail = f"{name}: {error}{settings.whence(key)}"
            action = f"{error.remedy} Or take it out of `{key}`."
            raise Refusal(Reason.HOST_UNAVAILABLE, detail, action) from error
    return tuple(agents)


def task_hosts(
    settings: Settings, task: Task, env: Mapping[str, str], roster: Roster, notify: Callable[[Notice], None]
) -> TaskHosts:
    """Raises `Refusal`."""
    executor, reviewer = _own_agents(settings, task, env)
    fallback = listed_agents(settings, "fallback", env)
    return TaskHosts(
        executors=(executor, *fallback),
        escalation=listed_agents(settings, "escalation", env),
        reviewers=(reviewer, *fallback) if reviewer else (),
        roster=roster,
        idle_timeout=settings.idle_timeout,
        notify=notify,
        host_timeout=settings.host_timeout,
        failure_limit=settings.qa_failure_limit,
        angles=settings.angles,
        directive=settings.review_directive,
        guard_checks=settings.guard_checks,
    )


def default_executor(settings: Settings, env: Mapping[str, str]) -> Agent:
    """Raises `Refusal`."""
    check_choices(settings, ())
    if not (choice := _executor(settings, None)):
        raise _no_host()
    return _own_agent(EXECUTOR, choice, settings, env)


def first_reviewer(settings: Settings, tasks: Iterable[Task | None], env: Mapping[str, str]) -> Agent:
    """That of the first of `tasks` which has one. None stands for the batch. Raises `Refusal`."""
    check_choices(settings, ())
    if not (choice := next(filter(None, (_reviewer(settings, task) for task in tasks)), None)):
        raise _invalid("No reviewer is set.", _SET_REVIEWER)
    return _own_agent(REVIEWER, choice, settings, env)


def _own_agents(settings: Settings, task: Task, env: Mapping[str, str]) -> tuple[Agent, Agent | None]:
    """The task's executor and reviewer."""
    executor, reviewer = _executor(settings, task), _reviewer(settings, task)
    if executor is None:
        raise _no_host()
    return (
        _own_agent(EXECUTOR, executor, settings, env),
        _own_agent(REVIEWER, reviewer, settings, env) if reviewer else None,
    )


def _listed(settings: Settings, key: str) -> Iterator[tuple[str, HostChoice | str]]:
    for number, table in enumerate(getattr(settings, key), 1):
        choice = table.host_command or HostChoice(table.host, table.model, table.effort, table.host_args)
        yield f"{key} {number}", choice


def _agent(name: str, choice: HostChoice | str, env: Mapping[str, str]) -> Agent:
    """Raises `HostUnavailable`."""
    host = CommandHost(choice) if isinstance(choice, str) else open_host(choice, env)
    parts = (host.name, choice.model, choice.effort) if isinstance(choice, HostChoice) else ()
    return Agent(AgentName(name, " ".join(filter(None, parts))), host, digest(choice))


def _executor(settings: Settings, task: Task | None) -> Choice:
    own_host, model, effort = (task.host, task.model, task.effort) if task else (None, None, None)
    if own_host and own_host != settings.host:
        return HostChoice(own_host, model, effort)
    model, effort = model or settings.model, effort or settings.effort
    if settings.host:
        return HostChoice(settings.host, model, effort, settings.host_args)
    if settings.host_command and (model or effort or settings.host_args):
        raise _invalid(
            f"{_about(task)}A model, an effort or host_args is set, and a host command takes none."
            + settings.whence("host_command", *_EXECUTOR),
            "Name a host instead, or put them into the command.",
        )
    return settings.host_command


def _reviewer(settings: Settings, task: Task | None) -> Choice:
    if settings.reviewer_command:
        return settings.reviewer_command
    executor = _executor(settings, task)
    like = executor if isinstance(executor, HostChoice) else None
    if settings.reviewer_host and not (like and like.name == settings.reviewer_host):
        like = HostChoice(settings.reviewer_host)
    if like is None:
        return None
    model, effort = settings.reviewer_model or like.model, settings.reviewer_effort or like.effort
    command = like.args if like.name == ACP else ()  # An ACP agent's arguments are its whole command.
    return HostChoice(like.name, model, effort, settings.reviewer_args or command)


def _own_agent(who: AgentName, choice: HostChoice | str, settings: Settings, env: Mapping[str, str]) -> Agent:
    try:
        return _agent(who.agent, choice, env)
    except HostUnavailable as error:
        assert isinstance(choice, HostChoice)
        keys = [key for key in ("host", "reviewer_host") if getattr(settings, key) == choice.name]
        raise Refusal(Reason.HOST_UNAVAILABLE, f"{error}{settings.whence(*keys)}", error.remedy) from error


def _about(task: Task | None) -> str:
    return f"Task {task.id}: " if task else ""


def _no_host() -> Refusal:
    names = "|".join(HOST_NAMES)
    action = f"Pass --host {names} or --host-command CMD, or set one in laneway.toml."
    return _invalid("No host is set.", action)


def _invalid(detail: str, action: str) -> Refusal:
    return Refusal(Reason.SETTINGS_INVALID, detail, action)
