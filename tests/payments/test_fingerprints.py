"""A request has the fingerprint that the first release stored for it, so its repeat is replayed after an upgrade."""

import pytest

from gateway.core.params import parse_params
from gateway.payments.idempotency import fingerprint_of
from gateway.wire.params import CustomerUpdate, PaymentConfirm
from hotpath import decode_form

STORED = [
    (
        PaymentConfirm,
        "payment_method_options[card][request_three_d_secure]=automatic",
        "2485be65573f8c171d49ce1341f3c3df",
    ),
    (PaymentConfirm, "payment_method_options[card]=", "c65c8141cd64a7239d4295c527402827"),
    (CustomerUpdate, "invoice_settings[default_payment_method]=", "e0bfd2f37f8b2e03a5e91e0a3a1f0aef"),
]


@pytest.mark.parametrize(("schema", "form", "stored"), STORED)
def test_a_parameter_whose_default_has_changed_keeps_its_fingerprint(schema, form, stored):
    assert fingerprint_of("POST /x", parse_params(decode_form(form.encode()), schema)).hex() == stored
