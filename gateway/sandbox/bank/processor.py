"""Executes the payment instructions in the outbox, and writes statements. An instruction sent twice is paid twice."""

import os
from decimal import Decimal, InvalidOperation
from pathlib import Path

from lxml import etree
from msgspec import Struct
from msgspec.structs import replace

from gateway.core.errors import Refusal
from gateway.core.money import EXPONENTS
from gateway.core.settings import Bank, Folder, Settings, required
from gateway.sandbox.bank.accounts import REJECTING, RETURNING
from gateway.sandbox.bank.file_writer import Element, RejectedTransfer, statement_xml, status_xml
from gateway.sandbox.bank.store import CREDIT_TRANSFER, DEBIT_TRANSFER, BankStore, Booking, bank_folder, open_bank_store


class StatementSummary(Struct, frozen=True):
    file: str
    entries: int
    paid: int  # instructions
    rejected: int
    reports: list[str]  # the pain.002 files that say so
    unreadable: list[str]  # files in the outbox that were no instruction


class _Transfer(Struct, frozen=True):
    group: str
    payee: str
    debit: Booking


def write_statement(settings: Settings, out: Path, now_ms: int, *, from_opening: bool = False) -> StatementSummary:
    """For every account, from the last statement to now. If the file cannot be written, the bank has done nothing."""
    bank, received = required(settings.bank, "bank"), bank_folder(settings) / "received"
    paid, rejected, reports, unreadable = 0, 0, {}, []
    with open_bank_store(settings) as store:
        _collect(bank, received)
        for path in sorted(received.iterdir()):
            if not store.mark_file_read(path.name):
                continue
            try:
                message, transfers = _read(path, now_ms)
            except (etree.XMLSyntaxError, InvalidOperation, KeyError, ValueError):
                unreadable.append(str(path))
                continue
            rejections = [rejection for each in transfers if (rejection := _execute(store, bank, each))]
            paid, rejected = paid + len(transfers) - len(rejections), rejected + len(rejections)
            if rejections:
                name, whole = f"STATUS-{path.stem[-8:]}", len(rejections) == len(transfers)
                report = status_xml(name, message, rejections, whole=whole, now_ms=now_ms)
                folder = Path(bank.inbox.path) if isinstance(bank.inbox, Folder) else out.parent
                reports[folder / f"{name}.xml"] = report
        period = store.close_period(now_ms, from_opening=from_opening)
        accounts = [(number, currency) for currency, number in bank.client_accounts.items()]
        for path, content in ({out: statement_xml(period, accounts, bank.name)} | reports).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return StatementSummary(str(out), len(period.bookings), paid, rejected, [*map(str, reports)], unreadable)


def _collect(bank: Bank, received: Path) -> None:
    """Each arrival gets a name of its own, so a file that comes again is another file."""
    if not isinstance(bank.outbox, Folder):
        raise Refusal(
            None, "The simulated bank reads its instructions from a folder, and the [bank] outbox is not one."
        )
    received.mkdir(exist_ok=True)
    for path in sorted(Path(bank.outbox.path).glob("[!.]*")):
        if path.is_file():
            path.rename(received / f"{path.stem}.{os.urandom(4).hex()}.xml")


def _read(path: Path, now_ms: int) -> tuple[str, list[_Transfer]]:
    def text(element: Element, *paths: str) -> str:
        found = (element.findtext("/".join(f"{{*}}{name}" for name in each.split("/"))) for each in paths)
        return next(filter(None, found), "")

    document = etree.fromstring(path.read_bytes(), etree.XMLParser(resolve_entities=False, no_network=True))
    transfers = []
    for group in document.iterfind("{*}CstmrCdtTrfInitn/{*}PmtInf"):
        payer = text(group, "DbtrAcct/Id/IBAN", "DbtrAcct/Id/Othr/Id")
        for each in group.iterfind("{*}CdtTrfTxInf"):
            [instructed] = each.iterfind("{*}Amt/{*}InstdAmt")
            currency = instructed.get("Ccy", "").lower()
            amount = Decimal(instructed.text or "").scaleb(EXPONENTS[currency])
            if amount <= 0 or amount % 1:
                raise ValueError("not an amount in that currency")
            words = (text(each, name) for name in ("PmtId/EndToEndId", "RmtInf/Ustrd", "Cdtr/Nm"))
            debit = Booking(payer, currency, -int(amount), now_ms, DEBIT_TRANSFER, *words)
            payee = text(each, "CdtrAcct/Id/IBAN", "CdtrAcct/Id/Othr/Id")
            transfers.append(_Transfer(text(group, "PmtInfId"), payee, debit))
    if not transfers:
        raise ValueError("no transfers")
    return text(document, "CstmrCdtTrfInitn/GrpHdr/MsgId"), transfers


def _execute(store: BankStore, bank: Bank, transfer: _Transfer) -> RejectedTransfer | None:
    debit = transfer.debit
    if bank.client_accounts.get(debit.currency) != debit.account:
        return RejectedTransfer(
            transfer.group, debit.end_to_end, "AC02", "The payer has no such account in that currency"
        )
    if transfer.payee in REJECTING:
        return RejectedTransfer(transfer.group, debit.end_to_end, *REJECTING[transfer.payee])
    store.book(debit)
    credit = replace(debit, amount=-debit.amount)
    if transfer.payee in RETURNING:
        code, reason = RETURNING[transfer.payee]
        store.book(replace(credit, code="PMNT/ICDT/RRTN", text=reason, return_code=code), statements_later=1)
    elif transfer.payee == bank.operating_account:
        store.book(replace(credit, account=transfer.payee, code=CREDIT_TRANSFER, party=bank.name))
    return None
