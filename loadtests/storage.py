"""Bytes that one card payment leaves in each store, once it is posted, announced and settled."""

import asyncio
from collections import Counter
from typing import Annotated

import typer

from gateway.webhooks.event_types import CODES, MAX_TYPES
from loadtests.generator import SUCCEEDED
from loadtests.harness.stack import Stack, wait_for
from loadtests.workload import open_workload, own_stack

STORES = {"shard": 0, "books": "books", "control": "control", "vault": "vault"}
MERCHANTS = 10

_BYTES = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class WHERE relkind = 'r' AND oid >= 16384"
_ANNOUNCED = f"SELECT count(*) >= $1 FROM log_events WHERE list % {MAX_TYPES} = {CODES['payment_intent.succeeded']}"
_POSTED = "SELECT count(*) >= $1 FROM transactions"


def sizes(stack: Stack) -> Counter[str]:
    """Of tables and indexes, with the room that dead rows took made free for use again."""
    for store in STORES.values():
        stack.sql(store, "VACUUM", owner=True)
    found = Counter({name: stack.sql(store, _BYTES, owner=True)[0][0] for name, store in STORES.items()})
    found["write-ahead log"] = int(stack.sql(0, "SELECT pg_current_wal_lsn() - '0/0'")[0][0])
    return found


async def measure(stack: Stack, payments: int) -> dict[str, float]:
    empty = sizes(stack)
    workload = await open_workload(stack, MERCHANTS, payments // 4)
    carded = sizes(stack)
    async with workload.client(connections=32) as client:
        while workload.outcomes[SUCCEEDED] < payments:
            await client.flat_out(1)
    paid = workload.outcomes[SUCCEEDED]
    wait_for(lambda: stack.sql(0, _ANNOUNCED, paid)[0][0] and stack.sql("books", _POSTED, paid)[0][0])
    stack.advance("3d")
    stack.cli("sandbox", "settle", "--out", stack.dir / "files")
    for file in (stack.dir / "files").glob("card_*"):
        stack.cli("settlement", "import", file, "--provider", file.name[: len("card_a")])
    wait_for(lambda: stack.sql("books", _POSTED, 2 * paid)[0][0])
    cards = sum(len(seller.cards) for seller in workload.sellers)
    return {f"a payment, in the {name}": size / paid for name, size in (sizes(stack) - carded).items()} | {
        f"a card, in the {name}": (carded - empty)[name] / cards for name in ("shard", "vault")
    }


def main(payments: Annotated[int, typer.Option(min=100, max=1_000_000)] = 4_000) -> None:
    with own_stack(workers=1) as stack:
        for what, size in asyncio.run(measure(stack, payments)).items():
            print(f"{size:8,.0f} bytes for {what}")


if __name__ == "__main__":
    typer.run(main)
