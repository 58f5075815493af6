"""The bank's files, against ElementTree and plain searches, and OFAC's list."""

import contextlib
import re
import tempfile
from fractions import Fraction
from pathlib import Path
from xml.etree import ElementTree

from gateway.books.bank.formats.detection import read_bank_file
from gateway.books.bank.formats.model import StatusReport, UnreadableBankFile
from gateway.books.payouts.screening.ofac import UnreadableList, read_list
from gateway.core.money import EXPONENTS
from tests.fuzz.target import Target, assert_showable, text_of
from tests.support.bank import camt, detail, entry, pain002, statement

DAY = "2031-03-04"
MT940 = b"""{1:F01BANKDEFFAXXX0000000000}{2:O940}{4:
:20:STARTUMS
:25:BANKDEFF/DE89370400440532013000
:28C:17/1
:60F:C310303USD100,
:61:3103040304D97,64NTRFKEY2//B1
:86:Payout /EREF/A1/PREF/B2/
:61:3103040304RC1,5NTRFNONREF//B2
:61:3103040304C40,00NRTINONREF
:86:159?00RETOURE?20EREF+ABCDEFGH?21IJKLMNOP?22SVWZ+/RTRN/AC04
:61:310304D0,NCHGNONREF
:62F:C310304USD40,86
:64:C310304USD40,86
-}
"""
_NULLS = b",-0- " * 7
SDN_AND_ALT = (
    b'36,"VELMORA CO., LTD.",-0- ,"ONE] [TWO"%b,"a.k.a. \'VSC\'; Linked To: X."\r\n'
    b'173,"QURDANI, Tarek","individual","ONE"%b,-0- \r\n\x1a\f36,12,"aka","ZANTORIA",-0- \r\n'
) % (_NULLS, _NULLS)
SDN_XML = b"""<?xml version="1.0" encoding="UTF-8"?><sdnList xmlns="http://tempuri.org/sdnList.xsd">
<publshInformation><Record_Count>2</Record_Count></publshInformation>
<sdnEntry><uid>200</uid><lastName>MORNING STAR</lastName><sdnType>Vessel</sdnType></sdnEntry>
<sdnEntry><uid>36</uid><firstName>Tarek</firstName><lastName>QURDANI</lastName><sdnType>Individual</sdnType>
<programList><program>TWO</program></programList>
<akaList><aka><category>weak</category><lastName>TQ</lastName></aka></akaList></sdnEntry></sdnList>"""


def elements(data, name):
    """None if ElementTree, which has another parser, cannot read the file."""
    with contextlib.suppress(ElementTree.ParseError, ValueError, LookupError):
        return ElementTree.fromstring(data).findall(f".//{{*}}{name}")


def check_document(data, document):
    if isinstance(document, StatusReport):
        for each in document.rejections:
            assert_showable(each.message, each.end_to_end, each.code, each.reason)
        if payments := elements(data, "TxInfAndSts"):
            rejected = [each for each in payments if each.findtext("{*}TxSts") == "RJCT"]
            assert len(rejected) <= sum(bool(each.end_to_end) for each in document.rejections), "a rejection was lost"
        return
    for each in document:
        assert each.fingerprint
        assert_showable(each.name)
        assert each.opening + sum(booked.amount for booked in each.entries) == each.closing
        for booked in each.entries:
            assert booked.amount == sum(line.amount for line in booked.lines)
            for line in booked.lines:
                assert abs(line.amount) < 2**63
                assert_showable(booked.reference, line.end_to_end, line.group, line.text, line.party, line.code)
    sizes = [Fraction(abs(one.amount), 10 ** EXPONENTS[each.currency]) for each in document for one in each.entries]
    if document[0].format == "MT940":
        lines = [line for line in text_of(data).splitlines() if line.startswith(":61:")]
        written = [re.search(r"[CD][A-Z]? ?([\d,]+)", line)[1].replace(",", ".") for line in lines]
    elif (entries := elements(data, "Ntry")) is None:
        return
    else:
        written = [each.findtext("{*}Amt") for each in entries if "BOOK" in (each.findtext("{*}Sts") or "")]
    assert sizes == [Fraction(text) for text in written], "an entry was lost or misread"


def sanctions(data):
    """A form feed parts the list from its aliases."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {Path(folder, name): part for name, part in zip(("sdn", "alt"), data.split(b"\f", 1), strict=False)}
        for path, part in paths.items():
            path.write_bytes(part)
        return read_list(*paths)


def check_sanctions(data, parties):
    for party in parties:
        assert all(name.strip() and "\0" not in name for name in (party.name, *party.aliases))
    if entries := elements(data, "sdnEntry"):
        numbers = {int(each.findtext("{*}uid")) for each in entries}
    else:
        main = data.partition(b"\f")[0]
        numbers = {int(number) for number in re.findall(rb'^([0-9]{1,9}),"[^"\r\n]*",.*\r$', main, re.MULTILINE)}
    assert numbers <= {party.uid for party in parties}, "a party was lost"


def bank_files(source, *samples):
    sources = f"gateway/books/bank/formats/{source}"
    return Target(
        read=read_bank_file, samples=[*samples], sources=sources, refusals=(UnreadableBankFile,), check=check_document
    )


_ENTRIES = (
    entry("-30.25", DAY, detail("A", "Rent", amount="10.00"), detail("B", amount="20"), reference="R1"),
    entry("7", DAY, detail("B", returned="AC04"), reference="R2"),
    entry("-900", DAY, status="PDNG", reference="R3"),
)
_CAMT = camt(statement("100.00", "76.75", DAY, *_ENTRIES))

TARGETS = {
    "camt": bank_files(
        "camt053.py", _CAMT, _CAMT.replace(b"<Dt><Dt>2031-03-04</Dt>", b"<Dt><DtTm>2031-03-04T23:59:59+05:30</DtTm>")
    ),
    "mt940": bank_files("mt940.py", MT940),
    "pain002": bank_files(
        "pain002.py", pain002("M1", "PART", "PART", [("A", "RJCT"), ("B", "ACSC")]), pain002("M1", "RJCT", "RJCT")
    ),
    "ofac": Target(
        read=sanctions,
        samples=[SDN_AND_ALT, SDN_XML],
        sources="gateway/books/payouts/screening/ofac.py",
        refusals=(UnreadableList,),
        check=check_sanctions,
    ),
}
