"""The dispatcher role: for each shard, records events from its log and delivers them.

A leader lock lets one dispatcher at a time work on a shard. That only saves work and duplicates: two that both believe
that they lead still record each event once, and lose no delivery.
"""

import contextlib
import resource
from collections.abc import AsyncIterator

from gateway.core.logs import log
from gateway.core.runner import Role
from gateway.core.settings import Settings, SettingsError
from gateway.core.throttle import lower_priority
from gateway.events.log import TolerantLog
from gateway.events.log_source import open_shard_log
from gateway.keys import open_keyring
from gateway.storage.business_time import business_clock
from gateway.storage.leader_lock import LeaderLock
from gateway.storage.locks import Lock
from gateway.storage.stores import control_database, projections_database, shard_databases
from gateway.webhooks.balance_recorder import BalanceRecorder
from gateway.webhooks.http_client import WebhookClient
from gateway.webhooks.lanes import Sockets
from gateway.webhooks.payout_recorder import PayoutRecorder
from gateway.webhooks.queues import Queues
from gateway.webhooks.recorder import Recorder
from gateway.webhooks.render import WebhookRenderer
from gateway.webhooks.sender import WebhookSender
from gateway.webhooks.signing import SigningSecrets

KEY_LABELS: dict[str, str] = {}  # it uses one of the api's keys, and must never make its own
POLL_S = 0.04
BOOKS_POLL_S = 0.5
FROZEN_AFTER_S = 10  # a leader that is silent for this long is replaced
MAX_POSTS = 20_000  # in flight; about 25 kB each without TLS
SHARE_OF_FILES = 0.75  # the rest is for idle connections and the stores


@contextlib.asynccontextmanager
async def serve(settings: Settings, role: Role) -> AsyncIterator[None]:
    keys = settings.dispatcher.keys or (settings.api and settings.api.keys)
    if not keys:
        raise SettingsError("[dispatcher] needs keys: those of [api], which hold the key that signs webhooks.")
    secrets = SigningSecrets(open_keyring(keys, settings.mode))
    sockets = Sockets(min(MAX_POSTS, int(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * SHARE_OF_FILES)))
    renderer = WebhookRenderer(livemode=settings.mode == "live")
    async with contextlib.AsyncExitStack() as stack:
        control, shards = control_database(settings), shard_databases(settings)
        for database in (control, *shards):
            await stack.enter_async_context(database)
            await database.verify()
        clock = await stack.enter_async_context(business_clock(settings, role, control))
        client = await stack.enter_async_context(WebhookClient(settings.mode))
        if books := projections_database(settings):
            await stack.enter_async_context(books)
        else:
            log.warning("payouts and balances get no events: neither [api] books_url nor [books] reader_url is set")
        for number, database in enumerate(shards):
            role.add_health_check(database.name, database.ping, need="a shard")
            leader = LeaderLock(database, Lock.DISPATCHER_LEADER, FROZEN_AFTER_S)
            sender = WebhookSender(
                Queues(number, database, renderer, clock), client, sockets, secrets, clock, leader.is_held
            )
            source = TolerantLog(database, await stack.enter_async_context(open_shard_log(settings, database)))
            recorder = Recorder(number, source, clock)
            await stack.enter_async_context(_dispatching(role, recorder, leader, sender))
            if books:  # tasks of their own, so that no payment's event waits for the books
                for kind in (PayoutRecorder, BalanceRecorder):
                    of_books = kind(number, database, books, clock, settings.mode == "live", leader.is_held)
                    await stack.enter_async_context(role.repeating(of_books.step, BOOKS_POLL_S))
        lower_priority(settings.dispatcher.nice)
        yield


@contextlib.asynccontextmanager
async def _dispatching(
    role: Role, recorder: Recorder, leader: LeaderLock, sender: WebhookSender
) -> AsyncIterator[None]:
    async def record() -> bool:
        if leader.is_held():
            return await recorder.step()
        recorder.stand_by()
        return False

    channels = {"delivery_queued": sender.wake, "endpoint_changed": sender.endpoint_changed}
    async with role.background(sender.run()), role.background(leader.run(sender.start_afresh, channels)):
        async with role.repeating(record, POLL_S):
            yield
        await sender.drain()
