"""A shop that sends its buyers to the hosted page, and gets them back."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def storefront():
    """Answers every path, and keeps the `Referer` of each visit."""
    referrers = []

    class Landing(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/favicon.ico":
                referrers.append(self.headers.get("Referer", ""))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<h1>The shop</h1>")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Landing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://localhost:{server.server_port}", referrers=referrers)
        server.shutdown()


@pytest.fixture(scope="session")
def new_session(shop, storefront):
    def create(currency="usd", name="Field notebook", **params):
        price = {"currency": currency, "unit_amount": 61_725, "product_data": {"name": name}}
        if params.setdefault("mode", "payment") == "payment":
            params["line_items"] = [{"price_data": price, "quantity": 2}]
        urls = {
            "success_url": f"{storefront.url}/thanks?session={{CHECKOUT_SESSION_ID}}",
            "cancel_url": f"{storefront.url}/cart",
        }
        return shop.v1.checkout.sessions.create(urls | params)

    return create
