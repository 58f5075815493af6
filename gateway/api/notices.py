"""The plain page that tells a buyer one thing: a result, a wait, or that a link is wrong.

A notice that waits asks again from its script, and never by reloading, so an outage cannot take it off the screen.
"""

from importlib import resources

import jinja2
from msgspec import Struct

from gateway.core.http import Response
from gateway.core.http.error_pages import RouteHandler, inline_source, is_transient, with_error_page

_TEMPLATE = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True).get_template("notice.html")
_SCRIPT = (resources.files(__package__) / "templates" / "notice.js").read_text("utf-8")

PRIVATE_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; base-uri 'none'; "
        f"script-src {inline_source(_SCRIPT)}"
    ),
}


class Link(Struct, frozen=True):
    text: str
    url: str


class Poll(Struct, frozen=True):
    """How a notice waits. It takes on each notice that it is answered with, and makes way for any other page."""

    url: str = ""  # relative to the page, whose own address it is by default
    form: str | None = None  # if given, this is posted to the page's own path in place of fetching `url`


class Notice(Struct, frozen=True):
    title: str
    text: str
    warning: str | None = None
    qr_code: str | None = None
    link: Link | None = None
    offers_back: bool = False  # a button for the browser's Back, if there is a page to go back to
    poll: Poll | None = None


def show(notice: Notice, status: int = 200) -> Response:
    html = _TEMPLATE.render(notice=notice, script=_SCRIPT)
    return Response(text=html, status=status, content_type="text/html", headers=PRIVATE_HEADERS)


def error_page(status: int, poll: Poll | None = None) -> Response:
    """Neither page may say that nothing was charged, since neither knows."""
    if is_transient(status):
        text = "We cannot look up your payment just now. Keep this page open, and it will move on by itself."
        return show(Notice("One moment", text, "Do not pay again.", poll=poll or Poll()), status)
    text = "It may be incomplete or out of date. Go back to the shop, and check your order there before you pay."
    return show(Notice("This link does not work", text, offers_back=True), status)


def for_buyers(handler: RouteHandler) -> RouteHandler:
    """Wrap each route that a buyer's browser opens in this, so that any failure of it is `error_page`."""
    return with_error_page(handler, error_page)
