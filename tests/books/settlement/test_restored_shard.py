"""Settlement after a shard has been restored from an older copy."""

import json
import subprocess

import asyncpg
import pytest
from msgspec.structs import replace

from gateway.books.ledger.places import rewind
from gateway.books.settlement import index
from gateway.books.settlement.checks import settlement_adds_up
from gateway.books.settlement.lock import holding
from gateway.core.clock import DAY_MS
from gateway.core.ids import shard_of
from gateway.events.objects import State
from gateway.events.records import Signal
from tests.support.books import payment
from tests.support.settlement import counts, file_of, line, line_for, load, matcher_beside
from tests.support.shop import Shop
from tests.support.stack import Stack, wait_for


async def restore(ledger, position):
    await ledger.stop_posters()
    owner = await asyncpg.connect(ledger.shard_store.owner_url)
    await owner.execute(f"ALTER TABLE log DISABLE TRIGGER USER; DELETE FROM log WHERE position > {position}")
    await owner.execute("SELECT setval(pg_get_serial_sequence('log', 'position'), $1)", position)
    await owner.close()


async def broken_rules(ledger):
    return [each.rule async for each in settlement_adds_up(ledger.books)]


@pytest.mark.parametrize("lost", [State.UNKNOWN, State.FAILED])
async def test_records_that_take_old_positions_and_numbers_are_indexed(ledger, matcher, lost):
    kept, (sent, approved) = payment(100), payment(200)
    outcome = replace(approved, signals=(), operations=(replace(sent.operations[0], state=lost),))
    await ledger.append(*kept, sent, outcome)
    assert counts(await load(matcher, [line_for(kept)])) == (1, 0, 0)
    await restore(ledger, 3)
    await ledger.append(replace(approved, at_ms=approved.at_ms + 1), *(since := payment(300)))
    assert counts(await load(matcher, [line_for(each, batch="later") for each in ([approved], since)])) == (2, 0, 0)


async def test_a_settled_payment_that_is_in_doubt_again_is_not_absent_and_keeps_its_fee(ledger, matcher):
    sent, approved = payment()
    await ledger.append(sent, approved)
    await ledger.start_poster()
    await load(matcher, [line_for([approved])])
    assert (await ledger.balances())["fee_revenue"] != 0
    await restore(ledger, 1)
    await rewind(ledger.books, ledger.logs)
    doubted = replace(sent.operations[0], state=State.UNKNOWN)
    intent = replace(sent.intent, seq=3)
    await ledger.append(
        replace(sent, signals=(Signal.UNKNOWN,), intent=intent, operations=(doubted,), at_ms=sent.at_ms + 1)
    )
    await ledger.start_poster()
    told = []

    async def tell_api(words):
        told.extend(type(each).__name__ for each in words)
        return ["try_again"] * len(words)

    matcher = replace(matcher, tell_api=tell_api)
    ledger.clock.offset_ms += 2 * DAY_MS
    await load(matcher, file_of([], (0, ledger.clock.now_ms()), "later"))
    assert told == []
    await load(matcher, [line("fee", -1)])  # restates the first batch
    assert (await ledger.balances())["fee_revenue"] == 0
    assert told == ["Absent"]


async def test_audit_finds_a_line_whose_payment_was_indexed_and_lost_before_it_was_posted(ledger):
    kept, lost = payment(100), payment(200)
    await ledger.append(*kept, *lost)
    with matcher_beside(ledger) as matcher:
        assert counts(await load(matcher, [line_for(kept), line_for(lost)])) == (2, 0, 0)
        assert await broken_rules(ledger) == []  # the poster has yet to come to them
        await restore(ledger, 2)
        await ledger.start_poster()
        await ledger.balances()
        async with holding(ledger.books) as connection:
            await index.catch_up(connection, matcher.logs, 0)
    assert await broken_rules(ledger) == ["line_unbooked"]


def test_what_files_and_callbacks_had_told_is_heard_again_and_posted_once(tmp_path):
    with Stack(shards=2, settings={"payments": {"first_inquiry_s": 30 * 86_400}}) as stack:  # so only files close it
        shop = wait_for(lambda: shard_of((each := Shop(stack, fresh=True)).create().id) == 1 and each)
        unknown, refunded, held = shop.pay("pm_card_resetApproved"), shop.pay(), shop.pay(capture_method="manual")
        won = shop.pay()
        shop.script(refunded.id, "refund", reply="reset")
        refund = shop.v1.refunds.create({"payment_intent": refunded.id, "amount": 400})
        shop.script(held.id, "capture", reply="reset")
        shop.intents.capture(held.id, {"amount_to_capture": 500})

        def copy(source, target):
            stack.stop()
            subprocess.run(["rm", "-rf", target], check=True)
            subprocess.run(["cp", "--archive", source, target], check=True)
            stack.start()
            return stack.client(shop.merchant["secret_key"]).v1

        def statuses(v1):
            return {getattr(v1, f"{each.object}s").retrieve(each.id).status for each in (unknown, held, refund)}

        v1 = copy(stack.dir / "postgres/1", tmp_path / "backup")
        stack.cli("sandbox", "settle", "--out", tmp_path / "files")
        [file] = (tmp_path / "files").rglob("*card_a*.csv")
        assert stack.cli_json("settlement", "import", file, "--provider", "card_a")["unmatched"] == 0
        assert statuses(v1) == {"succeeded"}
        shop.sandbox = stack.sandbox
        for intent, status in ((refunded, "open"), (won, "open"), (won, "won")):
            shop.control("/disputes", payment_intent=intent.id, status=status, amount=300)
        books = wait_for(lambda: (found := stack.cli_json("books", "trial-balance"))["unposted"] == 0 and found)

        v1 = copy(tmp_path / "backup", stack.dir / "postgres/1")
        assert statuses(v1) == {"processing", "pending"}
        assert list(stack.cli_json("books", "rewind")["rewound"]) == ["shard 1"]
        stack.cli("callbacks", "reprocess", "--all", "--since", "3d")
        assert sorted(each.status for each in v1.disputes.list().data) == ["needs_response", "won"]
        stack.advance("6m")
        wait_for(lambda: statuses(v1) == {"succeeded"})
        again = wait_for(lambda: (found := stack.cli_json("books", "trial-balance"))["unposted"] == 0 and found)
        assert again["accounts"] == books["accounts"]
        found = json.loads(stack.cli("audit", "--json", check=False).stdout)["violations"]
        assert {each["rule"] for each in found} == {"transaction_differs"}
