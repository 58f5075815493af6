"""A callback that says that a lost operation may have moved money blocks its repeat, whatever other callbacks say."""

from itertools import permutations

from adapters.vocabulary import Notice, Outcome, Reason, Result
from gateway.core.clock import Clock
from gateway.core.ids import new_id
from gateway.core.settings import Settings
from gateway.payments.recovery import lost_items, runs
from gateway.payments.recovery.recovery import _unmatched_item
from gateway.payments.recovery.scratch import StoredNotice
from gateway.storage.database import Database
from gateway.storage.stores import shard_schema
from loadtests.harness.servers import fresh_store

SCHEMA = shard_schema(Settings("sandbox"), 0)
DECLINED, APPROVED = (Result(Outcome.HARD_DECLINE, Reason.GENERIC_DECLINE),), (Result(Outcome.APPROVED), 700, "usd")


async def test_an_approval_outweighs_a_decline_in_either_order_and_across_runs(postgres):
    def lost_item(charge, result):
        return _unmatched_item(StoredNotice(Notice("event", charge, None, *result), "card_a", "hash", 1, True))

    async with Database(await fresh_store(postgres, SCHEMA), SCHEMA) as shard:
        number, paid = await runs.begin(shard, []), []
        await lost_items.store(shard, number, [lost_item(new_id("ch_", Clock()), DECLINED)])
        for results in permutations([DECLINED, APPROVED]):
            together, apart = new_id("ch_", Clock()), new_id("ch_", Clock())
            await lost_items.store(shard, number, [lost_item(together, result) for result in results])
            for result in results:
                await lost_items.store(shard, number, [lost_item(apart, result)])
            paid += together, apart
        blocking = {each.id: each.amount async for each in lost_items.lost_in(shard, number) if each.moves_money}
    assert blocking == dict.fromkeys(paid, 700)
