"""The scheduler role: every plane's timed jobs. Each claims its work in its own store, so several can run at once."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from gateway.books.approvals.job import carrying_out
from gateway.books.bank.job import watching_bank
from gateway.books.breaks import alarm as break_alarm
from gateway.books.closing.job import daily_jobs
from gateway.books.payouts.watch import watching_payouts
from gateway.books.projections.weekly import compare_weekly
from gateway.books.settlement.sources.jobs import receiving_files
from gateway.books.settlement.upkeep import keeping_up
from gateway.core.priority import give_way
from gateway.core.runner import Role
from gateway.core.settings import Settings
from gateway.office import card_recovery
from gateway.office.actions import actions
from gateway.operators import watch as operators_watch
from gateway.payments.erasure import eraser
from gateway.payments.opening import open_plane
from gateway.payments.resolution.callbacks import Callbacks
from gateway.payments.resolution.expiry import Expiry
from gateway.payments.resolution.sweep import sweeping
from gateway.storage.changes import copies
from gateway.storage.stores import books_database

TIDY_EVERY_S = 10


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    async with open_plane(settings, role) as plane, contextlib.AsyncExitStack() as jobs:
        await jobs.enter_async_context(role.repeating(Callbacks(plane).forget_nonces, TIDY_EVERY_S))
        counting = partial(operators_watch.count_elevations, plane.control)
        await jobs.enter_async_context(role.repeating(counting, operators_watch.EVERY_S))
        copying = partial(copies.copy_changes, settings, plane.control, [each.database for each in plane.shards])
        await jobs.enter_async_context(role.repeating(copying, copies.EVERY_S))
        await jobs.enter_async_context(
            role.repeating(partial(card_recovery.watch_vault, plane), card_recovery.WATCH_EVERY_S)
        )
        for shard in plane.shards:
            copying = partial(copies.copy_changes, settings, shard.database, [plane.control])
            await jobs.enter_async_context(role.repeating(copying, copies.EVERY_S))
            expiry = Expiry(plane, shard)
            await jobs.enter_async_context(sweeping(role, expiry.claim_due, expiry.expire))
            await jobs.enter_async_context(role.repeating(expiry.forget_keys, TIDY_EVERY_S))
            erasing = eraser.Eraser(shard.database, plane.clock, plane.cde.erase_cards)
            await jobs.enter_async_context(role.repeating(erasing.step, eraser.EVERY_S))
        if settings.books and settings.bank:
            await jobs.enter_async_context(daily_jobs(settings, role, plane.clock))
            await jobs.enter_async_context(watching_bank(settings, role, plane.clock))
        if settings.books:
            await jobs.enter_async_context(watching_payouts(settings, role, plane.clock))
            whole_books = await jobs.enter_async_context(books_database(settings, bulk=True))
            await jobs.enter_async_context(role.background(compare_weekly(whole_books, plane.clock)))
            await jobs.enter_async_context(keeping_up(settings, role, plane.clock))
            await jobs.enter_async_context(receiving_files(settings, role, plane.clock, plane.cde.report_page))
            books = await jobs.enter_async_context(books_database(settings))
            role.watch("books", books.ping)  # holds expire and cards are erased without them
            watch = break_alarm.BreakWatch(books, plane.clock, settings.breaks)
            await jobs.enter_async_context(role.repeating(watch.look, break_alarm.EVERY_S))
            if settings.approvals:
                await jobs.enter_async_context(carrying_out(settings, role, actions(settings)))
        give_way(settings.scheduler.nice)
        yield
