"""Amounts in major units, with either decimal mark and any grouping."""

import re
from collections.abc import Callable
from decimal import Decimal

from adapters.settlement import MAX_AMOUNT_MINOR
from adapters.sheets.cells import BadCell, shown
from gateway.core.money import EXPONENTS

_DECORATION = re.compile(r"[\s'\u2019$€£¥₹]")
_SIGNED = re.compile(r"\((?P<a>[0-9.,]+)\)|[-\u2212](?P<b>[0-9.,]+)|(?P<c>[0-9.,]+)-|\+?(?P<plus>[0-9.,]+)")
_EITHER = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_SCIENTIFIC = re.compile(r"(-?[0-9])[.,]?([0-9]{0,15})E([-+][0-9]{1,2})", re.IGNORECASE)
_NUMBERS = {
    mark: re.compile(
        rf"([0-9]{{1,18}}|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{2,3}}){{0,6}}[{group}][0-9]{{3}}|(?=[{mark}][0-9]))"
        rf"(?:[{mark}]([0-9]{{1,18}}))?"
    )
    for mark, group in (".,", ",.")
}


def _unsigned(text: str) -> tuple[int, str]:
    match = _SIGNED.fullmatch(_DECORATION.sub("", text))
    if match is None or match.lastgroup is None:
        return 1, ""
    return 1 if match.lastgroup == "plus" else -1, match[match.lastgroup]


def decimal_mark_in(text: str) -> str | None:
    """The file's decimal mark, if this amount can be read with only one."""
    _, digits = _unsigned(text)
    marks = [mark for mark, number in _NUMBERS.items() if number.fullmatch(digits)]
    return marks[0] if len(marks) == 1 else None


def minor_units(text: str, currency: str, decimal_mark: Callable[[], str | None]) -> int:
    """`decimal_mark` is asked only about an amount such as 1,234."""
    exponent = EXPONENTS[currency]
    if scientific := _SCIENTIFIC.fullmatch(text):
        if len(scientific[2]) - int(scientific[3]) < exponent:
            raise BadCell(f"A spreadsheet may have rounded the amount {shown(text)}. Save it with all its digits.")
        return minor_units(f"{Decimal(text.replace(',', '.')):f}", currency, lambda: ".")
    sign, digits = _unsigned(text)
    if either := _EITHER.fullmatch(digits):
        mark = decimal_mark()
        if mark is None and exponent:
            raise BadCell(
                f"In the amount {digits}, '{either[1]}' could mark decimals or thousands, and no other amount "
                "tells which. Save the file without thousands separators and with '.' for decimals, between commas."
            )
        number = _NUMBERS[mark or ("." if either[1] == "," else ",")].fullmatch(digits)
    else:
        number = _NUMBERS["."].fullmatch(digits) or _NUMBERS[","].fullmatch(digits)
    if number is None:
        raise BadCell(f"'{shown(text)}' is not an amount. Write it as in -1234.50.")
    fraction = (number[2] or "").rstrip("0")
    if len(fraction) > exponent:
        raise BadCell(f"The amount {shown(text)} has more than the {exponent} decimals of {currency.upper()}.")
    amount = int("0" + number[1].replace(",", "").replace(".", "") + fraction.ljust(exponent, "0"))
    if amount > MAX_AMOUNT_MINOR:
        raise BadCell("An amount is larger than any that can be settled. Check that the columns are in place.")
    return sign * amount
