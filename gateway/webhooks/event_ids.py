"""Converts between an event's id and the two numbers that `log_events` stores: its microsecond and its entropy."""

from string import ascii_lowercase, ascii_uppercase, digits

from gateway.storage.database import Database
from gateway.wire.shapes import PREFIXES
from hotpath import pack_id, unpack_id

PREFIX = PREFIXES["event"]
ENTROPY_BITS = 63  # what a bigint holds without a sign

_ALPHABET = digits + ascii_uppercase + ascii_lowercase
_MICROS_DIGITS = 9
_FIRST = pack_id(PREFIX, 0, 0, 0)


def shard_number(shard: Database) -> int:
    return int(shard.name.removeprefix("shard "))


def micros_of(event_id: str) -> int | None:
    parts = unpack_id(event_id)
    return parts and parts[0]


def micros_near(bound: str) -> int:
    """The microsecond of a page's bound. Ids of earlier ones sort before the bound, and of later ones after it."""
    start = bound[len(PREFIX) : len(PREFIX) + _MICROS_DIGITS]
    if "_" in start:  # which sorts between Z and a
        start = start.partition("_")[0] + "a"
    return micros_of(PREFIX + start + _FIRST[len(PREFIX + start) :]) or 0


def micros_in_sql(event_id: str) -> str:
    """`micros_of` as an expression, for joining a column of ids to `log_events`."""
    return " + ".join(
        f"(strpos('{_ALPHABET}', substr({event_id}, {len(PREFIX) + _MICROS_DIGITS - power}, 1)) - 1)"
        f" * {len(_ALPHABET) ** power}::bigint"
        for power in range(_MICROS_DIGITS)
    )
