"""The HTTP server that every role uses, with what reads its requests and makes its responses."""

from gateway.core.http.boundary import Handler
from gateway.core.http.limits import BODY_TIMEOUT_S, MAX_BODY_BYTES
from gateway.core.http.requests import (
    MAX_DEPTH,
    MAX_FIELDS,
    Request,
    api_key,
    body_bytes_upper_bound,
    decode_fields,
    read_body,
    read_fields,
)
from gateway.core.http.responses import Response, failure_response, json_response, refusal_response
from gateway.core.http.server import listen

__all__ = [
    "BODY_TIMEOUT_S",
    "MAX_BODY_BYTES",
    "MAX_DEPTH",
    "MAX_FIELDS",
    "Handler",
    "Request",
    "Response",
    "api_key",
    "body_bytes_upper_bound",
    "decode_fields",
    "failure_response",
    "json_response",
    "listen",
    "read_body",
    "read_fields",
    "refusal_response",
]
