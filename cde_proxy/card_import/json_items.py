"""Streams the items of one long JSON array, each with the line on which it starts.

The standard library decodes each item. ijson would stream them too, but tells no line and has no bound on depth.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import BinaryIO

from adapters.settlement import UnreadableFile
from adapters.sheets import not_utf8

READ_BYTES = 1 << 20
MAX_ITEM_CHARS = 8_000_000  # a customer with 10,000 cards, indented

_skip_space = re.compile(r"[ \t\r\n]*").match
# Numbers stay as they were written, so a card number loses no digit.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).raw_decode


def json_items(stream: BinaryIO, name: str) -> Iterator[tuple[int, int, object]]:
    """Each item's line, its length and its value. The array is the document, or its member called `name`."""
    text = _Text(stream)
    if text.peek() == "[":
        yield from _items(text)
    else:
        found = False
        for _ in text.members("{", "}"):
            if text.key() == name:
                found = True
                yield from _items(text)
            else:
                text.value()
        if not found:
            raise UnreadableFile(f'The JSON has no list called "{name}".')
    if text.peek():
        raise UnreadableFile("More text follows the end of the JSON.", text.line())


def _items(text: "_Text") -> Iterator[tuple[int, int, object]]:
    for _ in text.members("[", "]"):
        line, value = text.line(), text.value()
        yield line, text.last_length, value


class _Text:
    """A window on the document, which holds at least the value that is being read."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")()
        self._window = ""
        self._at = 0
        self._line, self._counted_to = 1, 0
        self.last_length = 0

    def line(self) -> int:
        self._line += self._window.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._line

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            spaces = _skip_space(self._window, self._at)
            assert spaces is not None
            self._at = spaces.end()
            if self._at < len(self._window) or not self._read_more():
                return self._window[self._at : self._at + 1]

    def expect(self, marks: str) -> str:
        if not (mark := self.peek()) or mark not in marks:
            raise self._malformed()
        self._at += 1
        return mark

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member of an array or an object, which the caller then reads."""
        self.expect(opening)
        if self.peek() == closing:
            self._at += 1
            return
        while True:
            self.peek()
            yield
            if self.expect("," + closing) == closing:
                return

    def key(self) -> object:
        if self.peek() != '"':
            raise self._malformed()
        key = self.value()
        self.expect(":")
        return key

    def value(self) -> object:
        self.peek()
        while True:
            try:
                value, end = _decode(self._window, self._at)
            except RecursionError:
                raise UnreadableFile("The JSON is nested too deeply to be an export.", self.line()) from None
            except json.JSONDecodeError as error:
                if len(self._window) - self._at > MAX_ITEM_CHARS:
                    cause = f"The JSON that starts here is malformed, or has over {MAX_ITEM_CHARS:,} characters."
                    raise UnreadableFile(cause, self.line()) from None
                if not self._read_more():
                    self._at = error.pos
                    raise self._malformed() from None
            else:
                if end < len(self._window) or end - self._at > MAX_ITEM_CHARS or not self._read_more():
                    self.last_length, self._at = end - self._at, end  # a number could have gone on past the window
                    return value

    def _read_more(self) -> bool:
        data = self._stream.read(READ_BYTES)
        try:
            more = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            raise not_utf8(error, self.line() + self._window.count("\n", self._at)) from None
        if data:
            self.line()
            self._window, self._at, self._counted_to = self._window[self._at :] + more, 0, 0
        return bool(data)

    def _malformed(self) -> UnreadableFile:
        return UnreadableFile("The JSON is malformed here, or the file is cut short.", self.line())
