"""A ledger transaction, and its one byte form."""

from datetime import date

import msgspec
from msgspec import Struct

from gateway.books.ledger.rules.facts import Fact
from gateway.operators.signatures import PublicKeys


class LedgerEntry(Struct, frozen=True, gc=False):
    """One entry."""

    account: str
    holder: str  # the merchant or provider, or "" for the platform's own account
    currency: str
    amount: int  # debits positive, and never zero


class Transaction(Struct, frozen=True, gc=False):
    fact: Fact
    period: date
    rules: str  # the version
    lines: tuple[LedgerEntry, ...]


class PostedBatch(Struct, frozen=True):
    """Transactions that were just written, numbered from `first` without a gap. None was posted before."""

    first: int
    transactions: list[Transaction]
    keys: PublicKeys = {}  # for a hook that verifies an approval

    @property
    def last(self) -> int:
        return self.first + len(self.transactions) - 1


def canonical_bytes(transaction: Transaction) -> bytes:
    """Without the rule version, so that two versions which treat a fact alike give the same bytes."""
    return msgspec.json.encode(
        {"fact": transaction.fact, "period": transaction.period, "lines": transaction.lines}, order="sorted"
    )
