"""Drafting: a host reads the repository and replies, until Laneway accepts a reply."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import trio

from coordinator.actions.read_only_agent import (
    Material,
    Question,
    ReadOnlyAgent,
    check_request,
    open_read_only_agent,
)
from coordinator.batch.layout import Layout
from coordinator.drafting import questions, recipes
from coordinator.drafting.answer import SCHEMA, SCHEMA_WITH_DECISIONS, Draft, read_answer
from coordinator.drafting.guidance import TEMPLATES, Rejected, draft_prompt
from coordinator.drafting.questions import Answers, Questions, questions_file
from coordinator.drafting.recipes import NothingStale, Recipe
from coordinator.errors import explain
from coordinator.new_files import write_new
from coordinator.preparation.hosts import default_executor
from coordinator.preparation.listings import Listings
from coordinator.preparation.prepared_run import NEVER_IN_SCOPE, head_of
from coordinator.readers.initiative import FOLDER, check_slug, plan_files
from coordinator.readers.rules import read_no_touch
from coordinator.readers.settings import SETTINGS_FILE, read_settings
from coordinator.refusal import Reason, Refusal, State
from coordinator.running.stopping import unless_signalled
from coordinator.settings import Settings
from coordinator.views.wording import dollars
from kernel.policy import Policy
from kernel.usage import Usage
from lanes.git.files import delete_tree
from lanes.git.location import locate
from lanes.git.repository import Repository
from lanes.git.user_checkout import uncommitted
from lanes.text import listed

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_MAX_QUOTED_ANSWER = 200_000


@dataclass(frozen=True)
class Drafted(Generic[T_co]):
    path: Path | None
    """The file that was written."""
    draft: T_co
    tries: int
    usage: Usage


@dataclass(frozen=True)
class _Job(Generic[T]):
    wanted: str
    schema: str
    prompt: Callable[[Rejected | None], str]
    read: Callable[[str, Path], T]
    """Gets a reply and a scratch file. Raises `Refusal` with the reply's faults."""
    file: str
    text: Callable[[T], str | None]
    """What to write to `file`, if anything."""
    materials: tuple[Material, ...] = ()


class Drafter:
    """It runs no task and no check. Everything raises `Refusal`, or what `errors.explain` knows."""

    def __init__(
        self,
        slug: str,
        flags: Settings,
        cwd: Path,
        env: Mapping[str, str],
        *,
        tries: int,
        say: Callable[[str], None],
    ) -> None:
        check_slug(slug)
        self._layout, self._env, self._tries, self._say = Layout(locate(cwd, env), slug), env, tries, say
        self._root, self._slug, self._plan_file = self._layout.location.root, slug, f"{FOLDER}/{slug}.toml"
        if taken := [path.name for path in plan_files(self._root) if path.stem.lower() == slug.lower()]:
            raise _exists(f"{FOLDER}/{taken[0]}", "Choose another slug, or remove that file.")
        self._repository = Repository(self._layout.location, env)
        self._head = head_of(self._repository)
        self._settings = read_settings(self._root, [flags.given()], env)
        self._no_touch = read_no_touch(partial(self._repository.read_file, self._head))
        forbidden = (self._plan_file, *NEVER_IN_SCOPE, *self._no_touch)
        self._policy = Policy(forbidden=forbidden, union=self._settings.union_paths)

    def plan(self, request: str) -> Drafted[Draft]:
        if (self._root / questions_file(self._slug)).exists():
            self._say(f"warning: Without --answers, {questions_file(self._slug)} is not read.")
        return self._plan(Answers(request, (), ()))

    def questions(self, request: str) -> Drafted[Questions]:
        _check_request(request)
        if (self._root / (file := questions_file(self._slug))).exists():
            raise _exists(file, f"Go on with `laneway draft {self._slug} --answers`, or remove that file.")
        tracked, template = self._repository.tracked_files(self._head), TEMPLATES.get_template("questions.md")
        job = _Job(
            "list of questions",
            questions.SCHEMA,
            lambda rejected: template.render(
                request=request, most=questions.MAX_QUESTIONS, rejected=rejected
            ),
            lambda reply, _: questions.read_questions(reply, tracked),
            file,
            partial(questions.questions_text, self._slug, request),
        )
        return self._do(job)

    def plan_from_answers(self, request: str | None) -> Drafted[Draft]:
        """`request` takes the place of the one in the file."""
        answers = questions.read_answers(self._root, self._slug)
        return self._plan(Answers(request or answers.request, answers.known, answers.decisions))

    def recipe(self, name: str, request: str | None) -> Drafted[Draft | NothingStale]:
        if request is not None:
            _check_request(request)
        recipe = Recipe(name, self._repository, self._head, self._policy)
        if not recipe.files:
            return Drafted(None, NothingStale((f"HEAD has no file for {name} to look at.",)), 0, Usage())
        files = Material("files.txt", "\n".join(recipe.files))
        about = {"for_agents": recipe.is_for_agents, "files": files, "request": request}
        job = _Job(
            "list of stale text",
            recipes.SCHEMA,
            lambda rejected: TEMPLATES.get_template("recipe.md").render(about, rejected=rejected),
            recipe.read_reply,
            self._plan_file,
            lambda found: found.text if isinstance(found, Draft) else None,
            (files,),
        )
        return self._do(job)

    def _plan(self, answers: Answers) -> Drafted[Draft]:
        _check_request(answers.request)
        lister = Listings(self._repository, self._head, self._policy.forbidden)
        prompt = partial(draft_prompt, answers.request, self._settings, self._no_touch)
        job = _Job(
            "plan",
            SCHEMA_WITH_DECISIONS if answers.decisions else SCHEMA,
            lambda rejected: prompt(rejected, answers.known, answers.decisions),
            lambda reply, file: read_answer(reply, file, self._policy, answers.decisions, lister),
            self._plan_file,
            lambda draft: draft.text,
        )
        return self._do(job)

    def _do(self, job: _Job[T]) -> Drafted[T]:
        """A temporary folder has the prompts and the logs. It is left to be looked at if the job fails."""
        agents = [default_executor(self._settings, self._env)]
        if unseen := [
            path
            for path in uncommitted(self._repository)
            if path not in (SETTINGS_FILE, questions_file(self._slug))
        ]:
            self._say(f"warning: The agent reads HEAD, without the uncommitted changes in {listed(unseen)}")
        folder = Path(tempfile.mkdtemp(prefix="laneway-draft-")).resolve()

        async def work() -> Drafted[T] | Refusal:
            async with open_read_only_agent(
                self._layout, self._env, self._settings, agents, folder, self._say
            ) as agent:
                return await self._until_valid(job, agent, folder)

        if (drafted := trio.run(unless_signalled, work)) is None:
            delete_tree(folder)
            raise Refusal(None, "Interrupted.", "Run this again.", state=State.INTERRUPTED)
        if isinstance(drafted, Refusal):
            raise drafted
        if (text := job.text(drafted.draft)) is not None:
            self._write(job.file, text, folder)
            drafted = Drafted(self._root / job.file, drafted.draft, drafted.tries, drafted.usage)
        delete_tree(folder)
        return drafted

    async def _until_valid(self, job: _Job[T], agent: ReadOnlyAgent, folder: Path) -> Drafted[T] | Refusal:
        rejected, name = None, agent.host.name
        for number in range(1, self._tries + 1):
            self._say(f"Asking {name} for a {job.wanted}, try {number} of {self._tries}")
            prompt = job.prompt(rejected)
            reply = await agent.ask(
                Question(f"try-{number}", self._head, prompt, job.schema, job.materials, {}, number)
            )
            if agent.unavailable and (stopped := explain(agent.unavailable, self._slug, "this again")):
                return stopped
            if (faults := reply.fault) is None:
                try:
                    return Drafted(
                        None, job.read(reply.text, folder / f"{self._slug}.toml"), number, agent.usage
                    )
                except Refusal as refusal:
                    faults = refusal.detail
                    rejected = Rejected(reply.text[:_MAX_QUOTED_ANSWER], faults)
            if number < self._tries:
                self._say(faults)
        cost = f", for {dollars(agent.usage.cost_usd)}" if agent.usage.cost_usd else ""
        return Refusal(
            Reason.PLAN_INVALID,
            f"{name} gave no valid {job.wanted}{cost}. Its last try:\n{faults}",
            f"Run this again, perhaps with more --tries. Its prompts and logs are in {folder}",
            state=State.FAILED,
        )

    def _write(self, file: str, text: str, folder: Path) -> None:
        (spare := folder / Path(file).name).write_text(text, "utf-8")
        try:
            if not write_new(self._root / file, text):
                raise _exists(file, "")
        except Refusal as refusal:
            refusal.recovery_action = f"The draft is in {spare}. Move it to where you want it."
            raise


def _check_request(request: str) -> None:
    action = "Say what you want in a few sentences. For more, commit a document and name it."
    check_request(request, "request", action)


def _exists(name: str, action: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, f"{name} exists, and is never overwritten.", action)
