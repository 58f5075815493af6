"""The real collections service on a store of its own, inside the test's event loop."""

import contextlib
import json
import secrets

import aiohttp

from gateway.collections.service import serve_with_clock
from gateway.core.clock import Clock
from gateway.core.runner import Role
from gateway.core.settings import Collections, Settings
from gateway.dev.ports import HOST, free_block
from gateway.storage.stores import collections_schema
from loadtests.harness.servers import fresh_store
from tests.support.books import until

SCHEMA = collections_schema(Settings("sandbox"))


def as_bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


class Service:
    """Move `clock.offset_ms` to advance its business time."""

    def __init__(self, context, session):
        self.context, self.session = context, session
        self.settings, self.database, self.clock = context.settings, context.database, context.clock
        self.store, self.key, self.url = context.section.store, context.section.key, context.section.url

    async def call(self, method, path, json=None, **options):
        """The status and the decoded body."""
        async with self.session.request(method, self.url + path, json=json, **options) as response:
            return response.status, await response.json()

    async def ok(self, method, path, json=None, **options):
        status, body = await self.call(method, path, json, **options)
        assert status in (200, 201), (status, body)
        return body

    async def get(self, path, **query):
        return await self.ok("GET", path, params=query)

    async def post(self, path, json=None):
        return await self.ok("POST", path, json)

    async def send(self, body):
        """One account update, as a dict or as bytes."""
        return await self.ok("POST", "/v1/account-updates", data=as_bytes(body))

    async def send_many(self, bodies):
        data, headers = b"\n".join(map(as_bytes, bodies)), {"Content-Type": "application/x-ndjson"}
        async with self.session.post(f"{self.url}/v1/account-updates", data=data, headers=headers) as response:
            assert response.status == 200, await response.text()
            return [json.loads(line) for line in (await response.read()).splitlines()]

    async def queue(self, name, **query):
        """Every entry, over as many pages as it takes."""
        page = await self.get(f"/v1/queues/{name}", **query)
        return page["data"] + (await self.queue(name, **query | {"after": page["next"]}) if page["next"] else [])

    async def activate(self, version, late):
        await self.post("/v1/rule-versions", {"version": version, "L": late, "acceptedSchemaVersions": ["2.0"]})
        return await self.post(f"/v1/rule-versions/{version}/activate")

    async def swept(self, version):
        async def complete():
            return (await self.get(f"/v1/rule-versions/{version}"))["sweep"] == "complete"

        await until(complete)


@contextlib.asynccontextmanager
async def collections_service(postgres, *, store=None, clock=None, settings=None, mode="sandbox", **section):
    """`store` is an earlier service's, for a restart or a second process. `settings` holds other sections."""
    store, role = store or await fresh_store(postgres, collections_schema(Settings(mode))), Role("collections")
    with free_block() as port:
        own = Collections(store, **{"key": secrets.token_hex(24), "listen": f"{HOST}:{port}"} | section)
        async with (
            serve_with_clock(Settings(mode, collections=own, **settings or {}), role, clock or Clock()) as context,
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {own.key}"}) as session,
        ):
            yield Service(context, session)
    assert not role.failed, "a background task crashed"
