"""The poster between a real shard and real books: faults, fencing, parked records, periods, and the audit's checks."""

import asyncio
import secrets
from datetime import timedelta

import asyncpg
import msgspec
import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY

from gateway.books.ledger import checks
from gateway.books.ledger.input.checkpoints import rewind_checkpoints
from gateway.books.ledger.periods import archive_periods, close_periods, list_periods
from gateway.books.ledger.poster import fencing, log_reader, loop, parked_records
from gateway.books.ledger.poster.fencing import StaleEpoch
from gateway.books.ledger.poster.log_reader import count_that_fit
from gateway.books.ledger.poster.writer import PageWriter
from gateway.books.ledger.queries.journal import read_journal, transactions_of
from gateway.books.ledger.rules.post import day_of
from gateway.books.ledger.rules.rulebook import default_rulebook, parse_rulebook
from gateway.books.service import HOOKS
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal, Unavailable
from gateway.events import consumer
from gateway.events.books_records import Payout, PayoutRecord
from gateway.events.log import LogEntry, TolerantLog
from tests.support.books import payment, refund, until
from tests.support.ledger_records import movement
from tests.support.stalling import stalled_copy, stalled_prepare

OWED = "provider_receivable:card_a"


async def execute(url, sql, *arguments):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(sql, *arguments)
    finally:
        await connection.close()


async def findings(ledger):
    found = (
        checks.entries_balance(ledger.books),
        checks.nothing_is_parked(ledger.books),
        checks.ledger_follows_the_logs(ledger.books, ledger.logs),
    )
    return {(each.rule, each.subject) for check in found async for each in check}


async def test_a_redelivered_record_posts_once_and_a_conflicting_one_is_parked(ledger):
    first, second = payment(100), payment(20)
    insert = "INSERT INTO log (object_id, seq, record) VALUES ($1, $2, $3)"
    await ledger.append(*first, *second)
    await ledger.shard.fetch(insert, first[1].intent.id, 8, first[1])  # in the same batch
    await ledger.start_poster()
    assert (await ledger.balances())[OWED] == 120
    await ledger.shard.fetch(insert, first[1].intent.id, 9, first[1])
    await ledger.append(replace(second[1], intent=replace(second[1].intent, seq=3)))
    await until(lambda: parked_records.list_waiting(ledger.books))
    assert (await ledger.balances(unposted=1))[OWED] == 120
    assert [position async for run in read_journal(ledger.books) for position in run.positions] == [1, 2, 3, 4, 5, 6]
    assert await findings(ledger) == {("record_parked", second[1].intent.id)}


async def test_a_poster_paused_inside_its_transaction_is_fenced_and_does_not_block_the_next(ledger):
    paused, resume = asyncio.Event(), asyncio.Event()

    async def pause(_connection, _batch):
        paused.set()
        await resume.wait()

    await ledger.append(*payment(100))
    await ledger.start_poster([*HOOKS, pause])
    await paused.wait()
    await ledger.start_poster()
    assert (await ledger.balances())[OWED] == 100
    resume.set()
    await ledger.append(*payment(20))
    assert (await ledger.balances())[OWED] == 120
    async with ledger.poster_database() as books, books.connection() as connection:
        old = PageWriter(connection, 1, ledger.clock, HOOKS)  # as if paused between two batches
        with pytest.raises(StaleEpoch):
            await old.write(old.prepare("shard 0", await ledger.logs[0].read(0)))
    assert await ledger.books.value("SELECT array_agg(DISTINCT term) FROM journal") == [2]
    # The first has been standing by.
    await ledger.stop_posters(keep=1)
    await ledger.append(*payment(3))
    assert (await ledger.balances())[OWED] == 123


@pytest.mark.parametrize("stalled", [stalled_copy, stalled_prepare])
async def test_a_standby_takes_over_from_a_poster_that_froze_without_seeming_idle(ledger, monkeypatch, stalled):
    monkeypatch.setattr(fencing, "FROZEN_AFTER_S", 1)
    await ledger.start_poster()
    await ledger.append(*payment(1))
    await ledger.balances()
    frozen = await asyncpg.connect(ledger.store.url)
    its_epoch = await fencing.begin_epoch(frozen)
    await frozen.execute(f"BEGIN; SELECT hold_term({its_epoch})")
    async with stalled(frozen, "transactions"):
        await ledger.append(*(later := payment(20)))
        await until(lambda: transactions_of(ledger.books, later[0].intent.id))
    assert (await ledger.balances())[OWED] == 21


async def test_a_record_that_the_database_rejects_early_in_a_long_copy_is_parked_alone(ledger):
    odd = "acct_\\N\t\\.\r\n%s"
    refused, kept = payment(7, "acct_\0"), payment(5, odd)
    await ledger.append(*refused, *kept, *(payment(1_000)[1] for _ in range(3_000)))
    await ledger.start_poster()
    assert (await ledger.balances(unposted=1))[OWED] == 3_000_005
    assert [each.subject for each in await parked_records.list_waiting(ledger.books)] == [refused[0].intent.id]
    [posted] = await transactions_of(ledger.books, kept[0].intent.id)
    assert posted.transaction.fact.merchant == odd
    assert odd in {line.holder for line in posted.transaction.lines}


async def test_while_the_books_are_down_the_backlog_ages_and_afterwards_it_is_posted(ledger, postgres):
    running = await ledger.start_poster()
    await ledger.append(*payment(100))
    await ledger.balances()
    name = await ledger.books.value("SELECT current_database()")
    others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1 AND pid <> $2"
    own = await ledger.books.value("SELECT pg_backend_pid()")
    await execute(postgres.admin_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    await execute(postgres.admin_url, others, name, own)
    await ledger.append(*payment(20, at_ms=ledger.clock.now_ms() - 600_000))

    async def aged():
        return running.oldest_unposted_s() >= 600

    async def caught_up():
        return running.oldest_unposted_s() == 0

    await until(aged)
    assert (await ledger.balances(unposted=2))[OWED] == 100
    await execute(postgres.admin_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert (await ledger.balances())[OWED] == 120
    await until(caught_up)


@pytest.mark.parametrize("at_ms", [2**63, -(2**63) - 1, -1, 2**62])
async def test_a_record_with_an_impossible_time_is_parked_even_at_the_end_of_a_page(ledger, at_ms):
    sent, approved = payment(1_000)
    await ledger.append(sent, replace(approved, at_ms=at_ms))
    await ledger.start_poster()
    await ledger.balances(unposted=1)
    [parked] = await until(lambda: parked_records.list_waiting(ledger.books))
    assert "its time is out of range" in parked.cause
    await ledger.append(*payment(30))
    assert (await ledger.balances(unposted=1))[OWED] == 30


async def test_a_parked_record_holds_up_only_its_own_object_until_it_is_retried(ledger, monkeypatch):
    monkeypatch.setattr(consumer, "RETRY_PARKED_S", 3_600)
    unreadable, refused, sound = payment(1_000), payment(200), payment(30)
    revise = "INSERT INTO account_revisions VALUES ('merchant_available', $1, 'liability', 'merchant', '', $2)"
    await execute(ledger.store.owner_url, revise, 2, False)
    await ledger.append(unreadable[0])
    await ledger.shard.fetch("INSERT INTO log (object_id, seq, record) VALUES ($1, 2, '[]')", unreadable[0].intent.id)
    await ledger.append(refund(unreadable[1], 7), *refused, refund(refused[1], 2), *sound)
    await ledger.start_poster()
    await until(lambda: transactions_of(ledger.books, sound[0].intent.id))
    assert (await ledger.balances(unposted=3))[OWED] == 230
    causes = [each.cause for each in await parked_records.list_waiting(ledger.books)]
    assert [each.split(":")[0].split(" for")[0] for each in causes] == [
        "it cannot be read",
        "it waits",
        "the books refused it",
    ]

    await execute(ledger.store.owner_url, revise, 3, True)
    assert await parked_records.request_retry(ledger.books) == 3
    assert (await ledger.balances(unposted=2))[OWED] == 228
    restore = "UPDATE log SET record = $1 WHERE position = 2"
    await execute(ledger.shard_store.owner_url, restore, msgspec.json.encode(unreadable[1]).decode())
    assert await parked_records.request_retry(ledger.books, unreadable[0].intent.id) == 2
    assert (await ledger.balances())[OWED] == 1_221
    posted = await transactions_of(ledger.books, unreadable[0].intent.id)
    assert [each.transaction.fact.kind for each in posted] == ["payment_captured", "refund_created"]
    assert await findings(ledger) == set()


async def test_a_close_waits_for_the_poster_and_a_closed_period_takes_no_entries_but_stays_readable(ledger):
    now_ms = ledger.clock.now_ms()
    today, early, late = day_of(now_ms), payment(100, at_ms=now_ms - 3 * DAY_MS), payment(20, at_ms=now_ms - 3 * DAY_MS)
    await ledger.append(*early)
    with pytest.raises(Refusal, match="The poster is behind in shard 0"):
        await close_periods(ledger.books, ledger.logs, now_ms, wait_s=0)
    with pytest.raises(Refusal, match="not over yet"):
        await close_periods(ledger.books, ledger.logs, now_ms, today)
    with pytest.raises(Refusal, match="not closed"):
        await archive_periods(ledger.books, today - timedelta(3))
    await ledger.start_poster()
    assert await close_periods(ledger.books, ledger.logs, now_ms) == today - timedelta(1)
    with pytest.raises(Refusal, match="Cannot archive"):
        await archive_periods(ledger.books, today - timedelta(1), "nowhere")
    assert await archive_periods(ledger.books, today - timedelta(1)) == [today - timedelta(3)]

    ledger.clock.offset_ms = 30 * DAY_MS
    future = payment(3, at_ms=now_ms + 30 * DAY_MS)
    await ledger.append(*late, *future)
    assert (await ledger.balances())[OWED] == 123
    found = [(await transactions_of(ledger.books, each[0].intent.id))[0].transaction for each in (early, late, future)]
    assert [((each.period - today).days, len(each.lines)) for each in found] == [(-3, 3), (0, 2), (30, 2)]
    assert [each.state for each in await list_periods(ledger.books)][:2] == ["archived", "open"]
    assert await ledger.books.value("SELECT count(*) FROM entries") == 4
    assert await findings(ledger) == set()


async def test_each_transaction_keeps_its_rules_and_the_audit_finds_what_an_owner_has_altered(ledger):
    then_ms = ledger.clock.now_ms() - DAY_MS
    payments = [payment(10_000, at_ms=then_ms) for _ in range(5)]
    await ledger.append(*payments[0])
    await ledger.start_poster()
    await ledger.balances()
    candidate = parse_rulebook(default_rulebook().text.replace("credit.deferred_fees", "credit.fee_revenue", 1))
    await ledger.promote(candidate)
    await ledger.append(*(record for each in payments[1:] for record in each))
    balances = await ledger.balances()
    assert (balances["deferred_fees"], balances["fee_revenue"]) == (-200, -800)
    versions = await ledger.books.value("SELECT array_agg(rules ORDER BY number) FROM transactions")
    assert versions == [default_rulebook().version, *[candidate.version] * 4]
    await close_periods(ledger.books, ledger.logs, ledger.clock.now_ms())
    assert await findings(ledger) == set()

    await ledger.stop_posters()
    await execute(
        ledger.store.owner_url,
        """ALTER TABLE entries DISABLE TRIGGER append_only; ALTER TABLE transactions DISABLE TRIGGER append_only;
           UPDATE entries SET amount = amount + 1 WHERE number = 1 AND line = 1;
           UPDATE entries SET amount = amount * 2 WHERE number = 2;
           DELETE FROM transactions WHERE number = 3""",
    )
    await execute(ledger.shard_store.owner_url, "DELETE FROM log WHERE object_id = $1", payments[3][0].intent.id)
    ids = [each[0].intent.id for each in payments]
    assert await findings(ledger) == {
        ("transaction_unbalanced", ids[0]),
        ("transaction_differs", ids[0]),
        ("transaction_differs", ids[1]),
        ("closed_period_changed", str(day_of(then_ms))),
        ("record_unposted", ids[2]),
        ("entry_stray", "transaction 3"),
        ("transaction_removed", "transaction 3"),
        ("transaction_without_record", ids[3]),
    }


async def test_a_log_restored_from_an_older_copy_stops_the_poster_and_the_close_until_it_is_rewound(ledger):
    kept, lost, later = payment(100), payment(20), [*payment(3), *payment(4_000)]
    await ledger.start_poster()
    for records in (kept, lost):
        await ledger.append(*records)
        await ledger.balances()
    await execute(
        ledger.shard_store.owner_url, "DELETE FROM log WHERE position > 2; ALTER TABLE log ALTER position RESTART 3"
    )
    await ledger.append(*later)

    async def is_alerting():
        return REGISTRY.get_sample_value("tillgate_log_went_back", {"log": "shard 0"})

    await until(is_alerting)
    with pytest.raises(Refusal, match="shard 0 has lost records"):
        await close_periods(ledger.books, ledger.logs, ledger.clock.now_ms())
    assert ("log_went_back", "shard 0") in await findings(ledger)
    assert (await ledger.balances(unposted=2))[OWED] == 120
    assert await rewind_checkpoints(ledger.books, ledger.logs) == {"shard 0": 2}
    assert (await ledger.balances())[OWED] == 4_123
    assert await findings(ledger) == {("transaction_without_record", lost[0].intent.id)}
    assert not await is_alerting()


async def test_a_restore_is_noticed_when_the_same_payment_takes_the_lost_position(ledger):
    sent, paid = payment(100)
    await ledger.append(*payment(20), sent, replace(sent, intent=replace(sent.intent, seq=paid.intent.seq)))
    await ledger.start_poster()
    await ledger.balances()
    await ledger.restore(3)
    await ledger.append(replace(paid, at_ms=paid.at_ms + 1))
    assert await rewind_checkpoints(ledger.books, ledger.logs) == {"shard 0": 2}
    await ledger.start_poster()
    assert ((await ledger.balances())[OWED], await findings(ledger)) == (120, set())


async def test_a_page_that_is_too_large_to_read_in_time_is_read_in_smaller_ones(ledger):
    class Slow(TolerantLog):
        async def read(self, after, limit):
            if limit > 100:
                raise Unavailable("no answer in time")
            return await super().read(after, limit)

    await ledger.append(*payment(100))
    await ledger.start_poster(logs=[Slow(ledger.shard)])
    assert (await ledger.balances())[OWED] == 100


async def test_reading_resumes_by_itself_when_the_log_has_the_checkpoint_again(ledger, monkeypatch):
    monkeypatch.setattr(consumer, "BLOCKED_RETRY_S", 0.05)
    answers = [True, False, False]

    class Stale(TolerantLog):
        async def contains_checkpoint(self, checkpoint):
            return answers.pop() if answers else await super().contains_checkpoint(checkpoint)

    await ledger.append(*payment(100))
    await ledger.start_poster(logs=[Stale(ledger.shard)])
    await ledger.balances()
    await ledger.append(*payment(20))
    assert ((await ledger.balances())[OWED], answers) == (120, [])


@pytest.mark.parametrize("seq", [2, 3], ids=["the lost one's seq", "another"])
async def test_a_capture_reported_again_after_a_restore_is_parked_only_if_its_money_differs(ledger, seq):
    same, other = payment(100), payment(20)
    await ledger.append(*same, *other)
    await ledger.start_poster()
    await ledger.balances()
    await ledger.restore(0)
    same, other = (replace(r, intent=replace(r.intent, seq=seq), at_ms=r.at_ms + 9) for _, r in (same, other))
    await ledger.append(same, refund(same, 7), replace(other, operations=(replace(other.operations[0], captured=19),)))
    assert await rewind_checkpoints(ledger.books, ledger.logs) == {"shard 0": 0}
    await ledger.start_poster()
    assert (await ledger.balances(unposted=1))[OWED] == 113
    assert [each.subject for each in await parked_records.list_waiting(ledger.books)] == [other.intent.id]


def test_each_charge_in_a_release_counts_as_a_record_towards_the_page_size():
    plain, release = LogEntry(1, payment()[0]), LogEntry(2, movement("funds_released", 5, covers=("ch_1",) * 9))
    assert [count_that_fit([release, plain, release], work) for work in (1, 10, 11, 20, 21)] == [1, 1, 2, 2, 3]


def test_a_burst_is_polled_quickly_and_steady_traffic_or_silence_twice_a_second():
    interval, now_s = log_reader.PollInterval(0), 0

    def reads_in(span_s, found):
        nonlocal now_s
        count, until_s = 0, now_s + span_s
        while now_s < until_s:
            now_s, count = now_s + interval.pause_s(found, now_s), count + 1
        return count

    spells = [(2, True), (10, True), (60, True), (9, False), (2, False), (60, False), (2, True)]
    counts = [reads_in(*each) for each in spells]
    assert [counts[at] for at in (0, 2, 3, 5, 6)] == pytest.approx([20, 120, 90, 120, 20], abs=1)


async def test_neither_a_page_nor_a_task_that_always_times_out_stops_the_posting(ledger, monkeypatch):
    monkeypatch.setattr(loop, "HOUSEKEEPING_S", 0.05)

    async def slow_for_many(_connection, batch):
        if len(batch.transactions) > 1:
            raise TimeoutError

    async def broken(connection):
        await connection.execute("SELECT FROM nowhere")

    async def endless(_connection):
        raise TimeoutError

    faults = REGISTRY.get_sample_value("tillgate_poster_duty_faults_total")
    await ledger.append(*payment(100), *payment(20), *payment(3, merchant=secrets.token_hex(4_000)))
    await ledger.start_poster([*HOOKS, slow_for_many], ledger.logs[:1], [broken, endless])
    await until(lambda: parked_records.list_waiting(ledger.books))  # the last is too long for an index
    assert (await ledger.balances(unposted=1))[OWED] == 120
    assert REGISTRY.get_sample_value("tillgate_poster_duty_faults_total") > faults


async def test_posting_a_parked_record_also_posts_those_that_waited_behind_it(ledger):
    records = payment(100)
    await ledger.append(records[0])
    await ledger.shard.fetch("INSERT INTO log (object_id, seq, record) VALUES ($1, 2, '[]')", records[0].intent.id)
    await ledger.append(refund(records[1], 7))
    await ledger.start_poster()
    await until(lambda: parked_records.list_waiting(ledger.books))
    for forged in ("UPDATE parked SET posted = true", "UPDATE log_positions SET position = 9"):
        with pytest.raises(asyncpg.CheckViolationError):
            await ledger.books.fetch(forged)
    restore = "UPDATE log SET record = $1 WHERE position = 2"
    await execute(ledger.shard_store.owner_url, restore, msgspec.json.encode(records[1]).decode())
    await ledger.books.fetch("UPDATE parked SET retry = true WHERE position = 2")
    assert (await ledger.balances())[OWED] == 93


async def test_a_tasks_rows_and_its_postings_commit_together_or_not_at_all(ledger):
    await execute(ledger.store.owner_url, "CREATE TABLE done (currency text); GRANT ALL ON done TO PUBLIC")
    currencies = ["usd", "none"]

    async def task(connection):
        if not currencies:
            return []
        await connection.execute("INSERT INTO done VALUES ($1)", currency := currencies.pop())
        payout = Payout("po_1", "acct_a", 1, 70, currency)
        return [PayoutRecord(change="created", subject=payout, at_ms=ledger.clock.now_ms())]

    await ledger.start_poster(tasks=[task])
    await until(lambda: transactions_of(ledger.books, "po_1"))
    assert await ledger.balances() == {"merchant_receivable:acct_a": 70, "payouts_in_transit:acct_a": -70}
    assert await ledger.books.value("SELECT array_agg(currency) FROM done") == ["usd"]
    assert await findings(ledger) == set()
