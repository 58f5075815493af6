"""Runs localstripe, in a process of its own, on an inherited loopback socket: FOLDER SOCKET_FD [CERTIFICATE KEY].

localstripe refuses some of Stripe's parameters and lacks some of its fields. `fill_gaps` has every such difference.
The states, declines, refunds and signed events are localstripe's own.
"""

import socket
import ssl
import sys
from pathlib import Path

from aiohttp import web
from localstripe import resources, server

FOLDER = Path(sys.argv[1])
LOST_REPLY_CENTS = "502"  # a confirm, capture or refund of an amount that ends so is executed, and answered 502

read_form = server.get_post_data


async def fill_gaps(request, remove_auth=True):
    form = await read_form(request, remove_auth)
    if not form or not remove_auth:  # the first reading only looks for a key
        return form
    form.pop("return_url", None)
    if "allowed_payment_method_types" in form:
        form["payment_method_types"] = form.pop("allowed_payment_method_types")
    if request.path.startswith("/v1/payment_intents/"):
        intent = resources.PaymentIntent._api_retrieve(request.match_info["id"])
        intent.metadata |= form.pop("metadata", {})
        if "payment_method_data" in form:
            form["payment_method_data"]["card"].setdefault("cvc", "000")  # Stripe needs none for a stored card
            intent.payment_method = resources.PaymentMethod(**form.pop("payment_method_data")).id
            request["amount"] = intent.amount
        if "amount_to_capture" in form:
            intent._captured = int(form["amount_to_capture"])
    request.setdefault("amount", form.get("amount_to_capture") or ("payment_intent" in form and form["amount"]))
    return form


def export_with_gaps_filled(intent, expand=None):
    shown = resources.StripeObject._export(intent, expand)
    shown["amount_received"] = getattr(intent, "_captured", intent.amount) if intent.status == "succeeded" else 0
    if intent.next_action:  # Stripe gives a redirect where there is a return_url
        page = f"/v1/payment_intents/{intent.id}/_authenticate?client_secret={intent.client_secret}"
        shown["next_action"] = {"type": "redirect_to_url", "redirect_to_url": {"url": URL + page}}
    return shown


@web.middleware
async def lose_reply(request, handler):
    response = await handler(request)
    lost = str(request.get("amount")).endswith(LOST_REPLY_CENTS)
    return web.Response(status=502, text="<h1>Bad Gateway</h1>", content_type="text/html") if lost else response


def watch_network(event, arguments):
    """Notes every host that it turns to, and lets it reach none but loopback."""
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        host, port = arguments[:2] if event == "socket.getaddrinfo" else arguments[1][:2]
        with (FOLDER / "reached").open("a") as reached:
            print(f"http://{host}:{port}", file=reached)
        if host != "127.0.0.1":
            raise PermissionError("only loopback may be reached")


listener = socket.socket(fileno=int(sys.argv[2]))
URL = f"http://127.0.0.1:{listener.getsockname()[1]}"
sys.addaudithook(watch_network)
resources.open = lambda _, mode: (FOLDER / "state").open(mode)  # it has one fixed path, which others might share
resources.PaymentIntent._export = export_with_gaps_filled
server.get_post_data = fill_gaps
server.app.middlewares.append(lose_reply)
tls = None
if files := sys.argv[3:]:
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*files)
web.run_app(server.app, sock=listener, ssl_context=tls, print=None)
