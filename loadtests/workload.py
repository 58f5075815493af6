"""A stack under test, with its merchants and their vaulted cards, and the requests that pay with them."""

import asyncio
import contextlib
import itertools
import random
import resource
import signal
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
import orjson
import pytest
from msgspec import Struct
from stdnum import luhn

from adapters.sandbox import PROVIDERS
from cde_proxy.card_entry_limits import MAX_ENTRIES
from gateway.merchants.onboarding import NewMerchant
from loadtests.generator import Client, connected
from loadtests.harness.softhsm import softhsm_token
from loadtests.harness.stack import Stack

MERCHANTS = 100
CARDS = 10_000
ENTRIES_AT_ONCE = 64
MAX_SECONDS = 900  # of one measurement: the longest that anyone wants is ten minutes
MAX_RUN_S = 3_600  # whatever has gone wrong, a load test ends by then


class LoadMerchant(Struct, frozen=True):
    secret_key: str
    cards: list[str]  # payment method ids
    merchant: str = ""


class Conditions(Struct, frozen=True):
    """How the providers behave."""

    latency_ms: int = 0
    hanging: float = 0  # the share of calls that get no reply


PROMPT = Conditions()


class Workload:
    def __init__(self, stack: Stack, sellers: list[LoadMerchant]) -> None:
        self.stack = stack
        self.sellers = sellers
        self.outcomes: Counter[str] = Counter()  # of every payment sent, warm-up included

    def client(
        self, connections: int, sellers: Sequence[LoadMerchant] = ()
    ) -> contextlib.AbstractAsyncContextManager[Client]:
        return connected(self.stack.api, payments(sellers or self.sellers), connections, self.outcomes)


def payments(sellers: Sequence[LoadMerchant]) -> Iterator[bytes]:
    """Endless create-and-confirms, over the cards in a shuffled order, each with a fresh idempotency key."""
    draw = random.Random(0)
    halves = []
    for seller in sellers:
        for card in seller.cards:
            body = f"amount={draw.randrange(100, 50_000)}&currency=usd&payment_method={card}&confirm=true"
            head = (
                f"POST /v1/payment_intents HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {seller.secret_key}\r\n"
                f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(body)}\r\n"
                f"Idempotency-Key: {str(uuid.uuid4())[:24]}"
            )
            halves.append((head.encode(), f"\r\n\r\n{body}".encode()))
    draw.shuffle(halves)
    return (b"%b%012x%b" % (head, number, tail) for number, (head, tail) in enumerate(itertools.cycle(halves)))


@contextlib.contextmanager
def own_stack(workers: int | None = None, shards: int | None = None, *, pkcs11: bool = False) -> Iterator[Stack]:
    """With `pkcs11`, the api's and the CDE's keys are in a new SoftHSM token."""
    take_over_process()
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as environment:
        keys = {"keys": msgspec.to_builtins(softhsm_token(Path(folder), environment))} if pkcs11 else None
        with Stack(
            shards=shards, workers=workers, settings=keys and {"api": keys, "cde": keys}, giving_way=True
        ) as stack:
            yield stack


def take_over_process(max_run_s: int = MAX_RUN_S) -> None:
    """For a load test's main function. A signal or the time limit unwinds it, which stops the stack."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, lambda caught, _: sys.exit(f"Stopped by {signal.Signals(caught).name}."))
    signal.alarm(max_run_s)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


async def open_workload(stack: Stack, merchants: int, cards: int) -> Workload:
    return Workload(stack, await vault_cards(stack, await open_accounts(stack, merchants), cards))


async def open_accounts(stack: Stack, merchants: int) -> list[NewMerchant]:
    return msgspec.convert(stack.new_merchants(merchants), list[NewMerchant])


async def vault_cards(stack: Stack, accounts: Sequence[NewMerchant], cards: int) -> list[LoadMerchant]:
    """Enters each card at the CDE as a buyer's browser would."""
    each = max(cards // len(accounts), 1)
    async with _session() as session:
        entering = (_enter_cards(session, stack, account, place * each, each) for place, account in enumerate(accounts))
        return await asyncio.gather(*entering)


async def set_providers(stack: Stack, conditions: Conditions) -> None:
    behaviour: dict[str, Any] = {"latency_ms": conditions.latency_ms}
    if conditions.hanging:
        hang = {"reply": "hang", "callbacks": "none"}
        behaviour |= {"fault": hang, "probability": conditions.hanging, "operations": ["authorize"], "seed": 0}
    async with _session() as session:
        for name in PROVIDERS:
            await _call(session, "PUT", f"{stack.sandbox}/providers/{name}/behaviour", json=behaviour)


async def _enter_cards(
    session: aiohttp.ClientSession, stack: Stack, account: NewMerchant, first: int, count: int
) -> LoadMerchant:
    api, cde, cards = stack.api, stack.cde, []
    for place in range(count):
        if place % MAX_ENTRIES == 0:
            form = {"amount": "100", "currency": "usd"}
            intent = await _call(session, "POST", f"{api}/v1/payment_intents", account.secret_key, data=form)
        digits = f"411122{first + place:09}"
        card = {"number": digits + luhn.calc_check_digit(digits), "exp_month": "12", "exp_year": "2044", "cvc": "737"}
        form = {"type": "card", "client_secret": intent["client_secret"]} | {f"card[{k}]": v for k, v in card.items()}
        method = await _call(session, "POST", f"{cde}/v1/payment_methods", account.publishable_key, data=form)
        cards.append(method["id"])
    return LoadMerchant(account.secret_key, cards, account.id)


@contextlib.asynccontextmanager
async def _session() -> AsyncIterator[aiohttp.ClientSession]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=ENTRIES_AT_ONCE)) as session:
        yield session


async def _call(session: aiohttp.ClientSession, method: str, url: str, key: str = "", **body: Any) -> Any:
    async with session.request(method, url, headers={"Authorization": f"Bearer {key}"} if key else {}, **body) as reply:
        if reply.status != 200:
            raise RuntimeError(f"{method} {url} answered {reply.status}: {await reply.text()}")
        return await reply.json(loads=orjson.loads)
