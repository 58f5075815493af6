"""camt.053, MT940 and pain.002 are read exactly, or refused with the line and the cause."""

import re
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from gateway.books.bank.formats.detection import read_bank_file
from gateway.books.bank.formats.model import BookedLine, UnreadableBankFile, parse_amount
from gateway.core.money import format_money
from tests.support.bank import CLIENT, camt, detail, entry, pain002, statement
from tests.support.samples import sample_path

DAY = "2031-03-04"
PLAIN = camt(statement("10.00", "22.50", DAY, entry("12.50", DAY, detail("E1", "Café 7"))))
MT940 = """{1:F01BANKDEFFAXXX0000000000}{2:O940}{4:
:20:STARTUMS
:25:BANKDEFF/DE89 3704 0044 0532 0130 00
:28C:17/1
:60F:C310303USD100,
:61:3103040304D97,64NTRFKEYKEYKEYKEYKEY2//B1
:86:Payout
:61:3103040304RC1,5NTRFNONREF//B2
:61:3103040304C40,00NRTINONREF
:86:159?00RETOURE?20EREF+ABCDEFGH?21IJKLMNOP?22SVWZ+/RTRN/AC04
:61:310304D0,25NCHGNONREF
:86:Fee
:62F:C310304USD40,61
:86:About the statement
-}
"""


def lines_of(content):
    return [line for each in read_bank_file(content) for booked in each.entries for line in booked.lines]


def refusal(content):
    with pytest.raises(UnreadableBankFile) as caught:
        read_bank_file(content)
    return str(caught.value)


def test_the_hand_written_statement_is_valid():
    etree.XMLSchema(file=sample_path("iso20022/camt.053.001.02.xsd")).assertValid(etree.fromstring(PLAIN))


def test_a_file_may_hold_several_statements():
    found = read_bank_file(sample_path("iso20022/camt053.v2.multi.statement.xml").read_bytes())
    assert [(each.opening, each.entries[0].amount, each.closing) for each in found] == [
        (1815, 885, 2700),
        (2700, -700, 2000),
    ]
    assert {(each.account, each.currency, each.through) for each in found} == {
        ("NL26VAYB8060476890", "eur", date(2014, 12, 31))
    }


@pytest.mark.parametrize("name", ["v2.minimal", "v4", "v8"])
def test_each_version_is_read_once_its_sample_closes_in_its_own_currency(name):
    content = sample_path(f"iso20022/camt053.{name}.xml").read_bytes()
    assert "the closing balance is in SEK, and the account is in EUR" in refusal(content)
    [found] = read_bank_file(re.sub(rb'SEK(">27.00</Amt>\s*<CdtDbtInd>)DBIT', rb"EUR\1CRDT", content))
    [line] = found.entries[0].lines
    assert (found.opening, line.amount, found.closing, found.entries[0].day) == (1815, 885, 2700, date(2014, 12, 31))
    assert "4654654654654654" in line.text


def test_a_batched_entry_gives_a_line_for_each_payment_and_one_for_what_is_left():
    batch = entry("-30.25", DAY, detail("A", amount="10.00"), detail("B", amount="20"))
    lines = lines_of(camt(statement("0", "-30.25", DAY, batch)))
    assert [(each.end_to_end, each.amount) for each in lines] == [("A", -1000), ("B", -2000), ("", -25)]


def test_a_batched_entry_whose_details_have_no_amounts_stays_whole():
    [line] = lines_of(camt(statement("0", "-3", DAY, entry("-3", DAY, detail("A"), detail("B")))))
    assert (line.end_to_end, line.amount) == ("", -300)


def test_reversals_and_returns_move_money_as_marked_and_pending_entries_do_not():
    entries = (
        entry("5", DAY, detail("A"), reversal=True),
        entry("7", DAY, detail("B", returned="AC04")),
        entry("-900", DAY, status="PDNG"),
    )
    content = camt(statement("0", "12", DAY, *entries))
    assert [(each.amount, each.reverses, each.return_code) for each in lines_of(content)] == [
        (500, True, ""),
        (700, True, "AC04"),
    ]
    assert read_bank_file(content)[0].pending == 1


@pytest.mark.parametrize(
    ("struck", "through"),
    [("<DtTm>2031-03-04T18:00:00Z</DtTm>", 3), ("<DtTm>2031-03-04T23:59:59+05:30</DtTm>", 4), (f"<Dt>{DAY}</Dt>", 4)],
)
def test_a_statement_covers_a_day_only_if_it_runs_to_the_end_of_it(struck, through):
    [found] = read_bank_file(PLAIN.replace(f"<Dt><Dt>{DAY}</Dt></Dt>".encode(), f"<Dt>{struck}</Dt>".encode()))
    assert found.through == date(2031, 3, through)


def test_a_page_that_is_not_the_last_does_not_cover_its_day():
    assert read_bank_file(PLAIN.replace(b"CLBD", b"ITBD"))[0].through == date(2031, 3, 3)
    assert read_bank_file(MT940.replace(":62F:", ":62M:").encode())[0].through == date(2031, 3, 3)


RESAVED = {
    "bom and crlf": b"\xef\xbb\xbf" + PLAIN.replace(b"\n", b"\r\n"),
    "blank lines first": b"\n\n" + PLAIN,
    "utf-16": PLAIN.decode().replace("UTF-8", "UTF-16").encode("utf-16"),
    "latin-1": PLAIN.decode().replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    "prefixed": re.sub(rb"<(/?)(?=\w)", rb"<\1c:", PLAIN).replace(b"xmlns=", b"xmlns:c="),
    "padded": PLAIN.replace(b">12.50<", b">\n 12.<!-- so -->500 <"),
}


@pytest.mark.parametrize("how", RESAVED)
def test_a_resaved_statement_is_the_same_statement(how):
    assert read_bank_file(RESAVED[how]) == read_bank_file(PLAIN)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b">22.50<", b">22.51<", "Line 4, statement S1: it opens at 10.00 USD and its entries come to 12.50 USD"),
        (b">12.50<", b">12,50<", "Line 8: '12,50' is not an amount"),
        (b">12.50<", b">1.25e1<", "is not an amount"),
        (b">12.50<", b">12.505<", "more decimals than USD"),
        (b">12.50<", b">" + b"9" * 40 + b"<", "is not an amount"),
        (b'USD">12.50', b'EUR">12.50', "Line 8: the entry is in EUR, and the account is in USD"),
        (b"BOOK", b"MAYBE", "the status 'MAYBE'"),
        (b"CLBD", b"CLAV", "closing (CLBD)"),
        (b"<BookgDt><Dt>2031-03-04", b"<BookgDt><Dt>04/03/2031", "'04/03/2031' is not a date"),
        (b"</Document>", b"", "not well-formed"),
        (b"BkToCstmrStmt", b"BkToCstmrAcctRpt", "camt.052"),
        (b"<Document", b'<!DOCTYPE Document [<!ENTITY a "b">]><Document', "DOCTYPE"),
    ],
)
def test_a_faulty_statement_is_refused_with_its_cause(old, new, cause):
    assert cause in re.sub(r"S\d+", "S1", refusal(PLAIN.replace(old, new)))


def test_an_entity_that_names_a_file_is_never_read(tmp_path):
    (tmp_path / "own").write_text("private words")
    doctype = f'<!DOCTYPE Document [<!ENTITY a SYSTEM "file://{tmp_path}/own">]><Document'.encode()
    assert "DOCTYPE" in refusal(PLAIN.replace(b"<Document", doctype).replace(b">E1<", b">&a;<"))


def test_a_card_number_in_a_description_is_masked():
    [line] = lines_of(PLAIN.replace("Café 7".encode(), b"card 4242424242424242"))
    assert line.text.startswith("card ") and "4242424242424242" not in line.text


@settings(derandomize=True, max_examples=150, database=None, deadline=None)
@given(st.integers(0, 10**15), st.sampled_from(["jpy", "usd", "kwd", "clf"]))
def test_amounts_are_exact_in_every_exponent(amount, currency):
    digits = format_money(amount // 10, currency).split()[0]
    assert parse_amount(digits, currency, "") == amount // 10


@settings(derandomize=True, max_examples=400, database=None, deadline=None)
@given(st.sampled_from([PLAIN, MT940.encode(), pain002("F", "PART", "", [("A", "RJCT")])]), st.data())
def test_a_damaged_file_is_refused_or_still_balances(content, data):
    start = data.draw(st.integers(0, len(content)))
    put = data.draw(st.text("0123456789,.:-<>/CDR \n\0é", max_size=3)).encode()
    try:
        found = read_bank_file(content[:start] + put + content[start + data.draw(st.integers(0, 4)) :])
    except UnreadableBankFile:
        return
    for each in found if isinstance(found, list) else ():
        assert each.opening + sum(line.amount for booked in each.entries for line in booked.lines) == each.closing


def test_mt940_gives_amounts_references_reversals_returns_and_charges():
    [found] = read_bank_file(MT940.encode())
    assert (found.account, found.sequence, found.opening, found.closing) == (CLIENT, 17, 10_000, 4_061)
    assert [each.reference for each in found.entries] == ["B1", "B2", "", ""]
    paid, reversed_credit, returned, fee = lines_of(MT940.encode())
    assert paid == BookedLine(-9_764, "KEYKEYKEYKEYKEY2", text="Payout", code="NTRF")
    assert (reversed_credit.amount, reversed_credit.reverses) == (-150, True)
    assert (returned.end_to_end, returned.return_code, returned.reverses) == ("ABCDEFGHIJKLMNOP", "AC04", True)
    assert fee == BookedLine(-25, text="Fee", code="NCHG")


@pytest.mark.parametrize("ending", ["\r\n", "\r", " \n\n"])
def test_mt940_is_the_same_with_any_line_ending(ending):
    assert read_bank_file(MT940.replace("\n", ending).encode("utf-8-sig")) == read_bank_file(MT940.encode())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("USD40,61", "USD40.61", "Line 13: ':62F:C310304USD40.61' is not a balance"),
        ("D0,25N", "D0.25N", "Line 11"),
        (":62F:C310304USD40,61\n", "", "cut short"),
        (":61:310304D0,25NCHGNONREF\n", "", "but it closes at 40.61 USD"),
        ("C310304USD", "C311304USD", "cannot be read"),
    ],
)
def test_a_faulty_mt940_is_refused_with_its_cause(old, new, cause):
    assert cause in refusal(MT940.replace(old, new).encode())


def test_banks_own_mt940_samples_are_read_unless_they_do_not_add_up():
    found = read_bank_file(sample_path("mt940/rabobank-iban.sta").read_bytes())
    assert [(each.opening, len(each.entries), each.closing) for each in found] == [
        (100000, 2, 96500),
        (96500, 2, 93000),
    ]
    assert "come to -321.44 EUR" in refusal(sample_path("mt940/abnamro.sta").read_bytes())
    ing = sample_path("mt940/ing.sta").read_bytes()
    assert "come to -45.59 EUR" in refusal(ing)
    assert len(lines_of(ing.replace(b"C100723EUR3,47", b"D100723EUR45,59"))) == 7


def rejections(content):
    return [(each.message, each.end_to_end, each.code) for each in read_bank_file(content).rejections]


def test_a_report_rejects_a_file_a_group_or_single_payments():
    assert rejections(pain002("F", "RJCT")) == [("F", "", "FF01")]
    assert rejections(pain002("F", "", "RJCT", [("A", "RJCT")])) == [("F", "A", "AC04"), ("F", "", "AM04")]
    assert rejections(pain002("F", "PART", "PART", [("A", "ACSC"), ("B", "RJCT")])) == [("F", "B", "AC04")]
    assert rejections(pain002("F", "ACCP", "PDNG")) == []


@pytest.mark.parametrize(("group", "payment"), [("RJCT", ""), ("", "RJCT")])
def test_a_report_that_both_rejects_and_accepts_a_payment_is_refused(group, payment):
    assert "Ask the bank" in refusal(pain002("F", group, payment, [("A", "ACSC")]))


def test_a_banks_own_reports_are_read():
    found = [rejections(path.read_bytes()) for path in sorted(sample_path("iso20022").glob("pain002-*.xml"))]
    assert found == [
        [],
        [("MsgId-006", "EndToEndId-006-01-01", "AC01"), ("PmtInfId-006-01", "", "NARR")],
        [("MsgId-001", "EndToEndId-001-03-04", "AC01")],
    ]
