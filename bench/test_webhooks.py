"""The dispatcher of a real stack: how fast it drains, how well it isolates, and what idle merchants cost it.

Crowds of merchants are written straight into the shard, as copies of what the API made for one. Every endpoint is a
listener in this process, which shares the machine with the stack.
"""

import asyncio
import json
import resource
import signal
import statistics
import time

import aiohttp
import msgspec
import psutil
import pytest

from gateway.core.clock import real_ms
from gateway.core.ids import id_at
from gateway.events.compression import pack, unpack
from gateway.storage.stores import shard_databases
from loadtests.harness.stack import Stack

DRAINED_PAYMENTS = 20_000
HANGING_ENDPOINTS = 1_000
IDLE_MERCHANTS = 50_000
PAYMENTS_PER_S = 50
ISOLATION_S = 25  # long enough for the hanging posts to time out twice and be sent again
IDLE_S = 4
PAYMENT = {"amount": "1099", "currency": "usd", "payment_method": "pm_card_visa", "confirm": "true"}


class Listener:
    """Notes when each post arrived, and answers it unless it `hangs`."""

    def __init__(self, hangs=False):
        self.hangs, self.posts, self.transports = hangs, [], set()

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _Reading(self), "127.0.0.1", 0, backlog=4_096)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for transport in list(self.transports):
            transport.abort()


class _Reading(asyncio.Protocol):
    def __init__(self, listener):
        self.listener, self.data = listener, b""

    def connection_made(self, transport):
        self.transport = transport
        self.listener.transports.add(transport)

    def connection_lost(self, _):
        self.listener.transports.discard(self.transport)

    def data_received(self, data):
        self.data += data
        head, _, body = self.data.partition(b"\r\n\r\n")
        if body and len(body) == int(head.partition(b"Content-Length: ")[2].split()[0]):
            self.data = b""
            self.listener.posts.append((time.monotonic(), body))
            if not self.listener.hangs:
                self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


class Rig:
    def __init__(self, stack, shard, session):
        self.stack, self.shard, self.session = stack, shard, session
        self.merchant = stack.info["merchant"]["id"]

    async def call(self, path, form=None, method="POST"):
        async with self.session.request(method, path, data=form) as response:
            assert response.status == 200, await response.text()
            return await response.json()

    async def endpoint(self, url):
        return await self.call("/v1/webhook_endpoints", {"url": url, "enabled_events[]": "*"})

    async def endpoints_for(self, merchants, url):
        model = (await self.endpoint(url))["id"]
        body = json.loads(await self.shard.value("SELECT body FROM webhook_endpoints WHERE id = $1", model))
        await self.call(f"/v1/webhook_endpoints/{model}", method="DELETE")
        bodies = [body | {"id": id_at("we_", real_ms() * 1_000 - 10**7, 0), "merchant": each} for each in merchants]
        await self.shard.fetch(
            "INSERT INTO webhook_endpoints SELECT 0, b ->> 'id', b ->> 'merchant', b FROM unnest($1::json[]) AS b",
            bodies,
        )

    async def pay_for(self, merchants):
        """Logs a copy of one real payment for each."""
        model = await self.call("/v1/payment_intents", PAYMENT)
        stored = await self.shard.fetch(
            "SELECT seq, record FROM records WHERE object_id = $1 ORDER BY seq", model["id"]
        )
        now_us, rows = real_ms() * 1_000, []
        for place, merchant in enumerate(merchants):
            intent, charge = (id_at(prefix, now_us + place, 0) for prefix in ("pi_", "ch_"))
            for seq, record in stored:
                text = unpack(record).decode().replace(model["id"], intent).replace(model["latest_charge"], charge)
                rows.append((intent, seq, pack(msgspec.Raw(text.replace(self.merchant, merchant)))))
        await self.shard.fetch(
            "INSERT INTO log (object_id, seq, packed) SELECT * FROM unnest($1::text[], $2::integer[], $3::bytea[])",
            *zip(*rows, strict=True),
        )

    async def caught_up(self):
        sql = """SELECT (positions ->> 'shard 0')::bigint = (SELECT max(position) FROM log)
                        AND NOT EXISTS (SELECT FROM deliveries) FROM event_stream"""
        while not await self.shard.value(sql):  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    def cpu_s(self):
        """Of the dispatcher, and of PostgreSQL's present processes."""
        dispatcher, postgres = (psutil.Process(self.stack.info["pids"][name][0]) for name in ("dispatcher", "postgres"))
        return sum(dispatcher.cpu_times()[:2]), sum(sum(each.cpu_times()[:2]) for each in postgres.children())

    async def drain(self, merchants):
        """Seconds until a backlog of these merchants' payments is gone, and the CPU seconds that it took."""
        self.stack.kill("dispatcher", signal.SIGSTOP)
        try:
            await self.pay_for(merchants)
            before, started = self.cpu_s(), time.monotonic()
        finally:
            self.stack.kill("dispatcher", signal.SIGCONT)
        await self.caught_up()
        return time.monotonic() - started, [now - then for now, then in zip(self.cpu_s(), before, strict=True)]


@pytest.fixture(scope="module")
def stack():
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 20_000), most_files))
    with Stack(giving_way=True) as running:
        yield running


@pytest.fixture
async def rig(stack):
    [shard] = shard_databases(stack.settings, bulk=True)
    headers = {"Authorization": f"Bearer {stack.info['merchant']['secret_key']}"}
    async with shard, aiohttp.ClientSession(stack.api, headers=headers) as session:
        yield Rig(stack, shard, session)


@pytest.fixture
def report(capsys):
    def say(text):
        with capsys.disabled():
            print(f"\n{text}")

    return say


def names(kind, count):
    return [f"acct_{kind}{number:0{22 - len(kind)}}" for number in range(count)]


def percentiles(seconds):
    cuts = statistics.quantiles(seconds, n=100)
    return cuts[98], f"p50 {cuts[49] * 1_000:.0f} ms, p99 {cuts[98] * 1_000:.0f} ms"


async def test_idle_merchants_cost_nothing(rig, report):
    async def idle_cost():
        rig.stack.kill("dispatcher")  # so that whatever it does with them as it starts is counted too
        await asyncio.to_thread(rig.stack.wait_ready)
        await asyncio.sleep(1)
        before = rig.cpu_s()
        await asyncio.sleep(IDLE_S)
        shares = [(now - then) / IDLE_S for now, then in zip(rig.cpu_s(), before, strict=True)]
        return *shares, psutil.Process(rig.stack.info["pids"]["dispatcher"][0]).memory_info().rss / 2**20

    async with Listener() as listener:
        without = await idle_cost()
        await rig.endpoints_for(names("idle", IDLE_MERCHANTS), listener.url)
        crowded = await idle_cost()
    for count, (dispatcher, postgres, megabytes) in ((0, without), (IDLE_MERCHANTS, crowded)):
        report(
            f"{count} idle merchants: dispatcher {dispatcher:.1%} CPU, {megabytes:.0f} MB; PostgreSQL {postgres:.1%}"
        )
    assert crowded[0] < without[0] + 0.01 and crowded[2] < without[2] + 2


async def test_events_are_recorded_faster_than_the_peak_makes_them(rig, report):
    size = "SELECT pg_total_relation_size('log_events')"
    before = await rig.shard.value(size)
    seconds, cpu_s = await rig.drain(names("quiet", 100) * (DRAINED_PAYMENTS // 100))
    each_us = [round(used / DRAINED_PAYMENTS * 1e6) for used in cpu_s]
    each_bytes = (await rig.shard.value(size) - before) // DRAINED_PAYMENTS
    report(
        f"recording: {DRAINED_PAYMENTS / seconds:.0f} payments/s; for each, {each_bytes} bytes, "
        f"{each_us[0]} µs in the dispatcher and {each_us[1]} µs in PostgreSQL"
    )
    assert DRAINED_PAYMENTS / seconds > 4_000


@pytest.mark.parametrize("endpoints", [1, 200])
async def test_deliveries_a_second(rig, report, endpoints):
    merchants, payments = names(f"busy{endpoints}x", endpoints), 5_000
    async with Listener() as listener:
        await rig.endpoints_for(merchants, listener.url)
        seconds, cpu_s = await rig.drain(merchants * (payments // endpoints))
    posts = len(listener.posts)
    report(
        f"{endpoints} endpoints: {posts / seconds:.0f} deliveries/s, {[round(s / posts * 1e6) for s in cpu_s]} µs each"
    )
    assert posts == len({body for _, body in listener.posts}) == 3 * payments


async def test_a_healthy_endpoint_is_not_delayed_by_a_thousand_that_hang(rig, report):
    async def delays(for_s, meanwhile=None):
        """From just before each payment is asked for, at a steady rate, until each of its events arrives."""
        asked, calls, began = {}, [], time.monotonic()
        healthy.posts.clear()

        async def pay():
            started = time.monotonic()
            intent = await rig.call("/v1/payment_intents", PAYMENT)
            asked.update(dict.fromkeys((intent["id"], intent["latest_charge"]), started))

        for number in range(for_s * PAYMENTS_PER_S):
            await asyncio.sleep(began + number / PAYMENTS_PER_S - time.monotonic())
            calls.append(asyncio.create_task(pay()))
            if meanwhile and number % (5 * PAYMENTS_PER_S) == 0:
                calls.append(asyncio.create_task(meanwhile()))
        await asyncio.gather(*calls)
        while True:
            arrived = [(at, json.loads(body)["object_id"]) for at, body in healthy.posts]
            waits = [at - asked[object_id] for at, object_id in arrived if object_id in asked]
            if len(waits) >= 3 * for_s * PAYMENTS_PER_S:
                return waits
            await asyncio.sleep(0.5)

    merchants = names("hanging", HANGING_ENDPOINTS)
    async with Listener() as healthy, Listener(hangs=True) as hanging:
        await rig.endpoints_for(merchants, hanging.url)
        await rig.endpoint(healthy.url)
        report(f"with none hanging: {percentiles(await delays(4))[1]}")
        p99_s, text = percentiles(await delays(ISOLATION_S, lambda: rig.pay_for(merchants)))
        held = len(hanging.transports)
    report(f"with {HANGING_ENDPOINTS} hanging, holding {held} connections: {text}, at {3 * PAYMENTS_PER_S} events/s")
    assert held >= HANGING_ENDPOINTS and p99_s < 1
