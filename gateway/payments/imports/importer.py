"""The gateway's side of `cards import`. The CDE reserves a batch's ids, stores its cards, and then commits it here."""

from collections.abc import Collection

from adapters.card_import import BatchCommitted, CommitBatch
from gateway.core.errors import Refusal, record_unreadable
from gateway.core.ids import created_ms, id_at, shard_of
from gateway.events.objects import Customer
from gateway.events.records import Source
from gateway.merchants.merchant import Merchant
from gateway.payments.engine import PaymentEngine
from gateway.payments.imports.old_ids import find_imported, page_of_imported
from gateway.payments.imports.rules import records_of
from gateway.payments.store.current import read_current
from gateway.payments.store.shard import Shard, StaleVersion
from gateway.payments.store.tables import Commit

# The CDE erases a card whose method does not exist after an hour, so a command that stalled must not make it later.
RESERVATION_MS = 10 * 60_000


class Importer:
    def __init__(self, engine: PaymentEngine) -> None:
        self._engine = engine
        # Each has its own queue of commits, so that no payment waits in a batch with an import's hundreds of records.
        self._shards = [Shard(each.number, each.database, 0) for each in engine.shards]

    async def reserve_ids(self, merchant: Merchant, old_ids: Collection[str]) -> dict[str, str]:
        """Each has a microsecond of its own, so that lists keep the order of the file."""
        known = await find_imported(self._shard(merchant).database, merchant.id, old_ids)
        first_us = self._engine.clock.now_us() - len(old_ids)
        return {
            each: id_at("cus_" if each.startswith("cus_") else "pm_", at_us, merchant.shard)
            for at_us, each in enumerate(old_ids, first_us)
            if each not in known
        }

    async def commit(self, merchant: Merchant, batch: CommitBatch) -> BatchCommitted:
        shard = self._shard(merchant)
        named = {each.old_customer for each in batch.cards} - {each.old_id for each in batch.customers}
        earlier = await _read_customers(shard, merchant, named)
        cause = self._engine.cause(Source.IMPORT)
        records, outcome = records_of(batch, shard.number, earlier, cause)
        for made in (each.subject.id for each in records if each.change == "created"):
            if shard_of(made) != shard.number or created_ms(made) < cause.at_ms - RESERVATION_MS:
                raise _start_again("Its ids were not reserved within the last ten minutes.")
        try:
            if records:
                await shard.commit(Commit(tuple(records)))
        except StaleVersion:
            raise _start_again("Another import or request has changed one of its objects.") from None
        return outcome

    async def page_of_map(self, merchant: Merchant, after: str) -> dict[str, str]:
        return await page_of_imported(self._shard(merchant).database, merchant.id, after)

    def _shard(self, merchant: Merchant) -> Shard:
        return self._shards[self._engine.shard(merchant.shard).number]


async def _read_customers(shard: Shard, merchant: Merchant, old_ids: Collection[str]) -> dict[str, Customer]:
    ids = await find_imported(shard.database, merchant.id, old_ids)
    current = await read_current(shard.database, ids.values()) if ids else {}
    found = {}
    for old_id, customer_id in ids.items():
        if not isinstance(customer := current.get(customer_id), Customer):
            raise record_unreadable(customer_id)
        found[old_id] = customer
    return found


def _start_again(cause: str) -> Refusal:
    return Refusal("lock_timeout", f"The batch was not stored. {cause}", status=409, retry=True)
