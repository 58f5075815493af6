"""The trial balance: every account's balance at one instant, and how many records are not posted yet."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

from gateway.books.ledger.chart_of_accounts import full_account_name, reporting_account
from gateway.books.ledger.queries.journal import log_positions, snapshot
from gateway.events.log import Log
from gateway.storage.connection import Connection
from gateway.storage.database import Database

_UNTOTALLED = "SELECT ARRAY(SELECT period FROM periods EXCEPT SELECT period FROM totalled_periods)"
_BALANCES = """
SELECT account, holder, currency, sum(amount) FROM (
    SELECT account, holder, currency, amount FROM period_totals
    UNION ALL
    SELECT account, holder, currency, sum(amount) FROM all_entries WHERE period = ANY($1::date[]) GROUP BY 1, 2, 3
) AS movements GROUP BY 1, 2, 3
"""


class AccountBalance(Struct, frozen=True):
    name: str
    currency: str
    balance: int  # debits positive


class TrialBalance(Struct, frozen=True):
    accounts: list[AccountBalance]
    unposted: int  # records that are parked or not yet read, whether or not they move money


async def trial_balance(books: Database, logs: Sequence[Log]) -> TrialBalance:
    async with snapshot(books) as connection:
        positions = await log_positions(connection)
        unposted = await connection.fetchval("SELECT count(*) FROM parked WHERE waits")
        rows = await account_balances(connection)
    # Counted afterwards, so 0 means that the balances include everything committed before this call.
    for each in logs:
        unposted += (await each.backlog(positions.get(each.name, 0))).records
    return TrialBalance(reporting_balances(rows), unposted)


async def account_balances(connection: Connection) -> list[tuple[str, str, str, int]]:
    """Rows of account, holder, currency and balance. Call it in a `journal.snapshot`."""
    rows = await connection.fetch(_BALANCES, await connection.fetchval(_UNTOTALLED))
    return [(account, holder, currency, int(balance)) for account, holder, currency, balance in rows]


def reporting_balances(rows: Iterable[tuple[str, str, str, int]]) -> list[AccountBalance]:
    balances: Counter[tuple[str, str]] = Counter()
    for account, holder, currency, balance in rows:
        balances[currency, full_account_name(reporting_account(account, balance), holder)] += balance
    return [AccountBalance(name, currency, balance) for (currency, name), balance in sorted(balances.items())]
