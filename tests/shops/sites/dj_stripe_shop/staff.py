"""What the shop's own code, and dj-stripe's admin pages, do with dj-stripe."""

import io
import os
import runpy
import uuid
from decimal import Decimal

from django.apps import apps
from django.contrib.auth.models import User
from django.core.management import call_command
from django.urls import reverse
from djstripe import models
from djstripe.settings import djstripe_settings
from djstripe.signals import ENABLED_EVENTS


def add_endpoint():
    """As the admin's form does with every type ticked. The form itself refuses a loopback address."""
    key = str(uuid.uuid4())
    made = models.WebhookEndpoint._api_create(
        url=os.environ["SHOP_URL"] + reverse("djstripe:djstripe_webhook_by_uuid", kwargs={"uuid": key}),
        api_version=djstripe_settings.STRIPE_API_VERSION,
        enabled_events=list(ENABLED_EVENTS),
        metadata={"djstripe_uuid": key},
        connect=False,
    )
    return models.WebhookEndpoint.sync_from_stripe_data(made).id


def add_price(name, amount):
    product = models.Product.sync_from_stripe_data(models.Product._api_create(name=name))
    price = models.Price.create(product=product, unit_amount=Decimal(amount), currency="usd")
    return price.id, str(price)


def add_user(username):
    User.objects.create(username=username, email=f"{username}@example.com")


def add_stripes_customer(username, id):
    """As a database that was filled from Stripe has it."""
    owner, _ = models.Account.objects.get_or_create(id="acct_1AtStripe")
    user = User.objects.create(username=username)
    models.Customer.objects.create(id=id, subscriber=user, livemode=False, djstripe_owner_account=owner)


def run_script(name):
    runpy.run_path(name)


def customer_of(username):
    return models.Customer.get_or_create(User.objects.get(username=username))[0].id


def add_card(customer, method):
    return models.Customer.objects.get(id=customer).add_payment_method(method).id


def charge_default_card(customer, amount, options):
    method = models.Customer.objects.get(id=customer).default_payment_method
    intent = models.PaymentIntent._api_create(
        amount=amount, currency="usd", customer=customer, payment_method=method.id, confirm=True, **options
    )
    return models.PaymentIntent.sync_from_stripe_data(intent).id


def refund(charge, amount):
    return models.Charge.objects.get(id=charge).refund(amount and Decimal(amount), "requested_by_customer").id


def invoke(model, id, method):
    getattr(apps.get_model("djstripe", model).objects.get(id=id), method)()


def manage(*arguments):
    """What a command prints. Its errors go to standard error."""
    output = io.StringIO()
    call_command(*arguments, stdout=output)
    return output.getvalue()


def rows(model):
    """By id, each with its columns and the object as it was last synced."""
    return {row["id"]: row["stripe_data"] | row for row in apps.get_model("djstripe", model).objects.values()}


def forget(*names):
    for name in names:
        apps.get_model("djstripe", name).objects.all().delete()
