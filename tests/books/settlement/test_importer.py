"""Importing, repeating and restating files, against real books."""

import asyncio
import hashlib

import pytest
from msgspec.structs import replace

from adapters.settlement import UnreadableFile
from gateway.books.settlement.imports import file_archive, importer, runs
from gateway.books.settlement.imports.importer import OlderRevision
from gateway.books.settlement.imports.interrupted import ImportResumer
from gateway.books.settlement.jobs import UNFINISHED, UNSETTLED, BackgroundReconciler
from gateway.books.settlement.lock import lock_settlement
from gateway.books.settlement.reconciliation import operation_index, unsettled
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.events.log import Backlog, LogEntry
from gateway.events.objects import State
from gateway.events.records import Signal
from tests.support.books import payment, refund
from tests.support.ledger_records import dispute, failed_refund
from tests.support.settlement import counts, file_of, line, line_for, load


async def paid(ledger, *amounts):
    payments = [payment(amount) for amount in amounts]
    await ledger.append(*(record for each in payments for record in each))
    return [line_for(each) for each in payments]


async def records(ledger):
    return await ledger.books.value("SELECT count(*) FROM log")


async def open_breaks(ledger):
    return sorted(row[0] for row in await ledger.books.fetch("SELECT amount FROM breaks WHERE state = 'open'"))


async def balances(ledger):
    return {name: balance for name, balance in (await ledger.balances()).items() if balance}


async def test_every_line_is_matched_or_a_break_even_with_the_poster_stopped(ledger, matcher):
    good, short, other = await paid(ledger, 10_000, 5_000, 700)
    lines = [good, replace(short, gross=4_000), line(gross=300, ref="nobody"), replace(other, currency="eur")]
    assert counts(await load(matcher, [*lines, line("fee", 0, 25), line("carry", -50, 1)])) == (2, 2, 2)
    assert await open_breaks(ledger) == [-51, 300, 692, 3_940]
    await ledger.start_poster()
    found = await balances(ledger)
    assert (found["provider_receivable:card_a"], found["fee_revenue"]) == (5_700, -200)
    assert found["provider_cost:card_a"] == 120 + 25


async def test_importing_again_changes_nothing_however_the_file_was_saved(ledger, matcher):
    lines = await paid(ledger, 100, 200, 300)
    lines += [lines[0], line(ref="nobody"), line("fee", 0, 5), line("fee", 0, 5)]
    first, again = await asyncio.gather(load(matcher, lines), load(matcher, lines))
    assert counts(first) == counts(again) == (5, 1, 1)
    assert first.summary.run.id == again.summary.run.id
    assert sorted((first.added, again.added)) == [0, 7]
    saved = b"\xef\xbb\xbf" + file_of(lines[::-1]).replace(b"\n", b"\r\n")
    resaved = await load(matcher, saved)
    assert (counts(resaved), resaved.added, resaved.removed, await records(ledger)) == ((5, 1, 1), 0, 0, 7)
    assert [each.revision for each in resaved.summary.batches] == [1]
    assert resaved.summary.run.sha256 == hashlib.sha256(saved).hexdigest()
    assert [part async for part in file_archive.read_archived_file(ledger.books, resaved.summary.run.sha256)] == [saved]


async def test_a_file_that_is_unreadable_or_another_providers_imports_nothing(ledger, matcher):
    lines = await paid(ledger, 100, 200)
    with pytest.raises(UnreadableFile, match="Line 4"):
        await load(matcher, file_of(lines).replace(b",2.00,", b",two,"))
    with pytest.raises(Refusal, match="went through card_a, not card_b"):
        await load(matcher, lines, "card_b")
    assert (await runs.list_runs(ledger.books), await records(ledger)) == ([], 0)


async def test_a_restatement_posts_only_its_differences_and_reverting_takes_a_flag(ledger, matcher):
    same, corrected, dropped, late = await paid(ledger, 1_000, 2_000, 3_000, 4_000)
    original = [same, replace(corrected, gross=1_999), dropped, line(gross=70, ref="nobody")]
    await ledger.start_poster()
    await load(matcher, original)
    before = await balances(ledger)
    restated = await load(matcher, [same, corrected, late])
    assert (counts(restated), restated.added, restated.removed) == ((3, 0, 0), 2, 3)
    assert (await records(ledger), await open_breaks(ledger)) == (4 + 5, [])
    found = await balances(ledger)
    assert (found["provider_receivable:card_a"], found["settlement_clearing:card_a"]) == (3_000, 7_000 - 84)
    assert "break" not in found
    with pytest.raises(OlderRevision, match="revision 1 of batch batch-000001, which is now at revision 2"):
        await load(matcher, original)
    assert (await load(matcher, original, revert=True)).summary.batches[0].revision == 3
    assert await balances(ledger) == before


async def test_a_payment_in_two_batches_is_a_break_until_one_is_restated_without_it(ledger, matcher):
    [twice] = await paid(ledger, 1_000)
    await load(matcher, [twice])
    second = await load(matcher, [replace(twice, batch="batch-000002")])
    assert (counts(second), await open_breaks(ledger)) == ((0, 0, 1), [988])
    await load(matcher, [])
    assert (await runs.summarize_run(ledger.books, second.summary.run.id)).matched == 1
    assert await open_breaks(ledger) == []


async def interrupt_import(matcher, lines, monkeypatch):
    """Crashes the import after four lines."""
    monkeypatch.setattr(importer, "CHUNK_LINES", 2)

    def crash(stage, done, _total):
        if (stage, done) == ("Matching", 4):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await load(matcher, lines, progress=crash)
    async with lock_settlement(matcher.books):  # the server has seen the other connection end
        return (await runs.list_runs(matcher.books))[0]


async def test_the_scheduler_finishes_a_run_but_no_batch_that_a_later_one_took_over(ledger, matcher, monkeypatch):
    lines = await paid(ledger, *range(100, 108))
    lines[7] = replace(lines[7], batch="batch-000002")
    run = await interrupt_import(matcher, lines, monkeypatch)
    await load(matcher, [line("fee", 0, 5, batch="batch-000002")])
    await ImportResumer(matcher).step()
    summary = await runs.summarize_run(ledger.books, run.id)
    assert (summary.run.state, summary.run.added, await records(ledger)) == ("finished", 7, 8)
    assert [each.amount for each in summary.deposits] == [-5, sum(each.net for each in lines[:7])]


async def test_an_archived_file_that_masking_has_changed_finishes_no_run(ledger, matcher, monkeypatch):
    run = await interrupt_import(matcher, [line(ref="4242424242424242")] * 5, monkeypatch)
    await ImportResumer(matcher).step()
    assert await runs.list_runs(ledger.books) == [run]


async def test_an_interrupted_run_raises_an_alert_and_resumes(ledger, matcher, monkeypatch):
    lines = await paid(ledger, *range(100, 107))
    run = await interrupt_import(matcher, lines, monkeypatch)
    assert (run.state, run.added, await records(ledger)) == ("unfinished", 4, 4)
    await BackgroundReconciler(matcher).step()
    assert UNFINISHED.labels("card_a")._value.get() == 1
    resumed = await load(matcher, lines)
    assert (resumed.summary.run.id, resumed.summary.run.state, resumed.added) == (run.id, "finished", 3)
    assert (counts(resumed), await records(ledger)) == ((7, 0, 0), 7)


async def test_with_the_api_down_a_pending_payments_line_waits_and_is_no_break(ledger, matcher):
    sent, approved = payment()
    await ledger.append(sent)
    done = await load(matcher, [line_for([approved])])
    assert (counts(done), done.summary.waiting, await records(ledger)) == ((0, 0, 0), 1, 0)
    assert "the api" in done.delay
    await ledger.append(approved)
    await BackgroundReconciler(matcher).step()
    assert (await runs.summarize_run(ledger.books, done.summary.run.id)).matched == 1


async def test_a_pending_payment_is_not_absent_while_any_line_could_be_about_it(ledger, matcher):
    sent = [payment(amount)[0] for amount in range(100, 106)]
    sent[1] = replace(sent[1], operations=(replace(sent[1].operations[0], prepared="handle"),))
    await ledger.append(*sent)
    ids, reported = [each.intent.attempt for each in sent], []

    async def send_evidence(evidence):
        reported.extend(each.reference for each in evidence)
        return ["applied"] * len(evidence)

    lines = [
        line("unknown", 1, ours=ids[0]),
        line("refund", -1, ref="theirs", of="handle"),
        line(gross=1, ours=ids[2]),
        line(gross=103, ref="never_learned"),
        line("unknown", 104),
    ]
    ledger.clock.offset_ms += 2 * DAY_MS
    await load(replace(matcher, send_evidence=send_evidence), file_of(lines, (0, ledger.clock.now_ms())))
    assert reported == ids[5:]


async def test_redelivered_records_do_not_roll_the_index_back(ledger, matcher):
    sent, approved = payment()

    class Repeating:
        name, entries = "broker", [LogEntry(*each) for each in enumerate([sent, approved, sent, sent], 1)]

        async def read(self, after, _limit):
            return self.entries[after : after + 3]

        async def backlog(self, after):
            return Backlog(4 - after, 4)

        async def contains_checkpoint(self, _checkpoint):
            return True

    assert counts(await load(replace(matcher, logs=[Repeating()]), [line_for([approved])])) == (1, 0, 0)


async def test_a_contradiction_is_one_break_until_its_lines_break_replaces_it(ledger, matcher):
    sent, approved = payment()
    attempt = replace(sent.operations[0], state=State.FAILED)
    declined = replace(approved, signals=(Signal.DECLINED,), operations=(attempt,))
    await ledger.append(sent, declined)
    for seq in (3, 4):
        intent = replace(approved.intent, seq=seq, doubly_answered=(attempt.id,))
        await ledger.append(replace(approved, signals=(Signal.IGNORED_TRANSITION,), intent=intent, operations=()))
        async with lock_settlement(ledger.books) as connection:
            await operation_index.catch_up(connection, matcher.logs, 0)
        assert await open_breaks(ledger) == [0]
    assert counts(await load(matcher, [line_for([approved])])) == (0, 0, 1)
    assert await open_breaks(ledger) == [9_880]


async def test_a_break_is_updated_to_name_the_charge_that_its_line_contradicts(ledger, matcher):
    sent, approved = payment()
    await ledger.append(sent)
    assert counts(await load(matcher, [line(gross=10_000, ref="psp_1")])) == (0, 1, 0)
    [(number, opened_ms)] = await ledger.books.fetch("SELECT number, opened_ms FROM breaks")
    attempt = replace(sent.operations[0], state=State.FAILED, provider_ref="psp_1")
    intent = replace(approved.intent, doubly_answered=(attempt.id,))
    await ledger.append(replace(approved, signals=(Signal.DECLINED,), intent=intent, operations=(attempt,)))
    await BackgroundReconciler(matcher).step()
    doubted = await ledger.books.fetch("SELECT charge, number, opened_ms FROM doubted_charges")
    assert [*map(tuple, doubted)] == [(attempt.id, number, opened_ms)]
    assert "had ended as failed" in await ledger.books.value("SELECT cause FROM breaks WHERE number = $1", number)


async def test_a_payment_that_no_file_mentions_raises_an_alert_until_one_does(ledger, matcher):
    mentioned, unmentioned = await paid(ledger, 100, 200)
    await load(matcher, [mentioned])
    reconciler = BackgroundReconciler(matcher)

    async def overdue_after(days):
        ledger.clock.offset_ms += days * DAY_MS
        await reconciler.step()
        found = [each.id for each in await unsettled.list_overdue(ledger.books, 10)]
        assert UNSETTLED.labels("card_a")._value.get() == len(found)
        return found

    assert (await overdue_after(6), await overdue_after(2)) == ([], [unmentioned.reference])
    await load(matcher, [unmentioned])
    assert await overdue_after(1) == [mentioned.reference]


async def test_a_card_number_in_a_file_is_masked_in_the_archive(ledger, matcher, monkeypatch):
    content = file_of([line(ref="4242424242424242")])
    monkeypatch.setattr(file_archive, "PART_BYTES", content.index(b"42424242") + 8)
    run = (await load(matcher, content)).summary.run
    archived = b"".join([part async for part in file_archive.read_archived_file(ledger.books, run.sha256)])
    assert archived == content.replace(b"4242424242424242", b"************4242")
    assert "42424242" not in await ledger.books.value("SELECT l::text FROM settlement_lines l")


@pytest.mark.parametrize("kind", ["refund", "chargeback"])
async def test_a_failed_refund_or_won_chargeback_is_a_break_while_its_reversal_is_missing(ledger, matcher, kind):
    async def open_breaks():
        rows = await ledger.books.fetch("SELECT amount FROM breaks WHERE withdrawn_ms IS NULL")
        return [amount for (amount,) in rows]

    sent, paid = payment()
    started = refund(paid, 300)
    reversed_records = [started, failed_refund(started)] if kind == "refund" else dispute(paid, 300, "won")
    await ledger.append(sent, paid, *reversed_records)
    names = {"ours": started.operations[1].id} if kind == "refund" else {"ref": "d1"}
    assert counts(await load(matcher, [line(kind, -300, **names)])) == (0, 0, 1)
    assert await open_breaks() == [-300]
    await load(matcher, [line(f"{kind}_reversal", 300, batch="later", **names)])
    assert await open_breaks() == []
    await load(matcher, [line(f"{kind}_reversal", 300, cost=5, batch="later", **names)])
    assert await open_breaks() == []
    await load(matcher, [line("fee", 0, cost=5, batch="later")])
    assert await open_breaks() == [-300]
