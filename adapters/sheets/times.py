"""Dates and times, as providers and spreadsheets spell them. One that names no zone is read as UTC."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Literal

from adapters.sheets.cells import BadCell, shown

Order = Literal["day first", "month first"]

_MS = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ZONELESS_EPOCH = _EPOCH.replace(tzinfo=None)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_END_MS = (datetime(2200, 1, 1, tzinfo=UTC) - _EPOCH) // _MS  # anything later is a typing mistake
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SERIAL = re.compile(r"([0-9]{5})(?:[.,]([0-9]{1,15}))?")
_SPELLED = re.compile(
    r"(?P<a>[0-9]{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>[0-9]{1,2}|[a-z]{3,9})[-/., ] ?(?P<c>[0-9]{1,4})"
    r"(?:,?[ t](?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,][0-9]+)?)?\s?(?P<half>[ap]m)?)?"
    r" ?(?:z|utc|gmt|(?P<offset>[-+][0-9]{2}:?[0-9]{2}))?"
)


def order_in(text: str) -> Order | None:
    """The file's order of day and month, if this date can be read in only one."""
    match = _SPELLED.fullmatch(text.lower())
    if match and len(match["a"]) <= 2 and match["a"].isdigit() and match["b"].isdigit():
        if int(match["a"]) > len(_MONTHS) or match["mark"] == ".":
            return "day first"
        if int(match["b"]) > len(_MONTHS):
            return "month first"
    return None


def moment_ms(text: str, order: Callable[[], Order | None]) -> int:
    """`order` is asked only about a date such as 01/02/2027."""
    try:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = _respelled(text, order)
        at_ms = (moment - (_EPOCH if moment.tzinfo else _ZONELESS_EPOCH)) // _MS
    except ValueError:
        at_ms = -1
    if not 0 <= at_ms < _END_MS:
        raise BadCell(f"'{shown(text)}' is not a date and time. Write it as in 2027-01-31 18:30:00.")
    return at_ms


def _respelled(text: str, order: Callable[[], Order | None]) -> datetime:
    if serial := _SERIAL.fullmatch(text):
        return _SPREADSHEET_EPOCH + timedelta(days=int(serial[1]), seconds=round(float(f"0.{serial[2] or 0}") * 86_400))
    match = _SPELLED.fullmatch(text.lower())
    if match is None:
        raise ValueError
    a, b, c = match["a"], match["b"], match["c"]
    if a.isdigit() and len(a) == 4:
        year, month, day = a, b, c
    elif a.isalpha():
        month, day, year = a, b, c
    elif b.isalpha() or int(a) == int(b):
        day, month, year = a, b, c
    elif known := order_in(text) or order():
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
