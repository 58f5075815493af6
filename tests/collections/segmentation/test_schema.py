import hashlib
import itertools
import json
import re
from decimal import Decimal

import jsonschema
import msgspec
import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.collections.segmentation.model import SCHEMAS, Unreadable, read_update
from gateway.collections.segmentation.model.exact_json import NotJson, read_exactly
from gateway.collections.segmentation.model.schema import is_date_time
from loadtests.harness.account_updates import update
from tests.support.collections import as_bytes
from tests.support.samples import sample_path

# Python's `$` also matches before a final newline, and JSON Schema's does not.
ORACLE = jsonschema.Draft202012Validator(json.loads(json.dumps(SCHEMAS["2.0"].document).replace('$"', r'\\Z"')))
VALUES = [
    *(None, True, False, 0, 1, -1, -0.0, 1.0, 1.5, 600, 601, 45000.0, 1e11, 10**11 + 1, 2**63 - 1, 2**63, 1e300, 2.0),
    *("", "1", "2.0", "3.0", "GBP", "gbp", "Active", "Fraud", "active", " Active", "a,b", "\ud800", [], {}, ["2.0"]),
    *("A000000001", "A000000001\n", "a000000001", "A00000001", "A00000000\u0661", "f" * 32, "f" * 32 + "\n", "F" * 32),
]
FIELDS = [name for name in update() if name != "observedAt"]


def verdict(raw):
    read = read_update(raw)
    return "unreadable" if isinstance(read, Unreadable) else "invalid" if read.state is None else "valid"


def oracle(body):
    errors = list(ORACLE.iter_errors(body))
    has_identity = {"accountId", "hostSeq"} <= body.keys() - {error.path[0] for error in errors if error.path}
    return "unreadable" if not has_identity or body["hostSeq"] >= 2**63 else "invalid" if errors else "valid"


def test_every_value_in_every_field_is_judged_as_the_jsonschema_package_judges_it():
    bodies = [update() | {name: value} for name in (*FIELDS, "extra", "\ud800") for value in VALUES]
    bodies += [{key: value for key, value in update().items() if key != name} for name in update()]
    assert [verdict(as_bytes(body)) for body in bodies] == [oracle(body) for body in bodies]
    assert {oracle(body) for body in bodies} == {"unreadable", "invalid", "valid"}


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.dictionaries(st.sampled_from(FIELDS), st.sampled_from(VALUES) | st.integers(), max_size=3))
def test_several_odd_values_at_once_are_judged_as_the_jsonschema_package_judges_them(changes):
    assert verdict(as_bytes(update() | changes)) == oracle(update() | changes)


def test_date_times_agree_with_the_json_schema_test_suite():
    [group] = json.loads(sample_path("json-schema/date-time.json").read_text())
    cases = {case["data"]: case["valid"] for case in group["tests"] if isinstance(case["data"], str)}
    assert {text: verdict(as_bytes(update(observedAt=text))) == "valid" for text in cases} == cases


def test_a_day_must_exist_and_a_leap_second_must_end_a_utc_day():
    good = ("2024-02-29T00:00:00Z", "0000-02-29T00:00:00Z", "1999-01-01T00:29:60+00:30", "2026-01-31t00:00:00-00:00")
    bad = ("2100-02-29T00:00:00Z", "2026-04-31T00:00:00Z", "1998-12-31T23:59:60+00:30", "2026-01-01 00:00:00Z", "")
    assert (all(map(is_date_time, good)), any(map(is_date_time, bad))) == (True, False)


@pytest.mark.parametrize(
    ("old", "new", "wanted"),
    [
        ("45000", "4.5e4", "valid"),
        ("45000", "0e99999999999999999999", "valid"),
        ("45000", "45000.000000000000000000000000000000001", "invalid"),
        ("45000", "1e99999999999999999999", "invalid"),
        ("45000", "1e-99999999999999999999", "invalid"),
        pytest.param("45000", "9" * 5_000, "invalid", id="digits"),
        ("45000", "NaN", "unreadable"),
        ('"Active"', '"\\u0041ctive"', "valid"),
        ('"status"', '"status": "Fraud", "status"', "invalid"),
        ('"hostSeq"', '"hostSeq": 9, "hostSeq"', "unreadable"),
        pytest.param("null", "[" * 99 + "]" * 99, "invalid", id="deep"),
        pytest.param("null", "[" * 100 + "]" * 100, "unreadable", id="too deep"),
        pytest.param("null", '"' + "[" * 500 + '"', "invalid", id="brackets in text"),
        pytest.param("null", "null" + " " * 2**20, "unreadable", id="too long"),
    ],
)
def test_the_verdict_rests_on_the_exact_bytes(old, new, wanted):
    assert verdict(json.dumps(update()).replace(old, new).encode()) == wanted


def test_a_large_sequence_number_is_not_rounded():
    raw = as_bytes(update(seq=7)).replace(b"7", b"9007199254740993.0")
    assert read_update(raw).host_seq == 2**53 + 1


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, 230), st.integers(0, 5), st.binary(max_size=4))
def test_damaged_bytes_get_a_verdict_with_a_printable_reason(at, cut, inserted):
    raw = as_bytes(update())
    read = read_update(raw[:at] + inserted + raw[at + cut :])
    assert re.fullmatch("[ -~]+", read.problem) if read.problem else read.state


def test_damaged_json_is_read_or_refused_as_msgspec_does():
    sound, read = b'{"a": [1, 2.5, -3e0, "x\\"[", null], "b": {"c": true}}', 0
    reference = msgspec.json.Decoder(float_hook=Decimal).decode
    for at, cut, byte in itertools.product(range(len(sound)), (0, 1), b'{}[]",:\\-+.e01 \n\f\0\xff'):
        raw = sound[:at] + bytes([byte]) + sound[at + cut :]
        try:
            wanted = reference(raw)
        except (msgspec.DecodeError, UnicodeDecodeError):
            with pytest.raises(NotJson):
                read_exactly(raw)
        else:
            read += 1
            assert read_exactly(raw) == wanted, raw
    assert read > 100


def test_a_published_schema_never_changes():
    digest = hashlib.sha256(rfc8785.dumps([SCHEMAS["2.0"].document, SCHEMAS["2.0"].meanings])).hexdigest()
    assert digest == "caf1c94d1730675f44706c8c55b9ef82c32c303cbf54b824688efe165b2fb6b6"
