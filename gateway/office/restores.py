"""Recovering a store that has gone back, and reopening it, which takes two finance operators."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial

from msgspec import Struct

from gateway.core.clock import iso
from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.office.lost_items import LostItem
from gateway.operators import proposals
from gateway.operators.notary import Notary
from gateway.operators.operator import Operator, Role
from gateway.operators.proposals import Effect, Kind, Proposal
from gateway.storage.database import Database
from gateway.storage.restores.losses import Loss, open_losses, reopen_store
from gateway.storage.restores.survey import survey
from gateway.storage.schema import Connection
from gateway.storage.stores import database_named


class Reopening(Struct, frozen=True):
    store: str
    losses: list[Loss]  # their ids are random, so an approval is no good for another restore


class Steps(Struct, frozen=True):
    """What one kind of store needs between being closed and being reopened."""

    # Brings back what other stores remember, and gives what was lost, by merchant. It is safe to repeat and to kill.
    recover: Callable[[Settings, Database], AsyncIterator[LostItem]] | None = None
    # Raises a Refusal that says what is still to be done. It is asked at the proposal, and again at the approval.
    require_ready: Callable[[Settings, Database], Awaitable[None]] | None = None


async def _reopened_otherwise(_settings: Settings, _books: Database) -> None:
    raise Refusal(None, "The books are reopened with `tillgate books resume`, once the bank has been checked.")


STEPS: Mapping[str, Steps] = {
    "shard": Steps(),
    "books": Steps(require_ready=_reopened_otherwise),
    "control": Steps(),
    "vault": Steps(),
    "collections": Steps(),
}


def steps_for(store: Database) -> Steps:
    return STEPS[store.name.partition(" ")[0]]


async def recover(settings: Settings, name: str) -> AsyncIterator[LostItem]:
    await survey(settings)
    async with database_named(settings, name, bulk=True) as store:
        if (step := steps_for(store).recover) is None:
            raise Refusal(None, f"No other store can tell what {store.name} has lost. See the restore guide.")
        async for item in step(settings, store):
            yield item


def reopening_kind(settings: Settings) -> Kind:
    return Kind("store.reopening", Role.FINANCE, partial(_carry_out, settings), Notary(settings), _describe)


def describe_loss(loss: Loss) -> str:
    kept = f"It has everything up to {iso(loss.kept_ms)}" if loss.kept_ms else "How much it has is not known"
    return f"Closed at {iso(loss.noticed_ms)}, because {loss.cause}. {kept}, and was in use until {iso(loss.seen_ms)}."


async def propose_reopening(
    settings: Settings, control: Database, proposer: Operator, name: str, reason: str
) -> tuple[Proposal, str]:
    await survey(settings)
    async with database_named(settings, name) as store:
        reopening = Reopening(store.name, await open_losses(store))
        await _check(settings, store, reopening)
    async with control.transaction() as connection:
        proposal = await proposals.propose(connection, proposer, reopening_kind(settings), reopening, reason)
    return proposal, _describe(proposal)


def _describe(proposal: Proposal) -> str:
    reopening = proposal.read(Reopening)
    lines = [
        f"Reopen {reopening.store}, and do without whatever it still lacks.",
        *map(describe_loss, reopening.losses),
    ]
    return "\n".join(lines)


async def _check(settings: Settings, store: Database, reopening: Reopening) -> None:
    if not (losses := await open_losses(store)):
        raise Refusal(None, f"{store.name} is not closed.")
    if losses != reopening.losses:
        raise Refusal(None, f"More has been found missing from {store.name} since this was proposed. Propose it again.")
    if require_ready := steps_for(store).require_ready:
        await require_ready(settings, store)


async def _carry_out(settings: Settings, _control: Connection, proposal: Proposal) -> Effect:
    """The store keeps the signed approval, so its evidence is there even if the control store's commit then fails."""
    reopening = proposal.read(Reopening)
    async with database_named(settings, reopening.store) as store:
        await _check(settings, store, reopening)
        await reopen_store(store, [each.id for each in reopening.losses], proposal.approval)
    return Effect(f"{reopening.store} is open. The roles take it up within a few seconds.")
