"""Adyen's settlement details report: CSV, in major units. With its payout row, each batch sums to zero."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from adapters.adyen.objects import split_reference
from adapters.settlement import Line, LineType, Report, UnreadableFile
from adapters.sheets import BadCell, Layout, Sheet
from adapters.sheets.cells import batch_id, currency_code, our_reference, shown, their_reference, word
from adapters.vocabulary import Step

_AMOUNTS = ("Gross Debit (GC)", "Gross Credit (GC)", "Net Debit (NC)", "Net Credit (NC)")
LAYOUT = Layout(
    "Adyen's settlement details report",
    required=(
        "Batch Number",
        "Type",
        "Creation Date",
        "Psp Reference",
        "Modification Reference",
        "Merchant Reference",
        "Gross Currency",
        "Net Currency",
        *_AMOUNTS,
    ),
    optional=("Modification Merchant Reference", "TimeZone", "Merchant Account"),
    amounts=_AMOUNTS,
    time="Creation Date",
)

_TYPES = {
    word(name): line_type
    for line_type, names in {
        LineType.PAYMENT: "Settled",
        LineType.REFUND: "Refunded",
        LineType.REFUND_REVERSAL: "RefundedReversed",
        LineType.CHARGEBACK: "Chargeback SecondChargeback",
        LineType.CHARGEBACK_REVERSAL: "ChargebackReversed",
        LineType.FEE: "Fee MiscCosts PaymentCost InvoiceDeduction AuthorisationSchemeFee",
        LineType.PAYOUT: "MerchantPayout",
        LineType.CARRY: "Balancetransfer DepositCorrection ReserveAdjustment",
    }.items()
    for name in names.split()
}
_OF_NO_PAYMENT = frozenset({LineType.FEE, LineType.PAYOUT, LineType.CARRY, LineType.UNKNOWN})
# Adyen abbreviates the account's zone. One that is not here, or that means several zones, is read as UTC.
_ZONES_BY_OFFSET_MINUTES = {
    -480: "pst",
    -420: "pdt mst",
    -360: "mdt",
    -300: "est cdt",
    -240: "edt",
    -180: "brt",
    60: "cet bst west",
    120: "cest eet",
    180: "eest",
    480: "sgt hkt awst",
    540: "jst kst",
    600: "aest",
    660: "aedt",
    720: "nzst",
    780: "nzdt",
}
_OFFSETS_MS = {zone: minutes * 60_000 for minutes, zones in _ZONES_BY_OFFSET_MINUTES.items() for zone in zones.split()}
_TRANSFER = re.compile(r"TX[0-9A-Z]+XT", re.IGNORECASE)


def read_settlement(file: BinaryIO) -> Report:
    return Report(_lines(Sheet(file, LAYOUT)), must_balance=True)


def _psp_reference(text: str, ours: str) -> str:
    """An older one is sixteen digits, and may pass for a card number. Our own reference then has to do."""
    reference = their_reference(text)
    return "" if ours and reference != text else reference


def _lines(sheet: Sheet) -> Iterator[Line]:
    accounts: set[str] = set()

    def read_row(number: int, *cells: str) -> Line:
        batch, name, time, psp, change, attempt, gross_code, code, *amounts, operation, zone, account = cells
        batch, currency, kind = batch_id(batch), currency_code(code), _TYPES.get(word(name)) or LineType.UNKNOWN
        accounts.add(account.lower())
        if len(accounts) > 1:
            raise BadCell("A second merchant account starts here. Export a file for each, as a provider of its own.")
        at_ms = sheet.time_ms(time) - _OFFSETS_MS.get(word(zone), 0)
        gross_debit, gross_credit, net_debit, net_credit = amounts
        net = sheet.amount(net_credit, currency) - sheet.amount(net_debit, currency)
        if kind not in _OF_NO_PAYMENT and currency_code(gross_code) != currency:
            kind, name = LineType.UNKNOWN, f"{name}, converted from {gross_code.upper()}"
        if kind is LineType.PAYOUT:
            transfer = _TRANSFER.search(change)
            ref = shown(transfer[0].upper() if transfer else change)
            return Line(number, batch, kind, ref, "", currency, net, 0, net, at_ms)
        if kind in _OF_NO_PAYMENT:
            gross, ref = 0 if kind is LineType.FEE else net, their_reference(psp)
            return Line(number, batch, kind, ref, "", currency, gross, gross - net, net, at_ms, label=shown(name))
        if not gross_credit and not gross_debit:
            raise BadCell("The gross amount is missing.")
        gross = sheet.amount(gross_credit, currency) - sheet.amount(gross_debit, currency)
        # A modification made in Adyen's own console has no step in its reference, and is no operation of ours.
        modification, step = split_reference(operation)
        if kind is LineType.PAYMENT:
            ours = our_reference(modification if step == Step.CAPTURE else attempt)
            return Line(number, batch, kind, _psp_reference(psp, ours), ours, currency, gross, gross - net, net, at_ms)
        if kind in (LineType.REFUND, LineType.REFUND_REVERSAL):
            ours = our_reference(modification) if step == Step.REFUND else ""
        else:
            ours = our_reference(attempt)
        ref, of = _psp_reference(change, ours), _psp_reference(psp, ours)
        return Line(number, batch, kind, ref, ours, currency, gross, gross - net, net, at_ms, of)

    yield from sheet.read(read_row)
    if not accounts:
        raise UnreadableFile("The file has a header and nothing else, so it was cut short. Download it again.")
