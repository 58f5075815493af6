"""Sends a column of values as one text parameter.

asyncpg spends nearly a microsecond on each element of an array, which would be a third of the poster's time.
A value that held the separator would make its column longer than the others, and the store refuses the NULLs.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

_SEPARATOR = "\x1f"


def unnested(kinds: Sequence[type], first_parameter: int) -> str:
    """The select list that turns `packed` columns, of `int` or `str`, back into rows."""
    return ", ".join(
        f"unnest(${place}::text::bigint[])" if kind is int else f"unnest((string_to_array(${place}, chr(31)))[2:])"
        for place, kind in enumerate(kinds, first_parameter)
    )


def packed(kinds: Sequence[type], rows: Sequence[tuple[Any, ...]]) -> list[str]:
    columns = list(zip(*rows, strict=True)) or [()] * len(kinds)
    return [
        # The empty first item tells a column of one empty text from a column of none.
        "{" + msgspec.json.encode(column)[1:-1].decode() + "}" if kind is int else _SEPARATOR.join(("", *column))
        for kind, column in zip(kinds, columns, strict=True)
    ]
