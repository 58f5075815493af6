"""Reads camt.053 statements, in versions 02 to 08."""

from datetime import date, datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from gateway.books.bank.formats.iso20022 import XmlFields, elements, name_of
from gateway.books.bank.formats.model import (
    BookedLine,
    Statement,
    StatementEntry,
    UnreadableBankFile,
    balance_cutoff,
    clean_text,
    normalize_account,
    parse_amount,
    require_balanced,
)

MAX_SEQUENCE_DIGITS = 18

_SIGNS = {"CRDT": 1, "DBIT": -1}
_NOT_BOOKED = {"PDNG", "INFO", "FUTR"}
_ISO_CODE = ("BkTxCd/Domn/Cd", "BkTxCd/Domn/Fmly/Cd", "BkTxCd/Domn/Fmly/SubFmlyCd")
_RETURN_CODES = ("/RRTN", "/ARET", "/RPCR")
_TEXTS = ("RmtInf/Ustrd", "RmtInf/Strd/CdtrRefInf/Ref", "RmtInf/Strd/AddtlRmtInf", "AddtlTxInf")
_DETAILS = "NtryDtls/TxDtls"


class _Balance(Struct, frozen=True):
    kind: str
    amount: int
    currency: str
    moment: date | datetime
    interim: bool


class _BookedEntry(Struct, frozen=True, gc=False):
    entry: StatementEntry
    currency: str
    where: str


def read_camt(content: bytes) -> list[Statement]:
    statements: list[Statement] = []
    booked: list[_BookedEntry] = []
    pending, page = 0, ""
    for element in elements(content, "GrpHdr", "Ntry", "Stmt"):
        if name_of(element) == "GrpHdr":
            page = XmlFields(element).text("MsgPgntn/PgNb")
        elif name_of(element) == "Stmt":
            statements.append(_statement(XmlFields(element, "Bal", "Ntry"), booked, pending, page))
            booked, pending = [], 0
        elif entry := _entry(XmlFields(element, _DETAILS)):
            booked.append(entry)
        else:
            pending += 1
        element.clear()
    if not statements or booked:
        raise UnreadableBankFile("It has no Stmt, or has entries outside one.")
    return statements


def _statement(fields: XmlFields, booked: list[_BookedEntry], pending: int, page: str) -> Statement:
    name, page = clean_text(fields.require("Id")), fields.text("StmtPgntn/PgNb") or page
    where = f"{fields.where}, statement {name}"
    balances = [found for each in fields.parts["Bal"] if (found := _balance(XmlFields(each)))]
    # A statement in pages has interim balances where one page meets the next.
    interim = [each for each in balances if each.kind == "ITBD"]
    opening = (
        _only_balance(balances, "OPBD", where)
        or _only_balance(balances, "PRCD", where)
        or (interim.pop(0) if interim else None)
    )
    closing = _only_balance(balances, "CLBD", where) or (interim[-1] if interim else None)
    if opening is None or closing is None:
        raise UnreadableBankFile(f"{where}: it needs an opening (OPBD or PRCD) and a closing (CLBD) booked balance.")
    currency = fields.text("Acct/Ccy").lower() or opening.currency
    parts = [(opening.currency, f"{where}: the opening balance"), (closing.currency, f"{where}: the closing balance")]
    for other, what in (*parts, *((each.currency, f"{each.where}: the entry") for each in booked)):
        if other != currency:
            raise UnreadableBankFile(
                f"{what} is in {other.upper()}, and the account is in {clean_text(currency).upper()}. "
                "Get the file again from the bank."
            )
    until_ms, through = balance_cutoff(closing.moment)
    sequence = fields.text("ElctrncSeqNb", "LglSeqNb")
    statement = Statement(
        format="camt.053",
        account=normalize_account(fields.require("Acct/Id/IBAN", "Acct/Id/Othr/Id")),
        currency=currency,
        name=name if page.lstrip("0") in ("", "1") else f"{name} page {clean_text(page)}",
        sequence=int(sequence) if sequence.isdecimal() and len(sequence) <= MAX_SEQUENCE_DIGITS else None,
        opening=opening.amount,
        closing=closing.amount,
        until_ms=until_ms,
        through=_day(closing.moment) - timedelta(1) if closing.interim else through,
        entries=tuple(
            each.entry if each.entry.day != date.min else replace(each.entry, day=_day(closing.moment))
            for each in booked
        ),
        pending=pending,
    )
    return require_balanced(statement, where)


def _balance(fields: XmlFields) -> _Balance | None:
    if (kind := fields.text("Tp/CdOrPrtry/Cd")) not in ("OPBD", "PRCD", "CLBD", "ITBD"):
        return None
    if (moment := fields.moment("Dt")) is None:
        raise UnreadableBankFile(f"{fields.where}: the balance has no date.")
    interim = kind == "ITBD" or fields.text("Tp/SubTp/Cd") == "INTM"
    return _Balance(kind, _sign(fields) * _amount(fields, "Amt"), fields.currency("Amt"), moment, interim)


def _only_balance(balances: list[_Balance], kind: str, where: str) -> _Balance | None:
    if len(found := {each for each in balances if each.kind == kind}) > 1:
        raise UnreadableBankFile(f"{where}: it has {len(found)} different {kind} balances.")
    return next(iter(found), None)


def _entry(fields: XmlFields) -> _BookedEntry | None:
    status = fields.require("Sts", "Sts/Cd")
    if status in _NOT_BOOKED:
        return None
    if status != "BOOK":
        raise UnreadableBankFile(
            f"{fields.where}: the status {clean_text(status)!r} is none of BOOK, PDNG, INFO and FUTR."
        )
    # The mark gives the direction in which money moved, for a reversal too.
    sign, currency = _sign(fields), fields.currency("Amt")
    code = _code(fields)
    whole = BookedLine(
        sign * _amount(fields, "Amt"),
        group=clean_text(fields.text("NtryDtls/Btch/PmtInfId", "NtryDtls/Btch/MsgId")),
        text=clean_text(fields.text("AddtlNtryInf")),
        code=code,
        reverses=fields.text("RvslInd") in ("true", "1") or code.endswith(_RETURN_CODES),
    )
    details = [XmlFields(each) for each in fields.parts[_DETAILS]]
    day = fields.moment("BookgDt") or fields.moment("ValDt") or date.min
    reference = clean_text(fields.text("AcctSvcrRef"))
    return _BookedEntry(
        StatementEntry(_day(day), whole.amount, reference, _lines(whole, details, currency)), currency, fields.where
    )


def _lines(whole: BookedLine, details: list[XmlFields], currency: str) -> tuple[BookedLine, ...]:
    if len(details) == 1:
        return (_line(whole, details[0], whole.amount),)
    lines = []
    for each in details:
        path = next((path for path in ("Amt", "AmtDtls/TxAmt/Amt") if each.currency(path) == currency), None)
        if path is None:  # so the entry cannot be split between its payments
            return (whole,)
        sign = _sign(each) if each.text("CdtDbtInd") else -1 if whole.amount < 0 else 1
        lines.append(_line(replace(whole, group=""), each, sign * _amount(each, path)))
    if not lines:
        return (whole,)
    if rest := whole.amount - sum(each.amount for each in lines):
        lines.append(BookedLine(rest, text="The part of a batched entry that its details leave out"))
    return tuple(lines)


def _line(whole: BookedLine, detail: XmlFields, amount: int) -> BookedLine:
    end_to_end, code = detail.text("Refs/EndToEndId"), _code(detail) or whole.code
    return_code = detail.text("RtrInf/Rsn/Cd", "RtrInf/Rsn/Prtry")
    reverses = whole.reverses or bool(return_code) or code.endswith(_RETURN_CODES)
    # A return keeps the parties of the payment that it reverses.
    side = "Dbtr" if (amount > 0) != reverses else "Cdtr"
    return BookedLine(
        amount,
        end_to_end="" if end_to_end == "NOTPROVIDED" else clean_text(end_to_end),
        group=clean_text(detail.text("Refs/PmtInfId", "Refs/MsgId")) or whole.group,
        text=clean_text(" ".join(detail.texts("RtrInf/AddtlInf") or [*detail.texts(*_TEXTS), whole.text])),
        party=clean_text(detail.text(f"RltdPties/{side}/Nm", f"RltdPties/{side}/Pty/Nm")),
        code=code,
        reverses=reverses,
        return_code=clean_text(return_code),
    )


def _code(fields: XmlFields) -> str:
    return clean_text("/".join(fields.texts(*_ISO_CODE)) or fields.text("BkTxCd/Prtry/Cd"))


def _sign(fields: XmlFields) -> int:
    if (mark := fields.require("CdtDbtInd")) not in _SIGNS:
        raise UnreadableBankFile(f"{fields.where}: {clean_text(mark)!r} is neither CRDT nor DBIT.")
    return _SIGNS[mark]


def _amount(fields: XmlFields, path: str) -> int:
    return parse_amount(fields.require(path), fields.currency(path), fields.where)


def _day(moment: date | datetime) -> date:
    return moment.date() if isinstance(moment, datetime) else moment
