"""What a merchant registers as an endpoint's URL, and what the endpoint answers."""

import re
from urllib.parse import unquote_to_bytes, urlsplit

from gateway.core.errors import Refusal
from gateway.webhooks.endpoint_urls import HIDDEN, credentials_in, destination, shown_url
from gateway.webhooks.status_reader import StatusReader
from tests.fuzz.target import Target, text_of

PIECE_BYTES = 7

_INTERIM = re.compile(rb"(?:\r?\n|HTTP/1\.[01] 1(?!01)\d\d(?:[ \t\r].*)?\n(?:(?!\r?\n).*\n)*+\r?\n)*+")
_FINAL = re.compile(rb"HTTP/1\.[01] (101|[2-9]\d\d)(?:[ \t\r].*)?\n")


def read_status(data):
    reader = StatusReader()
    for at in range(0, len(data), PIECE_BYTES):
        reader.feed(data[at : at + PIECE_BYTES])
    return reader.status


def status_by_pattern(data):
    found = _FINAL.match(data, _INTERIM.match(data).end())
    return found and int(found[1])


def check_url(data, shown):
    """Hiding the credentials takes all of them, and does not move the post."""
    text = text_of(data).strip()
    assert destination(shown) == destination(text)
    parts = urlsplit(shown)
    assert parts.netloc.rpartition("@")[0] == (HIDDEN if credentials_in(text) else "")
    sent = destination(shown).raw_path_qs
    assert sent.isascii() and sent.isprintable()
    assert unquote_to_bytes(sent.partition("?")[0]) == unquote_to_bytes(parts.path or "/")


TARGETS = {
    "webhook-urls": Target(
        read=lambda data: shown_url(text_of(data), "sandbox"),
        samples=[b"https://a:b%2F@c@shop.example:8443/x/../%7E?y=@#z", "http://[::1]/é?".encode(), b"http://t@a?b"],
        sources="gateway/webhooks/endpoint_urls.py",
        refusals=(Refusal,),
        check=check_url,
    ),
    "webhook-statuses": Target(
        read=read_status,
        samples=[b"HTTP/1.1 100 Continue\r\nA: b\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n", b"\r\nHTTP/1.0 500\nx"],
        sources="gateway/webhooks/status_reader.py",
        model=status_by_pattern,
    ),
}
