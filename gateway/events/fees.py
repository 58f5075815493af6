"""What a merchant's terms come to in minor units. Integers only, so the parts always sum to the whole."""

from collections.abc import Iterable

from gateway.events.objects import FeeTerms, Operation, State

# Where the API has fewer digits than ISO 4217. With a finer fee, a statement's lines would not sum to its total.
FEE_UNITS = {"mga": 100}

_WHOLE_BPS = 10_000


def fee_and_tax(amount: int, terms: FeeTerms, unit: int = 1) -> tuple[int, int]:
    """Each is rounded half up. Together they never take more than the payment brought."""
    fee = _rounded(amount * terms.rate_bps + terms.fixed * _WHOLE_BPS, _WHOLE_BPS, unit)
    tax = _rounded(fee * terms.tax_bps, _WHOLE_BPS, unit)
    if fee + tax > amount:
        fee = min(amount, _rounded(amount * _WHOLE_BPS, _WHOLE_BPS + terms.tax_bps, unit))
        tax = amount - fee
    return fee, tax


def fee_and_tax_to_return(attempt: Operation, earlier: Iterable[Operation], amount: int) -> tuple[int, int]:
    """For a new refund: its share of the running total, so that the one which completes it returns all the rest."""
    if attempt.terms is None or not attempt.terms.refund_returns_fee:
        return 0, 0
    fee, tax = fee_and_tax(attempt.captured, attempt.terms, attempt.fee_unit)
    standing = [each for each in earlier if each.state is not State.FAILED]
    refunded, unit = attempt.refunded + amount, attempt.fee_unit
    return (
        max(0, fee * refunded // (attempt.captured * unit) * unit - sum(each.fee_returned for each in standing)),
        max(0, tax * refunded // (attempt.captured * unit) * unit - sum(each.tax_returned for each in standing)),
    )


def _rounded(numerator: int, denominator: int, unit: int) -> int:
    return (2 * numerator + denominator * unit) // (2 * denominator * unit) * unit
