from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import include, path
from payments import RedirectNeeded

from .models import Payment


def pay(_request, token):
    try:
        return HttpResponse(Payment.objects.get(token=token).get_form())
    except RedirectNeeded as to:
        return redirect(str(to))


urlpatterns = [
    path("pay/<token>", pay),
    path("thanks", lambda _: HttpResponse("Thank you for your order.")),
    path("basket", lambda _: HttpResponse("Your basket")),
    path("favicon.ico", lambda _: HttpResponse(status=204)),
    path("payments/", include("payments.urls")),
]
