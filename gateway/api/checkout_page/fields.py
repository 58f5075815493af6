"""What the page asks the buyer for, besides a way to pay."""

from msgspec import Struct

from gateway.payments.hosted_checkout import HostedCheckout
from gateway.payments.rules.sessions import shipping_countries


class Fields(Struct, frozen=True):
    """The buyer must give each of these that is set. An email address and the name on a card may always be given."""

    email: bool
    name: bool
    phone: bool
    billing_address: bool
    shipping_countries: frozenset[str]  # none if no shipping address is asked for
    terms: bool


def fields_asked(checkout: HostedCheckout) -> Fields:
    options = checkout.session.options
    individual = options.get("name_collection", {}).get("individual") or {}
    name = bool(individual.get("enabled") and not individual.get("optional"))
    phone = bool(options.get("phone_number_collection", {}).get("enabled"))
    billing_address = options.get("billing_address_collection") == "required"
    countries = frozenset(shipping_countries(checkout.payment.intent))
    wants_contact = name or phone or billing_address or bool(countries)
    return Fields(
        email=wants_contact or options.get("customer_creation") == "always",
        name=name and not billing_address,  # which has a name of its own
        phone=phone,
        billing_address=billing_address,
        shipping_countries=countries,
        terms=options.get("consent_collection", {}).get("terms_of_service") == "required",
    )
