"""Bringing lanes' notices into the journal, at a pace that a chatty agent cannot raise."""

from typing import NoReturn

import trio

from coordinator.batch.journal import Journal
from kernel.usage import Usage
from lanes.notices import AgentActive, Notice, Spent, StepEntered

_SECONDS_BETWEEN_ACTIVITIES = 1.0


class Ticker:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._latest: dict[str, AgentActive] = {}
        self._has_news = trio.Event()

    def notify(self, notice: Notice) -> None:
        if isinstance(notice, AgentActive):
            self._latest[notice.task_id] = notice
            self._has_news.set()
            return
        if isinstance(notice, StepEntered):
            self._latest.pop(notice.task_id, None)
        if not (isinstance(notice, Spent) and notice.usage == Usage()):
            self._journal.append(notice)

    async def run(self) -> NoReturn:
        while True:
            await self._has_news.wait()
            news, self._latest, self._has_news = self._latest, {}, trio.Event()
            self._journal.append(*news.values())
            await trio.sleep(_SECONDS_BETWEEN_ACTIVITIES)
