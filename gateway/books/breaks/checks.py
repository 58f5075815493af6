"""The breaks' invariants, for `audit`. They hold however far behind the poster is."""

from collections.abc import AsyncIterator

from gateway.books.breaks.register import open_sums
from gateway.books.ledger.queries.journal import snapshot
from gateway.books.ledger.queries.projected_balances import projected_balances
from gateway.core.findings import Finding
from gateway.operators.signatures import PublicKeys
from gateway.storage.database import Database

_UNAPPROVED = """
SELECT id FROM breaks LEFT JOIN approvals ON proposal = resolved_by AND done
WHERE resolved_by IS NOT NULL AND ((evidence->>'content')::json->'clears'->>'number') IS DISTINCT FROM number::text
"""


async def check_breaks(books: Database, keys: PublicKeys) -> AsyncIterator[Finding]:
    async with snapshot(books) as connection:
        balances = await projected_balances(connection, keys)
        listed = {currency: sums.net for currency, sums in (await open_sums(connection)).items()}
    posted = {currency: -balance for (account, _, currency), balance in balances.items() if account == "break"}
    for currency in sorted(listed.keys() | posted.keys()):
        if (in_register := listed.get(currency, 0)) != (in_ledger := posted.get(currency, 0)):
            detail = f"the open breaks sum to {in_register}, and their account to {in_ledger}"
            yield Finding("break_account", currency, detail)
    for (break_id,) in await books.fetch(_UNAPPROVED):
        yield Finding("dual_control", break_id, "this break is marked resolved, and no approval names it")
