"""The throttle, on a simulated machine whose clock and kernel counters the test keeps."""

import asyncio
import os
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from gateway.core import cpu_load, throttle
from gateway.core.throttle import MAX_PAUSE_S, MIN_PAGE_RECORDS, MIN_SHARE, Throttle, duty_cycle

PAGE_RECORDS = 4_000
RECORD_S = 0.000_1


class Machine:
    """`shares` says what each of our cores is doing. Any others are idle."""

    def __init__(self, folder, monkeypatch, cores=2, host_cores=2, quota=None):
        self.now_s, self.waited_s, self.shares = 0.0, 0.0, {}
        self._folder, self._cores, self._host_cores, self._spent = folder, cores, host_cores, Counter()
        (folder / "self").mkdir()
        (folder / "cpu.max").write_text(f"{quota * 100_000 if quota else 'max'} 100000\n")
        clock = SimpleNamespace(monotonic=lambda: self.now_s)
        for module, name, value in (
            (cpu_load, "PROC", folder),
            (cpu_load, "CGROUP", folder),
            (cpu_load, "time", clock),
            (throttle, "time", clock),
            (throttle, "asyncio", SimpleNamespace(sleep=self._sleep)),
            (os, "sched_getaffinity", lambda _: set(range(cores))),
        ):
            monkeypatch.setattr(module, name, value)
        self.run(0)
        monkeypatch.setattr(throttle, "_meter", cpu_load.LoadMeter.if_supported())

    def run(self, seconds):
        self.now_s += seconds
        self._spent.update({kind: share * seconds for kind, share in self.shares.items()})
        user, nice = self._spent["user"], self._spent["nice"]
        rows = [(user, nice, 0, self.now_s - user - nice)] * self._cores
        rows += [(0, 0, 0, self.now_s)] * (self._host_cores - self._cores)
        lines = (f"cpu{n} {' '.join(str(round(each * 100)) for each in row)} 0 0 0 0 0 0" for n, row in enumerate(rows))
        (self._folder / "stat").write_text("\n".join([*lines, "intr 1 2 3"]))
        (self._folder / "self/schedstat").write_text(f"1 {round(self.waited_s * 1e9)} 7\n")
        usage_us, nice_us = (round(each * self._cores * 1e6) for each in (user + nice, nice))
        (self._folder / "cpu.stat").write_text(f"usage_usec {usage_us}\nnice_usec {nice_us}\n")

    async def _sleep(self, seconds):
        self.run(seconds)
        await asyncio.sleep(0)

    async def page(self, throttle, waiting=PAGE_RECORDS, record_s=RECORD_S):
        """The records read, and the pause after them."""
        records = min(throttle.start_page(PAGE_RECORDS), waiting)
        self.run(records * record_s)
        ended_s = self.now_s
        await throttle.after_page(records)
        return records, self.now_s - ended_s

    def settle(self, **shares):
        self.shares = shares
        self.run(10)


@pytest.mark.parametrize(
    ("layout", "shares", "cores"),
    [
        ({}, {"user": 0.9, "nice": 0.02}, 2),
        ({}, {"user": 0.86, "nice": 0.14}, 2),  # payments seem to need less, because they are being made to queue
        ({}, {"user": 0.8, "nice": 0.05}, 2),  # as at the peak: the idle fifth is what absorbs its bursts
        ({"cores": 16, "host_cores": 16}, {"user": 1}, 16),
        ({"cores": 2, "host_cores": 64}, {"user": 1}, 2),  # a container that is pinned to two cores
        ({"cores": 8, "host_cores": 8, "quota": 2}, {"user": 0.25}, 2),
    ],
)
async def test_a_full_machine_leaves_a_consumer_short_pages_and_a_small_share(
    tmp_path, monkeypatch, layout, shares, cores
):
    (machine := Machine(tmp_path, monkeypatch, **layout)).settle(**shares)
    records, pause_s = await machine.page(Throttle())
    assert MIN_PAGE_RECORDS <= records < PAGE_RECORDS / 4
    assert records * RECORD_S / (records * RECORD_S + pause_s) / cores == pytest.approx(MIN_SHARE)


@pytest.mark.parametrize(
    "shares",
    [
        {},
        {"nice": 1},  # consumers on a machine of their own
        {"nice": 0.35, "user": 0.65},  # catching up, with PostgreSQL's work for them
        {"nice": 0.15, "user": 0.7},  # keeping up, beside payments that leave the machine idle at times
    ],
)
async def test_consumers_are_not_throttled_while_the_foreground_load_is_low(tmp_path, monkeypatch, shares):
    (machine := Machine(tmp_path, monkeypatch)).settle(**shares)
    assert await machine.page(Throttle()) == (PAGE_RECORDS, 0)


async def test_neither_a_short_page_nor_an_unthrottled_process_is_paused(tmp_path, monkeypatch):
    (machine := Machine(tmp_path, monkeypatch)).settle(user=1)
    assert await machine.page(Throttle(), waiting=3) == (3, 0)
    monkeypatch.setattr(throttle, "_meter", None)
    assert await machine.page(Throttle()) == (PAGE_RECORDS, 0)


async def test_a_pause_has_a_limit_and_ends_with_the_peak(tmp_path, monkeypatch):
    (machine := Machine(tmp_path, monkeypatch)).settle(user=1)
    assert (await machine.page(Throttle(), record_s=0.01))[1] == pytest.approx(MAX_PAUSE_S)
    (throttle := Throttle()).start_page(PAGE_RECORDS)
    machine.run(2)
    machine.shares, ended_s = {}, machine.now_s
    await throttle.after_page(MIN_PAGE_RECORDS)
    assert 0 < machine.now_s - ended_s < 1


async def test_a_page_costs_what_is_charged_to_it_and_not_its_wait_for_a_core(tmp_path, monkeypatch):
    (machine := Machine(tmp_path, monkeypatch)).settle(user=1)
    (throttle := Throttle()).start_page(PAGE_RECORDS)
    throttle.charge(0.01)
    machine.waited_s += 3
    machine.run(3.01)
    ended_s = machine.now_s
    await throttle.after_page(MIN_PAGE_RECORDS)
    assert machine.now_s - ended_s == pytest.approx(0.02 / (2 * MIN_SHARE) - 0.02)


def test_more_load_never_gives_a_consumer_more_time_nor_none():
    draw = random.Random(0)
    for _ in range(1_000):
        cores, (low, high) = draw.uniform(0.1, 256), sorted((draw.random(), draw.random()))
        assert 0 < duty_cycle(high, cores) <= duty_cycle(low, cores) <= 1


def test_this_machines_own_counters_can_be_read(monkeypatch):
    monkeypatch.setattr(cpu_load, "SAMPLE_EVERY_S", 0)
    meter = cpu_load.LoadMeter()
    assert 0 <= meter.foreground() <= 1
    assert 0 < meter.cores <= os.cpu_count()
    assert cpu_load.waited_for_cpu_s() >= 0
