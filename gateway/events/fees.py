"""What a merchant's terms come to in minor units. Integers only, so the parts always sum to the whole."""

from collections.abc import Iterable

from gateway.events.objects import FeeTerms, Operation, State

_WHOLE_BPS = 10_000


def fee_and_tax(amount: int, terms: FeeTerms) -> tuple[int, int]:
    """Each is rounded half up. Together they never take more than the payment brought."""
    fee = _rounded(amount * terms.rate_bps, _WHOLE_BPS) + terms.fixed
    tax = _rounded(fee * terms.tax_bps, _WHOLE_BPS)
    if fee + tax > amount:
        fee = _rounded(amount * _WHOLE_BPS, _WHOLE_BPS + terms.tax_bps)
        tax = amount - fee
    return fee, tax


def fee_and_tax_to_return(attempt: Operation, earlier: Iterable[Operation], amount: int) -> tuple[int, int]:
    """For a new refund: its share of the running total, so that the one which completes it returns all the rest."""
    if attempt.terms is None or not attempt.terms.refund_returns_fee:
        return 0, 0
    fee, tax = fee_and_tax(attempt.captured, attempt.terms)
    standing = [each for each in earlier if each.state is not State.FAILED]
    refunded = attempt.refunded + amount
    return (
        max(0, fee * refunded // attempt.captured - sum(each.fee_returned for each in standing)),
        max(0, tax * refunded // attempt.captured - sum(each.tax_returned for each in standing)),
    )


def _rounded(numerator: int, denominator: int) -> int:
    return (2 * numerator + denominator) // (2 * denominator)
