"""Any history of a payment, cut at any record, is rebuilt to agree with the books, by valid transitions."""

import random

import pytest
from msgspec.structs import replace

from adapters.vocabulary import DisputeNews, Notice, Outcome, Result, Step
from gateway.backoffice.recovery.booked_traces import trace_of_fact, trace_of_item
from gateway.books.ledger.rules.facts import facts_of
from gateway.books.settlement.reconciliation.operation_index import items_of, recovery_columns
from gateway.core.ids import id_at
from gateway.events.fees import fee_and_tax
from gateway.events.objects import Dispute, FeeTerms, State
from gateway.events.records import Payment, PaymentRecord, Source
from gateway.payments.checks.records import check_payment
from gateway.payments.idempotency_records import decode_key_record, encode_key_record
from gateway.payments.lifecycle import Cause
from gateway.payments.recovery import rules
from gateway.payments.recovery.inference import fee_unit_for, terms_for
from gateway.payments.recovery.traces import Trace, merge, traces_of_key_record, with_notices
from gateway.payments.store.tables import KeyRow
from gateway.webhooks.event_rules import EventTimeline
from tests.webhooks.histories import LIMITS, MERCHANT, START_MS, random_history

NOW = Cause(Source.RECOVERY, (START_MS + 10**6) * 1_000, START_MS + 10**6, START_MS + 10**6)
CHANGED_TERMS = FeeTerms(250, 30, 1_800, True, 7)
MAX_RECORDS = 100  # far more than any history needs, so that a rule which never comes to rest fails


def ledger(lost):
    return [trace_of_fact(fact) for record, _ in lost for fact in facts_of(record)]


def index(lost):
    rows = {}
    for record, _ in lost:
        for item in items_of(record):
            if item.id not in rows or rows[item.id][0].state != "undone":
                rows[item.id] = item, record.intent.id, record.at_ms, *recovery_columns(item, record, None)
    return [trace_of_item(*row) for row in rows.values()]


def marks(lost):
    found = []
    for record, payment in lost:
        if record.source is Source.REQUEST:
            request = next((each.request for each in record.operations if each.state is State.SENDING), "req_edit")
            key = KeyRow(b"digest", b"f" * 16, record.intent.id, request, committed_ms=record.at_ms)
            found += traces_of_key_record(*decode_key_record(key.digest, encode_key_record(key, MERCHANT, payment)))
    return found


def recovered(kept, traces):
    records, payment = [record for record, _ in kept], kept[-1][1] if kept else rules.blank_payment(traces[0])
    for _ in range(MAX_RECORDS):
        change = rules.next_change(payment, merge(traces), lambda _: CHANGED_TERMS, NOW, LIMITS)
        if isinstance(change, rules.RemainingConflicts):
            return records, payment, change.found
        after, intent = change.after, replace(change.after.intent, seq=payment.intent.seq + 1)
        operations = tuple(each for each in after.operations if each not in payment.operations)
        disputes = tuple(each for each in after.disputes if each not in payment.disputes)
        records.append(PaymentRecord(after.signals, intent, operations, disputes, source=NOW.source, at_ms=NOW.at_ms))
        payment = Payment(intent, after.operations, after.disputes)
    raise AssertionError(records[-3:])


def money(records):
    facts = [fact for record in records for fact in facts_of(record)]
    return sorted((replace(fact, seq=0, at_ms=0) for fact in facts), key=lambda fact: fact.event_id)


@pytest.mark.parametrize("sources", [(ledger,), (ledger, index), (ledger, index, marks), (index,), (marks,)])
def test_recovery_writes_valid_records_with_exactly_the_facts_that_were_posted(sources):
    tried = 0
    for seed in (each for each in range(1, 500) if each % 8):
        whole = list(random_history(seed))
        cut = random.Random(seed).choice([0, *range(len(whole))])
        traces = [trace for source in sources for trace in source(whole[cut:])]
        if not any(each.kind != "cancellation" for each in traces):
            continue
        records, payment, misfits = recovered(whole[:cut], traces)
        story = EventTimeline()
        for record in records:
            story.apply(record)
        assert not records or list(check_payment(records, payment)) == [], seed
        assert all(each.state is not State.SENDING for each in payment.operations), seed
        back = {each.id for each in payment.operations + payment.disputes} | {each.id for each, _ in misfits}
        assert {each.id for each in traces if each.kind != "cancellation" and each.ending != "failed"} <= back, seed
        if ledger in sources:
            assert money(records) == money(record for record, _ in whole), seed
        if index in sources:
            assert [each for each, _ in misfits if each.kind != "void"] == [], seed
        tried += 1
    assert tried > 100


@pytest.mark.parametrize("status", ["requires_capture", "succeeded"])
def test_an_approval_that_only_redis_remembers_comes_back_with_its_reference(status):
    stories = (payment for seed in range(1, 100) for _, payment in random_history(seed))
    told = next(each for each in stories if each.intent.status == status and len(each.operations) == 1)
    told = replace(told, operations=(replace(told.operations[0], provider_ref="theirs", request="req_1"),))
    key = KeyRow(b"digest", b"f" * 16, told.intent.id, "req_1", committed_ms=START_MS)
    _, payment, _ = recovered(
        [], list(traces_of_key_record(*decode_key_record(key.digest, encode_key_record(key, MERCHANT, told))))
    )
    assert (payment.intent.status, payment.operations[0].provider_ref) == (status, "theirs")


def test_an_approvals_reference_replaces_the_handle_that_a_lagging_index_had():
    posted = Trace("ch_1", "authorize", "pi_1", MERCHANT, "upi_a", "inr", ending="succeeded")
    [trace] = merge([posted, replace(posted, ending=None, provider_ref="ord_1")])
    approval = Notice("evt_1", prepared="ord_1", result=Result(Outcome.APPROVED, provider_ref="pay_1"))
    found = with_notices(trace, [approval])
    assert (found.prepared, found.provider_ref) == ("ord_1", "pay_1")


@pytest.mark.parametrize(("closed_ms", "status"), [(30, "won"), (15, "open")])
def test_a_challenge_is_taken_for_an_earlier_stage_only_of_a_win_from_before_the_restore(closed_ms, status):
    paid = next(each for seed in range(1, 8) for _, each in random_history(seed) if each.intent.amount_received)
    won = Dispute("du_1", paid.intent.attempt, "dp_1", "won", 1, "general", won_ms=20)
    challenge = Notice("evt_1", dispute=DisputeNews("dp_1", "open", 1, "usd", stage=2))
    heard = rules.applicable_notice(replace(paid, disputes=(won,)), paid.intent.attempt, challenge, 10, closed_ms)
    assert heard.dispute.status == status


def test_a_charge_that_the_shard_has_since_replaced_is_named_and_changes_nothing():
    kept = next(
        each for each in (list(random_history(seed)) for seed in range(1, 8)) if each[-1][1].intent.amount_received
    )
    intent = kept[-1][1].intent
    for at_ms in (START_MS - 1, NOW.at_ms):
        other = Trace(id_at("ch_", at_ms * 1_000, 0), "authorize", intent.id, MERCHANT, "card_a", "usd", 1_000)
        _, payment, misfits = recovered(kept, [replace(other, ending="succeeded", captured=1_000)])
        assert [each.id for each, _ in misfits] == [other.id]
        assert [each.id for each in payment.operations if each.kind is Step.AUTHORIZE][-1] == intent.attempt


@pytest.mark.parametrize(("currency", "unit"), [("usd", 1), ("mga", 1), ("mga", 100)])
def test_terms_are_found_that_give_any_posted_fee_and_tax(currency, unit):
    draw = random.Random(1)
    for _ in range(5_000):
        amount = draw.randint(1, 10 ** draw.randint(1, 9)) * (100 if currency == "mga" else 1)
        rates = [draw.choice([0, 10_000, draw.randint(0, 10_000)]) for _ in range(2)]
        fee, tax = fee_and_tax(amount, FeeTerms(rates[0], draw.choice([0, 30, 10**6]), rates[1], False, 2), unit)
        trace = Trace("ch_1", "authorize", "pi_1", MERCHANT, "card_a", currency, captured=amount, fee=fee, tax=tax)
        terms = terms_for(replace(trace, hold_days=2), CHANGED_TERMS)
        assert (fee_and_tax(amount, terms, fee_unit_for(trace)), terms.hold_days) == ((fee, tax), 2)
