"""The batcher groups what queued behind the last batch, is bounded, and lets one bad item fail alone."""

import asyncio

import pytest
from structlog.testing import capture_logs

from gateway.core import batcher as batcher_module
from gateway.core.batcher import Batcher
from gateway.core.errors import Unavailable


def doubling(batches):
    async def run(items):
        batches.append(items)
        await asyncio.sleep(0)
        if 13 in items:
            raise ValueError("unlucky")
        return [item * 2 for item in items]

    return run


async def test_what_queues_during_a_batch_goes_in_the_next():
    batches = []
    batcher = Batcher(doubling(batches), max_batch=3)
    first = batcher.submit(0)
    await asyncio.sleep(0)
    assert await asyncio.gather(first, *map(batcher.submit, range(1, 6))) == [0, 2, 4, 6, 8, 10]
    assert batches == [[0], [1, 2, 3], [4, 5]]


async def test_one_bad_item_fails_alone():
    batcher = Batcher(doubling([]), item_faults=(ValueError,))
    answers = await asyncio.gather(*map(batcher.submit, range(40)), return_exceptions=True)
    assert isinstance(answers.pop(13), ValueError)
    assert answers == [item * 2 for item in range(40) if item != 13]


async def test_any_other_fault_fails_the_batch_without_running_it_again():
    batches = []
    batcher = Batcher(doubling(batches))
    answers = await asyncio.gather(batcher.submit(12), batcher.submit(13), return_exceptions=True)
    assert ([type(answer) for answer in answers], batches) == ([ValueError] * 2, [[12, 13]])
    assert await batcher.submit(1) == 2


async def test_an_item_is_run_even_if_its_caller_stops_waiting():
    batches = []
    batcher = Batcher(doubling(batches))
    batcher.submit(1).cancel()
    assert (await batcher.submit(2), batches) == (4, [[1, 2]])


async def test_the_queue_is_bounded():
    batcher = Batcher(doubling([]), max_waiting=2)
    accepted = [batcher.submit(1), batcher.submit(2)]
    with pytest.raises(Unavailable):
        batcher.submit(3)
    assert await asyncio.gather(*accepted) == [2, 4]


class FakeTime:
    """A clock that only the batcher's pauses move. `meanwhile` is called during each."""

    def __init__(self, monkeypatch):
        self.now_s, self.pauses, self.meanwhile, self._sleep = 100.0, [], lambda: None, asyncio.sleep
        monkeypatch.setattr(batcher_module, "monotonic", lambda: self.now_s)
        monkeypatch.setattr(asyncio, "sleep", self.sleep)

    async def sleep(self, seconds):
        if seconds:
            self.pauses.append(seconds)
            self.now_s += seconds
            self.meanwhile()
        await self._sleep(0)


async def test_batches_are_spaced_out_only_while_items_come_quickly(monkeypatch):
    time = FakeTime(monkeypatch)
    batcher = Batcher(doubling([]))
    for _ in range(2):  # one payment's two commits
        await batcher.submit(1)
    await asyncio.gather(*map(batcher.submit, [1] * 100))
    assert time.pauses == []
    await batcher.submit(1)
    assert time.pauses == [pytest.approx(batcher_module.SPACING_S)]
    await asyncio.gather(*map(batcher.submit, [1] * batcher_module.MAX_BATCH_ITEMS))  # a full one gains nothing
    time.now_s += 5
    for _ in range(2):
        await batcher.submit(1)
    assert len(time.pauses) == 1


@pytest.mark.parametrize(
    ("earlier", "arrivals", "waited_ms"),
    [
        (500, [1] * 5, 20),
        (500, [], 4),
        (500, [1], 8),
        (500, [1, 1], 12),
        (500, [20, 20], 8),
        (500, [100], 4),
        (100, [1], 4),
    ],
)
async def test_under_a_heavy_load_a_small_batch_waits_longer_while_it_grows(monkeypatch, earlier, arrivals, waited_ms):
    time, batches, coming = FakeTime(monkeypatch), [], iter(arrivals)
    batcher = Batcher(doubling(batches))
    await asyncio.gather(*map(batcher.submit, [1] * earlier))
    time.meanwhile = lambda: [batcher.submit_unawaited(1) for _ in range(next(coming, 0))]
    await batcher.submit(1)
    assert (sum(time.pauses) * 1_000, len(batches[1])) == (pytest.approx(waited_ms), 1 + sum(arrivals))


async def test_an_unawaited_item_is_run_with_the_others_and_its_failure_is_only_logged():
    batches = []
    batcher = Batcher(doubling(batches), item_faults=(ValueError,), max_waiting=2)
    batcher.submit_unawaited(13)
    answer = batcher.submit(1)
    batcher.submit_unawaited(2)
    with capture_logs() as logged:
        assert (await answer, batches) == (2, [[13, 1], [13], [1]])
    assert [each["log_level"] for each in logged] == ["error"]
