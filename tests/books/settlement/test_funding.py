"""Deposits are matched with their batches in either order, and only deposited money is released."""

import asyncpg
import pytest
from msgspec.structs import replace

from gateway.books.breaks.register import NewBreak, open_breaks
from gateway.books.ledger.input import books_log
from gateway.books.ledger.input.checkpoints import rewind_checkpoints
from gateway.books.settlement.checks import check_settlement
from gateway.books.settlement.funding import balance_release
from gateway.books.settlement.funding.balance_release import release_due_funds
from gateway.books.settlement.funding.deposits import (
    DepositLine,
    ExpectedDeposit,
    list_awaited_deposits,
    match_deposit,
    record_deposit,
)
from gateway.core.clock import DAY_MS
from gateway.events.books_records import MovementRecord, RecordSubject
from tests.support.books import payment
from tests.support.ledger_records import execute_without_triggers
from tests.support.settlement import line, line_for, load, matcher_beside


async def deposit(ledger, name, amount, batch="batch-000001"):
    """As the bank's importer does."""
    async with ledger.books.transaction() as connection:
        found = await record_deposit(connection, DepositLine(name, "usd", amount, f"Settlement {batch}"), 1)
        if found is None:
            fields = {"kind": "bank_line_unexplained", "currency": "usd", "amount": amount, "at_ms": 1}
            await books_log.append(connection, [MovementRecord(subject=RecordSubject(name), **fields)])
            await open_breaks(connection, [NewBreak(name, "bank", "", "usd", amount, "unknown", "a line")], 1)
    return found


async def posted(ledger, *payments):
    await ledger.append(*(record for each in payments for record in each))
    await ledger.start_poster()
    await ledger.balances()
    return [line_for(each) for each in payments]


async def released(ledger, days=3):
    return await release_due_funds(ledger.books, ledger.clock.now_ms() + days * DAY_MS)


async def open_amounts(ledger):
    return [row[0] for row in await ledger.books.fetch("SELECT amount FROM breaks WHERE state = 'open'")]


async def test_money_is_released_once_when_deposited_and_past_its_hold(ledger, matcher, monkeypatch):
    monkeypatch.setattr(balance_release, "MAX_COVERS", 4)
    late = payment(merchant="acct_b", at_ms=ledger.clock.now_ms() + 2 * DAY_MS)
    lines = await posted(ledger, *(payment() for _ in range(5)), *(payment(merchant="acct_b") for _ in range(3)), late)
    await load(matcher, lines)
    [expected] = await list_awaited_deposits(ledger.books)
    assert (expected.amount, await released(ledger)) == (9 * 9_880, 0)
    assert await deposit(ledger, "bank_1", expected.amount) == expected
    assert [await released(ledger, days) for days in (1, 3, 3, 5)] == [0, 8, 0, 1]
    await load(matcher, [replace(each, cost=119) for each in lines[:1]] + [replace(lines[1], cost=121), *lines[2:]])
    assert await released(ledger, 9) == 0
    found = await ledger.balances()
    assert (found["merchant_available:acct_a"], found["merchant_available:acct_b"]) == (-5 * 9_764, -4 * 9_764)
    assert not any(found.get(name) for name in ("merchant_pending:acct_a", "settlement_clearing:card_a", "break"))
    sql = "SELECT amount / 9764 FROM transactions WHERE kind = 'funds_released' ORDER BY number"
    assert [row[0] for row in await ledger.books.fetch(sql)] == [4, 1, 3, 1]


async def test_a_second_charge_that_a_restored_shard_allowed_does_not_release_the_lost_one_again(ledger, postgres):
    sent, paid = payment()
    [second] = payment(at_ms=paid.at_ms + 1)[1].operations
    again = replace(paid, intent=replace(paid.intent, attempt=second.id), operations=(second,), at_ms=paid.at_ms + 1)
    with matcher_beside(ledger) as matcher:
        await load(matcher, await posted(ledger, [sent, paid]))
        await ledger.restore(1)
        await rewind_checkpoints(ledger.books, ledger.logs)
        await ledger.append(again)
        await load(matcher, [line_for([again], batch="batch-000002")])
    await ledger.start_poster()
    for number in (1, 2):
        await deposit(ledger, f"bank_{number}", 9_880, f"batch-00000{number}")
    assert await released(ledger) == 1
    found = await ledger.balances(unposted=1)
    assert (found["merchant_available:acct_a"], found.get("merchant_pending:acct_a", 0)) == (-9_764, 0)
    await execute_without_triggers(postgres, ledger.store, "UPDATE parked SET dismissed_by = 'a proposal'")
    assert [each.rule async for each in check_settlement(ledger.books)] == ["line_match", "line_unbooked"]


async def test_a_short_deposit_is_a_break_and_releases_nothing_until_the_rest_comes(ledger, matcher):
    await load(matcher, await posted(ledger, payment()))
    await deposit(ledger, "bank_1", 9_000)
    assert (await open_amounts(ledger), await released(ledger)) == ([-880], 0)
    await deposit(ledger, "bank_2", 880)
    assert (await open_amounts(ledger), await released(ledger)) == ([], 1)
    await deposit(ledger, "bank_3", 9_880)
    found = await ledger.balances()
    assert (await open_amounts(ledger), found["break"], found["client_bank"]) == ([9_880], -9_880, 19_760)


async def test_a_resolved_shortfall_releases_and_a_resolved_line_is_not_posted_again(ledger, matcher):
    unknown = payment()
    lines = [*await posted(ledger, payment()), line_for(unknown)]
    await load(matcher, lines)
    await deposit(ledger, "bank_1", 9_000)
    owner = await asyncpg.connect(ledger.store.owner_url)
    await owner.execute("ALTER TABLE breaks DISABLE TRIGGER resolved; UPDATE breaks SET resolved_by = 'a proposal'")
    await owner.close()
    await ledger.append(*unknown)
    assert (await load(matcher, lines)).summary.unmatched == 1
    assert await released(ledger) == 1


async def test_a_deposit_before_its_file_is_matched_when_the_file_comes(ledger, matcher):
    records = payment()
    await ledger.append(*records)
    assert await deposit(ledger, "bank_1", 9_880) is None
    await load(matcher, [line_for(records)])
    assert (await open_amounts(ledger), await list_awaited_deposits(ledger.books)) == ([], [])
    assert await released(ledger) == 0  # the capture is not posted yet
    await ledger.start_poster()
    found = await ledger.balances()
    assert (found["client_bank"], found.get("break", 0), await released(ledger)) == (9_880, 0, 1)


async def test_what_a_provider_carries_forward_or_does_not_pay_is_not_released(ledger, matcher):
    kept, unpaid = await posted(ledger, payment(), payment())
    await load(matcher, [kept, line("carry", -1_000)])
    await deposit(ledger, "bank_1", 8_880)
    assert await released(ledger) == 0
    await load(matcher, [line("carry", 1_000, batch="batch-000002")])
    await deposit(ledger, "bank_2", 1_000, "batch-000002")
    assert await released(ledger) == 1
    await load(matcher, [replace(unpaid, batch="batch-000003"), line("payout", -9_000, batch="batch-000003")])
    await deposit(ledger, "bank_3", 9_000, "batch-000003")
    assert (await open_amounts(ledger), await released(ledger)) == ([-880], 0)


@pytest.mark.parametrize(
    ("text", "amount", "chosen"),
    [
        ("CARDA-20310101-0001-USD", 1, 1),
        ("ref: carda 2031\n0101 0001 usd /x", 1, 1),
        ("CARDA-20310101-0001-USD2", 1, None),
        ("invoice 17", 1, None),
        ("batch 17", 500, 2),
        ("ADYEN N.V. 17", 1, 2),
        ("ADYEN N.V.", 500, 2),
        ("a top-up", 500, None),
    ],
)
def test_a_deposit_is_matched_by_a_long_reference_or_by_two_weaker_signs(text, amount, chosen):
    candidates = [
        ExpectedDeposit(1, "card_a", "b", "usd", 900, "CARDA-20310101-0001-USD", None, 0),
        ExpectedDeposit(2, "adyen", "17", "usd", 500, "17", None, 0),
    ]
    found = match_deposit(DepositLine("bank_1", "usd", amount, text), candidates)
    assert (found and found.id) == chosen


async def test_audit_finds_each_kind_of_damage(ledger):
    with matcher_beside(ledger) as matcher:
        await load(matcher, [*await posted(ledger, payment()), line(gross=50, ref="nobody")])
    await deposit(ledger, "bank_1", 9_930)
    assert await released(ledger) == 1
    bare = '{"kind": "funds_released", "amount": 5}'
    damages = {
        "UPDATE settlement_items SET amount = 1": {"line_match"},
        "UPDATE expected_deposits SET deposited = 1": {"batch_total"},
        "UPDATE breaks SET withdrawn_ms = 1": {"line_break"},
        "UPDATE settlement_lines SET state = 'waiting' WHERE state = 'matched'": {"line_posting", "release"},
        "UPDATE settlement_items SET fee = 1": {"line_match", "line_posting"},
        f"INSERT INTO log (object_id, seq, record) VALUES ('rel_x', 1, '{bare}')": {"release"},
        "INSERT INTO settlement_runs VALUES ('run_x', 'card_a', 'f', 'ab', 0, '{}', 0)": {"file_missing"},
    }
    async with ledger.books.connection() as connection:
        for damage, rules in damages.items():
            await connection.execute(f"BEGIN; {damage}")
            assert {each.rule async for each in check_settlement(connection)} == rules
            await connection.execute("ROLLBACK")
    fields = {"kind": "funds_released", "currency": "usd", "amount": 5, "at_ms": ledger.clock.now_ms()}
    await ledger.append_to_books_log(MovementRecord(subject=RecordSubject("elsewhere", 1, "acct_a"), **fields))
    await ledger.balances()
    assert [each.rule async for each in check_settlement(ledger.books)] == ["stray_movement"]
