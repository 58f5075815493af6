"""Where the two models meet: the feed, a queue's entries, and segments that bar every action."""

import asyncio

from gateway.collections import feed
from gateway.collections.convergence import checks, store
from loadtests.harness.account_updates import update
from loadtests.harness.servers import add_a_column_to_every_table
from tests.support.collections import collections_service


async def test_a_queue_entry_says_whether_it_may_be_chased_and_a_payment_never_moves_it(lender):
    service = lender.service

    async def chase(queue="EarlyQueue"):
        [entry] = await service.queue(queue)
        assert entry["chase"]["permitted"] == (entry["chase"]["reason"] is None)
        return entry["chase"]["reason"]

    await service.send(update(lender.account))
    assert await chase() is None
    await lender.notify("a")
    lender.wait_until(24)
    assert await chase() == "AttemptUnconverged"
    lender.wait_until(24, ms=1)
    assert await chase() == "NotPermittedInState"
    assert (await lender.conclude("a", "failure"))["appliedAt"] == lender.at(0)
    assert (await lender.clear("a"))[1]["error"]["code"] == "NothingToClear"
    assert await chase() is await lender.ask("ArrearsMessaging") is None
    await lender.signal("OutcomeReceived", "a", result="success")
    assert await chase() == await lender.ask("ArrearsMessaging") == "FailureContradicted"
    lender.wait_until(25)
    assert [(await lender.clear("a", "ContradictoryOutcome"))[0] for _ in range(2)] == [201, 200]
    assert await chase() is await lender.ask("ArrearsMessaging") is None
    [cleared] = (await service.get("/v1/flagged-attempts"))["data"]
    assert (cleared["state"], cleared["flags"]) == ("Failed", ["ContradictoryOutcome"])
    assert cleared["clearances"] == [{"at": lender.at(25), "doubts": cleared["flags"]} | lender.FINDING]
    assert [each async for each in checks.permissions_were_justified(service.database)] == []
    assert len((await service.get(f"/v1/accounts/{lender.account}/decisions"))["data"]) == 1
    await service.send(update(lender.account, 2, status="Complaint"))
    assert await chase("ExceptionQueue") == await lender.ask("NeutralNotification") == "AccountInException"
    await service.send(update(lender.account, 3, months=-1))
    assert await chase("HoldQueue") == await lender.ask("NeutralNotification") == "AccountInHold"


async def test_both_models_go_on_after_a_later_version_has_added_columns(lender):
    await lender.service.send(update(lender.account))
    await lender.notify("a")
    await add_a_column_to_every_table(lender.service.store)
    await lender.service.send(update(lender.account, 2, months=3))
    await lender.notify("b")
    assert [(await lender.conclude(each, "failure"))["state"] for each in "ab"] == ["Failed"] * 2
    assert await lender.ask("ArrearsMessaging") is None


async def test_a_reader_of_the_feed_misses_nothing_while_two_processes_write(postgres, lender, lender_at, monkeypatch):
    monkeypatch.setattr(feed, "SCAN_DECISIONS", 3)
    service, accounts = lender.service, [f"A{number:09}" for number in range(12)]

    async def live(through, account):
        for seq, months in enumerate((1, 1, 4), 1):  # the second moves nothing
            await through.send(update(account, seq, months=months))
        await lender_at(through, account).notify(account)
        await lender_at(through, account).conclude(account, "success")

    async with collections_service(postgres, store=service.store, clock=service.clock) as other:
        writing = asyncio.gather(*(live((service, other)[n % 2], each) for n, each in enumerate(accounts)))
        seen, after, finished = [], "", False
        while not finished:
            written = writing.done()
            page = await service.get("/v1/changes", after=after, limit=7)
            seen, after, finished = seen + page["data"], page["next"], written and not page["hasMore"]
        await writing

    for account in accounts:
        own = [each for each in seen if each["accountId"] == account]
        moves = [(each["from"], each["to"]) for each in own if each["type"] == "allocation"]
        assert [(before and before["segment"], now["segment"]) for before, now in moves] == [
            (None, "EARLY"),
            ("EARLY", "LATE"),
        ]
        assert [each["to"] for each in own if each["type"] == "knowledge"] == ["Attempted", "Resolving", "Settled"]
    last = [each for each in seen if each["type"] == "allocation"][-1]
    assert last["accountId"] in [each["accountId"] for each in await service.queue("LateQueue", as_of=last["at"])]
    assert await service.get("/v1/changes", after=after) == {"data": [], "next": after, "hasMore": False}
    assert len((await service.get("/v1/changes", after=seen[19]["cursor"]))["data"]) == len(seen) - 20


async def test_the_feed_has_more_while_overdue_attempts_are_yet_to_be_announced(lender, monkeypatch):
    monkeypatch.setattr(store, "OVERDUE_PER_COMMIT", 1)
    await asyncio.gather(*map(lender.notify, "abcdef"))
    lender.wait_until(25)
    seen, page = [], {"next": "", "hasMore": True}
    while page["hasMore"]:
        page = await lender.service.get("/v1/changes", after=page["next"])
        seen += [each["to"] for each in page["data"]]
    assert seen == ["Attempted"] * 6 + ["Indeterminate"] * 6
