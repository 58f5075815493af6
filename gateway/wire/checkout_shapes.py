"""A Checkout Session as Stripe's SDKs expect it, rendered from the intent that holds it."""

from typing import Any, Literal

import msgspec

from gateway.core.ids import created_ms
from gateway.events import objects
from gateway.events.objects import Intent, Status
from gateway.wire import checkout_params as sent
from gateway.wire import checkout_parts as parts
from gateway.wire import nested
from gateway.wire.amounts import render_amount
from gateway.wire.render import method_types
from gateway.wire.shapes import Object, Shape

PaymentStatus = Literal["paid", "unpaid", "no_payment_required"]


class CheckoutSession(Shape, kw_only=True, tag="checkout.session"):
    mode: Literal["payment", "setup"]
    status: Literal["open", "complete", "expired"]
    payment_status: PaymentStatus
    url: str | None
    expires_at: int
    success_url: str | None
    cancel_url: str | None
    client_reference_id: str | None
    customer: str | None
    customer_email: str | None = None
    customer_details: parts.CustomerDetails | None
    payment_method_types: tuple[str, ...]
    payment_intent: str | None = None
    setup_intent: str | None = None
    currency: str | None = None
    amount_subtotal: int | None = None
    amount_total: int | None = None
    total_details: parts.TotalDetails | None = None
    collected_information: parts.CollectedInformation | None = None
    consent: parts.Consent | None = None
    line_items: None = None  # a list when expanded
    # As they were sent:
    adaptive_pricing: sent.Switch | None = None
    after_expiration: parts.ExpiredSession | None = None
    allow_promotion_codes: bool | None = None
    allowed_payment_method_types: list[str] | None = None
    billing_address_collection: str | None = None
    branding_settings: parts.BrandingSettings | None = None
    consent_collection: sent.ConsentCollection | None = None
    custom_fields: tuple[parts.CustomAnswer, ...] = ()
    custom_text: sent.CustomText = sent.CustomText()
    customer_creation: str = "if_required"
    excluded_payment_method_types: list[str] | None = None
    integration_identifier: str | None = None
    invoice_creation: parts.InvoiceRequest | None = None
    locale: str | None = None
    name_collection: sent.NameCollection | None = None
    origin_context: str | None = None
    payment_method_collection: str | None = None
    phone_number_collection: sent.Switch = sent.Switch()
    saved_payment_method_options: sent.SavedMethodOptions | None = None
    shipping_address_collection: sent.ShippingAddressCollection | None = None
    submit_type: str | None = None
    tax_id_collection: sent.TaxIdCollection | None = None
    wallet_options: sent.WalletOptions | None = None
    # What Tillgate does not have:
    automatic_tax: parts.AutomaticTax = parts.AutomaticTax()
    payment_method_options: Object
    ui_mode: Literal["hosted_page"] = "hosted_page"
    discounts: tuple[Object, ...] = ()
    shipping_options: tuple[Object, ...] = ()
    client_secret: None = None
    currency_conversion: None = None
    customer_account: None = None
    invoice: None = None
    managed_payments: None = None
    optional_items: None = None
    payment_link: None = None
    payment_method_configuration_details: None = None
    permissions: None = None
    presentment_details: None = None
    recovered_from: None = None
    redirect_on_completion: None = None
    return_url: None = None
    shipping_cost: None = None
    subscription: None = None


_FIELD_TYPES = {field.name: field.type for field in msgspec.structs.fields(CheckoutSession)}


def payment_status(intent: Intent, session: objects.CheckoutSession) -> PaymentStatus:
    """A hold is not paid, and nor is a capture that the card scheme has rejected.

    A setup session that is complete is `unpaid` until its card is saved, since a shop acts on any other value.
    """
    if intent.status is Status.SUCCEEDED:
        return "no_payment_required" if intent.is_setup else "paid"
    return "no_payment_required" if intent.is_setup and session.status != "complete" else "unpaid"


def render_session(intent: Intent, url: str | None, livemode: bool) -> CheckoutSession:
    session = intent.session
    assert session is not None
    shown = CheckoutSession(
        id=session.id,
        created=created_ms(session.id) // 1_000,
        livemode=livemode,
        metadata=session.metadata,
        mode="setup" if intent.is_setup else "payment",
        status=session.status,
        payment_status=payment_status(intent, session),
        url=url if session.status == "open" else None,
        expires_at=session.expires_ms // 1_000,
        success_url=session.success_url,
        cancel_url=session.cancel_url,
        client_reference_id=session.client_reference_id,
        customer=intent.customer,
        customer_details=_customer_details(session),
        payment_method_types=method_types(intent),
        payment_method_options=intent.payment_method_options or {},
        **_options(session.options),
    )
    if intent.is_setup:
        shown.setup_intent = intent.id
    else:
        shown.payment_intent, shown.currency, shown.total_details = intent.id, intent.currency, parts.TotalDetails()
        shown.amount_subtotal = shown.amount_total = render_amount(intent.amount, intent.currency)
    if session.buyer is not None:
        shown.collected_information = _collected(intent, session.buyer, session.options)
        if asked := shown.consent_collection:
            is_required = asked.terms_of_service == "required"
            shown.consent = {"promotions": None, "terms_of_service": "accepted" if is_required else None}
    return shown


def _collected(intent: Intent, buyer: Object, options: Object) -> parts.CollectedInformation:
    to = intent.shipping if "shipping_address_collection" in options else None
    return {
        "business_name": None,
        "individual_name": buyer.get("name") if "name_collection" in options else None,
        "shipping_details": {"name": to["name"], "address": nested.address(to["address"])} if to else None,
    }


def _options(stored: Object) -> dict[str, Any]:
    """Those that the object has a field for, with the fields that only an answer has."""
    questions = [each | {each["type"]: each[each["type"]] or {}} for each in stored.get("custom_fields", ())]
    options = stored | {"custom_fields": questions}
    return {name: msgspec.convert(options[name], _FIELD_TYPES[name]) for name in options.keys() & _FIELD_TYPES}


def _customer_details(session: objects.CheckoutSession) -> parts.CustomerDetails | None:
    if session.buyer is None and session.email is None:
        return None
    given = (session.buyer or {}).get
    return {
        "email": session.buyers_email,
        "name": given("name"),
        "phone": given("phone"),
        "address": None if session.buyer is None else nested.address(given("address")),
        "business_name": None,
        "individual_name": None,
        "tax_exempt": "none",
        "tax_ids": [],
    }
