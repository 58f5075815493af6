"""Arguments and options that several groups of commands take."""

import contextlib
from collections.abc import Iterator
from typing import Annotated

import typer

from gateway.core.errors import UsageError

MAX_LIMIT = 100_000  # rows in one answer, which is held in memory

Limit = Annotated[int, typer.Option(min=1, max=MAX_LIMIT, metavar="N", help="The most to list.")]
MerchantId = Annotated[str, typer.Argument(metavar="MERCHANT", parser=str.strip, help="The merchant's id.")]


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    """Turns a ValueError from parsing what was typed into a UsageError."""
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from None
