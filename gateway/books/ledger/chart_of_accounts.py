"""The chart of accounts. The `accounts` view in the database has the same chart, with titles and a history."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

AccountClass = Literal["asset", "liability", "equity", "revenue", "expense"]
HolderKind = Literal["merchant", "provider", "platform"]


class ChartAccount(Struct, frozen=True):
    account_class: AccountClass
    kept_for: HolderKind = "platform"  # each holder of this kind has its own account in each currency


CHART: Mapping[str, ChartAccount] = {
    "provider_receivable": ChartAccount("asset", "provider"),
    "settlement_clearing": ChartAccount("asset", "provider"),
    "merchant_receivable": ChartAccount("asset", "merchant"),
    "client_bank": ChartAccount("asset"),
    "operating_bank": ChartAccount("asset"),
    "break": ChartAccount("asset"),
    "merchant_pending": ChartAccount("liability", "merchant"),
    "merchant_available": ChartAccount("liability", "merchant"),
    "dispute_reserve": ChartAccount("liability", "merchant"),
    "payouts_in_transit": ChartAccount("liability", "merchant"),
    "deferred_fees": ChartAccount("liability"),
    "tax_withheld": ChartAccount("liability"),
    "equity": ChartAccount("equity"),
    "fee_revenue": ChartAccount("revenue"),
    "provider_cost": ChartAccount("expense", "provider"),
    "bank_charges": ChartAccount("expense"),
}


def reporting_account(account: str, balance: int) -> str:
    """The account under which a balance, debits positive, is reported.

    A merchant whose available account is in debit owes us that sum, which is reported as a receivable. The entries are
    not moved. That keeps each posting a function of its record alone, and nets the debt against the next release.
    """
    return "merchant_receivable" if account == "merchant_available" and balance > 0 else account


def full_account_name(account: str, holder: str) -> str:
    return f"{account}:{holder}" if holder else account
