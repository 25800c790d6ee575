"""Starting or resuming a batch."""

import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from trio.to_thread import run_sync

from coordinator.batch.base_branch import with_distance
from coordinator.batch.current_report import report_as_it_is_now
from coordinator.batch.events import (
    RunEnded,
    Warned,
)
from coordinator.batch.journal import Listener
from coordinator.batch.layout import Layout, scratch_folder
from coordinator.batch.merged import with_merge
from coordinator.batch.migration import migrate
from coordinator.batch.report import Report, batch_report
from coordinator.batch.runner_lock import runner_lock
from coordinator.batch.state import BatchState
from coordinator.debug_log import log, logging_to
from coordinator.errors import explain, refusing
from coordinator.plan import run_command
from coordinator.preparation.changed_settings import stored_settings
from coordinator.preparation.check_warnings import red_shared_check, shared_checks
from coordinator.preparation.hosts import ChosenHosts
from coordinator.preparation.preflight import (
    authorize,
    is_finished,
    preflight,
)
from coordinator.preparation.prepared_run import PreparedRun, prepare_run
from coordinator.preparation.warnings import warnings_after, warnings_before
from coordinator.readers.offers import read_offers
from coordinator.refusal import Reason, Refusal
from coordinator.running.batch_loop import BatchLoop
from coordinator.running.checkers import open_checkers, open_run_context
from coordinator.running.checkout_watch import watching_checkout
from coordinator.running.endings import stopped_by
from coordinator.running.journal_writer import JournalWriter, open_journal
from coordinator.running.lane_allocation import LaneAllocator, remove_leftover_checkouts
from coordinator.running.lane_work import LaneWork
from coordinator.running.live_settings import live_settings
from coordinator.running.notifications import sending_notifications
from coordinator.running.plan_watch import PlanWatch
from coordinator.running.rebuild import batch_of
from coordinator.running.resuming import reconcile, record_start
from coordinator.running.stopping import interrupted, stop_signals, until_stopped, within_max_time
from coordinator.settings import Settings
from integration_guard.branch import open_branch
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.hooks import Hooks
from integration_guard.merge_queue import MergeQueue
from kernel.digest import digest
from lanes.processes.open_files import files_needed, raise_file_limit
from lanes.roster import Roster
from lanes.verdict import Checker
from lanes.workspaces.context import Context


async def run_batch(
    slug: str,
    settings: Settings | None = None,
    *,
    cwd: Path | None = None,
    yes: bool = False,
    approve_digest: str | None = None,
    approve_head: str | None = None,
    lane_offers: Path | None = None,
    on_event: Listener | None = None,
    stop_on_signals: bool = False,
) -> Report:
    """Start the batch `slug`, or resume it, and run it until nothing more can be done.

    `settings` act as flags do. A new or changed plan needs `yes`, or its digest as `approve_digest`; with
    `approve_head`, a new batch starts only from that commit. Cancelling stops the batch resumably, and so,
    with `stop_on_signals`, do SIGINT, SIGTERM and SIGHUP.

    Raises `Refusal` if the batch did not start, or if its ending could not be recorded.
    """
    with refusing(slug):
        prepared = await run_sync(prepare_run, slug, settings, cwd)
        is_news = (yes or approve_digest) and not prepared.is_authorized  # That is recorded, work or not.
        may_be_done = not is_news and approve_digest in (None, prepared.digest)
        is_done = may_be_done and await run_sync(is_finished, prepared)
        if prepared.recorded and is_done:
            report = await run_sync(
                partial(report_as_it_is_now, prepared.layout, prepared.recorded, is_running=False)
            )
            return await run_sync(with_merge, prepared.layout, prepared.recorded, report)
        chosen_hosts = await within_max_time(partial(preflight, prepared), slug, prepared.settings.max_time)
        _allow_enough_files(prepared, has_reviewers=any(hosts.reviewer for hosts in chosen_hosts))
        if lane_offers and prepared.settings.steward != "external":
            detail = "Only an external steward offers lanes."
            raise Refusal(Reason.SETTINGS_INVALID, detail, "Add --steward external.")
        offers = read_offers(lane_offers) if lane_offers else {}
        authorize(prepared, yes=yes, digest=approve_digest, head=approve_head)
        return await _run_prepared(prepared, chosen_hosts, offers, on_event, stop_on_signals)


def _allow_enough_files(prepared: PreparedRun, *, has_reviewers: bool) -> None:
    settings = prepared.settings
    tasks = min(settings.most_tasks, len(prepared.plan.tasks))
    jobs_per_task = len(settings.review_angles) + 1 if has_reviewers else 1
    needed = files_needed(
        tasks, tasks * jobs_per_task + (settings.check_jobs or min(settings.most_checks, 2 * tasks))
    )
    if limit := raise_file_limit(needed):
        detail = f"This run needs about {needed} open files, and the system allows {limit}."
        action = f"Raise the limit with `ulimit -n {needed * 2}`, or lower --max-parallel."
        raise Refusal(Reason.SETTINGS_INVALID, detail, action)


async def _run_prepared(
    prepared: PreparedRun,
    chosen_hosts: Sequence[ChosenHosts],
    offers: Mapping[str, Path],
    on_event: Listener | None,
    stop_on_signals: bool,
) -> Report:
    """`prepared` has passed its preflight and is authorized."""
    layout, settings = prepared.layout, prepared.settings
    with stop_signals(stop_on_signals) as signals, await run_sync(_lock_and_migrate, layout):
        await run_sync(_log_start, prepared)
        async with (
            open_journal(layout) as journal,
            open_run_context(prepared, layout.key) as context,
        ):
            journal.listeners += [on_event] if on_event else []
            await record_start(journal, prepared, context.repository)
            async with sending_notifications(journal, context, settings):
                await _Run(prepared, chosen_hosts, offers, journal, context).run(signals)
        report = batch_report(layout, journal.state, is_running=False)
        report = await run_sync(with_distance, prepared.repository, report)
        return await run_sync(with_merge, layout, journal.state, report)


def _lock_and_migrate(layout: Layout) -> ExitStack:
    with ExitStack() as lock:
        lock.enter_context(runner_lock(layout))
        lock.enter_context(logging_to(layout.debug_log))
        migrate(layout)
        return lock.pop_all()


def _log_start(prepared: PreparedRun) -> None:
    git, system = prepared.repository.git.text("version"), os.uname()
    log.debug("Laneway %s, Python %s, %s", version("laneway"), sys.version.split()[0], git)
    log.debug(
        "%s %s, process %d in %s", system.sysname, system.release, os.getpid(), prepared.repository.root
    )
    for name, value in prepared.settings.model_dump(exclude_defaults=True).items():
        log.debug("setting %s: %s", name, " ".join(map(str, value)) if isinstance(value, tuple) else value)


@dataclass(frozen=True)
class _Run:
    prepared: PreparedRun
    chosen_hosts: Sequence[ChosenHosts]
    offers: Mapping[str, Path]
    journal: JournalWriter
    context: Context

    async def run(self, signals: AsyncIterator[int] | None) -> None:
        journal, slug = self.journal, self.prepared.layout.slug
        try:
            max_time, earlier = self.prepared.settings.max_time, self.prepared.recorded
            ending = await until_stopped(self._watched_work, journal, signals, max_time, earlier)
        except Exception as error:
            # `status` shows this ending too, so it has to name the command.
            if (refusal := explain(error, slug, f"`{run_command(slug)}`")) is None:
                raise
            ending = stopped_by(refusal, journal.state)
        except BaseException:
            await journal.record(interrupted(slug, "the program that ran it"))
            raise
        await journal.record(*map(Warned, await run_sync(warnings_after, self.prepared)), ending)

    async def _watched_work(self) -> RunEnded:
        await run_sync(remove_leftover_checkouts, self.context.repository, self.prepared.layout)
        async with watching_checkout(self.journal, self.context.repository, self.prepared.digest):
            return await self._work()

    async def _work(self) -> RunEnded:
        prepared, journal, context = self.prepared, self.journal, self.context
        settings, repository = prepared.settings, context.repository
        await reconcile(journal, prepared, repository)
        batch, recheck_all = batch_of(journal), settings.recheck == "all"
        selector = CheckSelector(
            batch.base,
            prepared.guard_checks,
            prepared.final_checks,
            recheck_all=recheck_all,
            has_setup=bool(settings.setup),
        )
        settings = live_settings(journal, settings, stored_settings(prepared), selector)
        await run_sync(repository.try_signing, prepared.head)  # Before any agent is paid.
        warnings = await run_sync(warnings_before, prepared, self.chosen_hosts)
        journal.append(*(Warned(text, is_repeated=True) for text in warnings))
        folder = prepared.layout.lanes_folder(prepared.lanes_dir, batch.id)
        async with (
            open_checkers(prepared, context, scratch_folder(folder), prepared.layout.guard_logs) as checkers,
            open_branch(repository, batch, prepared.policy) as branch,
        ):
            journal.append(*map(Warned, await _red_shared_checks(prepared, journal.state, checkers.clean)))
            check_runner = CheckRunner(
                checkers.clean, prepared.layout.guard_logs, journal.append, checkers.cold
            )
            rolls_up, is_external = settings.recheck == "rollup", settings.steward == "external"
            hooks = (
                Hooks(checkers.local or checkers.clean, prepared.layout.guard_logs)
                if settings.hooks
                else None
            )
            queue = MergeQueue(
                branch, selector, check_runner, journal.append, journal.record, rolls_up=rolls_up
            )
            roster = Roster(settings.max_wait, journal.append)
            allocator = LaneAllocator(journal, repository, folder, is_external, settings.reuse_lanes)
            await allocator.consider(self.offers)
            lanes = LaneWork(allocator, journal, settings, context, queue, roster, checkers)
            look_at_plan = PlanWatch(journal, prepared).look
            return await BatchLoop(
                journal, settings, queue, lanes, context.setup_spec.hash, look_at_plan, hooks
            ).run()


async def _red_shared_checks(prepared: PreparedRun, state: BatchState, checker: Checker) -> list[str]:
    """Return a warning for each shared check that fails on the base, unless an agent has started already.

    The batch goes on, since its first task may be the one that makes the check pass.
    """
    if prepared.settings.max_children == 0 or any(c.attempts or c.commit for c in state.tasks.values()):
        return []
    warnings = []
    for check, tasks in shared_checks(prepared.plan).items():
        if str(check) not in map(str, prepared.guard_checks):  # The batch loop tries those.
            log = prepared.layout.guard_logs / f"{prepared.base[:12]}-shared-{digest(check)[-8:]}.log"
            verdict = await checker.check(prepared.base, check, log)
            if not (verdict.passed or verdict.setup_failed):
                warnings.append(f"{red_shared_check(str(check), tasks)} Log: {log}")
    return warnings
