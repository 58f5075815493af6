"""Computes the fee and its tax from a merchant's terms. It uses only integers, so the parts sum to the whole."""

from collections.abc import Iterable

from gateway.events.objects import FeeTerms, Operation, State

# Currencies with fewer decimals in the API than in ISO 4217. Their fees are rounded to this many minor units, or a
# statement's lines would not sum to its total.
FEE_UNITS = {"mga": 100}

_WHOLE_BPS = 10_000


def fee_and_tax(amount: int, terms: FeeTerms, unit: int = 1) -> tuple[int, int]:
    """Each is rounded half up. Together they never exceed the amount."""
    fee = _rounded(amount * terms.rate_bps + terms.fixed * _WHOLE_BPS, _WHOLE_BPS, unit)
    tax = _rounded(fee * terms.tax_bps, _WHOLE_BPS, unit)
    if fee + tax > amount:
        fee = min(amount, _rounded(amount * _WHOLE_BPS, _WHOLE_BPS + terms.tax_bps, unit))
        tax = amount - fee
    return fee, tax


def fee_and_tax_to_return(attempt: Operation, earlier: Iterable[Operation], amount: int) -> tuple[int, int]:
    """A new refund's share. It is taken from the running total, so the last refund returns exactly what is left."""
    if attempt.terms is None or not attempt.terms.refund_returns_fee:
        return 0, 0
    fee, tax = fee_and_tax(attempt.captured, attempt.terms, attempt.fee_unit)
    unfailed = [each for each in earlier if each.state is not State.FAILED]
    refunded, unit = attempt.refunded + amount, attempt.fee_unit
    return (
        max(0, fee * refunded // (attempt.captured * unit) * unit - sum(each.fee_returned for each in unfailed)),
        max(0, tax * refunded // (attempt.captured * unit) * unit - sum(each.tax_returned for each in unfailed)),
    )


def _rounded(numerator: int, denominator: int, unit: int) -> int:
    return (2 * numerator + denominator * unit) // (2 * denominator * unit) * unit
