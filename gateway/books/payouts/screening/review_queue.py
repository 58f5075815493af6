"""The queue of held payouts. One operator can assign or cancel a held payout, and two can release it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from gateway.books.approvals.action import BooksAction
from gateway.books.approvals.signed_approvals import signed_content
from gateway.books.payouts import lifecycle, store
from gateway.books.payouts.screening.holds import HoldGrounds, HoldRelease, describe_grounds
from gateway.books.payouts.screening.parties import SanctionsMatch
from gateway.core.errors import Refusal, no_such
from gateway.core.logs import log
from gateway.core.money import format_money
from gateway.events.approvals import Approval
from gateway.events.books_records import Payout
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.restores.losses import open_losses

DEFAULT_OWNER = "finance"  # the whole team, until the hold is assigned
OVERDUE_MS = 24 * 3_600_000  # by then the merchant has missed a day's money

_HOLDS = """
SELECT json_build_object('payout', body, 'owner', owner, 'since_ms', since_ms, 'outcome', outcome,
                         'closed_ms', closed_ms,
                         'grounds', json_build_object('cause', cause, 'destination', destination, 'matches', matches))
FROM payout_holds JOIN payouts ON id = payout
"""
_OPEN_HOLDS_PAGE = f"""
{_HOLDS} WHERE number = ANY(ARRAY(
    SELECT number FROM payout_holds WHERE outcome IS NULL ORDER BY since_ms, number LIMIT $1 OFFSET $2))
ORDER BY since_ms, number
"""
_HOLDS_OF_PAYOUT = f"{_HOLDS} WHERE payout = $1 ORDER BY number"
_OPEN_HOLD_OF_PAYOUT = f"{_HOLDS} WHERE payout = $1 AND outcome IS NULL"
_PAST_MATCHES = """
SELECT DISTINCT merchant, matches::text FROM payout_holds JOIN payouts ON id = payout
WHERE cause = 'match' ORDER BY 1, 2
"""
_UNSENT = """
SELECT body FROM payouts WHERE status = 'pending' AND id = coalesce($1, id)
  AND NOT EXISTS (SELECT FROM instructions WHERE instructions.key = payouts.key) ORDER BY id
"""
_CLOSE_HOLDS = "UPDATE payout_holds SET outcome = $2, closed_ms = $3 WHERE payout = ANY($1::text[]) AND outcome IS NULL"
_INSERT_HOLDS = """
INSERT INTO payout_holds (payout, cause, destination, matches, owner, since_ms)
SELECT new.* FROM unnest($1::text[], $2::text[], $3::text[], $4::text[]::json[], $5::text[], $6::bigint[]) AS new (id)
JOIN payouts USING (id) WHERE status = 'pending'
"""


class PayoutHold(Struct, frozen=True):
    payout: Payout
    grounds: HoldGrounds
    owner: str
    since_ms: int
    outcome: str | None  # released, canceled, or lifted because its cause went away
    closed_ms: int | None


async def list_open_holds(
    books: Database | Connection, *, limit: int | None = None, offset: int = 0
) -> list[PayoutHold]:
    """Oldest first. With no sanctions list, there may be one for every merchant."""
    return await _holds(books, _OPEN_HOLDS_PAGE, limit, offset)


async def count_open_holds(books: Database) -> int:
    return int(await books.value("SELECT count(*) FROM payout_holds WHERE outcome IS NULL"))


async def holds_of_payout(books: Database | Connection, payout_id: str) -> list[PayoutHold]:
    return await _holds(books, _HOLDS_OF_PAYOUT, payout_id)


async def require_open_hold(books: Database | Connection, payout_id: str) -> PayoutHold:
    if found := await _holds(books, _OPEN_HOLD_OF_PAYOUT, payout_id):
        return found[0]
    if not (rows := await books.fetch("SELECT status FROM payouts WHERE id = $1", payout_id)):
        raise no_such("payout", payout_id)
    raise Refusal(None, f"{payout_id} is not held. It is {rows[0][0]}.")


async def assign(books: Database, payout_id: str, owner: str) -> PayoutHold:
    await books.fetch("UPDATE payout_holds SET owner = $2 WHERE payout = $1 AND outcome IS NULL", payout_id, owner)
    return await require_open_hold(books, payout_id)


async def cancel(books: Database, payout_id: str, now_ms: int) -> Payout:
    """Credits the merchant's balance, which is paid out in a later period if the payee passes screening then."""
    async with books.transaction() as connection:
        await store.lock_payouts(connection)
        await require_open_hold(connection, payout_id)
        if await open_losses(connection):
            raise Refusal(None, f"The books were restored, so {payout_id} may have left. Reopen them first.")
        if not (canceled := await _cancel(connection, payout_id, now_ms)):
            raise Refusal(None, f"{payout_id} has gone to the bank, so it cannot be canceled.")
    return canceled[0]


async def cancel_unsent(connection: Connection, now_ms: int) -> int:
    """Cancels every payout that is in no instruction file, held or not, and returns how many there were."""
    await store.lock_payouts(connection)
    return len(await _cancel(connection, None, now_ms))


async def build_release(books: Database, payout_id: str, *, lasting: bool = False) -> HoldRelease:
    hold = await require_open_hold(books, payout_id)
    if lasting and hold.grounds.cause != "match":
        raise Refusal(None, f"Only a match can be cleared for later payouts, and {payout_id} is not held for one.")
    return HoldRelease(payout_id, hold.payout.merchant, hold.payout.amount, hold.payout.currency, hold.grounds, lasting)


async def verified_releases(
    books: Database, keys: PublicKeys, merchants: Sequence[str]
) -> Mapping[str, list[HoldRelease]]:
    found: defaultdict[str, list[HoldRelease]] = defaultdict(list)
    sql = "SELECT approval FROM payout_releases WHERE merchant = ANY($1::text[])"
    for (stored,) in await books.fetch(sql, merchants):
        if signed := signed_content(stored, RELEASE, keys):
            found[signed[1].merchant].append(signed[1])
    return found


async def past_matches(books: Database) -> Mapping[str, list[SanctionsMatch]]:
    """By merchant, every sanctions match that has ever held one of its payouts."""
    found: defaultdict[str, list[SanctionsMatch]] = defaultdict(list)
    for merchant, matches in await books.fetch(_PAST_MATCHES):
        found[merchant] += msgspec.json.decode(matches, type=list[SanctionsMatch])
    return found


async def update_holds(books: Database, verdicts: Mapping[str, HoldGrounds | None], now_ms: int) -> None:
    """Opens and lifts holds to match `verdicts`, by payout. A hold whose grounds change keeps its owner and age."""
    async with books.transaction() as connection:
        await store.lock_payouts(connection)
        before = {each.payout.id: each for each in await list_open_holds(connection)}
        changed = {
            payout_id: grounds
            for payout_id, grounds in verdicts.items()
            if grounds != (before[payout_id].grounds if payout_id in before else None)
        }
        await lift_holds(connection, list(changed), now_ms)
        rows = [
            (
                *(payout_id, grounds.cause, grounds.destination, msgspec.json.encode(grounds.matches).decode()),
                *((was.owner, was.since_ms) if (was := before.get(payout_id)) else (DEFAULT_OWNER, now_ms)),
            )
            for payout_id, grounds in changed.items()
            if grounds is not None
        ]
        if rows:
            await connection.execute(_INSERT_HOLDS, *zip(*rows, strict=True))
    if rows:
        log.warning("payouts held for review", count=len(rows), first=rows[0][0], cause=rows[0][1])


async def lift_holds(connection: Connection, payout_ids: Sequence[str], now_ms: int) -> None:
    await connection.execute(_CLOSE_HOLDS, payout_ids, "lifted", now_ms)


async def _cancel(connection: Connection, payout_id: str | None, now_ms: int) -> list[Payout]:
    rows = await connection.fetch(_UNSENT, payout_id)
    transitions = [lifecycle.cancel(store.decode_payout(body), now_ms) for (body,) in rows]
    await store.save_transitions(connection, transitions)
    canceled = [each.state.payout for each in transitions]
    await connection.execute(_CLOSE_HOLDS, [each.id for each in canceled], "canceled", now_ms)
    return canceled


async def _holds(books: Database | Connection, sql: str, *arguments: object) -> list[PayoutHold]:
    rows = await books.fetch(sql, *arguments)
    return [msgspec.json.decode(body, type=PayoutHold) for (body,) in rows]


def _describe(release: HoldRelease) -> str:
    money, grounds = format_money(release.amount, release.currency), release.grounds
    return (
        f"Send {release.payout}, of {money}, to the account {grounds.destination} of {release.merchant}, "
        f"although {describe_grounds(grounds)}."
        + (" These matches will not hold later payouts to that account." if release.lasting else "")
    )


async def _check(connection: Connection, release: HoldRelease) -> None:
    await store.lock_payouts(connection)
    hold = await require_open_hold(connection, release.payout)
    if hold.grounds.cause == "account":
        raise Refusal(None, f"{release.payout} has no account to go to. Set the merchant's account again.")
    if hold.grounds != release.grounds:
        raise Refusal(None, f"{release.payout} is now held on other grounds. Review it, and propose again.")


async def _execute(connection: Connection, release: HoldRelease, approval: Approval, now_ms: int) -> str:
    sql = "INSERT INTO payout_releases VALUES ($1, $2, $3)"
    await connection.execute(sql, approval.proposal, release.merchant, approval)
    await connection.execute(_CLOSE_HOLDS, [release.payout], "released", now_ms)
    return f"{release.payout} is released, and leaves with the next payout run."


RELEASE = BooksAction("payout.release", HoldRelease, _describe, _check, _execute)
