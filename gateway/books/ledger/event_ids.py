"""The forms of the ledger's event ids. They are stored, so none may ever change.

An event id names a money fact, and not the record that reported it. It is the primary key of `transactions`, so no
fact is posted twice. Two outcomes that exclude each other, such as a dispute won and lost, share one id.

    pi_1:captured                pi_1:capture_reversed
    pi_1:re_2:created            pi_1:re_2:failed
    pi_1:dispute_1099_1:opened   pi_1:dispute_1099_1:ended     by the dispute's amount and ordinal
    po_3:instructed              po_3:ended   po_3:returned
    prop_4:1                     a correction, by its proposal
    line_5:2                     a movement, by its record's subject and `seq`

Each is the subject's id and then a suffix. A statement joins them in the same way: `event_id = intent || '{CAPTURED}'`.
"""

CAPTURED = ":captured"
CAPTURE_REVERSED = ":capture_reversed"
PAYOUT_INSTRUCTED = ":instructed"
PAYOUT_ENDED = ":ended"  # paid, failed or canceled
PAYOUT_RETURNED = ":returned"
CORRECTION = ":1"

# Templates, for Python's `%` and for PostgreSQL's `format` alike. These take the intent's id and the refund's.
REFUND_CREATED = "%s:%s:created"
REFUND_FAILED = "%s:%s:failed"
# These take the intent's id, the amount and the ordinal. A dispute's own id would not do, because a restored shard
# gives a lost dispute a new one when the provider reports it again.
DISPUTE_OPENED = "%s:dispute_%s_%s:opened"
DISPUTE_ENDED = "%s:dispute_%s_%s:ended"  # won or lost


def for_movement(subject: str, seq: int) -> str:
    return f"{subject}:{seq}"


def split_subject(event_id: str) -> tuple[str, str]:
    """Returns the subject's id, and what follows its colon."""
    subject, _, rest = event_id.partition(":")
    return subject, rest


def dispute_ordinal(event_id: str) -> int:
    return int(event_id.split(":")[1].rpartition("_")[2])


def subject_bounds(subject: str) -> tuple[str, str]:
    """Two texts between which all of a subject's event ids sort, and no others do."""
    return f"{subject}:", f"{subject};"
