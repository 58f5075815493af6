import pytest
from structlog.testing import capture_logs

from gateway.collections.segmentation import metrics, pulls
from gateway.collections.segmentation import service as segmentation
from gateway.core.clock import Clock
from gateway.core.http import Response, json_response, listen
from gateway.dev.ports import HOST, free_block
from loadtests.harness.account_updates import update
from tests.support.books import until
from tests.support.collections import collections_service

A = "A000000001"
INTERVAL_S = 3_600  # so that only moving the clock can end one


class Host:
    def __init__(self):
        self.asked, self.answer = [], lambda _: Response(status=202)

    async def __call__(self, request):
        assert (request.path, request.headers["Authorization"]) == ("/snapshot-requests", "Bearer host-key")
        self.asked.append(await request.json())
        return self.answer(self.asked[-1]["reconciliationRequestId"])

    async def has_been_asked(self, times):
        async def enough():
            return len(self.asked) >= times

        await until(enough)


@pytest.fixture
async def host(postgres, monkeypatch):
    monkeypatch.setattr(segmentation, "POLL_S", 0.02)
    host = Host()
    with free_block() as port:
        section = {"host_url": f"http://{HOST}:{port}", "host_key": "host-key", "pull_interval_s": INTERVAL_S}
        host.service = lambda **more: collections_service(postgres, pull_attempts=3, **section, **more)
        async with listen(f"{HOST}:{port}", host):
            yield host


async def pull_is(service, **wanted):
    async def matches():
        pull = await service.get(f"/v1/accounts/{A}/pull")
        return (pull["attempts"], bool(pull["breachedAt"])) == (wanted["attempts"], wanted.get("breached", False))

    await until(matches)


async def test_k_unanswered_intervals_across_restarts_end_in_an_alert_and_change_no_record(host):
    clock, store = Clock(), None
    for attempt in range(3):
        async with host.service(store=store, clock=clock) as service:
            if store is None:
                held, store = (await service.send(update(minor=-1)))["record"], service.store
            await host.has_been_asked(attempt + 1)
            await pull_is(service, attempts=attempt)
        clock.offset_ms += INTERVAL_S * 1_000
    with capture_logs() as lines:
        async with host.service(store=store, clock=clock) as service:
            await pull_is(service, attempts=3, breached=True)
            await segmentation._measure(service.database)
            assert metrics.BREACHES.collect()[0].samples[0].value == 1
            assert [each["accountId"] for each in (await service.get("/v1/contract-breaches"))["data"]] == [A]
            assert await service.get(f"/v1/accounts/{A}") == held
            assert host.asked == [{"accountId": A, "reconciliationRequestId": held["openRequests"][0]}] * 3

            host.answer = lambda id: json_response(update(reconciliationRequestId=id))
            assert await pulls.ask_again(service.database, None) == 1
            await until(lambda: service.queue("EarlyQueue"))
            assert (await service.get(f"/v1/accounts/{A}"))["lastSrc"] == "Reconciliation"
            assert await pulls.open_pulls(service.database, "", 10) == []
    assert [line["account"] for line in lines if line["event"] == "host contract breach"] == [A]


async def test_a_stale_or_rejected_answer_counts_once_however_it_comes(host):
    host.answer = lambda id: json_response(update(seq=3, reconciliationRequestId=id))
    async with host.service() as service:
        await service.send_many([update(seq=4), update(seq=5, minor=-1)])
        await pull_is(service, attempts=1)
        host.answer = lambda _: Response(status=500)
        service.clock.offset_ms += INTERVAL_S * 1_000
        await host.has_been_asked(2)
        await pull_is(service, attempts=1)
        late = update(seq=9, minor=-1, reconciliationRequestId=host.asked[0]["reconciliationRequestId"])
        assert (await service.send(late))["record"]["holdSeq"] == 9
        await pull_is(service, attempts=2)
        await service.send(late)
        await pull_is(service, attempts=3, breached=True)

        # A second hold, even within one write batch, is a new pull.
        results = await service.send_many([late, update(seq=9), update(seq=10, minor=-1)])
        await host.has_been_asked(3)
        await pull_is(service, attempts=0)
        assert [host.asked[2]["reconciliationRequestId"]] == results[2]["record"]["openRequests"]
        assert host.asked[2] != host.asked[0]
