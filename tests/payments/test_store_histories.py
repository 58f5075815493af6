"""The rules' random histories, committed to a real shard: each version reads back whole, and its rows keep up."""

import asyncio
import contextlib
import random

from gateway.core.clock import Clock
from gateway.core.errors import Refusal
from gateway.core.ids import id_at
from gateway.core.settings import Settings
from gateway.events.records import Source
from gateway.payments.checks.rows import check_history
from gateway.payments.checks.stored import read_histories
from gateway.payments.engine import PaymentEngine
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import intents, outcomes
from gateway.payments.store.shard import Shard
from gateway.storage.database import Database
from gateway.storage.stores import shard_schema
from gateway.wire import params as wire
from loadtests.harness.servers import fresh_store
from tests.payments.test_lifecycle import SOURCES, provider_result, request, time_passes

SETTINGS = Settings("sandbox")
SCHEMA = shard_schema(SETTINGS, 0)
PAYMENTS, STEPS = 100, 25


class Walk:
    def __init__(self, engine, seed):
        self.engine, self.shard, self.draw = engine, engine.shards[0], random.Random(seed)
        self.payment, self.now_ms = None, 10**12

    def cause(self, source):
        self.now_ms += self.draw.choice([1, 1, 1, 1, 1, 20_000, 4_000_000, 700_000_000])
        request_id = "req_1" if source in (Source.REQUEST, Source.RESPONSE) else None
        return Cause(source, self.now_ms * 1_000, self.now_ms, self.now_ms, request_id)

    async def begin(self):
        cause, draw = self.cause(Source.REQUEST), self.draw
        intent_id = id_at("pi_", cause.at_us, 0)
        order = {"order_reference": intent_id} if draw.random() < 0.5 else {}
        params = wire.PaymentCreate(
            amount=100, currency="usd", capture_method=draw.choice(["automatic", "manual"]), **order
        )
        new = intents.create(intent_id, "acct_1", params, cause)
        self.payment = await self.engine.commit(self.shard, new, new, cause)

    async def step(self):
        draw = self.draw
        read = await self.shard.payment("acct_1", self.payment.intent.id)
        assert (read.intent, read.operations) == (self.payment.intent, self.payment.operations)
        assert sorted(read.disputes, key=repr) == sorted(self.payment.disputes, key=repr)
        before = after = draw.choice([read, self.payment])
        source = draw.choice([Source.REQUEST, Source.RESPONSE, *SOURCES]) if before.operations else Source.REQUEST
        cause = self.cause(source)
        if source is Source.REQUEST:
            with contextlib.suppress(Refusal):
                is_edit = draw.random() < 0.2
                after = intents.edit(before, wire.PaymentUpdate(), cause) if is_edit else request(draw, before, cause)
        elif source is Source.EXPIRY:
            after = time_passes(draw, before, cause)
        else:
            after = outcomes.record_agreement(provider_result(draw, before, cause), cause)
        if after.signals:
            self.payment = await self.engine.commit(self.shard, before, after, cause)


async def test_every_version_of_any_history_reads_back_whole_with_its_rows_and_timers(postgres):
    async with Database(await fresh_store(postgres, SCHEMA), SCHEMA) as database:
        engine = PaymentEngine(SETTINGS, Clock(), None, [Shard(0, database, 60)], None)
        walks = [Walk(engine, seed) for seed in range(PAYMENTS)]
        await asyncio.gather(*(each.begin() for each in walks))
        for _ in range(STEPS):
            await asyncio.gather(*(each.step() for each in walks))
            histories = await read_histories(database, [each.payment.intent.id for each in walks])
            assert [finding for each in histories for finding in check_history(each, 0)] == []
        assert any(each.payment.disputes and len(each.payment.earlier_parts) > 2 for each in walks)
