"""Reading and checking an export's rows."""

import io
import json

import msgspec
import pytest

from adapters.card_import import MAX_BATCH_ROWS
from adapters.settlement import UnreadableFile
from cde_proxy.card_import import json_items
from cde_proxy.card_import.rows import checked_batches
from cde_proxy.card_import.stripe_export import read_export
from tests.support.card_exports import as_bytes, csv_lines, customers, json_lines

JUNE_2030_MS = 1_907_000_000_000
BOTH = pytest.mark.parametrize("write", [csv_lines, json_lines])


def batches(content):
    return list(checked_batches(read_export(io.BufferedReader(io.BytesIO(content))), JUNE_2030_MS))


def values(content):
    """Without the line numbers."""
    [batch] = batches(content)
    assert batch.problems == []
    return {old_id: msgspec.structs.astuple(each)[1:] for old_id, each in (batch.customers | batch.cards).items()}


def one_card(write=json_lines, customer=None, **card):
    [made] = customers(1)
    made["cards"][0] |= card
    [batch] = batches(as_bytes(write, [made | (customer or {})]))
    return batch


@BOTH
def test_a_card_keeps_all_that_the_export_says_of_it(write):
    [customer] = customers(1, cards_each=2)
    first, second = customer["cards"]
    found = values(as_bytes(write, [customer]))
    assert found[customer["id"]] == ({name: customer[name] for name in ("name", "email", "description")},)
    owner, card, fields, network_ref, is_default = found[first["id"]]
    assert (card.number, card.exp_month, card.exp_year) == (first["number"], first["exp_month"], first["exp_year"])
    address = {"city": "Springfield", "country": "US", "line1": first["address_line1"], "state": "MA"}
    assert fields == {"billing_details": {"name": "Zoë Buyer 0", "address": address | {"postal_code": "01101"}}}
    assert (owner, network_ref) == (customer["id"], first["transaction_ids"])
    assert (is_default, found[second["id"]][-1]) == (False, True)


def test_a_file_that_was_saved_again_gives_the_same(monkeypatch):
    made = list(customers(3, cards_each=2))
    text, right = as_bytes(csv_lines, made).decode(), values(as_bytes(csv_lines, made))
    for saved in ("\ufeff" + text.replace("\n", "\r\n"), f"Cards\n\n{text}\n,,\n", text.replace("CARD.", "card_")):
        assert values(saved.encode()) == right
    flat = [
        {name: value for name, value in each.items() if name != "cards"} | {f"card.{k}": v for k, v in card.items()}
        for each in made
        for card in each["cards"]
    ]
    for read_bytes in (1, 7, 1_000):
        monkeypatch.setattr(json_items, "READ_BYTES", read_bytes)
        for document in ({"count": 12345, "customers": made, "more": [{}]}, made, flat):
            assert values(("\ufeff" + json.dumps(document, indent=2, ensure_ascii=False)).encode()) == right


def test_metadata_comes_from_either_format():
    [customer] = customers(1)
    header, row = csv_lines([customer])
    content = f"{header.strip()},metadata.Plan,metadata[user id],metadata.blank\n{row.strip()},gold,7,\n".encode()
    same = as_bytes(json_lines, [customer | {"metadata": {"Plan": "gold", "user id": 7, "blank": None}}])
    assert values(content) == values(same)
    assert values(content)[customer["id"]][0]["metadata"] == {"Plan": "gold", "user id": "7"}


@BOTH
@pytest.mark.parametrize(
    ("card", "cause"),
    [
        ({"number": "4242424242424241"}, "check digit"),
        ({"number": "424242TPSa0L4242"}, "more than digits"),
        ({"number": None}, "missing"),
        ({"number": "4.24242E+15"}, "spreadsheet has rewritten its number"),
        *(
            ({"transaction_ids": each}, "spreadsheet has rewritten its transaction id")
            for each in ("1,23457E+13", "12345678901234.0", "12,345,678,901,234")
        ),
        ({"exp_month": 13}, "month"),
        ({"exp_year": "soon"}, "year"),
        ({"id": "=1+1"}, "card's id"),
        ({"id": "pm_card_visa"}, "card's id"),
        ({"id": "card_5555555555554444"}, "looks like a card number"),
    ],
)
def test_a_bad_card_is_skipped_by_line_and_cause_and_its_customer_is_kept(write, card, cause):
    batch = one_card(write, **card)
    [problem] = batch.problems
    assert (problem.line, problem.skipped, len(batch.customers), batch.cards) == (2, True, 1, {})
    assert cause in problem.cause
    assert not any(digits in repr(problem) for digits in ("4242", "5555"))


@BOTH
def test_an_expired_card_is_kept_even_with_decimals_in_its_date(write):
    [kept] = one_card(write, exp_month=1.0, exp_year=2020.0).cards.values()
    assert (kept.card.exp_month, kept.card.exp_year) == (1, 2020)


def test_a_row_of_the_wrong_shape_is_skipped_alone():
    header, first, second = csv_lines(made := list(customers(2)))
    [batch] = batches((header + "one, more," + first + second).encode())
    assert ([each.line for each in batch.problems], list(batch.customers)) == ([2], [made[1]["id"]])
    [batch] = batches(as_bytes(json_lines, [7, {"id": "cus_1", "cards": 1}, {"id": "cus_1", "cards": [1]}, made[0]]))
    assert ([each.line for each in batch.problems], list(batch.customers)) == ([2, 3, 4], [made[0]["id"]])


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        *((each, "012345678901234") for each in ("012345678901234 ", '["012345678901234", "9"]', ["012345678901234"])),
        *((f"012345678901234{mark}987654321098765", "012345678901234") for mark in ",; |"),
        ("MCC 12345 0101", "MCC 12345 0101"),
        ("371234567890120", "371234567890120"),  # which reads as an American Express number
        *((blank, None) for blank in ("", "[]", [], None)),
    ],
)
def test_the_first_transaction_id_is_kept(given, kept):
    batch = one_card(transaction_ids=given)
    assert ([each.network_ref for each in batch.cards.values()], batch.problems) == ([kept], [])


def test_no_number_in_another_field_leaves_the_cde():
    [customer] = customers(1, cards_each=2)
    own, sibling, reference = "9792020000000001", customer["cards"][1]["number"], "4539148803436467"
    customer["cards"][0] |= {"number": own, "name": " . ".join(own), "transaction_ids": own}
    customer["description"] = "was 5555 5555 5555 4444"
    customer["metadata"] = {"note": sibling, "order": reference, own: "x", "broken": "\ud800"}
    [batch] = batches(json.dumps([customer]).encode())
    first = batch.cards[customer["cards"][0]["id"]]
    assert (first.network_ref, list(first.fields["billing_details"])) == (None, ["address"])
    kept = {"name": customer["name"], "email": customer["email"], "metadata": {"order": reference}}
    assert batch.customers[customer["id"]].fields == kept
    assert [each.skipped for each in batch.problems] == [False] * 6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "empty"),
        (b"PK\x03\x04", "archive"),
        (b"customer_id,iban\ncus_1,DE22\n", "not Stripe's card export"),
        (as_bytes(csv_lines, customers(2))[:-70], "Line 3: The file stops in the middle"),
        (as_bytes(csv_lines, customers(200)) + "Zoë".encode("cp1252") + b"\n", "Line 202: The text is not UTF-8"),
        (as_bytes(json_lines, customers(2)).decode().encode("cp1252"), "Line 2: The text is not UTF-8"),
        (as_bytes(json_lines, customers(2))[:-70], "Line 3: The JSON is malformed"),
        (as_bytes(json_lines, customers(2))[:-2], "Line 4: The JSON is malformed"),
        (as_bytes(json_lines, customers(2)) * 2, "Line 5: More text"),
        (b'{"customers": [], 1: 2}', "Line 1: The JSON is malformed"),
        (b'{"data": []}', 'no list called "customers"'),
        (b"[" * 100_000, "nested too deeply"),
        (b'["' + b"a" * 9_000_000, "over 8,000,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_trusted_is_refused_whole(content, message):
    with pytest.raises(UnreadableFile, match=message):
        batches(content)


def test_batches_are_bounded_and_lose_no_card():
    made = [next(customers(1, cards, seed)) for seed, cards in enumerate((1, 2, 700, 60, 5, 1))]
    found = batches(as_bytes(csv_lines, made))
    assert [batch.rows for batch in found] == [MAX_BATCH_ROWS, 263, 6]
    owners = [(old_id, card.customer) for batch in found for old_id, card in batch.cards.items()]
    assert owners == [(card["id"], each["id"]) for each in made for card in each["cards"]]
