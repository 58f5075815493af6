import random

from gateway.collections.segmentation import model
from loadtests.harness.account_updates import update
from tests.support.collections import as_bytes


def positions_of(entries):
    return {each["accountId"]: each["position"] for each in entries}


async def test_a_queue_at_any_past_instant_is_what_the_model_made_of_it_then(service):
    chance, records, past = random.Random(2), {}, []
    for seq in range(1, 7):
        sent = [
            update(f"{chance.choice('A1Z')}{chance.randrange(12):09}", seq, *figures)
            for _ in range(25)
            for figures in [(chance.choice((0, 5, 5, 10**11, -1)), chance.randrange(6), "Active")]
        ]
        for body in sent:
            step = model.process(records.get(body["accountId"]), model.read_update(as_bytes(body)), model.RULES_1_0, "")
            records[body["accountId"]] = step.record
        await service.send_many(sent)
        wanted = {name: model.positions((r.A for r in records.values()), name) for name in ("EarlyQueue", "LateQueue")}
        held = sorted(name for name, r in records.items() if r.ing == "Held")
        wanted["HoldQueue"] = {name: position for position, name in enumerate(held, 1)}
        assert {name: positions_of(await service.queue(name, limit=3)) for name in wanted} == wanted
        past.append(((await service.get("/v1/queues/HoldQueue"))["asOf"], wanted))
    for instant, wanted in past:
        assert {name: positions_of(await service.queue(name, limit=4, as_of=instant)) for name in wanted} == wanted
    assert await service.queue("LateQueue", as_of="2001-01-01T01:00:00+01:00") == []
    assert positions_of(await service.queue("LateQueue", as_of="9999-01-01T00:00:00Z")) == past[-1][1]["LateQueue"]


async def test_later_pages_of_a_queue_show_the_same_instant_as_the_first(service):
    await service.send_many([update(f"A00000000{n}", 1, 900 - n) for n in range(4)])
    first = await service.get("/v1/queues/EarlyQueue", limit=2)
    await service.send_many([update("A000000000", 2, 1), update("A000000003", 2, 5_000)])
    rest = await service.queue("EarlyQueue", after=first["next"])
    assert positions_of(first["data"] + rest) == {f"A00000000{n}": n + 1 for n in range(4)}


async def test_a_bad_query_is_refused_by_name(service):
    for query in ("limit=0", "limit=1001", "after=x", "after=LateQueue.1.1.1.1.A000000001", "as_of=2026-01-01", "o=1"):
        status, body = await service.call("GET", f"/v1/queues/EarlyQueue?{query}")
        assert (status, body["error"]["param"]) == (400, query.partition("=")[0])
    assert (await service.call("GET", "/v1/queues/EarlyQueue?as_of=2026-01-01T10:00:00.5+01:00"))[0] == 200
    await service.send(update())
    assert (await service.call("GET", f"/v1/queues/EarlyQueue?after=EarlyQueue.{'9' * 18}.1.99999.1.A000000001"))[
        0
    ] == 400
    assert (await service.call("GET", "/v1/queues/early"))[0] == 404
    assert (await service.call("DELETE", "/v1/queues/EarlyQueue"))[0] == 405
