"""The simulated host's routes and jobs: it publishes account snapshots, answers pulls, and confirms payments."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import aiohttp
import orjson
from msgspec import Struct

from gateway.collections.app import read_json
from gateway.collections.segmentation.model.schema import ACCOUNT_ID
from gateway.core.clock import Clock, iso
from gateway.core.errors import Refusal, Unavailable, no_such
from gateway.core.http import Request, Response, json_response
from gateway.core.runner import Role
from gateway.core.settings import Collections, Settings, required
from gateway.sandbox.host.accounts import HostAccount, HostAccountStore, snapshot, with_host_seq

Route = tuple[str, str, Callable[[Request, str], Awaitable[Response]]]

POLL_S = 0.25  # how late a confirmation, or a deferred answer, can be
TIMEOUT_S = 10
MAX_DEFERRED_ANSWERS = 10_000  # an older one is dropped, and its pull is repeated


class _Pull(Struct, frozen=True, rename="camel"):
    account_id: str
    reconciliation_request_id: str


@contextlib.asynccontextmanager
async def open_host(settings: Settings, role: Role, clock: Clock) -> AsyncIterator[list[Route]]:
    if settings.collections is None:
        yield []
        return
    with contextlib.closing(HostAccountStore(Path(required(settings.sandbox, "sandbox").directory))) as accounts:
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_S)
        async with aiohttp.ClientSession(timeout=timeout, json_serialize_bytes=orjson.dumps) as session:
            host = Host(accounts, session, settings.collections, clock)
            async with (
                role.repeating(host.send_deferred_answers, POLL_S),
                role.repeating(host.confirm_payments, POLL_S),
            ):
                yield host.table()


class Host:
    def __init__(
        self, accounts: HostAccountStore, session: aiohttp.ClientSession, peer: Collections, clock: Clock
    ) -> None:
        self._accounts = accounts
        self._session = session
        self._peer = peer
        self._clock = clock
        self._deferred: deque[dict[str, object]] = deque(maxlen=MAX_DEFERRED_ANSWERS)

    def table(self) -> list[Route]:
        return [
            ("PUT", "/host/accounts/{id}", self._put),
            ("GET", "/host/accounts/{id}", self._get),
            ("POST", "/host/snapshot-requests", self._answer),
        ]

    async def _put(self, request: Request, account_id: str) -> Response:
        if not ACCOUNT_ID.match(account_id):
            raise Refusal("parameter_invalid", "An account's id is ten capital letters or digits.", param="id")
        given = await read_json(request, HostAccount)
        self._accounts.put(account_id, account := with_host_seq(self._accounts.get(account_id), given))
        update = snapshot(account_id, account, self._clock.now_ms())
        result = await self._call("POST", "/v1/account-updates", update) if account.publishes else None
        return json_response({"account": account, "result": result})

    async def _get(self, _request: Request, account_id: str) -> Response:
        return json_response({"account": self._require_account(account_id)})

    async def _answer(self, request: Request, _id: str) -> Response:
        pull = await read_json(request, _Pull)
        account = self._require_account(pull.account_id)
        update = snapshot(pull.account_id, account, self._clock.now_ms(), pull.reconciliation_request_id)
        if account.answers == "at_once":
            return json_response(update)
        if account.answers == "invalid":
            return json_response(update | {"status": account.status.lower()})
        if account.answers == "later":
            self._deferred.append(update)
        return json_response({}, 202)

    def _require_account(self, account_id: str) -> HostAccount:
        if (account := self._accounts.get(account_id)) is None:
            raise no_such("account at this host", account_id)
        return account

    async def send_deferred_answers(self) -> bool:
        if self._deferred:
            await self._call("POST", "/v1/account-updates", self._deferred.popleft())
        return bool(self._deferred)

    async def confirm_payments(self) -> bool:
        """A real host learns of an outcome from its payment provider. This one reads it in the collections feed."""
        if self._accounts.is_empty():
            return False
        page = await self._call("GET", f"/v1/changes?limit=1000&after={(cursor := self._accounts.cursor())}")
        for change in page["data"]:
            if _has_outcome(change) and (account := self._accounts.get(change["accountId"])) and account.confirms:
                # It names no account: the log may since have moved the attempt, and a refusal would stop the feed here.
                signal = {"type": "EntityUpdateConfirmed", "attemptId": change["attemptId"]}
                await self._call("POST", "/v1/payment-signals", signal | {"appliedAt": iso(self._clock.now_ms())})
        if page["next"] != cursor:
            self._accounts.move_cursor(page["next"])
        return bool(page["hasMore"])

    async def _call(self, method: str, path: str, body: object = None) -> Any:
        url, headers = self._peer.url + path, {"Authorization": f"Bearer {self._peer.key}"}
        try:
            async with self._session.request(method, url, json=body, headers=headers, raise_for_status=True) as answer:
                return await answer.json(loads=orjson.loads)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"collections: {str(error) or 'no answer in time'}") from None


def _has_outcome(change: dict[str, Any]) -> bool:
    return bool(change.get("outcome")) and (change["to"] == "Resolving" or change["from"] == "Indeterminate")
