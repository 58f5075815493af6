"""A merchant's webhook handler on loopback, which checks signatures with the Stripe SDK."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import stripe

from loadtests.harness.stack import wait_for


class Post(NamedTuple):
    body: bytes
    signature: str
    status: int | None  # None while it is being kept waiting
    target: str = ""
    authorization: str | None = None

    @property
    def event(self):
        return json.loads(self.body)

    def verifies_with(self, secret):
        try:
            return stripe.Webhook.construct_event(self.body, self.signature, secret).id == self.event["id"]
        except stripe.SignatureVerificationError:
            return False


class Receiver(ThreadingHTTPServer):
    """`with Receiver() as receiver`. It answers with `status`, `headers` and `text`; a status of None hangs.

    A status in bytes is the whole response, after which it closes the connection unless it `stalls`.
    """

    request_queue_size = 128

    def __init__(self, status=200, headers=None, text=b"", tls=None, stalls=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.headers, self.text, self.stalls = status, headers or {}, text, stalls
        self.posts, self.connections = [], 0
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}/hook"
        self.released = threading.Event()
        self.refuses = None  # the id of an object whose events get a 500, whatever `status` is
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def listen(self, shop, *enabled_events):
        params = {"url": self.url, "enabled_events": list(enabled_events or ["*"])}
        return shop.v1.webhook_endpoints.create(params)

    def accepted(self):
        return {post.event["id"] for post in self.posts if post.status == 200}

    def wait(self, count):
        return wait_for(lambda: len(self.posts) >= count and list(self.posts))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server, length = self.server, int(self.headers["Content-Length"])
        status, body = server.status, self.rfile.read(length)
        if server.refuses and server.refuses.encode() in body:
            status = 500
        if len(body) == length:
            target = self.requestline.split()[1]  # `path` has had its leading slashes folded
            server.posts.append(
                Post(body, self.headers["Stripe-Signature"], status, target, self.headers["Authorization"])
            )
        if isinstance(status, bytes):
            self.wfile.write(status)
            self.close_connection = not server.stalls
            return
        if status is None:
            server.released.wait()
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in ({"Content-Length": len(server.text)} | server.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(server.text)

    def log_message(self, *_):
        pass
