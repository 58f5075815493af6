"""Erases the cards of one shard's retired payment methods. Each step is idempotent, so schedulers may overlap.

A method is retired by the commit that detaches it or deletes its customer. One that was never saved is retired here.
"""

from collections.abc import Awaitable, Callable

from gateway.core.clock import DAY_MS, Clock
from gateway.core.ids import first_id_at
from gateway.events.objects import PaymentMethod
from gateway.payments.rules.customers import UNSAVED_CARD_DAYS
from gateway.payments.store.current import read_current
from gateway.storage.database import Database

PAGE_METHODS = 500
GRACE_DAYS = 1  # after an unsaved card stops being accepted, so that no request is still using it

# Retires old methods that have no customer, or were saved just as their customer was being deleted.
_REVIEW = """
WITH page AS MATERIALIZED (
    SELECT id, customer FROM payment_methods
    WHERE id > (SELECT through FROM methods_reviewed WHERE singleton) AND id < $1 ORDER BY id LIMIT $2
), retired AS (
    INSERT INTO retired_methods (id) SELECT id FROM page
    WHERE customer IS NULL OR (SELECT merchant IS NULL FROM customers WHERE customers.id = page.customer)
    ON CONFLICT DO NOTHING
)
UPDATE methods_reviewed SET through = greatest(through, (SELECT max(id) FROM page))
WHERE singleton AND EXISTS (SELECT FROM page) RETURNING true
"""
_WAITING = "SELECT id FROM retired_methods WHERE erased_ms IS NULL AND id > $1 ORDER BY id LIMIT $2"
_ERASED = "UPDATE retired_methods SET erased_ms = $2 WHERE id = ANY($1::text[])"


class Eraser:
    def __init__(self, shard: Database, clock: Clock, erase_cards: Callable[[list[str]], Awaitable[None]]) -> None:
        self._shard = shard
        self._clock = clock
        self._erase_cards = erase_cards
        self._after = ""  # a method whose record is damaged stays waiting, and must not hide those behind it

    async def step(self) -> bool:
        """Erases one page. Returns True if more may be waiting."""
        now_ms = self._clock.now_ms()
        too_old = first_id_at("pm_", (now_ms - (UNSAVED_CARD_DAYS + GRACE_DAYS) * DAY_MS) // 1_000)
        reviewed = await self._shard.fetch(_REVIEW, too_old, PAGE_METHODS)
        if waiting := [method_id for (method_id,) in await self._shard.fetch(_WAITING, self._after, PAGE_METHODS)]:
            methods = [
                each for each in (await read_current(self._shard, waiting)).values() if isinstance(each, PaymentMethod)
            ]
            await self._erase_cards([each.card.token for each in methods if each.card])
            await self._shard.fetch(_ERASED, [each.id for each in methods], now_ms)
        self._after = waiting[-1] if len(waiting) == PAGE_METHODS else ""
        return bool(reviewed or self._after)
