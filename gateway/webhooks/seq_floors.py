"""Keeps a restored shard from reusing an event's `seq`, since a shop that has seen that `seq` would ignore the event.

After a restore, each existing object's events continue from a *floor*. The shard cannot know how far its lost events
had counted, nor which floors it has lost. So a floor is the real time in seconds, which rises faster than any object
gets events.
"""

from msgspec import Struct

from gateway.core.clock import real_ms
from gateway.core.ids import created_ms
from gateway.storage.connection import Connection
from gateway.storage.database import Database

EPOCH_S = 1_700_000_000  # counted from here, a floor fits the column until 2091

# Moving the stream on makes each dispatcher read its state again, and the floor with it.
_RAISE = """
WITH moved AS (UPDATE event_stream SET version = version + 1)
INSERT INTO seq_floors SELECT greatest($1, max(seq) + 1), greatest($2, max(made_by_ms)) FROM seq_floors
"""
_FLOORS = "SELECT seq, made_by_ms FROM seq_floors ORDER BY seq DESC"


class SeqFloor(Struct, frozen=True):
    seq: int
    made_by_ms: int

    def for_object(self, object_id: str) -> int:
        return self.seq if created_ms(object_id) <= self.made_by_ms else 0


async def raise_seq_floor(shard: Database, now_ms: int) -> None:
    await shard.fetch(_RAISE, real_ms() // 1_000 - EPOCH_S, now_ms)


async def seq_floors(shard: Database | Connection) -> list[SeqFloor]:
    """The first is the one in force."""
    return [SeqFloor(*row) for row in await shard.fetch(_FLOORS)]
