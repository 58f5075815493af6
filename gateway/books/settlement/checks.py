"""Settlement's invariants, for `audit`. Each is one statement, so an import that is running cannot trip it."""

from collections.abc import AsyncIterator, Mapping

from gateway.books.ledger import event_ids
from gateway.books.ledger.input import books_log
from gateway.core.findings import Finding
from gateway.storage.database import Database

_LINE_NAME = "'line_' || lpad(line.id::text, 12, '0')"

_LINE_POSTING = f"""
WITH posted AS (
    SELECT object_id AS name,
           sum(CASE WHEN kind IN ('payment_settled', 'line_unexplained') THEN amount ELSE -amount END
               - coalesce(cost, 0)) AS cleared,
           sum(CASE kind WHEN 'line_unexplained' THEN amount ELSE 0 END) AS broken,
           sum(CASE kind WHEN 'refund_settled' THEN -fee ELSE fee END) AS earned
    FROM (SELECT * FROM log WHERE position NOT IN (
        SELECT position FROM parked WHERE parked.log = '{books_log.NAME}' AND dismissed_by IS NOT NULL)) log,
         json_to_record(record) AS fields (kind text, amount bigint, cost bigint, fee bigint)
    WHERE starts_with(object_id, 'line_') GROUP BY 1
), due AS (
    SELECT {_LINE_NAME} AS name,
           CASE WHEN state IN ('waiting', 'removed') OR (state = 'matched' AND type IN ('payout', 'carry')) THEN 0
                ELSE gross - cost END AS cleared,
           CASE WHEN state IN ('unmatched', 'disputed') THEN gross - cost ELSE 0 END AS broken,
           CASE state WHEN 'matched' THEN (SELECT fee FROM settlement_items WHERE id = item) * sign(gross)::int
           END AS earned
    FROM settlement_lines line
)
SELECT name, format('it should put %s in clearing, the break account and revenue, and its records put %s', owed, put)
FROM due FULL JOIN posted USING (name), LATERAL (
    SELECT ARRAY[coalesce(due.cleared, 0), coalesce(due.broken, 0), coalesce(due.earned, 0)]::numeric[] AS owed,
           ARRAY[coalesce(posted.cleared, 0), coalesce(posted.broken, 0), coalesce(posted.earned, 0)] AS put
) AS sums
WHERE owed <> put
"""
_LINE_MATCH = f"""
SELECT {_LINE_NAME}, format('it is matched to %s, whose provider, amount or state is another',
                            coalesce(item, 'nothing'))
FROM settlement_lines line LEFT JOIN settlement_items its ON its.id = item
     LEFT JOIN transactions captured ON type = 'payment' AND event_id = intent || '{event_ids.CAPTURED}'
WHERE line.state = 'matched' AND type NOT IN ('fee', 'payout', 'carry')
  AND ((its.provider, its.currency, its.amount) IS DISTINCT FROM (line.provider, line.currency, abs(gross))
       OR its.state IN ('pending', 'held') OR (type = 'payment' AND its.state NOT IN ('done', 'resubmitting'))
       OR (captured.source, captured.amount, captured.fee) <> (its.id, its.amount, its.fee))
"""
# The index may have read a record that a restore then lost before it was posted. While the poster is behind the index,
# only items an hour older than its checkpoint are checked. A dispute opened again may be posted under its other id.
_LINE_UNBOOKED = f"""
SELECT {_LINE_NAME}, format('it settles %s, of which the ledger has no posting', item)
FROM settlement_lines line JOIN settlement_items its ON its.id = item
WHERE line.state = 'matched' AND intent NOT IN (SELECT subject FROM parked WHERE waits)
  AND NOT EXISTS (SELECT FROM transactions t WHERE subject = intent
                  AND (source = item OR event_id = format('{event_ids.DISPUTE_OPENED}', intent, its.amount, ordinal)))
  AND its.at_ms + 3600000 < ALL (
      SELECT coalesce(posted.at_ms, 0) FROM settlement_positions indexed LEFT JOIN log_positions posted USING (log)
      WHERE indexed.position > coalesce(posted.position, 0))
"""
_LINE_BREAK = f"""
SELECT name, CASE WHEN net IS NULL THEN 'it has a break, and is neither unmatched nor disputed'
                  ELSE format('it should have a break of %s', net) END
FROM (SELECT {_LINE_NAME} AS name, gross - cost AS net FROM settlement_lines line
      WHERE state IN ('unmatched', 'disputed')) AS broken
FULL JOIN (SELECT id AS name, amount FROM breaks WHERE withdrawn_ms IS NULL AND id ~ '^line_[0-9]+$') AS b USING (name)
WHERE net IS DISTINCT FROM amount
"""
_BATCH_TOTAL = """
SELECT provider || ' ' || name,
       format('its %s lines come to %s and its deposits to %s, but it has %s and %s', currency,
              coalesce(net, 0), coalesce(seen, 0), coalesce(owed, 0), coalesce(deposited, 0))
FROM (SELECT batch, currency, sum(gross - cost) AS net FROM settlement_lines
      WHERE state <> 'removed' AND type <> 'payout' GROUP BY 1, 2) AS lines
FULL JOIN (SELECT *, (SELECT sum(amount) FROM deposits WHERE expected = e.id) AS seen FROM expected_deposits e) AS e
     USING (batch, currency)
JOIN settlement_batches b ON b.id = batch
WHERE importing IS NULL AND (coalesce(net, 0) <> coalesce(owed, 0) OR seen IS DISTINCT FROM deposited)
"""
_RELEASE = f"""
SELECT object_id, format('it releases %s, and is not the sum of that merchant''s settled charges, each once and past '
                         'its hold', released.amount)
FROM (SELECT * FROM log WHERE position NOT IN (
          SELECT position FROM parked WHERE parked.log = '{books_log.NAME}' AND dismissed_by IS NOT NULL)) log
     CROSS JOIN json_to_record(record) AS released (kind text, amount bigint, at_ms bigint, covers text[], subject json)
     LEFT JOIN unnest(released.covers) AS covered (id) ON true
     LEFT JOIN settlement_items its USING (id)
     LEFT JOIN transactions captured ON event_id = intent || '{event_ids.CAPTURED}' AND source = its.id
     LEFT JOIN released_charges once ON once.charge = covered.id
WHERE starts_with(object_id, 'rel_') AND released.kind = 'funds_released'
GROUP BY object_id, released.amount
HAVING released.amount IS DISTINCT FROM sum(captured.amount - captured.fee - captured.tax) OR NOT bool_and(coalesce(
    once.release = object_id AND captured.merchant = released.subject->>'merchant'
    AND captured.at_ms + captured.hold_days * 86400000::bigint <= released.at_ms
    AND (EXISTS (SELECT FROM settlement_lines WHERE item = its.id AND state = 'matched')
         OR EXISTS (SELECT FROM settlement_lines WHERE item = its.id AND state = 'removed')), false))
"""
# The checks above select records by the prefix of their subject, so one with another prefix would escape them.
_STRAY_MOVEMENT = """
SELECT subject, format('it posted %s, and is no record that settlement writes', kind) FROM transactions
WHERE CASE WHEN kind = 'funds_released' THEN NOT starts_with(subject, 'rel_')
           WHEN kind IN ('payment_settled', 'refund_settled', 'dispute_settled', 'provider_charged')
           THEN NOT starts_with(subject, 'line_') END
"""
_FILE_MISSING = """
SELECT id, format('its file, with the hash %s, is not kept', sha256) FROM settlement_runs run
WHERE NOT EXISTS (SELECT FROM settlement_files WHERE sha256 = run.sha256)
"""

_RULES: Mapping[str, str] = {
    "line_posting": _LINE_POSTING,
    "line_match": _LINE_MATCH,
    "line_unbooked": _LINE_UNBOOKED,
    "line_break": _LINE_BREAK,
    "batch_total": _BATCH_TOTAL,
    "release": _RELEASE,
    "stray_movement": _STRAY_MOVEMENT,
    "file_missing": _FILE_MISSING,
}


async def check_settlement(books: Database) -> AsyncIterator[Finding]:
    for rule, sql in _RULES.items():
        for subject, detail in await books.fetch(sql):
            yield Finding(rule, subject, detail)
