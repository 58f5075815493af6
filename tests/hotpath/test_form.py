"""Form decoding, against urllib and what the stripe SDK sends."""

from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stripe._encode import _api_encode

from hotpath import FormError, decode_form

KEYS = st.text(st.characters(codec="utf-8", exclude_characters="\0[]"), min_size=1, max_size=5)
VALUES = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=10)
TREES = st.recursive(VALUES, lambda inner: st.dictionaries(KEYS, inner, min_size=1), max_leaves=10)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, TREES, max_size=4), st.sampled_from(["", "[]"]))
def test_what_the_sdk_encodes_comes_back(params, unescaped):
    assert decode_form(urlencode(list(_api_encode(params)), safe=unescaped).encode(), max_depth=99) == params


@pytest.mark.parametrize(
    ("body", "form"),
    [
        (b"", {}),
        (b"&&a&&b=&", {"a": "", "b": ""}),
        (b"a[0]=x&metadata[7]=n", {"a": {"0": "x"}, "metadata": {"7": "n"}}),
        (b"a[]=x&a%5b%5D=y&b[c][]=z", {"a": ["x", "y"], "b": {"c": ["z"]}}),
        (b"description=50% off", {"description": "50% off"}),
        (b"a=same&a=s%61me", {"a": "same"}),
        (b"a%3D%26=%2541", {"a=&": "%41"}),
    ],
)
def test_forms_as_people_type_them_are_understood(body, form):
    assert decode_form(body) == form


@pytest.mark.parametrize(
    ("body", "param", "cause"),
    [
        (b"a[b]=secret%ff", "a[b]", "UTF-8"),
        (b"a=secret%ed%a0%80", "a", "UTF-8"),
        (b"\xff=secret", None, "UTF-8"),
        (b"a=secret%00", "a", "NUL"),
        (b"a\0=secret", None, "NUL"),
        (b"=secret", None, "no name"),
        (b"[a]=secret", "[a]", "no name"),
        *(
            (name.encode() + b"=secret", name, "malformed brackets")
            for name in ["a[", "a]", "]", "a[b", "a[b]c", "a[b[c]]", "a[b]]", "a[][b]", "a[][]"]
        ),
        (b"a[b]=secret&a[b]=secret2", "a[b]", "twice"),
        (b"a=secret&a[b]=secret", "a[b]", "clashes"),
        (b"a[b]=secret&a=secret", "a", "clashes"),
        (b"a=&a[]=secret", "a[]", "clashes"),
        (b"a[]=secret&a=secret", "a", "clashes"),
        (b"a[]=secret&a[0]=secret", "a[0]", "clashes"),
        (b"a[0]=secret&a[]=secret", "a[]", "clashes"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause_but_not_the_value(body, param, cause):
    with pytest.raises(FormError, match=cause) as refusal:
        decode_form(body)
    assert refusal.value.param == param
    assert "secret" not in str(refusal.value)


def test_a_thousand_fields_are_the_most_by_default():
    assert decode_form(b"a[]=x&&" * 1000) == {"a": ["x"] * 1000}
    with pytest.raises(FormError, match="more than 1000 parameters"):
        decode_form(b"a[]=x&" * 1001)
    with pytest.raises(FormError, match="more than 1 parameters"):
        decode_form(b"a&b", max_fields=1)


def test_six_levels_are_the_most_by_default():
    assert decode_form(b"a[b][c][d][e][]=x") == {"a": {"b": {"c": {"d": {"e": ["x"]}}}}}
    for levels in (7, 100_000):
        with pytest.raises(FormError, match="more than 6 levels") as refusal:
            decode_form(b"a" + b"[b]" * (levels - 1))
        assert len(str(refusal.value)) < 200
