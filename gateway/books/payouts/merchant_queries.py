"""A merchant's own payouts, from the columns that the api's read-only role may see."""

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from gateway.events.books_records import Payout
from gateway.storage.database import Database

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


async def list_payouts(books: Database, wanted: PayoutFilter, limit: int, from_oldest: bool) -> list[Payout]:
    """One walk of the merchant's own payouts, of which there is at most one a day in each currency."""
    way = "ASC" if from_oldest else "DESC"
    rows = await books.fetch(
        f"""SELECT body FROM payouts
            WHERE (merchant, id) > ($1, $2) AND (merchant, id) < ($1, $3) AND arrival_s >= $4 AND arrival_s < $5
              AND coalesce(status = $6, true) AND coalesce(body ->> 'destination' = $7, true)
            ORDER BY merchant {way}, id {way} LIMIT $8""",
        *astuple(wanted),
        limit,
    )
    return [_decode(body) for (body,) in rows]
