"""Tells the api again of what a file has settled, where a shard has it open: after a restore, or a late rejection.

The index keeps that outcome, so the line matches without a word to the api, and no later file will mention it.
"""

from collections.abc import Awaitable, Callable

from gateway.books.settlement.reconciliation.matcher import Matcher
from gateway.books.settlement.reconciliation.rules import line_name, reportable_ref
from gateway.core.clock import DAY_MS
from gateway.events.settlement_evidence import MAX_TRANSITIONS, SettledEvidence

EVERY_S = 2  # between looks at the clock
EVERY_MS = 300_000  # of business time. There is seldom work here, so this need not be quick
# For a file to bring back a rejected refund's money. It is less than any provider's time to resubmit.
REVERSAL_WAIT_MS = 7 * DAY_MS

# A capture's line is filed under its charge. It outweighs a rejection that is told afterwards, since the merchant may
# have been paid from it. A refund is paid for first, so its line does so only if the money has stayed away.
_SETTLED = """
SELECT its.id, line.id, line.provider, abs(gross), line.currency, line.provider_ref
FROM settlement_items its JOIN settlement_lines line ON item = CASE kind WHEN 'capture' THEN charge ELSE its.id END
WHERE its.id = ANY($1::text[])
  AND (its.state IN ('done', 'pending') OR (its.state = 'resubmitting' AND (kind <> 'refund' OR (
      its.at_ms <= $2
      AND (SELECT coalesce(sum(gross), 0) FROM settlement_lines WHERE item = its.id AND state = 'disputed') <= 0))))
  AND line.state = 'matched' AND type = CASE kind WHEN 'refund' THEN 'refund' ELSE 'payment' END
  AND NOT EXISTS (SELECT FROM settlement_lines WHERE item = its.id AND state = 'matched' AND type = 'refund_reversal')
"""


class SettledOperationReporter:
    def __init__(self, matcher: Matcher, open_operations: Callable[[], Awaitable[list[str]]]) -> None:
        self._matcher = matcher
        self._open_operations = open_operations
        self._due_ms = matcher.clock.now_ms() + EVERY_MS

    async def step(self) -> None:
        """Writes nothing to the books, so it needs no lock."""
        matcher = self._matcher
        if (now_ms := matcher.clock.now_ms()) < self._due_ms:
            return
        self._due_ms = now_ms + EVERY_MS  # even if it fails, since the question costs the buyers' shards something
        ids = await self._open_operations()
        for start in range(0, len(ids), MAX_TRANSITIONS):
            rows = await matcher.books.fetch(_SETTLED, ids[start : start + MAX_TRANSITIONS], now_ms - REVERSAL_WAIT_MS)
            words = [
                SettledEvidence(provider, operation, line_name(line), amount, currency, reportable_ref(ref))
                for operation, line, provider, amount, currency, ref in rows
            ]
            if words:
                await matcher.send_evidence(words)
