"""Finds the status of an HTTP/1 response, however long or malformed the rest of it is."""

import re

_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([1-9]\d\d)(?:[ \t\r]|\Z)")
_KEPT_BYTES = len(b"HTTP/1.1 200 ")  # of each line
_SWITCHING_PROTOCOLS = 101  # the one 1xx after which no other status comes


class StatusReader:
    """Passes over interim responses, such as 103 Early Hints. `status` stays None if the bytes are not HTTP."""

    def __init__(self) -> None:
        self.status: int | None = None
        self._line = b""
        self._in_interim = False
        self._is_done = False

    def feed(self, data: bytes) -> None:
        start = 0
        while not self._is_done:
            end = data.find(b"\n", start)
            self._line = (self._line + data[start : len(data) if end < 0 else end])[:_KEPT_BYTES]
            if end < 0:
                return
            self._read(self._line)
            self._line, start = b"", end + 1

    def _read(self, line: bytes) -> None:
        if line in (b"", b"\r"):
            self._in_interim = False
        elif not self._in_interim:
            found = _STATUS_LINE.match(line)
            status = int(found[1]) if found else None
            if status is not None and status < 200 and status != _SWITCHING_PROTOCOLS:
                self._in_interim = True
            else:
                self.status, self._is_done = status, True
