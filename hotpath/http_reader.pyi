from asyncio import Transport
from typing import Any, TypeVar, final, overload

_T = TypeVar("_T")

@final
class Headers:
    @overload
    def get(self, name: str) -> str | None: ...
    @overload
    def get(self, name: str, default: _T) -> str | _T: ...
    def __getitem__(self, name: str) -> str: ...
    def __contains__(self, name: str) -> bool: ...
    def items(self) -> list[tuple[str, str]]: ...

@final
class Body:
    total_bytes: int
    def is_eof(self) -> bool: ...
    def read_nowait(self) -> bytes: ...

@final
class ParsedRequest:
    method: str
    raw_path: str
    path: str
    query_string: str
    query: dict[str, str]
    version: tuple[int, int]
    headers: Headers
    content: Body
    content_length: int | None
    keep_alive: bool
    connection: Any
    transport: Transport | None

@final
class RequestReader:
    request: ParsedRequest | None
    failed: bool
    in_head: bool
    unread_bytes: int
    def __init__(self, connection: object, max_line_bytes: int, max_headers: int) -> None: ...
    def feed(self, data: bytes) -> bool: ...
    def next_request(self) -> None: ...
    def close(self) -> None: ...
