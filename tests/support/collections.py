"""The real collections service on a store of its own, inside the test's event loop."""

import contextlib
import secrets

import aiohttp

from gateway.collections.service import serve_on
from gateway.core.clock import Clock
from gateway.core.runner import Role
from gateway.core.settings import Collections, Settings
from gateway.sandbox.stack.ports import HOST, free_block
from gateway.storage.stores import collections_schema
from tests.support.servers import fresh_store

SCHEMA = collections_schema(Settings("sandbox"))


class Service:
    """Move `clock.offset_ms` to advance its business time."""

    def __init__(self, plane, session):
        self.plane, self.session = plane, session
        self.settings, self.database, self.clock = plane.settings, plane.database, plane.clock
        self.store, self.key, self.url = plane.section.store, plane.section.key, f"http://{plane.section.listen}"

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


@contextlib.asynccontextmanager
async def collections_service(postgres, *, store=None, clock=None, settings=None, **section):
    """`store` is an earlier service's, for a restart or a second process. `settings` holds other sections."""
    store, role = store or await fresh_store(postgres, SCHEMA), Role("collections")
    with free_block() as port:
        own = Collections(store, **{"key": secrets.token_hex(24), "listen": f"{HOST}:{port}"} | section)
        async with (
            serve_on(Settings("sandbox", collections=own, **settings or {}), role, clock or Clock()) as plane,
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {own.key}"}) as session,
        ):
            yield Service(plane, session)
    assert not role.failed, "a background task crashed"
