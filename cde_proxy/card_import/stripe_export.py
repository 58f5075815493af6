"""Reads Stripe's card export, in either format, as one row for each card. The values are checked later, in `rows.py`.

The CSV has a line for each card, which repeats its customer's columns and names its own as `card.number` and so on. The
JSON is `{"customers": [{"id": …, "cards": [{"id": …, "number": …}]}]}`.
"""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from msgspec import Struct

from adapters.settlement import UnreadableFile
from adapters.sheets import Layout, Sheet
from cde_proxy.card_import.json_items import json_items

ADDRESS_FIELDS = {f"address_{name}": name for name in ("city", "country", "line1", "line2", "state")}
ADDRESS_FIELDS["address_zip"] = "postal_code"

_CARD = "card."
_REQUIRED = ("id", "card.id", "card.number", "card.exp_month", "card.exp_year")
_OPTIONAL = ("name", "email", "phone", "description", "default_source", "card.name", "card.transaction_ids")
_LAYOUT = Layout(
    "Stripe's card export",
    _REQUIRED,
    _OPTIONAL + tuple(_CARD + name for name in ADDRESS_FIELDS),
    has_text=True,
    family="metadata",
)
_COLUMNS = _LAYOUT.required + _LAYOUT.optional
_CUSTOMER_COLUMNS = [(name, at) for at, name in enumerate(_COLUMNS) if not name.startswith(_CARD)]
_CARD_COLUMNS = [(name.removeprefix(_CARD), at) for at, name in enumerate(_COLUMNS) if name.startswith(_CARD)]
_METADATA_COLUMN = re.compile(r"metadata[.:_ \[]+(.+?)\]?", re.IGNORECASE)
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")


class ExportRow(Struct, frozen=True, gc=False):
    """The fields have the names that the JSON gives them. A customer with no card has a row too."""

    line: int
    chars: int  # that it took in the file, roughly
    customer: dict[str, Any]
    card: dict[str, Any] | None = None
    fault: str = ""  # why none of it can be used

    def __repr__(self) -> str:
        return "<ExportRow>"


def read_export(stream: BinaryIO) -> Iterator[ExportRow]:
    """Raises UnreadableFile for a fault that leaves the rest of the file in doubt. `stream` must be buffered."""
    head = cast(io.BufferedReader, stream).peek().removeprefix(codecs.BOM_UTF8).lstrip()
    if not head:
        raise UnreadableFile("It is empty.")
    if head.startswith(_ARCHIVES):
        raise UnreadableFile("It is an archive or a workbook. Only CSV and JSON are read.")
    return _json_rows(stream) if head.startswith((b"{", b"[")) else _csv_rows(stream)


def _csv_rows(stream: BinaryIO) -> Iterator[ExportRow]:
    sheet, keys = Sheet(stream, _LAYOUT), None
    for line, cells in sheet.rows(misfits=True):
        if not cells:
            yield ExportRow(line, 0, {}, fault="It has more cells than the header. Quote any that holds the separator.")
            continue
        customer: dict[str, Any] = {name: cells[at] for name, at in _CUSTOMER_COLUMNS}
        if sheet.family:
            keys = keys or [found[1] if (found := _METADATA_COLUMN.fullmatch(each)) else each for each in sheet.family]
            customer["metadata"] = dict(zip(keys, cells[len(_COLUMNS) :], strict=True))
        card = {name: cells[at] for name, at in _CARD_COLUMNS}
        yield ExportRow(line, sum(map(len, cells)), customer, card if any(map(str.strip, card.values())) else None)


def _json_rows(stream: BinaryIO) -> Iterator[ExportRow]:
    for line, chars, customer in json_items(stream, "customers"):
        if not isinstance(customer, dict):
            yield ExportRow(line, 0, {}, fault="A customer must be a JSON object.")
        elif not isinstance(cards := _cards_of(customer), list):
            yield ExportRow(line, 0, {}, fault="A customer's cards must be a JSON list.")
        else:
            for card in cards or [None]:
                if card is None or isinstance(card, dict):
                    yield ExportRow(line, chars // max(len(cards), 1), customer, card)
                else:
                    yield ExportRow(line, 0, {}, fault="A card must be a JSON object.")


def _cards_of(customer: dict[str, Any]) -> object:
    """An object may also have the CSV's columns as its keys, since Stripe documents one list of fields for both."""
    if (cards := customer.get("cards")) is not None:
        return cards
    columns = {name.removeprefix(_CARD): value for name, value in customer.items() if name.startswith(_CARD)}
    return [card] if (card := columns or customer.get("card")) else []
