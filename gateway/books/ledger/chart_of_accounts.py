"""The chart of accounts. The store's `accounts` table holds the same chart, with its history."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

AccountClass = Literal["asset", "liability", "equity", "revenue", "expense"]
HolderKind = Literal["merchant", "provider", "platform"]


class Account(Struct, frozen=True):
    account_class: AccountClass
    kept_for: HolderKind = "platform"  # there is one such account for each of these, in each currency


CHART: Mapping[str, Account] = {
    "provider_receivable": Account("asset", "provider"),
    "settlement_clearing": Account("asset", "provider"),
    "merchant_receivable": Account("asset", "merchant"),
    "client_bank": Account("asset"),
    "operating_bank": Account("asset"),
    "break": Account("asset"),
    "merchant_pending": Account("liability", "merchant"),
    "merchant_available": Account("liability", "merchant"),
    "dispute_reserve": Account("liability", "merchant"),
    "payouts_in_transit": Account("liability", "merchant"),
    "deferred_fees": Account("liability"),
    "tax_withheld": Account("liability"),
    "equity": Account("equity"),
    "fee_revenue": Account("revenue"),
    "provider_cost": Account("expense", "provider"),
    "bank_charges": Account("expense"),
}


def presented(account: str, balance: int) -> str:
    """The account under which a balance, debits positive, is reported.

    A merchant whose available account is in debit owes us that sum. Leaving the entries where they are keeps each
    posting a function of its record alone, and nets the debt against the next money that becomes available.
    """
    return "merchant_receivable" if account == "merchant_available" and balance > 0 else account


def full_name(account: str, holder: str) -> str:
    return f"{account}:{holder}" if holder else account
