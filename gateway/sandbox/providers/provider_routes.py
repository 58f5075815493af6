"""The providers' own API, as the CDE calls it, with every way in which a reply can go wrong."""

import asyncio
import hmac
import socket
import struct
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import msgspec
from msgspec import Struct

from adapters.registry import ADAPTERS
from adapters.sandbox import PROVIDERS
from adapters.sandbox.protocol import Answer, Code, Id, Instruction
from adapters.vocabulary import Step
from gateway.core.http import Request, Response, json_response, read_body, read_fields
from gateway.sandbox.providers import rules
from gateway.sandbox.providers.behaviours import Behaviour, Behaviours
from gateway.sandbox.providers.card_behaviours import card_behaviour
from gateway.sandbox.providers.operations import RESUME, SimulatedOperation, answer_for
from gateway.sandbox.providers.simulator import Simulator

HANG_MS = 30_000  # well past the gateway's deadline
DISCONNECT_CHECK_S = 0.25  # how soon a waiting reply notices that its peer has gone, or that the process is stopping
TICK_S = 0.004  # how late a delayed reply can be
MAX_INSTRUCTION_BYTES = 1024 * 1024  # 150,000 characters of evidence, escaped

_BAD_GATEWAY = b"<html><head><title>502 Bad Gateway</title></head><body><h1>502 Bad Gateway</h1></body></html>"
_NO_LINGER = struct.pack("ii", 1, 0)  # makes a close send RST

_decode = msgspec.json.Decoder(Instruction).decode

_ROUNDING_S = 0.001  # the event loop's timers can be this early


class _Inquiry(Struct, frozen=True):
    step: Step
    reference: Id
    payment_intent: Id


class SharedTimers:
    """Coarse timers for delayed replies. Those that fall due together share one turn of the event loop."""

    def __init__(self) -> None:
        self._by_tick: dict[int, asyncio.Event] = {}

    def at(self, monotonic_s: float) -> Awaitable[object]:
        tick = int(monotonic_s / TICK_S) + 1
        if (timer := self._by_tick.get(tick)) is None:
            timer = self._by_tick[tick] = asyncio.Event()
            asyncio.get_running_loop().call_later(tick * TICK_S + _ROUNDING_S - time.monotonic(), self._fire, tick)
        return timer.wait()

    def _fire(self, tick: int) -> None:
        self._by_tick.pop(tick).set()


class ProviderRoutes:
    def __init__(self, simulator: Simulator, behaviours: Behaviours, secret: str, stopping: asyncio.Event) -> None:
        self._simulator = simulator
        self._behaviours = behaviours
        self._authorization = f"Bearer {secret}".encode()
        self._stopping = stopping
        self._timers = SharedTimers()

    def table(self) -> Iterator[tuple[str, str, Callable[[Request, str], Awaitable[Response]]]]:
        for provider, adapter in PROVIDERS.items():
            yield "GET", f"/providers/{provider}/inquiry", partial(self._inquire, provider)
            for step in ADAPTERS[adapter].capabilities.steps:
                yield "POST", f"/providers/{provider}/{step}", partial(self._operate, provider, step)

    def _has_key(self, request: Request) -> bool:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        return hmac.compare_digest(given, self._authorization)

    async def _operate(self, provider: str, step: Step, request: Request, _id: str) -> Response:
        if not self._has_key(request):
            return json_response(Answer("refused", code=Code.BAD_KEY), 401)
        try:
            instruction = _decode(await read_body(request, MAX_INSTRUCTION_BYTES))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return json_response(Answer("refused", code=Code.BAD_REQUEST), 400)
        behaviour = self._behaviours.next_behaviour(provider, step, instruction.payment_intent)
        behaviour = card_behaviour(instruction.card_number).fill_in(behaviour)
        if step is RESUME:
            history = await self._simulator.history(instruction.payment_intent)
            answer = self._inquiry_answer(rules.find_attempt(history, provider, instruction), instruction.reference)
        elif behaviour.decision == "ignore":
            answer = None
        else:
            operation = await self._simulator.operate(provider, step, instruction, behaviour)
            answer = None if operation.hidden else answer_for(operation, self._simulator.public_url)
        return await self._reply(request, provider, behaviour, answer)

    async def _inquire(self, provider: str, request: Request, _id: str) -> Response:
        if not self._has_key(request):
            return json_response(Answer("refused", code=Code.BAD_KEY), 401)
        try:
            inquiry = msgspec.convert(await read_fields(request), _Inquiry)
        except msgspec.ValidationError:
            return json_response(Answer("refused", code=Code.BAD_REQUEST), 400)
        behaviour = self._behaviours.next_behaviour(provider, "inquiry", inquiry.payment_intent)
        history = await self._simulator.history(inquiry.payment_intent)
        found = rules.latest_operation(history, provider, inquiry.step, inquiry.reference)
        answer = self._inquiry_answer(None if behaviour.reply == "not_found" else found, inquiry.reference)
        return await self._reply(request, provider, behaviour, answer)

    def _inquiry_answer(self, operation: SimulatedOperation | None, reference: str) -> Answer | None:
        if operation is None or operation.hidden:
            return Answer("not_found", reference)
        if operation.quirk == "secret":
            return None
        return msgspec.structs.replace(answer_for(operation, self._simulator.public_url), reference=reference)

    async def _reply(self, request: Request, provider: str, behaviour: Behaviour, answer: Answer | None) -> Response:
        """`answer` is None if the provider withholds the outcome."""
        wait_ms = self._behaviours.by_provider[provider].latency_ms + (behaviour.delay_ms or 0)
        if behaviour.reply == "hang":
            wait_ms = HANG_MS
        if wait_ms:
            await self._wait(request, wait_ms)
        match behaviour.reply:
            case "hang" | "reset":
                _reset(request)
                return Response()
            case "html_502":
                return Response(body=_BAD_GATEWAY, status=502, content_type="text/html")
            case "server_error":
                return json_response({"message": "Something went wrong."}, 500)
            case "truncated":
                body = msgspec.json.encode(answer or Answer("pending"))
                return json_response(body[: len(body) // 2])
            case "unknown_code":
                return json_response(Answer("declined", answer.reference if answer else None, code="Z9"))
        if answer is None or behaviour.reply == "unavailable":
            return json_response({"message": "The service is unavailable."}, 503)
        return json_response(answer, 404 if answer.status == "not_found" else 200)

    async def _wait(self, request: Request, wait_ms: int) -> None:
        until = time.monotonic() + wait_ms / 1_000
        while request.transport and not self._stopping.is_set() and (now := time.monotonic()) < until:
            await self._timers.at(min(until, now + DISCONNECT_CHECK_S))


def _reset(request: Request) -> None:
    transport = request.transport
    if transport and not transport.is_closing():
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
        transport.abort()
