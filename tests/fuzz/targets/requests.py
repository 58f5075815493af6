"""The thin server's reading of requests, against h11's."""

import contextlib
import itertools
import re

import h11

from gateway.core.http.limits import MAX_HEADERS, MAX_LINE_BYTES
from hotpath import RequestReader
from tests.fuzz.target import Target
from tests.fuzz.targets.wire import PIECE_BYTES

_PADDED_SIZE = re.compile(rb"0[0-9a-fA-F]{20}")  # valid, but h11 takes no more than 20 digits


def pieces_of(data, sizes):
    at = 0
    while at < len(data):
        yield data[at : (at := at + next(sizes))]


def read_requests(pieces):
    """Each whole request as (method, target, version, headers, body), and whether what followed was refused."""
    reader, found = RequestReader(None, MAX_LINE_BYTES, MAX_HEADERS), []
    for piece in pieces:
        reader.feed(piece)
        while (request := reader.request) and request.content.is_eof():
            headers, body = request.headers.items(), request.content.read_nowait()
            first = {name.lower(): value for name, value in reversed(headers)}
            assert all(request.headers[name.upper()] == value for name, value in first.items())
            assert request.content_length in (None, len(body))
            sent = [(name, value.encode(errors="surrogateescape")) for name, value in headers]
            found.append((request.method, request.raw_path, request.version, _comparable(sent), body))
            if not request.keep_alive:
                return found, False
            reader.next_request()
    return found, reader.failed


def h11_requests(data):
    """The whole requests before the first that h11 refuses."""
    found = []
    with contextlib.suppress(h11.RemoteProtocolError):
        while data := data.lstrip(b"\r\n"):  # RFC 9112 lets a server pass over these, and h11 does not
            server, body = h11.Connection(h11.SERVER), b""
            server.receive_data(data)
            server.receive_data(b"")
            head = server.next_event()
            while isinstance(event := server.next_event(), h11.Data):
                body += event.data
            headers = _comparable((name.decode(), value) for name, value in head.headers.raw_items())
            version = tuple(map(int, head.http_version.split(b".")))
            found.append((head.method.decode(), head.target.decode(), version, headers, body))
            data = server.trailing_data[0]
    return found


def _comparable(headers):
    """h11 puts this one value in lower case."""
    return [(name, value.lower() if name.lower() == "transfer-encoding" else value) for name, value in headers]


def check_requests(data, outcome):
    """h11 accepts more, but reads in the same way each request that is accepted here."""
    assert read_requests([data]) == outcome
    ours, theirs = outcome[0], h11_requests(data)
    assert ours[: len(theirs)] == theirs[: len(ours)]
    assert len(ours) <= len(theirs) or _PADDED_SIZE.search(data)


_GET = b"GET /v1/events?limit=3 HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer sk\r\nEmpty:\r\n\r\n"
_POST = b"POST /v1/a%20b HTTP/1.1\r\nhost: a\r\nContent-Length: 8\r\nExpect: 100-continue\r\n\r\namount=1"
_CHUNKED = (
    b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1;a=b\r\n{\r\n3\r\n\r\n}\r\n0\r\nB: 1\r\n\r\n"
)
_UPGRADE = b"PUT / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: %d\r\n\r\n" % len(_GET)

TARGETS = {
    "hotpath-requests": Target(
        read=lambda data: read_requests(pieces_of(data, itertools.repeat(PIECE_BYTES))),
        samples=[
            _POST + b"\r\n" + _GET,
            _CHUNKED + _POST,
            _UPGRADE + _GET + _CHUNKED,
            b"HEAD http://a/b HTTP/1.0\r\nConnection: keep-alive\r\n\r\nOPTIONS * HTTP/1.0\r\n\r\n",
        ],
        sources="hotpath/http_reader.pyx",
        check=check_requests,
    ),
}
