"""`tillgate log`: prints the event logs' records as JSON."""

import json
from typing import Annotated

import msgspec
import typer
from msgspec import Raw, Struct

from gateway.cli.arguments import Limit
from gateway.cli.audited_reads import PAYMENTS, audited_read
from gateway.cli.shell import UNUSABLE, AsJson, fail, group, report
from gateway.core.ids import shard_of
from gateway.core.settings import Settings
from gateway.events.compression import unpack
from gateway.inspection.stores import open_stores

app = group()
log_app = group("Read the event logs.", under=app, name="log")

_FROM_POSITION = "SELECT position, object_id, seq, record FROM records WHERE position > $1 ORDER BY position LIMIT $2"
_OF_OBJECT = """
SELECT position, object_id, seq, record FROM records WHERE object_id = $3 AND position + 0 > $1 ORDER BY seq LIMIT $2
"""


class _PrintedRecord(Struct, frozen=True, omit_defaults=True):
    position: int
    object_id: str
    seq: int
    record: Raw | None
    damaged_hex: str | None = None


@audited_read(log_app, "show", PAYMENTS, needs_case=True)
async def show(
    settings: Settings,
    object_id: Annotated[str, typer.Argument(metavar="[ID]", help="Only this intent's, or other object's.")] = "",
    shard: Annotated[int | None, typer.Option(min=0, metavar="N", help="Otherwise the id's shard, or 0.")] = None,
    books: Annotated[bool, typer.Option("--books", help="Read the books' own log.")] = False,
    after: Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="POSITION", help="Start after this one.")] = 0,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """Print records as JSON, oldest first, one to a line."""
    if books and shard is not None:
        fail("Give --shard or --books, not both.", UNUSABLE)
    object_id = object_id.strip()
    number = (shard_of(object_id) or 0) if shard is None else shard
    async with open_stores(settings, bulk=True) as stores:
        log = stores.books if books else dict(enumerate(stores.shards)).get(number)
        if log is None:
            fail(f"The settings have no {'[books]' if books else f'shard {number}'}.", UNUSABLE)
        asked = log.fetch(_OF_OBJECT, after, limit, object_id) if object_id else log.fetch(_FROM_POSITION, after, limit)
        records = [_printed_record(*row) for row in await asked]
    if object_id and not records and not after:
        fail(f"The log of {log.name} has no record of that id. A charge, refund or dispute is in its intent's records.")
    if as_json:
        report({"records": records}, as_json, "")
    else:
        for each in records:  # in ASCII, so that text from a buyer or merchant cannot control the terminal
            print(json.dumps(json.loads(msgspec.json.encode(each)), separators=(",", ":")))


def _printed_record(position: int, object_id: str, seq: int, stored: bytes) -> _PrintedRecord:
    try:
        return _PrintedRecord(position, object_id, seq, msgspec.json.decode(unpack(stored), type=Raw))
    except msgspec.DecodeError:
        return _PrintedRecord(position, object_id, seq, None, stored.hex())
