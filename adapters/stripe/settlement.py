"""Stripe's itemized payout reconciliation report: CSV, in major units. A payout is a batch. It has no totals."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from msgspec.structs import replace

from adapters.settlement import BatchNote, Line, LineType, Report, UnreadableFile
from adapters.sheets import BadCell, Layout, Sheet
from adapters.sheets.cells import batch_id, currency_code, our_reference, shown, their_reference, word
from adapters.stripe.objects import CAPTURE_REFERENCE, REFERENCE
from gateway.core.money import format_money

MAX_PARTIAL_CAPTURES = 200_000  # in one file. They are held in memory, at about 200 bytes each
SCAN_BYTES = 1 << 20

LAYOUT = Layout(
    "Stripe's itemized payout reconciliation report",
    required=(
        "automatic_payout_id",
        "reporting_category",
        "created_utc|created",
        "source_id",
        "payment_intent_id",
        "currency",
        "gross",
        "fee",
        "net",
    ),
    optional=(
        f"payment_metadata[{REFERENCE}]",
        f"payment_metadata[{CAPTURE_REFERENCE}]",
        f"refund_metadata[{REFERENCE}]",
        "trace_id",
    ),
    amounts=("gross", "fee", "net"),
    time="created_utc|created",
)

_UNCAPTURED = "partialcapturereversal"
_TYPES = {
    word(category): line_type
    for line_type, categories in {
        LineType.PAYMENT: "charge",
        LineType.REFUND: "refund",
        LineType.REFUND_REVERSAL: "refund_failure",
        LineType.CHARGEBACK: "dispute",
        LineType.CHARGEBACK_REVERSAL: "dispute_reversal",
        LineType.FEE: "fee network_cost tax",
        LineType.PAYOUT: "payout",
        LineType.CARRY: "risk_reserved_funds payout_minimum_balance_hold payout_minimum_balance_release",
    }.items()
    for category in categories.split()
}

Charge = tuple[str, str, str]  # batch, intent and currency


def read_settlement(file: BinaryIO) -> Report:
    return Report(_entries(file))


def _entries(file: BinaryIO) -> Iterator[Line | BatchNote]:
    """Stripe shows a partial capture as the whole authorization and a reversal of the rest. That is one payment."""
    traces: dict[str, str] = {}
    reversals = _partial_captures(file) if _mentions_partial_capture(file) else {}
    sheet = Sheet(file, LAYOUT)
    for line in sheet.read(_row_reader(sheet, traces)):
        if reversals and line.type is LineType.PAYMENT and (rest := reversals.pop(_charge(line), None)):
            yield _joined(line, rest)
        elif not _is_uncaptured(line):
            yield line
    yield from reversals.values()  # their charges are not in the same payout
    yield from (BatchNote(batch, trace) for batch, trace in traces.items())


def _is_uncaptured(line: Line) -> bool:
    return bool(line.label) and word(line.label) == _UNCAPTURED


def _joined(line: Line, other: Line) -> Line:
    return replace(line, gross=line.gross + other.gross, cost=line.cost + other.cost, net=line.net + other.net)


def _charge(line: Line) -> Charge:
    return line.batch, line.payment_ref or line.provider_ref, line.currency


def _mentions_partial_capture(file: BinaryIO) -> bool:
    file.seek(0)
    tail = b""
    while chunk := file.read(SCAN_BYTES):
        if b"partial" in (tail + chunk).lower():
            return True
        tail = chunk[-len(b"partial") :]
    return False


def _partial_captures(file: BinaryIO) -> dict[Charge, Line]:
    reversals: dict[Charge, Line] = {}
    sheet = Sheet(file, LAYOUT)
    read_row = _row_reader(sheet, {})
    for line in sheet.read(lambda number, *cells: read_row(number, *cells) if word(cells[1]) == _UNCAPTURED else None):
        if line:
            if len(reversals) == MAX_PARTIAL_CAPTURES:
                cause = f"The file has more than {MAX_PARTIAL_CAPTURES:,} partial captures. Export fewer payouts."
                raise UnreadableFile(cause, line.number)
            past = reversals.get(_charge(line))
            reversals[_charge(line)] = _joined(past, line) if past else line
    return reversals


def _row_reader(sheet: Sheet, traces: dict[str, str]) -> Callable[..., Line]:
    def read_row(number: int, *cells: str) -> Line:
        payout, category, time, source, intent, code, gross_text, fee, net_text, attempt, capture, refund, trace = cells
        batch, currency = batch_id(payout), currency_code(code)
        if not gross_text or not net_text:
            raise BadCell("The gross or the net is missing.")
        gross, net = sheet.amount(gross_text, currency), sheet.amount(net_text, currency)
        if abs(sheet.amount(fee, currency)) != abs(gross - net):  # Stripe's reports differ on the fee's sign
            between = format_money(gross - net, currency)
            raise BadCell(f"The gross and the net differ by {between}, which is not the fee. Download the file again.")
        if trace and batch not in traces:
            traces[batch] = shown(trace)
        kind, at_ms, intent = (
            _TYPES.get(word(category)) or LineType.UNKNOWN,
            sheet.time_ms(time),
            their_reference(intent),
        )
        if kind is LineType.PAYMENT:
            ref, ours = intent or their_reference(source), our_reference(capture or attempt)
            return Line(number, batch, kind, ref, ours, currency, gross, gross - net, net, at_ms)
        ours, label = "", ""
        if kind in (LineType.REFUND, LineType.REFUND_REVERSAL):
            ours = our_reference(refund)
        elif kind in (LineType.CHARGEBACK, LineType.CHARGEBACK_REVERSAL):
            ours = our_reference(attempt)
        elif kind is not LineType.PAYOUT:
            gross, label = 0 if kind is LineType.FEE else gross, shown(category)
        ref = their_reference(source)
        return Line(number, batch, kind, ref, ours, currency, gross, gross - net, net, at_ms, intent, label)

    return read_row
