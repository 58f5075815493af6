"""The poster's hook that keeps out an approval which is well signed, but void."""

from gateway.books.ledger.rules.corrections import FACT_KIND
from gateway.books.ledger.transaction import PostedBatch
from gateway.storage.connection import Connection


async def require_executed_approval(connection: Connection, batch: PostedBatch) -> None:
    """Otherwise a sweep that was over its cap could be copied into the log by hand. The store's refusal parks it."""
    for each in batch.transactions:
        if each.fact.kind == FACT_KIND:
            await connection.execute("SELECT carried_out_content($1)", each.fact.subject)
