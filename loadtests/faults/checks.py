"""The requirements, and the queries over the evidence that break them. None uses the product's code."""

from collections.abc import Iterable

from loadtests.faults.evidence import Evidence

ONCE = "no double charge"
PAID_ONCE = "no double payout"
FOUND = "every restore found"
KEPT = "no acknowledged payment lost"
CLOSED = "nothing left processing"
DELIVERED = "every event delivered"
BOOKED = "a ledger equal to the journal"
REPLAYED = "a byte-identical replay"
ANSWERED = "every request rightly answered"
AUDITED = "settled, proved and audited"
REQUIREMENTS = (ONCE, PAID_ONCE, FOUND, KEPT, CLOSED, DELIVERED, BOOKED, REPLAYED, ANSWERED, AUDITED)

# The money that each intent and each refund has moved, by the providers' account.
_MOVED = """(
    SELECT intent AS id, sum(captured) AS amount FROM journal WHERE captured GROUP BY 1
    UNION ALL SELECT reference, amount FROM journal WHERE operation = 'refund' AND approved)"""
_SUCCEEDED = "(SELECT id, amount FROM listed WHERE status = 'succeeded')"
# A restore excuses only what its recovery named: an intent that it lost, or the events of one that it touched.
_LOST = "(SELECT id FROM named WHERE outcome = 'lost')"
_NAMED = "(SELECT intent FROM named)"

# Each order has an amount of its own. So the journal alone shows one that was paid twice, through whatever intents.
RULES = {
    ONCE: {
        "an order has two live charges": """
            SELECT group_concat(intent) FROM journal WHERE live GROUP BY amount HAVING count(*) > 1""",
        "an operation reached a provider twice": "SELECT reference FROM journal GROUP BY 1 HAVING count(*) > 1",
        "more was refunded than captured": """
            SELECT intent FROM journal GROUP BY 1
            HAVING sum(iif(operation = 'refund' AND approved, amount, 0)) > sum(captured)""",
        "money moved that the client never heard of": f"""
            SELECT id FROM {_MOVED} WHERE id NOT IN (SELECT id FROM told) AND id NOT IN (
                SELECT iif(operation = 'refund', reference, intent) FROM journal
                WHERE reference IN (SELECT id FROM named) AND intent IN (SELECT intent FROM refused))""",
        "a buyer who was told of a decline was charged": """
            SELECT id FROM told JOIN journal ON reference = id WHERE status = 'failed' AND live""",
    },
    PAID_ONCE: {
        "the bank was told twice to make a transfer": "SELECT key FROM transfers GROUP BY 1 HAVING count(*) > 1",
        "the bank made a transfer that the books lack": """
            SELECT * FROM transfers EXCEPT SELECT key, currency, amount FROM payouts""",
        "a payout never reached the bank": "SELECT id FROM payouts WHERE key NOT IN (SELECT key FROM transfers)",
    },
    FOUND: {
        "an operation was begun while its store was closed": """
            SELECT reference, closed.store FROM begun JOIN closed ON at_ms BETWEEN since_ms AND until_ms
            JOIN journal USING (reference)
            WHERE closed.store IN (begun.store, 'control')
               OR closed.store = 'vault' AND operation = 'authorize' AND provider GLOB 'card_*'""",
    },
    KEPT: {
        "an intent or an answer is lost that no recovery named": f"""
            SELECT DISTINCT * FROM refused
            WHERE intent NOT IN {_NAMED} OR code = 'resource_missing' AND intent NOT IN {_LOST}""",
        "the client was shown something that is gone": f"""
            SELECT DISTINCT id FROM told
            WHERE id NOT GLOB 'ch_*' AND id NOT IN (SELECT id FROM listed) AND id NOT IN {_LOST}""",
        "an end that the client was told has changed": """
            SELECT DISTINCT id FROM told JOIN listed USING (id) WHERE told.status IN ('succeeded', 'canceled')
            AND (told.status, told.amount) <> (listed.status, listed.amount)
            AND NOT EXISTS (SELECT 1 FROM journal WHERE rejected AND NOT approved AND reference = id)
            AND NOT EXISTS (SELECT 1 FROM journal WHERE rejected AND NOT approved AND intent = id
                            AND operation <> 'refund')""",
        "a hold that the client was told of never existed": """
            SELECT DISTINCT id FROM told WHERE status = 'requires_capture'
            AND NOT EXISTS (SELECT 1 FROM journal WHERE intent = id AND operation = 'authorize' AND approved)""",
        "the gateway shows money that no provider moved": f"SELECT * FROM {_SUCCEEDED} EXCEPT SELECT * FROM {_MOVED}",
        "a provider moved money that the gateway does not show": f"""
            SELECT * FROM {_MOVED} EXCEPT SELECT * FROM {_SUCCEEDED}""",
    },
    CLOSED: {
        "an intent or a refund is still open": """
            SELECT id, status FROM listed
            WHERE status IN ('processing', 'pending', 'requires_action', 'requires_capture')""",
    },
    DELIVERED: {
        "a stored event never came": "SELECT id FROM stored_events WHERE id NOT IN (SELECT id FROM received)",
        # A record that was in the copy before its events were is announced again, above the next floor.
        "an event came that is not stored": f"""
            SELECT DISTINCT id, object FROM received AS event
            WHERE id NOT IN (SELECT id FROM stored_events) AND intent NOT IN {_NAMED} AND NOT EXISTS (
                SELECT 1 FROM received WHERE object = event.object AND status IS event.status
                AND seq > (SELECT min(seq) FROM seq_floors WHERE seq >= event.seq))""",
        # After a restore they count on from a floor. One that was lost before it came leaves a gap, and then either
        # the recovery has named its payment, or the event after the gap was lost too.
        "an object's events are not numbered 1, 2, 3": f"""
            SELECT object, seq FROM received AS event GROUP BY 1, 2
            HAVING count(DISTINCT id) > 1
                OR seq <> 1 AND seq - 1 NOT IN (SELECT seq FROM seq_floors) AND intent NOT IN {_NAMED}
                   AND id IN (SELECT id FROM stored_events)
                   AND NOT EXISTS (SELECT 1 FROM received WHERE object = event.object AND seq = event.seq - 1)""",
        "an object's last event does not show its final state": """
            SELECT id, status FROM listed
            WHERE status IS NOT (SELECT status FROM received WHERE object = listed.id ORDER BY seq DESC LIMIT 1)""",
        # A stage whose news was overtaken by the next one's is not a dispute of its own.
        "the providers' disputes are not those announced": """
            SELECT * FROM (SELECT count(*) AS theirs, sum(stage) AS stages FROM journal WHERE dispute IS NOT NULL),
                          (SELECT count(DISTINCT object) AS ours FROM received WHERE object GLOB 'du_*')
            WHERE ours NOT BETWEEN theirs AND coalesce(stages, 0)""",
    },
    BOOKED: {
        "a payment is not posted just as it was captured": """
            SELECT intent FROM (SELECT intent, captured AS amount, 1 AS side FROM journal WHERE captured
                                UNION ALL SELECT intent, amount, -1 FROM posted)
            GROUP BY intent, amount HAVING sum(side) <> 0""",
    },
}


def check_requirements(evidence: Evidence, requirements: Iterable[str] = RULES) -> None:
    for requirement in requirements:
        for rule, sql in RULES[requirement].items():
            for row in evidence.db.execute(sql):
                evidence.find(requirement, rule, " ".join(map(str, row)))
