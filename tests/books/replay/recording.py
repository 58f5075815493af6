"""A log recorded from running sandboxes, with the transactions that each record was posted as.

To extend it, post the new kinds of fact in a sandbox, and run

    python -m tests.books.replay.recording DIR/tillgate.toml

It appends each record whose transactions have a shape that the recording lacks, and changes no line that is there.
"""

import asyncio
import contextlib
import sys
from datetime import date
from itertools import groupby
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from gateway.books.ledger.input.logs import open_books_and_logs
from gateway.books.ledger.rules import versions
from gateway.books.ledger.transaction import canonical_bytes
from gateway.books.replay.journal_replay import JournalReplayer
from gateway.books.replay.scratch import ReplayScratch
from gateway.core.settings_file import load_settings

FOLDER = Path(__file__).with_name("recorded")
LOG = FOLDER / "log.jsonl"


class Recorded(Struct):
    rules: str
    period: date
    record: Raw
    transactions: list[Raw]


def recorded():
    return msgspec.json.Decoder(Recorded).decode_lines(LOG.read_bytes())


def shape_of(transactions):
    """For each, its kind, its currency and the side of each account."""
    return tuple(
        (each["fact"]["kind"], each["fact"]["currency"], *((e["account"], e["amount"] > 0) for e in each["lines"]))
        for each in map(msgspec.json.decode, transactions)
    )


async def extend(settings):
    if settings.mode != "sandbox":
        sys.exit("Record from a sandbox only: the records go into the repository.")
    shapes, new = {shape_of(each.transactions) for each in recorded()}, []
    async with open_books_and_logs(settings) as (books, logs):
        with contextlib.closing(ReplayScratch()) as scratch:
            replayer = JournalReplayer(books, logs, scratch)
            async for page in replayer.through(await books.value("SELECT coalesce(max(run), 0) FROM journal")):
                for record, rebuilt in groupby(page, lambda each: each.record):
                    posted = [each.transaction for each in rebuilt]
                    bodies = [Raw(canonical_bytes(each)) for each in posted]
                    if shape_of(bodies) not in shapes:
                        shapes.add(shape_of(bodies))
                        new.append(
                            Recorded(posted[0].rules, posted[0].period, Raw(msgspec.json.encode(record)), bodies)
                        )
        if replayer.differences.count:
            sys.exit(f"That ledger does not replay: {replayer.differences.examples[0]}")
        for version in {each.rules for each in new}:
            (FOLDER / f"{version}.toml").write_text((await versions.load(books, version)).text, "utf-8")
    with LOG.open("ab") as log:
        log.write(msgspec.json.Encoder().encode_lines(new))
    print(f"Records added: {len(new)}.")


if __name__ == "__main__":
    asyncio.run(extend(load_settings(Path(sys.argv[1]))))
