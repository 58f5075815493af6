"""The status line and headers of a response, as the thin server sends them."""

import re
from http import HTTPStatus

from gateway.core.http.responses import JsonResponse, Response

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}
_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_FRAMING = frozenset({"connection", "content-length", "transfer-encoding"})  # which only the server may state

BODILESS_STATUSES = frozenset({204, 304})
# Each is followed by the request's id. Nearly every answer has one of these heads, which need no checking.
JSON_HEADS = {
    status: f"{line}Content-Type: application/json\r\nRequest-Id: "
    for status, line in _STATUS_LINES.items()
    if status not in BODILESS_STATUSES
}


def response_head(response: Response, server_headers: dict[str, str]) -> bytes:
    """Raises ValueError for a header that could be read as two."""
    headers = [(name, value) for name, value in response.headers.items() if name.lower() not in _FRAMING]
    is_json = isinstance(response, JsonResponse)
    if not is_json:
        headers += [("Set-Cookie", cookie.OutputString()) for cookie in response.cookies.values()]
    if response.body and not any(name.lower() == "content-type" for name, _ in headers):
        headers.append(("Content-Type", "application/json" if is_json else "application/octet-stream"))
    if not all(_NAME.fullmatch(name) and not _CONTROL.search(value) for name, value in headers):
        raise ValueError("A response's header has a character that HTTP forbids there.")
    status_line = _STATUS_LINES.get(response.status) or f"HTTP/1.1 {response.status:d} \r\n"
    lines = "".join([f"{name}: {value}\r\n" for name, value in (*headers, *server_headers.items())])
    return f"{status_line}{lines}\r\n".encode(errors="replace")
