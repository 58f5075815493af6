"""The server end of the link, in the CDE: authenticates clients, hands each question to a handler, and drains."""

import asyncio
import contextlib
import hmac
import os
import socket
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import msgspec

from gateway.core.link_frames import (
    HANDSHAKE_TIMEOUT_S,
    MAX_CALLS_IN_FLIGHT,
    NONCE_BYTES,
    FrameKind,
    LinkFault,
    LinkPeer,
    handshake_proof,
)
from gateway.core.listeners import open_listener
from gateway.core.logs import log
from gateway.core.settings import Tls
from gateway.core.tls import server_tls

Reply = Callable[[Any], None]
Handler = Callable[[Any, Reply], None]  # calls `reply` exactly once, then or later, and so needs no task

DRAIN_TIMEOUT_S = 12  # a call that began as the drain did ends within its 8-second deadline


class _Server:
    def __init__(self, secret: str, question_type: Any, handler: Handler) -> None:
        self.secret = secret
        self.question_type = question_type
        self.handler = handler
        self.connections: set[_ServerConnection] = set()
        self.in_flight = 0  # including the calls of clients that have gone, which still run to their end
        self.draining = False


class _ServerConnection(LinkPeer):
    def __init__(self, server: _Server) -> None:
        super().__init__(server.question_type)
        self._server = server
        self._challenge = os.urandom(NONCE_BYTES)
        self._in_flight = 0
        self._drain_acknowledged = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self._server.draining:
            self.transport.abort()
            return
        self._server.connections.add(self)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.loop.call_later(HANDSHAKE_TIMEOUT_S, self._drop_if_unauthenticated)
        self.write(FrameKind.HANDSHAKE, self._challenge)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        if self.fault:
            log.warning("dropped a link connection", cause=self.fault)

    def handshake_received(self, payload: bytes) -> None:
        challenges = self._challenge + payload[:NONCE_BYTES]
        if not hmac.compare_digest(payload[NONCE_BYTES:], handshake_proof(self._server.secret, "client", challenges)):
            raise LinkFault("the client does not know link.secret")
        self.authenticated = True
        self.write(FrameKind.HANDSHAKE, handshake_proof(self._server.secret, "server", challenges))

    def frame_received(self, kind: int, payload: bytearray) -> None:
        if kind == FrameKind.BATCH:
            questions, refused = self.read_batch(payload)
            for call_id, question in questions:
                if self._in_flight >= MAX_CALLS_IN_FLIGHT:
                    refused.append(call_id)
                    continue
                self._in_flight += 1
                self._server.in_flight += 1
                self._server.handler(question, partial(self._reply, call_id))
            if refused:
                self.write(FrameKind.REFUSED, msgspec.msgpack.encode(refused))
        elif kind == FrameKind.HEARTBEAT:
            self.write(FrameKind.HEARTBEAT)
        elif kind == FrameKind.DRAINING:
            self._drain_acknowledged = True

    def announce_drain(self) -> None:
        self._drop_if_unauthenticated()
        self.write(FrameKind.DRAINING)

    def close_if_finished(self) -> None:
        # Until the client has acknowledged, one of its questions may still be on the way.
        if self._drain_acknowledged and not self._in_flight and not self.transport.is_closing():
            self.flush()
            self.transport.close()

    def _reply(self, call_id: int, answer: object) -> None:
        self._in_flight -= 1
        self._server.in_flight -= 1
        try:
            self.queue(call_id, answer)
        except ValueError as error:
            log.error("an answer cannot be sent", cause=type(error).__name__)
            self.queue(call_id, None)  # which the client cannot read, so it stops waiting

    def _drop_if_unauthenticated(self) -> None:
        if not self.authenticated:
            self.transport.abort()


@contextlib.asynccontextmanager
async def serve_link(
    address: str, secret: str, question_type: Any, handler: Handler, *, tls: Tls | None = None
) -> AsyncIterator[None]:
    """Serves until the block ends, then tells the clients to go elsewhere and answers all that they have asked."""
    server = _Server(secret, question_type, handler)
    listener = await open_listener(address, lambda: _ServerConnection(server), ssl=server_tls(tls) if tls else None)
    try:
        yield
    finally:
        listener.close()
        server.draining = True
        for connection in list(server.connections):
            connection.announce_drain()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_TIMEOUT_S):
                while server.connections or server.in_flight:
                    for connection in list(server.connections):
                        connection.close_if_finished()
                    await asyncio.sleep(0.02)
        for connection in list(server.connections):
            connection.transport.abort()
