"""The merchants' webhook endpoint. It checks each signature, and turns some posts away."""

import asyncio
import hmac
from random import Random
from typing import cast

import httptools
import msgspec
from msgspec import Struct

from loadtests.faults.checks import DELIVERED
from loadtests.faults.evidence import Evidence

ANSWER_AFTER_S = 0.02  # so that a dispatcher can be caught with posts in flight

_ACCEPTED = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
_REFUSED = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"


class _Object(Struct, gc=False):
    status: str | None = None
    payment_intent: str | None = None


class _Data(Struct, gc=False):
    object: _Object


class _Event(Struct, gc=False):
    id: str
    object_id: str
    seq: int
    data: _Data


_decode = msgspec.json.Decoder(_Event).decode


class Endpoint:
    def __init__(self, evidence: Evidence, seed: int) -> None:
        self.secrets: dict[bytes, bytes] = {}  # by path
        self.refusing = 0.0  # the share of posts
        self.refused = 0
        self.port = 0
        self._evidence = evidence
        self._dice = Random(seed)

    async def listen(self) -> asyncio.Server:
        server = await asyncio.get_running_loop().create_server(lambda: _Connection(self), "127.0.0.1", backlog=4_096)
        self.port = server.sockets[0].getsockname()[1]
        return server

    def answer(self, path: bytes, signature: bytes, body: bytes) -> bytes:
        if self._dice.random() < self.refusing:
            self.refused += 1
            return _REFUSED
        event = _decode(body)
        time, _, digest = signature.removeprefix(b"t=").partition(b",v1=")
        if hmac.digest(self.secrets[path], b"%b.%b" % (time, body), "sha256").hex().encode() != digest:
            self._evidence.find(DELIVERED, "an event's signature is wrong", event.id)
        shown = event.data.object
        intent = shown.payment_intent or event.object_id
        self._evidence.add("received", event.id, event.object_id, event.seq, shown.status, intent)
        return _ACCEPTED


class _Connection(asyncio.Protocol):
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._parser = httptools.HttpRequestParser(self)
        self._path = self._signature = self._body = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, path: bytes) -> None:
        self._path += path

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"stripe-signature":
            self._signature = value

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        answer = self._endpoint.answer(self._path, self._signature, self._body)
        self._path = self._body = b""
        asyncio.get_running_loop().call_later(ANSWER_AFTER_S, self._send, answer)

    def _send(self, answer: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(answer)
