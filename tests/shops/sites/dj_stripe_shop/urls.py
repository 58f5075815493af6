from django.contrib.auth.models import User
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import include, path
from djstripe.models import Customer, Session
from djstripe.settings import djstripe_settings


def start_checkout(request, username, **params):
    user = User.objects.get(username=username)
    customer, _ = Customer.get_or_create(user)
    session = Session._api_create(
        customer=customer.id,
        payment_method_types=["card"],
        metadata={djstripe_settings.SUBSCRIBER_CUSTOMER_KEY: user.pk},
        success_url=request.build_absolute_uri("/thanks") + "?session={CHECKOUT_SESSION_ID}",
        cancel_url=request.build_absolute_uri("/basket"),
        **params,
    )
    return redirect(session.url)


def buy(request, username, price):
    return start_checkout(request, username, mode="payment", line_items=[{"price": price, "quantity": 2}])


def save_card(request, username):
    return start_checkout(request, username, mode="setup")


def thanks(request):
    found = Session(id=request.GET["session"]).api_retrieve()
    return HttpResponse(f"Thank you: {Session.sync_from_stripe_data(found).payment_status}")


urlpatterns = [
    path("buy/<username>/<price>", buy),
    path("save-card/<username>", save_card),
    path("thanks", thanks),
    path("favicon.ico", lambda _: HttpResponse(status=204)),
    path("stripe/", include("djstripe.urls", namespace="djstripe")),
]
