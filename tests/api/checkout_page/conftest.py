"""A shop that sends its buyers to the hosted page, and gets them back."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support import checkout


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
        if params.get("mode") != "setup":
            params["line_items"] = [checkout.line(61_725, 2, currency, name)]
        params.setdefault("success_url", f"{storefront.url}/thanks?session={{CHECKOUT_SESSION_ID}}")
        return checkout.new_session(shop, cancel_url=f"{storefront.url}/cart", **params)

    return create
