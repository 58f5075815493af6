"""The admission rule: whether an update may change an account's record, and what a new rule version does to it."""

from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.collections.segmentation.model.allocation import HOLD, Allocation, RuleVersion, evaluate, table
from gateway.collections.segmentation.model.schema import State, Unreadable, Update
from hotpath import PriorityKey, state_hash

Classification = Literal["DeadLetter", "Stale", "Rejected", "Duplicate", "Conflict", "Apply", "RuleActivation"]


class Record(Struct, frozen=True, rename="camel", gc=False):
    """The state of one account. An account that has no record is Uninitialised."""

    ing: Literal["Synchronised", "Held"]
    S: State | None  # the last state that was applied
    last: int  # its hostSeq
    last_hash: str | None
    last_src: Literal["Ordinary", "Reconciliation"] | None
    hold_seq: int  # while Held, the lowest hostSeq that can release it
    open_requests: tuple[str, ...]  # the ids of reconciliation pulls
    A: Allocation


class Step(Struct, frozen=True, gc=False):
    """The result of applying one update, or one rule activation, to a record."""

    classification: Classification
    record: Record | None  # afterwards
    decided: bool = False  # whether it calls for a decision record, and not only an ingestion entry
    matched_row: str | None = None
    issued: str | None = None  # the id of the reconciliation request that it opened
    failed_pull: bool = False  # whether it answered an open request uselessly, which counts as an attempt
    reason: str | None = None


_BLANK = Record("Synchronised", None, 0, None, None, 0, (), HOLD)  # never returned: either way out replaces its A


def process(before: Record | None, update: Update | Unreadable, rules: RuleVersion, request_id: str) -> Step:
    """`request_id` is used only if this step has to open a reconciliation request."""
    if isinstance(update, Unreadable):
        return Step("DeadLetter", before, reason=update.problem)
    r, host_seq, state = before or _BLANK, update.host_seq, update.state
    answers_pull = update.request_id in r.open_requests

    if host_seq < r.last:
        return Step("Stale", r, failed_pull=answers_pull)
    if state is None or update.schema_version not in rules.accepted_schema_versions:
        reason = update.problem or f"Rule version {rules.version} does not accept schema {update.schema_version}."
        return _hold(r, host_seq, "Rejected", request_id, reason, answers_pull)
    digest = hash_of(state)
    if host_seq == r.last and not answers_pull:
        if digest == r.last_hash:
            return Step("Duplicate", r)
        if r.last_src == "Reconciliation":
            return Step("Stale", r)
        reason = f"hostSeq {host_seq} has already come with another state."
        return _hold(r, host_seq, "Conflict", request_id, reason, answers_pull)

    source: Literal["Ordinary", "Reconciliation"] = "Reconciliation" if answers_pull else "Ordinary"
    if host_seq < r.hold_seq:
        after = Record("Held", state, host_seq, digest, source, r.hold_seq, r.open_requests, HOLD)
        return Step("Apply", after, after != r)
    row, allocation = evaluate(table(rules.late_months), update.account_id, state)
    return Step("Apply", Record("Synchronised", state, host_seq, digest, source, 0, (), allocation), True, row)


def _hold(r: Record, host_seq: int, outcome: Classification, request_id: str, reason: str, answers_pull: bool) -> Step:
    issued = None if r.open_requests else request_id
    open_requests = r.open_requests or (request_id,)
    after = replace(r, ing="Held", hold_seq=max(r.hold_seq, host_seq), open_requests=open_requests, A=HOLD)
    return Step(outcome, after, after != r, issued=issued, failed_pull=answers_pull, reason=reason)


def activate(r: Record, account_id: str, rules: RuleVersion) -> Step:
    """Allocates the account again under a newly activated rule version. A Held account stays as it is."""
    if r.ing == "Held" or r.S is None:
        return Step("RuleActivation", r)
    row, allocation = evaluate(table(rules.late_months), account_id, r.S)
    return Step("RuleActivation", replace(r, A=allocation), True, row)


def hash_of(state: State) -> str:
    fields = {
        "currency": state.currency,
        "monthsInArrears": state.months_in_arrears,
        "pursuableMinor": state.pursuable_minor,
        "status": state.status,
    }
    return state_hash(fields).hex()


def _key_as_json(key: PriorityKey) -> tuple[int, int, str]:
    return -key.pursuable_minor, -key.months_in_arrears, key.account_id


def _key_from_json(_type: type, parts: Any) -> PriorityKey:
    minor, months, account_id = parts
    return PriorityKey(-minor, -months, account_id)


# These also take a struct that holds records or allocations. A key is [-pursuableMinor, -monthsInArrears, accountId].
encode_record = msgspec.json.Encoder(enc_hook=_key_as_json).encode
decode_record = msgspec.json.Decoder(Record, dec_hook=_key_from_json).decode
