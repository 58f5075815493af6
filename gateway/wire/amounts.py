"""Converts between Stripe's units and ISO 4217's, which differ for three currencies."""

from gateway.core.errors import Refusal
from gateway.core.money import EXPONENTS, InexactAmount, rescale

MAX_AMOUNT = 99_999_999  # Stripe's eight digits, which also catches a misplaced timestamp or id
MAX_SMALL_UNIT_AMOUNT = 999_999_999_999  # for currencies in which eight digits buy little

_STRIPE_EXPONENTS = {"isk": 2, "ugx": 2, "mga": 0}
_SMALL_UNITS = frozenset(
    {"ars", "cdf", "clp", "cop", "huf", "idr", "inr", "iqd", "irr", "isk", "khr", "krw", "lak", "lbp", "mmk", "mnt"}
    | {"ngn", "pkr", "pyg", "tzs", "ugx", "uzs", "vnd"}
)


def read_currency(given: str) -> str:
    currency = given.lower()
    if currency not in EXPONENTS:
        message = "Invalid currency: give a three-letter ISO 4217 code, such as usd."
        raise Refusal("parameter_invalid", message, param="currency")
    return currency


def read_amount(amount: int, currency: str, param: str = "amount") -> int:
    limit = MAX_SMALL_UNIT_AMOUNT if currency in _SMALL_UNITS else MAX_AMOUNT
    if amount < 1:
        raise Refusal("amount_too_small", f"{param} must be at least 1.", param=param)
    if amount > limit:
        raise Refusal("amount_too_large", f"{param} must be at most {limit} in {currency}.", param=param)
    if currency not in _STRIPE_EXPONENTS:
        return amount
    try:
        return rescale(amount, _STRIPE_EXPONENTS[currency], EXPONENTS[currency])
    except InexactAmount:
        message = f"{currency} is written with two decimals but has none, so {param} must end in 00."
        raise Refusal("parameter_invalid_integer", message, param=param) from None


def render_amount(amount: int, currency: str) -> int:
    if currency not in _STRIPE_EXPONENTS:
        return amount
    # Only a provider can name part of an ariary, in a dispute. The books keep it; the wire has no digit for it.
    return amount * int(10 ** _STRIPE_EXPONENTS[currency]) // int(10 ** EXPONENTS[currency])
