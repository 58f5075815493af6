import pytest

from gateway.collections.instants import format_instant, parse_instant_us
from gateway.core.errors import Refusal


def test_an_instant_is_read_however_its_zone_is_written():
    zones = ("09:14:00Z", "09:14z ", "10:14+01:00", "10:14:00 01:00", "10:14:00.0000009+0100", "08:14:00-01")
    read = {format_instant(parse_instant_us(f"2026-03-03{between}{each}")) for each in zones for between in "T "}
    assert read == {"2026-03-03T09:14:00.000000Z"}


def test_a_typo_is_refused_and_not_read_as_some_other_instant():
    times = ("T09:14:240Z", "T09240Z", "T09:14.5Z", "620Z", "-04:00Z", "T09:14+00:75", "T25:00Z", "T09:14", "")
    for each in times:
        with pytest.raises(Refusal, match="with its zone"):
            parse_instant_us(f"2026-03-03{each}")
