"""The payment lifecycle: one transition table, through which every change to a payment passes.

A *payment* is an intent with its operations and disputes. An *operation* is one thing asked of a provider: an attempt
(an authorization), a capture, a void, a refund or an answer to a chargeback. The intent has one of seven statuses:

    NEW          requires_payment_method   no attempt is live; a decline comes back here
    READY        requires_confirmation     it has a payment method, and may be confirmed
    PROCESSING   processing                the outcome of an attempt, a capture or a void is not known yet
    ACTION       requires_action           the buyer must pass 3-D Secure, or approve in a UPI app
    HELD         requires_capture          authorized, and waiting for a capture or a void
    SUCCEEDED    succeeded                 captured; it reopens only if the card scheme rejects the capture
    CANCELED     canceled                  ended unpaid, for good

A *signal* is what happened, such as `confirmed`, `paid` or `voided`. A *source* is who says so: a request, the
provider (in a response, a callback, the answer to an inquiry, or a settlement file), or the expiry of a timer. A row
of the table lets one signal, from certain sources, take an intent from one status to another. What has no row cannot
happen. The source matters as much as the signal: a merchant may ask for a capture, but only the provider may say that
it was made. After a restore, the source `recovery` may repeat whatever another source could have said.

The functions in `rules/` choose the signal, and call `move` to apply it. A request with no row is refused by `require`.
A provider's result that contradicts the payment is recorded by `ignore`, and leaves the status alone. Any other
missing row is a bug, and raises IllegalTransition.

No request leads out of `processing`. A call that timed out looks the same whether it never arrived or charged the
card and lost its reply. If the merchant could cancel then, it might sell the goods again though they were paid for.
If it could confirm again, the buyer might pay twice. So only the provider ends the wait. A timer may end it too, but
only as `canceled`, and only where no money can have been taken, as with an authorization that was never captured.
Even when an unknown attempt proves to be unpaid, the rules cancel the intent, since the merchant was told not to retry.

The table alone cannot prevent a second charge, because two workers may both read READY and both find the row for
`confirmed`. The log supplies the other half:

1. A rule turns version n of a payment into version n + 1, and the log's primary key is the object and its version.
   So only one of the two workers can commit.
2. That commit comes before the call to the provider, and only the request that made it sends the call. After a crash
   the payment is still `processing`, and the resolver asks about the attempt. Nothing ever sends it again.
3. The other worker reads again and finds `processing`, where `confirmed` has no row. Its request is refused.

So the key puts all changes in one order, and the table allows another attempt in that order only once the last one is
known not to have charged the buyer. That protects one intent. A retried request that would create a second intent is
stopped by `idempotency.py`, and a second live intent for one order by a unique index.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.errors import Refusal
from gateway.events.objects import Dispute, Intent, Operation, Status
from gateway.events.records import Payment, Signal, Source, with_part

NEW = Status.REQUIRES_PAYMENT_METHOD
READY = Status.REQUIRES_CONFIRMATION
PROCESSING = Status.PROCESSING
ACTION = Status.REQUIRES_ACTION
HELD = Status.REQUIRES_CAPTURE
SUCCEEDED = Status.SUCCEEDED
CANCELED = Status.CANCELED
SAME = None

_ANY = tuple(Status)
_ONCE_PAID = (SUCCEEDED, PROCESSING, CANCELED)  # a refund runs its course, even if its capture is rejected meanwhile
_BY_REQUEST = Source.REQUEST
_REQUEST = (_BY_REQUEST,)
_RESPONSE = (Source.RESPONSE,)
_AFTERWARDS = (Source.CALLBACK, Source.RECONCILIATION)
_PROVIDER = (Source.RESPONSE, Source.INQUIRY, *_AFTERWARDS)

_ROWS: Iterable[tuple[Signal, tuple[Status, ...], Status | None, tuple[Source, ...]]] = (
    # signal, from these statuses, to this status, allowed sources
    (Signal.CREATED, (NEW,), SAME, _REQUEST),
    (Signal.DESCRIBED, _ANY, SAME, _REQUEST),
    (Signal.REVISED, (NEW, READY), SAME, _REQUEST),
    (Signal.METHOD_SET, (NEW, READY), READY, _REQUEST),
    (Signal.METHOD_CLEARED, (NEW, READY), NEW, _REQUEST),
    (Signal.CANCELED, (NEW, READY), CANCELED, _REQUEST),
    # Attempts
    (Signal.CONFIRMED, (READY,), PROCESSING, _REQUEST),
    (Signal.RECONFIRMED, (HELD, SUCCEEDED), SAME, _REQUEST),
    (Signal.PREPARED, (PROCESSING,), SAME, _RESPONSE),
    (Signal.FAILED_OVER, (PROCESSING,), SAME, _RESPONSE),
    (Signal.ACTION_REQUIRED, (PROCESSING,), ACTION, _PROVIDER),
    (Signal.AUTHORIZED, (PROCESSING, ACTION), HELD, _PROVIDER),
    (Signal.AUTHORIZED_DURING_VOID, (PROCESSING,), SAME, _PROVIDER),
    (Signal.PAID, (PROCESSING, ACTION), SUCCEEDED, _PROVIDER),
    (Signal.DECLINED, (PROCESSING, ACTION), NEW, _PROVIDER),
    (Signal.UNPAID, (PROCESSING, ACTION), CANCELED, _PROVIDER),
    (Signal.EXPIRED, (ACTION,), CANCELED, (Source.INQUIRY,)),
    (Signal.EXPIRED, (HELD, PROCESSING), CANCELED, (Source.EXPIRY,)),
    (Signal.UNKNOWN, (ACTION,), PROCESSING, (Source.INQUIRY, Source.EXPIRY)),
    # Any operation
    (Signal.ACCEPTED, _ONCE_PAID, SAME, _PROVIDER),
    (Signal.UNKNOWN, _ONCE_PAID, SAME, (Source.RESPONSE, Source.INQUIRY)),
    # Captures and voids
    (Signal.CAPTURE_STARTED, (HELD,), PROCESSING, _REQUEST),
    (Signal.CAPTURED, (PROCESSING,), SUCCEEDED, _PROVIDER),
    (Signal.CAPTURE_FAILED, (PROCESSING,), HELD, _PROVIDER),
    (Signal.CAPTURE_REOPENED, (SUCCEEDED,), PROCESSING, (Source.CALLBACK,)),
    (Signal.RECAPTURED, (PROCESSING,), SUCCEEDED, _PROVIDER),
    (Signal.CAPTURE_REVERSED, (PROCESSING,), CANCELED, _PROVIDER),
    (Signal.VOID_STARTED, (ACTION, HELD), PROCESSING, (Source.REQUEST, Source.EXPIRY)),
    (Signal.VOID_STARTED, (PROCESSING,), SAME, (Source.EXPIRY,)),
    (Signal.VOIDED, (PROCESSING,), CANCELED, _PROVIDER),
    (Signal.VOID_FAILED, (PROCESSING,), HELD, _PROVIDER),
    (Signal.VOIDED_FOR_REPLACEMENT, (PROCESSING,), NEW, _PROVIDER),
    (Signal.ATTEMPT_VOID_FAILED, (PROCESSING,), ACTION, _PROVIDER),
    (Signal.VOID_FAILED_UNDECIDED, (PROCESSING,), SAME, _PROVIDER),
    # Refunds
    (Signal.REFUND_STARTED, (SUCCEEDED,), SAME, _REQUEST),
    (Signal.REFUND_DESCRIBED, _ONCE_PAID, SAME, _REQUEST),
    (Signal.REFUNDED, _ONCE_PAID, SAME, _PROVIDER),
    (Signal.REFUND_FAILED, _ONCE_PAID, SAME, _PROVIDER),
    (Signal.REFUND_REVERSED, _ONCE_PAID, SAME, (Source.CALLBACK,)),
    (Signal.REFUND_REOPENED, _ONCE_PAID, SAME, (Source.CALLBACK,)),
    # Disputes (chargebacks). A parked update is applied along with the result that makes the payment succeed, so it can
    # have any of the provider's sources.
    (Signal.PARKED, (PROCESSING, ACTION, HELD), SAME, _AFTERWARDS),
    (Signal.DISPUTE_OPENED, (SUCCEEDED,), SAME, _PROVIDER),
    (Signal.DISPUTE_DESCRIBED, (SUCCEEDED,), SAME, _REQUEST),
    (Signal.DISPUTE_ANSWER_STARTED, (SUCCEEDED,), SAME, _REQUEST),
    (Signal.DISPUTE_ANSWERED, (SUCCEEDED,), SAME, _PROVIDER),
    (Signal.DISPUTE_ANSWER_FAILED, (SUCCEEDED,), SAME, _PROVIDER),
    (Signal.DISPUTE_WON, (SUCCEEDED,), SAME, _PROVIDER),
    (Signal.DISPUTE_LOST, (SUCCEEDED,), SAME, _PROVIDER),
    # Checkout Sessions. One expires only once its intent is canceled, and so can never be paid.
    (Signal.SESSION_CLOSED, (NEW, READY), CANCELED, (*_PROVIDER, Source.EXPIRY, Source.REQUEST)),
    (Signal.SESSION_EXPIRED, (CANCELED,), SAME, (*_PROVIDER, Source.EXPIRY, Source.REQUEST)),
    (Signal.SESSION_COMPLETED, (PROCESSING, HELD, SUCCEEDED), SAME, (*_PROVIDER, Source.EXPIRY)),
    (Signal.SESSION_SUCCEEDED, (HELD, SUCCEEDED), SAME, _PROVIDER),
    (Signal.SESSION_FAILED, (CANCELED,), SAME, (*_PROVIDER, Source.EXPIRY)),
    # Results that change nothing, and are still recorded
    (Signal.AGREED, _ANY, SAME, _PROVIDER),
    (Signal.IGNORED_TRANSITION, _ANY, SAME, (*_PROVIDER, Source.EXPIRY)),
)

TRANSITIONS: Mapping[tuple[Status, Signal, Source], Status] = {
    (start, signal, source): end or start
    for signal, starts, end, sources in _ROWS
    for start in starts
    for source in (*sources, Source.RECOVERY)  # recovery repeats what any source had said
}


class IllegalTransition(Exception):
    """A rule asked for a change that the table does not have, which is a bug in that rule."""


class IntentRefusal(Refusal):
    """A refusal whose error body includes the intent."""

    def __init__(self, intent: Intent, message: str, code: str | None = None) -> None:
        super().__init__(code or f"{intent.kind}_unexpected_state", message)
        self.intent = intent


class Cause(Struct, frozen=True, gc=False):
    """Who is changing a payment, and when. Rules take the time from here and from nowhere else."""

    source: Source
    at_us: int
    at_ms: int
    real_ms: int
    request: str | None = None
    idempotency_key: str | None = None
    evidence: str | None = None

    def record_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("source", "at_ms", "request", "idempotency_key", "evidence")}


def allows(payment: Payment, signal: Signal, source: Source) -> bool:
    return (payment.intent.status, signal, source) in TRANSITIONS


def require(payment: Payment, signal: Signal, verb: str) -> None:
    """Refuses a request for which the table has no row."""
    intent = payment.intent
    if (intent.status, signal, _BY_REQUEST) not in TRANSITIONS:
        advice = " Its outcome will be reported, so do not retry." if intent.status is PROCESSING else ""
        raise IntentRefusal(intent, f"You cannot {verb} {intent.id}, because its status is {intent.status}.{advice}")


def move(payment: Payment, signal: Signal, cause: Cause, *parts: Operation | Dispute, **changes: Any) -> Payment:
    """Applies one transition. `parts` are new versions of operations or disputes, and `changes` go to the intent."""
    intent, operations, disputes = payment.intent, payment.operations, payment.disputes
    status = TRANSITIONS.get((intent.status, signal, cause.source))
    if status is None:
        raise IllegalTransition(f"{signal} from {cause.source} while {intent.status}")
    for part in parts:
        if isinstance(part, Operation):
            operations = with_part(operations, part)
        else:
            disputes = with_part(disputes, part)
    if status is not intent.status:
        changes["status"] = status
    if changes:
        intent = replace(intent, **changes)
    return Payment(intent, operations, disputes, payment.signals + (signal,), payment.note)  # noqa: RUF005 - quicker


def ignore(payment: Payment, cause: Cause, note: str, **changes: Any) -> Payment:
    """Records a result that contradicts the payment, with a note of why, and leaves its status alone."""
    return replace(move(payment, Signal.IGNORED_TRANSITION, cause, **changes), note=note)
