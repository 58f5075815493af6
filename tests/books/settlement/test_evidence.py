"""What the api is sent about a line that was matched before the card scheme's rejection arrived."""

import pytest

from gateway.books.settlement.lock import lock_settlement
from gateway.books.settlement.reconciliation import evidence, operation_index
from gateway.core.clock import DAY_MS
from tests.payments.test_late_outcome_rules import Scenario
from tests.support.settlement import counts, line, load


@pytest.mark.parametrize(
    ("days", "later_lines", "is_reported"),
    [(6, (), False), (8, (), True), (8, ("refund_reversal",), False), (8, ("refund_reversal", "refund"), True)],
)
async def test_a_rejected_refund_is_reported_as_settled_unless_a_reversal_returns_its_money(
    ledger, matcher, monkeypatch, days, later_lines, is_reported
):
    story, reported = Scenario(provider="card_a", now_ms=ledger.clock.now_ms() - days * DAY_MS), []
    story.refund()
    story.adyen_says("REFUND")
    refund = story.last.id
    await ledger.append(*story.records)
    assert counts(await load(matcher, [line("refund", -1099, ours=refund)])) == (1, 0, 0)
    story.adyen_says("REFUND_FAILED", 2)
    await ledger.append(story.records[-1])
    for kind in later_lines:
        await load(matcher, [line(kind, -1099 if kind == "refund" else 1099, ours=refund, batch=kind)])
    async with lock_settlement(ledger.books) as connection:
        await operation_index.catch_up(connection, matcher.logs, 0)

    async def send_evidence(transitions):
        reported.extend(each.reference for each in transitions)

    async def open_operations():
        return [refund]

    monkeypatch.setattr(evidence, "REPORT_EVERY_MS", 0)
    await evidence.SettledOperationReporter(matcher.books, matcher.clock, send_evidence, open_operations).step()
    assert reported == [refund] * is_reported
