"""The rate of each call other than the peak test's, for one merchant in a closed loop, and beside another build's."""

import asyncio
import contextlib
import itertools
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, cast
from urllib.parse import urlsplit

import httptools
import msgspec
import typer
import uvloop
from msgspec import Struct
from stdnum import luhn

from loadtests import options
from loadtests.harness.checkouts import StackOf
from loadtests.harness.stack import ROOT, Stack
from loadtests.usage import cpu_used, until_at_rest
from loadtests.workload import take_over_process

PAYMENTS = 12_000  # a count and not a time, so that every build reads and audits as much
READ_S = 2.0
CALLERS = 256  # enough to fill the batches, and too few to be refused
LIST_CALLERS = 32  # lists are not batched, so more would only queue
AMOUNT = 1_099

MIN_GAINS = {"checkout": 1.5, "capture": 1.5, "refund": 1.5}  # over the first release
MIN_READ_GAIN = 0.9
READS = ("retrieve", "10 intents", "100 intents", "100 events", "100 charges", "one charge", "balance")


class Rate(Struct, frozen=True):
    per_s: float
    cpu_us: float  # of the whole stack and the generator, for each call


class Calls(Struct, frozen=True):
    rates: dict[str, Rate]
    audit_s: float


class Answer(Struct, frozen=True, gc=False):
    """The few fields that are checked. The decoder skips the rest, which keeps the generator cheap."""

    object: str
    id: str = ""
    status: str = ""
    amount: int = 0
    client_secret: str | None = None
    latest_charge: str | None = None


_ANSWER = msgspec.json.Decoder(Answer)


class _Listed(Struct, frozen=True, gc=False):
    object: str


class _Page(Struct, frozen=True, gc=False):
    data: list[_Listed]


_PAGE = msgspec.json.Decoder(_Page)


class WrongAnswer(Exception):
    pass


class _Connection(asyncio.Protocol):
    """Unlike the peak's generator it gives back the body, from which a payment's next call is made."""

    transport: asyncio.Transport
    _answer: asyncio.Future[bytes]

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self.on_body = self._parts.append
        self._parser = httptools.HttpResponseParser(self)
        self.data_received = self._parser.feed_data

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._answer = asyncio.get_running_loop().create_future()
        self._answer.cancel()

    def send(self, request: str) -> asyncio.Future[bytes]:
        if self.transport.is_closing():
            raise WrongAnswer("The server closed an idle connection.")
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.write(request.encode())
        return self._answer

    def on_message_complete(self) -> None:
        body, status = b"".join(self._parts), self._parser.get_status_code()
        self._parts.clear()
        if status != 200:
            self._fail(f"{status}: {body.decode()}")
        elif not self._answer.done():
            self._answer.set_result(body)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail("The connection was closed before the answer.")

    def _fail(self, message: str) -> None:
        if not self._answer.done():
            self._answer.set_exception(WrongAnswer(message))


class Payment(Struct, gc=False):
    """What a merchant knows of one payment so far."""

    number: str
    intent: str = ""
    client_secret: str = ""
    method: str = ""
    charge: str = ""


def expect(body: bytes, kind: str, status: str = "", amount: int = 0, id: str = "") -> Answer:
    answer = _ANSWER.decode(body)
    if (answer.object, answer.status, answer.amount) != (kind, status, amount) or id not in ("", answer.id):
        raise WrongAnswer(f"Expected the {kind} {id} {status}, and got {body.decode()}")
    return answer


class Caller:
    """One connection to the api and one to the CDE, and the calls that are made over them."""

    def __init__(self, api: _Connection, cde: _Connection, merchant: dict[str, str]) -> None:
        self._api, self._cde = api, cde
        self._secret_key, self._publishable_key = merchant["secret_key"], merchant["publishable_key"]
        self._keys = map(f"{uuid.uuid4()}-{{}}".format, itertools.count())

    def _post(self, connection: _Connection, key: str, path: str, form: str) -> Awaitable[bytes]:
        return connection.send(
            f"POST /v1/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {key}\r\n"
            f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(form)}\r\n"
            f"Idempotency-Key: {next(self._keys)}\r\n\r\n{form}"
        )

    def _write(self, path: str, form: str = "") -> Awaitable[bytes]:
        return self._post(self._api, self._secret_key, path, form)

    def _read(self, path: str) -> Awaitable[bytes]:
        return self._api.send(
            f"GET /v1/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {self._secret_key}\r\n\r\n"
        )

    async def create(self, payment: Payment, capture_method: str = "manual") -> None:
        body = await self._write("payment_intents", f"amount={AMOUNT}&currency=usd&capture_method={capture_method}")
        intent = expect(body, "payment_intent", "requires_payment_method", AMOUNT)
        payment.intent, payment.client_secret = intent.id, intent.client_secret or ""

    async def enter_card(self, payment: Payment) -> None:
        form = (
            f"type=card&client_secret={payment.client_secret}&card[number]={payment.number}"
            "&card[exp_month]=12&card[exp_year]=2044&card[cvc]=737"
        )
        body = await self._post(self._cde, self._publishable_key, "payment_methods", form)
        payment.method = expect(body, "payment_method").id

    async def confirm(self, payment: Payment, status: str = "requires_capture") -> None:
        body = await self._write(f"payment_intents/{payment.intent}/confirm", f"payment_method={payment.method}")
        payment.charge = expect(body, "payment_intent", status, AMOUNT, payment.intent).latest_charge or ""

    async def checkout(self, payment: Payment) -> None:
        await self.create(payment, "automatic")
        await self.enter_card(payment)
        await self.confirm(payment, "succeeded")

    async def capture(self, payment: Payment) -> None:
        body = await self._write(f"payment_intents/{payment.intent}/capture")
        expect(body, "payment_intent", "succeeded", AMOUNT, payment.intent)

    async def refund(self, payment: Payment) -> None:
        expect(await self._write("refunds", f"payment_intent={payment.intent}"), "refund", "succeeded", AMOUNT)

    async def retrieve(self, payment: Payment) -> None:
        body = await self._read(f"payment_intents/{payment.intent}")
        expect(body, "payment_intent", "succeeded", AMOUNT, payment.intent)

    async def retrieve_charge(self, payment: Payment) -> None:
        expect(await self._read(f"charges/{payment.charge}"), "charge", "succeeded", AMOUNT, payment.charge)

    async def balance(self, _: Payment) -> None:
        expect(await self._read("balance"), "balance")

    async def page(self, kind: str, limit: int) -> None:
        body = await self._read(f"{kind}s?limit={limit}")
        if _PAGE.decode(body).data != [_Listed(kind)] * limit:
            raise WrongAnswer(f"Expected {limit} of {kind}, and got {body.decode()}")


Call = Callable[[Caller, Payment], Awaitable[Any]]


async def _closed_loop(stack: Stack, call: Call, payments: Iterable[Payment], callers: int = CALLERS) -> Rate:
    """Each caller takes the next payment as soon as it has been answered. A wrong answer ends the run."""
    waiting, info = iter(payments), stack.info

    async def keep_calling(caller: Caller) -> int:
        made = 0
        for payment in waiting:
            await call(caller, payment)
            made += 1
        return made

    with contextlib.ExitStack() as connections:

        async def connect(url: str) -> _Connection:
            place = urlsplit(url)
            loop = asyncio.get_running_loop()
            transport, connection = await loop.create_connection(_Connection, place.hostname or "", place.port or 0)
            connections.callback(transport.abort)
            return connection

        ready = [
            Caller(await connect(info["api"]), await connect(info["cde"]), info["merchant"]) for _ in range(callers)
        ]
        with cpu_used(stack) as cpu_s:
            started = time.perf_counter()
            made = sum(await asyncio.gather(*map(keep_calling, ready)))
            seconds = time.perf_counter() - started
    return Rate(made / seconds, sum(cpu_s.values()) / made * 1e6)


def _new_payments(count: int) -> list[Payment]:
    digits = (f"411122{place:09}" for place in range(count))
    return [Payment(each + luhn.calc_check_digit(each)) for each in digits]


def _for_seconds(payments: list[Payment], seconds: float) -> Iterator[Payment]:
    end = time.perf_counter() + seconds
    for payment in itertools.cycle(payments):
        yield payment
        if time.perf_counter() > end:
            return


async def measure_writes(stack: Stack, held: list[Payment]) -> dict[str, Rate]:
    await _closed_loop(stack, Caller.checkout, _new_payments(len(held) // 10))  # opens the pools, and plans the SQL
    writes: dict[str, tuple[Call, list[Payment]]] = {
        "create": (Caller.create, held),
        "enter a card": (Caller.enter_card, held),
        "confirm": (Caller.confirm, held),
        "capture": (Caller.capture, held),
        "refund": (Caller.refund, held),
        "checkout": (Caller.checkout, _new_payments(len(held) * 2 // 3)),
    }
    return {name: await _closed_loop(stack, call, payments) for name, (call, payments) in writes.items()}


async def measure_reads(stack: Stack, payments: list[Payment], seconds: float) -> dict[str, Rate]:
    reads: list[tuple[Call, int]] = [
        (Caller.retrieve, CALLERS),
        (lambda caller, _: caller.page("payment_intent", 10), LIST_CALLERS),
        (lambda caller, _: caller.page("payment_intent", 100), LIST_CALLERS),
        (lambda caller, _: caller.page("event", 100), LIST_CALLERS),
        (lambda caller, _: caller.page("charge", 100), LIST_CALLERS),
        (Caller.retrieve_charge, CALLERS),
        (Caller.balance, CALLERS),
    ]
    return {
        name: await _closed_loop(stack, call, _for_seconds(payments, seconds), callers)
        for name, (call, callers) in zip(READS, reads, strict=True)
    }


def measure_calls(checkout: Path = ROOT, payments: int = PAYMENTS, read_s: float = READ_S) -> Calls:
    """On a new stack of that checkout's, with the settings that anyone gets."""
    held = _new_payments(payments)
    with StackOf(checkout, workers=None, giving_way=True) as stack:
        rates = uvloop.run(measure_writes(stack, held))
        uvloop.run(until_at_rest(stack))
        rates |= uvloop.run(measure_reads(stack, held, read_s))
        started = time.perf_counter()
        stack.cli("audit", timeout_s=None)
        return Calls(rates, time.perf_counter() - started)


def shortfalls(calls: Calls, baseline: Calls) -> list[str]:
    return [
        f"{name} runs at {gain:.2f} times the baseline's rate, and should reach {least}"
        for name, least in (MIN_GAINS | dict.fromkeys(READS, MIN_READ_GAIN)).items()
        if (gain := calls.rates[name].per_s / baseline.rates[name].per_s) < least
    ]


def describe(calls: Calls, baseline: Calls | None = None) -> str:
    lines = [
        f"{'':<14}{'a second':>9}{'CPU µs':>8}" + (f"{'baseline':>12}{'CPU µs':>8}{'gain':>7}" if baseline else "")
    ]
    for name, rate in calls.rates.items():
        lines.append(f"{name:<14}{rate.per_s:>9,.0f}{rate.cpu_us:>8,.0f}")
        if baseline:
            before = baseline.rates[name]
            lines[-1] += f"{before.per_s:>12,.0f}{before.cpu_us:>8,.0f}{rate.per_s / before.per_s:>7.2f}"
    lines.append(f"audit took {calls.audit_s:.1f} s" + (f", against {baseline.audit_s:.1f} s" if baseline else ""))
    return "\n".join(lines + (shortfalls(calls, baseline) if baseline else []))


def main(
    checkout: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The built checkout whose stack is measured.")
    ] = ROOT,
    baseline: Annotated[
        typer.FileBinaryRead | None, typer.Option(help="Compare with the figures that --json wrote of another.")
    ] = None,
    payments: Annotated[int, typer.Option(min=100, max=1_000_000, help="Made by each writing call.")] = PAYMENTS,
    seconds: Annotated[float, typer.Option(min=0.1, max=60, help="For which each read is repeated.")] = READ_S,
    json_file: options.JsonFile = None,
) -> None:
    """Measure each call in a closed loop. Exits with 1 on a wrong answer, or if a gain over the baseline is missed."""
    before = msgspec.json.decode(baseline.read(), type=Calls) if baseline else None
    take_over_process()
    calls = measure_calls(checkout, payments, seconds)
    options.finish(calls, describe(calls, before), json_file, passed=not (before and shortfalls(calls, before)))


if __name__ == "__main__":
    typer.run(main)
