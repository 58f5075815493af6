"""The HTTP client, against loopback servers that misbehave."""

import asyncio
import contextlib
import time

import pytest

from adapters.interface import HttpReply, HttpRequest
from cde_proxy.egress import HttpFailure, Pool
from cde_proxy.egress import pool as pool_module
from cde_proxy.egress.connection import MAX_REPLY_BYTES
from gateway.core.clock import real_ms
from gateway.core.settings import SettingsError
from gateway.core.tls import client_tls, server_tls
from tests.cde_proxy.peers import Scripted, always, http, refusing_port, self_signed, until

POST = HttpRequest("POST", "/pay", {"X-Key": "k"}, b"body")
OK = HttpReply(200, b"{}")
SYSTEM_TLS = client_tls(None)
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def pool_of(url, tls=SYSTEM_TLS, *arguments, **options):
    return contextlib.closing(Pool(url, tls, *arguments, **options))


def fetch(pool, request=POST, within_ms=8_000):
    return pool.fetch(request, real_ms() + within_ms)


@contextlib.asynccontextmanager
async def proxy_to(port, heads, reply=b"HTTP/1.1 200 OK\r\n\r\n"):
    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65_536):
                writer.write(data)

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(reply)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with contextlib.closing(await asyncio.start_server(tunnel, "127.0.0.1", 0)) as server:
        yield f"http://user:p%40ss@127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_requests_go_under_the_base_path_on_one_kept_connection():
    async with Scripted() as server:
        with pool_of(f"{server.url}/v72") as pool:
            assert [await fetch(pool), await fetch(pool, HttpRequest("GET", "/ask?a=1", {}))] == [OK, OK]
    host = b"Host: 127.0.0.1:%d\r\n" % server.port
    assert server.requests == [
        b"POST /v72/pay HTTP/1.1\r\n%bX-Key: k\r\nContent-Length: 4\r\n\r\nbody" % host,
        b"GET /v72/ask?a=1 HTTP/1.1\r\n%b\r\n" % host,
    ]
    assert server.connections == 1


@pytest.mark.parametrize(
    ("written", "outcome"),
    [
        (CHUNKED + b"1\r\n{\r\n1\r\n}\r\n0\r\n\r\n", OK),
        (b"HTTP/1.0 200 OK\r\n\r\n{}", OK),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + http(), OK),
        (b"HTTP/1.1 204 No Content\r\n\r\n", HttpReply(204, b"")),
        (http(b"", 307, b"Location: /elsewhere\r\n"), HttpReply(307, b"")),
        (b"", HttpFailure(True, "connection_lost")),
        (http()[:-1], HttpFailure(True, "connection_lost")),
        (CHUNKED + b"2\r\n{}\r\n", HttpFailure(True, "connection_lost")),
        (b"HTTP/1.1 200 OK\r\nServer", HttpFailure(True, "connection_lost")),
        (b"4242424242424242\r\n\r\n", HttpFailure(True, "reply_not_http")),
        (http() + http(b"[]"), HttpFailure(True, "reply_not_http")),
        (http(b"x" * MAX_REPLY_BYTES), HttpFailure(True, "reply_too_large")),
    ],
    ids=lambda value: repr(value)[:40],
)
async def test_only_a_whole_reply_counts_and_nothing_is_sent_again(written, outcome):
    async with Scripted() as server:
        with pool_of(server.url) as pool:
            assert await fetch(pool) == OK
            server.answer = always(written, close=True)
            assert await fetch(pool) == outcome
    assert len(server.requests) == 2


async def test_a_reply_that_comes_byte_by_byte_is_read_whole():
    async def trickle(_request, writer):
        for byte in http():
            writer.write(bytes([byte]))
            await asyncio.sleep(0.001)

    async with Scripted(trickle) as server:
        with pool_of(server.url) as pool:
            assert await fetch(pool) == OK


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/a\r\nX: y", {}),
        ("/a b", {}),
        ("@host/", {}),
        ("/", {"X": "a\r\nY: b"}),
        ("/", {"X": "a\n"}),
        ("/", {"X\r\nY": "b"}),
        ("/", {"host": "other"}),
        ("/", {"Transfer-Encoding": "chunked"}),
    ],
)
async def test_text_that_could_reframe_a_request_is_never_written(path, headers):
    async with Scripted() as server:
        with pool_of(server.url) as pool:
            assert await fetch(pool, HttpRequest("POST", path, headers)) == HttpFailure(False, "malformed_request")
    assert server.connections == 0


async def test_a_refused_connection_is_not_sent():
    with refusing_port() as port, pool_of(f"http://127.0.0.1:{port}") as pool:
        outcomes = await asyncio.gather(*(fetch(pool) for _ in range(20)))
    assert outcomes == [HttpFailure(False, "connection_refused")] * 20


async def test_waiting_ends_at_the_deadline_and_a_request_still_queued_is_never_sent():
    async with Scripted(always(b"")) as server:
        with pool_of(server.url, max_connections=1) as pool:
            outcomes = await asyncio.gather(*(fetch(pool, within_ms=ms) for ms in (1_200, 1_200, 400)))
            assert outcomes == [
                HttpFailure(True, "timeout"),
                HttpFailure(False, "too_late"),
                HttpFailure(False, "too_late"),
            ]
            await until(lambda: not server.open)
    assert len(server.requests) == 1


async def test_a_stall_while_connecting_does_not_send_after_the_last_moment():
    async with Scripted() as server:
        with pool_of(server.url) as pool:
            asyncio.get_running_loop().call_soon(time.sleep, 0.15)
            assert await fetch(pool, within_ms=600) == HttpFailure(False, "too_late")
    assert server.requests == []


async def test_requests_beyond_the_connection_limit_wait_and_each_gets_its_own_reply():
    async def echo(request, _writer):
        return http(request.partition(b"\r\n\r\n")[2], headers=b"Connection: close\r\n" * request.endswith(b"7"))

    bodies = [b"%d" % number for number in range(200)]
    async with Scripted(echo) as server:
        with pool_of(server.url, max_connections=3) as pool:
            replies = await asyncio.gather(*(fetch(pool, HttpRequest("POST", "/", {}, body)) for body in bodies))
    assert [reply.body for reply in replies] == bodies
    assert server.connections <= 3 + 20


async def test_a_connection_that_idles_is_closed_or_speaks_unasked_is_not_used_again(monkeypatch):
    async with Scripted() as server:
        with pool_of(server.url) as pool:
            for spoil in (
                lambda writer: writer.write(http(b"unasked", 408)),
                lambda writer: writer.write_eof(),
                lambda _: monkeypatch.setattr(pool_module, "IDLE_MS", 100),
            ):
                assert await fetch(pool) == OK
                spoil(*server.open)
                await until(lambda: not server.open)
    assert server.connections == len(server.requests) == 3


async def test_tls_is_verified_for_authority_and_name_before_anything_is_sent(tmp_path):
    right, misnamed = self_signed(tmp_path), self_signed(tmp_path, "misnamed", "127.0.0.2")
    for served, trusted, outcome in [
        (right, right.certificate, OK),
        (right, None, HttpFailure(False, "tls_failed")),
        (misnamed, misnamed.certificate, HttpFailure(False, "tls_failed")),
    ]:
        async with Scripted(tls=server_tls(served)) as server:
            with pool_of(server.url, client_tls(trusted)) as pool:
                assert await fetch(pool) == outcome
        assert len(server.requests) == (outcome == OK)


@pytest.mark.parametrize("secure", [True, False])
async def test_a_proxy_is_asked_for_one_tunnel_that_is_kept(tmp_path, secure):
    tls, heads = self_signed(tmp_path), []
    async with Scripted(tls=server_tls(tls) if secure else None) as server, proxy_to(server.port, heads) as proxy:
        with pool_of(server.url, client_tls(tls.certificate), proxy) as pool:
            assert [await fetch(pool), await fetch(pool)] == [OK, OK]
    target = b"127.0.0.1:%d" % server.port
    login = b"Proxy-Authorization: Basic dXNlcjpwQHNz"
    assert heads == [b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n%b\r\n\r\n" % (target, target, login)]


@pytest.mark.parametrize(("reply", "cause"), [(http(b"no", 407), "proxy_refused"), (http(b""), "tls_failed")])
async def test_a_refusing_proxy_or_an_untrusted_server_behind_it_is_not_sent(tmp_path, reply, cause):
    async with Scripted(tls=server_tls(self_signed(tmp_path))) as server, proxy_to(server.port, [], reply) as proxy:
        with pool_of(server.url, SYSTEM_TLS, proxy) as pool:
            assert await fetch(pool) == HttpFailure(False, cause)
    assert server.requests == []


@pytest.mark.parametrize("url", ["http://127.0.0.1:99999", "http://a..b", "http://u:p@127.0.0.1", "http://127.0.0.1?a"])
async def test_an_unusable_base_url_is_refused_at_start(url):
    with pytest.raises(SettingsError):
        Pool(url, SYSTEM_TLS)
