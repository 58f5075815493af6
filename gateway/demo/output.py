"""Prints the demo's narration to the terminal."""

import shutil
import textwrap
from collections.abc import Iterable

from rich.console import Console

from gateway.core.money import decimal_text

CURRENCY = "usd"
MAX_COLUMNS = 100  # longer lines of prose are hard to follow

_console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def dollars(amount: int) -> str:
    return f"{'-' * (amount < 0)}${decimal_text(abs(amount), CURRENCY)}"


def heading(text: str) -> None:
    _console.print(f"\n{text}", style="bold")


def say(text: str) -> None:
    _console.print(f"\n{_wrapped(text, '  ')}")


def quote(text: str) -> None:
    """The product's own words."""
    _console.print(f"\n{_wrapped(text, '      > ')}", style="italic")


def typed(*commands: Iterable[str]) -> None:
    """Shows commands as a user would type them."""
    _console.print("".join(f"\n      $ tillgate {' '.join(words)}" for words in commands), style="cyan")


def figures(rows: Iterable[tuple[str, int]]) -> None:
    _console.print("".join(f"\n      {label:<48}{dollars(amount):>10}" for label, amount in rows))


def _wrapped(text: str, indent: str) -> str:
    width = min(MAX_COLUMNS, shutil.get_terminal_size((MAX_COLUMNS, 0)).columns)
    return textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
