"""A merchant and its terms: fees, hold period, providers and payout schedule."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.core.errors import Refusal
from gateway.events.objects import FeeTerms

RiskTier = Literal["low", "standard", "high"]
BasisPoints = Annotated[int, Meta(ge=0, le=10_000)]

HOLD_DAYS_BY_TIER: dict[RiskTier, int] = {"low": 1, "standard": 2, "high": 14}


class ProviderTerms(Struct, frozen=True, omit_defaults=True):
    """Routing overrides `prefer` when a provider is unhealthy. It never overrides `only` or `never`."""

    prefer: tuple[str, ...] = ()  # best first
    only: tuple[str, ...] = ()  # empty allows all
    never: tuple[str, ...] = ()

    def allows(self, provider: str) -> bool:
        return provider not in self.never and (not self.only or provider in self.only)


class PayoutSchedule(Struct, frozen=True, omit_defaults=True):
    interval: Literal["daily", "weekly", "monthly", "paused"] = "daily"
    day: Annotated[int, Meta(ge=1, le=31)] = 1  # of the week, from Monday, or of the month


class Terms(Struct, frozen=True):
    fee_bps: BasisPoints = 200
    fixed_fees: dict[str, Annotated[int, Meta(ge=0, le=10**9)]] = {}  # minor units, by currency
    tax_bps: BasisPoints = 1_800  # on the fee
    refund_returns_fee: bool = False
    risk_tier: RiskTier = "standard"
    hold_days: Annotated[int, Meta(ge=0, le=365)] | None = None  # None is the tier's
    concurrency: Annotated[int, Meta(ge=1)] | None = None  # requests in flight per worker; None is the api's
    providers: ProviderTerms = ProviderTerms()
    collections: bool = False  # its intents may name a lender's account and period
    payouts: PayoutSchedule = PayoutSchedule()
    # Cards entered with no intent, in ten minutes. The default is more than a shop with 2,000 orders a day has at peak.
    card_entries: Annotated[int, Meta(ge=1, le=10**9)] = 100

    @property
    def effective_hold_days(self) -> int:
        return HOLD_DAYS_BY_TIER[self.risk_tier] if self.hold_days is None else self.hold_days

    def for_payment(self, currency: str) -> FeeTerms:
        fixed = self.fixed_fees.get(currency, 0)
        return FeeTerms(self.fee_bps, fixed, self.tax_bps, self.refund_returns_fee, self.effective_hold_days)


def validate_terms(terms: Terms) -> None:
    try:
        msgspec.convert(msgspec.to_builtins(terms), Terms)
    except msgspec.ValidationError as error:
        raise Refusal(None, f"These terms are out of range: {error}.") from None
    for name in (*terms.providers.prefer, *terms.providers.only):
        if not terms.providers.allows(name):
            raise Refusal(None, f"{name} would be both wanted and barred. Change --prefer, --only or --never.")


class Merchant(Struct, frozen=True):
    id: str
    shard: int
    name: str
    terms: Terms
