"""Convergence's HTTP routes: signals, attempts, periods, requests to act, and the feed of changes."""

from collections.abc import Mapping

import msgspec
import orjson
from msgspec.structs import replace

from gateway.collections import feed
from gateway.collections.app import Route, page_limit, page_of, read_json, read_query
from gateway.collections.context import record_in_audit_trail, refuse_if_live
from gateway.collections.convergence import bodies, breaks, clearances, queries, views
from gateway.collections.convergence.bodies import parse_place, validate_text
from gateway.collections.convergence.knowledge import Attempt, Event, Flag, Place
from gateway.collections.convergence.log_consumer import CatchUpBarrier
from gateway.collections.convergence.permission import Action
from gateway.collections.convergence.store import ConvergenceStore, IncomingSignal, InstalmentMismatch
from gateway.core.batcher import Batcher
from gateway.core.errors import Refusal
from gateway.core.http import Request, Response, json_response
from gateway.core.params import invalid, missing
from gateway.core.settings import Settings
from gateway.storage.database import Database


class ConvergenceRoutes:
    def __init__(
        self, settings: Settings, store: ConvergenceStore, barrier: CatchUpBarrier, books: Database | None
    ) -> None:
        self._settings, self._store, self._barrier, self._books = settings, store, barrier, books
        self._database, self._clock = store.database, store.clock
        self.signals: Batcher[IncomingSignal, Attempt | InstalmentMismatch] = Batcher(store.apply_signals)

    def table(self) -> list[Route]:
        period = "/v1/accounts/{id}/periods/{period}"
        return [
            ("POST", "/v1/payment-signals", self._signal),
            ("GET", "/v1/attempts/{id}", self._attempt),
            ("POST", "/v1/attempts/{id}/clearances", self._clear),
            ("GET", "/v1/flagged-attempts", self._flagged),
            ("GET", "/v1/accounts/{id}/periods", self._periods),
            ("GET", period, self._period),
            ("PUT", period, self._set_instalment),
            ("POST", f"{period}/actions", self._act),
            ("POST", f"{period}/inactivity-signals", self._signal_inactivity),
            ("GET", "/v1/changes", self._changes),
        ]

    async def chase_fields(self, account_ids: list[str]) -> dict[str, dict[str, object]]:
        """For a queue's entries: whether each account may be chased now."""
        evidence = await self._read_evidence(account_ids)
        chases = await views.chase_views(self._database, account_ids, self._clock.now_ms(), evidence)
        return {name: {"chase": each} for name, each in chases.items()}

    async def _read_evidence(self, accounts: list[str]) -> queries.GatewayEvidence:
        return await breaks.read_evidence(self._database, self._books, accounts, await self._barrier.passed())

    async def _signal(self, request: Request) -> Response:
        body = await read_json(request, bodies.SignalBody)
        attempt_id = validate_text("attemptId", body.attempt_id)
        signal = body.signal(await self._place_of_signal(body), self._clock.now_ms())
        result = await self.signals.submit(IncomingSignal(attempt_id, signal))
        if isinstance(result, InstalmentMismatch):
            whose = f"account {result.place.account}, period {result.place.period}"
            raise Refusal(
                "AttemptElsewhere", f"{attempt_id} belongs to {whose}. Each attempt needs its own id.", status=409
            )
        return json_response(views.attempt_view(result, self._clock.now_ms()))

    async def _place_of_signal(self, body: bodies.SignalBody) -> Place | None:
        """What a signal leaves out is taken from its attempt. Only a notification must be for a known instalment."""
        account, period = body.account_id, body.period
        if account is None and period is None and body.type is not Event.NOTIFIED:
            return None
        if account is None or period is None:
            known = (await queries.attempts_by_id(self._database, [body.attempt_id])).get(body.attempt_id)
            if known is None or (place := known.attempt.place) is None:
                raise missing("accountId" if account is None else "period")
            account, period = account or place.account, period or place.period
        return parse_place(account, period)

    async def _attempt(self, request: Request, attempt_id: str) -> Response:
        read_query(request)
        await self._barrier.passed()
        return await self._show(attempt_id)

    async def _show(self, attempt_id: str, status: int = 200) -> Response:
        attempt = await clearances.read_attempt(self._database, attempt_id)
        return json_response(views.attempt_view(attempt, self._clock.now_ms()), status)

    async def _clear(self, request: Request, attempt_id: str) -> Response:
        refuse_if_live(self._settings, "clear a doubt", "collections clear")
        body = await read_json(request, bodies.ClearanceBody)
        by, reason = validate_text("by", body.by), validate_text("reason", body.reason)

        async def note(detail: Mapping[str, object]) -> None:
            await record_in_audit_trail(self._settings, clearances.TRAIL_ACTION, attempt_id, {**detail, "for": by})

        try:
            is_new = await clearances.clear(self._store, attempt_id, body.doubts, by, reason, self._read_evidence, note)
        except clearances.DoubtsUnnamed as refusal:
            return _conflict("DoubtsUnnamed", str(refusal), {"doubts": refusal.doubts})
        return await self._show(attempt_id, 201 if is_new else 200)

    async def _flagged(self, request: Request) -> Response:
        query = read_query(request, "flag", "after", "limit")
        if query.get("flag") not in (None, *Flag):
            raise invalid("flag", f"one of {', '.join(Flag)}")
        flag, limit = Flag(query["flag"]) if "flag" in query else None, page_limit(query)
        after = validate_text("after", query["after"]) if "after" in query else ""
        await self._barrier.passed()
        found = await queries.flagged_attempts(self._database, flag, after, limit + 1)
        data = [views.attempt_view(each.attempt, self._clock.now_ms()) for each in found]
        return json_response(page_of(data, limit, lambda attempt: attempt.attempt_id))

    async def _periods(self, request: Request, account: str) -> Response:
        read_query(request)
        return json_response({"data": await self._views(validate_text("accountId", account), None)})

    async def _period(self, request: Request, account: str, period: str) -> Response:
        read_query(request)
        place = parse_place(account, period)
        return json_response((await self._views(place.account, place.period))[0])

    async def _views(self, account: str, period: str | None) -> list[views.PeriodView]:
        evidence = await self._read_evidence([account])
        return await views.period_views(self._database, self._store.policy, self._clock, evidence, account, period)

    async def _set_instalment(self, request: Request, account: str, period: str) -> Response:
        place, body = parse_place(account, period), await read_json(request, bodies.InstalmentBody)
        await self._store.set_instalment(place, body.instalment())
        return await self._period(request, account, period)

    async def _act(self, request: Request, account: str, period: str) -> Response:
        body = await read_json(request, bodies.ActionBody)
        return await self._answer_request(parse_place(account, period), validate_text("id", body.id), body.action)

    async def _signal_inactivity(self, request: Request, account: str, period: str) -> Response:
        body = await read_json(request, bodies.InactivityBody)
        return await self._answer_request(parse_place(account, period), validate_text("id", body.id), None)

    async def _answer_request(self, place: Place, request_id: str, action: Action | None) -> Response:
        answer = await self._store.answer_request(place, request_id, action, await self._read_evidence([place.account]))
        if answer.action is not action:
            return _conflict("IdReused", f"{request_id} was a request for {answer.action}. Use a new id.", {})
        shown = views.answer_view(answer)
        if answer.refused:
            return _conflict(answer.refused.reason, answer.refused.message, msgspec.to_builtins(shown))
        return json_response(shown, 201)

    async def _changes(self, request: Request) -> Response:
        query = read_query(request, "after", "limit")
        after, limit = feed.FeedCursor.parse(query.get("after", "")), page_limit(query)
        await self._barrier.passed()
        more_overdue = await self._store.announce_overdue()
        page = await feed.read_changes(self._database, after, limit)
        return json_response(replace(page, has_more=True) if more_overdue else page)


def _conflict(reason: str, message: str, fields: dict[str, object]) -> Response:
    """A 409 whose body has both the fields of an answer and the usual error envelope."""
    envelope = orjson.loads(Refusal(reason, message).envelope())
    return json_response(fields | {"permitted": False, "reason": reason, "message": message} | envelope, 409)
