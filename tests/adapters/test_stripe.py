"""The Stripe adapter, against the SDK's own parameter lists and signatures and Stripe's example objects."""

import json
from urllib.parse import parse_qsl

import pytest
import stripe

from adapters.interface import Forged, Unsupported
from adapters.stripe import Stripe
from adapters.vocabulary import Action, DisputeNews, Notice, Outcome, Reason, Result, Step, Usage
from tests.adapters import canned
from tests.adapters.canned import CARD, NOW_S, REFERENCE, STRIPE, encoded, reply
from tests.adapters.canned import stripe_error as error
from tests.adapters.canned import stripe_intent as intent
from tests.support.samples import sample_path

ADAPTER = Stripe()
APPROVED, HARD, SOFT, UNKNOWN, PENDING, NOT_FOUND = (
    Outcome[name] for name in ("APPROVED", "HARD_DECLINE", "SOFT_DECLINE", "UNKNOWN", "PENDING", "NOT_FOUND")
)
SETUP = {"id": "pi_1", "object": "setup_intent", "status": "succeeded", "metadata": {"tillgate_reference": REFERENCE}}


def call(step=Step.AUTHORIZE, **fields):
    return canned.call(step, **{"prepared": "pi_1", "dispute_ref": "du_1"} | fields)


def form(asked):
    return dict(parse_qsl(ADAPTER.request(asked, CARD, STRIPE).body.decode()))


def refund(status="succeeded", reference=REFERENCE, amount=1099):
    metadata = {"tillgate_reference": reference} if reference else {}
    return {"id": "re_1", "status": status, "amount": amount, "currency": "usd", "metadata": metadata}


def dispute(status, submissions=0):
    details = {"due_by": NOW_S, "submission_count": submissions}
    found = {"id": "du_1", "status": status, "amount": 1099, "currency": "usd", "reason": "fraudulent"}
    return found | {"payment_intent": "pi_1", "evidence_details": details}


def notices(kind, thing):
    return ADAPTER.read_callback(encoded({"id": "evt_1", "type": kind, "data": {"object": thing}}), None)


@pytest.mark.parametrize(
    ("asked", "path", "params"),
    [
        (call(Step.PREPARE, descriptor="Shop"), "payment_intents", "PaymentIntentCreate"),
        (call(Step.PREPARE, amount=0), "setup_intents", "SetupIntentCreate"),
        *((call(usage=usage), "payment_intents/pi_1/confirm", "PaymentIntentConfirm") for usage in Usage),
        (call(amount=0, usage=Usage.SAVING), "setup_intents/pi_1/confirm", "SetupIntentConfirm"),
        (call(Step.CAPTURE), "payment_intents/pi_1/capture", "PaymentIntentCapture"),
        (call(Step.VOID), "payment_intents/pi_1/cancel", "PaymentIntentCancel"),
        (call(Step.VOID, amount=0), "setup_intents/pi_1/cancel", "SetupIntentCancel"),
        (call(Step.REFUND), "refunds", "RefundCreate"),
        (call(Step.EVIDENCE, amount=0, fields={"customer_name": "A"}), "disputes/du_1", "DisputeUpdate"),
        (call(Step.CONCEDE, amount=0), "disputes/du_1/close", "DisputeClose"),
    ],
)
def test_each_request_has_only_parameters_that_the_sdk_of_its_version_knows(asked, path, params):
    request = ADAPTER.request(asked, CARD, STRIPE)
    assert request.path == f"/v1/{path}"
    assert request.headers["Stripe-Version"] == stripe.api_version
    assert request.headers["Idempotency-Key"] == f"{REFERENCE}-{asked.step}"
    known = getattr(stripe.params, f"{params}Params").__annotations__
    assert {name.partition("[")[0] for name in form(asked)} <= known.keys()


@pytest.mark.parametrize("amount", [0, 1099])
def test_3d_secure_is_asked_for_only_if_the_merchant_did(amount):
    name = "payment_method_options[card][request_three_d_secure]"
    asked = [form(call(amount=amount, three_d_secure=each)).get(name) for each in (None, "any", "challenge")]
    assert asked == [None, "any", "challenge"]


def test_a_saved_card_has_the_stored_credential_flags():
    scheme_id = "payment_method_options[card][mit_exemption][network_transaction_id]"
    flags = {"off_session", "setup_future_usage", scheme_id}
    sent = {
        usage: {k: v for k, v in form(call(usage=usage, network_ref="n1")).items() if k in flags} for usage in Usage
    }
    assert sent == {
        Usage.ONCE: {},
        Usage.SAVED: {},
        Usage.SAVING: {"setup_future_usage": "off_session"},
        Usage.OFF_SESSION: {"off_session": "true", scheme_id: "n1"},
    }


def test_evidence_stays_text():
    sent = form(call(Step.EVIDENCE, fields={"uncategorized_text": "a&submit=false\né"}))
    assert sent == {"evidence[uncategorized_text]": "a&submit=false\né", "submit": "true"}


@pytest.mark.parametrize(
    ("ours", "currency", "theirs"),
    [(18_600, "kwd", 18_600), (100, "jpy", 100), (1_000, "ugx", 100_000), (5, "isk", 500), (70_000, "mga", 700)],
)
def test_amounts_cross_in_stripes_units(ours, currency, theirs):
    for step, name in ((Step.PREPARE, "amount"), (Step.CAPTURE, "amount_to_capture"), (Step.REFUND, "amount")):
        assert form(call(step, amount=ours, currency=currency))[name] == str(theirs)
    paid = intent(amount=theirs, currency=currency)
    assert ADAPTER.read_reply(call(amount=ours, currency=currency), reply(paid)).outcome is APPROVED
    assert notices("payment_intent.succeeded", paid)[0].amount == ours


@pytest.mark.parametrize(("amount", "currency"), [(70_050, "mga"), (18_605, "kwd"), (1_000, "iqd")])
def test_an_amount_that_stripe_cannot_express_is_never_rounded(amount, currency):
    with pytest.raises(Unsupported):
        form(call(Step.PREPARE, amount=amount, currency=currency))


@pytest.mark.parametrize(
    ("asked", "found", "outcome"),
    [
        (call(), intent(), APPROVED),
        (call(), intent(amount=1098), UNKNOWN),
        (call(), intent(amount_received=1), UNKNOWN),
        (call(), intent(currency="eur"), UNKNOWN),
        (call(), intent(id="pi_2"), UNKNOWN),
        (call(), SETUP, UNKNOWN),
        (call(), intent("requires_capture"), UNKNOWN),
        (call(capture=False), intent("requires_capture"), APPROVED),
        (call(amount=0), SETUP, APPROVED),
        (call(), intent("processing"), PENDING),
        (call(), intent("new_status"), UNKNOWN),
        (call(), intent("canceled"), HARD),
        (call(), intent("requires_payment_method"), NOT_FOUND),
        (call(), intent("requires_payment_method", last_payment_error={"code": "expired_card"}), HARD),
        (call(), intent("requires_payment_method", last_payment_error={"code": "new_code"}), NOT_FOUND),
        (call(), intent("requires_action", next_action={"redirect_to_url": {"url": "javascript:1"}}), NOT_FOUND),
        (call(Step.CAPTURE, amount=500), intent(amount_received=500), APPROVED),
        (call(Step.CAPTURE, amount=500), intent(), UNKNOWN),
        (call(Step.CAPTURE), intent("requires_capture"), NOT_FOUND),
        (call(Step.CAPTURE), intent("canceled"), HARD),
        (call(Step.VOID), intent("canceled"), APPROVED),
        (call(Step.VOID), intent("requires_capture"), NOT_FOUND),
        (call(Step.VOID), intent(), HARD),
        (call(Step.REFUND, provider_ref="re_1"), refund(), APPROVED),
        (call(Step.REFUND, provider_ref="re_1"), refund(amount=1), UNKNOWN),
        (call(Step.REFUND, provider_ref="re_1"), refund("pending"), PENDING),
        (call(Step.REFUND, provider_ref="re_1"), refund("failed"), HARD),
        (call(Step.EVIDENCE), dispute("under_review", 1), APPROVED),
        (call(Step.EVIDENCE), dispute("needs_response"), NOT_FOUND),
        (call(Step.EVIDENCE), dispute("lost"), HARD),
        (call(Step.CONCEDE), dispute("lost"), APPROVED),
        (call(Step.CONCEDE), dispute("needs_response"), NOT_FOUND),
    ],
)
def test_an_object_decides_only_the_call_and_the_money_that_it_is_about(asked, found, outcome):
    assert ADAPTER.read_inquiry(asked, reply(found)).outcome is outcome
    assert ADAPTER.read_reply(asked, reply(found)).outcome is (UNKNOWN if outcome is NOT_FOUND else outcome)


def test_a_challenge_gives_its_redirect_url():
    found = intent("requires_action", next_action={"redirect_to_url": {"url": canned.CHALLENGE_URL}})
    assert ADAPTER.read_reply(call(), reply(found)).action == Action("redirect", canned.CHALLENGE_URL)


@pytest.mark.parametrize(
    ("listed", "has_more", "outcome"),
    [
        ([refund(reference="re_other"), refund()], True, APPROVED),
        ([refund(reference=None)], False, NOT_FOUND),
        ([refund(reference=None)], True, UNKNOWN),
    ],
)
def test_a_refund_whose_id_we_never_learned_is_sought_by_our_reference(listed, has_more, outcome):
    assert ADAPTER.inquiry(call(Step.REFUND), STRIPE).path == "/v1/refunds?payment_intent=pi_1&limit=100"
    assert ADAPTER.read_inquiry(call(Step.REFUND), reply({"data": listed, "has_more": has_more})).outcome is outcome


def wrong_state(found):
    return error("payment_intent_unexpected_state", "invalid_request_error", payment_intent=found)


@pytest.mark.parametrize(
    ("step", "status", "body", "outcome", "blames_provider"),
    [
        (Step.AUTHORIZE, 402, error("card_declined", decline_code="pickup_card"), HARD, False),
        (Step.AUTHORIZE, 402, error("card_declined", decline_code="duplicate_transaction"), UNKNOWN, False),
        (Step.AUTHORIZE, 402, error("processing_error"), SOFT, True),
        (Step.AUTHORIZE, 402, error("processing_error", advice_code="do_not_try_again"), HARD, False),
        (Step.PREPARE, 400, error("amount_too_small", "invalid_request_error"), HARD, False),
        (Step.AUTHORIZE, 400, error("parameter_unknown", "invalid_request_error"), SOFT, True),
        (Step.AUTHORIZE, 429, error("rate_limit", "invalid_request_error"), SOFT, True),
        (Step.AUTHORIZE, 400, error(None, "idempotency_error"), UNKNOWN, False),
        (Step.AUTHORIZE, 500, error("processing_error", "api_error"), UNKNOWN, False),
        (Step.AUTHORIZE, 400, wrong_state(intent()), APPROVED, False),
        (Step.AUTHORIZE, 400, wrong_state(None), UNKNOWN, False),
        (Step.VOID, 400, wrong_state(intent("canceled")), APPROVED, False),
        (Step.VOID, 400, wrong_state(intent()), HARD, False),
        (Step.REFUND, 400, wrong_state(intent()), UNKNOWN, False),
    ],
)
def test_an_error_is_definite_only_where_it_shows_what_happened(step, status, body, outcome, blames_provider):
    result = ADAPTER.read_reply(call(step), reply(body, status))
    assert (result.outcome, result.blames_provider) == (outcome, blames_provider)
    assert ADAPTER.read_inquiry(call(step), reply(body, status)).outcome is UNKNOWN


def test_stripes_example_objects_are_read():
    examples = json.loads(sample_path("stripe/fixtures3.json").read_text())["resources"]
    ours = {"metadata": {"tillgate_reference": REFERENCE}}
    for kind, amount in (("payment_intent", 1099), ("setup_intent", 0)):
        prepared = ADAPTER.read_reply(call(Step.PREPARE, amount=amount), reply(examples[kind] | ours))
        assert prepared == Result(APPROVED, provider_ref=examples[kind]["id"])
    paid = examples["payment_intent"] | intent(latest_charge=examples["charge"])
    assert ADAPTER.read_reply(call(), reply(paid)).outcome is APPROVED
    assert ADAPTER.read_reply(call(Step.REFUND, amount=100), reply(examples["refund"] | ours)).outcome is APPROVED
    assert notices("charge.dispute.closed", examples["dispute"] | {"status": "lost"})[0].dispute.amount == 1000
    assert ADAPTER.read_callback(encoded(examples["event"]), None) == []


def signature(body, time_s=NOW_S, secret=STRIPE.credentials["webhook_secret"]):
    return stripe.WebhookSignature._compute_signature(f"{time_s}.{body}", secret)


def verify(header, body=b"{}"):
    return ADAPTER.verify_callback({"stripe-signature": header}, body, STRIPE, NOW_S)


def test_any_one_right_signature_will_do_and_is_the_nonce():
    old, right = signature("{}", secret="whsec_old"), signature("{}")
    assert verify(f"t={NOW_S},v1={old},v1={right},v0=00").nonce == verify(f"t={NOW_S},v1={right}").nonce == right


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("", "missing"),
        (f"t={NOW_S},v0={signature('{}')}", "malformed"),
        (f"t={NOW_S},v1={'é' * 64}", "malformed"),
        (f"t={NOW_S},v1={signature('{ }')}", "wrong"),
        (f"t={NOW_S + 1},v1={signature('{}')}", "wrong"),
        (f"t={NOW_S - 301},v1={signature('{}', NOW_S - 301)}", "stale"),
    ],
)
def test_a_forged_callback_is_refused_with_its_cause(header, cause):
    with pytest.raises(Forged, match=cause):
        verify(header)


def test_a_captures_callback_names_the_capture_and_not_the_attempt():
    assert form(call(Step.CAPTURE, reference="op_1"))["metadata[tillgate_capture]"] == "op_1"
    captured = intent(capture_method="manual", amount_received=500)
    assert notices("payment_intent.succeeded", captured) == [Notice("evt_1")]  # in Stripe's own dashboard
    captured["metadata"]["tillgate_capture"] = "op_1"
    expected = Notice("evt_1", "op_1", None, Result(APPROVED, provider_ref="pi_1"), 500, "usd")
    assert notices("payment_intent.succeeded", captured) == [expected]


def test_a_cancellation_declines_only_an_attempt_that_was_never_authorized():
    assert notices("payment_intent.canceled", intent("canceled", capture_method="manual", latest_charge="ch_1")) == []
    [notice] = notices("payment_intent.canceled", intent("canceled", capture_method="manual"))
    assert (notice.reference, notice.result.reason) == (REFERENCE, Reason.ATTEMPT_EXPIRED)


def test_a_refunds_callback_is_never_applied_to_its_attempt():
    [notice] = notices("refund.failed", refund("failed") | {"payment_intent": "pi_1"})
    assert (notice.reference, notice.prepared, notice.result.outcome) == (REFERENCE, None, HARD)
    assert notices("refund.created", refund(reference=None)) == [Notice("evt_1")]


def test_a_dispute_gives_a_notice_only_once_it_takes_money():
    assert notices("charge.dispute.created", dispute("warning_needs_response")) == []
    assert notices("charge.dispute.closed", dispute("prevented")) == [Notice("evt_1")]
    for theirs, ours in (("needs_response", "open"), ("under_review", "open"), ("won", "won"), ("lost", "lost")):
        news = DisputeNews("du_1", ours, 1099, "usd", "fraudulent", NOW_S)
        assert notices("charge.dispute.updated", dispute(theirs)) == [Notice("evt_1", prepared="pi_1", dispute=news)]
