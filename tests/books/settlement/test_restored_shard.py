"""Settlement after a shard has been restored from an older copy."""

import json
import subprocess

import pytest
import requests
from msgspec.structs import replace

from gateway.books.ledger.input.checkpoints import rewind_checkpoints
from gateway.books.settlement.checks import check_settlement
from gateway.books.settlement.jobs import BackgroundReconciler
from gateway.books.settlement.lock import lock_settlement
from gateway.books.settlement.reconciliation import operation_index, unsettled
from gateway.core.clock import DAY_MS
from gateway.core.ids import shard_of
from gateway.events.objects import State
from gateway.events.records import Signal
from loadtests.harness.backups import propose_and_approve
from loadtests.harness.stack import Stack, wait_for
from tests.support.books import payment
from tests.support.ledger_records import dispute
from tests.support.settlement import counts, file_of, line, line_for, load, matcher_beside
from tests.support.shop import Shop


async def restore_and_catch_up(ledger, matcher, position):
    await ledger.restore(position)
    await ledger.start_poster()
    await ledger.balances()
    async with lock_settlement(ledger.books) as connection:
        await operation_index.catch_up(connection, matcher.logs, 0)


async def broken_rules(ledger):
    return [each.rule async for each in check_settlement(ledger.books)]


@pytest.mark.parametrize("lost", [State.UNKNOWN, State.FAILED])
async def test_records_that_take_old_positions_and_numbers_are_indexed(ledger, matcher, lost):
    kept, (sent, approved) = payment(100), payment(200)
    outcome = replace(approved, signals=(), operations=(replace(sent.operations[0], state=lost),))
    await ledger.append(*kept, sent, outcome)
    assert counts(await load(matcher, [line_for(kept)])) == (1, 0, 0)
    await ledger.restore(3)
    await ledger.append(replace(approved, at_ms=approved.at_ms + 1), *(since := payment(300)))
    assert counts(await load(matcher, [line_for(each, batch="later") for each in ([approved], since)])) == (2, 0, 0)


async def test_a_settled_payment_that_is_in_doubt_again_is_not_absent_and_keeps_its_fee(ledger, matcher):
    sent, approved = payment()
    await ledger.append(sent, approved)
    await ledger.start_poster()
    await load(matcher, [line_for([approved])])
    assert (await ledger.balances())["fee_revenue"] != 0
    await ledger.restore(1)
    await rewind_checkpoints(ledger.books, ledger.logs)
    doubted = replace(sent.operations[0], state=State.UNKNOWN)
    intent = replace(sent.intent, seq=3)
    await ledger.append(
        replace(sent, signals=(Signal.UNKNOWN,), intent=intent, operations=(doubted,), at_ms=sent.at_ms + 1)
    )
    await ledger.start_poster()
    reported = []

    async def send_evidence(evidence):
        reported.extend(type(each).__name__ for each in evidence)
        return ["try_again"] * len(evidence)

    matcher = replace(matcher, send_evidence=send_evidence)
    ledger.clock.offset_ms += 2 * DAY_MS
    await load(matcher, file_of([], (0, ledger.clock.now_ms()), "later"))
    assert reported == []
    await load(matcher, [line("fee", -1)])  # restates the first batch
    assert (await ledger.balances())["fee_revenue"] == 0
    assert reported == ["AbsenceEvidence"]


async def test_audit_finds_a_line_whose_payment_was_indexed_and_lost_before_it_was_posted(ledger):
    kept, lost = payment(100), payment(200)
    await ledger.append(*kept, *lost)
    with matcher_beside(ledger) as matcher:
        assert counts(await load(matcher, [line_for(kept), line_for(lost)])) == (2, 0, 0)
        assert await broken_rules(ledger) == []  # the poster has yet to come to them
        await restore_and_catch_up(ledger, matcher, 2)
    assert await broken_rules(ledger) == ["line_unbooked"]


def with_dispute(record, **changes):
    return replace(record, disputes=(replace(record.disputes[0], **changes),))


def chargeback(paid, ref, kind="chargeback", batch="batch-000001"):
    return line(kind, -300 if kind == "chargeback" else 300, ref=ref, of=paid.operations[0].provider_ref, batch=batch)


@pytest.mark.parametrize("ref", ["d1", "as_the_callback_names_it"])
async def test_a_dispute_that_is_opened_again_takes_over_the_lost_ones_lines(ledger, matcher, ref):
    sent, paid = payment()
    await ledger.append(sent, paid, dispute(paid, 300, "won")[0])
    assert counts(await load(matcher, [line_for([paid]), chargeback(paid, "d1")])) == (2, 0, 0)
    await ledger.restore(2)
    again = dispute(replace(paid, at_ms=paid.at_ms + 1), 300, "won")
    await ledger.append(*(with_dispute(each, provider_ref=ref) for each in again))
    assert counts(await load(matcher, [chargeback(paid, "d1", "chargeback_reversal", "won")])) == (1, 0, 0)
    assert counts(await load(matcher, [chargeback(paid, ref, batch="twice")])) == (0, 0, 1)


@pytest.mark.parametrize("is_filed_first", [True, False])
async def test_a_dispute_that_is_opened_again_awaits_one_line_and_not_two(ledger, matcher, is_filed_first):
    async def overdue():
        ledger.clock.offset_ms += 30 * DAY_MS
        await BackgroundReconciler(matcher).step()
        return [each.kind for each in await unsettled.list_overdue(ledger.books, 10)]

    sent, paid = payment()
    await ledger.append(sent, paid, *dispute(paid, 300, "lost"))
    lines = [line_for([paid]), chargeback(paid, "d1")]
    await load(matcher, lines if is_filed_first else lines[:1])
    assert await overdue() == ([] if is_filed_first else ["dispute"])
    await ledger.restore(2)
    await ledger.append(*dispute(replace(paid, at_ms=ledger.clock.now_ms()), 300, "lost"))
    assert counts(await load(matcher, lines)) == (2, 0, 0)
    assert await overdue() == []


async def test_a_won_dispute_that_was_renamed_is_not_taken_over_by_one_of_its_old_name(ledger, matcher):
    sent, paid = payment()
    opened, won = dispute(paid, 300, "won")
    renamed = replace(with_dispute(won, provider_ref="d2"), signals=(Signal.AGREED,), intent=replace(won.intent, seq=5))
    await ledger.append(sent, paid, opened, won, renamed)
    await load(matcher, [line_for([paid])])
    await ledger.append(with_dispute(dispute(replace(renamed, at_ms=paid.at_ms + 1), 300, "won")[0], ordinal=2))
    debits = [chargeback(paid, ref, batch="later") for ref in ("d1", "d2")]
    reversal = line("chargeback_reversal", 300, ref="d2", batch="later")
    assert counts(await load(matcher, [*debits, reversal])) == (3, 0, 0)


async def test_audit_finds_the_line_of_a_lost_dispute_that_has_the_amount_of_a_posted_one(ledger):
    sent, paid = payment()
    first, ended = dispute(paid, 300, "lost")
    second = with_dispute(dispute(replace(ended, at_ms=paid.at_ms + 1), 300, "lost")[0], provider_ref="d2", ordinal=2)
    await ledger.append(sent, paid, first, ended)
    with matcher_beside(ledger) as matcher:
        assert counts(await load(matcher, [chargeback(paid, "d1")])) == (1, 0, 0)
        await ledger.append(second)
        assert counts(await load(matcher, [chargeback(paid, "d2", batch="later")])) == (1, 0, 0)
        await restore_and_catch_up(ledger, matcher, 4)
    assert await broken_rules(ledger) == ["line_unbooked"]


def test_what_files_and_callbacks_had_reported_is_applied_again_and_posted_once(tmp_path):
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
        assert len(stack.sql(1, "SELECT FROM intents WHERE inquire_at_ms IS NOT NULL")) == 3
        stack.cli("restores", "recover", "shard-1")
        propose_and_approve(stack, "restores", "reopen", "shard-1")
        wait_for(lambda: requests.get(f"{stack.api}/v1/refunds", auth=(shop.merchant["secret_key"], ""), timeout=30).ok)
        assert sorted(each.status for each in v1.disputes.list().data) == ["needs_response", "won"]
        assert statuses(v1) == {"succeeded"}
        again = wait_for(lambda: (found := stack.cli_json("books", "trial-balance"))["unposted"] == 0 and found)
        assert again["accounts"] == books["accounts"]
        options = "--log", "shard 1", "--reason", "a test", "--as", stack.info["operators"][0]["file"]
        refused = stack.cli("books", "parked", "dismiss", "1", *options, check=False)
        assert "Nothing is parked at shard 1, position 1" in refused.stderr
        found = json.loads(stack.cli("audit", "--json", check=False).stdout)["violations"]
        assert found == []
