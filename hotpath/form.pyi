from typing import Any

class FormError(ValueError):
    param: str | None
    def __init__(self, message: str, param: str | None = None) -> None: ...

def decode_form(data: bytes, *, max_fields: int = 1000, max_depth: int = 6) -> dict[str, Any]: ...
