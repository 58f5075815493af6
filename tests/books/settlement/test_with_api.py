"""Reconciliation against the real api: a file closes what is pending, and reopens nothing."""

import asyncio
import json
from pathlib import Path

import pytest

from gateway.books.settlement.reconciliation.matcher import open_matcher
from gateway.sandbox.providers.settlement import settle
from gateway.storage.business_time import read_clock
from gateway.storage.stores import control_database
from loadtests.harness.stack import Stack, wait_for
from tests.support import stored
from tests.support.settlement import counts, file_of, line, load
from tests.support.shop import Shop

HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def shop():
    with Stack(settings={"payments": {"first_inquiry_s": 30 * 86_400}}) as stack:  # so only files close anything
        yield Shop(stack)


def run(shop, work):
    async def with_matcher():
        async with control_database(shop.stack.settings) as control:
            clock = await read_clock(control)
        async with open_matcher(shop.stack.settings, clock, bulk=True) as matcher:
            return await work(matcher)

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(with_matcher())


def settled_file(shop, folder):
    async def write(matcher):
        return settle(shop.stack.settings, matcher.clock, folder)

    return next(Path(each.file) for each in run(shop, write) if each.provider == "card_a")


def imported(shop, lines, **options):
    return run(shop, lambda matcher: load(matcher, lines, **options))


def status(shop, thing):
    return getattr(shop.v1, f"{thing.object}s").retrieve(thing.id).status


def disputes(shop, intent):
    return shop.v1.disputes.list({"payment_intent": intent.id}).data


def open_causes(shop):
    return [row[0] for row in shop.stack.sql("books", "SELECT cause FROM breaks WHERE state = 'open' ORDER BY number")]


def test_a_days_file_closes_what_no_reply_or_callback_did(shop, tmp_path):
    unknown, refunded, held = shop.pay("pm_card_resetApproved"), shop.pay(), shop.pay(capture_method="manual")
    shop.script(refunded.id, "refund", reply="reset")
    refund = shop.v1.refunds.create({"payment_intent": refunded.id, "amount": 400})
    shop.script(held.id, "capture", reply="reset")
    shop.intents.capture(held.id, {"amount_to_capture": 500})
    silent, won, announced = shop.pay("pm_card_resetApproved"), shop.pay(), shop.pay()
    shop.control("/disputes", payment_intent=silent.id, callbacks="never")
    shop.control("/disputes", payment_intent=won.id, status="won", callbacks="never")
    shop.control("/disputes", payment_intent=announced.id)
    file = settled_file(shop, tmp_path)

    done = shop.stack.cli_json("settlement", "import", file, "--provider", "card_a")
    assert [done[each] for each in ("matched", "unmatched", "disputed", "waiting")] == [6 + 1 + 3 + 1 + 1, 0, 0, 0]
    assert [status(shop, each) for each in (unknown, refund, held, silent)] == ["succeeded"] * 4
    assert stored.records(shop.stack, unknown.id)[-1]["source"] == "reconciliation"
    statuses = [[each.status for each in disputes(shop, intent)] for intent in (silent, won, announced)]
    assert statuses == [["needs_response"], ["won"], ["needs_response"]]

    shop.control("/disputes", payment_intent=silent.id, status="lost", callbacks="prompt")
    assert [each.status for each in disputes(shop, silent)] == ["lost"]
    sql = "SELECT sum(amount) FROM entries WHERE account = 'merchant_available'"
    wait_for(lambda: shop.stack.sql("books", sql)[0][0] == 400 + 1_099 * 2)

    printed = shop.stack.cli("explain", unknown.id).stdout
    assert f"matched: payment of {unknown.latest_charge} for 10.99 USD" in printed
    archived = tmp_path / "kept.csv"
    assert "Matched: 12." in shop.stack.cli("settlement", "show", done["run"]["id"], "--save", archived).stdout
    assert archived.read_bytes() == file.read_bytes()
    assert json.loads(shop.stack.cli("audit", "--json", check=False).stdout) == {"violations": []}


def test_absence_counts_only_with_no_gap_and_money_afterwards_is_a_break(shop):
    shop.stack.advance("1h")
    lost = shop.scripted(decision="ignore", reply="reset")
    at_ms = lost.created * 1_000
    shop.stack.advance("3h")

    def covering(name, start_ms, end_ms):
        imported(shop, file_of([], (at_ms + start_ms, at_ms + end_ms), name))
        return status(shop, lost)

    assert covering("first", -HOUR_MS, 60_000) == covering("third", 120_000, 2 * HOUR_MS) == "processing"
    cut = [line("payout", -500, batch="second")]  # its lines are gone, so absence from it proves nothing
    imported(shop, file_of(cut, (at_ms + 60_000, at_ms + 120_000)))
    assert status(shop, lost) == "processing"
    assert covering("second", 60_000, 120_000) == "canceled"
    late = line(gross=1_099, ref="late", ours=lost.latest_charge, batch="fourth")
    assert counts(imported(shop, [late])) == (0, 0, 1)
    assert status(shop, lost) == "canceled"
    assert f"The provider has settled {lost.latest_charge}, which had ended as failed." in open_causes(shop)


def test_a_pending_payment_settled_for_another_amount_succeeds_once_two_operators_accept_it(shop):
    short = shop.pay("pm_card_resetApproved")
    assert counts(imported(shop, [line(gross=1_000, ours=short.latest_charge, batch="short")])) == (0, 0, 1)
    [(name,)] = shop.stack.sql("books", "SELECT id FROM breaks WHERE about = $1", short.latest_charge)
    one, two = (shop.stack.dir / f"keys/operator{number}.credential" for number in (1, 2))
    proposal = shop.stack.cli_json("breaks", "accept", name, "--reason", "Case 7", "--as", one)["proposal"]
    assert status(shop, short) == "processing"
    printed = shop.stack.cli("proposals", "approve", proposal, "--as", two).stdout
    assert "0.99 USD is debited to provider_cost:card_a" in printed
    shop.becomes(short, "succeeded")


def test_a_chargeback_is_one_dispute_whatever_its_file_calls_it(shop):
    paid = shop.pay()
    lines = [line("chargeback", -1_099, ref=ref, ours=paid.latest_charge, batch="fifth") for ref in ("one", "two")]
    assert counts(imported(shop, lines)) == (1, 0, 1)
    shop.control("/disputes", payment_intent=paid.id)
    [dispute] = disputes(shop, paid)
    assert dispute.evidence_details.due_by is not None


def test_a_provider_that_declines_what_it_had_approved_makes_a_break(shop):
    paid = shop.pay()
    answer = {"status": "declined", "reference": paid.latest_charge, "code": "05"}
    event = {"id": "evt_1", "reference": paid.latest_charge, "amount": 1_099, "currency": "usd", "answer": answer}
    assert shop.call_back(json.dumps(event).encode()).status_code == 200
    cause = f"{paid.latest_charge} had succeeded, and then the provider declined it."
    wait_for(lambda: any(each.startswith(cause) for each in open_causes(shop)))
    assert status(shop, paid) == "succeeded"
