"""What a commit writes beside its record, and how a payment and its lost calls are found again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from adapters.vocabulary import Step
from gateway.core.clock import Clock
from gateway.core.errors import Unavailable
from gateway.core.ids import new_id
from gateway.core.settings import Settings
from gateway.events.objects import Intent, Operation, State, Status
from gateway.events.records import Payment, Signal, Source
from gateway.payments.engine import Caller, PaymentEngine
from gateway.payments.idempotency import Idempotency
from gateway.payments.lifecycle import Cause
from gateway.payments.resolution import lost_calls
from gateway.payments.resolution.lost_calls import LostCalls
from gateway.payments.resolution.reconciliation import open_operation_ids
from gateway.payments.store.current import read_stored
from gateway.payments.store.shard import Shard
from gateway.storage.cache import Cache
from gateway.storage.database import Database
from gateway.storage.stores import shard_schema
from loadtests.harness.servers import fresh_store
from loadtests.harness.stack import wait_for
from tests.support import stored

SETTINGS = Settings("sandbox")
SCHEMA = shard_schema(SETTINGS, 0)
CAUSE = Cause(Source.REQUEST, 1_000, 1, 1)


@pytest.fixture
async def shard(postgres):
    async with Database(await fresh_store(postgres, SCHEMA), SCHEMA) as database:
        yield Shard(0, database, 60)


async def commit(shard, before, *operations):
    after = replace(before, operations=operations, signals=(Signal.AGREED,))
    return await PaymentEngine(SETTINGS, Clock(), None, [shard], None).commit(shard, before, after, CAUSE)


async def sending(shard, deadline_real_ms, provider="card_a"):
    attempt = Operation(
        new_id("ch_", Clock()), Step.AUTHORIZE, State.SENDING, 100, "usd", provider, deadline_real_ms, 1
    )
    intent = Intent(new_id("pi_", Clock()), "acct_1", 0, Status.PROCESSING, 100, "usd", attempt=attempt.id)
    return await commit(shard, Payment(intent), attempt)


async def test_only_calls_that_are_overdue_and_have_no_outcome_are_claimed_each_once(shard):
    answered, *lost, _in_time = await asyncio.gather(*(sending(shard, each) for each in (1, 1, 1, 1, 10**15)))
    await commit(shard, answered, replace(answered.operations[0], state=State.SUCCEEDED))
    calls = LostCalls(SimpleNamespace(), shard)
    claims = [await calls.claim_due(2) for _ in range(3)]
    assert [len(each) for each in claims] == [2, 1, 0]
    assert sorted(claims[0] + claims[1]) == sorted(each.intent.id for each in lost)


async def test_a_claim_that_comes_to_nothing_is_made_again_until_there_is_an_outcome(shard, monkeypatch):
    payment, calls = await sending(shard, 1), LostCalls(SimpleNamespace(), shard)
    for now_ms in (10**6, 10**6 + lost_calls.CLAIM_MS):
        monkeypatch.setattr(lost_calls, "real_ms", lambda now_ms=now_ms: now_ms)
        assert await calls.claim_due(9) == [payment.intent.id]
    await commit(shard, payment, replace(payment.operations[0], state=State.UNKNOWN))
    monkeypatch.setattr(lost_calls, "real_ms", lambda: 10**7)
    assert await calls.claim_due(9) == []
    left = "SELECT (SELECT count(*) FROM calls_in_flight), inquire_at_ms FROM intents"
    assert [tuple(row) for row in await shard.database.fetch(left)] == [(0, 60_001)]


async def test_a_lost_call_gets_its_timer_even_if_its_provider_has_left_the_settings(shard):
    """Only a payment with a timer is counted as pending, and can fire an alert."""
    engine = PaymentEngine(SETTINGS, Clock(), None, [shard], None)
    payment = await sending(shard, 1, provider="removed")
    await LostCalls(engine, shard).record(payment.intent.id)
    assert await open_operation_ids(engine) == [payment.intent.attempt]
    assert (await shard.current(payment.intent.id)).operations[0].state is State.UNKNOWN


async def test_a_repeat_is_replayed_even_if_its_work_could_no_longer_be_done(shard, redis_url):
    engine, before = PaymentEngine(SETTINGS, Clock(), None, [shard], None), await sending(shard, 1)
    key = (before.intent.id.encode(), b"f" * 16)
    first, again = (
        Caller(SimpleNamespace(id="acct_1"), shard, request, digest=key[0], fingerprint=key[1]) for request in "12"
    )

    async def work():
        after, cause = replace(before, signals=(Signal.DESCRIBED,)), engine.cause(Source.REQUEST, first)
        return await engine.commit(shard, before, after, cause, key=await first.claim_key(before.intent.id))

    async def work_without_its_provider():
        return engine.capabilities_of("removed")

    async with Cache(redis_url) as cache:
        idempotency = Idempotency(cache, Clock())
        answered = await idempotency.run_once(first, work)
        replayed = await idempotency.run_once(again, work_without_its_provider)
        assert (replayed.request, replayed.subject.intent) == ("1", answered.subject.intent)
        with pytest.raises(Unavailable):
            await idempotency.run_once(replace(again, digest=key[0] + b" new"), work_without_its_provider)
        await idempotency.drain()


async def test_an_approval_writes_its_record_and_no_row(shard):
    versions = "SELECT ARRAY(SELECT xmin::text FROM intents UNION ALL SELECT xmin::text FROM operations)"
    payment = await sending(shard, 1)
    written = await shard.database.value(versions)
    paid = await commit(shard, payment, replace(payment.operations[0], state=State.SUCCEEDED, captured=100))
    assert (await shard.database.value(versions), await shard.current(paid.intent.id)) == (written, paid)


async def test_a_long_history_is_read_from_only_the_records_that_hold_its_parts(shard):
    payment = await sending(shard, 1)
    failed = replace(payment.operations[0], state=State.FAILED)
    second = replace(failed, id=new_id("ch_", Clock()), state=State.SUCCEEDED)
    payment = await commit(shard, await commit(shard, payment, failed), failed, second)
    for number in range(20):  # from what was committed and from what was read, in turn
        before = await shard.current(payment.intent.id) if number % 2 else payment
        payment = await commit(shard, before, failed, second)
    [(_, earlier)] = (await read_stored(shard.database, [payment.intent.id])).values()
    assert (len(earlier), (await shard.current(payment.intent.id)).operations) == (2, (failed, second))


def test_a_payment_whose_api_died_is_listed_at_once_and_closes_with_no_callback(own):
    intent = own.create(payment_method="pm_card_slow")
    own.script(intent.id, "authorize", delay_ms=7_000)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(own.post, f"/v1/payment_intents/{intent.id}/confirm")
        wait_for(lambda: own.journal(intent.id))
        for index in range(len(own.stack.info["pids"]["api"])):
            own.stack.kill("api", index=index)
    own.stack.wait_ready()
    [listed], [charge] = own.intents.list({"limit": 1}).data, own.v1.charges.list({"limit": 1}).data
    assert (listed.id, listed.latest_charge) == (intent.id, charge.id)
    own.becomes(intent, "succeeded")
    assert [each["signals"] for each in stored.records(own.stack, intent.id)[2:]] == [["unknown"], ["paid"]]
    assert len(own.journal(intent.id)) == 1
