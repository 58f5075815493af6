"""The pages that a buyer's browser visits: the return from 3-D Secure, and a UPI payment's QR code."""

import asyncio
import io
from typing import Literal
from urllib.parse import urlencode

import jinja2
import segno

from gateway.core.errors import Refusal
from gateway.core.http import Request, Response, read_fields
from gateway.core.money import format_money
from gateway.events.objects import Intent, Operation, Status
from gateway.events.records import Payment
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.engine import PaymentEngine
from gateway.payments.resolution.inquiries import Inquiries
from gateway.payments.store.shard import Shard

_PAGE = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True).get_template("page.html")
_PRIVATE = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; img-src 'self'; style-src 'unsafe-inline'",
}
_MESSAGES = {
    "succeeded": ("Done", "Thank you. You can close this page."),
    "failed": ("That did not go through", "Nothing was charged. Go back to the shop to try again."),
    "pending": ("Waiting for your bank", "Do not pay again. The shop will be told the outcome."),
}


class BuyerPages:
    def __init__(self, engine: PaymentEngine, secrets: ClientSecrets) -> None:
        self._engine = engine
        self._secrets = secrets

    async def handle_return(self, request: Request, token: str) -> Response:
        shard, payment, attempt = await self._attempt(self._secrets.owner_of(token) or "")
        fields = {name: value for name, value in (await read_fields(request)).items() if isinstance(value, str)}
        return self._redirect_to_merchant(
            (await Inquiries(self._engine, shard).buyer_returned(payment, attempt, fields)).intent
        )

    async def upi(self, _request: Request, attempt_id: str) -> Response:
        """It needs no secret, since it only offers a way to pay. So it must not redirect to the merchant's page."""
        _, payment, attempt = await self._attempt(attempt_id)
        link = _unpaid_link(payment, attempt)
        if link is None:
            title, text = _MESSAGES[_progress(payment.intent) if attempt.id == payment.intent.attempt else "failed"]
            return _page(title=title, text=text)
        title = f"Pay {format_money(attempt.amount, attempt.currency)}"
        return _page(title=title, text="Scan the code with any UPI app.", link=link, qr_code=f"{attempt.id}/qr.svg")

    async def qr_code(self, kind: Literal["png", "svg"], _request: Request, attempt_id: str) -> Response:
        _, payment, attempt = await self._attempt(attempt_id)
        link = _unpaid_link(payment, attempt)
        if link is None:
            raise _no_page()
        image = await asyncio.to_thread(_draw, link, kind)  # some milliseconds, which payments must not wait for
        return Response(body=image, content_type="image/png" if kind == "png" else "image/svg+xml", headers=_PRIVATE)

    async def _attempt(self, attempt_id: str) -> tuple[Shard, Payment, Operation]:
        found = await self._engine.locate(attempt_id) if attempt_id.startswith(("ch_", "setatt_")) else None
        if found is None:
            raise _no_page()
        payment = await self._engine.read(*found)
        return found[0], payment, payment.operation(attempt_id)

    def _redirect_to_merchant(self, intent: Intent) -> Response:
        if intent.return_url is None:
            title, text = _MESSAGES[_progress(intent)]
            return _page(title=title, text=text)
        added = {
            intent.kind: intent.id,
            f"{intent.kind}_client_secret": self._secrets.secret_for(intent.id),
            "redirect_status": _progress(intent),
        }
        address, mark, fragment = intent.return_url.partition("#")
        location = f"{address}{'&' if '?' in address else '?'}{urlencode(added)}{mark}{fragment}"
        return Response(status=303, headers=_PRIVATE | {"Location": location})


def _progress(intent: Intent) -> str:
    if intent.status in (Status.SUCCEEDED, Status.REQUIRES_CAPTURE):
        return "succeeded"
    return "pending" if intent.status in (Status.PROCESSING, Status.REQUIRES_ACTION) else "failed"


def _unpaid_link(payment: Payment, attempt: Operation) -> str | None:
    if attempt.card is not None:
        raise _no_page()
    intent = payment.intent
    if intent.status is not Status.REQUIRES_ACTION or intent.attempt != attempt.id or intent.action is None:
        return None
    return intent.action.url if intent.action.url.startswith("upi://") else None


def _draw(link: str, kind: str) -> bytes:
    image = io.BytesIO()
    segno.make_qr(link).save(image, kind=kind, scale=6, **({"omitsize": True} if kind == "svg" else {}))
    return image.getvalue()


def _page(**values: str) -> Response:
    return Response(text=_PAGE.render(values), content_type="text/html", headers=_PRIVATE)


def _no_page() -> Refusal:
    return Refusal("resource_missing", "This link is wrong, or its payment is over.", status=404)
