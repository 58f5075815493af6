import random

import aiohttp
import pytest

from gateway.collections.segmentation import search
from gateway.core.errors import Unavailable
from gateway.core.settings import OpenSearch
from gateway.dev.ports import HOST, free_block
from gateway.storage.locks import Lock, locked_connection
from loadtests.harness.account_updates import update
from tests.support.books import until
from tests.support.collections import collections_service
from tests.support.opensearch import running_opensearch

pytestmark = pytest.mark.timeout(600)  # the first run installs OpenSearch


@pytest.fixture(scope="module")
def opensearch():
    with running_opensearch() as url:
        yield url


@pytest.fixture
async def call(opensearch):
    async with aiohttp.ClientSession() as session:

        async def call(method, path, body=None):
            async with session.request(method, f"{opensearch}/{path}", json=body) as response:
                return await response.json()

        yield call


def book(seq):
    chance = random.Random(seq)
    return [
        update(f"{letter}{n:09}", seq, chance.choice((-1, 0, 9, 10, 10**11)), chance.randrange(6), status)
        for letter, status in zip("Z1AF", ("Active", "Active", "Active", "Fraud"), strict=True)
        for n in range(15)
    ]


async def test_the_service_keeps_an_index_in_the_queues_order_and_makes_it_again_if_lost(
    postgres, opensearch, call, monkeypatch
):
    monkeypatch.setattr(search, "RETRY_S", 0.1)
    async with collections_service(postgres, opensearch=OpenSearch(opensearch, "live")) as service:

        async def agrees():
            filled = "SELECT bool_and(position = last_decision) FROM search_indexes, segmentation_head"
            if not await service.database.value(filled):  # to ask OpenSearch all the while would only slow it
                return False
            await call("POST", "live/_refresh")
            order = [{"pursuableMinor": "desc"}, {"monthsInArrears": "desc"}, {"accountId": "asc"}]
            for queue in ("EarlyQueue", "LateQueue"):
                found = await call(
                    "POST", "live/_search", {"query": {"term": {"queue": queue}}, "sort": order, "size": 99}
                )
                ours = [each["accountId"] for each in await service.queue(queue)]
                assert len(ours) > 3
                if [hit["_id"] for hit in found.get("hits", {}).get("hits", ())] != ours:
                    return False
            return True

        await service.send_many(book(1) + book(2))
        await service.activate("1.1", 4)
        await service.swept("1.1")
        await until(agrees)
        [(name, index)] = (await call("GET", "live/_mapping")).items()
        assert index["mappings"] == search.MAPPING
        assert (await call("PUT", "live/_doc/x", {"note": 1}))["error"]["type"] == "strict_dynamic_mapping_exception"
        assert await call("DELETE", name) == {"acknowledged": True}
        await service.send_many(book(3)[:20])
        await until(agrees)


async def test_a_check_finds_a_difference_and_a_rebuild_repairs_it(service, opensearch, call, monkeypatch):
    monkeypatch.setattr(search, "PAGE_DOCUMENTS", 4)
    await service.send_many(book(1) + book(2))
    async with search.open_indexer(OpenSearch(opensearch, "checked"), service.database) as indexer:

        async def differing():
            return [each.queue for each in await indexer.compare() if each.difference]

        assert [(each.agreed, each.difference) for each in await indexer.compare()] == [
            (len(await service.queue(name)), None) for name in search.QUEUES
        ]
        # As after a crash between a write and its note: older decisions come again, and must not win.
        await service.database.fetch("UPDATE search_indexes SET position = 0")
        await indexer._index_through(30)
        await service.database.fetch("UPDATE search_indexes SET position = (SELECT max(position) FROM decisions)")
        assert await differing() == []

        await call("DELETE", f"checked/_doc/{(await service.queue('LateQueue'))[-1]['accountId']}")
        await call("PUT", "checked/_doc/ZZZZZZZZZZ", {"accountId": "ZZZZZZZZZZ", "queue": "HoldQueue"})
        assert await differing() == ["LateQueue", "HoldQueue"]
        await indexer.rebuild()
        assert await differing() == []
    assert len(await call("GET", "checked-*")) == 1


async def test_queues_and_signals_are_served_while_opensearch_is_down(postgres):
    with free_block() as port:
        section = OpenSearch(f"http://user:password@{HOST}:{port}")
        async with collections_service(postgres, opensearch=section) as service:
            await service.send(update())
            assert len(await service.queue("EarlyQueue")) == 1
            async with search.open_indexer(section, service.database) as indexer:
                with pytest.raises(Unavailable, match="OpenSearch: Cannot connect") as raised:
                    await indexer.rebuild()
                async with locked_connection(service.database, Lock.SEARCH_INDEX):  # as while OpenSearch hangs
                    await service.post("/v1/payment-signals", {"type": "EntityUpdateConfirmed", "attemptId": "a"})
    assert "password" not in str(raised.value)
