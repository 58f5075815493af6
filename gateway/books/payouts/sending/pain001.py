"""Writes a pain.001 file (ISO 20022's customer credit transfer initiation), with one payment group in one currency."""

import re
from collections.abc import Sequence

from anyascii import anyascii
from lxml import etree
from msgspec import Struct

from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts.bank_account import BankAccount
from gateway.core.clock import iso
from gateway.core.money import decimal_text

MAX_NAME_CHARS = 70  # SEPA's and SWIFT's limit, which is half the schema's
MAX_REMITTANCE_CHARS = 140  # the schema's. A name can grow severalfold in Latin letters

_OLD_FORMAT = "pain.001.001.03"
_KEY = re.compile(rb"<EndToEndId>([0-9A-Za-z]+)</EndToEndId>")
_UNSAFE = re.compile(r"[^A-Za-z0-9/?:().,'+ -]")  # outside the characters that every bank takes


class Transfer(Struct, frozen=True, gc=False):
    key: str  # the end-to-end id
    subject: str  # the payout or the sweep
    amount: int
    currency: str
    to: BankAccount
    remittance: str


def render(file_format: str, message_id: str, now_ms: int, debtor: BankAccount, transfers: Sequence[Transfer]) -> bytes:
    [currency] = {each.currency for each in transfers}
    namespace, is_old = f"urn:iso:std:iso:20022:tech:xsd:{file_format}", file_format == _OLD_FORMAT

    def add(parent: etree._Element, path: str, text: str | None = None) -> etree._Element:
        for name in path.split("/"):
            parent = etree.SubElement(parent, f"{{{namespace}}}{name}")
        parent.text = text
        return parent

    def add_totals(parent: etree._Element) -> None:
        add(parent, "NbOfTxs", str(len(transfers)))
        add(parent, "CtrlSum", decimal_text(sum(each.amount for each in transfers), currency))

    def add_account(parent: etree._Element, role: str, account: BankAccount) -> etree._Element:
        add(parent, f"{role}/Nm", _to_bank_charset(account.holder)[:MAX_NAME_CHARS].strip())
        element = add(parent, f"{role}Acct")
        add(element, "Id/IBAN" if account.is_iban else "Id/Othr/Id", account.number)
        return element

    def add_bank(parent: etree._Element, role: str, account: BankAccount) -> None:
        bank = add(parent, f"{role}Agt/FinInstnId")
        if account.bic:
            add(bank, "BIC" if is_old else "BICFI", account.bic)
        if account.clearing:
            system, _, member = account.clearing.partition(":")
            add(clearing := add(bank, "ClrSysMmbId"), "ClrSysId/Cd", system)
            add(clearing, "MmbId", member)
        if not len(bank):
            add(bank, "Othr/Id", "NOTPROVIDED")

    document = etree.Element(f"{{{namespace}}}Document", nsmap={None: namespace})
    message = add(document, "CstmrCdtTrfInitn")
    add(header := add(message, "GrpHdr"), "MsgId", message_id)
    add(header, "CreDtTm", iso(now_ms))
    add_totals(header)
    add(header, "InitgPty/Nm", _to_bank_charset(debtor.holder)[:MAX_NAME_CHARS].strip())
    add(group := add(message, "PmtInf"), "PmtInfId", message_id)
    add(group, "PmtMtd", "TRF")
    add(group, "BtchBookg", "false")  # so that the statement has a line for each
    add_totals(group)
    add(group, "ReqdExctnDt" if is_old else "ReqdExctnDt/Dt", day_of(now_ms).isoformat())
    add(add_account(group, "Dbtr", debtor), "Ccy", currency.upper())
    add_bank(group, "Dbtr", debtor)
    add(group, "ChrgBr", "SLEV")
    for each in transfers:
        add(ids := add(item := add(group, "CdtTrfTxInf"), "PmtId"), "InstrId", each.key)
        add(ids, "EndToEndId", each.key)
        add(item, "Amt/InstdAmt", decimal_text(each.amount, currency)).set("Ccy", currency.upper())
        if each.to.bic or each.to.clearing:
            add_bank(item, "Cdtr", each.to)
        add_account(item, "Cdtr", each.to)
        add(
            item, "RmtInf/Ustrd", _to_bank_charset(each.remittance)[-MAX_REMITTANCE_CHARS:].strip()
        )  # the key comes last
    return etree.tostring(document, xml_declaration=True, encoding="UTF-8", pretty_print=True)


def keys_in(body: bytes) -> list[str]:
    """The end-to-end ids in a file that `render` wrote."""
    return [each.decode() for each in _KEY.findall(body)]


def _to_bank_charset(text: str) -> str:
    return " ".join(_UNSAFE.sub(" ", anyascii(text).replace("&", "+")).split()) or "NOTPROVIDED"
