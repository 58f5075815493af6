"""The API reference lists the routes and limits that the code has."""

import re

import requests

from gateway.api.expansions import MAX_EXPAND_DEPTH
from gateway.core import http, params
from gateway.payments.idempotency import MAX_KEY_CHARS
from gateway.wire import amounts, checkout_params
from gateway.wire import params as wire
from loadtests.harness.stack import ROOT

PAGE = (ROOT / "docs/merchants/api.md").read_text()


def test_the_table_of_routes_is_complete(stack):
    paths = requests.get(f"{stack.api}/openapi.json", timeout=30).json()["paths"]
    listed = {
        (method.lower(), base + rest)
        for base, calls in re.findall(r"^\| `(/v1/[\w/]+)` \|(.*)", PAGE, re.MULTILINE)
        for method, rest in re.findall(r"`(GET|POST|DELETE) ?([^`]*)`", calls)
    }
    assert listed == {(method, path) for path in paths for method in paths[path]}


def test_the_table_of_limits_has_the_codes_numbers():
    rows = dict(re.findall(r"^\| (.+?) \| (.+) \|$", PAGE, re.MULTILINE))
    limits = {
        "body": (http.MAX_BODY_BYTES // 1024, http.BODY_TIMEOUT_S),
        "URL, or one header": (http.limits.MAX_LINE_BYTES,),
        "headers": (http.limits.MAX_HEADERS, http.limits.HEAD_TIMEOUT_S),
        "fields": (http.MAX_FIELDS, http.MAX_DEPTH, params.MAX_LIST_ITEMS),
        "amount": (amounts.MAX_AMOUNT, amounts.MAX_SMALL_UNIT_AMOUNT),
        "`metadata`": (wire.MAX_METADATA_KEYS,),
        "`line_items`": (checkout_params.MAX_LINE_ITEMS, checkout_params.MAX_QUANTITY),
        "`evidence`": (wire.MAX_EVIDENCE_CHARS,),
        "`expand`": (MAX_EXPAND_DEPTH,),
        "`Idempotency-Key`": (MAX_KEY_CHARS,),
    }
    for row, numbers in limits.items():
        assert {f"{number:,}" for number in numbers} <= set(re.findall(r"\d(?:[\d,]*\d)?", rows[row])), row
