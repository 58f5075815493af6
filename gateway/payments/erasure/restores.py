"""After a restore of a shard or the vault: removes again the cards that it brought back, and finds those it lost."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

import msgspec
from msgspec import Struct

from gateway.core.ids import created_ms
from gateway.events.objects import Customer, PaymentMethod
from gateway.events.records import CustomerRecord, MethodRecord, Source
from gateway.payments.engine import PaymentEngine
from gateway.payments.erasure.eraser import Eraser
from gateway.payments.rules import customers
from gateway.payments.store.current import read_current
from gateway.payments.store.shard import Shard
from gateway.payments.store.tables import Commit
from gateway.storage.changes.copies import CHANGE_MARGIN_MS, ChangeCopies, find_copies
from gateway.storage.database import Database
from gateway.storage.restores.losses import StoreLoss, intact_until_ms
from gateway.storage.scans import scan_pages

_RETIRE = "INSERT INTO retired_methods (id) VALUES ($1) ON CONFLICT DO NOTHING"
_ERASE_AGAIN = "UPDATE retired_methods SET erased_ms = NULL WHERE erased_ms >= $1"
_IN_USE = "SELECT id FROM payment_methods m WHERE NOT EXISTS (SELECT FROM retired_methods WHERE id = m.id)"
_IS_ERASED = "SELECT $1::text[] <@ ARRAY(SELECT id FROM vault_losses)"
_NOTE_ERASED = "INSERT INTO vault_losses (id) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING"


class Retirements(Struct, frozen=True):
    """How many methods and customers had been removed after the backup was taken."""

    methods: int
    customers: int
    copies: ChangeCopies  # of all the shard's lost changes, with the reasons why some may have been missed


async def retire_again(engine: PaymentEngine, shard: Shard, losses: Sequence[StoreLoss]) -> Retirements:
    """Deletes the customers and detaches the cards whose deletion or detachment this closed shard has lost."""
    copies = await find_copies(engine.settings, shard.database, [engine.control], losses)
    deletions = [each for each in copies.changes if each.kind == "deletion"]
    methods = {each.subject for each in copies.changes if each.kind == "detachment"}
    owned = {method: each.subject for each in deletions for method in msgspec.json.decode(each.state, type=list[str])}
    for method in (await read_current(shard.database, methods | owned.keys())).values():
        # A method that still belongs to a deleted customer is retired with that customer, below.
        if isinstance(method, PaymentMethod) and not method.detached and method.customer != owned.get(method.id, ""):
            await shard.database.fetch(_RETIRE, method.id)
            await shard.commit(Commit(await _detachment(engine, shard, method)))
    for customer in (await read_current(shard.database, {each.subject for each in deletions})).values():
        if isinstance(customer, Customer) and not customer.deleted:
            await shard.commit(Commit((customers.delete_customer(customer, engine.cause(Source.REQUEST)),)))
    kept_us = intact_until_ms(losses) * 1_000
    lost = Counter({each.subject: each.kind for each in copies.changes if each.at_us >= kept_us}.values())
    return Retirements(lost["detachment"], lost["deletion"], copies)


async def _detachment(
    engine: PaymentEngine, shard: Shard, method: PaymentMethod
) -> tuple[CustomerRecord | MethodRecord, ...]:
    cause = engine.cause(Source.REQUEST)
    if customer := await shard.customer(method.merchant, method.customer or ""):
        return customers.detach(method, customer, cause)
    return (customers.retire(method, cause),)  # it was saved after the backup, too


async def cards_since(shard: Database, losses: Sequence[StoreLoss]) -> AsyncIterator[dict[str, PaymentMethod]]:
    """Pages, by token, of the cards in use that a vault with these losses may lack."""
    since_ms = intact_until_ms(losses) - CHANGE_MARGIN_MS
    async for rows in scan_pages(shard, _IN_USE):
        if ids := {method_id for (method_id,) in rows if created_ms(method_id) >= since_ms}:
            methods = (await read_current(shard, ids)).values()
            yield {each.card.token: each for each in methods if isinstance(each, PaymentMethod) and each.card}


async def is_erased_again(shard: Database, losses: Sequence[StoreLoss]) -> bool:
    return bool(await shard.value(_IS_ERASED, [each.id for each in losses]))


async def erase_again(
    engine: PaymentEngine,
    shard: Database,
    losses: Sequence[StoreLoss],
    erase_cards: Callable[[list[str]], Awaitable[None]],
) -> None:
    """For a vault with these losses. It reads every retired method's row, so `shard` must have no time limit."""
    await shard.fetch(_ERASE_AGAIN, intact_until_ms(losses) - CHANGE_MARGIN_MS)
    eraser = Eraser(shard, engine.clock, erase_cards)
    while await eraser.step():
        pass
    await shard.fetch(_NOTE_ERASED, [each.id for each in losses])
