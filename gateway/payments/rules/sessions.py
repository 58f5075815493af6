"""Checkout Sessions: how one is made, and how it follows its payment.

A session has no version of its own. It is a field of the one intent that can pay it, so whatever stops that intent from
being paid twice does the same for the session. Every commit of the intent passes through `follow`, which moves the
session on in the same record:

    open       the intent can take an attempt, or has one that is being sent or waits for the buyer
    awaiting   an attempt has no outcome, and the buyer has nothing left to do. No other attempt will follow it
    complete   an attempt was approved, or the awaited one has ended either way
    expired    the intent was canceled while the session was open

So a session expires only by its intent's cancellation. The lifecycle table allows that only when no money can be taken
any more, and has no way back from it.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.core.ids import child_id
from gateway.core.params import invalid, missing
from gateway.core.settings import Payments as Limits
from gateway.events.catalog import LineItem
from gateway.events.objects import CheckoutSession, Customer, Intent, SessionStage, State, Status
from gateway.events.records import CustomerRecord, Payment, Signal, Source, with_part
from gateway.payments.lifecycle import Cause, IntentRefusal, move
from gateway.payments.rules import customers, intents
from gateway.payments.rules.attempts import is_startable
from gateway.payments.rules.operations import latest_attempt
from gateway.wire import checkout_params as checkout
from gateway.wire import params as wire
from gateway.wire.amounts import read_amount, read_currency, render_amount
from gateway.wire.checkout_params import SessionCreate
from gateway.wire.countries import country_names
from gateway.wire.params import unsupported
from gateway.wire.render import method_types

SHORTEST_LIFE_MS, LONGEST_LIFE_MS = 30 * 60_000, DAY_MS  # as at Stripe
CLOCK_SLACK_MS = 120_000  # a shop asks for exactly either limit, by its own clock and a moment earlier

_APPROVED = (Status.SUCCEEDED, Status.REQUIRES_CAPTURE)
_HOSTED = (None, "hosted", "hosted_page")


def session_id_of(intent_id: str) -> str:
    return f"cs_{intent_id.partition('_')[2]}"


def intent_ids_of(session_id: str) -> tuple[str, str]:
    """Its intent has one of these, according to its mode."""
    digits = session_id.removeprefix("cs_")
    return f"pi_{digits}", f"seti_{digits}"


def check_offered(params: SessionCreate) -> None:
    """Refuses what Tillgate does not do, and what does not suit the mode, before anything is looked up."""
    if params.mode == "subscription":
        raise Refusal("parameter_unsupported", f"mode cannot be subscription. {checkout.SUBSCRIPTIONS}.", param="mode")
    if params.automatic_tax and params.automatic_tax.enabled:
        raise unsupported("automatic_tax[enabled]", checkout.TAX)
    if params.managed_payments and params.managed_payments.enabled:
        raise unsupported("managed_payments[enabled]", "Tillgate is never the merchant of record")
    if params.allow_promotion_codes:
        raise unsupported("allow_promotion_codes", checkout.DISCOUNTS)
    if params.ui_mode not in _HOSTED:
        raise unsupported("ui_mode", "Only the hosted page is offered. Leave it out, and redirect to the session's url")
    for place, item in enumerate(params.line_items):
        if item.adjustable_quantity and item.adjustable_quantity.enabled:
            raise unsupported(f"line_items[{place}][adjustable_quantity]", checkout.FIXED_TOTAL)
    for place, field in enumerate(params.custom_fields or ()):
        if not field.optional:
            why = "The page cannot ask for it, and the order would be paid without it. Ask first, or make it optional"
            raise unsupported(f"custom_fields[{place}]", why)
    if shipping := params.shipping_address_collection:
        listed = set(shipping.allowed_countries) - {"ZZ"}  # which is in Stripe's list, and is no place
        if not listed or not listed <= country_names().keys():
            raise invalid("shipping_address_collection[allowed_countries]", "a list of ISO 3166 codes, such as GB")
    for name in ("line_items", "payment_intent_data") if params.mode == "setup" else ("setup_intent_data",):
        if getattr(params, name):
            raise invalid(name, f"left out in {params.mode} mode")
    if params.mode == "payment" and not params.line_items:
        raise missing("line_items")
    for name in ("customer_email", "customer_creation"):
        if params.customer and getattr(params, name) not in (None, "if_required"):
            raise invalid(name, "left out when customer is given")


def create(
    intent_id: str,
    merchant: str,
    params: SessionCreate,
    items: Sequence[LineItem],
    customer: Customer | None,
    cause: Cause,
) -> Payment:
    shared: dict[str, Any] = {"customer": params.customer, "payment_method_options": params.payment_method_options}
    if data := params.payment_intent_data or params.setup_intent_data:
        shared |= asdict(data)
    options = {name: getattr(params, name) for name in ("customer_email", *checkout.OPTIONS)}
    if params.mode == "setup":
        payment = intents.create(intent_id, merchant, wire.SetupCreate(**shared), cause)
        options["currency"] = params.currency and read_currency(params.currency)
    else:
        amount, currency = _total(items, params.currency)
        terms = wire.PaymentCreate(amount=amount, currency=currency, **shared)
        payment = intents.create(intent_id, merchant, terms, cause)
    session = CheckoutSession(
        session_id_of(intent_id),
        _expiry_ms(params.expires_at, cause.at_ms),
        success_url=params.success_url,
        cancel_url=params.cancel_url,
        client_reference_id=params.client_reference_id,
        email=customer.email if customer else params.customer_email,
        metadata=wire.merge_metadata({}, params.metadata),
        options=msgspec.to_builtins({name: value for name, value in options.items() if value is not None}),
    )
    return replace(payment, intent=replace(_with_method_types(payment.intent, params), session=session))


def _total(items: Sequence[LineItem], wanted_currency: str | None) -> tuple[int, str]:
    """In the wire's units, with its currency."""
    currency = read_currency(wanted_currency) if wanted_currency else items[0].price.currency
    for place, item in enumerate(items):
        if item.price.currency != currency:
            raise invalid(f"line_items[{place}]", f"priced in {currency}, because a session has one currency")
    total = render_amount(sum(item.amount for item in items), currency)
    try:
        read_amount(total, currency, "The total of line_items")
    except Refusal as refusal:
        refusal.param = "line_items"
        raise
    return total, currency


def _expiry_ms(expires_at: int | None, now_ms: int) -> int:
    if expires_at is None:
        return now_ms // 1_000 * 1_000 + LONGEST_LIFE_MS
    if not SHORTEST_LIFE_MS - CLOCK_SLACK_MS <= expires_at * 1_000 - now_ms <= LONGEST_LIFE_MS + CLOCK_SLACK_MS:
        raise invalid("expires_at", f"from 30 minutes to 24 hours after now, which is {now_ms // 1_000}")
    return expires_at * 1_000


def _with_method_types(intent: Intent, params: SessionCreate) -> Intent:
    """Shops list all that they take at Stripe, so a type that cannot pay this is passed over while another can."""
    usable = possible = method_types(intent)
    for name in ("payment_method_types", "allowed_payment_method_types", "excluded_payment_method_types"):
        if listed := getattr(params, name):
            usable = tuple(rail for rail in usable if (rail in listed) != name.startswith("excluded"))
            if not usable:
                raise invalid(name, f"a list that leaves {' or '.join(possible)} to pay this session with")
    return replace(intent, method_types=usable)


def describe(payment: Payment, params: wire.Annotating, cause: Cause) -> Payment:
    session = session_of(payment)
    described = replace(session, metadata=wire.merge_metadata(session.metadata, params.metadata))
    return move(payment, Signal.DESCRIBED, cause, session=described)


def expire(payment: Payment, cause: Cause) -> Payment:
    """On request. An attempt that waits for the buyer must have been voided first, which may have expired it."""
    session = session_of(payment)
    if is_startable(payment.intent):
        return _cancel(payment, Signal.CANCELED, "abandoned", cause)
    if session.stage is SessionStage.EXPIRED and any(each.request == cause.request for each in payment.operations):
        return move(payment, Signal.DESCRIBED, cause)  # a version to commit the idempotency key with
    why = f"it is already {session.status}."
    if session.stage is SessionStage.OPEN:
        why = "the buyer's payment may yet succeed. Wait for checkout.session.completed, or try again shortly."
    raise Refusal("checkout_session_unexpected_state", f"You cannot expire {session.id}, because {why}")


def expire_if_due(payment: Payment, cause: Cause) -> Payment:
    if is_startable(payment.intent) and cause.at_ms >= session_of(payment).expires_ms:
        return _cancel(payment, Signal.SESSION_CLOSED, "automatic", cause)
    return payment


def cut_short(payment: Payment, signal: Signal, cause: Cause) -> Payment:
    """Ends an open session's time now. An attempt that has begun may still pay it, or else its timer expires it."""
    if (session := payment.intent.session) is None or not session.takes_attempts(cause.at_ms):
        return payment
    return move(payment, signal, cause, session=replace(session, expires_ms=cause.at_ms))


def check_confirm(before: Intent, edited: Intent, at_ms: int) -> None:
    """For a browser's confirm, before it voids or routes anything. `edited` has the details that the buyer gave."""
    _require_open(before, at_ms)
    countries = shipping_countries(edited)
    if countries and (edited.shipping or {}).get("address", {}).get("country") not in countries:
        raise Refusal("parameter_invalid", "Give an address in a country that the shop ships to.", param="shipping")


def shipping_countries(intent: Intent) -> Sequence[str]:
    """Where the buyer may have the order sent. It is empty if the address is not theirs to give."""
    assert intent.session is not None
    if intent.is_setup or (intent.shipping is not None and "shipping" not in intent.buyers_fields):
        return ()
    return tuple(intent.session.options.get("shipping_address_collection", {}).get("allowed_countries", ()))


def _require_open(intent: Intent, at_ms: int) -> None:
    """The timer may be late, so the time is checked as well as the stage."""
    if intent.session and not intent.session.takes_attempts(at_ms):
        ended = "is complete" if intent.session.status == "complete" else "has expired"
        raise IntentRefusal(intent, f"This checkout {ended}, and takes no new payment.", "checkout_session_not_open")


def follow(before: Payment, after: Payment, cause: Cause, limits: Limits) -> Payment:
    """Adds to a change of the payment what it means for the session, or refuses it if it would undercut the session."""
    if cause.source is Source.REQUEST and before.intent.seq:
        _check_request(before.intent, after.signals, cause)
    stage = session_of(after).stage
    if is_startable(after.intent) and _can_never_be_paid(after, cause, limits):
        after = _cancel(after, Signal.SESSION_CLOSED, "automatic", cause)
    status = after.intent.status
    if stage is SessionStage.OPEN:
        if status is Status.CANCELED:
            return _advance(after, Signal.SESSION_EXPIRED, SessionStage.EXPIRED, cause)
        if status in _APPROVED or _is_undecided(after):
            stage = SessionStage.COMPLETE if status in _APPROVED else SessionStage.AWAITING
            buyer = latest_attempt(after).billing_details or {}
            return _advance(after, Signal.SESSION_COMPLETED, stage, cause, buyer=buyer)
    elif stage is SessionStage.AWAITING and status in (*_APPROVED, Status.CANCELED):
        signal = Signal.SESSION_SUCCEEDED if status in _APPROVED else Signal.SESSION_FAILED
        return _advance(after, signal, SessionStage.COMPLETE, cause)
    return after


def _check_request(intent: Intent, signals: Sequence[Signal], cause: Cause) -> None:
    if is_attempt := Signal.CONFIRMED in signals:
        _require_open(intent, cause.at_ms)
    if Signal.REVISED in signals or Signal.METHOD_CLEARED in signals or (Signal.METHOD_SET in signals) != is_attempt:
        raise belongs_to_session(intent, "Its terms cannot be changed. Expire the session, and create another.")


def belongs_to_session(intent: Intent, advice: str) -> IntentRefusal:
    return IntentRefusal(intent, f"{intent.id} belongs to the Checkout Session {session_id_of(intent.id)}. {advice}")


def _can_never_be_paid(payment: Payment, cause: Cause, limits: Limits) -> bool:
    if session_of(payment).stage is not SessionStage.OPEN:
        return True  # the merchant has been told that it is complete, and so gets a failure rather than a second try
    # Recovery cannot tell which declines counted, and may have a later attempt to bring back.
    return payment.intent.failed_confirms >= limits.max_failed_confirms and cause.source is not Source.RECOVERY


def _is_undecided(payment: Payment) -> bool:
    intent = payment.intent
    if intent.status is not Status.PROCESSING:
        return False
    state = latest_attempt(payment).state
    return state is State.UNKNOWN or (state is State.WAITING and intent.action is None)


def _cancel(payment: Payment, signal: Signal, motive: str, cause: Cause) -> Payment:
    return move(payment, signal, cause, canceled_ms=cause.at_ms, cancellation_reason=motive)


def _advance(payment: Payment, signal: Signal, stage: SessionStage, cause: Cause, **changes: Any) -> Payment:
    return move(payment, signal, cause, session=replace(session_of(payment), stage=stage, **changes))


def record_buyer(payment: Payment, customer: Customer | None, cause: Cause) -> tuple[Payment, CustomerRecord | None]:
    """On completion, gives the buyer's details to the session's `customer`, or to a new one if that was asked for."""
    intent, session = payment.intent, session_of(payment)
    details: dict[str, Any] = (session.buyer or {}) | {"email": session.buyers_email, "shipping": intent.shipping}
    if intent.customer is None and session.options.get("customer_creation") == "always":
        customer = Customer(child_id("cus_", intent.id, cause.at_us), intent.merchant, 0)
        wanted = ["email", "name", "phone", "address", "shipping"]
        operations = with_part(payment.operations, replace(latest_attempt(payment), customer=customer.id))
        payment = replace(payment, intent=replace(intent, customer=customer.id), operations=operations)
    elif customer is None or customer.deleted:
        return payment, None
    else:
        wanted = [name for name, when in session.options.get("customer_update", {}).items() if when == "auto"]
        wanted += [] if customer.email else ["email"]
    changes = {name: details[name] for name in wanted if details.get(name)}
    if customer.seq and not changes:
        return payment, None
    return payment, customers.edit_customer(customer, wire.CustomerUpdate(**changes), None, cause)


def session_of(payment: Payment) -> CheckoutSession:
    assert payment.intent.session is not None
    return payment.intent.session
