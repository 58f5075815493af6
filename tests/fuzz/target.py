"""A parser, its good samples, and the properties that it is held to."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from hotpath import holds_card_number

ROOT = Path(__file__).resolve().parents[2]
VISA = "4242424242424242"


class Target(Struct, kw_only=True, dict=True):
    read: Callable  # takes bytes. Only this is timed
    samples: list[bytes]  # none of which is refused
    sources: str  # a glob of the parser's files, whose string literals are words worth trying
    refusals: tuple[type[Exception], ...] = ()  # any other exception is a fault
    check: Callable | None = None  # takes the bytes and the result, and asserts
    model: Callable | None = None  # an independent `read`, which gives the same result or raises ValueError

    @cached_property
    def words(self):
        text = b"".join(path.read_bytes() for path in sorted(ROOT.glob(self.sources)))
        return sorted(set(re.findall(rb'"([^"\s]{1,40})"', text)))

    def holds(self, data):
        """Raises if a property is broken. Returns whether the input was accepted."""
        try:
            result = self.read(data)
        except self.refusals as refusal:
            assert str(refusal), "a refusal names no cause"
            str(refusal).encode()  # it can be printed and stored
            result = _REFUSED
        if self.model:
            try:
                expected = self.model(data)
            except ValueError:
                expected = _REFUSED
            assert result == expected, f"{result!r:.200} where the model gives {expected!r:.200}"
        if self.check and result is not _REFUSED:
            self.check(data, result)
        return result is not _REFUSED


_REFUSED = "a refusal"


def text_of(data):
    return data.decode(errors="replace")


def assert_showable(*texts):
    for text in texts:
        assert text.isprintable(), f"{text!r:.200} is not one printable line"
        assert not holds_card_number(text), f"{text!r:.200} holds a card number"
