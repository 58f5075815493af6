"""The fixtures and their runner. What is expected is written out here, and never worked out by the model under test."""

import functools
import hashlib
import secrets
import string
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from gateway.collections.segmentation.conformance.implementations import (
    SHAPE_ERRORS,
    FixtureMismatch,
    Implementation,
    Json,
)
from gateway.collections.segmentation.model import RULES_1_0, RuleVersion

L_IS_4 = RuleVersion("1.9004", 4, ("2.0",))  # not 1.1, which the service's owner may want for something else
OPEN_REQUEST = "the record's open request"

HOLD = {"A.segment": "HOLD", "A.eligible": False, "A.queue": "HoldQueue", "A.priorityKey": None}
HELD = {"ing": "Held", "pulls": 1} | HOLD
SYNCHRONISED = {"ing": "Synchronised", "holdSeq": 0, "pulls": 0}
EARLY = SYNCHRONISED | {"A.segment": "EARLY", "A.eligible": True, "A.queue": "EarlyQueue"}
LATE = SYNCHRONISED | {"A.segment": "LATE", "A.eligible": True, "A.queue": "LateQueue"}
UNKEYED = SYNCHRONISED | {"A.eligible": False, "A.queue": None, "A.priorityKey": None}
UNCHANGED = None


def snapshot(n: int, minor: int = 45_000, months: int = 2, status: str = "Active", **more: object) -> Json:
    return {"hostSeq": n, "pursuableMinor": minor, "monthsInArrears": months, "status": status} | more


def answer(n: int, minor: int = 45_000, months: int = 2) -> Json:
    return snapshot(n, minor, months, reconciliationRequestId=OPEN_REQUEST)


class Fixture(Struct, frozen=True):
    name: str
    before: list[Json]  # the updates that make the record before
    event: Json | RuleVersion
    classification: str
    after: Json | None
    counts_an_attempt: bool = False


_HASH = hashlib.sha256(b'{"currency":"GBP","monthsInArrears":2,"pursuableMinor":45000,"status":"Active"}').hexdigest()
_CONFLICTED = [snapshot(7), snapshot(7, 9_000, 5)]
_HELD_AT_105 = [snapshot(104), snapshot(105, -1)]

FIXTURES = [
    Fixture("F1", [], snapshot(1), "Apply", EARLY | {"last": 1, "lastSrc": "Ordinary", "lastHash": _HASH}),
    Fixture("F2", [], snapshot(1, status="complaint"), "Rejected", HELD | {"S": None, "holdSeq": 1, "last": 0}),
    Fixture("F3", [snapshot(1)], snapshot(2, accountId=...), "DeadLetter", UNCHANGED),
    Fixture("F4", [snapshot(7)], snapshot(7, observedAt="2026-03-04T10:00:00Z"), "Duplicate", UNCHANGED),
    Fixture("F5", [snapshot(7)], snapshot(7, 9_000, 5), "Conflict", HELD | {"holdSeq": 7, "S.pursuableMinor": 45_000}),
    Fixture("F6", _CONFLICTED, answer(7), "Apply", EARLY | {"lastSrc": "Reconciliation"}),
    Fixture("F7", [*_CONFLICTED, answer(7)], snapshot(7, 9_000, 5), "Stale", UNCHANGED),
    Fixture("F8", [snapshot(102)], snapshot(101, 9_000, 5), "Stale", UNCHANGED),
    Fixture("F9", [snapshot(101)], snapshot(103, 9_000, 5), "Apply", LATE | {"last": 103}),
    Fixture("F9", [snapshot(101), snapshot(103, 9_000, 5)], snapshot(102), "Stale", UNCHANGED),
    Fixture("F10", [snapshot(1)], snapshot(2, 0, 1), "Apply", UNKEYED | {"A.segment": "NOT_PURSUABLE"}),
    Fixture("F11", [snapshot(20)], snapshot(21, -2_000), "Rejected", HELD | {"holdSeq": 21, "last": 20}),
    Fixture(
        "F12",
        [snapshot(1, 50_000, 3)],
        snapshot(2, 50_000, 3, "Complaint"),
        "Apply",
        UNKEYED | {"A.segment": "EXCEPTION", "A.queue": "ExceptionQueue"},
    ),
    Fixture("F13", [], snapshot(1, 30_000, 3), "Apply", LATE),
    Fixture("F14", [], snapshot(1, 30_000, 2), "Apply", EARLY),
    Fixture("F15", [snapshot(9)], snapshot(10, schemaVersion="3.0"), "Rejected", HELD | {"holdSeq": 10}),
    Fixture("F16", _HELD_AT_105, snapshot(106, 9_000, 5), "Apply", LATE | {"last": 106}),
    Fixture("F17", [snapshot(104), snapshot(107, -1)], snapshot(106), "Apply", HELD | {"last": 106, "holdSeq": 107}),
    Fixture("F18", _HELD_AT_105, answer(103), "Stale", UNCHANGED, counts_an_attempt=True),
    Fixture("F19", [snapshot(1, 30_000, 3)], L_IS_4, "RuleActivation", EARLY),
    Fixture("F20", [snapshot(1, 30_000, 3), snapshot(2, -1)], L_IS_4, "RuleActivation", UNCHANGED),
    Fixture("F21", [], snapshot(1, 12_000, 0), "Apply", UNKEYED | {"A.segment": "UP_TO_DATE"}),
]


class FixtureResult(Struct, frozen=True):
    fixture: str
    passed: bool
    detail: str | None


async def run(target: Implementation) -> list[FixtureResult]:
    """Rule version 1.0 must be active. Each run makes accounts of its own, so it can be repeated."""
    prefix = "Z" + "".join(secrets.choice(string.ascii_uppercase + string.digits) for _ in range(6))
    failures: dict[str, str | None] = {}
    for number, fixture in enumerate(FIXTURES):
        failure = await _failure(functools.partial(_run_fixture, target, fixture, f"{prefix}F{number:02}"))
        failures[fixture.name] = failures.get(fixture.name) or failure
    failures["tie"] = await _failure(functools.partial(_run_tie, target, prefix))
    return [FixtureResult(name, failure is None, failure) for name, failure in failures.items()]


async def _failure(attempt: Callable[[], Awaitable[None]]) -> str | None:
    try:
        await attempt()
    except FixtureMismatch as mismatch:
        return str(mismatch)
    except SHAPE_ERRORS as error:
        return f"an answer does not have the shape that it should: {error!r}"
    return None


async def _send(target: Implementation, account_id: str, fields: Json) -> Json:
    update = {"schemaVersion": "2.0", "accountId": account_id, "observedAt": "2026-03-03T09:14:00Z", "currency": "GBP"}
    whole = update | {"reconciliationRequestId": None} | fields
    if whole["reconciliationRequestId"] == OPEN_REQUEST:
        whole["reconciliationRequestId"] = _field(await target.record(account_id), "openRequests")[0]
    return await target.send({name: value for name, value in whole.items() if value is not ...})


async def _run_fixture(target: Implementation, fixture: Fixture, account_id: str) -> None:
    for fields in fixture.before:
        await _send(target, account_id, fields)
    before, decided = await target.record(account_id), len(await target.decisions(account_id))
    attempts = await target.attempts(account_id) if fixture.counts_an_attempt else None
    if not isinstance(fixture.event, RuleVersion):
        result = await _send(target, account_id, fixture.event)
        _expect("the classification", result["classification"], fixture.classification)
        after, decisions = await target.record(account_id), await target.decisions(account_id)
        if fixture.classification != "DeadLetter":
            _expect("the record in the answer", result["record"], after)
    else:
        await target.activate(fixture.event)
        try:
            after, decisions = await target.record(account_id), await target.decisions(account_id)
        finally:
            await target.activate(RULES_1_0)
        if fixture.after is not UNCHANGED:
            made = sorted((each["trigger"], each["ruleVersion"]) for each in decisions)
            _expect("the decisions", made, [("HostUpdate", "1.0"), ("RuleActivation", fixture.event.version)])
    for path, wanted in (fixture.after or {}).items():
        _expect(path, len(_field(after, "openRequests")) if path == "pulls" else _field(after, path), wanted)
    _expect("whether it has a priority key", _field(after, "A.priorityKey") is not None, _field(after, "A.eligible"))
    if fixture.after is UNCHANGED:
        _expect("the record", after, before)
    _expect("the number of new decisions", len(decisions) - decided, int(fixture.after is not UNCHANGED))
    if attempts is not None and (await target.attempts(account_id) or 0) <= attempts:
        raise FixtureMismatch("the attempt was not counted")


async def _run_tie(target: Implementation, prefix: str) -> None:
    """Ranked by amount, then months, then id. They are sent in neither that order nor the order of their ids."""
    ranked = {"T13": (40_001, 1), "T10": (40_000, 2), "T11": (40_000, 2), "T09": (40_000, 1)}
    for name, (minor, months) in reversed(ranked.items()):
        await _send(target, prefix + name, snapshot(1, minor, months))
    positions = await target.positions("EarlyQueue")
    _expect("the order", sorted(ranked, key=lambda name: positions[prefix + name]), list(ranked))
    _expect("the second's distance below the first", positions[prefix + "T11"] - positions[prefix + "T10"], 1)


def _field(record: Any, path: str) -> Any:
    for name in path.split("."):
        record = record[name]
    return record


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise FixtureMismatch(f"{what} is {found!r}, and should be {wanted!r}")
