"""Each provider's file gives the lines that it means, under the references that its adapter stores."""

import io
import json
from pathlib import Path

import pytest
from msgspec.structs import astuple

from adapters.razorpay import settlement as razorpay
from adapters.readers import READERS
from adapters.settlement import Batch, Deposit, UnreadableFile, Window

FILES = {path.stem: path.read_text() for path in Path(__file__).with_name("files").iterdir()}
CARD = "4242424242424242"


def read(name, text=None):
    report = READERS[name.replace("sandbox", "sandbox_card")](
        io.BytesIO((FILES[name] if text is None else text).encode())
    )
    return list(report), report.batches


def fields_of(lines):
    return [(*astuple(line)[2:5], line.gross, line.cost, line.payment_ref or line.label) for line in lines]


def edited(name, old, new):
    assert old in FILES[name]
    return FILES[name].replace(old, new)


def test_a_sandbox_file_has_each_currencys_decimals_and_says_what_time_it_covers():
    lines, [batch] = read("sandbox")
    assert [(line.number, line.currency, line.gross, line.cost, line.net) for line in lines[:3]] == [
        (3, "usd", 125_050, 1_500, 123_550),
        (4, "jpy", 5_000, 60, 4_940),
        (5, "kwd", 1_250, 15, 1_235),
    ]
    assert batch.covers == Window(1_799_658_000_000, 1_799_917_200_000)
    assert batch.deposits[2] == Deposit("usd", 111_500, "CARDA-20270114-0002-USD")


def test_an_edited_sandbox_file_says_by_how_much_its_payout_disagrees():
    _, [batch] = read("sandbox", edited("sandbox", "1250.50", "1251.50"))
    assert (batch.deposits[2].amount, batch.deposits[2].unexplained) == (111_500, -100)


def test_stripes_lines_name_the_intent_and_a_partial_capture_is_one_payment():
    lines, batches = read("stripe")
    assert fields_of(lines) == [
        ("payment", "pi_s1", "ch_1", 125_050, 3_656, ""),
        ("payment", "pi_s2", "cap_2", 6_000, 204, ""),
        ("refund", "re_s1", "re_1", -2_000, 0, "pi_s1"),
        ("refund_reversal", "re_s1", "re_1", 2_000, 0, "pi_s1"),
        ("chargeback", "du_s1", "ch_1", -10_000, 1_500, "pi_s1"),
        ("chargeback_reversal", "du_s1", "ch_1", 10_000, 0, "pi_s1"),
        ("fee", "", "", 0, 220, "fee"),
        ("unknown", "climorder_1", "", -700, 0, "climate_order_purchase"),
        ("payment", "pi_s3", "", 900, 30, ""),  # Stripe writes ISK with decimals that it does not have
    ]
    assert batches == [
        Batch("po_1", (Deposit("usd", 124_770, "7UF6L35ME6bh"),)),
        Batch("po_2", (Deposit("isk", 870, "po_2"),)),
    ]


def test_stripes_reversal_of_a_charge_in_another_payout_is_kept():
    lines, _ = read("stripe", edited("stripe", "po_1,txn_3", "po_2,txn_3"))
    assert (lines[1].gross, lines[-1].label, lines[-1].net) == (10_000, "partial_capture_reversal", -3_884)


def test_adyens_lines_name_our_operation_only_where_it_was_ours():
    lines, batches = read("adyen")
    payment = "8815000000000011"
    assert fields_of(lines) == [
        ("payment", payment, "ch_1", 125_050, 1_250, ""),
        ("payment", "QFQTPCQ8HXSKGK82", "cap_2", 6_000, 60, ""),
        ("refund", "8815000000000013", "re_1", -2_000, 0, payment),
        ("refund_reversal", "8815000000000013", "re_1", 2_000, 0, payment),
        ("refund", "8815000000000015", "", -500, 0, payment),
        ("chargeback", "8815000000000014", "ch_1", -10_000, 750, payment),
        ("chargeback_reversal", "8815000000000014", "ch_1", 10_000, 0, payment),
        ("unknown", "V4HZ4RBFJGXXGN82", "", 1_180, 0, "Settled, converted from GBP"),
        ("fee", "", "", 0, 170, "Fee"),
        ("carry", "", "", -5_000, 0, "DepositCorrection"),
        ("payout", "TX1234567XT", "", -124_500, 0, ""),
    ]
    assert batches == [Batch("42", (Deposit("eur", 124_500, "TX1234567XT"),))]
    assert lines[0].at_ms == read("stripe")[0][0].at_ms  # 11:15 CET and 10:15 UTC


def test_razorpays_items_are_in_paise_and_one_on_hold_waits_for_its_settlement():
    lines, batches = read("razorpay")
    assert fields_of(lines) == [
        ("payment", "pay_r1", "ch_1", 100_000, 2_360, ""),
        ("refund", "rfnd_r1", "", -2_000, 0, "pay_r1"),
        ("refund_reversal", "rfnd_r1", "", 2_000, 0, "pay_r1"),
        ("chargeback", "disp_r1", "", -10_000, 0, "pay_r1"),
        ("chargeback_reversal", "disp_r1", "", 10_000, 0, "pay_r1"),
        ("unknown", "adj_r3", "", 512, 0, "adjustment"),
    ]
    assert batches == [Batch("setl_1", (Deposit("inr", 98_152, "1799900000abcd"),))]


@pytest.mark.parametrize("between", ["", "\n"])
def test_razorpays_pages_follow_one_another_until_one_is_not_full(between, monkeypatch):
    monkeypatch.setattr(razorpay, "READ_BYTES", 1_000)
    item = json.loads(FILES["razorpay"])["items"][0] | {"notes": '}{"a'}
    full = json.dumps({"count": 1_000, "items": [item] * 1_000})
    assert len(read("razorpay", between.join([full, full, FILES["razorpay"]]))[0]) == 2_006
    with pytest.raises(UnreadableFile, match="last page is full"):
        read("razorpay", between.join([full, full]))


@pytest.mark.parametrize("name", ["sandbox", "adyen", "razorpay"])
def test_a_file_that_is_cut_short_anywhere_is_refused(name):
    whole = FILES[name].rstrip()
    for length in {*range(0, len(whole), 7), *range(len(whole) - 40, len(whole)), *line_ends(whole)}:
        with pytest.raises(UnreadableFile):
            read(name, whole[:length])


def line_ends(text):
    return [place + 1 for place, char in enumerate(text) if char == "\n"]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("stripe", "ch_s3,pi_s3,,,,,\n", "ch_s3,pi_s", "Line 11: The file stops in the middle"),
        ("stripe", "1213.94", "1214.94", "Line 2: The gross and the net differ by 35.56 USD"),
        ("stripe", "900.00,30.00", "900.50,30.50", "Line 11: The amount 900.50 has more than the 0 decimals of ISK"),
        ("stripe", "po_2", "", "Line 11: The line names no batch"),
        ("stripe", ",payment_intent_id,", ",intent,", "Line 1: This is not Stripe's .* columns payment_intent_id\\."),
        ("stripe", ",description,", ",Net,", "Line 1: Two columns are called net"),
        ("stripe", '"Tea, two cases"', "Tea, two, more, cases", "Line 2: It has 18 cells"),
        ("stripe", 'two cases"', "two cases", "quotation mark"),
        ("adyen", "8815000000000011", "8.815E+15", "Line 2: A spreadsheet has rounded the reference 8.815E\\+15"),
        ("adyen", "1238.00", "1239.00", "batch 42 come to 1246.00 EUR, but it pays out 1245.00 EUR"),
        ("adyen", "Co,Shop,QF", "Co,Other,QF", "Line 3: A second merchant account"),
        ("adyen", "1250.50", "", "Line 2: The gross amount is missing"),
        ("razorpay", '"count": 7', '"count": 8', "Page 1 counts 8 items, but has 7"),
        ("razorpay", "97640", "97641", "Item 1, on page 1: Its amount and fee"),
        ("razorpay", "97640", "976.40", "Expected `int`, got `float` - at `\\$.items\\[0\\].credit`"),
        ("sandbox", "JPY,5000", "YEN,5000", "Line 4: The currency is 'YEN'"),
        ("sandbox", "pay_a2", "p" * 100_000, "Line 4: It has 100,000 characters"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_is_named_with_its_line(name, old, new, message):
    with pytest.raises(UnreadableFile, match=message):
        read(name, edited(name, old, new))


@pytest.mark.parametrize("name", sorted(FILES))
@pytest.mark.parametrize("number", [CARD, f"x_{CARD}", "4242 4242 4242 4242", "x" * 70 + f" {CARD}"], ids=len)
def test_a_card_number_in_any_cell_comes_out_in_no_line_and_no_error(name, number):
    mark = '"' if name == "razorpay" else ","
    cells = FILES[name].split(mark)
    for place in range(len(cells)):
        try:
            out = read(name, mark.join([*cells[:place], number, *cells[place + 1 :]]))
        except UnreadableFile as error:
            out = error
        assert "42424242" not in repr(out).replace(" ", "")


def test_an_adyen_reference_that_looks_like_a_card_number_is_dropped_for_ours():
    lines, _ = read("adyen", edited("adyen", "8815000000000011", CARD))
    assert (lines[0].provider_ref, lines[0].reference) == ("", "ch_1")
