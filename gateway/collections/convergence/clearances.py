"""Clearances: a person's decision that a failed attempt really is unpaid, so that its account may be chased.

A failed attempt is in *doubt* when a later signal, or a settlement break, suggests that it was paid after all.
"""

from collections.abc import Awaitable, Callable, Mapping, Set

from gateway.collections.convergence import queries
from gateway.collections.convergence.knowledge import Attempt, Clearance, State, know
from gateway.collections.convergence.permission import DenialReason, doubts_of
from gateway.collections.convergence.queries import GatewayEvidence
from gateway.collections.convergence.store import ConvergenceStore
from gateway.core.errors import Refusal, no_such
from gateway.storage.database import Database

TRAIL_ACTION = "collections.clear"


class DoubtsUnnamed(Refusal):
    def __init__(self, doubts: tuple[str, ...]) -> None:
        message = f"If the attempt is unpaid in spite of each of these doubts, name them all: {'; '.join(doubts)}."
        super().__init__("DoubtsUnnamed", message, status=409)
        self.doubts = doubts


async def read_attempt(database: Database, attempt_id: str) -> Attempt:
    if not (found := await queries.attempts_by_id(database, [attempt_id])):
        raise no_such("attempt", attempt_id)
    return found[attempt_id].attempt


async def clear(
    store: ConvergenceStore,
    attempt_id: str,
    named: Set[str],
    by: str,
    reason: str,
    read_evidence: Callable[[list[str]], Awaitable[GatewayEvidence]],
    record_audit_entry: Callable[[Mapping[str, object]], Awaitable[None]],
) -> bool:
    """False if every doubt was cleared already. The audit trail's entry is written before the clearance."""
    place = (await read_attempt(store.database, attempt_id)).place
    evidence = await read_evidence([place.account] if place else [])
    if not evidence.caught_up:
        message = "Tillgate's log or books could not be read, so a doubt may be unseen. Try again later."
        raise Refusal(DenialReason.NOT_CAUGHT_UP, message, status=409)
    attempt = await read_attempt(store.database, attempt_id)
    known = know(attempt, now_ms := queries.present_ms([attempt], store.clock.now_ms()))
    doubts = doubts_of(attempt, known, evidence.breaks, now_ms)
    if known.state is not State.FAILED or not (doubts or attempt.clearances):
        message = f"Only a Failed attempt that is contradicted can be cleared. {attempt_id} is no such one."
        raise Refusal("NothingToClear", message, status=409)
    if not named >= set(doubts):  # one may have come since the person looked, or before a retry
        raise DoubtsUnnamed(doubts)
    if doubts:
        await record_audit_entry({"doubts": doubts})
        await store.clear(attempt_id, Clearance(now_ms, doubts, by, reason))
    return bool(doubts)
