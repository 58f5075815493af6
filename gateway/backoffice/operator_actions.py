"""Approving any kind of proposal, and the single-operator actions that change a store other than the control store.

Such an action cannot commit together with its audit trail entry, so the entry is written first and none is ever
missing. `actor` is None in a sandbox that is used with no credential.
"""

from adapters.registry import connected_providers
from gateway.backoffice.books_actions import books_actions
from gateway.backoffice.recovery.lost_item_dismissal import dismissal_kind
from gateway.backoffice.recovery.procedure import reopening_kind
from gateway.books.approvals.executor import execution_result, open_executor, proposal_kind_of
from gateway.books.breaks import register
from gateway.books.payouts.screening import review_queue
from gateway.core.errors import Refusal, no_such
from gateway.core.settings import Settings
from gateway.events.books_records import Payout
from gateway.operators import audit_trail, proposals, roster
from gateway.operators.notary import Notary
from gateway.operators.operator import Operator, OperatorRole
from gateway.operators.proposals import ApprovalEffect, Proposal, ProposalKind
from gateway.payments.routing.registry import activation_kind
from gateway.storage.database import Database
from gateway.webhooks import endpoint_store, queries


def proposal_kinds(settings: Settings) -> list[ProposalKind]:
    """Every kind of proposal that this version can approve."""
    signer = Notary(settings)
    return [
        *roster.proposal_kinds(signer),
        reopening_kind(settings),
        dismissal_kind(settings),
        activation_kind(connected_providers(settings)),
        *(proposal_kind_of(action, signer) for action in books_actions(settings)),
    ]


async def approve(
    settings: Settings, control: Database, approver: Operator, proposal: Proposal
) -> tuple[Proposal, ApprovalEffect]:
    action = next((each for each in books_actions(settings) if each.name == proposal.kind), None)
    if action is None:
        return await proposals.approve(control, approver, proposal.id, proposal_kinds(settings))
    async with open_executor(settings) as executor:
        proposal, outcome = await executor.approve(approver, proposal.id, action)
    if not outcome.done:
        raise Refusal(None, f"{proposal.id} was approved, but is void and has changed nothing. {outcome.message}")
    return proposal, ApprovalEffect(outcome.message)


def concerns_money(proposal: Proposal) -> bool:
    """Whether its effect is in the books, and so its content is payment data."""
    return proposal.role == OperatorRole.FINANCE


async def describe_effect(books: Database, proposal: Proposal) -> str:
    outcome = await execution_result(books, proposal.id)
    return "waiting" if outcome is None else "done" if outcome.done else f"void: {outcome.message}"


async def finance_team(control: Database) -> list[str]:
    async with control.connection() as connection:
        members = await roster.list_members(connection)
    return [each.name for each in members if each.status == "active" and OperatorRole.FINANCE in each.roles]


async def assign_break(control: Database, books: Database, actor: Operator | None, break_id: str, owner: str) -> None:
    if owner not in (eligible := await finance_team(control)):
        those = ", ".join(eligible) or "none"
        raise Refusal(None, f"A break's owner is an active operator with the finance role. Those are: {those}.")
    (found := await register.find_break(books, break_id)).require_open()
    await _record_action(control, actor, OperatorRole.FINANCE, "break.assign", found.id, owner=owner)
    await register.assign_owner(books, found.number, owner)


async def assign_payout(control: Database, books: Database, actor: Operator | None, payout: str, owner: str) -> None:
    if owner not in (eligible := [review_queue.DEFAULT_OWNER, *await finance_team(control)]):
        raise Refusal(None, f"{owner!r} is not a finance operator. Give one of: {', '.join(eligible)}.")
    await review_queue.require_open_hold(books, payout)
    await _record_action(control, actor, OperatorRole.FINANCE, "payout.assign", payout, owner=owner)
    await review_queue.assign(books, payout, owner)


async def cancel_payout(
    control: Database, books: Database, actor: Operator | None, payout: str, reason: str, now_ms: int
) -> Payout:
    await review_queue.require_open_hold(books, payout)
    await _record_action(
        control, actor, OperatorRole.FINANCE, "payout.cancel", payout, reason=audit_trail.clean_reason(reason)
    )
    return await review_queue.cancel(books, payout, now_ms)


async def resend_webhook(
    control: Database, shard: Database, actor: Operator, event: str, endpoint: str, now_ms: int
) -> None:
    if not (found := await queries.stored_event(shard, event)):
        raise no_such("event", event)
    await _record_action(control, actor, OperatorRole.SUPPORT, "webhook.resend", event, endpoint=endpoint)
    async with shard.transaction() as connection:
        await endpoint_store.queue_resend(connection, found.merchant, event, found.type, endpoint, now_ms)


async def _record_action(
    control: Database, actor: Operator | None, role: OperatorRole, action: str, subject: str, **detail: str
) -> None:
    if actor is not None:
        actor.require(role)
    async with control.connection() as connection:
        await audit_trail.record(actor, connection, action, subject, detail)
