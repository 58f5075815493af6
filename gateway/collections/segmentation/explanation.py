"""Explains why an account has its allocation, from stored records alone."""

import functools

from msgspec import Struct

from gateway.collections.segmentation import history, pulls, queues
from gateway.collections.segmentation.model import Record
from gateway.storage.database import Database


class Explanation(Struct, frozen=True, rename="camel"):
    account_id: str
    record: Record
    position: int | None
    pull: pulls.Pull | None
    decisions: list[history.Decision]
    updates: list[history.IngestionEntry]  # every one that came, whether or not it changed anything


async def explain(database: Database, account_id: str) -> Explanation:
    record = await history.record_of(database, account_id)
    return Explanation(
        account_id,
        record,
        await queues.position_of(database, record),
        await pulls.pull_of(database, account_id),
        [each async for each in history.read_all(functools.partial(history.decisions_of, database, account_id))],
        [each async for each in history.read_all(functools.partial(history.entries_of, database, account_id))],
    )


def render(explanation: Explanation) -> list[str]:
    allocation, pull = explanation.record.A, explanation.pull
    where = (
        f"number {explanation.position} in {allocation.queue}"
        if explanation.position
        else f"in {allocation.queue or 'no queue'}"
    )
    lines = [
        f"{explanation.account_id} is {allocation.segment}, {where}.",
        f"Its record: {_summary(explanation.record)}.",
    ]
    if pull is not None:
        end = f"The host has been in breach of its contract since {pull.breached_at}." if pull.breached_at else ""
        lines.append(f"Pull {pull.reconciliation_request_id} is open. Failed attempts: {pull.attempts}. {end}".strip())
    events, was = [], "Uninitialised"
    for decision in explanation.decisions:
        cause = "rule activation" if decision.entry is None else f"update {decision.entry}, {decision.classification}"
        row = f", row {decision.matched_row}" if decision.matched_row else ""
        basis = f"schema {decision.schema_version or 'unknown'}, rules {decision.rule_version}{row}"
        text = [
            f"{cause}: {was} -> {decision.allocation.segment} ({basis})",
            _summary(decision.record),
            decision.reason,
        ]
        events.append((decision.decided_at, decision.entry or 0, [line for line in text if line]))
        was = decision.allocation.segment
    deciding = {decision.entry for decision in explanation.decisions}
    events += [
        (
            each.received_at,
            each.entry,
            [f"update {each.entry}, {each.classification}: hostSeq {each.host_seq}, no change"],
        )
        for each in explanation.updates
        if each.entry not in deciding
    ]
    lines.append("")
    for at, _, (first, *rest) in sorted(events):
        lines += [f"{at}  {first}", *(f"{' ' * len(at)}    {line}" for line in rest)]
    return lines


def _summary(r: Record) -> str:
    hold = f" at hostSeq {r.hold_seq}" if r.ing == "Held" else ""
    if r.S is None:
        return f"{r.ing}{hold}; no snapshot has been applied"
    figures = f"{r.S.status}, pursuableMinor {r.S.pursuable_minor}, monthsInArrears {r.S.months_in_arrears}"
    return f"{r.ing}{hold}; {figures}, from hostSeq {r.last} ({r.last_src})"
