"""Admission's fairness and bounds, on a loop whose clock moves only when a test moves it."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.api import admission as limits
from gateway.api.admission import BURST_SLOTS, CROWDED_SLOTS, GATE_SLOTS, LEAD_SLOTS, Admission
from gateway.core.errors import Refusal
from gateway.core.http import MAX_BODY_BYTES
from gateway.merchants.merchant import Merchant, Terms


class StillLoop(asyncio.SelectorEventLoop):
    now = 0.0

    def time(self):
        return self.now


class Request:
    """Goes from uploading to queued, working, aside (at a provider) and done, unless it is refused."""

    def __init__(self, worker, merchant, body_bytes, uploading):
        self.merchant, self.state = merchant, "new"
        self.task = worker.loop.create_task(self._run(worker.admission, body_bytes, uploading))

    async def _run(self, admission, body_bytes, uploading):
        self._go_on = asyncio.Semaphore(0)
        try:
            with await admission.admit(self.merchant, body_bytes) as ticket:
                if uploading:
                    await self._be("uploading")
                self.state = "queued"
                await ticket.acquire_slot()
                await self._be("working")
                ticket.release_slot()
                await self._be("aside")
        except Refusal as refusal:
            self.state, self.refusal = "refused", refusal
        finally:
            self.state = "refused" if self.state == "refused" else "done"

    async def _be(self, state):
        self.state = state
        await self._go_on.acquire()

    def go_on(self):
        self._go_on.release()


class Worker:
    def __init__(self, concurrency=100_000):
        async def make():
            return Admission(concurrency)

        self.loop = StillLoop()
        self.admission = self.loop.run_until_complete(make())
        self.requests = []

    def send(self, name, count=1, shard=0, body_bytes=0, uploading=False, concurrency=None):
        merchant = Merchant(name, shard, name, Terms(concurrency=concurrency))
        sent = [Request(self, merchant, body_bytes, uploading) for _ in range(count)]
        self.requests += sent
        self.wait(0)
        return sent

    def wait(self, seconds):
        self.loop.now += seconds
        for _ in range(4):
            self.loop.run_until_complete(asyncio.sleep(0))

    def go_on(self, requests):
        for request in requests:
            request.go_on()
        self.wait(0)

    def cancel_all(self):
        for request in self.requests:
            request.task.cancel()
        self.wait(0)
        assert all(each.task.cancelled() or each.task.result() is None for each in self.requests)

    def close(self):
        self.cancel_all()
        self.loop.close()


def states(requests):
    return Counter(request.state for request in requests)


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.close()


def test_a_lone_merchant_gets_every_slot_and_its_burst_is_queued(worker):
    assert states(worker.send("a", 1_000)) == {"working": GATE_SLOTS, "queued": 1_000 - GATE_SLOTS}


def test_a_merchant_is_alone_again_soon_after_the_others_leave(worker):
    worker.send("b")
    worker.send("a")
    worker.cancel_all()
    worker.wait(limits.SHARED_FOR_S + 0.1)
    assert states(worker.send("a", GATE_SLOTS)) == {"working": GATE_SLOTS}


def test_beside_others_a_merchant_fills_only_an_uncrowded_gate_and_they_do_not_wait(worker):
    worker.send("b")
    assert states(worker.send("a", 500))["working"] == CROWDED_SLOTS - 1
    assert states(worker.send("c", BURST_SLOTS)) == {"working": BURST_SLOTS}


def test_in_a_crowd_a_merchant_with_a_queue_gets_only_a_little_more_than_the_others(worker):
    for number in range(CROWDED_SLOTS):
        worker.send(str(number))
    loud = worker.send("a", 500)
    assert states(loud)["working"] == 1 + BURST_SLOTS
    for _ in range(3):
        worker.go_on([each for each in loud if each.state == "working"])
        assert states(loud)["working"] == 1 + LEAD_SLOTS


def test_equal_merchants_fill_the_gate_between_them(worker):
    for _ in range(GATE_SLOTS // 4):
        for name in "abcd":
            worker.send(name)
    assert states(worker.requests) == {"working": GATE_SLOTS}


def test_a_newcomer_is_served_before_a_long_queue(worker):
    loud = worker.send("a", 1_000)
    [quiet] = worker.send("b")
    assert quiet.state == "queued"
    worker.go_on(loud[:1])
    assert quiet.state == "working"


def test_merchants_with_queues_are_served_equally(worker):
    sent = {"a": worker.send("a", 900), "b": worker.send("b", 600)}
    worker.go_on(sent["a"][:GATE_SLOTS])
    for _ in range(4):
        worker.go_on([each for each in worker.requests if each.state == "working"])
    assert states(sent["a"])["aside"] - GATE_SLOTS == pytest.approx(states(sent["b"])["aside"], abs=2 * LEAD_SLOTS)
    assert states(sent["b"])["aside"] > 100


def test_waiting_for_a_provider_holds_no_slot(worker):
    worker.go_on(worker.send("a", GATE_SLOTS))
    assert states(worker.send("a", GATE_SLOTS)) == {"working": GATE_SLOTS}


def test_hung_shards_fill_only_their_own_gates(worker):
    for shard in range(8):
        worker.send(f"first of {shard}", shard=shard)
    for shard in range(1, 8):
        for number in range(60):
            worker.send(f"{shard} {number}", 25, shard=shard)
    assert states(worker.requests)["queued"] <= limits.MAX_QUEUED_REQUESTS
    assert states(worker.send("well", CROWDED_SLOTS - 1)) == {"working": CROWDED_SLOTS - 1}


def test_a_full_queue_refuses_the_merchant_with_the_most_queued(worker):
    loud = worker.send("a", GATE_SLOTS + limits.MAX_QUEUED_REQUESTS)
    assert states(worker.send("b", 3)) == {"queued": 3}
    assert states(loud)["refused"] == 3


def test_nobody_waits_for_long_and_the_refusal_says_to_retry(worker):
    late = worker.send("a", GATE_SLOTS + 1)[-1]
    worker.wait(limits.MAX_QUEUE_WAIT_S)
    assert (late.state, late.refusal.status, late.refusal.retry) == ("refused", 429, True)


def test_a_merchant_with_a_backlog_is_refused_without_queueing_and_others_are_not(worker):
    worker.send("a", GATE_SLOTS + limits.BACKLOG_REQUESTS)
    worker.send("b")
    worker.wait(limits.BACKLOG_S + 0.01)
    more = worker.send("a") + worker.send("b")
    worker.wait(limits.MIN_HOLD_S + 0.001)
    assert [each.state for each in more] == ["refused", "queued"]


def test_the_delay_of_a_refusal_grows_with_their_number_up_to_a_limit(worker):
    sent = worker.send("a", 1_001, concurrency=1)
    assert states(sent) == {"working": 1, "new": 1_000}
    worker.wait(0.1005)
    assert states(sent)["refused"] == limits.REFUSALS_PER_S // 10
    worker.wait(limits.MAX_HOLD_S)
    assert states(sent)["refused"] == 1_000


@pytest.mark.parametrize(("body_bytes", "count"), [(0, limits.PLACES), (MAX_BODY_BYTES, 1_000)])
def test_one_merchants_slow_uploads_take_no_slot_and_at_most_half_of_the_places(worker, body_bytes, count):
    uploading = states(worker.send("a", count, body_bytes=body_bytes, uploading=True))["uploading"]
    assert 0.49 < uploading * (1 + body_bytes // limits.PLACE_BYTES) / limits.PLACES <= 0.5
    assert states(worker.send("b", CROWDED_SLOTS)) == {"working": CROWDED_SLOTS}


def test_a_request_cancelled_as_it_is_given_a_slot_passes_the_slot_on(worker):
    sent = worker.send("a", GATE_SLOTS + 2)
    sent[0].go_on()
    worker.loop.call_soon(sent[-2].task.cancel)  # runs after the slot is given, and before its taker wakes
    worker.wait(0)
    assert [each.state for each in sent[-2:]] == ["done", "working"]


STEPS = st.one_of(
    st.tuples(st.just("send"), st.integers(0, 5), st.integers(1, 120)),
    st.tuples(st.sampled_from(["go on", "cancel", "both"]), st.integers(0, 5), st.integers(1, 7)),
    st.tuples(st.just("wait"), st.just(0), st.integers(1, 12)),
)


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(STEPS, max_size=25))
def test_whatever_happens_the_bounds_hold_nobody_waits_needlessly_and_nothing_leaks(steps):
    worker = Worker(concurrency=300)
    for step, number, size in steps:
        if step == "send":
            worker.send(str(number), size, shard=number // 4)
        for place, request in enumerate(worker.requests[number::size] if step not in ("send", "wait") else []):
            if step == "go on" or (step == "both" and place % 2):
                request.go_on()
            else:
                request.task.cancel()
        worker.wait(size / 10 if step == "wait" else 0)

        admitted = [each for each in worker.requests if each.state in ("queued", "working", "aside")]
        assert max(Counter(each.merchant.id for each in admitted).values(), default=0) <= 300
        by_shard = Counter(each.merchant.shard for each in admitted if each.state == "working")
        by_merchant = Counter(each.merchant.id for each in admitted if each.state == "working")
        assert max(by_shard.values(), default=0) <= GATE_SLOTS
        for merchant in [each.merchant for each in admitted if each.state == "queued"]:
            taken = by_shard[merchant.shard]
            assert taken == GATE_SLOTS or (taken >= CROWDED_SLOTS and by_merchant[merchant.id] >= LEAD_SLOTS)

    worker.cancel_all()
    for shard in (0, 1):
        worker.send("0", shard=shard)
        worker.cancel_all()
        worker.wait(2)
        assert states(worker.send("0", 300, shard=shard)) == {"working": GATE_SLOTS, "queued": 300 - GATE_SLOTS}
        worker.cancel_all()
    worker.close()


async def test_requests_with_the_publishable_key_cannot_use_up_the_servers_concurrency():
    worker, shop = Admission(1), Merchant("acct_1", 0, "A shop", Terms())
    with await worker.admit(shop, public=True), await worker.admit(shop), pytest.raises(Refusal, match="in flight"):
        await worker.admit(shop, public=True)
