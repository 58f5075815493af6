"""The simulated providers' settlement file: CSV, in major units.

Each batch has an `opening` and a `closing` row, whose times are the window that it covers. All the openings come
first and all the closings last, so a file that is cut short anywhere lacks a closing.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

from adapters.settlement import BatchNote, Line, LineType, Report, UnreadableFile, Window
from adapters.sheets import BadCell, Layout, Sheet
from adapters.sheets.cells import batch_id, currency_code, our_reference, shown, their_reference, word
from gateway.core.clock import iso
from gateway.core.money import format_money

LAYOUT = Layout(
    "a sandbox settlement file",
    required=("batch", "type", "time", "provider_ref", "currency", "amount", "fee"),
    optional=("reference", "payment_ref"),
    amounts=("amount", "fee"),
    time="time",
)
HEADER = ",".join(LAYOUT.required + LAYOUT.optional) + "\n"

_TYPES: Mapping[str, LineType] = {word(each): each for each in LineType if each is not LineType.UNKNOWN}


def read_settlement(file: BinaryIO) -> Report:
    return Report(_entries(Sheet(file, LAYOUT)))


def _entries(sheet: Sheet) -> Iterator[Line | BatchNote]:
    edges: dict[str, dict[str, int]] = {}

    def read_row(
        number: int, batch: str, kind: str, time: str, ref: str, code: str, amount: str, fee: str, ours: str, of: str
    ) -> Line | BatchNote:
        batch, name, at_ms = batch_id(batch), word(kind), sheet.time_ms(time)
        if (times := edges.get(batch)) is None:
            times = edges[batch] = {}
        if name in ("opening", "closing"):
            times[name] = at_ms
            return BatchNote(batch)
        if not amount:
            raise BadCell("The amount is missing.")
        currency = currency_code(code)
        gross, cost = sheet.amount(amount, currency), sheet.amount(fee, currency)
        line_type, label = _TYPES.get(name), ""
        if line_type is None:
            line_type, label = LineType.UNKNOWN, shown(kind)
        elif name == "fee":
            gross, cost = 0, cost - gross
        ref, ours, of = their_reference(ref), our_reference(ours), their_reference(of)
        return Line(number, batch, line_type, ref, ours, currency, gross, cost, gross - cost, at_ms, of, label)

    yield from sheet.read(read_row)
    if not edges:
        raise UnreadableFile("The file has a header and nothing else, so it was cut short. Fetch it again.")
    for batch, times in edges.items():
        for edge in ("closing", "opening"):
            if edge not in times:
                raise UnreadableFile(f"Batch {batch} has no {edge} row, so the file is not whole. Fetch it again.")
        yield BatchNote(batch, covers=Window(times["opening"], times["closing"]))


def write_settlement(windows: Mapping[str, Window], lines: Iterable[Line]) -> Iterator[str]:
    """The text of a file, a row at a time. `windows` has each batch."""
    row = io.StringIO()
    writer = csv.writer(row, lineterminator="\n")

    def text(*cells: str) -> str:
        row.seek(0)
        row.truncate()
        writer.writerow(cells + ("",) * (len(LAYOUT.required + LAYOUT.optional) - len(cells)))
        return row.getvalue()

    yield HEADER
    for batch, window in windows.items():
        yield text(batch, "opening", iso(window.from_ms))
    for line in lines:
        amount, fee = (format_money(each, line.currency).split()[0] for each in (line.gross, line.cost))
        money = line.currency.upper(), amount, fee
        yield text(line.batch, line.type, iso(line.at_ms), line.provider_ref, *money, line.reference, line.payment_ref)
    for batch, window in windows.items():
        yield text(batch, "closing", iso(window.through_ms))
