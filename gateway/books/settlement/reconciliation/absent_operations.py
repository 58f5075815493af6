"""Closes what is pending by its absence: the files cover all the time in which it could have been paid, and lack it."""

from gateway.books.settlement.reconciliation.matcher import Matcher
from gateway.core.clock import iso
from gateway.core.ids import created_ms
from gateway.events.settlement_evidence import MAX_TRANSITIONS, AbsenceEvidence
from gateway.storage.connection import Connection

_COVERED = """
SELECT lower(span), upper(span)
FROM unnest((SELECT range_agg(covers) FROM settlement_batches WHERE provider = $1)) AS span
WHERE NOT EXISTS (SELECT FROM settlement_batches WHERE provider = $1 AND importing IS NOT NULL)
"""
# Not absent: what a line was judged against (a restored shard can have a settled item pending again), what any line
# that is still in question has a reference of, and what an unmatched line of the same amount could be under a name we
# never learned.
_UNMENTIONED = """
WITH odd AS MATERIALIZED (
    SELECT * FROM settlement_lines line WHERE state IN ('waiting', 'unmatched', 'disputed') AND provider = $1
      AND type <> 'refund_reversal'
      AND (state <> 'unmatched' OR (SELECT state FROM breaks WHERE withdrawn_ms IS NULL
                                    AND id = 'line_' || lpad(line.id::text, 12, '0')) = 'open')
), pending AS (
    SELECT * FROM settlement_items WHERE state = 'pending' AND provider = $1 AND asked_through_ms < $2
      AND NOT EXISTS (SELECT FROM settlement_lines WHERE state = 'matched'
                      AND item = CASE kind WHEN 'capture' THEN charge ELSE settlement_items.id END)
), named AS (
    SELECT name FROM pending, unnest(ARRAY[id, provider_ref, charge]) AS name WHERE name <> ''
    INTERSECT SELECT unnest(ARRAY[item, reference, provider_ref, payment_ref]) FROM odd
)
SELECT id FROM pending
WHERE id NOT IN (TABLE named) AND provider_ref NOT IN (TABLE named)
  AND (kind <> 'capture' OR charge NOT IN (TABLE named))
  AND (currency, amount) NOT IN (
      SELECT currency, abs(gross) FROM odd
      WHERE state = 'unmatched' AND reference = '' AND type IN ('payment', 'refund', 'unknown'))
"""
_ASKED = "UPDATE settlement_items SET asked_through_ms = $2 WHERE id = ANY($1::text[])"


async def report_absences(matcher: Matcher, connection: Connection, provider: str) -> None:
    """Tells the api of pending operations that the files cover and do not mention."""
    spans = await connection.fetch(_COVERED, provider)
    pending = await connection.fetch(_UNMENTIONED, provider, spans[-1][1]) if spans else []
    finality_ms = matcher.providers[provider].capabilities.finality_s * 1_000
    for from_ms, through_ms in spans:
        ids = [name for (name,) in pending if from_ms <= created_ms(name) <= through_ms - finality_ms]
        evidence = f"the files from {iso(from_ms)} to {iso(through_ms)}"
        for start in range(0, len(ids), MAX_TRANSITIONS):
            some = ids[start : start + MAX_TRANSITIONS]
            verdicts = await matcher.send_evidence(
                [AbsenceEvidence(provider, name, evidence, through_ms // 1_000) for name in some]
            )
            told = [name for name, verdict in zip(some, verdicts, strict=True) if verdict != "try_again"]
            await connection.execute(_ASKED, told, through_ms)
