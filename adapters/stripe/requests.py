"""Builds Stripe's requests."""

from collections.abc import Mapping
from urllib.parse import urlencode

from adapters.conventions import check_declared, segment, statement_text
from adapters.interface import Account, Card, HttpRequest, Unsupported
from adapters.stripe.objects import API_VERSION, CAPABILITIES, CAPTURE_REFERENCE, REFERENCE, THREE_DECIMALS, UNITS
from adapters.vocabulary import Call, Step, Usage

PAGE_REFUNDS = 100  # the most that Stripe lists at once

Form = Mapping[str, str | int | None]


def request(call: Call, card: Card | None, account: Account) -> HttpRequest:
    check_declared(call, CAPABILITIES)
    path, form = _path_and_form(call, card)
    headers = _headers(account) | {
        "Content-Type": "application/x-www-form-urlencoded",
        "Idempotency-Key": f"{call.reference}-{call.step}",
    }
    body = urlencode({name: value for name, value in form.items() if value is not None})
    return HttpRequest("POST", path, headers, body.encode())


def inquiry(call: Call, account: Account) -> HttpRequest:
    if call.step is Step.REFUND and call.provider_ref:
        path = f"/v1/refunds/{segment(call.provider_ref)}"
    elif call.step is Step.REFUND:
        path = f"/v1/refunds?payment_intent={segment(call.prepared)}&limit={PAGE_REFUNDS}"
    elif call.step in (Step.EVIDENCE, Step.CONCEDE):
        path = _dispute_path(call)
    elif call.step is Step.AUTHORIZE and call.amount:
        path = f"{_intent_path(call)}?{urlencode({'expand[0]': 'latest_charge'})}"
    else:
        path = _intent_path(call)
    return HttpRequest("GET", path, _headers(account))


def _headers(account: Account) -> dict[str, str]:
    return {"Authorization": f"Bearer {account.credentials['secret_key']}", "Stripe-Version": API_VERSION}


def _path_and_form(call: Call, card: Card | None) -> tuple[str, Form]:
    match call.step:
        case Step.PREPARE:
            return _intents_path(call), _creation(call)
        case Step.AUTHORIZE:
            return f"{_intent_path(call)}/confirm", _confirmation(call, card)
        case Step.CAPTURE:
            # The callback for a capture shows only the intent, so the intent has to carry the capture's reference.
            capture = {f"metadata[{CAPTURE_REFERENCE}]": call.reference}
            return f"{_intent_path(call)}/capture", {"amount_to_capture": _amount(call), **capture}
        case Step.VOID:
            return f"{_intent_path(call)}/cancel", {}
        case Step.REFUND:
            refund = {"payment_intent": segment(call.prepared), f"metadata[{REFERENCE}]": call.reference}
            return "/v1/refunds", {"amount": _amount(call), **refund}
        case Step.EVIDENCE:
            evidence = {f"evidence[{name}]": text for name, text in (call.fields or {}).items()}
            return _dispute_path(call), evidence | {"submit": "true"}
    return f"{_dispute_path(call)}/close", {}


def _intents_path(call: Call) -> str:
    return "/v1/payment_intents" if call.amount else "/v1/setup_intents"


def _intent_path(call: Call) -> str:
    return f"{_intents_path(call)}/{segment(call.prepared)}"


def _dispute_path(call: Call) -> str:
    return f"/v1/disputes/{segment(call.dispute_ref)}"


def _amount(call: Call) -> int:
    amount = UNITS.theirs(call.amount, call.currency)
    if call.currency in THREE_DECIMALS and amount % 10:
        raise Unsupported(f"Stripe takes {call.currency} only with a third decimal of 0")
    return amount


def _creation(call: Call) -> Form:
    form = {"allowed_payment_method_types[0]": "card", f"metadata[{REFERENCE}]": call.reference}
    if not call.amount:
        return form | {"usage": "off_session"}
    return {
        **form,
        "amount": _amount(call),
        "currency": call.currency,
        "capture_method": "automatic" if call.capture else "manual",
        "statement_descriptor_suffix": statement_text(call.descriptor),
    }


def _confirmation(call: Call, card: Card | None) -> Form:
    if card is None:
        raise Unsupported(f"{call.provider} cannot authorize without a card")
    form: dict[str, str | int | None] = {
        "payment_method_data[type]": "card",
        "payment_method_data[card][number]": card.number,
        "payment_method_data[card][exp_month]": card.exp_month,
        "payment_method_data[card][exp_year]": card.exp_year,
        "payment_method_data[card][cvc]": card.cvc,
        "payment_method_options[card][request_three_d_secure]": call.three_d_secure,
        "return_url": call.return_url,
    }
    if not call.amount:
        return form
    form["expand[0]"] = "latest_charge"  # which has the scheme's id for the payment
    if call.usage is Usage.SAVING:
        form["setup_future_usage"] = "off_session"
    elif call.usage is Usage.OFF_SESSION:
        form["off_session"] = "true"
        form["payment_method_options[card][mit_exemption][network_transaction_id]"] = call.network_ref
    return form
