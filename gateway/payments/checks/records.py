"""A payment's invariants, as pure functions of its records. Each yields all of its findings.

They restate the rules and do not call them, so that a bug in a rule cannot hide itself.
"""

from collections.abc import Iterator, Sequence

from adapters.vocabulary import Step
from gateway.core.findings import Finding
from gateway.events.objects import OPEN_STATES, Intent, Operation, SessionStage, State, Status
from gateway.events.records import Payment, PaymentRecord, Signal, Source, payment_versions
from gateway.payments.lifecycle import TRANSITIONS

_DECIDING = (Step.AUTHORIZE, Step.CAPTURE, Step.VOID)  # the operations on which a status waits
_FIXED = ("kind", "amount", "currency", "provider", "attempt")
_REOPENINGS = frozenset({Signal.CAPTURE_REOPENED, Signal.REFUND_REOPENED})
_STARTABLE = (Status.REQUIRES_PAYMENT_METHOD, Status.REQUIRES_CONFIRMATION)
_UNDECIDED = (Status.PROCESSING, Status.REQUIRES_ACTION)
_SESSION_STATUSES = {  # that the intent may have at each stage
    SessionStage.OPEN: (*_STARTABLE, *_UNDECIDED),
    SessionStage.AWAITING: _UNDECIDED,
    SessionStage.COMPLETE: (Status.SUCCEEDED, Status.REQUIRES_CAPTURE, Status.PROCESSING, Status.CANCELED),
    SessionStage.EXPIRED: (Status.CANCELED,),
}
_SESSION_STEPS: dict[
    tuple[SessionStage, SessionStage], tuple[list[Signal], ...]
] = {  # with the signals that announce each
    (SessionStage.OPEN, SessionStage.AWAITING): ([Signal.SESSION_COMPLETED],),
    (SessionStage.OPEN, SessionStage.COMPLETE): ([Signal.SESSION_COMPLETED],),
    (SessionStage.OPEN, SessionStage.EXPIRED): ([Signal.SESSION_EXPIRED],),
    (SessionStage.AWAITING, SessionStage.COMPLETE): ([Signal.SESSION_SUCCEEDED], [Signal.SESSION_FAILED]),
    **{(stage, stage): ([],) for stage in SessionStage},
}
_ANNOUNCING = frozenset(signal for ways in _SESSION_STEPS.values() for way in ways for signal in way)


def latest(records: Sequence[PaymentRecord]) -> Payment:
    for payment in payment_versions(records):  # noqa: B007 - only the last is wanted, and the others must not pile up
        pass
    return payment


def check_payment(records: Sequence[PaymentRecord], payment: Payment) -> Iterator[Finding]:
    """`payment` is the version that `records` end with."""
    yield from transitions_are_legal(records)
    yield from one_live_attempt(records)
    yield from closed_stays_closed(records)
    yield from sums_agree(payment)
    yield from status_agrees(payment)
    yield from session_agrees(records)


def transitions_are_legal(records: Sequence[PaymentRecord]) -> Iterator[Finding]:
    status = Status.REQUIRES_PAYMENT_METHOD
    for record in records:
        if problem := _illegal_transition(status, record):
            yield Finding("lifecycle", record.intent.id, f"record {record.intent.seq}: {problem}")
        status = record.intent.status


def _illegal_transition(status: Status, record: PaymentRecord) -> str | None:
    if not record.signals:
        return "it has no signal"
    for place, signal in enumerate(record.signals):
        if (signal is Signal.CREATED) != (record.intent.seq == 1 and place == 0):
            return "created must be a payment's first signal, and no other"
        if (status, signal, record.source) not in TRANSITIONS:
            return f"{signal} from {record.source} is not allowed while {status}"
        status = TRANSITIONS[status, signal, record.source]
    return None if status is record.intent.status else f"its signals lead to {status}, not {record.intent.status}"


def one_live_attempt(records: Sequence[PaymentRecord]) -> Iterator[Finding]:
    seen: set[str] = set()
    live: set[str] = set()
    doubted: set[str] = set()
    for record in records:
        attempts = [each for each in record.operations if each.kind is Step.AUTHORIZE]
        live -= {each.id for each in attempts if each.state is State.FAILED}
        doubted |= {each.id for each in attempts if each.doubted or each.state is State.UNKNOWN}
        for attempt in attempts:
            if attempt.id not in seen:
                if live:
                    yield Finding(
                        "one_live_attempt", record.intent.id, f"{attempt.id} began while {min(live)} was live"
                    )
                if earlier := doubted - {attempt.id}:
                    detail = f"{attempt.id} began after {min(earlier)} had been unknown"
                    yield Finding("attempt_after_doubt", record.intent.id, detail)
            seen.add(attempt.id)
            if attempt.state is not State.FAILED:
                live.add(attempt.id)


def closed_stays_closed(records: Sequence[PaymentRecord]) -> Iterator[Finding]:
    known: dict[str, Operation] = {}
    for record in records:
        for now in record.operations:
            before, known[now.id] = known.get(now.id, now), now
            reversal = now.kind is Step.REFUND and now.state is State.FAILED
            reversal = reversal and Signal.REFUND_REVERSED in record.signals
            rejection = (before.state, now.state, now.resubmitting) == (State.SUCCEEDED, State.WAITING, True)
            rejection = rejection and not _REOPENINGS.isdisjoint(record.signals)
            if before.state not in OPEN_STATES and now.state is not before.state and not (reversal or rejection):
                detail = f"record {record.intent.seq}: {now.id} went from {before.state} to {now.state}"
                yield Finding("operation_reopened", record.intent.id, detail)
            if changed := [name for name in _FIXED if getattr(before, name) != getattr(now, name)]:
                detail = f"record {record.intent.seq}: {now.id} changed its {', '.join(changed)}"
                yield Finding("operation_altered", record.intent.id, detail)


def sums_agree(payment: Payment) -> Iterator[Finding]:
    intent = payment.intent
    attempts = [each for each in payment.operations if each.kind is Step.AUTHORIZE]
    later = [each for each in payment.operations if each.kind is not Step.AUTHORIZE]
    problems = [f"{each.id} belongs to no attempt" for each in later if all(a.id != each.attempt for a in attempts)]
    for attempt in attempts:
        own = [each for each in later if each.attempt == attempt.id]
        captures = [each for each in own if each.kind is Step.CAPTURE]
        if intent.capture_method != "manual":
            captures.append(attempt)
        # One that the card scheme rejected counts until it has failed, and may have been refunded before it did.
        approved = [each for each in captures if each.state is State.SUCCEEDED or each.resubmitting]
        captured = sum(each.amount for each in approved if each.state is not State.FAILED)
        refunded = sum(each.amount for each in own if each.kind is Step.REFUND and each.state is not State.FAILED)
        if attempt.captured != captured:
            problems.append(f"{attempt.id} says {attempt.captured} was captured, and its operations make {captured}")
        if attempt.refunded != refunded:
            problems.append(f"{attempt.id} says {attempt.refunded} was refunded, and its refunds make {refunded}")
        if not refunded <= sum(each.amount for each in approved) <= attempt.amount:
            problems.append(f"{attempt.id} is for {attempt.amount}, with {captured} captured and {refunded} refunded")
        if attempt.state is not State.FAILED and (attempt.amount, attempt.currency) != (intent.amount, intent.currency):
            problems.append(f"{attempt.id} is for {attempt.amount} {attempt.currency}, which the intent is not")
    received = sum(attempt.captured for attempt in attempts)
    if intent.amount_received != received:
        problems.append(f"amount_received is {intent.amount_received}, and its attempts captured {received}")
    return (Finding("sums", intent.id, problem) for problem in problems)


def status_agrees(payment: Payment) -> Iterator[Finding]:
    intent = payment.intent
    live = [each for each in payment.operations if each.kind is Step.AUTHORIZE and each.state is not State.FAILED]
    possible = _possible_statuses(payment, live)
    if intent.status not in possible:
        yield Finding("status", intent.id, f"it is {intent.status}, and its operations make it {' or '.join(possible)}")
    if live and all(each.id != intent.attempt for each in live):
        yield Finding("status", intent.id, f"{live[0].id} is live, and is not the intent's latest attempt")


def _possible_statuses(payment: Payment, live: list[Operation]) -> tuple[Status, ...]:
    awaited = [each for each in payment.operations if each.kind in _DECIDING and each.state in OPEN_STATES]
    if awaited == live and [each.state for each in live] == [State.WAITING]:
        return Status.PROCESSING, Status.REQUIRES_ACTION
    if awaited:
        return (Status.PROCESSING,)
    if not live:
        return Status.REQUIRES_PAYMENT_METHOD, Status.REQUIRES_CONFIRMATION, Status.CANCELED
    if live[0].captured or payment.intent.is_setup:
        return (Status.SUCCEEDED,)
    own = [each for each in payment.operations if each.attempt == live[0].id]
    if any(each.kind is Step.VOID and each.state is State.SUCCEEDED for each in own):
        return (Status.CANCELED,)
    return Status.REQUIRES_CAPTURE, Status.CANCELED  # a hold that cannot be voided is left to expire


def session_agrees(records: Sequence[PaymentRecord]) -> Iterator[Finding]:
    before = records[0].intent
    for record in records:
        if problem := _session_problem(before, record):
            yield Finding("checkout_session", record.intent.id, f"record {record.intent.seq}: {problem}")
        before = record.intent


def _session_problem(before: Intent, record: PaymentRecord) -> str | None:
    intent = record.intent
    was, now = before.session, intent.session
    if was is None or now is None:
        return None if was is now else "it has gained or lost its session"
    if (was.id, before.amount, before.currency) != (now.id, intent.amount, intent.currency):
        return "its session's id or total has changed"
    if intent.status not in _SESSION_STATUSES[now.stage]:
        return f"its session is {now.stage} while it is {intent.status}"
    if [each for each in record.signals if each in _ANNOUNCING] not in _SESSION_STEPS.get((was.stage, now.stage), ()):
        return f"its session went from {was.stage} to {now.stage}, which its signals do not say"
    is_over = was.stage is not SessionStage.OPEN or record.at_ms >= was.expires_ms
    if is_over and Signal.CONFIRMED in record.signals and record.source is not Source.RECOVERY:
        return "an attempt began when its session was over"
    return None
