"""Card numbers are masked in providers' replies and callbacks."""

import pytest

from adapters.vocabulary import Action, Outcome, Reason, Result, unknown
from cde_proxy.masking import MAX_CODE_CHARS, mask_body, mask_result
from tests.support.samples import sample_path

VISA, MASKED = "4242424242424242", "************4242"
NO_KNOWN_SCHEME = "9792020000000001"
PSP = frozenset({"pspReference"})


@pytest.mark.parametrize("number", [VISA, NO_KNOWN_SCHEME])
@pytest.mark.parametrize("separator", ["", " ", "-", "%20", "."])
@pytest.mark.parametrize("numeric", [True, False])
def test_the_number_that_was_sent_is_masked_in_every_field(number, separator, numeric):
    echo = separator.join(number[at : at + 4] for at in range(0, 16, 4))
    result = Result(Outcome.PENDING, None, f"x{echo}y", echo, action=Action("upi", f"u?{echo}"), network_ref=f"7{echo}")
    assert number[:4] + separator + number[4:8] not in repr(mask_result(result, number, numeric_references=numeric))


def test_a_reference_that_looks_like_a_card_survives_only_where_the_adapter_declares_such():
    result = Result(Outcome.APPROVED, raw_code=VISA, provider_ref=VISA)
    assert mask_result(result, None) == Result(Outcome.APPROVED, raw_code=MASKED, provider_ref=MASKED)
    kept = mask_result(result, "5555555555554444", numeric_references=True)
    assert kept == Result(Outcome.APPROVED, raw_code=MASKED, provider_ref=VISA)


def test_a_code_is_masked_before_it_is_cut_and_holds_no_control_character():
    code = "\0" * (MAX_CODE_CHARS - 12) + VISA
    assert mask_result(Result(Outcome.HARD_DECLINE, raw_code=code), None).raw_code.strip() == "*" * 12


@pytest.mark.parametrize("reference", ["x" * 256, "a\0b", "\ud800"])
def test_an_approval_whose_reference_cannot_be_stored_is_unknown(reference):
    assert mask_result(Result(Outcome.APPROVED, provider_ref=reference), None) == unknown(Reason.UNCLEAR_REPLY)


@pytest.mark.parametrize(
    ("body", "masked"),
    [
        (f'{{ "pspReference" : "{VISA}", "note":"{VISA}"}}', f'{{ "pspReference" : "{VISA}", "note":"{MASKED}"}}'),
        (f'{{"pspReference": {{"a": {VISA}}}}}', f'{{"pspReference": {{"a": "{MASKED}"}}}}'),
        (f'{{"pspReference": "card {VISA}"}}', f'{{"pspReference": "card {MASKED}"}}'),
        (f'["\\u0034{VISA[1:]}", 0.{VISA}]', f'["{MASKED}", 0.{VISA}]'),
        (f"pspReference={VISA}&a=1", f"pspReference={MASKED}&a=1"),
        (f'{{"cut": "{VISA}', f'{{"cut": "{MASKED}'),
    ],
)
def test_a_body_changes_only_where_it_holds_a_card_number(body, masked):
    assert mask_body(body.encode(), PSP) == masked.encode()


@pytest.mark.parametrize("name", ["backslash", "colon", "forwardslash", "mixed"])
def test_adyens_sample_callbacks_come_through_unchanged(name):
    body = sample_path(f"adyen/{name}_notification.json").read_bytes()
    assert mask_body(body, PSP) == body
