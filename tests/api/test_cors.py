"""A page on another site can confirm and read an intent with a publishable key, and do nothing else."""

import requests

PAGE = {"Origin": "https://shop.example"}
ALLOW = "Access-Control-Allow-Origin"


def test_only_the_confirm_and_status_routes_pass_a_preflight(shop):
    paths = ["payment_intents/pi_1/confirm", "setup_intents/seti_1/confirm"]
    paths += ["payment_intents/pi_1/status", "setup_intents/seti_1/status", "payment_intents", "refunds"]
    paths += ["payment_intents/pi_1", "payment_intents/pi_1/capture"]
    answers = {path: requests.options(f"{shop.api}/v1/{path}", headers=PAGE, timeout=30) for path in paths}
    assert [path for path, answer in answers.items() if answer.ok or ALLOW in answer.headers] == paths[:4]


def test_a_page_can_read_every_answer_to_a_publishable_key_and_none_to_a_secret_one(shop):
    intent, publishable = shop.create(), shop.merchant["publishable_key"]

    def confirm(key, headers=PAGE, **form):
        answer = shop.post(f"/v1/payment_intents/{intent.id}/confirm", form, key=key, headers=headers)
        return answer.status_code, answer.headers.get(ALLOW)

    secret = {"client_secret": intent.client_secret}
    assert confirm(publishable, **secret) == (200, "*")
    assert confirm(publishable, **secret, payment_method="pm_card_chargeDeclined") == (402, "*")
    assert confirm(publishable, client_secret="wrong") == (400, "*")
    assert confirm("pk_test_unknown", **secret) == (401, "*")
    assert confirm(publishable, headers={}, **secret) == (200, None)
    assert confirm(shop.merchant["secret_key"], payment_method="pm_card_visa") == (200, None)
