"""Writes the simulated bank's camt.053 statements and pain.002 status reports."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from lxml import etree
from msgspec import Struct
from stdnum import iban

from gateway.core.clock import iso
from gateway.core.money import decimal_text
from gateway.sandbox.bank.store import Booking, StatementPeriod

MAX_TEXT_CHARS = 140  # the schema's, for a name and for one line of remittance text

Element = etree._Element
Account = tuple[str, str]  # its number and currency


class RejectedTransfer(Struct, frozen=True):
    group: str
    end_to_end: str
    code: str
    reason: str


def statement_xml(period: StatementPeriod, accounts: Iterable[Account], holder: str) -> bytes:
    openings: Counter[Account] = Counter()
    for each in period.earlier:
        openings[each.account, each.currency] += each.amount
    entries: defaultdict[Account, dict[int, Booking]] = defaultdict(dict)
    for number, each in period.bookings.items():
        entries[each.account, each.currency][number] = each
    message = _message("camt.053.001.02", "BkToCstmrStmt", f"STMT-{period.number}", period.until_ms)
    # Those that a reader is likely to want come first.
    for account in sorted(
        {*accounts, *openings, *entries}, key=lambda key: (key not in entries, not openings[key], key[1] != "usd", key)
    ):
        _statement(_add(message, "Stmt"), period, account, holder, openings[account], entries.get(account, {}))
    return _bytes(message)


def status_xml(
    name: str, original_message: str, rejections: Sequence[RejectedTransfer], *, whole: bool, now_ms: int
) -> bytes:
    message = _message("pain.002.001.03", "CstmrPmtStsRpt", name, now_ms)
    status = "RJCT" if whole else "PART"
    _add(message, "OrgnlGrpInfAndSts", OrgnlMsgId=original_message, OrgnlMsgNmId="pain.001", GrpSts=status)
    for group_id in dict.fromkeys(each.group for each in rejections):
        group = _add(message, "OrgnlPmtInfAndSts", OrgnlPmtInfId=group_id)
        for each in rejections:
            if each.group == group_id:
                why = _add(_add(group, "TxInfAndSts", OrgnlEndToEndId=each.end_to_end, TxSts="RJCT"), "StsRsnInf")
                _add(why, "Rsn", Cd=each.code)
                _add(why, "", AddtlInf=each.reason)
    return _bytes(message)


def _statement(
    parent: Element, period: StatementPeriod, account: Account, holder: str, opening: int, bookings: dict[int, Booking]
) -> None:
    number, currency = account
    since, until = iso(period.since_ms), iso(period.until_ms)
    _add(parent, "", Id=f"{currency.upper()}-{period.number}", ElctrncSeqNb=str(period.number), CreDtTm=until)
    _add(parent, "FrToDt", FrDtTm=since, ToDtTm=until)
    described = _add(parent, "Acct")
    if iban.is_valid(number, check_country=False):
        _add(described, "Id", IBAN=number)
    else:
        _add(described, "Id/Othr", Id=number)
    _add(_add(described, "", Ccy=currency.upper()), "Ownr", Nm=holder)
    closing = opening + sum(each.amount for each in bookings.values())
    for kind, amount, moment in (("OPBD", opening, since), ("CLBD", closing, until)):
        _add(balance := _add(parent, "Bal"), "Tp/CdOrPrtry", Cd=kind)
        _amount(balance, amount, currency)
        _add(balance, "Dt", DtTm=moment)
    for key, booking in bookings.items():
        _entry(_add(parent, "Ntry"), key, booking)


def _entry(entry: Element, number: int, booking: Booking) -> None:
    _amount(entry, booking.amount, booking.currency)
    _add(entry, "", Sts="BOOK")
    for name in ("BookgDt", "ValDt"):
        _add(entry, name, Dt=iso(booking.at_ms)[:10])
    domain, family, subfamily = booking.code.split("/")
    _add(entry, "", AcctSvcrRef=f"SAND-{number}")
    _add(_add(entry, "BkTxCd/Domn", Cd=domain), "Fmly", Cd=family, SubFmlyCd=subfamily)
    details = _add(entry, "NtryDtls/TxDtls")
    _add(details, "Refs", EndToEndId=booking.end_to_end or "NOTPROVIDED")
    if booking.party:
        side = "Dbtr" if booking.amount > 0 and not booking.return_code else "Cdtr"
        _add(details, f"RltdPties/{side}", Nm=booking.party[:MAX_TEXT_CHARS])
    if booking.return_code:
        _add(returned := _add(details, "RtrInf"), "Rsn", Cd=booking.return_code)
        _add(returned, "", AddtlInf=booking.text)
    elif booking.text:
        _add(details, "RmtInf", Ustrd=booking.text[:MAX_TEXT_CHARS])


def _amount(parent: Element, amount: int, currency: str) -> None:
    _add(parent, "", Amt=decimal_text(abs(amount), currency))[-1].set("Ccy", currency.upper())
    _add(parent, "", CdtDbtInd="DBIT" if amount < 0 else "CRDT")


def _message(schema: str, kind: str, name: str, now_ms: int) -> Element:
    document = etree.fromstring(f'<Document xmlns="urn:iso:std:iso:20022:tech:xsd:{schema}"/>')
    _add(message := _add(document, kind), "GrpHdr", MsgId=name, CreDtTm=iso(now_ms))
    return message


def _add(parent: Element, path: str, **leaves: str) -> Element:
    """Makes the elements on `path`, gives the last of them these leaves, and returns it."""
    namespace = str(parent.tag).partition("}")[0] + "}"
    for name in filter(None, path.split("/")):
        parent = etree.SubElement(parent, namespace + name)
    for name, text in leaves.items():
        etree.SubElement(parent, namespace + name).text = text
    return parent


def _bytes(message: Element) -> bytes:
    return etree.tostring(message.getroottree(), xml_declaration=True, encoding="UTF-8", pretty_print=True)
