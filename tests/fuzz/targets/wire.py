"""A request's parameters, the link's frames, and a provider's HTTP response."""

import asyncio
import contextlib
import struct
from datetime import date
from unittest.mock import patch

import h11
import msgpack
import msgspec

from adapters import link
from adapters.interface import HttpReply
from cde_proxy.egress.connection import Exchange, HttpConnection
from gateway.core.errors import Refusal
from gateway.core.link_frames import FrameKind, LinkPeer
from gateway.core.params import parse_params
from gateway.wire.checkout_params import SessionCreate
from gateway.wire.params import DisputeUpdate, Paging, PaymentCreate
from hotpath import FormError, decode_form
from tests.adapters import canned
from tests.fuzz.target import Target

PIECE_BYTES = 7  # so that reads end inside every kind of header

_SCHEMAS = {b"p": PaymentCreate, b"l": Paging, b"d": DisputeUpdate, b"s": SessionCreate}


def params(data):
    """The first byte chooses the schema."""
    body = data[1:]
    try:
        fields = msgspec.json.decode(body, type=dict) if body.startswith(b"{") else decode_form(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormError(str(error)) from None
    return parse_params(fields, _SCHEMAS.get(data[:1], PaymentCreate))


def check_params(_data, parsed):
    """msgspec's own validation agrees, and what was parsed parses to itself."""
    encoded = msgspec.json.encode(parsed)
    # Encoded again, because an array inside an unused parameter is a list to msgspec, and a tuple to us.
    assert msgspec.json.encode(msgspec.json.decode(encoded, type=type(parsed))) == encoded
    assert parse_params(msgspec.json.decode(encoded), type(parsed)) == parsed


class Socket(asyncio.Transport):
    """Hands a protocol its bytes in pieces, until it hangs up."""

    aborted = False

    def deliver(self, protocol, data, piece_bytes):
        for at in range(0, len(data), piece_bytes):
            if not self.aborted:
                protocol.data_received(data[at : at + piece_bytes])

    def abort(self):
        self.aborted = True

    def is_closing(self):
        return self.aborted

    def write(self, data):
        pass

    def get_write_buffer_size(self):
        return 0


class Listener(LinkPeer):
    def __init__(self):
        super().__init__(link.CdeRequest)
        self.batches = []

    def handshake_received(self, payload):
        self.authenticated = True

    def frame_received(self, kind, payload):
        if kind == FrameKind.BATCH:
            self.batches.append((bytes(payload), *self.read_batch(payload)))


def frame(kind, payload):
    return struct.pack("!IB", len(payload), kind) + payload


def frames(data, piece_bytes=PIECE_BYTES):
    with patch("asyncio.get_running_loop", lambda: None):  # which only sending needs
        (peer := Listener()).connection_made(socket := Socket())
    socket.deliver(peer, data, piece_bytes)
    assert socket.aborted == bool(peer.fault)
    return peer.batches, peer.fault


def check_frames(data, heard):
    assert frames(data, len(data) or 1) == heard
    for payload, messages, unreadable in heard[0]:
        with contextlib.suppress(ValueError, TypeError):  # it decodes what we pass over, and may refuse that
            ids = [number for number, _ in msgpack.unpackb(payload, strict_map_key=False)]
            assert sorted(ids) == sorted([number for number, _ in messages] + unreadable)


def response(data, piece_bytes=PIECE_BYTES):
    outcomes = []
    (connection := HttpConnection(lambda _: None, lambda _: None)).connection_made(socket := Socket())
    connection.start(Exchange(b"", 0, 0, outcomes.append))
    socket.deliver(connection, data, piece_bytes)
    connection.connection_lost(None)
    [outcome] = outcomes
    return outcome


def h11_response(data):
    client, status, body = h11.Connection(h11.CLIENT), None, b""
    client.send(h11.Request(method="GET", target="/", headers=[("Host", "provider")]))
    client.send(h11.EndOfMessage())
    client.receive_data(data)
    client.receive_data(b"")
    while not isinstance(event := client.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Response):
            status = event.status_code
        elif isinstance(event, h11.Data):
            body += event.data
    return HttpReply(status, bytes(body))


def check_response(data, outcome):
    """The two differ on how strict to be, but never on what a response says."""
    replies = {each for each in (outcome, response(data, len(data) or 1)) if isinstance(each, HttpReply)}
    with contextlib.suppress(h11.RemoteProtocolError):
        replies.add(h11_response(data))
    assert len(replies) <= 1, [(each.status, each.body) for each in replies]


_QUESTIONS = [
    (1, link.Operate(canned.call(fields={"a": "b"}))),
    (2, link.VerifyCallback("stripe", {"a": "b"}, b"{}")),
    (3, ["FromANewerVersion", 1]),
    (4, link.FetchReport("razorpay", date(2027, 1, 1), 0)),
]
_BATCH = msgspec.msgpack.encode(_QUESTIONS)
_OPENING = frame(FrameKind.HANDSHAKE, bytes(64))

TARGETS = {
    "params": Target(
        read=params,
        samples=[
            b"pamount=1099&currency=usd&confirm=True&off_session=one_off&metadata[a]=b&metadata[c]=&expand[1]=x"
            b"&expand[0]=y&shipping[name]=A&shipping[address][city]=B&return_url=https://a.example/b&description="
            b"&collections[account]=ACCOUNT001&collections[period]=2027-01&payment_method_types[]=card",
            b'p{"amount": 1099, "currency": "usd", "metadata": {"a": 1}, "expand": ["x"], "capture_method": "manual"}',
            b"llimit=100&created[gte]=1800000000&starting_after=pi_1",
            b'l{"created": 5, "limit": "3", "ending_before": null}',
            b"devidence[customer_name]=A&submit=false&metadata=",
            b"smode=payment&line_items[0][quantity]=2&line_items[0][price_data][currency]=usd"
            b"&line_items[0][price_data][unit_amount_decimal]=10.0&line_items[0][price_data][product_data][name]=A"
            b"&success_url=https://a.example/{CHECKOUT_SESSION_ID}&custom_text[submit][message]=B",
        ],
        sources="gateway/wire/params.py",
        refusals=(Refusal, FormError),
        check=check_params,
    ),
    "link-frames": Target(
        read=frames,
        samples=[
            _OPENING
            + frame(FrameKind.BATCH, _BATCH)
            + frame(FrameKind.HEARTBEAT, b"")
            + frame(FrameKind.BATCH, b"\x90")
        ],
        sources="gateway/core/link_frames.py",
        check=check_frames,
    ),
    "link-batch": Target(  # framed afterwards, so that a change of length reaches the decoder
        read=lambda data: frames(_OPENING + frame(FrameKind.BATCH, data), 4_096),
        samples=[_BATCH],
        sources="adapters/vocabulary.py",
        check=lambda data, heard: check_frames(_OPENING + frame(FrameKind.BATCH, data), heard),
    ),
    "egress-response": Target(
        read=response,
        samples=[
            b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}",
            b"HTTP/1.1 402 No\r\nTransfer-Encoding: chunked\r\n\r\n1;a=b\r\n{\r\n1\r\n}\r\n0\r\nAfter: 1\r\n\r\n",
            b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\nConnection: close\r\n\r\n{}",
            b"HTTP/1.1 204 No Content\r\n\r\n",
        ],
        sources="cde_proxy/egress/connection.py",
        check=check_response,
    ),
}
