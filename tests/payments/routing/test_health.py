"""The rolling window and the breakers, on a made-up clock."""

import heapq
import itertools
import random

import pytest

from adapters.vocabulary import Outcome, Reason, Result, not_sent, unknown
from gateway.events.objects import Availability
from gateway.payments.routing.health import EVERYBODY, ProviderHealth

APPROVE = 0.05, Result(Outcome.APPROVED)
DECLINE = 0.05, Result(Outcome.HARD_DECLINE, Reason.STOLEN_CARD)
BLAME = 0.05, Result(Outcome.SOFT_DECLINE, Reason.ISSUER_NOT_AVAILABLE, blames_provider=True)
HANG = 8, unknown(Reason.TIMEOUT, "timeout")
MANY = [f"shop {number}" for number in range(10)]


class Worker:
    """Sends a provider whatever its breakers let through."""

    def __init__(self):
        self.health = ProviderHealth("card_a")
        self.now_s = 1_000.0
        self.opened = []
        self._out = []
        self._count = itertools.count()

    def run(self, seconds, fate, merchants=MANY, rate=50, cards=1_000):
        """The times, from the start, of the calls that were let through."""
        sent = []
        for step in range(int(seconds * rate)):
            self.now_s += 1 / rate
            while self._out and self._out[0][0] <= self.now_s:
                ended_s, _, tracked, result = heapq.heappop(self._out)
                self.health.end(tracked, result, ended_s)
            self.opened += self.health.review(self.now_s)
            merchant = merchants[(number := next(self._count)) % len(merchants)]
            if self.seen(merchant).standing is not Availability.OPEN:
                self.health.take_probe(merchant, self.now_s)
                took_s, result = fate(merchant) if callable(fate) else fate
                tracked = self.health.begin(merchant, str(number % cards), self.now_s)
                heapq.heappush(self._out, (self.now_s + took_s, number, tracked, result))
                sent.append(step / rate)
        return sent

    def seen(self, merchant):
        return self.health.as_seen_by(merchant, self.now_s)


@pytest.mark.parametrize(("merchants", "cards"), [(MANY, 1_000), (["only"], 1_000), (["only"], 1)])
def test_a_hang_loses_its_traffic_long_before_the_deadline_and_probes_bring_it_back(merchants, cards):
    worker = Worker()
    worker.run(60, APPROVE, merchants, cards=cards)
    sent = worker.run(40, HANG, merchants, cards=cards)
    assert 3 <= len([at_s for at_s in sent if at_s > 4]) <= 6
    assert worker.opened == [EVERYBODY if len(merchants) > 1 else "only"]
    sent = worker.run(20, APPROVE, merchants, cards=cards)
    assert len([at_s for at_s in sent if at_s >= 9]) == 11 * 50
    assert not worker.health.breakers


def test_a_quiet_installation_needs_only_five_cards_in_a_row():
    worker = Worker()
    worker.run(6 * 32, HANG, ["only"], rate=1 / 32)
    worker.run(1, HANG, ["only"])
    assert worker.opened == ["only"]


@pytest.mark.parametrize("fate", [BLAME, (0, not_sent("connection_refused")), (0.05, unknown(Reason.UNCLEAR_REPLY))])
def test_quick_faults_at_many_merchants_open_the_breaker_for_all(fate):
    worker = Worker()
    worker.run(2, fate)
    assert worker.seen("a newcomer").standing is Availability.OPEN


@pytest.mark.parametrize("fate", [DECLINE, BLAME, HANG])
def test_one_merchant_with_most_of_the_traffic_changes_nothing_for_the_others(fate):
    worker = Worker()
    worker.run(30, lambda merchant: fate if merchant == "bad" else APPROVE, ["bad"] * 17 + MANY[:3])
    seen = worker.seen(MANY[0])
    assert (seen.standing, seen.approval_bps) == (Availability.OK, 10_000) and seen.latency_ms <= 50
    assert worker.opened == (["bad"] if fate is HANG else [])
    assert worker.seen("bad").approval_bps < 7_000


def test_a_few_cards_that_always_fail_prove_nothing():
    worker = Worker()
    worker.run(120, HANG, rate=1, cards=4)
    assert worker.opened == []


@pytest.mark.parametrize(
    "fate",
    [
        (3, not_sent("vault_unavailable")),
        (0, not_sent("cde_unavailable")),
        (0.5, unknown(Reason.CONNECTION_LOST, "cde_silent")),
        (3, Result(Outcome.APPROVED)),
        DECLINE,
    ],
)
def test_our_own_outages_slowness_and_declines_open_no_breaker(fate):
    worker = Worker()
    worker.run(5, APPROVE)
    worker.run(20, fate)
    assert worker.opened == []


def test_calls_behind_a_stalled_cde_do_not_count_against_the_provider():
    worker = Worker()
    for _ in range(12):
        worker.run(1, HANG)
        worker.health.discount_open_calls()
    assert worker.opened == []


def test_a_tenth_of_calls_hanging_opens_no_breaker():
    worker, draw = Worker(), random.Random(1)
    worker.run(60, lambda _: HANG if draw.random() < 0.1 else APPROVE, rate=200)
    assert worker.opened == []


def test_a_provider_that_turns_very_slow_is_soon_used_again():
    worker = Worker()
    worker.run(10, (5, Result(Outcome.APPROVED)))
    assert len(worker.run(20, (5, Result(Outcome.APPROVED)))) == 20 * 50


def test_figures_need_fifty_attempts_and_roll_off():
    worker, fates = Worker(), itertools.cycle([APPROVE, APPROVE, DECLINE])
    worker.run(4, lambda _: next(fates), rate=10)
    assert worker.seen("a newcomer").approval_bps is None
    worker.run(60, lambda _: next(fates), rate=10)
    assert 6_600 < worker.seen("a newcomer").approval_bps < 6_750
    worker.run(331, APPROVE, rate=10)
    assert worker.seen("a newcomer").approval_bps == 10_000
