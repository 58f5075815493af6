"""The routes by which a test or a person reads the journal and steers the simulators."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from adapters.sandbox import PROVIDERS
from adapters.sandbox.protocol import MAX_AMOUNT_MINOR, DisputeStatus, Id, Stage
from gateway.core.errors import Refusal
from gateway.core.http import Request, Response, json_response, read_body, read_fields
from gateway.sandbox.providers.behaviours import Behaviours, ProviderBehaviour, Script
from gateway.sandbox.providers.callback_sender import CallbackSender
from gateway.sandbox.providers.operations import JOURNALLED, CallbackMode, journal_entry
from gateway.sandbox.providers.simulator import Simulator
from gateway.sandbox.providers.store import JournalStore

T = TypeVar("T")

JOURNAL_PAGE_ENTRIES = 500  # held in memory, and holding up the providers, at a time
MAX_RELEASE_TIMES = 100  # twice shows deduplication; more only lengthens the request


class _JournalQuery(Struct, frozen=True, forbid_unknown_fields=True):
    payment_intent: Id | None = None


class _ReleaseRequest(Struct, frozen=True, forbid_unknown_fields=True):
    payment_intent: Id
    order: Literal["forward", "reversed"] = "forward"
    times: Annotated[int, Meta(ge=1, le=MAX_RELEASE_TIMES)] = 1


class _DisputeRequest(Struct, frozen=True, forbid_unknown_fields=True):
    payment_intent: Id
    status: DisputeStatus = "open"
    amount: Annotated[int, Meta(ge=1, le=MAX_AMOUNT_MINOR)] | None = None
    callbacks: CallbackMode | None = None
    stage: Stage | None = None
    deducted: Literal["at_once", "when_lost"] = "at_once"


class ControlRoutes:
    def __init__(
        self, simulator: Simulator, behaviours: Behaviours, store: JournalStore, sender: CallbackSender
    ) -> None:
        self._simulator = simulator
        self._behaviours = behaviours
        self._store = store
        self._sender = sender

    def table(self) -> list[tuple[str, str, Callable[[Request, str], Awaitable[Response]]]]:
        return [
            ("GET", "/journal", self._journal),
            ("GET", "/journal/summary", self._summary),
            ("GET", "/providers/{id}/behaviour", self._behaviour),
            ("PUT", "/providers/{id}/behaviour", self._behaviour),
            ("POST", "/scripts", self._script),
            ("POST", "/callbacks/release", self._release),
            ("POST", "/disputes", self._dispute),
        ]

    async def _journal(self, request: Request, _id: str) -> Response:
        try:
            query = msgspec.convert(await read_fields(request), _JournalQuery)
        except msgspec.ValidationError as error:
            raise Refusal("parameter_invalid", f"{error}. The one filter is payment_intent=ID.") from None
        if query.payment_intent is None:
            return Response(body=self._whole_journal(), content_type="application/json")
        history = await self._simulator.history(query.payment_intent)
        return json_response({"data": [journal_entry(past) for past in history.values() if past.step in JOURNALLED]})

    async def _whole_journal(self) -> AsyncIterator[bytes]:
        yield b'{"data":['
        separator = b""
        for page in self._store.journal(JOURNAL_PAGE_ENTRIES):
            yield separator + b",".join(msgspec.json.encode(journal_entry(operation)) for operation in page)
            separator = b","
            await asyncio.sleep(0)
        yield b"]}"

    async def _summary(self, _request: Request, _id: str) -> Response:
        return json_response(await asyncio.to_thread(self._store.summary))

    async def _behaviour(self, request: Request, provider: str) -> Response:
        if provider not in PROVIDERS:
            raise Refusal(None, f"No simulator is called {provider}. Use one of {', '.join(PROVIDERS)}.", status=404)
        if request.method == "PUT":
            self._behaviours.set_for_provider(provider, await read_json(request, ProviderBehaviour))
        setting, faults_injected = self._behaviours.by_provider[provider], self._behaviours.faults_injected[provider]
        return json_response({"behaviour": setting, "struck": faults_injected})

    async def _script(self, request: Request, _id: str) -> Response:
        script = await read_json(request, Script)
        self._behaviours.queue(script)
        return json_response(script)

    async def _release(self, request: Request, _id: str) -> Response:
        release = await read_json(request, _ReleaseRequest)
        reverse = release.order == "reversed"
        deliveries = await self._sender.release(release.payment_intent, reverse=reverse, times=release.times)
        return json_response({"deliveries": deliveries})

    async def _dispute(self, request: Request, _id: str) -> Response:
        order = await read_json(request, _DisputeRequest)
        attempt, deliveries = await self._simulator.dispute(
            order.payment_intent,
            order.status,
            order.amount,
            order.callbacks,
            order.stage,
            order.deducted == "when_lost",
        )
        return json_response({"dispute": attempt.dispute, "deliveries": deliveries})


async def read_json(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await read_body(request), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal("parameter_invalid", f"The body is not the JSON that {request.path} takes: {error}.") from None
