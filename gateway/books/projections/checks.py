"""The audit's check that the projections agree with the ledger."""

from collections.abc import AsyncIterator

from gateway.books.ledger.queries.trial_balance import account_balances
from gateway.books.projections.balances import all_balances, snapshot_with_projections
from gateway.books.projections.comparison import latest_comparison
from gateway.core.clock import iso
from gateway.core.findings import Finding
from gateway.storage.database import Database

_RULE = "projection_differs"
_LINES = "SELECT merchant, currency, sum(net) FROM merchant_lines GROUP BY 1, 2"


async def projections_follow_the_ledger(books: Database) -> AsyncIterator[Finding]:
    """Checks the totals as they are now. For individual lines, it reports the latest comparison with a rebuild."""
    async with snapshot_with_projections(books) as connection:
        owed = {row[:3]: -row[3] for row in await account_balances(connection)}
        shown = {
            (each.merchant, each.currency): (each.pending, each.available) for each in await all_balances(connection)
        }
        stated = {(merchant, currency): int(net) for merchant, currency, net in await connection.fetch(_LINES)}
    in_ledger = {key[1:] for key in owed if key[0] in ("merchant_pending", "merchant_available")}
    for account in sorted({*in_ledger, *shown, *stated}):
        merchant, currency = account
        true = (owed.get(("merchant_pending", *account), 0), owed.get(("merchant_available", *account), 0))
        if (seen := shown.get(account, (0, 0))) != true:
            yield Finding(_RULE, merchant, f"its {currency} pending and available are shown as {seen}, and are {true}")
        if (total := stated.get(account, 0)) != sum(true):
            yield Finding(_RULE, merchant, f"its {currency} statement sums to {total}, and it is owed {sum(true)}")
    if (latest := await latest_comparison(books)) and latest.open_differences:
        for each in latest.examples:
            yield Finding(_RULE, each.merchant, f"one of {latest.differences} found at {iso(latest.at_ms)}: {each}")
