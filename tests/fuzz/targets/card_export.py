"""Stripe's card export, in both formats."""

import io
import json

import msgspec
from stdnum import luhn

from adapters.settlement import UnreadableFile
from cde_proxy.card_import.json_items import json_items
from cde_proxy.card_import.rows import checked_batches
from cde_proxy.card_import.stripe_export import read_export
from tests.fuzz.target import Target, assert_showable
from tests.fuzz.targets.cde import JUNE_2030_MS
from tests.support.card_exports import as_bytes, csv_lines, customers, json_lines

MADE = [each | {"metadata": {"plan": "gold"}} for each in customers(2)]


def batches(data):
    return list(checked_batches(read_export(io.BufferedReader(io.BytesIO(data))), JUNE_2030_MS))


def check_batches(_data, found):
    for batch in found:
        assert_showable(*(f"{each.id} {each.cause}" for each in batch.problems))
        for old_id, each in batch.cards.items():
            assert luhn.is_valid(each.card.number)
            assert each.customer in batch.customers
            assert each.card.number.encode() not in msgspec.json.encode([old_id, each.fields, each.network_ref])


def check_items(data, items):
    as_text = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), str)
    document = json.loads(data.decode("utf-8-sig"), **as_text)
    listed = document if isinstance(document, list) else document["customers"]
    assert [value for _, _, value in items][len(items) - len(listed) :] == listed  # a repeated name's lists all count


TARGETS = {
    "card-export": Target(
        read=batches,
        samples=[as_bytes(csv_lines, MADE), as_bytes(json_lines, MADE)],
        sources="cde_proxy/card_import/*.py",
        refusals=(UnreadableFile,),
        check=check_batches,
    ),
    "json-items": Target(
        read=lambda data: list(json_items(io.BytesIO(data), "customers")),
        samples=[b'{"n": 1.5, "customers": [{"a": [1, "\\u00e9"]},\n null], "z": {}}', b"[[], 2]"],
        sources="cde_proxy/card_import/json_items.py",
        refusals=(UnreadableFile,),
        check=check_items,
    ),
}
