"""The pages that simulate a buyer's bank: the 3-D Secure challenge and the UPI app."""

from typing import Any
from urllib.parse import parse_qs, quote

import jinja2

from adapters.sandbox.protocol import Code
from gateway.core.http import Request, Response, read_fields
from gateway.core.http.error_pages import RouteHandler, inline_source, is_transient, with_error_page
from gateway.core.money import format_money
from gateway.sandbox.providers.operations import SimulatedOperation, upi_link
from gateway.sandbox.providers.simulator import Simulator
from gateway.sandbox.providers.store import JournalStore

MAX_LISTED_LINKS = 100  # the newest, which is the one that a person has come to pay

_BACK = (
    "const back = document.getElementById('back');"
    "back.hidden = history.length < 2; back.onclick = () => history.back();"
)
_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'unsafe-inline'; script-src {inline_source(_BACK)}",
    "Cache-Control": "no-store",
}
_URL_PUNCTUATION = "%/:?#[]@!$&'()*+,;="


class IssuerPages:
    def __init__(self, simulator: Simulator, store: JournalStore) -> None:
        self._simulator = simulator
        self._store = store
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
        )
        self._templates.filters |= {"money": _money, "upi_link": upi_link, "way_back": _way_back}

    def table(self) -> list[tuple[str, str, RouteHandler]]:
        routes: list[tuple[str, str, RouteHandler]] = [
            ("GET", "/challenges/{id}", self._challenge),
            ("POST", "/challenges/{id}", self._challenge),
            ("GET", "/upi", self._unpaid),
            ("GET", "/upi/pay", self._pay),
            ("POST", "/upi/pay", self._pay),
        ]
        return [(method, path, with_error_page(handler, self.error_page)) for method, path, handler in routes]

    def error_page(self, status: int) -> Response:
        if is_transient(status):
            return self._page("unavailable.html", status)
        return self._notice(status, "It may be incomplete or out of date. Go back to the shop, and check your order.")

    async def _challenge(self, request: Request, attempt_id: str) -> Response:
        attempt = self._store.find_buyer_attempt(attempt_id)
        if attempt is None or attempt.visit != "challenge":
            return self.error_page(404)
        return await self._visit(request, attempt, await read_fields(request))

    async def _pay(self, request: Request, _id: str) -> Response:
        fields = await read_fields(request)
        [attempt_id, *_] = parse_qs(str(fields.get("link")).strip().partition("?")[2]).get("tr", [""])
        attempt = self._store.find_buyer_attempt(attempt_id)
        if attempt is None or attempt.visit != "upi":
            return self._notice(
                404, "No payment has this UPI link. Check that it is whole, or get another from the shop."
            )
        return await self._visit(request, attempt, fields)

    async def _unpaid(self, _request: Request, _id: str) -> Response:
        now = self._simulator.now()
        attempts = self._store.unpaid_links(now, MAX_LISTED_LINKS)
        return self._page("unpaid.html", 200, attempts=attempts, now_ms=now.business_ms)

    async def _visit(self, request: Request, attempt: SimulatedOperation, fields: dict[str, Any]) -> Response:
        if request.method == "GET":
            history = await self._simulator.history(attempt.payment_intent)
            return self._page("attempt.html", 200, attempt=history[attempt.id])
        if fields.get("result") not in ("complete", "fail"):
            return self._notice(400, "Send result=complete or result=fail.")
        attempt = await self._simulator.buyer_decides(attempt, fields["result"] == "complete")
        if attempt.voided or attempt.code is Code.EXPIRED:
            return self._page("attempt.html", 409, attempt=attempt)
        if attempt.return_url:
            return Response(status=303, headers={"Location": _way_back(attempt)})
        return self._page("attempt.html", 200, attempt=attempt)

    def _notice(self, status: int, text: str) -> Response:
        return self._page("notice.html", status, text=text, script=_BACK)

    def _page(self, template: str, status: int, **values: object) -> Response:
        html = self._templates.get_template(template).render(values)
        return Response(text=html, status=status, content_type="text/html", headers=_HEADERS)


def _way_back(attempt: SimulatedOperation) -> str:
    return quote(attempt.return_url or "", safe=_URL_PUNCTUATION)


def _money(attempt: SimulatedOperation) -> str:
    return format_money(attempt.amount, attempt.currency)
