"""After a load: do the client, the shards and the providers' journal tell the same story?"""

import time
from collections import Counter
from collections.abc import Mapping

import orjson

from loadtests.generator import REFUSED, SUCCEEDED
from loadtests.harness.stack import Stack, get

SETTLE_S = 60  # for outcomes that were answered as unknown to be closed

_OPEN = "SELECT count(*) + (SELECT count(*) FROM unanswered_calls) FROM intents WHERE inquire_at_ms IS NOT NULL"
_OPERATIONS = "SELECT kind, state <> 'failed', count(*), sum(amount) FROM operations GROUP BY 1, 2"


def mismatches(stack: Stack, told: Mapping[str, int], in_doubt: int = 0) -> list[str]:
    """`told` counts what the client was told had happened, as in `approved authorize` or `declined refund`.

    Each of the `in_doubt` requests, which got no clear answer, may or may not have made an operation.
    """
    shards = range(len(stack.settings.shards))
    give_up_at = time.monotonic() + SETTLE_S
    while (still_open := sum(stack.sql(shard, _OPEN)[0][0] for shard in shards)) and time.monotonic() < give_up_at:
        time.sleep(0.5)
    summary = orjson.loads(get(f"{stack.sandbox}/journal/summary"))
    journal, journal_amounts = _totals(
        [(row["operation"], row["approved"], row["count"], row["amount"]) for row in summary["data"]]
    )
    stored, stored_amounts = _totals([tuple(row) for shard in shards for row in stack.sql(shard, _OPERATIONS)])

    found = [f"{still_open} intents are still open"] if still_open else []
    if doubled := summary["double_charged_intents"]:
        found.append(f"{doubled} intents were charged twice")
    for name in sorted({*told, *journal, *stored}):
        if (journal[name], journal_amounts[name]) != (stored[name], stored_amounts[name]):
            found.append(
                f"{name}: the journal has {journal[name]} for {journal_amounts[name]}, "
                f"and the shards {stored[name]} for {stored_amounts[name]}"
            )
        if not 0 <= journal[name] - told.get(name, 0) <= in_doubt:
            found.append(f"{name}: the journal has {journal[name]}, and the client was told of {told.get(name, 0)}")
    return found


def payment_mismatches(stack: Stack, outcomes: Counter[str]) -> list[str]:
    """For the generator's outcomes. A 429 must have left nothing."""
    in_doubt = outcomes.total() - outcomes[SUCCEEDED] - outcomes[REFUSED]
    return mismatches(stack, {"approved authorize": outcomes[SUCCEEDED]}, in_doubt)


def verdict(found: list[str]) -> str:
    return "\n".join(f"MISMATCH: {each}" for each in found) or "The client, the journal and the shards agree."


def _totals(rows: list[tuple[str, bool, int, int]]) -> tuple[Counter[str], Counter[str]]:
    counts: Counter[str] = Counter()
    amounts: Counter[str] = Counter()
    for operation, approved, count, amount in rows:
        name = f"{'approved' if approved else 'declined'} {operation}"
        counts[name] += count
        amounts[name] += int(amount)
    return counts, amounts
