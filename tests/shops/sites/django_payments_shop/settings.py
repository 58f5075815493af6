import os

import use_tillgate  # noqa: F401

INSTALLED_APPS = ["payments", "django_payments_shop"]
PAYMENT_HOST = os.environ["SHOP_URL"].removeprefix("http://")
PAYMENT_USES_SSL = False
PAYMENT_MODEL = "django_payments_shop.Payment"
PAYMENT_VARIANTS = {
    "stripe": (
        "payments.stripe.StripeProviderV3",
        {"api_key": os.environ["SECRET_KEY"], "endpoint_secret": os.environ["WEBHOOK_SECRET"]},
    )
}
