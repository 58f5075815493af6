"""Searches every table of a store for card numbers, by the test with which the api refuses them."""

from collections.abc import AsyncIterator

import msgspec

from gateway.events.packing import unpack
from gateway.payments.checks.records import Breach
from gateway.storage.database import Database
from gateway.storage.scans import pages, snapshot
from gateway.storage.schema import quote_identifier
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
_NAMING = ("id", "object_id", "hash")


async def no_card_numbers(store: Database) -> AsyncIterator[Breach]:
    async with snapshot(store) as fetch:
        tables = await fetch(_TABLES)
    for table, columns in tables:
        name = next((column for column in _NAMING if column in columns), "ctid")
        selected = ", ".join([f"{name}::text", *map(quote_identifier, columns)])
        async for rows in pages(store, f"SELECT {selected} FROM {table}"):
            for subject, *values in rows:
                for column, value in zip(columns, values, strict=True):
                    if holds_card_number(_content(value) if isinstance(value, bytes) else value):
                        yield Breach("card_number", subject, f"{table}.{column} holds a card number")


def _content(stored: bytes) -> object:
    """JSON is searched as values, where no escape can stand against a number and hide it."""
    stored = unpack(stored)
    try:
        return msgspec.json.decode(stored)  # orjson would round a long integer, and hide its digits
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return stored.decode("latin-1")
