"""The Adyen adapter, against Adyen's OpenAPI files and its signed samples."""

import json
from functools import cache

import pytest
from jsonschema import Draft202012Validator, ValidationError

from adapters.adyen import Adyen
from adapters.interface import Account, Forged, Unsupported
from adapters.vocabulary import DisputeNews, Notice, Outcome, Step, Submission, Usage
from tests.adapters import canned
from tests.adapters.canned import ADYEN, CARD, REFERENCE, encoded, reply
from tests.adapters.canned import adyen_batch as batch
from tests.adapters.canned import adyen_error as error
from tests.adapters.canned import adyen_item as item
from tests.adapters.canned import adyen_payment as payment
from tests.support.samples import sample_path

ADAPTER = Adyen()
APPROVED, HARD, SOFT, UNKNOWN, PENDING = (
    Outcome[name] for name in ("APPROVED", "HARD_DECLINE", "SOFT_DECLINE", "UNKNOWN", "PENDING")
)
CHECKOUT, WEBHOOKS = "CheckoutService-v72.json", "Webhooks-v1.json"
PUBLISHED_TEST_KEY = "74F490DD33F7327BAECC88B2947C011FC02D014A473AAA33A8EC93E4DC069174"
RETURN = {"redirectResult": "Ab02b4c0!BQABAg==", "other": "ignored"}
REDIRECT = {"type": "redirect", "method": "GET", "url": canned.CHALLENGE_URL}


@cache
def openapi(name):
    return json.loads(sample_path(f"adyen/{name}").read_text())


def without_one_of(schema):
    """Adyen's alternatives overlap, so that its own examples match several."""
    if isinstance(schema, dict):
        return {"anyOf" if key == "oneOf" else key: without_one_of(value) for key, value in schema.items()}
    return [without_one_of(each) for each in schema] if isinstance(schema, list) else schema


@cache
def components(name):
    return {"schemas": without_one_of(openapi(name)["components"]["schemas"])}


def validate(body, described, name=CHECKOUT):
    schema = described["content"]["application/json"]["schema"]
    Draft202012Validator(schema | {"components": components(name)}).validate(body)


def operation(asked):
    path = ADAPTER.request(asked, CARD, ADYEN).path
    return openapi(CHECKOUT)["paths"][path.replace("PSP1", "{paymentPspReference}")]["post"]


def call(step=Step.AUTHORIZE, **fields):
    return canned.call(step, **{"attempt_ref": "PSP1", "fields": RETURN, "token": "tok_1"} | fields)


def sent(asked):
    return json.loads(ADAPTER.request(asked, CARD, ADYEN).body)


def notices(*items):
    return ADAPTER.read_callback(encoded(batch(*items)), None)


def verify(*items, account=ADYEN):
    return ADAPTER.verify_callback({}, encoded(batch(*items)), account, 0)


@pytest.mark.parametrize(
    "asked",
    [
        *(call(usage=usage, network_ref="n1", descriptor="Shop") for usage in Usage),
        call(capture=False),
        call(amount=0, usage=Usage.SAVING),
        *(call(step) for step in (Step.RESUME, Step.CAPTURE, Step.VOID, Step.REFUND)),
        call(Step.VOID, attempt_ref=None, attempt="ch_1"),
    ],
)
def test_each_request_fits_adyens_schema(asked):
    validate(sent(asked), operation(asked)["requestBody"])
    with pytest.raises(ValidationError):
        validate(sent(asked) | {"misspelt": 1}, operation(asked)["requestBody"])
    assert len(ADAPTER.request(call(asked.step, reference="r" * 40), CARD, ADYEN).headers["Idempotency-Key"]) <= 64


def test_a_saved_card_has_the_stored_credential_flags():
    def flags(body):
        scheme_id = body["paymentMethod"].get("networkPaymentReference")
        return body["shopperInteraction"], body.get("recurringProcessingModel"), scheme_id

    assert {usage: flags(sent(call(usage=usage, network_ref="n1"))) for usage in Usage} == {
        Usage.ONCE: ("Ecommerce", None, None),
        Usage.SAVING: ("Ecommerce", "UnscheduledCardOnFile", None),
        Usage.SAVED: ("ContAuth", "CardOnFile", "n1"),
        Usage.OFF_SESSION: ("ContAuth", "UnscheduledCardOnFile", "n1"),
    }


def test_the_accounts_capture_delay_never_decides():
    assert sent(call())["captureDelayHours"] == 0
    held = sent(call(capture=False))
    assert (held["additionalData"], held.get("captureDelayHours")) == ({"manualCapture": "true"}, None)


@pytest.mark.parametrize(
    ("ours", "currency", "theirs"),
    [
        (18_600, "KWD", 18_600),
        (100, "JPY", 100),
        (1_000, "UGX", 1_000),
        (5, "ISK", 500),
        (5, "CLP", 500),
        (900, "IDR", 9),
        (900, "CVE", 9),
    ],
)
def test_amounts_cross_in_adyens_units(ours, currency, theirs):
    money, amount = {"amount": ours, "currency": currency.lower()}, {"value": theirs, "currency": currency}
    assert [sent(call(step, **money))["amount"] for step in (Step.AUTHORIZE, Step.CAPTURE, Step.REFUND)] == [amount] * 3
    assert ADAPTER.read_reply(call(**money), reply(payment(amount=amount))).outcome is APPROVED
    assert notices(item("AUTHORISATION", REFERENCE, value=theirs, currency=currency))[0].amount == ours


def test_an_amount_is_never_rounded_in_either_direction():
    with pytest.raises(Unsupported):
        sent(call(amount=950, currency="idr"))
    assert notices(item("AUTHORISATION", REFERENCE, value=550, currency="ISK")) == [Notice("PSP1:AUTHORISATION:true")]


@pytest.mark.parametrize(
    ("asked", "status", "body", "outcome"),
    [
        (call(), 200, payment(), APPROVED),
        (call(), 200, payment(amount={"value": 1098, "currency": "USD"}), UNKNOWN),
        (call(), 200, payment(amount={"value": 1099, "currency": "EUR"}), UNKNOWN),
        (call(), 200, payment(merchantReference="ch_other"), UNKNOWN),
        (call(), 200, {"resultCode": "Authorised", "pspReference": "PSP1"}, UNKNOWN),
        (call(), 200, payment("PartiallyAuthorised"), UNKNOWN),
        (call(), 200, payment("ChallengeShopper"), UNKNOWN),
        (call(), 200, payment("Received"), PENDING),
        (call(), 200, payment("RedirectShopper", action=REDIRECT), PENDING),
        (call(), 200, payment("RedirectShopper", action=REDIRECT | {"method": "POST"}), UNKNOWN),
        (call(), 200, payment("Refused", refusalReasonCode="6", refusalReason="Expired Card"), HARD),
        (call(), 200, payment("Cancelled", refusalReasonCode="22"), HARD),
        (call(), 200, payment("Error", refusalReasonCode="4"), SOFT),
        (call(), 200, payment("Error"), UNKNOWN),
        (call(), 422, error(422, "101"), HARD),
        (call(), 422, error(422, "14_030"), SOFT),
        (call(), 422, error(422, "704"), UNKNOWN),
        (call(), 500, error(500, "905"), UNKNOWN),
        (call(Step.RESUME), 200, payment(), APPROVED),
        (call(Step.RESUME), 200, payment("Refused", refusalReasonCode="11"), HARD),
        (call(Step.RESUME), 422, error(422, "101"), UNKNOWN),
        (call(Step.CAPTURE), 201, canned.adyen_received(sent(call(Step.CAPTURE))), PENDING),
        (call(Step.VOID), 201, canned.adyen_received(sent(call(Step.VOID))), PENDING),
        (call(Step.REFUND), 201, canned.adyen_received(sent(call(Step.REFUND))), PENDING),
        (call(Step.REFUND), 201, canned.adyen_received(sent(call(Step.REFUND, amount=1))), UNKNOWN),
        (call(Step.REFUND), 422, error(422, "167"), SOFT),
    ],
)
def test_each_reply_that_adyens_schema_allows_has_its_outcome(asked, status, body, outcome):
    assert ADAPTER.read_reply(asked, reply(body, status)).outcome is outcome
    validate(body, operation(asked)["responses"][str(status)])


def test_a_browser_cannot_bring_back_another_payments_result():
    resume = call(Step.RESUME, provider_ref="PSP1")
    unnamed = {"resultCode": "Authorised", "amount": {"value": 1099, "currency": "USD"}}
    assert ADAPTER.read_reply(resume, reply(unnamed | {"pspReference": "PSP1"})).outcome is APPROVED
    for other in (unnamed | {"pspReference": "PSP9"}, {"resultCode": "Refused"}, payment(merchantReference="ch_9")):
        assert ADAPTER.read_reply(resume, reply(other)).outcome is UNKNOWN


def test_a_garbled_return_does_not_use_up_the_real_ones_key():
    keys = {
        ADAPTER.request(call(Step.RESUME, fields={"redirectResult": r}), None, ADYEN).headers["Idempotency-Key"]
        for r in "aab"
    }
    assert len(keys) == 2
    with pytest.raises(Unsupported):
        sent(call(Step.RESUME, fields={}))


def test_adyens_example_replies_are_read():
    examples = {name: each["value"] for name, each in openapi(CHECKOUT)["components"]["examples"].items()}
    direct = ADAPTER.read_reply(call(reference="string"), reply(examples["post-payments-card-direct-200"]))
    assert (direct.outcome, direct.provider_ref) == (APPROVED, "993617895204576J")
    challenge = examples["post-payments-card-3d-secure-redirect-200"]
    assert ADAPTER.read_reply(call(), reply(challenge)).action.url == challenge["action"]["url"]
    outcomes = [
        ADAPTER.read_reply(call(), reply(examples[f"generic-{n}"], n)).outcome for n in (400, 401, 403, 422, 500)
    ]
    assert outcomes == [SOFT, SOFT, SOFT, SOFT, UNKNOWN]


@pytest.mark.parametrize("name", ["backslash", "colon", "forwardslash", "mixed"])
def test_adyens_signed_samples_verify_until_a_signed_field_changes(name):
    sample = json.loads(sample_path(f"adyen/{name}_notification.json").read_text())
    account = Account({"hmac_key": PUBLISHED_TEST_KEY}, {})
    verify(sample, account=account)
    signed = ("pspReference", "originalReference", "merchantAccountCode", "merchantReference", "eventCode", "success")
    amounts = [sample["amount"] | {"value": 1}, sample["amount"] | {"currency": "XXX"}]
    for change in [*({field: "x"} for field in signed), *({"amount": amount} for amount in amounts)]:
        with pytest.raises(Forged, match="wrong"):
            verify(sample | change, account=account)


def test_one_bad_item_refuses_the_whole_batch():
    good = item("AUTHORISATION", REFERENCE)
    verify(good, good)
    for bad in ([], [good, good | {"success": "false"}], [good, good | {"additionalData": {}}]):
        with pytest.raises(Forged):
            verify(*bad)
    with pytest.raises(Forged, match="not hexadecimal"):
        verify(good, account=Account({"hmac_key": "typo"}, {}))


def test_text_cannot_be_moved_between_fields_under_one_signature():
    genuine = item("AUTHORISATION", f"shop:{REFERENCE}")
    with pytest.raises(Forged, match="ambiguous"):
        verify(genuine | {"merchantAccountCode": "ShopECOM:shop", "merchantReference": REFERENCE})


@pytest.mark.parametrize("code", ["AUTHORISATION", "CHARGEBACK"])
@pytest.mark.parametrize("success", ["true", "false"])
def test_fields_outside_the_signature_change_nothing(code, success):
    plain = item(code, REFERENCE, success)
    extra = {"networkTxReference": "1", "disputeStatus": "Won", "defensePeriodEndsAt": "2001-01-01T00:00:00Z"}
    assert notices(plain | {"reason": "Acquirer Error", "additionalData": extra}) == notices(plain)


@pytest.mark.parametrize(
    ("code", "success", "step", "outcome"),
    [
        ("AUTHORISATION", "true", Step.AUTHORIZE, APPROVED),
        ("AUTHORISATION", "false", Step.AUTHORIZE, HARD),
        ("AUTHORISATION", "maybe", Step.AUTHORIZE, UNKNOWN),
        ("OFFER_CLOSED", "true", Step.AUTHORIZE, HARD),
        ("CAPTURE", "true", Step.CAPTURE, APPROVED),
        ("CAPTURE", "false", Step.CAPTURE, HARD),
        ("CANCELLATION", "true", Step.VOID, APPROVED),
        ("TECHNICAL_CANCEL", "false", Step.VOID, HARD),
        ("REFUND", "true", Step.REFUND, APPROVED),
        ("REFUNDED_REVERSED", "true", Step.REFUND, HARD),
    ],
)
def test_an_event_decides_the_operation_whose_reference_it_echoes(code, success, step, outcome):
    event = item(code, sent(call(step))["reference"], success, original="" if step is Step.AUTHORIZE else "PSP0")
    [notice] = notices(event)
    assert (notice.reference, notice.result.outcome) == (REFERENCE, outcome)
    if code == "OFFER_CLOSED":  # whose schema has no place for the signature
        del event["additionalData"]
    validate(batch(event), openapi(WEBHOOKS)["webhooks"][f"/{code}"]["post"]["requestBody"], WEBHOOKS)


@pytest.mark.parametrize("code", ["CANCELLATION", "REFUND", "REFUND_FAILED", "REFUNDED_REVERSED", "CANCEL_OR_REFUND"])
def test_a_change_made_at_adyen_never_passes_for_the_payments_outcome(code):
    assert notices(item(code, REFERENCE)) == [Notice(f"PSP1:{code}:true")]


def test_an_automatic_capture_decides_nothing_by_itself():
    sent_on, refused = notices(item("CAPTURE", REFERENCE), item("CAPTURE", REFERENCE, "false"))
    assert (sent_on.result, sent_on.submission.rejected, refused) == (None, False, Notice("PSP1:CAPTURE:false"))


@pytest.mark.parametrize(
    ("code", "step"),
    [("CAPTURE_FAILED", Step.CAPTURE), ("CAPTURE_FAILED", Step.AUTHORIZE), ("REFUND_FAILED", Step.REFUND)],
)
def test_a_rejection_by_the_scheme_is_no_decline(code, step):
    event = item(code, sent(call(step))["reference"], original="PSP0")
    [notice] = notices(event)
    assert (notice.reference, notice.result, notice.submission) == (REFERENCE, None, Submission(True, 1767225600_000))
    validate(batch(event), openapi(WEBHOOKS)["webhooks"][f"/{code}"]["post"]["requestBody"], WEBHOOKS)
    assert notices(event | {"eventDate": "soon"})[0].submission == Submission(True, 0)


def test_a_dispute_opens_with_its_chargeback_and_a_reversal_is_not_yet_a_win():
    codes = "REQUEST_FOR_INFORMATION NOTIFICATION_OF_CHARGEBACK CHARGEBACK CHARGEBACK_REVERSED SECOND_CHARGEBACK"
    heard = notices(*(item(code, REFERENCE, psp="D1") for code in [*codes.split(), "PREARBITRATION_WON"]))
    assert [each.dispute for each in heard] == [
        DisputeNews("D1", s, 1099, "usd", stage=n) for s, n in (("open", 1), ("open", 1), ("lost", 2), ("won", 2))
    ]
    assert len({each.event_id for each in heard}) == 4


def test_none_of_adyens_example_events_but_an_authorisation_approves_a_payment():
    examples = [each["value"] for each in openapi(WEBHOOKS)["components"]["examples"].values()]
    heard = [n for each in examples if "notificationItems" in each for n in ADAPTER.read_callback(encoded(each), None)]
    approvals = {n.event_id.split(":")[1] for n in heard if n.result and n.result.outcome is APPROVED}
    assert approvals == {"AUTHORISATION"}


def test_a_withdrawn_pre_arbitration_is_left_for_an_operator():
    [notice] = notices(item("PREARBITRATION_ISSUER_WITHDRAWN", REFERENCE))
    assert (notice.reference, notice.dispute) == (None, None)


def test_a_request_for_a_challenge_is_one_that_adyens_specification_allows():
    body = sent(asked := call(three_d_secure="challenge"))
    validate(body, operation(asked)["requestBody"])
    assert body["authenticationData"] == {"attemptAuthentication": "always"}
    assert body["threeDS2RequestData"] == {"threeDSRequestorChallengeInd": "03"}
