"""The scheduler role: every plane's timed jobs. Each claims its work in its own store, so several can run at once."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from gateway.backoffice.books_actions import books_actions
from gateway.backoffice.recovery import cards
from gateway.books.approvals.jobs import carrying_out
from gateway.books.bank.jobs import watching_bank
from gateway.books.breaks import jobs as break_alarm
from gateway.books.closing.jobs import daily_jobs
from gateway.books.payouts.jobs import watching_payouts
from gateway.books.projections.jobs import compare_weekly
from gateway.books.settlement.jobs import keeping_up
from gateway.books.settlement.sources.jobs import receiving_files
from gateway.core.runner import Role
from gateway.core.settings import Settings
from gateway.core.throttle import give_way
from gateway.operators import jobs as operators_watch
from gateway.payments.bootstrap import open_engine
from gateway.payments.erasure import eraser
from gateway.payments.resolution.callbacks import Callbacks
from gateway.payments.resolution.due_work import sweeping
from gateway.payments.resolution.expiry import Expiry
from gateway.storage.changes import copies
from gateway.storage.stores import books_database

TIDY_EVERY_S = 10


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    async with open_engine(settings, role) as engine, contextlib.AsyncExitStack() as jobs:
        await jobs.enter_async_context(role.repeating(Callbacks(engine).purge_nonces, TIDY_EVERY_S))
        counting = partial(operators_watch.count_elevations, engine.control)
        await jobs.enter_async_context(role.repeating(counting, operators_watch.EVERY_S))
        copying = partial(copies.copy_changes, settings, engine.control, [each.database for each in engine.shards])
        await jobs.enter_async_context(role.repeating(copying, copies.EVERY_S))
        await jobs.enter_async_context(role.repeating(partial(cards.watch_vault, engine), cards.WATCH_EVERY_S))
        for shard in engine.shards:
            copying = partial(copies.copy_changes, settings, shard.database, [engine.control])
            await jobs.enter_async_context(role.repeating(copying, copies.EVERY_S))
            expiry = Expiry(engine, shard)
            await jobs.enter_async_context(sweeping(role, expiry.claim_due, expiry.expire))
            await jobs.enter_async_context(role.repeating(expiry.purge_keys, TIDY_EVERY_S))
            erasing = eraser.Eraser(shard.database, engine.clock, engine.cde.erase_cards)
            await jobs.enter_async_context(role.repeating(erasing.step, eraser.EVERY_S))
        if settings.books and settings.bank:
            await jobs.enter_async_context(daily_jobs(settings, role, engine.clock))
            await jobs.enter_async_context(watching_bank(settings, role, engine.clock))
        if settings.books:
            await jobs.enter_async_context(watching_payouts(settings, role, engine.clock))
            whole_books = await jobs.enter_async_context(books_database(settings, bulk=True))
            await jobs.enter_async_context(role.background(compare_weekly(whole_books, engine.clock)))
            await jobs.enter_async_context(keeping_up(settings, role, engine.clock))
            await jobs.enter_async_context(receiving_files(settings, role, engine.clock, engine.cde.report_page))
            books = await jobs.enter_async_context(books_database(settings))
            role.watch("books", books.ping)  # holds expire and cards are erased without them
            watch = break_alarm.BreakWatch(books, engine.clock, settings.breaks)
            await jobs.enter_async_context(role.repeating(watch.look, break_alarm.EVERY_S))
            if settings.approvals:
                await jobs.enter_async_context(carrying_out(settings, role, books_actions(settings)))
        give_way(settings.scheduler.nice)
        yield
