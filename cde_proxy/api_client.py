"""The CDE's client of the api's internal listener."""

import msgspec
from msgspec import Struct

from adapters.interface import HttpReply, HttpRequest
from cde_proxy.egress import HttpFailure, Pool
from gateway.core.clock import real_ms
from gateway.core.errors import Unavailable

API_TIMEOUT_MS = 6_000  # longer than the api waits for its own stores


class ApiClient:
    def __init__(self, pool: Pool, link_secret: str) -> None:
        self._pool = pool
        self._headers = {"Authorization": f"Bearer {link_secret}", "Content-Type": "application/json"}

    async def ask(self, path: str, question: Struct) -> HttpReply:
        request = HttpRequest("POST", path, self._headers, msgspec.json.encode(question))
        reply = await self._pool.fetch(request, real_ms() + API_TIMEOUT_MS)
        if isinstance(reply, HttpFailure):
            raise Unavailable(f"the api: {reply.cause}")
        return reply
