"""The records of a merchant's life in the books, for a `Ledger`: payments, refunds, disputes, releases and payouts."""

import itertools
import random
from collections import Counter

import asyncpg
import msgspec
from msgspec.structs import replace

from gateway.books.ledger.rules.facts import facts_of
from gateway.books.ledger.rules.rulebook import default_rulebook, parse_rulebook
from gateway.core.clock import Clock
from gateway.core.ids import id_at
from gateway.events.books_records import MovementRecord, Payout, PayoutRecord, RecordSubject
from gateway.events.objects import Dispute, State
from gateway.events.records import Signal
from tests.support.books import TERMS, payment, refund

TAX_TO_US = {
    "debit": {"provider_receivable": "amount"},
    "credit": {"merchant_pending": "amount - fee - tax", "deferred_fees": "fee + tax"},
}


async def execute_without_triggers(postgres, store, sql):
    """Runs SQL in a test's own store with its triggers off."""
    connection = await asyncpg.connect(postgres.admin_url, database=store.url.rpartition("/")[2])
    try:
        await connection.execute(f"SET session_replication_role = replica; {sql}")
    finally:
        await connection.close()


def _next(before, signal, **parts):
    intent = replace(before.intent, seq=before.intent.seq + 1)
    return replace(before, signals=(signal,), intent=intent, **parts)


def failed_refund(started):
    attempt, part = started.operations
    return _next(started, Signal.REFUND_FAILED, operations=(attempt, replace(part, state=State.FAILED)))


def dispute(before, amount, ending):
    """The record that opens it, and the one by which it is "won" or "lost"."""
    attempt = before.operations[0]
    part = Dispute(id_at("du_", before.at_ms * 1_000, 0), attempt.id, "d1", "needs_response", amount, "fraudulent")
    part = replace(part, provider=attempt.provider)
    opened = _next(before, Signal.DISPUTE_OPENED, operations=(attempt,), disputes=(part,))
    return [opened, _next(opened, Signal(f"dispute_{ending}"), disputes=(replace(part, status=ending),))]


def movement(kind, amount, merchant="", currency="usd", at_ms=None, **fields):
    at_ms = at_ms or Clock().now_ms()
    subject = RecordSubject(id_at("mv_", at_ms * 1_000, 0), 1, merchant)
    return MovementRecord(subject=subject, kind=kind, currency=currency, amount=amount, at_ms=at_ms, **fields)


def release(*paid, at_ms=None):
    facts = [facts_of(each)[0] for each in paid]
    net, covers = sum(f.amount - f.fee - f.tax for f in facts), tuple(f.source for f in facts)
    return movement("funds_released", net, facts[0].merchant, facts[0].currency, at_ms, covers=covers)


def payout(amount, *changes, merchant="acct_a", currency="usd", at_ms=None):
    at_ms = at_ms or Clock().now_ms()
    first = Payout(id_at("po_", at_ms * 1_000, 0), merchant, 1, amount, currency)
    return [
        PayoutRecord(change=change, subject=replace(first, seq=seq), at_ms=at_ms)
        for seq, change in enumerate(("created", *changes), 1)
    ]


def rules_with(changes, **rules):
    """The packaged rules, with some written anew as {"debit": {account: sum}, "credit": {…}}."""
    file = msgspec.toml.decode(default_rulebook().text)
    return parse_rulebook(msgspec.toml.encode({"changes": changes, "rules": file["rules"] | rules}).decode())


def history(steps, seed=1, merchants=("acct_a", "acct_b"), currencies=("usd", "jpy"), start_ms=None, step_ms=7):
    """Records in an order in which they could have happened. Each payout takes all that is available.

    Give them to the books' own log, which keeps that order.
    """
    chance, records = random.Random(seed), []
    times = itertools.count(start_ms or Clock().now_ms() - steps * step_ms, step_ms)
    held, available = {}, Counter()
    for at_ms in itertools.islice(times, steps):
        account = merchant, currency = chance.choice(merchants), chance.choice(currencies)
        amount = chance.randrange(100, 50_000)
        match chance.choice(("pay",) * 4 + ("refund", "dispute", "release", "release", "payout", "payout", "free")):
            case "release" if held.get(account):
                records.append(release(*held.pop(account), at_ms=at_ms))
                available[account] += records[-1].amount
            case "payout" if available[account] > 0:
                changes = chance.choice([("paid",), ("paid",), ("failed",), ("paid", "returned")])
                records += payout(available[account], *changes, merchant=merchant, currency=currency, at_ms=at_ms)
                available[account] *= changes[-1] != "paid"
            case "free":  # the fee takes it all
                records += payment(amount, merchant, at_ms, replace(TERMS, fixed=amount), currency)
            case step:
                records += payment(amount, merchant, at_ms, currency=currency)
                held.setdefault(account, []).append(records[-1])
                undone = chance.random() < 0.5
                if step == "refund":
                    records.append(refund(records[-1], amount // 2))
                    records += [failed_refund(records[-1])] * undone
                elif step == "dispute":
                    records += dispute(records[-1], amount // 2, "won" if undone else "lost")
                if step in ("refund", "dispute") and not undone:
                    available[account] -= amount // 2
    return records
