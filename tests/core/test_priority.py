"""A consumer pauses only if it gives way, has much to read, and is being kept from the CPU."""

import asyncio

import pytest

from gateway.core import priority

SECOND_NS = 10**9


@pytest.mark.parametrize(
    ("gives_way", "records", "waited_s", "pauses"),
    [
        (True, 500, 0.9, [3.6]),
        (True, 500, 30, [priority.MAX_PAUSE_S]),
        (True, 500, 0.7, []),
        (True, 499, 30, []),
        (False, 500, 30, []),
    ],
)
async def test_a_page_that_took_a_tenth_of_a_second(tmp_path, monkeypatch, gives_way, records, waited_s, pauses):
    (scheduled := tmp_path / "schedstat").write_text(f"{SECOND_NS} {100 * SECOND_NS} 7\n")
    slept, sleep = [], asyncio.sleep
    monkeypatch.setattr(priority, "_SCHEDULED", scheduled)
    monkeypatch.setattr(priority, "_gives_way", gives_way)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: slept.append(seconds) or sleep(0))
    courtesy = priority.Courtesy()
    scheduled.write_text(f"{SECOND_NS * 11 // 10} {int((100 + waited_s) * SECOND_NS)} 9\n")
    await courtesy.after_page(records)
    await courtesy.after_page(records)  # nothing has been waited for since
    assert slept == pytest.approx(pauses)
