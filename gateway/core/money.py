"""Money is an integer count of ISO 4217 minor units, beside a lower-case currency code."""

from collections.abc import Mapping

from iso4217 import Currency

EXPONENTS: Mapping[str, int] = {
    currency.code.lower(): currency.exponent for currency in Currency if currency.exponent is not None
}


class InexactAmount(ValueError):
    """The amount has digits that the other side's unit cannot hold. Money is never rounded to fit."""


def rescale(amount: int, from_exponent: int, to_exponent: int) -> int:
    shift = to_exponent - from_exponent
    if shift >= 0:
        return amount * int(10**shift)
    whole, rest = divmod(amount, int(10**-shift))
    if rest:
        raise InexactAmount(f"{amount} is not a multiple of {10**-shift}")
    return whole


def format_money(amount: int, currency: str) -> str:
    return f"{decimal_text(amount, currency)} {currency.upper()}"


def decimal_text(amount: int, currency: str) -> str:
    exponent = EXPONENTS[currency]
    whole, fraction = divmod(abs(amount), 10**exponent)
    decimals = f".{fraction:0{exponent}}" if exponent else ""
    return f"{'-' if amount < 0 else ''}{whole}{decimals}"
