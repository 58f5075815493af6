"""Renders the objects that are nested in an answer, whose types are in `parts`."""

from adapters.link import CardFacts
from adapters.vocabulary import Outcome, Reason
from gateway.events.objects import Intent, Operation, State, Status
from gateway.wire import parts
from gateway.wire.shapes import Object

_NO_CHECKS: parts.CardChecks = {"address_line1_check": None, "address_postal_code_check": None, "cvc_check": None}


def next_action(intent: Intent) -> parts.NextAction | None:
    action = intent.action
    if action is None or intent.status is not Status.REQUIRES_ACTION:
        return None
    if action.kind == "redirect":
        return {"type": "redirect_to_url", "redirect_to_url": {"url": action.url, "return_url": intent.return_url}}
    assert action.page is not None  # every UPI action is given one
    qr_code: parts.QrCode = {
        "data": action.url,
        "expires_at": (intent.expires_ms or 0) // 1_000,
        "image_url_png": f"{action.page}/qr.png",
        "image_url_svg": f"{action.page}/qr.svg",
    }
    upi: parts.UpiInstructions = {"hosted_instructions_url": action.page, "link": action.url, "qr_code": qr_code}
    return {"type": "upi_handle_redirect_or_display_qr_code", "upi_handle_redirect_or_display_qr_code": upi}


def next_action_for_server(intent: Intent) -> parts.NextAction | None:
    """A shop's server reads the type to choose between redirecting the buyer and leaving the action to its page."""
    shown = next_action(intent)
    if shown and intent.action and intent.action.in_page:
        shown["type"] = "use_stripe_sdk"
        shown["use_stripe_sdk"] = {"type": "three_d_secure_redirect", "url": intent.action.url}
    return shown


def outcome(attempt: Operation) -> parts.ChargeOutcome | None:
    kind: parts.OutcomeType
    network_status: parts.NetworkStatus
    if attempt.state is State.SUCCEEDED:
        kind, network_status, message = "authorized", "approved_by_network", "Payment complete."
    elif attempt.state is not State.FAILED:
        return None
    elif attempt.reason is Reason.NOT_SENT:
        kind, network_status, message = "invalid", "not_sent_to_network", "The payment was never sent."
    else:
        kind, network_status, message = "issuer_declined", "declined_by_network", "The payment was declined."
    return {
        "type": kind,
        "network_status": network_status,
        "reason": attempt.reason,
        "seller_message": message,
        "advice_code": "try_again_later" if attempt.outcome is Outcome.SOFT_DECLINE else None,
        "network_advice_code": None,
        "network_decline_code": attempt.raw_code if kind == "issuer_declined" else None,
    }


def _card(card: CardFacts) -> parts.CardBasics:
    return {
        "brand": card.brand,
        "last4": card.last4,
        "exp_month": card.exp_month,
        "exp_year": card.exp_year,
        "fingerprint": card.fingerprint,
        "funding": "unknown",
        "checks": _NO_CHECKS,
        "country": None,
        "regulated_status": None,
        "wallet": None,
    }


def method_card(card: CardFacts, preferred_network: str | None) -> parts.Card:
    return {
        **_card(card),
        "display_brand": card.brand,
        "generated_from": None,
        "networks": {"available": [card.brand], "preferred": preferred_network},
        "three_d_secure_usage": {"supported": True},
    }


def charged_method(attempt: Operation) -> parts.ChargedMethod | None:
    if attempt.card is None:
        return None if attempt.recovered else {"type": "upi", "upi": {"vpa": None}}
    card: parts.ChargedCard = {
        **_card(attempt.card),
        "network": attempt.card.brand,
        "network_transaction_id": attempt.network_ref,
        "amount_authorized": None,
        "authorization_code": None,
        "electronic_commerce_indicator": None,
        "installments": None,
        "mandate": None,
        "three_d_secure": None,
        "transaction_link_id": None,
    }
    return {"type": "card", "card": card}


def refund_destination(attempt: Operation) -> parts.RefundDestination | None:
    if attempt.card is None:
        return None if attempt.recovered else {"type": "upi"}
    return {"type": "card", "card": {"type": "refund"}}


def disputed_method(attempt: Operation) -> parts.DisputedMethod | None:
    if (card := attempt.card) is None:
        return None if attempt.recovered else {"type": "upi"}
    return {
        "type": "card",
        "card": {"brand": card.brand, "network": card.brand, "case_type": "chargeback", "network_reason_code": None},
    }


def address(stored: Object | None) -> parts.Address:
    given = (stored or {}).get
    return {
        "city": given("city"),
        "country": given("country"),
        "line1": given("line1"),
        "line2": given("line2"),
        "postal_code": given("postal_code"),
        "state": given("state"),
    }


def shipping(stored: Object | None) -> parts.Shipping | None:
    if stored is None:
        return None
    return {
        "name": stored["name"],
        "address": address(stored["address"]),
        "carrier": stored.get("carrier"),
        "phone": stored.get("phone"),
        "tracking_number": stored.get("tracking_number"),
    }


def billing_details(stored: Object | None) -> parts.BillingDetails:
    return _billing_details(stored) if stored else _NO_BILLING_DETAILS


def _billing_details(stored: Object) -> parts.BillingDetails:
    given = stored.get
    return {
        "address": address(given("address")),
        "email": given("email"),
        "name": given("name"),
        "phone": given("phone"),
        "tax_id": given("tax_id"),
    }


_NO_BILLING_DETAILS = _billing_details({})
