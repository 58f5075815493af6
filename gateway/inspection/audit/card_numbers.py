"""Searches every table of a store for card numbers, by the same test with which the api refuses them."""

from collections.abc import AsyncIterator, Iterator

import msgspec

from gateway.core.card_numbers import find_suspect_numbers
from gateway.core.findings import Finding
from gateway.events.compression import unpack
from gateway.storage.database import Database
from gateway.storage.migrate import quote_identifier
from gateway.storage.scans import read_snapshot, scan_pages
from hotpath import holds_card_number

# From the catalogue, so that a new table is searched without anyone having to remember it.
_TABLES = """
SELECT oid::regclass::text, ARRAY(
    SELECT attname::text FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped AND typcategory IN ('S', 'U', 'A')
    ORDER BY attnum)
FROM pg_class
WHERE relkind IN ('r', 'p', 'm') AND NOT relispartition AND relnamespace::regnamespace::text !~ '^(pg_|information_)'
ORDER BY 1
"""
_ID_COLUMNS = ("id", "object_id", "hash")


async def no_card_numbers(store: Database) -> AsyncIterator[Finding]:
    async with read_snapshot(store) as fetch:
        tables = await fetch(_TABLES)
    for table, columns in tables:
        name = next((column for column in _ID_COLUMNS if column in columns), "ctid")
        selected = ", ".join([f"{name}::text", *map(quote_identifier, columns)])
        async for rows in scan_pages(store, f"SELECT {selected} FROM {table}"):
            for subject, *values in rows:
                for column, value in zip(columns, values, strict=True):
                    content = _content(value) if isinstance(value, bytes) else value
                    if holds_card_number(content) and _holds_card(column, content):
                        yield Finding("card_number", subject, f"{table}.{column} holds a card number")


def _holds_card(column: str, content: object) -> bool:
    if column in ("order_key", "lookup_key"):  # a merchant's id, and then its reference
        column, content = "order_reference", str(content).partition(" ")[2]
    suspects = list(find_suspect_numbers(column, content))
    if any(each.is_card for each in suspects):
        return True
    return any(each.matches(*card) for card in _cards_in(content) for each in suspects)


def _cards_in(content: object) -> Iterator[tuple[str, str]]:
    """The first six and last four digits of each card that a record describes."""
    if isinstance(content, dict):
        if isinstance(card := content.get("card"), dict) and {"bin", "last4"} <= card.keys():
            yield str(card["bin"]), str(card["last4"])
        content = list(content.values())
    if isinstance(content, list):
        for item in content:
            yield from _cards_in(item)


def _content(stored: bytes) -> object:
    """JSON is searched as values, where no escape can stand against a number and hide it."""
    stored = unpack(stored)
    try:
        return msgspec.json.decode(stored)  # orjson would round a long integer, and hide its digits
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return stored.decode("latin-1")
