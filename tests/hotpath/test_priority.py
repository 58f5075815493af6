"""The priority key, against the tuple that defines it."""

import operator
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotpath import PriorityKey

NUMBERS = st.sampled_from([0, 1, 2**63 - 1, -(2**63)])
FIELDS = st.tuples(NUMBERS, NUMBERS, st.text("\0Aa\xe9\uffff\U00010000", max_size=2))


def definition(minor, months, account):
    return -minor, -months, account.encode()


@settings(derandomize=True, deadline=None)
@given(st.lists(FIELDS, min_size=8, max_size=20))
def test_every_comparison_agrees_with_the_defining_tuple(rows):
    for left in rows:
        for right in rows:
            for compare in (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt):
                expected = compare(definition(*left), definition(*right))
                assert compare(PriorityKey(*left), PriorityKey(*right)) is expected
    assert len({PriorityKey(*row) for row in rows * 2}) == len(set(rows))


def test_a_key_shows_its_fields_and_survives_pickling():
    key = pickle.loads(pickle.dumps(PriorityKey(45000, 2, account_id="A-1")))
    assert (key.pursuable_minor, key.months_in_arrears, key.account_id) == (45000, 2, "A-1")
    assert repr(key) == "PriorityKey(pursuable_minor=45000, months_in_arrears=2, account_id='A-1')"


@pytest.mark.parametrize("field", ["pursuable_minor", "months_in_arrears", "account_id"])
def test_a_key_cannot_be_changed(field):
    key = PriorityKey(1, 2, "a")
    with pytest.raises(AttributeError):
        setattr(key, field, getattr(key, field))


def test_a_key_does_not_compare_with_other_types():
    assert PriorityKey(1, 2, "a") != (-1, -2, "a")
    with pytest.raises(TypeError):
        sorted([PriorityKey(1, 2, "a"), None])


@pytest.mark.parametrize(
    ("fields", "error", "name"),
    [
        ((1.0, 1, "a"), TypeError, "pursuable_minor"),
        ((1, True, "a"), TypeError, "months_in_arrears"),
        ((1, 1, None), TypeError, "account_id"),
        ((2**63, 1, "a"), ValueError, "pursuable_minor"),
    ],
)
def test_a_bad_field_is_refused_by_name(fields, error, name):
    with pytest.raises(error, match=name):
        PriorityKey(*fields)
