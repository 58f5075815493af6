"""The pages that a buyer's browser visits: the return from 3-D Secure, and a UPI payment's QR code."""

import asyncio
import io
from functools import partial
from typing import Literal
from urllib.parse import urlencode

import segno
from msgspec.structs import replace

from gateway.api.notices import PRIVATE_HEADERS, Link, Notice, Poll, error_page, for_buyers, show
from gateway.core.errors import Refusal
from gateway.core.http import Request, Response, read_fields
from gateway.core.http.error_pages import RouteHandler, with_error_page
from gateway.core.money import format_money
from gateway.events.objects import Intent, Operation, Status
from gateway.events.records import Payment
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.engine import PaymentEngine
from gateway.payments.resolution.inquiries import Inquiries
from gateway.payments.store.shard import Shard
from gateway.wire.params import as_uri

_RESULT_ONLY = "view=result"  # as the whole query of a return: report the result, and leave the provider alone
_NOTICES = {
    "succeeded": Notice("Done", "Thank you. You can close this page."),
    "failed": Notice("That did not go through", "Nothing was charged. Go back to the shop to try again."),
    "pending": Notice(
        "Waiting for your bank", "This page shows the result as soon as we know it.", "Do not pay again."
    ),
}


class BuyerPages:
    def __init__(self, engine: PaymentEngine, secrets: ClientSecrets) -> None:
        self._engine = engine
        self._secrets = secrets

    def table(self) -> list[tuple[str, str, RouteHandler]]:
        routes: list[tuple[str, str, RouteHandler]] = [
            ("GET", "/return/{id}", self._return),
            ("POST", "/return/{id}", self._return),
            ("GET", "/pay/{id}", self._upi),
            ("GET", "/pay/{id}/qr.png", partial(self._qr_code, "png")),
            ("GET", "/pay/{id}/qr.svg", partial(self._qr_code, "svg")),
        ]
        return [(method, path, for_buyers(handler)) for method, path, handler in routes]

    async def _return(self, request: Request, token: str) -> Response:
        """After an outage its page brings the bank's fields again, since a provider may need them to go on."""
        fields = None if request.query_string == _RESULT_ONLY else await _banks_fields(request)
        again = Poll(f"?{_RESULT_ONLY}", None if fields is None else urlencode(fields))
        return await with_error_page(partial(self._resume, fields), partial(error_page, poll=again))(request, token)

    async def _resume(self, fields: dict[str, str] | None, _request: Request, token: str) -> Response:
        shard, payment, attempt = await self._attempt(self._secrets.owner_of(token) or "")
        if fields is not None:
            payment = await Inquiries(self._engine, shard).buyer_returned(payment, attempt, fields)
        return self._redirect_to_merchant(payment.intent)

    async def _upi(self, _request: Request, attempt_id: str) -> Response:
        """It needs no secret, since it only offers a way to pay. So it must not redirect to the merchant's page."""
        _, payment, attempt = await self._attempt(attempt_id)
        link = _unpaid_link(payment, attempt)
        if link is None:  # the intent's progress, since a later attempt may have paid it
            return show(replace(_outcome(payment.intent, Poll()), offers_back=_progress(payment.intent) != "pending"))
        return show(
            Notice(
                f"Pay {format_money(attempt.amount, attempt.currency)}",
                "Scan the code with any UPI app. This page moves on once you have paid.",
                "Already paid? Do not pay again.",
                qr_code=f"{attempt.id}/qr.svg",
                link=Link("Open your UPI app", link),
                poll=Poll(),
            )
        )

    async def _qr_code(self, kind: Literal["png", "svg"], _request: Request, attempt_id: str) -> Response:
        _, payment, attempt = await self._attempt(attempt_id)
        link = _unpaid_link(payment, attempt)
        if link is None:
            raise _no_page()
        image = await asyncio.to_thread(_draw, link, kind)  # some milliseconds, which payments must not wait for
        content_type = "image/png" if kind == "png" else "image/svg+xml"
        return Response(body=image, content_type=content_type, headers=PRIVATE_HEADERS)

    async def _attempt(self, attempt_id: str) -> tuple[Shard, Payment, Operation]:
        found = await self._engine.locate(attempt_id) if attempt_id.startswith(("ch_", "setatt_")) else None
        if found is None:
            raise _no_page()
        payment = await self._engine.read(*found)
        return found[0], payment, payment.operation(attempt_id)

    def _redirect_to_merchant(self, intent: Intent) -> Response:
        if intent.session is not None:  # its page's address is a secret, so it is derived here and never stored
            result = f"{self._secrets.checkout_url(intent.session.id)}/result"
            return Response(status=303, headers=PRIVATE_HEADERS | {"Location": result})
        if intent.return_url is None:
            return show(_outcome(intent, Poll(f"?{_RESULT_ONLY}")))
        added = {
            intent.kind: intent.id,
            f"{intent.kind}_client_secret": self._secrets.secret_for(intent.id),
            "redirect_status": _progress(intent),
        }
        address, mark, fragment = as_uri(intent.return_url).partition("#")
        location = f"{address}{'&' if '?' in address else '?'}{urlencode(added)}{mark}{fragment}"
        return Response(status=303, headers=PRIVATE_HEADERS | {"Location": location})


async def _banks_fields(request: Request) -> dict[str, str]:
    """The buyer is let through even if they cannot be read."""
    try:
        return {name: value for name, value in (await read_fields(request)).items() if isinstance(value, str)}
    except Refusal:
        return {}


def _outcome(intent: Intent, poll: Poll) -> Notice:
    progress = _progress(intent)
    return replace(_NOTICES[progress], poll=poll if progress == "pending" else None)


def _progress(intent: Intent) -> str:
    if intent.status in (Status.SUCCEEDED, Status.REQUIRES_CAPTURE):
        return "succeeded"
    may_be_paid = intent.status in (Status.PROCESSING, Status.REQUIRES_ACTION) or intent.contradicted
    return "pending" if may_be_paid else "failed"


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


def _no_page() -> Refusal:
    return Refusal("resource_missing", "This link is wrong, or its payment is over.", status=404)
