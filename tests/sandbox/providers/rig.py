"""Plays the gateway's part: calls the simulators through the real adapters, and receives their callbacks."""

import asyncio
import contextlib
import secrets
import time

import aiohttp
from msgspec.structs import replace

from adapters.interface import Account, Card, HttpReply
from adapters.registry import ADAPTERS
from adapters.sandbox import PROVIDERS, TEST_CARDS
from adapters.vocabulary import Call, Reason, Step, unknown
from gateway.core.http import Response, listen, read_body
from gateway.core.settings import Payments, Sandbox, Settings
from gateway.dev.ports import HOST, free_block

SECRET = "the-simulators-key-in-these-tests"
ACCOUNT = Account({"secret": SECRET}, {})
RETURN_URL = "https://shop.example/return?order=1"
WAIT_S = 15


class Rig:
    def __init__(self, session, port, directory):
        self.session = session
        self.url = f"http://{HOST}:{port}"
        self.settings = Settings(
            "sandbox",
            payments=Payments(f"http://{HOST}:{port + 1}"),
            sandbox=Sandbox(SECRET, str(directory), f"{HOST}:{port}", self.url, ops_listen=f"{HOST}:{port + 2}"),
        )
        self.intent = "pi_1"
        self.callback_status = 200
        self.first_statuses = []  # used up before that one
        self.notices = []
        self.nonces = []

    async def receive(self, request):
        adapter = ADAPTERS[PROVIDERS[request.path.removeprefix("/callbacks/")]]
        body = await read_body(request)
        headers = {name.lower(): value for name, value in request.headers.items()}
        verified = adapter.verify_callback(headers, body, ACCOUNT, int(time.time()))
        self.nonces.append(verified.nonce)
        self.notices += adapter.read_callback(body, verified.event_id)
        return Response(status=self.first_statuses.pop(0) if self.first_statuses else self.callback_status)

    async def wait_for_notices(self, count):
        async with asyncio.timeout(WAIT_S):
            while len(self.notices) < count:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return self.notices

    async def gets_no_notices(self):
        await asyncio.sleep(0.2)  # four of the callback sender's polls
        return not self.notices

    def call(self, step=Step.AUTHORIZE, amount=1099, currency="usd", provider="card_a", **fields):
        reference = f"op_{secrets.token_hex(4)}"
        return Call(provider, step, reference, self.intent, amount, currency, 0, return_url=RETURN_URL, **fields)

    async def send(self, call, card="pm_card_visa", *, account=ACCOUNT, timeout_s=WAIT_S):
        adapter = ADAPTERS[PROVIDERS[call.provider]]
        has_card = call.step is Step.AUTHORIZE and adapter.capabilities.rail == "card"
        request = adapter.request(call, Card(TEST_CARDS.get(card, card), 12, 2099) if has_card else None, account)
        return await self._exchange(call, request, adapter.read_reply, timeout_s)

    async def inquire(self, call, *, account=ACCOUNT):
        adapter = ADAPTERS[PROVIDERS[call.provider]]
        return await self._exchange(call, adapter.inquiry(call, account), adapter.read_inquiry, WAIT_S)

    async def _exchange(self, call, request, read, timeout_s):
        url = f"{self.url}/providers/{call.provider}{request.path}"
        try:
            async with (
                asyncio.timeout(timeout_s),
                self.session.request(request.method, url, headers=request.headers, data=request.body) as response,
            ):
                return read(call, HttpReply(response.status, await response.read()))
        except TimeoutError:
            return unknown(Reason.TIMEOUT)
        except aiohttp.ClientError:
            return unknown(Reason.CONNECTION_LOST)

    async def pay(self, card="pm_card_visa", **fields):
        """The call, as the gateway would hold it afterwards, and its result."""
        call = self.call(**fields)
        result = await self.send(call, card)
        return replace(call, provider_ref=result.provider_ref), result

    async def pay_by_upi(self):
        order = self.call(Step.PREPARE, 50_000, "inr", "upi_a")
        call = replace(order, step=Step.AUTHORIZE, prepared=(await self.send(order)).provider_ref)
        result = await self.send(call)
        return replace(call, provider_ref=result.provider_ref), result

    def after(self, attempt, step, amount=None, **fields):
        amount = attempt.amount if amount is None else amount
        return self.call(step, amount, attempt.currency, attempt.provider, attempt_ref=attempt.provider_ref, **fields)

    async def then(self, attempt, step, amount=None, **fields):
        return await self.send(self.after(attempt, step, amount, **fields))

    async def press(self, url, result, **params):
        async with self.session.post(url, params=params, data={"result": result}, allow_redirects=False) as response:
            await response.read()
            return response

    async def page(self, url, **params):
        async with self.session.get(url, params=params) as response:
            return await response.text()

    async def control(self, method, path, body=None, status=200):
        async with self.session.request(method, self.url + path, json=body) as response:
            assert response.status == status, await response.text()
            return await response.json()

    async def post(self, path, expect=200, **fields):
        return await self.control("POST", path, {"payment_intent": self.intent} | fields, expect)

    async def script(self, operation, **behaviour):
        await self.post("/scripts", operation=operation, **behaviour)

    async def set_behaviour(self, provider="card_a", **behaviour):
        await self.control("PUT", f"/providers/{provider}/behaviour", behaviour)

    async def journal(self):
        return (await self.control("GET", f"/journal?payment_intent={self.intent}"))["data"]

    async def approvals(self):
        return [(entry["operation"], entry["approved"]) for entry in await self.journal()]


@contextlib.asynccontextmanager
async def gateway_side(directory):
    with free_block() as port:
        async with aiohttp.ClientSession() as session:
            rig = Rig(session, port, directory)
            async with listen(f"{HOST}:{port + 1}", rig.receive):
                yield rig
