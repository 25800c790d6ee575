"""Drafting: a host reads the repository and replies, until Laneway accepts a reply."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from trio.to_thread import run_sync

from coordinator.actions.proposals import Proposer, Rejected, Request
from coordinator.actions.read_only_agent import (
    Material,
    check_request,
)
from coordinator.batch.layout import Layout
from coordinator.drafting import questions, recipes
from coordinator.drafting.answer import SCHEMA, SCHEMA_WITH_DECISIONS, Draft, read_answer
from coordinator.drafting.guidance import TEMPLATES, draft_prompt
from coordinator.drafting.questions import Answers, Questions, questions_file
from coordinator.drafting.recipes import NothingStale, Recipe
from coordinator.new_files import write_new
from coordinator.preparation.listings import Listings
from coordinator.preparation.prepared_run import NEVER_IN_SCOPE
from coordinator.readers.initiative import FOLDER, check_slug, files_like
from coordinator.readers.rules import read_no_touch
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from kernel.policy import Policy
from kernel.usage import Usage
from lanes.git.location import locate

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Drafted(Generic[T_co]):
    path: Path | None
    """The file that was written."""
    draft: T_co
    tries: int
    usage: Usage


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
        layout, self._say = Layout(locate(cwd, env), slug), say
        self._root, self._slug, self._plan_file = layout.location.root, slug, f"{FOLDER}/{slug}.toml"
        if taken := files_like(self._root, slug):
            raise _exists(taken[0], "Choose another slug, or remove that file.")
        self._proposer = proposer = Proposer(layout, flags, env, tries, say)
        self._repository, self._head, self._settings = proposer.repository, proposer.head, proposer.settings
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
        return self._draft(
            "list of questions",
            questions.SCHEMA,
            lambda rejected: template.render(
                request=request, most=questions.MAX_QUESTIONS, rejected=rejected
            ),
            lambda reply, _: questions.read_questions(reply, tracked),
            file,
            partial(questions.questions_text, self._slug, request),
        )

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
        return self._draft(
            "list of stale text",
            recipes.SCHEMA,
            lambda rejected: TEMPLATES.get_template("recipe.md").render(about, rejected=rejected),
            recipe.read_reply,
            self._plan_file,
            lambda found: found.text if isinstance(found, Draft) else None,
            files,
        )

    def _plan(self, answers: Answers) -> Drafted[Draft]:
        _check_request(answers.request)
        lister = Listings(self._repository, self._head, self._policy.forbidden)
        prompt = partial(draft_prompt, answers.request, self._settings, self._no_touch)
        return self._draft(
            "plan",
            SCHEMA_WITH_DECISIONS if answers.decisions else SCHEMA,
            lambda rejected: prompt(rejected, answers.known, answers.decisions),
            lambda reply, file: read_answer(reply, file, self._policy, answers.decisions, lister),
            self._plan_file,
            lambda draft: draft.text,
        )

    def _draft(
        self,
        wanted: str,
        schema: str,
        prompt: Callable[[Rejected | None], str],
        read: Callable[[str, Path], T],
        file: str,
        text_of: Callable[[T], str | None],
        *materials: Material,
    ) -> Drafted[T]:
        """Ask until `read` accepts a reply, and write its text to `file`, if it has one.

        `read` gets a reply and a scratch file, and raises `Refusal` with the reply's faults.
        """

        async def read_in(reply: str, folder: Path) -> T:
            return await run_sync(read, reply, folder / f"{self._slug}.toml")

        given = (questions_file(self._slug),)
        proposal = self._proposer.propose(Request(wanted, schema, prompt, read_in, materials, given))
        if (text := text_of(proposal.value)) is not None:
            self._write(file, text)
        path = None if text is None else self._root / file
        return Drafted(path, proposal.value, proposal.tries, proposal.usage)

    def _write(self, file: str, text: str) -> None:
        try:
            if not write_new(self._root / file, text):
                raise _exists(file, "")
        except Refusal as refusal:
            spare = Path(tempfile.mkdtemp(prefix="laneway-draft-")).resolve() / Path(file).name
            spare.write_text(text, "utf-8")
            refusal.recovery_action = f"The draft is in {spare}. Move it to where you want it."
            raise


def _check_request(request: str) -> None:
    action = "Say what you want in a few sentences. For more, commit a document and name it."
    check_request(request, "request", action)


def _exists(name: str, action: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, f"{name} exists, and is never overwritten.", action)
