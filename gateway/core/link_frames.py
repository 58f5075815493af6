"""The wire format of the link between the gateway and the CDE: frames, batches and the opening handshake.

A frame is a four-byte length, a kind and a payload. The server opens with a challenge. The client answers with
its own challenge and a proof that it knows the secret, and the server with its proof. Nothing else is read
before that. Then each side sends msgpack batches of (id, message), one for each iteration of its event loop.
"""

import asyncio
import hmac
import struct
from enum import IntEnum
from typing import Any, Literal, cast

import msgspec

MAX_MESSAGE_BYTES = 2 * 1024 * 1024  # the largest is a provider's callback, which is bounded well below this
MAX_FRAME_BYTES = 2 * MAX_MESSAGE_BYTES
MAX_CALLS_IN_FLIGHT = 40_000  # on one connection: every call at peak hanging until its deadline
HANDSHAKE_TIMEOUT_S = 5.0
NONCE_BYTES = 32

_MAX_HANDSHAKE_FRAME_BYTES = 64  # a challenge and a proof
_HEADER = struct.Struct("!IB")
_ARRAY = struct.Struct("!BI")  # msgpack's header for an array, with 0xDD first
_encode = msgspec.msgpack.Encoder().encode
_decode_loosely = msgspec.msgpack.Decoder(list[tuple[int, msgspec.Raw]]).decode


class FrameKind(IntEnum):
    HANDSHAKE = 1
    BATCH = 2
    HEARTBEAT = 3  # the client's, which the server echoes
    REFUSED = 4  # the ids of questions on which the server did nothing
    DRAINING = 5  # from the server: ask no more. From the client, in reply: that was the last question


class LinkFault(Exception):
    """The peer broke the protocol, or does not know the secret."""


def handshake_proof(secret: str, side: Literal["client", "server"], challenges: bytes) -> bytes:
    return hmac.digest(secret.encode(), f"tillgate link 1 {side}".encode() + challenges, "sha256")


class LinkPeer(asyncio.Protocol):
    """What the two ends of a connection have in common."""

    transport: asyncio.Transport

    def __init__(self, incoming_type: Any) -> None:
        self.loop = asyncio.get_running_loop()
        self.authenticated = False
        self.fault: str | None = None
        self.written_id = 0  # of the last message that was handed to the socket
        self._queued_id = 0
        self._inbox = bytearray()
        self._outbox: list[bytes] = []
        self._outbox_bytes = 0
        self._decode_batch = msgspec.msgpack.Decoder(list[tuple[int, incoming_type]]).decode
        self._decode_one = msgspec.msgpack.Decoder(incoming_type).decode

    def handshake_received(self, payload: bytes) -> None:
        raise NotImplementedError

    def frame_received(self, kind: int, payload: bytearray) -> None:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        inbox = self._inbox
        inbox += data
        try:
            while len(inbox) >= _HEADER.size:
                length, kind = _HEADER.unpack_from(inbox)
                if length > (MAX_FRAME_BYTES if self.authenticated else _MAX_HANDSHAKE_FRAME_BYTES):
                    raise LinkFault("a frame is too long; is TLS set on one side only?")
                end = _HEADER.size + length
                if len(inbox) < end:
                    return
                payload = inbox[_HEADER.size : end]
                del inbox[:end]
                if self.authenticated:
                    self.frame_received(kind, payload)
                elif kind == FrameKind.HANDSHAKE:
                    self.handshake_received(bytes(payload))
                else:
                    raise LinkFault("the peer skipped the handshake")
        except (LinkFault, msgspec.DecodeError, RecursionError) as error:
            self.fault = str(error)
            inbox.clear()
            self.transport.abort()

    def read_batch(self, payload: bytearray) -> tuple[list[tuple[int, Any]], list[int]]:
        """The messages, and the ids of any that this version cannot read, which must not fail the others."""
        try:
            return self._decode_batch(payload), []
        except msgspec.ValidationError:
            messages, unreadable = [], []
            for message_id, raw in _decode_loosely(payload):
                try:
                    messages.append((message_id, self._decode_one(raw)))
                except msgspec.ValidationError:
                    unreadable.append(message_id)
            return messages, unreadable

    def queue(self, message_id: int, message: object) -> None:
        """Raises ValueError, having queued nothing, for a message that cannot be sent."""
        encoded = _encode((message_id, message))
        if len(encoded) > MAX_MESSAGE_BYTES:
            raise ValueError(f"a message on the link may be at most {MAX_MESSAGE_BYTES} bytes")
        if self._outbox_bytes + len(encoded) + _ARRAY.size > MAX_FRAME_BYTES:
            self.flush()
        if not self._outbox:
            self.loop.call_soon(self.flush)
        self._outbox.append(encoded)
        self._outbox_bytes += len(encoded)
        self._queued_id = message_id

    def flush(self) -> None:
        batch, self._outbox, self._outbox_bytes = self._outbox, [], 0
        if batch and not self.transport.is_closing():
            self.written_id = self._queued_id
            self.write(FrameKind.BATCH, _ARRAY.pack(0xDD, len(batch)) + b"".join(batch))

    def write(self, kind: FrameKind, payload: bytes = b"") -> None:
        if not self.transport.is_closing():
            self.transport.write(_HEADER.pack(len(payload), kind) + payload)
