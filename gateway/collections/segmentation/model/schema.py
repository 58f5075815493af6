"""The schema of account updates: what one may contain, and what each field means."""

import calendar
import re
from collections.abc import Mapping
from importlib import resources
from typing import Annotated, Any, Literal

import msgspec
import orjson
from msgspec import Meta, Struct

from gateway.collections.segmentation.model.exact_json import MAX_BYTES, ONE_TO_A_LINE, REPEATED, NotJson, read_exactly

MAX_HOST_SEQ = 2**63 - 1
MAX_MONTHS = 600
MAX_PROBLEM_CHARS = 200  # a problem may quote the host's text

# `\Z`, because JSON Schema's `$` does not match before a final newline as Python's does.
ACCOUNT_ID = re.compile(r"\A[A-Z0-9]{10}\Z")
_REQUEST_ID = re.compile(r"\A[a-f0-9]{32}\Z")
_DATE_TIME = re.compile(
    r"(\d{4})-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])[Tt]([01]\d|2[0-3]):([0-5]\d):([0-5]\d|60)(?:\.\d+)?"
    r"(?:[Zz]|([+-])([01]\d|2[0-3]):([0-5]\d))",
    re.ASCII,
)

Status = Literal["Active", "Complaint", "Fraud", "Dispute"]


class UpdateSchema(Struct, frozen=True):
    """A published version. Neither its shape nor a meaning may ever change: publish another."""

    document: Mapping[str, Any]  # JSON Schema 2020-12, with formats asserted
    meanings: Mapping[str, str]


SCHEMAS: Mapping[str, UpdateSchema] = {
    "2.0": UpdateSchema(
        orjson.loads((resources.files(__package__) / "schemas/2.0.json").read_bytes()),
        {
            "accountId": "The host's name for the account.",
            "hostSeq": "Rises whenever the account changes at the host. One number stands for one payload.",
            "observedAt": "When the host took the snapshot. It is kept for audit, and decides nothing.",
            "currency": "GBP, so that amounts can be compared.",
            "pursuableMinor": "Pence that the host deems recoverable by collections, not the balance. 0 in credit.",
            "monthsInArrears": "Whole instalment periods for which the oldest unpaid amount has been due.",
            "status": "Active is commercial. Complaint, Fraud and Dispute are protected.",
            "reconciliationRequestId": "The id of the pull that this answers, or null.",
        },
    )
}


class _Version2(Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """schemas/2.0.json, in the form that msgspec checks."""

    schema_version: Literal["2.0"]
    account_id: Annotated[str, Meta(pattern=ACCOUNT_ID.pattern)]
    host_seq: Annotated[int, Meta(ge=1, le=MAX_HOST_SEQ)]
    observed_at: str
    currency: Literal["GBP"]
    pursuable_minor: Annotated[int, Meta(ge=0, le=100_000_000_000)]
    months_in_arrears: Annotated[int, Meta(ge=0, le=MAX_MONTHS)]
    status: Status
    reconciliation_request_id: Annotated[str, Meta(pattern=_REQUEST_ID.pattern)] | None


class State(Struct, frozen=True, rename="camel", gc=False):
    """The four fields that an allocation can depend on."""

    currency: str
    pursuable_minor: int
    months_in_arrears: int
    status: Status


class Update(Struct, frozen=True, gc=False):
    """An update whose identity can be read. It has a state if it satisfies its schema, and a problem if not."""

    account_id: str
    host_seq: int
    schema_version: str | None  # None unless it declares a published one
    request_id: str | None
    state: State | None
    problem: str | None = None


class Unreadable(Struct, frozen=True, gc=False):
    problem: str


_decode_plain = msgspec.json.Decoder(_Version2).decode
_PLAIN_COMMAS = len(_Version2.__struct_fields__) - 1


def read_update(raw: bytes) -> Update | Unreadable:
    """Takes any bytes at all."""
    if len(raw) <= MAX_BYTES and raw.count(b",") == _PLAIN_COMMAS:  # so no field is there twice
        try:
            return _checked(_decode_plain(raw))
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass  # it may yet be valid, as 45000.0 is
    try:
        body = read_exactly(raw)
    except NotJson as error:
        return Unreadable(str(error))
    if not isinstance(body, dict):
        return Unreadable(f"It is not a JSON object. {ONE_TO_A_LINE}")
    account_id, host_seq = body.get("accountId"), body.get("hostSeq")
    if not (isinstance(account_id, str) and ACCOUNT_ID.match(account_id)):
        return Unreadable("It needs one accountId, of ten capital letters or digits.")
    if type(host_seq) is not int or not 1 <= host_seq <= MAX_HOST_SEQ:
        return Unreadable(f"It needs one hostSeq, an integer from 1 to {MAX_HOST_SEQ}.")
    return _validated(body, account_id, host_seq)


def _validated(body: dict[str, Any], account_id: str, host_seq: int) -> Update:
    version, request_id = body.get("schemaVersion"), body.get("reconciliationRequestId")
    if not (isinstance(request_id, str) and _REQUEST_ID.match(request_id)):
        request_id = None
    if not (isinstance(version, str) and version in SCHEMAS):
        version, problem = None, f"schemaVersion is not a published version. Those are: {', '.join(SCHEMAS)}."
    elif repeated := [name for name, value in body.items() if value is REPEATED]:
        problem = f"{repeated[0]} is given more than once."
    else:
        try:
            return _checked(msgspec.convert(body, _Version2))
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            problem = f"{error}."
    printable = problem[:MAX_PROBLEM_CHARS].encode("unicode_escape").decode()
    return Update(account_id, host_seq, version, request_id, None, printable)


def _checked(body: _Version2) -> Update:
    state, problem = None, None
    if is_date_time(body.observed_at):
        state = State(body.currency, body.pursuable_minor, body.months_in_arrears, body.status)
    else:
        problem = "observedAt is not an RFC 3339 date-time, such as 2026-03-03T09:14:00Z."
    return Update(body.account_id, body.host_seq, body.schema_version, body.reconciliation_request_id, state, problem)


def is_date_time(text: str) -> bool:
    """RFC 3339's `date-time`. A leap second can only end a UTC day."""
    if (match := _DATE_TIME.fullmatch(text)) is None:
        return False
    if match[3] > "28" and int(match[3]) > calendar.monthrange(int(match[1]), int(match[2]))[1]:
        return False
    if match[6] != "60":
        return True
    offset = int(match[7] + "1") * (int(match[8]) * 60 + int(match[9])) if match[7] else 0
    return (int(match[4]) * 60 + int(match[5]) - offset) % 1_440 == 1_439
