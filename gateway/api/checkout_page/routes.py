"""The page's three routes: the page, its state for the script, and where a buyer's return from the bank leads."""

import asyncio
import time
from functools import partial

from gateway.api.checkout_page.limit import PageLimit
from gateway.api.checkout_page.render import PageRenderer
from gateway.api.checkout_page.views import PageState, page_state
from gateway.api.notices import PRIVATE_HEADERS, for_buyers
from gateway.core.errors import Refusal, Unavailable, overloaded
from gateway.core.http import Request, Response, json_response
from gateway.core.http.error_pages import RouteHandler
from gateway.merchants.directory import Directory
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.engine import PaymentEngine
from gateway.payments.hosted_checkout import HostedCheckout, find_checkout
from gateway.wire.params import as_uri

MAX_RENDER_MS = 10  # more than the largest page takes. Anything longer was a pause, such as a garbage collection
REFUSAL_HOLD_S = 1.0  # until the limit's next second, so that a client in a retry loop costs little


class CheckoutPages:
    def __init__(
        self, engine: PaymentEngine, directory: Directory, secrets: ClientSecrets, cde_url: str | None
    ) -> None:
        self._engine = engine
        self._directory = directory
        self._secrets = secrets
        self._limit = PageLimit()
        api_url, livemode = engine.limits.public_url, engine.settings.mode == "live"
        self._renderer = PageRenderer(secrets, api_url, cde_url, livemode=livemode) if cde_url else None

    def table(self) -> list[tuple[str, str, RouteHandler]]:
        routes = {"": self._page, "/state": self._state, "/result": self._result}
        return [("GET", f"/checkout/{{id}}{end}", partial(_unframed, for_buyers(run))) for end, run in routes.items()]

    async def _page(self, _request: Request, token: str) -> Response:
        """It never redirects, so Back from the shop's success page is no trap."""
        checkout, state = await self._find(token)
        if self._renderer is None:
            raise Unavailable("[api] has no cde_url, from which a Checkout Session's page loads its card fields")
        merchant = await self._directory.merchant(checkout.payment.intent.merchant)
        started_s = time.thread_time()
        page = self._renderer.page(checkout, state, merchant.name, token)
        work_ms = round((time.thread_time() - started_s) * 1_000)
        self._limit.charge(token, min(work_ms, MAX_RENDER_MS))
        return page

    async def _state(self, request: Request, token: str) -> Response:
        _, state = await self._find(token, idle=request.query_string == "idle")
        response = json_response(state)
        response.headers.update(PRIVATE_HEADERS)
        return response

    async def _result(self, _request: Request, token: str) -> Response:
        checkout, state = await self._find(token)
        url = state.success_url or self._secrets.checkout_url(checkout.session.id)
        return Response(status=303, headers=PRIVATE_HEADERS | {"Location": as_uri(url)})

    async def _find(self, token: str, *, idle: bool = False) -> tuple[HostedCheckout, PageState]:
        checkout = None
        if self._secrets.owner_of(token):  # a wrong link costs no read, and must not use up the limit
            if not self._limit.admits(token, asyncio.get_running_loop().time(), idle=idle):
                await asyncio.sleep(REFUSAL_HOLD_S)
                raise overloaded("Too many checkout pages are being opened.")
            checkout = await find_checkout(self._engine, self._secrets, token)
        if checkout is None:
            raise Refusal("resource_missing", "This link is wrong.", status=404)
        return checkout, page_state(checkout, self._engine.clock.now_ms(), self._engine.limits)


async def _unframed(handler: RouteHandler, request: Request, token: str) -> Response:
    """Also covers the error pages, which a bank may frame on other routes."""
    response = await handler(request, token)
    response.headers["Content-Security-Policy"] += "; frame-ancestors 'none'"
    response.headers.update({"X-Frame-Options": "DENY", "X-Robots-Tag": "noindex"})
    return response
