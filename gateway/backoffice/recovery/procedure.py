"""The procedure for a restored store: list it as closed, recover it, and have two finance operators reopen it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial

from msgspec import Struct

from gateway.backoffice.recovery import cards, shard
from gateway.backoffice.recovery.books import recover_books
from gateway.backoffice.recovery.collections import recover_collections
from gateway.backoffice.recovery.control import recover_control
from gateway.backoffice.recovery.report_line import ReportLine
from gateway.core.clock import iso
from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import Settings
from gateway.operators import audit_trail, proposals
from gateway.operators.notary import Notary
from gateway.operators.operator import Operator, OperatorRole
from gateway.operators.proposals import ApprovalEffect, Proposal, ProposalKind
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.losses import Reopening, StoreLoss, open_losses, reopen_store
from gateway.storage.stores import database_named

VAULT = "vault"  # which is reached through the CDE


class RecoverySteps(Struct, frozen=True):
    """What one kind of store needs between being closed and being reopened."""

    # Rebuilds what other stores remember, and yields the report, by merchant. It is safe to repeat and to kill.
    recover: Callable[[Settings, Database], AsyncIterator[ReportLine]] | None = None
    # Raises a Refusal that says what is still to be done. It runs at the proposal, and again at the approval.
    require_ready: Callable[[Settings, Database], Awaitable[None]] | None = None
    # Repeats the removals that the restore undid, and returns notes for both operators. Every proposal runs it.
    prepare: Callable[[Settings, str, Sequence[StoreLoss]], Awaitable[list[str]]] | None = None


async def _refuse_reopening_books(_settings: Settings, _books: Database) -> None:
    raise Refusal(None, "The books are reopened with `tillgate books resume`, once the bank has been checked.")


STEPS: Mapping[str, RecoverySteps] = {
    "books": RecoverySteps(recover_books, require_ready=_refuse_reopening_books),
    "shard": RecoverySteps(shard.recover, shard.require_recovered, shard.reapply_removals),
    "control": RecoverySteps(prepare=recover_control),
    VAULT: RecoverySteps(prepare=cards.recover_vault),
    "collections": RecoverySteps(prepare=recover_collections),
}


def store_named(settings: Settings, name: str) -> str:
    return VAULT if name.strip().lower() == VAULT else database_named(settings, name).name


def steps_for(store: str) -> RecoverySteps:
    return STEPS[store.partition(" ")[0]]


async def closed_stores(settings: Settings) -> tuple[dict[str, list[StoreLoss]], list[str]]:
    """The closed stores with their losses, and the unreachable ones. With [vault] set, this needs no CDE."""
    found = await detect_restores(settings, without=())
    closed, unreachable = {}, found.unreachable
    for name in sorted(found.closed):
        async with database_named(settings, name) as store:
            closed[name] = await open_losses(store)
    if settings.link and not settings.vault:
        try:
            if losses := await cards.vault_losses(settings):
                closed[VAULT] = losses
        except Unavailable:
            unreachable.add(VAULT)
    return closed, sorted(unreachable)


async def recover(settings: Settings, name: str) -> AsyncIterator[ReportLine]:
    await detect_restores(settings)
    async with database_named(settings, name, bulk=True) as store:
        if (step := steps_for(store.name).recover) is None:
            raise Refusal(None, f"No other store can tell what {store.name} has lost. See the restore guide.")
        async for item in step(settings, store):
            yield item


def reopening_kind(settings: Settings) -> ProposalKind:
    return ProposalKind(
        audit_trail.REOPENING, OperatorRole.FINANCE, partial(_execute, settings), Notary(settings), _describe
    )


def describe_loss(loss: StoreLoss) -> str:
    kept = f"It has everything up to {iso(loss.kept_ms)}" if loss.kept_ms else "How much it has is not known"
    return f"Closed at {iso(loss.noticed_ms)}, because {loss.cause}. {kept}, and was in use until {iso(loss.seen_ms)}."


async def prepare_reopening(settings: Settings, store: str) -> Reopening:
    await detect_restores(settings)
    losses, prepare = await _losses_if_ready(settings, store), steps_for(store).prepare
    return Reopening(store, losses, await prepare(settings, store, losses) if prepare else [])


async def propose_reopening(
    settings: Settings, control: Database, proposer: Operator, name: str, reason: str
) -> tuple[Proposal, str]:
    proposer.require(OperatorRole.FINANCE)
    reopening = await prepare_reopening(settings, store_named(settings, name))
    async with control.transaction() as connection:
        proposal = await proposals.propose(connection, proposer, reopening_kind(settings), reopening, reason)
    return proposal, _describe(proposal)


def _describe(proposal: Proposal) -> str:
    reopening = proposal.read(Reopening)
    lines = [
        f"Reopen {reopening.store}, and do without whatever it still lacks.",
        *map(describe_loss, reopening.losses),
        *reopening.notes,
    ]
    return "\n".join(lines)


async def _losses_if_ready(settings: Settings, name: str) -> list[StoreLoss]:
    if name == VAULT:
        losses = await cards.vault_losses(settings)
    else:
        async with database_named(settings, name) as store:
            if (losses := await open_losses(store)) and (require_ready := steps_for(name).require_ready):
                await require_ready(settings, store)
    if not losses:
        raise Refusal(None, f"{name} is not closed.")
    return losses


async def _execute(settings: Settings, _control: Connection, proposal: Proposal) -> ApprovalEffect:
    """The reopened store holds the signed approval, so it survives if the control store's commit fails."""
    reopening = proposal.read(Reopening)
    name, losses = reopening.store, reopening.losses
    if await _losses_if_ready(settings, name) != losses:
        raise Refusal(None, f"More has been found missing from {name} since this was proposed. Propose it again.")
    if name == VAULT:
        await cards.reopen_vault(settings, losses, proposal.approval)
    else:
        async with database_named(settings, name) as store:
            await reopen_store(store, [each.id for each in losses], proposal.approval)
    return ApprovalEffect(f"{name} is open. The roles take it up within a few seconds.")
