"""The routes of convergence: parse, call, render."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from gateway.collections.app import Route, page_limit, read_json, read_query
from gateway.collections.convergence import breaks, feed, reading, views
from gateway.collections.convergence.follower import Barrier
from gateway.collections.convergence.knowledge import Attempt, Event, Flag, Place, Result, Signal
from gateway.collections.convergence.permission import Action, Instalment
from gateway.collections.convergence.store import Arrival, ConvergenceStore, Misplaced
from gateway.core.batcher import Batcher
from gateway.core.clock import iso
from gateway.core.errors import Refusal, no_such
from gateway.core.http import Request, Response, json_response
from gateway.core.params import invalid, missing
from gateway.storage.database import Database
from gateway.wire.params import ACCOUNT_PATTERN, PERIOD_PATTERN
from hotpath import holds_card_number

MAX_AHEAD = timedelta(days=1)  # covers a wrong time zone. An attempt dated later would block its account until then
MAX_GRACE = timedelta(days=3_660)

_EPOCH, _HORIZON = datetime(1970, 1, 1, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC)
_MS = timedelta(milliseconds=1)
_Time = Annotated[datetime, Meta(tz=True)]
_ID = r"[!-~]{1,255}", "1 to 255 ASCII characters, with no space"
_NAMES = {
    "accountId": (ACCOUNT_PATTERN, "ten capital letters or digits"),
    "period": (PERIOD_PATTERN, "up to 64 letters, digits and . _ : -, as in 2031-12"),
    "attemptId": _ID,
    "id": _ID,
    "after": _ID,
}


class _Body(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class _SignalBody(_Body, frozen=True):
    type: Event
    attempt_id: str
    account_id: str | None = None
    period: str | None = None
    attempted_at: _Time | None = None
    result: Result | None = None
    applied_at: _Time | None = None


class _InstalmentBody(_Body, frozen=True):
    due_at: _Time
    grace: timedelta


class _InactivityBody(_Body, frozen=True):
    id: str


class _ActionBody(_InactivityBody, frozen=True):
    action: Action


class ConvergenceRoutes:
    def __init__(self, store: ConvergenceStore, barrier: Barrier, books: Database | None) -> None:
        self._store, self._barrier, self._books = store, barrier, books
        self._database, self._clock = store.database, store.clock
        self.signals: Batcher[Arrival, Attempt | Misplaced] = Batcher(store.hear)

    def table(self) -> list[Route]:
        period = "/v1/accounts/{id}/periods/{period}"
        return [
            ("POST", "/v1/payment-signals", self._signal),
            ("GET", "/v1/attempts/{id}", self._attempt),
            ("GET", "/v1/flagged-attempts", self._flagged),
            ("GET", "/v1/accounts/{id}/periods", self._periods),
            ("GET", period, self._period),
            ("PUT", period, self._set_instalment),
            ("POST", f"{period}/actions", self._act),
            ("POST", f"{period}/inactivity-signals", self._signal_inactivity),
            ("GET", "/v1/changes", self._changes),
        ]

    async def standing(self, account_ids: list[str]) -> dict[str, dict[str, object]]:
        """For a queue's entries: whether each account may be chased now."""
        sight, now_ms = await self._sight(*account_ids), self._clock.now_ms()
        outlines = await reading.outlines_by_id(self._database, account_ids, now_ms, sight)
        return {name: {"chase": views.chase_view(each, now_ms)} for name, each in outlines.items()}

    async def _sight(self, *accounts: str) -> reading.Sight:
        return await breaks.sight_of(self._database, self._books, accounts, await self._barrier.passed())

    async def _signal(self, request: Request) -> Response:
        body = await read_json(request, _SignalBody)
        attempt_id, now_ms = _name("attemptId", body.attempt_id), self._clock.now_ms()
        if body.type is Event.OUTCOME and body.result is None:
            raise missing("result")
        attempted_ms = _ms("attemptedAt", body.attempted_at) if body.attempted_at else None
        if attempted_ms and attempted_ms > now_ms + MAX_AHEAD // _MS:
            raise invalid("attemptedAt", f"no more than a day after the present, which is {iso(now_ms)}")
        result = body.result if body.type is Event.OUTCOME else None
        applied_ms = _ms("appliedAt", body.applied_at) if body.applied_at else None
        signal = Signal(body.type, now_ms, await self._place_in(body), attempted_ms, result, applied_ms)
        heard = await self.signals.submit(Arrival(attempt_id, signal))
        if isinstance(heard, Misplaced):
            whose = f"account {heard.place.account}, period {heard.place.period}"
            raise Refusal(
                "AttemptElsewhere", f"{attempt_id} belongs to {whose}. Each attempt needs its own id.", status=409
            )
        return json_response(views.attempt_view(heard, self._clock.now_ms()))

    async def _place_in(self, body: _SignalBody) -> Place | None:
        """What a signal leaves out is taken from its attempt. Only a notification must be for a known instalment."""
        account, period = body.account_id, body.period
        if account is None and period is None and body.type is not Event.NOTIFIED:
            return None
        if account is None or period is None:
            known = (await reading.attempts_by_id(self._database, [body.attempt_id])).get(body.attempt_id)
            if known is None or (place := known.attempt.place) is None:
                raise missing("accountId" if account is None else "period")
            account, period = account or place.account, period or place.period
        return _place(account, period)

    async def _attempt(self, request: Request, attempt_id: str) -> Response:
        read_query(request)
        await self._barrier.passed()
        if not (found := await reading.attempts_by_id(self._database, [attempt_id])):
            raise no_such("attempt", attempt_id)
        return json_response(views.attempt_view(found[attempt_id].attempt, self._clock.now_ms()))

    async def _flagged(self, request: Request) -> Response:
        query = read_query(request, "flag", "after", "limit")
        if query.get("flag") not in (None, *Flag):
            raise invalid("flag", f"one of {', '.join(Flag)}")
        flag, limit = Flag(query["flag"]) if "flag" in query else None, page_limit(query)
        after = _name("after", query["after"]) if "after" in query else ""
        await self._barrier.passed()
        found = await reading.flagged_attempts(self._database, flag, after, limit + 1)
        data = [views.attempt_view(each.attempt, self._clock.now_ms()) for each in found[:limit]]
        return json_response({"data": data, "next": data[-1].attempt_id if len(found) > limit else None})

    async def _periods(self, request: Request, account: str) -> Response:
        read_query(request)
        return json_response({"data": await self._views(_name("accountId", account), None)})

    async def _period(self, request: Request, account: str, period: str) -> Response:
        read_query(request)
        place = _place(account, period)
        return json_response((await self._views(place.account, place.period))[0])

    async def _views(self, account: str, period: str | None) -> list[views.PeriodView]:
        sight = await self._sight(account)
        return await views.period_views(self._database, self._store.policy, self._clock, sight, account, period)

    async def _set_instalment(self, request: Request, account: str, period: str) -> Response:
        place, body = _place(account, period), await read_json(request, _InstalmentBody)
        if not timedelta(0) <= body.grace <= MAX_GRACE:
            raise invalid("grace", f"from P0D to P{MAX_GRACE.days}D")
        await self._store.set_instalment(place, Instalment(_ms("dueAt", body.due_at), body.grace // _MS))
        return await self._period(request, account, period)

    async def _act(self, request: Request, account: str, period: str) -> Response:
        body = await read_json(request, _ActionBody)
        return await self._ask(_place(account, period), _name("id", body.id), body.action)

    async def _signal_inactivity(self, request: Request, account: str, period: str) -> Response:
        body = await read_json(request, _InactivityBody)
        return await self._ask(_place(account, period), _name("id", body.id), None)

    async def _ask(self, place: Place, request_id: str, action: Action | None) -> Response:
        answer = await self._store.ask(place, request_id, action, await self._sight(place.account))
        if answer.action is not action:
            return _conflict("IdReused", f"{request_id} was a request for {answer.action}. Use a new id.", {})
        shown = views.answer_view(answer)
        if answer.refused:
            return _conflict(answer.refused.reason, answer.refused.message, msgspec.to_builtins(shown))
        return json_response(shown, 201)

    async def _changes(self, request: Request) -> Response:
        query = read_query(request, "after", "limit")
        after, limit = feed.Cursor.parse(query.get("after", "")), page_limit(query)
        await self._barrier.passed()
        more_overdue = await self._store.announce_overdue()
        page = await feed.read_changes(self._database, after, limit)
        return json_response(replace(page, has_more=True) if more_overdue else page)


def _conflict(reason: str, message: str, fields: dict[str, object]) -> Response:
    """In the shape of an answer, and of every other error too."""
    envelope = msgspec.json.decode(Refusal(reason, message).envelope())
    return json_response(fields | {"permitted": False, "reason": reason, "message": message} | envelope, 409)


def _name(field: str, text: str) -> str:
    pattern, expected = _NAMES[field]
    if not re.fullmatch(pattern, text):
        raise invalid(field, expected)
    if holds_card_number(text):
        raise invalid(field, "free of anything that reads as a card number")
    return text


def _place(account: str, period: str) -> Place:
    return Place(_name("accountId", account), _name("period", period))


def _ms(field: str, at: datetime) -> int:
    if not _EPOCH <= at < _HORIZON:
        raise invalid(field, f"in the years {_EPOCH.year} to {_HORIZON.year - 1}")
    return (at - _EPOCH) // _MS
