"""Parses one cell of a settlement file: a currency, a reference, a label, an amount or a time.

Spreadsheets respell these, so amounts may have either decimal mark and any grouping, and dates any usual order. A time
with no zone is UTC. Nothing that is returned or raised holds a card number.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from adapters.settlement import MAX_AMOUNT_MINOR
from gateway.core.money import EXPONENTS
from hotpath import mask_card_numbers

MAX_SHOWN_CHARS = 80  # of a cell, in a label or an error
MAX_REMEMBERED = 1_024  # spellings of currencies, types and batches, which repeat on every line

_is_plain = re.compile(r"[A-Za-z0-9_-]{1,255}").fullmatch  # 255 is Stripe's limit, which is the widest
_NUMBER_FORMAT = re.compile(r"^([0-9]{1,9})[.,]00?$")  # Adyen's batch 42, shown as 42.0
is_rounded = re.compile(r"[0-9](?:[.,][0-9]+)?E\+[0-9]+", re.IGNORECASE).fullmatch

_DECORATION = re.compile(r"[\s'\u2019$€£¥₹]")
_SIGNED = re.compile(r"\((?P<a>[0-9.,]+)\)|[-\u2212](?P<b>[0-9.,]+)|(?P<c>[0-9.,]+)-|\+?(?P<plus>[0-9.,]+)")
_AMBIGUOUS_AMOUNT = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_SCIENTIFIC = re.compile(r"(-?[0-9])[.,]?([0-9]{0,15})E([-+][0-9]{1,2})", re.IGNORECASE)
_NUMBERS = {
    mark: re.compile(
        rf"([0-9]{{1,18}}|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{2,3}}){{0,6}}[{group}][0-9]{{3}}|(?=[{mark}][0-9]))"
        rf"(?:[{mark}]([0-9]{{1,18}}))?"
    )
    for mark, group in (".,", ",.")
}

DateOrder = Literal["day first", "month first"]

_MS = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ZONELESS_EPOCH = _EPOCH.replace(tzinfo=None)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_END_MS = (datetime(2200, 1, 1, tzinfo=UTC) - _EPOCH) // _MS  # anything later is a typing mistake
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPREADSHEET_DATE = re.compile(r"([0-9]{5})(?:[.,]([0-9]{1,15}))?")
_WRITTEN_DATE = re.compile(
    r"(?P<a>[0-9]{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>[0-9]{1,2}|[a-z]{3,9})[-/., ] ?(?P<c>[0-9]{1,4})"
    r"(?:,?[ t](?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,][0-9]+)?)?\s?(?P<half>[ap]m)?)?"
    r" ?(?:z|utc|gmt|(?P<offset>[-+][0-9]{2}:?[0-9]{2}))?"
)


class BadCell(Exception):
    """Gives the cause and what to do. The caller adds the line's number."""


def shown(text: str) -> str:
    """A cell's text, made safe to show. It is masked before it is cut, so that no part of a card number is left."""
    masked = mask_card_numbers(text.encode(errors="replace")).decode()[:MAX_SHOWN_CHARS]
    return "".join(char if char.isprintable() else " " for char in masked)


@lru_cache(MAX_REMEMBERED)
def word(text: str) -> str:
    """Normalises a column's or a type's name, by dropping its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, text.lower()))


@lru_cache(MAX_REMEMBERED)
def currency_code(text: str) -> str:
    if text.lower() not in EXPONENTS:
        raise BadCell(f"The currency is '{shown(text)}', which is not an ISO 4217 code such as USD.")
    return text.lower()


def their_reference(text: str) -> str:
    if not text:
        return ""
    if _is_plain(text):
        return mask_card_numbers(text.encode()).decode()
    if is_rounded(text):
        raise BadCell(
            f"A spreadsheet has rounded the reference {shown(text)}, and its digits are lost. "
            "Import the file as the provider sent it."
        )
    raise BadCell(f"'{shown(text)}' is not a reference: it may have only letters, digits, - and _.")


def our_reference(text: str) -> str:
    """Another program that shares the account may put anything here, so what cannot be ours is returned as ""."""
    return text if text and _is_plain(text) and mask_card_numbers(encoded := text.encode()) == encoded else ""


@lru_cache(MAX_REMEMBERED)
def batch_id(text: str) -> str:
    if not text:
        raise BadCell("The line names no batch or payout. Remove it if it was added by hand, as a total is.")
    return their_reference(_NUMBER_FORMAT.sub(r"\1", text))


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


def parse_amount(text: str, currency: str, decimal_mark: Callable[[], str | None]) -> int:
    """`decimal_mark` is asked only about an amount such as 1,234."""
    exponent = EXPONENTS[currency]
    if scientific := _SCIENTIFIC.fullmatch(text):
        if len(scientific[2]) - int(scientific[3]) < exponent:
            raise BadCell(f"A spreadsheet may have rounded the amount {shown(text)}. Save it with all its digits.")
        return parse_amount(f"{Decimal(text.replace(',', '.')):f}", currency, lambda: ".")
    sign, digits = _unsigned(text)
    if ambiguous := _AMBIGUOUS_AMOUNT.fullmatch(digits):
        mark = decimal_mark()
        if mark is None and exponent:
            raise BadCell(
                f"In the amount {digits}, '{ambiguous[1]}' could mark decimals or thousands, and no other amount "
                "tells which. Save the file without thousands separators and with '.' for decimals, between commas."
            )
        number = _NUMBERS[mark or ("." if ambiguous[1] == "," else ",")].fullmatch(digits)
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


def date_order_in(text: str) -> DateOrder | None:
    """The file's order of day and month, if this date can be read in only one."""
    match = _WRITTEN_DATE.fullmatch(text.lower())
    if match and len(match["a"]) <= 2 and match["a"].isdigit() and match["b"].isdigit():
        if int(match["a"]) > len(_MONTHS) or match["mark"] == ".":
            return "day first"
        if int(match["b"]) > len(_MONTHS):
            return "month first"
    return None


def parse_time_ms(text: str, order: Callable[[], DateOrder | None]) -> int:
    """`order` is asked only about a date such as 01/02/2027."""
    try:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = _parse_non_iso(text, order)
        at_ms = (moment - (_EPOCH if moment.tzinfo else _ZONELESS_EPOCH)) // _MS
    except ValueError:
        at_ms = -1
    if not 0 <= at_ms < _END_MS:
        raise BadCell(f"'{shown(text)}' is not a date and time. Write it as in 2027-01-31 18:30:00.")
    return at_ms


def _parse_non_iso(text: str, order: Callable[[], DateOrder | None]) -> datetime:
    if serial := _SPREADSHEET_DATE.fullmatch(text):
        return _SPREADSHEET_EPOCH + timedelta(days=int(serial[1]), seconds=round(float(f"0.{serial[2] or 0}") * 86_400))
    match = _WRITTEN_DATE.fullmatch(text.lower())
    if match is None:
        raise ValueError
    a, b, c = match["a"], match["b"], match["c"]
    if a.isdigit() and len(a) == 4:
        year, month, day = a, b, c
    elif a.isalpha():
        month, day, year = a, b, c
    elif b.isalpha() or int(a) == int(b):
        day, month, year = a, b, c
    elif known := date_order_in(text) or order():
        day, month, year = (a, b, c) if known == "day first" else (b, a, c)
    else:
        raise BadCell(
            f"The date {shown(text)} could have its day or its month first, and no other date tells which. "
            "Save the file with dates as in 2027-01-31."
        )
    hour = int(match["hour"] or 0)
    if match["half"]:
        if hour > 12:
            raise ValueError
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    return datetime(
        _EPOCH.year + (int(year) - _EPOCH.year) % 100 if len(year) == 2 else int(year),
        int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1,
        int(day),
        hour,
        int(match["minute"] or 0),
        int(match["second"] or 0),
        tzinfo=datetime.strptime(match["offset"], "%z").tzinfo if match["offset"] else UTC,
    )
