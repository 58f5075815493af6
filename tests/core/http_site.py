"""A site with one route for each thing that a handler can do, and a client that h11 holds to the protocol."""

import asyncio
import contextlib

import h11
import msgspec

from gateway.core.http import Response, json_response, listen, read_body
from gateway.dev.ports import HOST, free_block

PAGE = bytes(64 * 1024)


def get(target, *headers, method="GET", version="1.1"):
    return "\r\n".join([f"{method} {target} HTTP/{version}", "Host: a", *headers, "", ""]).encode()


def post(target, body, *headers):
    return get(target, f"Content-Length: {len(body)}", *headers, method="POST") + body


def chunked(target, parts, *headers):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in [*parts, b""])
    return get(target, "Transfer-Encoding: chunked", *headers, method="POST") + chunks


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


class Site:
    def __init__(self):
        self.started, self.finished = [], []
        self.release = asyncio.Event()
        self.pages_made = 0
        self.port = 0
        self.clients = []
        self.listening = contextlib.AsyncExitStack()

    async def handle(self, request):
        self.started.append(request)
        try:
            return await self._route(request)
        finally:
            self.finished.append(request)

    async def _route(self, request):
        match request.path:
            case "/held":
                await self.release.wait()
            case "/unread":
                return json_response({})
            case "/bug":
                raise KeyError("a bug")
            case "/empty":
                return Response(status=int(request.query["status"]))
            case "/page":
                return Response(body=PAGE)
            case "/html":
                response = Response(text="é", content_type="text/html")
                response.set_cookie("a", "b")
                return response
            case "/stream":
                return Response(body=self._pages(int(request.query["pages"]), "fails" in request.query))
        body = (await read_body(request)).decode("latin-1")
        seen = {"method": request.method, "path": request.path, "body": body, "note": request.headers.get("NOTE")}
        response = json_response(seen, int(request.headers.get("Status", 201)))
        response.headers.update(request.query)
        return response

    async def _pages(self, count, fails):
        for _ in range(count):
            self.pages_made += 1
            yield PAGE
            yield b""
        if fails:
            raise KeyError("a bug")

    async def connect(self, **options):
        self.clients.append(Client(*await asyncio.open_connection(HOST, self.port, **options)))
        return self.clients[-1]


@contextlib.asynccontextmanager
async def serving(**options):
    site = Site()
    with free_block() as site.port:
        async with site.listening:
            await site.listening.enter_async_context(listen(f"{HOST}:{site.port}", site.handle, **options))
            yield site
            site.release.set()
            for client in site.clients:
                client.writer.transport.abort()


class Answer(msgspec.Struct):
    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def json(self):
        return msgspec.json.decode(self.body)


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.send = reader, writer, writer.write
        self._unread = b""

    async def answer(self, method="GET"):
        peer, body = h11.Connection(h11.CLIENT), b""
        peer.send(h11.Request(method=method, target="/", headers=[("Host", "a")]))
        if self._unread:
            peer.receive_data(self._unread)
        while not isinstance(event := peer.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                peer.receive_data(await asyncio.wait_for(self.reader.read(len(PAGE)), 20))
            elif isinstance(event, h11.Data):
                body += event.data
            else:
                head = event
                if isinstance(event, h11.InformationalResponse):
                    break
        self._unread = peer.trailing_data[0]
        return Answer(head.status_code, {name.decode(): value.decode() for name, value in head.headers}, body)

    async def ask(self, request, method="GET"):
        self.send(request)
        return await self.answer(method)

    async def is_closed(self):
        """With nothing more said."""
        return self._unread + await asyncio.wait_for(self.reader.read(), 20) == b""
