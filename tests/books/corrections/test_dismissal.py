"""A shard's record can be dismissed only where it contradicts one that the shard lost."""

import asyncpg
import pytest
from msgspec.structs import replace

from gateway.books.corrections.actions import current_sweep_limit
from gateway.books.corrections.dismissal import build_dismissal, dismissal_action
from gateway.books.ledger.input.checkpoints import rewind_checkpoints
from gateway.books.ledger.poster import parked_records
from gateway.core.errors import Refusal
from tests.support.approvals import ONE, TWO
from tests.support.books import payment, refund
from tests.support.ledger_records import dispute

SHARD = "shard 0"


async def test_a_dispute_result_that_contradicts_a_lost_one_is_parked_until_two_operators_dismiss_it(office):
    ledger, action, (sent, paid) = office.ledger, dismissal_action(office.settings), payment()
    await ledger.append(sent, paid)
    await ledger.balances()
    await ledger.append(*dispute(paid, 300, "won"))
    before = await ledger.balances()
    await ledger.restore(2)
    await rewind_checkpoints(ledger.books, ledger.logs)
    opened, ended = dispute(replace(paid, at_ms=paid.at_ms + 1), 300, "lost")
    ended = replace(ended, intent=replace(ended.intent, receipt_email="buyer@example.com"))
    await ledger.append(opened, ended, refund(ended, 70))
    await ledger.start_poster()
    assert await ledger.balances(unposted=2) == before
    rival, behind = (each.position for each in await parked_records.list_waiting(office.books))

    with pytest.raises(Refusal, match=f"Nothing is parked at books, position {rival}"):
        await build_dismissal(office.books, [rival])
    with pytest.raises(Refusal, match="contradicts nothing that a restore lost"):
        await office.executor.propose(ONE, action, await build_dismissal(office.books, [behind], SHARD), "a test")
    proposal = await office.executor.propose(ONE, action, await build_dismissal(office.books, [rival], SHARD), "a test")
    await ledger.stop_posters()
    shown = (await office.executor.approve(TWO, proposal.id, action))[1].message
    assert f"{SHARD}, position {rival}" in shown and "dispute_lost" in shown and "buyer@" not in shown
    with pytest.raises(asyncpg.CheckViolationError):
        await office.books.fetch("UPDATE parked SET dismissed_by = $1 WHERE position = $2", proposal.id, behind)

    await ledger.start_poster()
    after = await ledger.balances()
    moved = {name: after.get(name, 0) - before.get(name, 0) for name in before | after}
    refunded = {"merchant_receivable:acct_a": 70, "provider_receivable:card_a": -70}
    assert {name: by for name, by in moved.items() if by} == refunded
    await current_sweep_limit(office.settings, "usd")  # refused while anything is parked
    assert {rule for rule, _ in await office.audit()} == {"transaction_without_record"}

    await ledger.restore(3)  # again, and another record of the payment takes the dismissed one's position
    await rewind_checkpoints(ledger.books, ledger.logs)
    await ledger.append(replace(ended, at_ms=ended.at_ms + 1))
    await ledger.start_poster()
    assert await ledger.balances(unposted=1) == after
    assert [each.position for each in await parked_records.list_waiting(office.books)] == [rival]
