"""A ledger transaction with its entries, and the canonical bytes by which a replay compares it."""

from datetime import date

import msgspec
from msgspec import Struct

from gateway.books.ledger.rules.facts import Fact
from gateway.operators.signatures import PublicKeys


class LedgerEntry(Struct, frozen=True, gc=False):
    """A debit or credit to one account."""

    account: str
    holder: str  # the merchant or provider, or "" for the platform's own account
    currency: str
    amount: int  # debits positive, and never zero


class Transaction(Struct, frozen=True, gc=False):
    """The entries for one money fact. They sum to zero."""

    fact: Fact
    period: date
    rules: str  # the version of the posting rules
    lines: tuple[LedgerEntry, ...]


class PostedBatch(Struct, frozen=True):
    """The new transactions of one commit, as the poster's hooks get them. They are numbered on from `first`."""

    first: int
    transactions: list[Transaction]
    keys: PublicKeys = {}  # for a hook that verifies an approval

    @property
    def last(self) -> int:
        return self.first + len(self.transactions) - 1


def canonical_bytes(transaction: Transaction) -> bytes:
    """Leaves out the rule version, so that two versions which treat a fact alike give the same bytes."""
    return msgspec.json.encode(
        {"fact": transaction.fact, "period": transaction.period, "lines": transaction.lines}, order="sorted"
    )
