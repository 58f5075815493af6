# cython: language_level=3
"""Writes an outgoing HTTP/1.1 request, refusing any text that could end a line or reframe it."""

cdef frozenset FRAMING_HEADERS = frozenset(
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "expect"]
)


def encode_request(method, str host not None, str base_path not None, str path not None, headers, bytes body not None):
    """Return the request's bytes, or raise a ValueError that quotes nothing. The caller vouches for host and base."""
    if method not in ("POST", "GET") or not path.startswith("/") or not is_printable(path, "!"):
        raise ValueError("a request's method or path is not plain text")
    cdef list parts = [method, " ", base_path, path, " HTTP/1.1\r\nHost: ", host]
    for name, value in headers.items():
        if not is_token(name) or not is_printable(value, " ") or name.lower() in FRAMING_HEADERS:
            raise ValueError("a request's header is not plain text, or is one that frames it")
        parts.extend(("\r\n", name, ": ", value))
    if body or method != "GET":
        parts.append(f"\r\nContent-Length: {len(body)}")
    parts.append("\r\n\r\n")
    return "".join(parts).encode() + body


cdef bint is_printable(str text, Py_UCS4 lowest) except -1:
    cdef Py_UCS4 character
    for character in text:
        if not lowest <= character <= "~":
            return False
    return True


cdef bint is_token(str text) except -1:
    cdef Py_UCS4 character
    for character in text:
        if not ("a" <= character <= "z" or "A" <= character <= "Z" or character in "0123456789_-"):
            return False
    return len(text) > 0
