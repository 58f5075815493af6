"""Amounts and countries as an English-speaking buyer expects them, from the Unicode CLDR."""

from decimal import Decimal
from functools import cache

from anyascii import anyascii
from babel import Locale
from babel.numbers import format_decimal, get_currency_precision, get_currency_symbol
from msgspec import Struct

from gateway.core.money import EXPONENTS, decimal_text
from gateway.wire.countries import country_names

_ENGLISH = Locale("en")
# Elsewhere these two parts of an address may be left out, since many addresses have none.
_WITH_STATES = "AU BR CA IN JP MX US"
_WITH_POSTAL_CODES = (
    f"{_WITH_STATES} AT BE BG CH CN CY CZ DE DK EE ES FI FR GB GR HR HU IT KR LT LU LV MT NL NO NZ PL PT RO SE SG SI SK"
)


class Country(Struct, frozen=True):
    code: str
    name: str
    needs: str  # the names of the address's fields that it makes required, with spaces between


def display_amount(amount: int, currency: str) -> str:
    """Such as `$1,234.50` or `¥1,234`. Decimals that a currency's users leave out are shown unless they are zero."""
    symbol, digits = _conventions(currency)
    value = Decimal(decimal_text(amount, currency))
    if value != round(value, digits):
        digits = EXPONENTS[currency]
    grouping = "#,##,##0" if currency == "inr" else "#,##0"  # in lakhs and crores
    return symbol + format_decimal(value, f"{grouping}.{'0' * digits}".rstrip("."), _ENGLISH)


@cache
def _conventions(currency: str) -> tuple[str, int]:
    symbol = get_currency_symbol(currency.upper(), _ENGLISH)
    digits = min(get_currency_precision(currency.upper()), EXPONENTS[currency])
    return f"{symbol}\N{NO-BREAK SPACE}" if symbol[-1].isalpha() else symbol, digits


def list_countries() -> list[Country]:
    def needs(code: str) -> str:
        parts = {"state": _WITH_STATES, "postal_code": _WITH_POSTAL_CODES}
        return " ".join(part for part, codes in parts.items() if code in codes.split())

    found = [Country(code, name, needs(code)) for code, name in country_names().items()]
    return sorted(found, key=lambda country: anyascii(country.name))
