"""What the page asks the buyer for, besides a way to pay."""

from msgspec import Struct

from gateway.payments.hosted_checkout import HostedCheckout


class Fields(Struct, frozen=True):
    """The buyer must give each of these that is set. An email address and the name on a card may always be given."""

    email: bool
    name: bool
    phone: bool
    billing_address: bool
    shipping_countries: frozenset[str]  # none if no shipping address is asked for
    terms: bool


def fields_asked(checkout: HostedCheckout) -> Fields:
    intent, options = checkout.payment.intent, checkout.session.options
    individual = options.get("name_collection", {}).get("individual") or {}
    name = bool(individual.get("enabled") and not individual.get("optional"))
    phone = bool(options.get("phone_number_collection", {}).get("enabled"))
    billing_address = options.get("billing_address_collection") == "required"
    countries = frozenset(options.get("shipping_address_collection", {}).get("allowed_countries", ()))
    if intent.is_setup or (intent.shipping is not None and "shipping" not in intent.buyers_fields):
        countries = frozenset()  # the intent would not take the buyer's
    wants_contact = name or phone or billing_address or bool(countries)
    return Fields(
        email=wants_contact or options.get("customer_creation") == "always",
        name=name and not billing_address,  # which has a name of its own
        phone=phone,
        billing_address=billing_address,
        shipping_countries=countries,
        terms=options.get("consent_collection", {}).get("terms_of_service") == "required",
    )
