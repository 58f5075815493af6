"""What the thin server does by itself: its sweep of time-outs, and the ends of connections."""

import asyncio
import gc

import pytest
from structlog.testing import capture_logs

from gateway.core.http import limits, thin_server
from tests.core.http_site import chunked, get, post, serving, until


@pytest.fixture
async def site(monkeypatch):
    monkeypatch.setattr(thin_server, "SWEEP_S", 0.01)
    async with serving(thin=True) as running:
        yield running


@pytest.fixture
async def client(site):
    return await site.connect()


@pytest.fixture
def shorten(monkeypatch):
    return lambda *names: [monkeypatch.setattr(limits, name, 0.05) for name in names]


def open_connections():
    serving_code = thin_server.ThinConnection._run.__code__
    return sum(task.get_coro().cr_code is serving_code for task in asyncio.all_tasks())


@pytest.mark.parametrize(
    ("limit", "start"),
    [("HEAD_TIMEOUT_S", b"GET /"), ("BODY_TIMEOUT_S", get("/", "Content-Length: 100000", method="POST"))],
)
async def test_a_request_that_trickles_in_runs_out_of_time(client, shorten, limit, start):
    shorten(limit)
    answering = asyncio.create_task(client.ask(start))
    while not (await asyncio.wait([answering], timeout=0.01))[0]:
        client.send(b"a")
    assert answering.result().status == 408


@pytest.mark.parametrize("requests", [0, 1])
async def test_an_idle_connection_is_closed(site, shorten, requests):
    shorten("IDLE_TIMEOUT_S")
    client = await site.connect()
    for _ in range(requests):
        await client.ask(get("/") + b"\r\n")
    assert await client.is_closed()


async def test_a_slow_handler_is_under_no_time_limit(site, client, shorten):
    client.send(get("/held"))
    await until(lambda: site.started)
    shorten("IDLE_TIMEOUT_S", "HEAD_TIMEOUT_S", "BODY_TIMEOUT_S", "LINGER_TIMEOUT_S")
    second = await site.connect()
    second.send(get("/held"))
    await asyncio.sleep(0.2)
    site.release.set()
    assert [(await each.answer()).status for each in (client, second)] == [201, 201]


@pytest.mark.parametrize("sent", [post("/unread", b"whole")[:-1], b"not HTTP"])
async def test_a_client_that_lingers_after_an_early_answer_is_disconnected(client, shorten, sent):
    shorten("LINGER_TIMEOUT_S")
    await client.ask(sent)
    await until(lambda: not open_connections())


async def test_a_client_that_never_reads_is_disconnected(site, client, shorten):
    shorten("IDLE_TIMEOUT_S")
    client.send(get("/stream?pages=100000"))
    await until(lambda: site.started and not open_connections())


async def test_a_stream_ends_with_its_client(site, client):
    client.send(get("/stream?pages=100000"))
    await until(lambda: site.pages_made)
    with capture_logs() as logged:
        client.writer.transport.abort()
        await until(lambda: not open_connections())
    assert (site.pages_made < 1_000, logged) == (True, [])


async def test_a_client_that_half_closes_still_gets_its_answers(site, client):
    client.send(post("/held", b"a") + get("/") + post("/", b"whole")[:-1])
    client.writer.write_eof()
    await until(lambda: site.started)
    site.release.set()
    assert [(await client.answer()).status for _ in range(3)] == [201, 201, 400]
    assert await client.is_closed()


async def test_requests_before_bad_bytes_are_answered_and_none_after_them(site, client):
    client.send(get("/") + b"not HTTP\r\n\r\n" + get("/") * 100_000)
    assert [(await client.answer()).status for _ in range(2)] == [201, 400]
    assert (await client.is_closed(), len(site.started)) == (True, 1)


@pytest.mark.parametrize(
    "end", [b"x\r\n", b"1;" + b"a" * 9_000, b"0\r\nA: " + b"a" * 9_000, b"0\r\n" + b"A: a\r\n" * 200], ids=len
)
async def test_a_body_whose_framing_is_bad_or_endless_is_refused(client, end):
    answer = await client.ask(chunked("/", [b"a"]).removesuffix(b"0\r\n\r\n") + end)
    assert (answer.status, answer.headers["connection"], await client.is_closed()) == (400, "close", True)


@pytest.mark.parametrize("query", ["A=b%0D%0Ac", "A=%00", "A:=b", "=b"])
async def test_an_answer_with_a_forbidden_header_is_a_logged_bug(client, query):
    with capture_logs() as logged:
        answer = await client.ask(get(f"/?{query}"))
    assert (answer.status, len(logged)) == (500, 1)
    assert answer.headers["request-id"] in answer.json["error"]["message"]


async def test_a_handler_cannot_change_the_framing(client):
    for _ in range(2):
        assert (await client.ask(get("/?content-length=1&Transfer-Encoding=chunked"))).json["path"] == "/"


async def test_connections_leave_nothing_for_the_garbage_collector(site):
    gc.collect()
    gc.disable()
    try:
        for sent in (get("/"), post("/", b"a", "Connection: close"), b"not HTTP"):
            client = await site.connect()
            await client.ask(sent)
            client.writer.close()
        await until(lambda: not open_connections())
        site.started.clear()
        site.finished.clear()
        await asyncio.sleep(0)
        assert not [each for each in gc.get_objects() if type(each) is thin_server.ThinConnection]
    finally:
        gc.enable()
