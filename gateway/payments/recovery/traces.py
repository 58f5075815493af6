"""A trace is what one store holds about one operation or dispute. This builds and merges traces, with no I/O."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from adapters.vocabulary import Notice, Outcome, Reason, Step
from gateway.events.objects import InstalmentRef
from gateway.payments.idempotency_records import IdempotencyRecord
from gateway.payments.store.tables import KeyRow

TraceKind = Literal["authorize", "capture", "void", "refund", "dispute", "cancellation"]
# Later ones outrank earlier ones. `reversed` had succeeded first. A dispute that is won or lost has ended so.
Ending = Literal["succeeded", "failed", "reversed", "won", "lost"]

_RANKS: dict[Ending | None, int] = {None: 0, "succeeded": 1, "failed": 2, "reversed": 3, "won": 1, "lost": 1}
_KINDS: dict[Step, TraceKind] = {
    Step.AUTHORIZE: "authorize",
    Step.CAPTURE: "capture",
    Step.VOID: "void",
    Step.REFUND: "refund",
}


class Trace(Struct, frozen=True, omit_defaults=True):
    """A field is None if this store does not know it."""

    id: str
    kind: TraceKind
    intent: str
    merchant: str
    provider: str
    currency: str
    amount: int | None = None
    ending: Ending | None = None
    ended_ms: int | None = None
    reason: Reason | None = None  # of a failure
    provider_ref: str | None = None
    request: str | None = None
    key: KeyRow | None = None
    digest: bytes | None = None  # of its key, where nothing else is known of that
    fee: int | None = None  # that an attempt earned, or a refund gave back
    tax: int | None = None
    ordinal: int | None = None  # of a dispute
    # An attempt's:
    prepared: str | None = None
    is_manual: bool | None = None
    captured: int | None = None
    hold_days: int | None = None
    order_reference: str | None = None
    collections: InstalmentRef | None = None


def kind_of(step: Step) -> TraceKind | None:
    """None for an answer to a dispute, which moves no money. The dispute's own trace has its result."""
    return _KINDS.get(step)


def traces_of_key_record(key: KeyRow, key_record: IdempotencyRecord) -> Iterator[Trace]:
    """Each trace has the outcome that the merchant saw. If left open, a contrary callback could end it."""
    if not key_record.object_id.startswith("pi_"):
        return
    owner = key_record.object_id, key_record.merchant
    for each in key_record.operations:
        if kind := kind_of(each.kind):
            trace = Trace(
                each.id, kind, *owner, each.provider, key_record.currency, each.amount, prepared=each.prepared
            )
            if each.failure:
                trace = replace(trace, ending="failed", reason=each.failure)
            elif kind == "void":
                trace = replace(trace, ending="succeeded" if key_record.is_canceled else None)
            elif each.approved_ref:
                trace = replace(trace, ending="succeeded", provider_ref=each.approved_ref)
            if each.is_own:
                trace = replace(trace, request=key_record.request, key=key)
            if kind == "authorize":
                terms = {"order_reference": key_record.order_reference, "collections": key_record.collections}
                trace = replace(trace, is_manual=key_record.is_manual, **terms)
            yield trace
    if key_record.is_canceled:
        yield Trace(key_record.object_id, "cancellation", *owner, "", key_record.currency, ended_ms=key_record.at_ms)


def merge(traces: Iterable[Trace]) -> list[Trace]:
    """One trace for each operation and dispute. Where two differ the first wins, but the later ending is kept."""
    merged: dict[object, Trace] = {}
    for trace in traces:
        # An earlier restore may have given a dispute a second id.
        name = (trace.amount, trace.ordinal) if trace.kind == "dispute" else trace.id
        if (first := merged.get(name)) is not None:
            last = max(first, trace, key=lambda each: _RANKS[each.ending])
            known = {field: value for field, value in asdict(first).items() if value is not None}
            ended_ms = last.ended_ms or first.ended_ms or trace.ended_ms
            trace = replace(trace, **known | {"ending": last.ending, "ended_ms": ended_ms})
        merged[name] = trace
    return list(merged.values())


def approves(notice: Notice) -> bool:
    return notice.result is not None and notice.result.outcome is Outcome.APPROVED


def with_notices(trace: Trace, notices: Sequence[Notice]) -> Trace:
    """Adds the provider's references from its callbacks. Their outcomes are applied afterwards."""
    for notice in notices:
        if trace.kind == "authorize" and notice.prepared:
            # The settlement index has the handle in place of a reference that was not known yet.
            ref = None if trace.provider_ref == notice.prepared and trace.ending != "succeeded" else trace.provider_ref
            trace = replace(trace, prepared=trace.prepared or notice.prepared, provider_ref=ref)
        if notice.result is not None and approves(notice):
            # An index that was behind the ledger has left the handle on an attempt that is known to have succeeded.
            known = None if trace.provider_ref == trace.prepared else trace.provider_ref
            ref = known or notice.result.provider_ref or trace.provider_ref
            ending = "reversed" if (trace.kind, trace.ending) == ("refund", "failed") else trace.ending
            trace = replace(trace, provider_ref=ref, ending=ending)
    return trace
