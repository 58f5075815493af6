"""Reads a merchant's payouts for the api, whose read-only role may see only some of the columns."""

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from gateway.events.books_records import Payout
from gateway.storage.database import Database

_FILTERED = """
SELECT body FROM payouts
WHERE (merchant, id) > ($1, $2) AND (merchant, id) < ($1, $3) AND arrival_s >= $4 AND arrival_s < $5
  AND coalesce(status = $6, true) AND coalesce(body ->> 'destination' = $7, true)
"""
_OLDEST_FIRST = f"{_FILTERED} ORDER BY merchant, id LIMIT $8"
_NEWEST_FIRST = f"{_FILTERED} ORDER BY merchant DESC, id DESC LIMIT $8"

_decode = msgspec.json.Decoder(Payout).decode


class PayoutFilter(Struct, frozen=True):
    merchant: str
    above: str  # ids, both excluded
    below: str
    first_arrival_s: int
    end_arrival_s: int
    status: str | None
    destination: str | None


async def find_payout(books: Database, merchant: str, payout_id: str) -> Payout | None:
    body = await books.value("SELECT body FROM payouts WHERE merchant = $1 AND id = $2", merchant, payout_id)
    return None if body is None else _decode(body)


async def list_payouts(books: Database, filters: PayoutFilter, limit: int, from_oldest: bool) -> list[Payout]:
    """It may scan all of the merchant's payouts, but there is at most one a day in each currency."""
    rows = await books.fetch(_OLDEST_FIRST if from_oldest else _NEWEST_FIRST, *astuple(filters), limit)
    return [_decode(body) for (body,) in rows]
