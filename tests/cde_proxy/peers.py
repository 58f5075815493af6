"""Loopback peers for the tests: a scripted HTTP server, and a certificate for it."""

import asyncio
import contextlib
import ipaddress
import re
import socket
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.core.settings import Tls


def self_signed(folder, name="server", address="127.0.0.1"):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    plain = serialization.NoEncryption()
    (folder / f"{name}.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return Tls(str(folder / f"{name}.crt"), str(folder / f"{name}.key"))


@contextlib.contextmanager
def refusing_port():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


async def until(condition, timeout_s=10):
    async with asyncio.timeout(timeout_s):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def http(body=b"{}", status=200, headers=b""):
    return b"HTTP/1.1 %d X\r\n%bContent-Length: %d\r\n\r\n%b" % (status, headers, len(body), body)


class Scripted:
    """Records each request, and writes what `answer(request, writer)` returns. That may be set at any time."""

    def __init__(self, answer=None, tls=None):
        self.answer = answer or always(http())
        self.requests = []
        self.connections = 0
        self.open = set()
        self._tls = tls

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self.open:
            writer.transport.abort()
        await until(lambda: not self.open)

    async def _serve(self, reader, writer):
        self.connections += 1
        self.open.add(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"Content-Length: (\d+)", head)
                self.requests.append(request := head + await reader.readexactly(int(length[1]) if length else 0))
                if reply := await self.answer(request, writer):
                    writer.write(reply)
        writer.close()
        self.open.discard(writer)


def always(reply, *, close=False):
    async def answer(_request, writer):
        writer.write(reply)
        if close:
            writer.close()

    return answer
