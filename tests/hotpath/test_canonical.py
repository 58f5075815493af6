"""Canonical JSON and the state hash, against the RFC's samples and the rfc8785 package."""

import collections
import enum
import hashlib
import json
import math
import random
import struct
import sys

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from hotpath import CanonicalJsonError, canonical_json, state_hash
from tests.support.samples import sample_path

SAFE = 2**53 - 1
# Few characters, so that keys share prefixes, from each side of every boundary in UTF-16's order.
KEYS = st.text('a"\n\x7f\xe9\ud7ff\ue000\uffff\U00010000\U0010ffff', max_size=3)
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-SAFE, SAFE),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(),
)
DOCUMENTS = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner)
)


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_the_published_samples_come_out_byte_for_byte(name):
    value = json.loads(sample_path(f"rfc8785/input/{name}.json").read_bytes())
    assert canonical_json(value) == sample_path(f"rfc8785/output/{name}.json").read_bytes()


@settings(derandomize=True, deadline=None)
@given(DOCUMENTS | st.dictionaries(KEYS, st.none(), min_size=17))
def test_any_document_and_its_hash_agree_with_the_package(value):
    expected = rfc8785.dumps(value)
    assert canonical_json(value) == expected
    assert state_hash(value) == hashlib.sha256(expected).digest()


def test_numbers_are_written_as_ecmascript_writes_them():
    numbers = list(struct.unpack("20000d", random.Random(1).randbytes(160_000)))
    numbers += [float(f"{digits}e{power}") for digits in (1, -12, 1005, SAFE) for power in range(-330, 310)]
    for number in filter(math.isfinite, [*numbers, -0.0, 0, SAFE, -SAFE]):
        assert canonical_json(number) == rfc8785.dumps(number)


def test_escapes_survive_the_growth_of_the_buffer():
    for size in [*range(1800, 2060), 100_000]:
        value = ["a" * size + "".join(map(chr, range(40))) + "\\é", 1.5]
        assert canonical_json(value) == rfc8785.dumps(value)


def test_subclasses_are_written_as_their_base_types():
    status = enum.Enum("Status", {"ACTIVE": "Active"}, type=str).ACTIVE
    value = collections.OrderedDict(
        z=enum.IntEnum("Level", "LOW").LOW,
        y={status: status},
        x=collections.namedtuple("Pair", "a b")(True, 1),
        w=type("Ratio", (float,), {})(0.5),
    )
    assert canonical_json(value) == rfc8785.dumps(value)


@pytest.mark.parametrize("function", [canonical_json, state_hash])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (math.nan, "NaN"),
        (-math.inf, "infinity"),
        (SAFE + 1, "integer"),
        (-SAFE - 1, "integer"),
        (10**30, "integer"),
        ("\ud800", "surrogate"),
        ({"\ud83d\ude00": 1, "a": 2}, "surrogate"),
        ({"a": 1, 2: 3}, "keys must be str, not int"),
        (b"bytes", "no form for bytes"),
        ({1}, "no form for set"),
    ],
    ids=ascii,
)
def test_what_the_package_refuses_is_refused_with_its_cause(function, value, cause):
    with pytest.raises(ValueError):
        rfc8785.dumps([value])
    with pytest.raises(CanonicalJsonError, match=cause):
        function([value])


def test_nesting_stops_at_256_levels_and_so_does_a_cycle():
    text = b"[" * 256 + b"]" * 256
    assert canonical_json(json.loads(text)) == text
    cycle = {}
    cycle["a"] = cycle["b"] = [cycle]
    for value in ([json.loads(text)], cycle):
        with pytest.raises(CanonicalJsonError, match="more than 256 levels"):
            canonical_json(value)


def test_containers_emptied_during_the_walk_are_written_as_they_were():
    class Emptying(int):
        def __int__(self):
            value["a"].clear()
            value.clear()
            return 1

    value = {"a": [Emptying(), [2.5]], "b": {"c": [3]}}
    assert canonical_json(value) == b'{"a":[1,[2.5]],"b":{"c":[3]}}'


@pytest.mark.parametrize("width", [1, 40])
def test_no_reference_is_kept_after_success_or_refusal(width):
    item = ["held"]
    value = dict.fromkeys(map(str, range(width)), item)
    before = sys.getrefcount(item)
    canonical_json(value)
    for fault in ({"z": math.nan}, {0: 0}):
        with pytest.raises(CanonicalJsonError):
            canonical_json(value | fault)
    assert sys.getrefcount(item) == before
