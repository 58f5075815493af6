"""Somebody who can write to the books' database, but cannot sign, can post no correction and clear no break unseen."""

import asyncpg
import msgspec
import pytest
from msgspec.structs import replace

from gateway.books.approvals.executor import proposal_kind_of
from gateway.books.corrections.actions import current_sweep_limit
from gateway.books.corrections.dismissal import build_dismissal, dismissal_action
from gateway.books.corrections.proposals import break_resolution
from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.rules.corrections import OPENING_BALANCE, RESOLUTION, TOP_UP
from gateway.books.replay.full_replay import replay
from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.events.books_records import CorrectionRecord, RecordSubject
from gateway.operators import proposals
from gateway.operators.notary import Notary
from gateway.operators.signatures import approval_statement
from tests.support.approvals import ONE, TWO, approvals_section
from tests.support.books import until

LOG = "INSERT INTO log (object_id, seq, record) VALUES ($1, $2, $3)"
DONE = "INSERT INTO approvals VALUES ($1, $2, $3, true, '', $4)"


async def signed(office, kind, currency):
    """A real approval that has not reached the books."""
    proposal = await office.propose_cash(kind, currency, 700)
    kinds = [proposal_kind_of(office.actions[kind], Notary(office.settings))]
    return (await proposals.approve(office.control, TWO, proposal.id, kinds))[0].approval


def record_of(approval, **changes):
    return replace(
        CorrectionRecord(subject=RecordSubject(approval.proposal), approval=approval, at_ms=approval.approved_ms),
        **changes,
    )


def resigned(approval, signer):
    return replace(approval, signature=signer.sign(approval_statement(approval)))


async def test_a_forged_record_is_parked_with_its_cause_and_posts_nothing(office, tmp_path):
    real = await signed(office, TOP_UP, "usd")
    await office.executor.execute_pending(office.actions.values())
    stranger = Notary(Settings("sandbox", approvals=approvals_section(tmp_path)))
    selfish = resigned(replace(real, proposal="prop_self", approver="one"), Notary(office.settings))
    forgeries = {
        "prop_bare": (record_of(replace(real, proposal="prop_bare", signature="")), "not signed"),
        "prop_new": (record_of(replace(real, proposal="prop_new")), "not what was signed"),
        "more": (record_of(replace(real, content=real.content.replace("700", "900"))), "not what was signed"),
        "prop_key": (record_of(resigned(replace(real, proposal="prop_key"), stranger)), "not in the public_keys"),
        "prop_self": (record_of(selfish), "its own proposer"),
        "late": (record_of(real, at_ms=real.expires_ms), "expired"),
        "renamed": (record_of(real, subject=RecordSubject("prop_other")), "another proposal's"),
        "next": (record_of(real, subject=RecordSubject(real.proposal, 2)), "another proposal's"),
        "misfiled": (record_of(real), "names another object"),
        "movement": (office.movement("correction", "usd", 700), "not a kind of movement"),
    }
    for seq, (name, (record, _)) in enumerate(forgeries.items(), 2):
        if name.startswith("prop_"):
            await office.books.fetch(DONE, name, TOP_UP, record.approval, record.at_ms)
        await office.books.fetch(LOG, "elsewhere" if name == "misfiled" else record.subject.id, seq, record)
    await office.books.fetch(LOG, real.proposal, 99, record_of(real))  # the very record again
    assert await office.balances("usd") == {"client_bank": 700, "equity": -700}
    for parked, (_, why) in zip(await parked_records.list_waiting(office.books), forgeries.values(), strict=True):
        assert why in parked.cause
    assert await office.audit() >= {("approval_signature", name) for name in forgeries if name.startswith("prop_")}


async def test_a_well_signed_approval_that_is_void_cannot_be_put_in_the_log_by_hand(office):
    _, void = [await signed(office, OPENING_BALANCE, "eur") for _ in range(2)]
    await office.executor.execute_pending(office.actions.values())
    with pytest.raises(asyncpg.UniqueViolationError):
        await office.books.fetch(DONE, void.proposal, void.kind, void, void.approved_ms)
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await office.books.fetch("UPDATE approvals SET done = true")
    await office.books.fetch(LOG, void.proposal, 1, record_of(void))
    assert (await office.balances("eur"))["client_bank"] == 700
    assert "is void" in (await parked_records.list_waiting(office.books, void.proposal))[0].cause


async def test_two_operators_dismiss_what_can_never_be_posted_and_nothing_else(office):
    forged, sound = (office.movement(kind, "nok", 5, "both", seq) for seq, kind in ((1, "gift"), (2, "bank_charged")))
    await office.ledger.append_to_books_log(forged, sound)
    await office.balances("nok")
    *positions, behind = [each.position for each in await parked_records.list_waiting(office.books)]
    action, before = dismissal_action(office.settings), await office.audit()
    with pytest.raises(Refusal, match="while a record is parked"):
        await current_sweep_limit(office.settings, "nok")
    with pytest.raises(Refusal, match="is sound"):
        await office.executor.propose(ONE, action, await build_dismissal(office.books, [behind]), "a test")
    proposal = await office.executor.propose(ONE, action, await build_dismissal(office.books, positions), "a test")
    alone = "UPDATE parked SET dismissed_by = $1 WHERE position = $2"
    with pytest.raises(asyncpg.CheckViolationError):
        await office.books.fetch(alone, proposal.id, positions[-1])
    await office.ledger.stop_posters()
    assert '"gift"' in (await office.executor.approve(TWO, proposal.id, action))[1].message
    with pytest.raises(asyncpg.CheckViolationError):
        await office.books.fetch(alone, proposal.id, behind)
    await office.ledger.start_poster()
    await until(lambda: office.balances("nok"))
    assert (
        await parked_records.list_waiting(office.books),
        (await current_sweep_limit(office.settings, "nok")).accrued,
    ) == ([], -5)
    assert await office.audit() == before
    assert (await replay(office.books, office.ledger.logs)).differences == 0


async def test_a_forged_verdict_is_never_executed(office):
    proposal = await office.propose_cash(TOP_UP, "gbp", 700)
    await office.control.fetch(
        "INSERT INTO verdicts (proposal, proposer, operator, approved) VALUES ($1, 'one', 'two', true)", proposal.id
    )
    await office.control.fetch("INSERT INTO awaiting_effect VALUES ($1)", proposal.id)
    assert await office.executor.execute_pending(office.actions.values()) == 1
    assert await office.balances("gbp") == {}


async def test_clearing_a_break_in_sql_is_refused_or_reported_by_audit(office):
    kept, other = [await office.open_break(name, "chf", 300) for name in ("kept", "other")]
    await office.approve(proposal := await office.propose(RESOLUTION, break_resolution(other, rest_to=("equity", ""))))
    for change in (
        f"resolved_by = '{proposal.id}' WHERE id = 'kept'",
        "resolved_by = 'prop_x' WHERE id = 'kept'",
        "resolved_by = NULL WHERE id = 'other'",
    ):
        with pytest.raises(asyncpg.CheckViolationError):
            await office.books.fetch(f"UPDATE breaks SET {change}")
    for statement in ("UPDATE breaks SET amount = 0", "UPDATE breaks SET opened_ms = 0", "DELETE FROM breaks"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await office.books.fetch(statement)
    assert ("break_account", "chf") not in await office.audit()
    await office.books.fetch("UPDATE breaks SET withdrawn_ms = 1 WHERE number = $1", kept.number)
    assert ("break_account", "chf") in await office.audit()


async def test_audit_reports_a_correction_that_the_owner_rewrote_in_both_the_log_and_the_ledger(office):
    real = await signed(office, TOP_UP, "sek")
    await office.executor.execute_pending(office.actions.values())
    await office.balances("sek")
    edited = record_of(replace(real, content=real.content.replace("700", "900")))
    owner = await asyncpg.connect(office.settings.books.owner_url)
    await owner.execute("DROP FUNCTION refuse_change CASCADE")
    await owner.execute("UPDATE entries SET amount = amount / 7 * 9 WHERE currency = 'sek'")
    assert ("correction_unapproved", real.proposal) in await office.audit()
    await owner.execute("UPDATE transactions SET amount = 900, at_ms = $1 WHERE currency = 'sek'", edited.at_ms)
    await owner.execute(
        "UPDATE log SET record = $2 WHERE object_id = $1", real.proposal, msgspec.json.encode(edited).decode()
    )
    await owner.close()
    assert {rule for rule, subject in await office.audit() if subject == real.proposal} == {"correction_unapproved"}
