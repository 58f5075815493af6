"""Finds a CSV file's header and separator, and streams the columns that a reader asks for."""

import contextlib
import csv
import io
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from operator import itemgetter
from typing import BinaryIO, TypeVar

from msgspec import Struct

from adapters.settlement import MAX_AMOUNT_MINOR, UnreadableFile
from adapters.sheets.cells import (
    MAX_REMEMBERED,
    BadCell,
    date_order_in,
    decimal_mark_in,
    parse_amount,
    parse_time_ms,
    word,
)
from gateway.core.money import EXPONENTS

T = TypeVar("T")

MAX_LINE_CHARS = 100_000  # Stripe's widest row, with every column and all metadata, is under 60,000
MAX_TITLE_LINES = 50  # above the header

_SEPARATORS = ",;\t|"
_ZEROS = {currency: "0" * exponent for currency, exponent in EXPONENTS.items()}
_SURELY_SMALL_DIGITS = len(str(MAX_AMOUNT_MINOR))


class Layout(Struct, frozen=True):
    """A row has the `required` columns and then the `optional` ones. `a|b` is whichever of two the file has."""

    title: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    amounts: tuple[str, ...] = ()
    time: str = ""
    has_text: bool = False  # names or notes are read, so every byte must be UTF-8
    family: str = ""  # the columns whose names start with this word come last, as `Sheet.family` lists them


class Sheet:
    def __init__(self, file: BinaryIO, layout: Layout) -> None:
        self._file = file
        self._layout = layout
        self._separator = ","
        self.family: list[str] = []
        self._decimal_mark = cache(self._find_decimal_mark)
        date_order = cache(lambda: self._scan_for(date_order_in, (layout.time,)))
        self.time_ms = lru_cache(MAX_REMEMBERED)(partial(parse_time_ms, order=date_order))  # neighbours often share one

    def read(self, read_row: Callable[..., T]) -> Iterator[T]:
        """Calls `read_row` with each row's line number and cells."""
        for number, cells in self.rows():
            try:
                yield read_row(number, *map(str.strip, cells))
            except BadCell as cause:
                raise UnreadableFile(str(cause), number) from None

    def amount(self, text: str, currency: str) -> int:
        """An empty cell is 0."""
        if not text:
            return 0
        whole, _, fraction = text.partition("," if "," in text else ".")
        if (decimals := len(fraction)) < 3 and decimals <= len(zeros := _ZEROS[currency]):  # nearly every amount
            digits = whole + fraction + zeros[decimals:]
            if whole and digits.isdecimal() and len(digits) <= _SURELY_SMALL_DIGITS:
                return int(digits)
        return parse_amount(text, currency, self._decimal_mark)

    def _find_decimal_mark(self) -> str | None:
        return self._scan_for(decimal_mark_in, self._layout.amounts) or ("." if self._separator == "," else None)

    def _scan_for(self, evidence_in: Callable[[str], T | None], columns: Sequence[str]) -> T | None:
        """Searches the whole file for a cell that resolves an ambiguity, then returns to where it was."""
        names = self._layout.required + self._layout.optional
        indexes = [names.index(column) for column in columns]
        position = self._file.tell()
        try:
            found = (evidence_in(cells[index].strip()) for _, cells in self.rows() for index in indexes)
            return next(filter(None, found), None)
        finally:
            self._file.seek(position)

    def rows(self, *, misfits: bool = False) -> Iterator[tuple[int, tuple[str, ...]]]:
        """Each row's line number and cells. With `misfits`, a row that is too wide has no cells, and is no error."""
        with contextlib.closing(_Lines(self._file, "strict" if self._layout.has_text else "replace")) as lines:
            stream = iter(lines)
            indexes, width = self._header(stream)
            pick = itemgetter(*indexes)
            try:
                for row in csv.reader(stream, delimiter=self._separator, skipinitialspace=True, strict=True):
                    if len(row) != width:
                        if misfits and "".join(row[width:]).strip():
                            yield lines.number, ()
                            continue
                        row = _fit_to_header(row, width, lines)
                    if row[0].strip() or "".join(row).strip():
                        row.append("")  # stands for the optional columns that the file lacks
                        yield lines.number, pick(row)
            except csv.Error:
                cause = "A quotation mark is out of place or never closed. The file may have been cut short."
                raise UnreadableFile(cause, lines.number) from None

    def _header(self, stream: Iterator[str]) -> tuple[list[int], int]:
        layout = self._layout
        nearest: tuple[int | None, Sequence[str]] = None, layout.required
        for number, line in zip(range(1, MAX_TITLE_LINES + 2), stream, strict=False):
            for separator in _SEPARATORS:
                [cells] = csv.reader([line], delimiter=separator, skipinitialspace=True)
                names = [word(name) for name in cells]
                indexes = [_column_index(column, names) for column in layout.required + layout.optional]
                missing = [column for column, index in zip(layout.required, indexes, strict=False) if index < 0]
                if not missing:
                    if twice := [names[index] for index in indexes if index >= 0 and names.count(names[index]) > 1]:
                        raise UnreadableFile(f"Two columns are called {twice[0]}. Remove one.", number)
                    self._separator = separator
                    family = [at for at, name in enumerate(names) if layout.family and name.startswith(layout.family)]
                    self.family = [cells[at].strip() for at in family]
                    return indexes + family, len(names)
                if len(missing) < len(nearest[1]):
                    nearest = number, missing
        lacking = ", ".join(column.replace("|", " or ") for column in nearest[1])
        raise UnreadableFile(
            f"This is not {layout.title}: it has no header with the columns {lacking}. "
            "Check the provider, and that the file is CSV in UTF-8.",
            nearest[0],
        )


def _column_index(column: str, names: list[str]) -> int:
    return next((names.index(name) for name in map(word, column.split("|")) if name in names), -1)


class _Lines:
    """The file's lines from its start. Bytes that are not UTF-8 occur only in names and notes."""

    def __init__(self, file: BinaryIO, errors: str) -> None:
        if file.seekable():
            file.seek(0)
        self._text = io.TextIOWrapper(file, "utf-8-sig", errors)
        self.number = 0
        self.last = ""

    def __iter__(self) -> Iterator[str]:
        read = self._text.readline
        try:
            while line := read(MAX_LINE_CHARS):
                self.number += 1
                if len(line) == MAX_LINE_CHARS:
                    raise UnreadableFile(f"It has {MAX_LINE_CHARS:,} characters or more. This is not CSV.", self.number)
                self.last = line
                yield line
        except UnicodeDecodeError as error:
            raise not_utf8(error, self.number + 1) from None

    def close(self) -> None:
        if not self._text.closed:
            self._text.detach()  # the file is the caller's


def not_utf8(error: UnicodeDecodeError, first_line: int) -> UnreadableFile:
    """`first_line` is the line on which the bytes that were being decoded begin."""
    line = first_line + error.object.count(b"\n", 0, error.start)
    return UnreadableFile("The text is not UTF-8, so names would be misread. Save the file as UTF-8.", line)


def _fit_to_header(row: list[str], width: int, lines: _Lines) -> list[str]:
    """Spreadsheets add and drop empty cells at the end of a row."""
    if "".join(row[width:]).strip():
        cause = f"It has {len(row)} cells, and the header has {width}. Quote any cell that holds the separator."
        raise UnreadableFile(cause, lines.number)
    if len(row) < width and not lines.last.endswith("\n") and "".join(row).strip(" \x1a"):
        raise UnreadableFile("The file stops in the middle of this line. Download it again.", lines.number)
    return (row + [""] * width)[:width]
