"""Objects that a reader has parked because one of their records cannot be decoded. The poster has its own table."""

from collections.abc import AsyncIterator, Iterable

from msgspec import Struct

from gateway.core.findings import Finding
from gateway.core.logs import log, scrub
from gateway.storage.connection import Connection
from gateway.storage.database import Database

MAX_CAUSE_CHARS = 500  # a decoder's message can quote the record

_PARK = "INSERT INTO parked_objects VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING"
_RELEASE = "DELETE FROM parked_objects WHERE (reader, log, object_id) = ($1, $2, $3)"
_PARKED = "SELECT object_id, position, cause FROM parked_objects WHERE (reader, log) = ($1, $2) ORDER BY object_id"
_ALL_PARKED = "SELECT reader, log, object_id, position, cause FROM parked_objects ORDER BY reader, log, position"


class ParkedObject(Struct, frozen=True):
    object_id: str
    position: int  # of its first record that has not been applied
    cause: str


def storable_cause(cause: str) -> str:
    """The cause, scrubbed and shortened, with no NUL for PostgreSQL to refuse."""
    return scrub(cause)[:MAX_CAUSE_CHARS].replace("\0", " ")


class ParkedObjectStore(Struct, frozen=True):
    """One reader's parked objects in one log. Park and release in the transaction that writes the reader's own rows."""

    reader: str
    log: str

    async def park(self, connection: Connection, objects: Iterable[ParkedObject]) -> None:
        for each in objects:
            cause = storable_cause(each.cause)
            await connection.execute(_PARK, self.reader, self.log, each.object_id, each.position, cause)
            where = {"reader": self.reader, "log": self.log, "position": each.position}
            log.error("record parked", **where, id=each.object_id, cause=cause)

    async def release(self, connection: Connection, object_id: str) -> None:
        await connection.execute(_RELEASE, self.reader, self.log, object_id)

    async def list_parked(self, store: Database | Connection) -> list[ParkedObject]:
        return [ParkedObject(*row) for row in await store.fetch(_PARKED, self.reader, self.log)]


async def no_object_is_parked(store: Database) -> AsyncIterator[Finding]:
    for reader, name, object_id, position, cause in await store.fetch(_ALL_PARKED):
        yield Finding("record_parked", object_id, f"{name}, position {position}, by the {reader}: {cause}")
