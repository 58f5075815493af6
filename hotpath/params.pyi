from collections.abc import Callable
from re import Pattern
from typing import Any, final

class ParamError(ValueError):
    code: str
    param: str
    expected: str
    def __init__(self, code: str, param: str, expected: str = "") -> None: ...

class Reader:
    def read(self, value: object) -> Any: ...

@final
class Text(Reader):
    def __init__(self, max_chars: int, pattern: Pattern[str] | None) -> None: ...

@final
class Integer(Reader):
    def __init__(self, low: int, high: int) -> None: ...

@final
class Boolean(Reader): ...

@final
class Choice(Reader):
    def __init__(self, values: tuple[object, ...]) -> None: ...

@final
class Array(Reader):
    def __init__(self, item: Reader, max_items: int) -> None: ...

@final
class Map(Reader):
    def __init__(self, key: Reader, item: Reader) -> None: ...

@final
class Field:
    def __init__(self, attribute: str, reader: Reader) -> None: ...

@final
class Object(Reader):
    def __init__(self, build: Callable[..., object], fields: dict[str, Field], required: tuple[str, ...]) -> None: ...

@final
class Either(Reader):
    def __init__(self, first: Reader, second: Reader | None, nested: Reader | None) -> None: ...

@final
class Nullable(Reader):
    def __init__(self, inner: Reader) -> None: ...

def attributes_set(source: object, names: tuple[str, ...], unset: object) -> dict[str, Any]: ...
