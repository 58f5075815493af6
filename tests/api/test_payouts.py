"""The payout routes of a running api, for a merchant who has never been paid."""

import pytest
import stripe

from gateway.core.ids import id_at


def test_a_payout_cannot_be_created_or_redirected_and_the_error_says_why(shop):
    for params in ({}, {"amount": 100, "currency": "usd", "destination": "ba_1"}):
        with pytest.raises(stripe.InvalidRequestError, match="on the merchant's schedule") as refused:
            shop.v1.payouts.create(params)
        assert (refused.value.http_status, refused.value.code) == (400, "payouts_not_allowed")


def test_what_is_not_there_is_an_empty_list_or_a_404(shop):
    assert shop.v1.payouts.list({"status": "in_transit", "arrival_date": {"gte": 1}}).data == []
    for wanted in (id_at("po_", 1, 0), "po_%00"):
        assert shop.request("GET", f"/v1/payouts/{wanted}").status_code == 404


def test_a_sandbox_starts_with_a_bank_account_and_a_sanctions_list(stack, shop):
    assert stack.cli_json("settlement-account", "show", shop.merchant["id"])["holder"] == "Sandbox merchant"
    checked = stack.cli("sanctions", "check", "Ejemplo Prohibído", check=False)
    assert (checked.returncode, "PROHIBIDO, Ejemplo" in checked.stdout) == (1, True)
