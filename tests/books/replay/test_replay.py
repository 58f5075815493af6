"""A replay of a sound ledger finds nothing, and one of a ledger or log that was tampered with says where."""

import asyncpg
import pytest
from msgspec.structs import replace

from gateway.books.ledger.checks import ledger_follows_the_logs
from gateway.books.ledger.input.checkpoints import rewind_checkpoints
from gateway.books.ledger.periods import archive_periods, close_periods
from gateway.books.ledger.poster import parked_records
from gateway.books.replay import journal_replay
from gateway.books.replay.full_replay import replay
from gateway.core.clock import DAY_MS
from tests.support.books import payment, until
from tests.support.ledger_records import TAX_TO_US, execute_without_triggers, history, rules_with


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(journal_replay, "PAGE_RECORDS", 25)


async def test_a_ledger_with_every_irregularity_that_is_allowed_replays_without_a_difference(ledger):
    async def task(_connection):
        return [own.pop()] if own else []

    now_ms, own = ledger.clock.now_ms(), [payment()[1]]  # a duty's record is journalled twice
    paid = payment(at_ms=now_ms - 2 * DAY_MS)
    await ledger.append(*paid, *payment())
    await ledger.append_to_books_log(*history(60), paid[1])  # and this one comes in two logs
    with pytest.raises(asyncpg.UniqueViolationError):  # which leaves a position unused
        await ledger.append(paid[0])
    await ledger.start_poster(tasks=[task])
    await ledger.balances()
    await archive_periods(ledger.books, await close_periods(ledger.books, ledger.logs, now_ms))
    changed = rules_with(["payment_captured"], payment_captured=TAX_TO_US)
    await ledger.promote(changed)
    await ledger.append(*payment(at_ms=now_ms - 2 * DAY_MS), payment(currency="zzz")[1], *payment())
    await until(lambda: parked_records.list_waiting(ledger.books))
    await ledger.balances(unposted=1)
    found = await replay(ledger.books, ledger.logs)
    assert (found.examples, found.differences, found.parked) == ([], 0, 1)
    assert found.transactions == await ledger.books.value("SELECT count(*) FROM transactions")
    assert await ledger.books.value("SELECT count(DISTINCT rules) FROM transactions") == 2


_SWAP = """UPDATE {0} SET number = 1003 - number WHERE number <= 2;
           UPDATE {0} SET number = number - 1000 WHERE number > 1000;"""
_STRAY = "INSERT INTO entries SELECT 99, amount, period, line, class, account, holder, currency FROM entries"
_DEARER = "UPDATE log SET record = replace(record::text, ':10000', ':10001')::json WHERE position = 4"
# What is done to the books or the shard, and what the replay then says.
PLANTED = [
    ("books", "UPDATE entries SET amount = amount + 1 WHERE number = 2 AND line = 1", "entries: deferred_fees"),
    ("books", "UPDATE entries SET holder = 'acct_b' WHERE number = 2 AND holder = 'acct_a'", "acct_b"),
    ("books", "UPDATE transactions SET hold_days = 0 WHERE number = 2", "hold_days: 0 in the ledger, 2 in the replay"),
    ("books", "UPDATE transactions SET rules = 'pr_other' WHERE number = 2", "rules: pr_other"),
    ("books", "DELETE FROM transactions WHERE number = 2; DELETE FROM entries WHERE number = 2", "the ledger lacks it"),
    ("books", _SWAP.format("transactions") + _SWAP.format("entries"), "not in the order"),
    ("books", _STRAY, "balance is"),
    ("books", "UPDATE journal SET positions = positions[2:]", "never journalled it"),
    ("books", "UPDATE journal SET period = period + 1", "was given the period"),
    ("books", "DELETE FROM journal", "it ends at transaction 0"),
    ("books", "UPDATE posting_rules SET text = replace(text, 'tax_withheld', 'equity')", "are not the ones"),
    ("shard", _DEARER, "amount: 10000"),
    ("shard", "UPDATE log SET record = '{}' WHERE position = 4", "can no longer be read"),
    ("shard", "DELETE FROM log WHERE position = 3", "the log no longer has it"),
]


async def test_each_planted_difference_is_found(ledger, postgres):
    await ledger.append(*payment(), *payment(), *payment())
    await ledger.start_poster()
    await ledger.balances()
    await ledger.stop_posters()
    stores = {"books": ledger.store, "shard": ledger.shard_store}
    tables = {"books": ("entries", "transactions", "journal", "posting_rules"), "shard": ("log",)}
    for name, store in stores.items():
        await execute_without_triggers(
            postgres, store, ";".join(f"CREATE TABLE was_{t} AS TABLE {t}" for t in tables[name])
        )
    for name, sql, said in PLANTED:
        await execute_without_triggers(postgres, stores[name], sql)
        found = await replay(ledger.books, ledger.logs)
        assert found.differences
        assert any(said in each.detail for each in found.examples), (sql, found.examples)
        back = (f"DELETE FROM {t}; INSERT INTO {t} OVERRIDING SYSTEM VALUE TABLE was_{t}" for t in tables[name])
        await execute_without_triggers(postgres, stores[name], ";".join(back))
    assert (await replay(ledger.books, ledger.logs)).differences == 0


async def test_a_record_that_was_parked_replays_from_where_it_was_posted(ledger, postgres):
    started, paid = payment()
    await ledger.append(started, replace(paid, operations=()), *payment())
    await ledger.start_poster()
    await ledger.balances(unposted=1)
    await execute_without_triggers(postgres, ledger.shard_store, "DELETE FROM log WHERE position = 2")
    await ledger.shard.fetch("INSERT INTO log OVERRIDING SYSTEM VALUE VALUES (2, 2, $1, $2)", paid.intent.id, paid)
    await parked_records.request_retry(ledger.books)
    await ledger.balances()
    found = await replay(ledger.books, ledger.logs)
    assert (found.transactions, found.differences, found.parked) == (2, 0, 0)


@pytest.mark.parametrize("others_before", [0, 1])
async def test_a_transaction_whose_record_was_lost_replays_from_the_record_that_reports_it_again(ledger, others_before):
    await ledger.start_poster()
    lost = payment(777)
    await ledger.append(*lost)
    await ledger.balances()
    await ledger.restore(0)
    await ledger.append(*payment(888) * others_before, *(replace(each, at_ms=each.at_ms + 9) for each in lost))
    await rewind_checkpoints(ledger.books, ledger.logs)
    await ledger.start_poster()
    await ledger.balances()
    found = await replay(ledger.books, ledger.logs)
    assert (found.transactions, found.examples) == (1 + others_before, [])
    assert [each async for each in ledger_follows_the_logs(ledger.books, ledger.logs)] == []


async def test_after_a_restore_only_the_lost_records_transactions_are_differences(ledger):
    await ledger.start_poster()
    lost = payment(777)
    for records in (payment(), lost):
        await ledger.append(*records)
        await ledger.balances()
    await ledger.restore(2)
    await ledger.append(*payment(888), *payment(999))
    await rewind_checkpoints(ledger.books, ledger.logs)
    await ledger.start_poster()
    await until(lambda: ledger.books.value("SELECT count(*) = 4 FROM transactions"))
    found = await replay(ledger.books, ledger.logs)
    assert [each.subject for each in found.examples if "balance is" not in each.detail] == [
        f"{lost[0].intent.id}:captured"
    ]
