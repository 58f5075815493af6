"""What the shop's own code does with django-payments."""

from decimal import Decimal

from payments.core import provider_factory

from .models import Payment


def order(total, currency, billing):
    return Payment.objects.create(variant="stripe", total=Decimal(total), currency=currency, **billing).token


def show(token):
    return Payment.objects.values("status", "captured_amount", "transaction_id").get(token=token)


def refund(token, amount):
    Payment.objects.get(token=token).refund(Decimal(amount))


def cancel(token):
    Payment.objects.get(token=token).cancel()


def ask_for_status(token):
    provider_factory("stripe").status(Payment.objects.get(token=token))
