"""A bare merchant's page, on another site than the CDE's and under the policy that the manual gives."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support.browser import CardForm

_MOUNT = """([key, style]) => {
    window.heard = [];
    addEventListener("message", (event) => heard.push(event.data));
    window.tillgate = Tillgate(key);
    window.card = tillgate.card({style}).mount("#card");
    return new Promise((resolve) => card.on("ready", resolve));
}"""


@pytest.fixture(scope="session")
def site(stack):
    """Serves that page at every path but those put in `site.pages`, which have no policy."""
    pages = {}
    policy = f"default-src 'none'; script-src {stack.cde}; frame-src {stack.cde}; "
    policy += f"connect-src {stack.api}; img-src {stack.api}"
    html = f"""<!doctype html><meta name="viewport" content="width=device-width">
        <script src="{stack.cde}/v1/tillgate.js"></script><form><div id="card"></div><button>Pay</button></form>"""

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            if self.path not in pages:
                self.send_header("Content-Security-Policy", policy)
            self.end_headers()
            self.wfile.write(pages.get(self.path, html).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://localhost:{server.server_port}", pages=pages)
        server.shutdown()


@pytest.fixture(scope="session")
def mount(site, stack):
    def mounted(page, style=None):
        page.goto(site.url)
        page.evaluate(_MOUNT, [stack.info["merchant"]["publishable_key"], style])
        return CardForm(page)

    return mounted


@pytest.fixture
def form(page, mount):
    return mount(page)
