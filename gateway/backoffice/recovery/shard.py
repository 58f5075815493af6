"""A restored shard's steps: rebuilding its lost payments, reporting on them, and preparing it to be reopened."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

import msgspec

from adapters.vocabulary import DEADLINE_MS
from gateway.backoffice.recovery.booked_traces import booked_traces
from gateway.backoffice.recovery.cards import describe_retirements
from gateway.backoffice.recovery.report_line import ReportLine
from gateway.backoffice.recovery.shard_report import build_report
from gateway.core.clock import real_ms
from gateway.core.errors import Refusal
from gateway.core.settings import Settings, required
from gateway.merchants.merchant import Terms
from gateway.payments.bootstrap import command_engine
from gateway.payments.engine import PaymentEngine
from gateway.payments.erasure.restores import retire_again
from gateway.payments.recovery import runs
from gateway.payments.recovery.recovery import ShardRecovery
from gateway.payments.recovery.scratch import RecoveryScratch
from gateway.payments.store.shard import COMMIT_RETRY_WINDOW_S, Shard
from gateway.storage.cache import Cache
from gateway.storage.database import Database
from gateway.storage.restores.losses import MARGIN_MS, StoreLoss, intact_until_ms, open_losses
from gateway.storage.stores import books_database
from gateway.webhooks.restores import stop_changed_endpoints
from gateway.webhooks.seq_floors import raise_seq_floor

# Recovery waits this long after the shard was closed. A request that was in a provider call then is recorded in Redis
# only when it ends, and until then could commit its outcome to a reopened shard that lacks its first record.
LAST_REQUEST_S = DEADLINE_MS / 1_000 + COMMIT_RETRY_WINDOW_S + 1

_TERMS = "SELECT id, terms FROM merchants WHERE shard = $1"


async def recover(settings: Settings, store: Database) -> AsyncIterator[ReportLine]:
    """For a shard that has been reopened, this only repeats the last recovery's report."""
    async with command_engine(settings) as engine:
        shard = next(each for each in engine.shards if each.database.name == store.name)
        if losses := await open_losses(store):
            await _rebuild(engine, shard, losses)
        if (run := await runs.last_finished(store, losses)) is None:
            raise Refusal(None, f"{store.name} is not closed. If it has gone back, run `tillgate restores declare`.")
        async for line in build_report(engine, shard, run):
            yield line


async def require_recovered(_settings: Settings, store: Database) -> None:
    if await runs.last_finished(store, await open_losses(store)) is None:
        command = f"tillgate restores recover {store.name.replace(' ', '-')}"
        raise Refusal(None, f"{store.name} has not been recovered since this loss. Run `{command}` to its end.")


async def reapply_removals(settings: Settings, name: str, losses: Sequence[StoreLoss]) -> list[str]:
    """Detaches the cards, and deletes or disables the webhook endpoints, that the restore brought back."""
    async with command_engine(settings) as engine:
        shard = next(each for each in engine.shards if each.database.name == name)
        retired = await retire_again(engine, shard, losses)
        changes, now_ms = retired.copies.changes, engine.clock.now_ms()
        return [
            *describe_retirements(retired, shard, losses),
            *await stop_changed_endpoints(shard.database, changes, intact_until_ms(losses), now_ms),
        ]


async def _rebuild(engine: PaymentEngine, shard: Shard, losses: Sequence[StoreLoss]) -> None:
    """Every source must answer, since a recovery that went without one would let its requests be run again."""
    settings, since_ms = engine.settings, intact_until_ms(losses) - MARGIN_MS
    closed_ms = max(each.noticed_ms for each in losses)
    closed_for_s = (real_ms() - closed_ms) / 1_000
    await asyncio.sleep(LAST_REQUEST_S - max(closed_for_s, 0))
    rows = await engine.control.fetch(_TERMS, shard.number)
    terms = {merchant: msgspec.json.decode(body, type=Terms) for merchant, body in rows}
    with contextlib.closing(RecoveryScratch()) as scratch:
        number = await runs.begin(shard.database, losses)
        recovery = ShardRecovery(engine, shard, number, terms, scratch, closed_ms + engine.clock.offset_ms)
        async with books_database(settings, bulk=True) as books, Cache(required(settings.api, "api").redis) as cache:
            await recovery.gather(booked_traces(books, shard.number, engine.providers, since_ms), cache, since_ms)
        await recovery.apply()
    await retire_again(engine, shard, losses)  # the proposal to reopen warns if any may have been missed
    await raise_seq_floor(shard.database, engine.clock.now_ms())
    await runs.finish(shard.database, number)
