"""Tells the api again of what a file has settled, where a shard has it open: it was restored, and lost the outcome.

The index keeps that outcome, so the line matches without a word to the api, and no later file will mention it.
"""

from collections.abc import Awaitable, Callable

from gateway.books.settlement.matcher import Matcher
from gateway.books.settlement.matching import line_name, sayable
from gateway.events.transitions import MAX_TRANSITIONS, Settled

EVERY_S = 2  # between looks at the clock
EVERY_MS = 300_000  # of business time. Only a restore makes work here, so this need not be quick

# A capture's line is filed under its charge. It outweighs a rejection that is told afterwards, since the merchant may
# have been paid from it. A refund's does not: that is paid for first, and its money comes back if it fails.
_SETTLED = """
SELECT its.id, line.id, line.provider, abs(gross), line.currency, line.provider_ref
FROM settlement_items its JOIN settlement_lines line ON item = CASE kind WHEN 'capture' THEN charge ELSE its.id END
WHERE its.id = ANY($1::text[])
  AND (its.state IN ('done', 'pending') OR (its.state = 'resubmitting' AND kind <> 'refund'))
  AND line.state = 'matched' AND type = CASE kind WHEN 'refund' THEN 'refund' ELSE 'payment' END
  AND NOT EXISTS (SELECT FROM settlement_lines WHERE item = its.id AND state = 'matched' AND type = 'refund_reversal')
"""


class Reminder:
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
            rows = await matcher.books.fetch(_SETTLED, ids[start : start + MAX_TRANSITIONS])
            words = [
                Settled(provider, operation, line_name(line), amount, currency, sayable(ref))
                for operation, line, provider, amount, currency, ref in rows
            ]
            if words:
                await matcher.tell_api(words)
