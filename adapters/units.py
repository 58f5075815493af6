"""Converts amounts between ISO 4217's minor units and a provider's own. Nothing is ever rounded."""

from collections.abc import Mapping

from adapters.interface import Unsupported
from gateway.core.money import EXPONENTS, InexactAmount, format_money, rescale

MAX_STATED_MINOR = 10**15  # far above any payment, and within what every store and record holds


class Units:
    """`exponents` has every currency that the provider takes, with the decimals that it writes."""

    def __init__(self, exponents: Mapping[str, int]) -> None:
        self._exponents = exponents
        self.currencies = frozenset(exponents)

    def theirs(self, amount: int, currency: str) -> int:
        """From ISO 4217's minor units to the provider's."""
        if currency not in self._exponents:
            raise Unsupported(f"the provider does not take {currency}")
        try:
            return rescale(amount, EXPONENTS[currency], self._exponents[currency])
        except InexactAmount:
            raise Unsupported(f"the provider has too few decimals for {format_money(amount, currency)}") from None

    def ours(self, amount: int | None, currency: str | None) -> tuple[int, str] | None:
        """To ISO 4217's minor units. None if the provider gives no amount, or one that we cannot represent."""
        code = (currency or "").lower()
        if amount is None or code not in self._exponents:
            return None
        try:
            amount = rescale(amount, self._exponents[code], EXPONENTS[code])
        except InexactAmount:
            return None
        return (amount, code) if 0 <= amount <= MAX_STATED_MINOR else None
