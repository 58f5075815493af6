"""The lifecycle: one table, through which every change to a payment passes.

A row says that a signal, from one of these sources, takes an intent from one status to another. What has no row
does not happen. Above all, no request leads out of `processing`: word from the provider
does, and time does only where no money can have been taken.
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
    # signal, from, to, who may say so
    (Signal.CREATED, (NEW,), SAME, _REQUEST),
    (Signal.DESCRIBED, _ANY, SAME, _REQUEST),
    (Signal.REVISED, (NEW, READY), SAME, _REQUEST),
    (Signal.METHOD_SET, (NEW, READY), READY, _REQUEST),
    (Signal.METHOD_CLEARED, (NEW, READY), NEW, _REQUEST),
    (Signal.CANCELED, (NEW, READY), CANCELED, _REQUEST),
    # Attempts
    (Signal.CONFIRMED, (READY,), PROCESSING, _REQUEST),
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
    # Disputes. Parked news is applied with whatever word brings the money, so it can have any provider's source.
    (Signal.PARKED, (PROCESSING, ACTION, HELD), SAME, _AFTERWARDS),
    (Signal.DISPUTE_OPENED, (SUCCEEDED,), SAME, _PROVIDER),
    (Signal.DISPUTE_DESCRIBED, (SUCCEEDED,), SAME, _REQUEST),
    (Signal.DISPUTE_ANSWER_STARTED, (SUCCEEDED,), SAME, _REQUEST),
    (Signal.DISPUTE_ANSWERED, (SUCCEEDED,), SAME, _PROVIDER),
    (Signal.DISPUTE_ANSWER_FAILED, (SUCCEEDED,), SAME, _PROVIDER),
    (Signal.DISPUTE_WON, (SUCCEEDED,), SAME, _PROVIDER),
    (Signal.DISPUTE_LOST, (SUCCEEDED,), SAME, _PROVIDER),
    # Word that changes nothing, and is kept
    (Signal.AGREED, _ANY, SAME, _PROVIDER),
    (Signal.IGNORED_TRANSITION, _ANY, SAME, (*_PROVIDER, Source.EXPIRY)),
)

TRANSITIONS: Mapping[tuple[Status, Signal, Source], Status] = {
    (start, signal, source): end or start
    for signal, starts, end, sources in _ROWS
    for start in starts
    for source in (*sources, Source.RECOVERY)  # which says again what one of them had said
}


class IllegalTransition(Exception):
    """A rule asked for a change that the table does not have, which is a bug in that rule."""


class IntentRefusal(Refusal):
    """A refusal that shows the caller the intent as it stands."""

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


def allows(payment: Payment, signal: Signal, source: Source) -> bool:
    return (payment.intent.status, signal, source) in TRANSITIONS


def require(payment: Payment, signal: Signal, verb: str) -> None:
    """Refuses a request for which the table has no row."""
    intent = payment.intent
    if (intent.status, signal, _BY_REQUEST) not in TRANSITIONS:
        advice = " Its outcome will be reported, so do not retry." if intent.status is PROCESSING else ""
        raise IntentRefusal(intent, f"You cannot {verb} {intent.id}, because its status is {intent.status}.{advice}")


def move(payment: Payment, signal: Signal, cause: Cause, *parts: Operation | Dispute, **changes: Any) -> Payment:
    """The payment after `signal`, with these new versions of its parts and these changes to the intent."""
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
    return replace(move(payment, Signal.IGNORED_TRANSITION, cause, **changes), note=note)
