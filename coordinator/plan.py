"""Plans: the tasks of an initiative and their dependencies, whichever file or tracker they came from."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from kernel.intent import Intent, Listing

MAX_PARALLEL = 128
"""The most tasks that can be worked on at once."""


@dataclass(frozen=True)
class Task:
    intent: Intent
    blocked_by: tuple[str, ...] = ()
    host: str | None = None
    model: str | None = None
    effort: str | None = None
    issue: int | None = None
    """The number of the task's GitHub issue, if that is where it came from."""
    is_done: bool = field(default=False, compare=False)
    """Whether Immune-Brain has finished it. That is news about the task, and no change of it."""

    @property
    def id(self) -> str:
        return self.intent.task_id


@dataclass(frozen=True)
class Template:
    """A task with `for_each`, which stands for one task for each file."""

    written: Task
    """With its places, such as `{path}`, not filled in."""
    for_each: tuple[str, ...]
    matching: str | None
    listing: Listing
    paths: tuple[str, ...]
    task_ids: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """A valid plan: ids are unique, every dependency exists, and there is no cycle."""

    slug: str
    title: str
    tasks: tuple[Task, ...]
    sources: tuple[str, ...] = ()
    """The files that it was read from, relative to the repository's root. They are in no scope."""
    github_repository: str | None = None
    """`owner/name`, if its tasks' issues are on GitHub."""
    templates: tuple[Template, ...] = ()
    """Their tasks are among `tasks`."""
    task_list: str | None = None
    """The file, or the folder of files, in which Laneway ticks what has landed. It is in no scope."""
    context: str = ""
    """Text for the agent and the reviewers of every task."""

    @cached_property
    def by_id(self) -> dict[str, Task]:
        return {task.id: task for task in self.tasks}

    def as_written(self) -> list[Task]:
        """The tasks, with each template in place of those that it stands for."""
        written = {name: template.written for template in self.templates for name in template.task_ids}
        tasks = {written.get(task.id, task).id: written.get(task.id, task) for task in self.tasks}

        def blockers(task: Task) -> tuple[str, ...]:
            return tuple(dict.fromkeys(written[n].id if n in written else n for n in task.blocked_by))

        return [replace(task, blocked_by=blockers(task)) for task in tasks.values()]


def batch_branch(slug: str) -> str:
    return f"imm-batch/{slug}"


def run_command(slug: str) -> str:
    return f"laneway run {slug}"
