"""Razorpay's combined settlement report: JSON in paise, a page at a time. A file is the pages, one after another.

A settlement is a batch. A line's number counts items, since JSON's own lines mean nothing.
"""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from adapters.razorpay.objects import PAGE_ITEMS, UNITS
from adapters.razorpay.report_pages import ReportItem, read_page
from adapters.settlement import BatchNote, Line, LineType, Report, UnreadableFile
from adapters.sheets import BadCell
from adapters.sheets.cells import batch_id, currency_code, our_reference, shown, their_reference, word

MAX_PAGE_BYTES = 32 << 20  # a full page is under 1 MB
READ_BYTES = 1 << 20

# This cannot occur inside a JSON value, where no letter follows the quotation mark that ends a string.
_BETWEEN_PAGES = re.compile(rb'\}(?=\s*\{\s*"[a-z])')


def read_settlement(file: BinaryIO) -> Report:
    return Report(_entries(file))


def _bodies(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    rest = file.read(READ_BYTES).removeprefix(codecs.BOM_UTF8)
    while True:
        start = 0
        for boundary in _BETWEEN_PAGES.finditer(rest):
            yield rest[start : boundary.end()]
            start = boundary.end()
        rest = rest[start:]
        if len(rest) > MAX_PAGE_BYTES:
            raise UnreadableFile(f"A page is over {MAX_PAGE_BYTES >> 20} MB. Keep the pages as Razorpay sends them.")
        if not (more := file.read(max(READ_BYTES, len(rest)))):
            yield rest
            return
        rest += more


def _entries(file: BinaryIO) -> Iterator[Line | BatchNote]:
    number, full, named = 0, False, set[str]()
    for page_number, body in enumerate(_bodies(file), 1):
        items = read_page(body, f"Page {page_number}").items
        full = len(items) == PAGE_ITEMS
        for item in items:
            number += 1
            if not item.settled and not item.settlement_id:  # on hold: a later settlement will have it
                continue
            try:
                line = _line(number, item)
            except BadCell as cause:
                raise UnreadableFile(f"Item {number}, on page {page_number}: {cause}") from None
            if item.settlement_utr and line.batch not in named:
                named.add(line.batch)
                yield BatchNote(line.batch, shown(item.settlement_utr))
            yield line
    if full:
        raise UnreadableFile("The last page is full, so more may follow. Add the next page, even if it is empty.")


def _line(number: int, item: ReportItem) -> Line:
    batch, currency = batch_id(item.settlement_id or ""), currency_code(item.currency)
    if currency not in UNITS.currencies:
        raise BadCell(f"It is in {currency.upper()}, and the adapter takes only INR.")
    name, net, at_ms = word(item.type), item.credit - item.debit, item.created_at * 1_000
    ref, fee = their_reference(item.entity_id), item.fee or 0
    if name == "payment" and not item.debit:
        kind, gross, ours, of = LineType.PAYMENT, item.amount, item.order_receipt, None
    elif name == "refund":  # its `order_receipt` is the payment's
        kind = LineType.REFUND_REVERSAL if net > 0 else LineType.REFUND
        gross, ours, of = item.amount if net > 0 else -item.amount, None, item.payment_id
    elif item.dispute_id and name in ("adjustment", "dispute"):
        kind, ref = LineType.CHARGEBACK_REVERSAL if net > 0 else LineType.CHARGEBACK, their_reference(item.dispute_id)
        gross, ours, of = item.amount if net > 0 else -item.amount, item.order_receipt, item.payment_id
    else:
        of = their_reference(item.payment_id or "")
        return Line(number, batch, LineType.UNKNOWN, ref, "", currency, net, 0, net, at_ms, of, shown(item.type))
    # The fee may or may not include the tax, and an account that is billed monthly has neither deducted.
    if abs(gross - net) not in (0, fee, fee + (item.tax or 0)):
        raise BadCell("Its amount and fee do not come to its credit or debit. Fetch the report again.")
    ours, of = our_reference(ours or ""), their_reference(of or "")
    return Line(number, batch, kind, ref, ours, currency, gross, gross - net, net, at_ms, of)
