"""What the suite can be run against: the model in memory, or a service over HTTP."""

import asyncio
import contextlib
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, Protocol
from urllib.parse import quote

import aiohttp
import msgspec
import orjson

from gateway.collections.segmentation import model
from gateway.collections.segmentation.model import Record, RuleVersion
from gateway.core.errors import Refusal, Unavailable

CALL_TIMEOUT_S = 30
SWEEP_TIMEOUT_S = 300  # a sweep of two million accounts
POLL_S = 0.1

Json = dict[str, Any]
SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError)  # another implementation may answer with anything


class FixtureMismatch(Exception):
    """The implementation did not do what a fixture says."""


class Implementation(Protocol):
    async def send(self, update: Json) -> Json: ...
    async def record(self, account_id: str) -> Json | None: ...
    async def decisions(self, account_id: str) -> list[Json]: ...
    async def positions(self, queue: model.allocation.Queue) -> dict[str, int]: ...
    async def activate(self, rules: RuleVersion) -> None: ...
    async def attempts(self, account_id: str) -> int | None:
        """How many attempts of its pull have failed, or None if it has no way to say."""


class LibraryImplementation:
    def __init__(self) -> None:
        self._rules = model.RULES_1_0
        self._records: dict[str, Record] = {}
        self._decisions: dict[str, list[Json]] = {}
        self._attempts: Counter[str] = Counter()

    async def send(self, update: Json) -> Json:
        read = model.read_update(msgspec.json.encode(update))
        account_id = read.account_id if isinstance(read, model.Update) else ""
        step = model.process(self._records.get(account_id), read, self._rules, secrets.token_hex(16))
        self._record_step(account_id, step, "HostUpdate")
        return {"classification": step.classification, "record": await self.record(account_id)}

    def _record_step(self, account_id: str, step: model.Step, trigger: str) -> None:
        self._attempts[account_id] += step.failed_pull
        if step.decided and step.record:
            self._records[account_id] = step.record
            self._decisions.setdefault(account_id, []).append({"trigger": trigger, "ruleVersion": self._rules.version})

    async def record(self, account_id: str) -> Json | None:
        found: Json | None = orjson.loads(model.encode_record(self._records.get(account_id)))
        return found

    async def decisions(self, account_id: str) -> list[Json]:
        return list(self._decisions.get(account_id, ()))

    async def positions(self, queue: model.allocation.Queue) -> dict[str, int]:
        return model.positions((record.A for record in self._records.values()), queue)

    async def activate(self, rules: RuleVersion) -> None:
        self._rules = rules
        for account_id, record in list(self._records.items()):
            self._record_step(account_id, model.activate(record, account_id, rules), "RuleActivation")

    async def attempts(self, account_id: str) -> int | None:
        return self._attempts[account_id]


class RemoteImplementation:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session = session
        self._url = url.rstrip("/")

    async def call(self, method: str, path: str, body: object = None, *, tolerated: tuple[int, ...] = ()) -> Any:
        """The decoded answer, or None for a status that is tolerated."""
        try:
            async with self._session.request(method, self._url + path, json=body, allow_redirects=False) as response:
                answer = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"Cannot reach {self._url}: {str(error) or 'no answer in time'}") from None
        if response.status in (401, 403):
            raise Refusal(None, f"{self._url} refused the key. Give its collections key.")
        if response.status in tolerated:
            return None
        if not 200 <= response.status < 300:
            raise FixtureMismatch(f"{method} {path} was answered with {response.status}: {answer[:200]!r}")
        try:
            return msgspec.json.decode(answer or b"null")  # orjson would round a wrong, huge amount
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise FixtureMismatch(f"{method} {path} was not answered with JSON: {answer[:200]!r}") from None

    async def send(self, update: Json) -> Json:
        return dict(await self.call("POST", "/v1/account-updates", update))

    async def record(self, account_id: str) -> Json | None:
        found: Json | None = await self.call("GET", f"/v1/accounts/{account_id}", tolerated=(404,))
        return found

    async def decisions(self, account_id: str) -> list[Json]:
        found = await self.call("GET", f"/v1/accounts/{account_id}/decisions", tolerated=(404,)) or []
        return list(found["data"] if isinstance(found, dict) else found)

    async def positions(self, queue: model.allocation.Queue) -> dict[str, int]:
        found: dict[str, int] = {}
        after = ""
        while True:
            page, count = await self.call("GET", f"/v1/queues/{queue}{after}"), len(found)
            found |= {entry["accountId"]: entry["position"] for entry in page["data"]}
            if not page.get("next") or len(found) == count:
                return found
            after = f"?after={quote(str(page['next']), safe='')}"

    async def activate(self, rules: RuleVersion) -> None:
        """Either step may have been done already. The sweep, and then the fixtures, show whether it took."""
        path = f"/v1/rule-versions/{quote(rules.version, safe='')}"
        await self.call("POST", "/v1/rule-versions", msgspec.to_builtins(rules), tolerated=(409,))
        await self.call("POST", f"{path}/activate", tolerated=(409,))
        for _ in range(int(SWEEP_TIMEOUT_S / POLL_S)):
            if (sweep := (await self.call("GET", path)).get("sweep")) != "running":
                break
            await asyncio.sleep(POLL_S)
        if sweep != "complete":
            raise FixtureMismatch(f"the sweep of rule version {rules.version} is {sweep}, not complete")

    async def attempts(self, account_id: str) -> int | None:
        pull = await self.call("GET", f"/v1/accounts/{account_id}/pull", tolerated=(404, 405))
        return None if pull is None else int(pull["attempts"])


@contextlib.asynccontextmanager
async def open_remote(url: str, key: str) -> AsyncIterator[RemoteImplementation]:
    """Puts back the rule version that was active, if the service can list its versions, and otherwise leaves 1.0."""
    headers, timeout = {"Authorization": f"Bearer {key}"}, aiohttp.ClientTimeout(total=CALL_TIMEOUT_S)
    async with aiohttp.ClientSession(headers=headers, timeout=timeout) as session:
        target = RemoteImplementation(session, url)
        try:
            listing = await target.call("GET", "/v1/rule-versions", tolerated=(404, 405))
            listing = listing if isinstance(listing, dict) else {}
            if listing.get("mode") == "live":
                raise Refusal(None, f"{url} is live. The suite adds accounts and changes the rules, so use a sandbox.")
            active = [msgspec.convert(each, RuleVersion) for each in listing.get("data", ()) if each.get("active")]
            await target.activate(model.RULES_1_0)
            try:
                yield target
            finally:
                for rules in active:
                    await target.activate(rules)
        except (FixtureMismatch, *SHAPE_ERRORS) as mismatch:
            raise Refusal(None, f"{url} does not serve rule versions as the suite needs: {mismatch}") from None
