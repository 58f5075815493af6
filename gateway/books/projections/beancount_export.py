"""Exports the whole ledger in Beancount's format, ending with an assertion of every account's balance."""

import re
from datetime import date, timedelta
from functools import cache
from typing import TextIO

from gateway.books.ledger.chart_of_accounts import CHART
from gateway.books.ledger.queries.journal import PostedTransaction, snapshot, transactions_between
from gateway.books.ledger.queries.trial_balance import account_balances
from gateway.core.money import decimal_text
from gateway.storage.database import Database

PAGE_TRANSACTIONS = 2_000

_ROOTS = {"asset": "Assets", "liability": "Liabilities", "equity": "Equity", "revenue": "Income", "expense": "Expenses"}
# Beancount would otherwise forgive a difference of up to one unit in the last place.
_OPTIONS = 'option "title" "Tillgate"\noption "tolerance_multiplier" "0"\n\n'
_EXTENT = "SELECT (SELECT coalesce(max(number), 0) FROM transactions), min(period), max(period) FROM periods"


async def write_beancount(books: Database, out: TextIO) -> int:
    """Returns the number of transactions. The assertions come from the trial balance, so they check the export."""
    async with snapshot(books) as connection:
        [(last, first_day, last_day)] = await connection.fetch(_EXTENT)
        sums = sorted(await account_balances(connection))
    out.write(_OPTIONS)
    for account, holder in dict.fromkeys(row[:2] for row in sums):
        out.write(f"{first_day} open {account_name(account, holder)}\n")
        out.write(f"  holder: {_quoted(holder)}\n" if holder else "")
    for first in range(1, last + 1, PAGE_TRANSACTIONS):
        some = await transactions_between(books, first, min(last, first + PAGE_TRANSACTIONS - 1))
        out.write("".join(map(transaction_text, some)))
    out.write("\n")
    for account, holder, currency, total in sums:
        out.write(_assertion(last_day + timedelta(1), account_name(account, holder), total, currency))
    return int(last)


@cache
def account_name(account: str, holder: str) -> str:
    """Such as `Liabilities:MerchantPending:Merchant-acct-1a`. Different holders always get different names."""
    kept = CHART[account]
    name = f"{_ROOTS[kept.account_class]}:{account.title().replace('_', '')}"
    escaped = re.sub("[^A-Za-z0-9]", _escape_character, holder)
    return f"{name}:{kept.kept_for.title()}-{escaped}" if holder else name


def _escape_character(found: re.Match[str]) -> str:
    is_between_words = found[0] == "_" and re.match("[A-Za-z0-9]", found.string[found.end() :])
    return "-" if is_between_words else f"--{ord(found[0]):06X}"


def transaction_text(posted: PostedTransaction) -> str:
    transaction = posted.transaction
    fact = transaction.fact
    narration = _quoted(f"{fact.kind} {fact.source}".strip())
    return "".join(
        [
            f"\n{transaction.period} * {narration}\n  number: {posted.number}\n",
            f'  event: {_quoted(fact.event_id)}\n  rules: "{transaction.rules}"\n',
            *(
                f"  {account_name(each.account, each.holder)}  "
                f"{decimal_text(each.amount, each.currency)} {each.currency.upper()}\n"
                for each in transaction.lines
            ),
        ]
    )


def _assertion(day: date, name: str, total: int, currency: str) -> str:
    return f"{day} balance {name}  {decimal_text(total, currency)} ~ 0 {currency.upper()}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
