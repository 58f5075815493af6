"""A client cannot tell the two servers apart."""

import asyncio
import random
import ssl
from email.utils import parsedate_to_datetime

import h11
import pytest
from structlog.testing import capture_logs

from gateway.core.http import MAX_BODY_BYTES, limits
from gateway.core.http.limits import MAX_HEADERS, MAX_LINE_BYTES
from tests.cde_proxy.peers import self_signed
from tests.core.http_site import PAGE, chunked, get, post, serving, until

CARD = "4242424242424242"


@pytest.fixture(params=[False, True], ids=["aiohttp", "thin"])
def thin(request):
    return request.param


@pytest.fixture
async def site(thin):
    async with serving(thin=thin) as running:
        yield running


@pytest.fixture
async def client(site):
    return await site.connect()


@pytest.mark.parametrize("target", ["/", "/?Added=1"])
async def test_answers_are_framed_on_a_connection_that_stays_open(client, target):
    client.send(get(target, method="HEAD") + post(target, b"ok") * 2)
    assert int((await client.answer("HEAD")).headers["content-length"]) > 0
    answers = [await client.answer(), await client.answer()]
    for answer in answers:
        assert (answer.status, answer.headers["content-type"], answer.json["body"]) == (201, "application/json", "ok")
        assert parsedate_to_datetime(answer.headers["date"]).tzname() == "UTC"
        assert ("added" in answer.headers) == (target != "/")
    assert answers[0].headers["request-id"] != answers[1].headers["request-id"]


@pytest.mark.parametrize("sent", [b"GET / HTTP/1.0\r\n\r\n", get("/", "Connection: close")])
async def test_a_connection_closes_when_either_side_asks_for_it(client, sent):
    assert (await client.ask(sent)).status == 201
    assert await client.is_closed()


async def test_an_http_1_0_client_may_ask_for_keep_alive(client):
    for _ in range(2):
        answer = await client.ask(get("/", "Connection: keep-alive", version="1.0"))
        assert (answer.status, answer.headers["connection"]) == (201, "keep-alive")


async def test_a_client_that_expects_100_continue_gets_it(client):
    asked = await client.ask(get("/", "Content-Length: 2", "Expect: 100-continue", method="POST"))
    assert (asked.status, asked.headers) == (100, {})
    assert (await client.ask(b"ok")).json["body"] == "ok"


@pytest.mark.parametrize(("expect", "connection_header"), [(["Expect: 100-continue"], "close"), ([], None)])
async def test_the_connection_closes_if_an_expected_100_continue_was_never_sent(client, expect, connection_header):
    answer = await client.ask(get("/", f"Content-Length: {MAX_BODY_BYTES + 1}", *expect, method="POST"))
    assert (answer.status, answer.headers.get("connection")) == (413, connection_header)
    client.send(bytes(MAX_BODY_BYTES + 1))


async def test_a_status_with_no_name_is_passed_on(client):
    assert (await client.ask(get("/", "Status: 522"))).status == 522


@pytest.mark.parametrize("status", [200, 204, 303, 304])
async def test_an_answer_with_no_body_is_framed(client, status):
    for _ in range(2):
        answer = await client.ask(get(f"/empty?status={status}"))
        assert (answer.status, answer.body) == (status, b"")


async def test_one_of_aiohttps_responses_keeps_its_type_and_cookies(client):
    answer = await client.ask(get("/html"))
    assert (answer.body.decode(), answer.headers["content-type"]) == ("é", "text/html; charset=utf-8")
    assert answer.headers["set-cookie"] == "a=b; Path=/"
    assert (await client.ask(get("/page"))).headers["content-type"] == "application/octet-stream"


@pytest.mark.parametrize(
    ("target", "path"),
    [("/a%20b%2Fc?d=%20", "/a b/c"), ("/%C3%A9+", "/é+"), ("//a/../b#c", "//a/../b"), ("http://a:1/b%21?c=d", "/b!")],
)
async def test_a_path_is_decoded_and_not_normalized(client, target, path):
    assert (await client.ask(get(target))).json["path"] == path


async def test_a_header_is_found_in_any_case_and_the_first_of_two_counts(client):
    assert (await client.ask(get("/", "Notes: 0", "Not: e:", "nOte: \t é 1 \t", "Note: 2"))).json["note"] == "é 1"


@pytest.mark.parametrize("frame", [post, lambda target, body: chunked(target, [body[:9], body[9:]])])
async def test_a_body_may_reach_its_limit_and_no_more(client, frame):
    assert len((await client.ask(frame("/", b"a" * MAX_BODY_BYTES))).json["body"]) == MAX_BODY_BYTES
    assert (await client.ask(frame("/", b"a" * (MAX_BODY_BYTES + 1)))).json["error"]["code"] == "body_too_large"
    assert (await client.ask(get("/"))).status == 201


async def test_a_body_that_nobody_reads_is_not_taken_for_a_request(site, client):
    client.send(post("/unread", get("/bug") * 50_000) + get("/"))
    assert [(await client.answer()).status for _ in range(2)] == [200, 201]
    assert len(site.started) == 2


@pytest.mark.parametrize("frame", [post, lambda target, body, *headers: chunked(target, [body], *headers)])
async def test_an_upgrade_header_is_ignored_and_the_body_is_still_read(client, frame):
    client.send(frame("/", get("/bug"), "Connection: Upgrade", "Upgrade: websocket") + get("/next"))
    assert (await client.answer()).json["body"] == get("/bug").decode()
    assert (await client.answer()).json["path"] == "/next"


@pytest.mark.parametrize(
    "sized",
    [
        lambda extra: get("/" + "a" * (MAX_LINE_BYTES - 1 + extra)),
        lambda extra: get("/", "A: " + "a" * (MAX_LINE_BYTES - 1 + 2 * extra)),  # aiohttp does not count the name
        lambda extra: get("/", *["A: a"] * (MAX_HEADERS - 1 + extra)),
    ],
    ids=["url", "header", "headers"],
)
async def test_a_head_may_reach_its_limits_and_no_more(client, sized):
    assert [(await client.ask(sized(extra))).status for extra in (0, 1)] == [201, 400]


@pytest.mark.parametrize(
    "sent",
    [
        f"{CARD} / HTTP/1.1\r\n\r\n".encode(),
        f"GET /{CARD} HTTP/1.1\r\n\r\n".encode(),
        f"GET /{CARD} HTTP/1.1\nHost: a\n\n".encode(),
        b"\x16\x03\x01\x02\x00",
        b"GET /" + b"a" * 2 * MAX_LINE_BYTES,
        get(CARD),
        get("/é"),
        get("/", f"A {CARD}"),
        get("/", f"A : {CARD}"),
        get("/", "A: b", f" {CARD}"),
        get("/", f"A: {CARD}\0"),
        get("/", "Host: b"),
        get("/", "Content-Type: a", "content-type: b"),
        get("/", "Content-Length: -1"),
        get("/", f"Content-Length: {2**64}"),
        post("/", b"a", "Content-Length: 1"),
        chunked("/", [b"a"], "Content-Length: 1"),
        get("/", "Transfer-Encoding: gzip", method="POST"),
    ],
    ids=lambda sent: repr(sent[:70]),
)
async def test_what_is_not_http_is_refused_and_neither_quoted_nor_logged(site, client, sent, caplog):
    with capture_logs() as logged:
        answer = await client.ask(sent)
        assert await client.is_closed()
    assert (answer.status, answer.json["error"]["type"]) == (400, "invalid_request_error")
    assert answer.headers["request-id"].startswith("req_")
    assert (CARD.encode() in answer.body, logged, caplog.records, site.started) == (False, [], [], [])


async def test_a_bug_is_logged_and_answered_with_the_requests_id(client):
    with capture_logs() as logged:
        answer = await client.ask(get("/bug"))
    assert (answer.status, [line["event"] for line in logged]) == (500, ["request failed"])
    assert answer.headers["request-id"] in answer.json["error"]["message"]
    assert (await client.ask(get("/"))).status == 201


@pytest.mark.parametrize("query", ["A=b%0D%0AInjected:+1", "A=b%0AInjected:+1", "A%0D%0AInjected=1"])
async def test_no_header_can_be_injected_into_an_answer(client, query):
    client.send(get(f"/?{query}"))
    assert b"Injected" not in await client.reader.read()


async def test_pipelined_requests_run_one_at_a_time_and_in_order(site, client):
    client.send(get("/held") + b"".join(post(f"/{number}", b"a") for number in range(200)))
    await until(lambda: site.started)
    await (await site.connect()).ask(get("/other"))
    assert [each.path for each in site.started] == ["/held", "/other"]
    site.release.set()
    assert [(await client.answer()).json["path"] for _ in range(201)] == ["/held", *(f"/{n}" for n in range(200))]


async def is_pushed_back(client, data):
    """Sends until the server stops reading, or far more than the kernel could be holding."""
    for _ in range(64 * 1024 * 1024 // len(data)):
        client.send(data)
        try:
            await asyncio.wait_for(client.writer.drain(), 0.3)
        except TimeoutError:
            return True
    return False


@pytest.mark.parametrize(
    ("first", "more"),
    [(get("/held"), post("/", PAGE)), (get("/held", f"Content-Length: {2**40}", method="POST"), PAGE)],
    ids=["pipeline", "body"],
)
async def test_a_client_cannot_send_far_ahead_of_its_handler(client, first, more):
    client.send(first)
    assert await is_pushed_back(client, more)


@pytest.mark.parametrize("sent", [get("/page") * 1_000, get("/stream?pages=1000")], ids=["pipeline", "stream"])
async def test_answers_are_made_no_faster_than_the_client_reads_them(site, client, sent):
    client.send(sent)
    await until(lambda: site.finished)
    await asyncio.sleep(0.2)
    assert len(site.started) + site.pages_made < 500
    received = 0
    while received < 1_000 * len(PAGE):
        received += len(part := await client.reader.read(len(PAGE)))
        assert part


async def test_a_streamed_answer_is_chunked_or_ends_with_an_http_1_0_clients_connection(client):
    assert (await client.ask(get("/stream?pages=3"))).body == PAGE * 3
    assert (await client.ask(get("/stream?pages=3", method="HEAD"), "HEAD")).body == b""
    assert (await client.ask(get("/stream?pages=3", version="1.0"))).body == PAGE * 3
    assert await client.is_closed()


async def test_a_stream_that_fails_does_not_look_whole(client):
    with pytest.raises((h11.RemoteProtocolError, ConnectionError)):
        await client.ask(get("/stream?pages=1&fails=1"))


@pytest.mark.parametrize("leave", ["close", "abort"])
async def test_a_client_that_hangs_up_cancels_nothing(site, client, leave):
    client.send(get("/held"))
    await until(lambda: site.started)
    assert site.started[0].transport is not None
    getattr(client.writer.transport, leave)()
    await until(lambda: site.started[0].transport is None)
    stopping = asyncio.create_task(site.listening.aclose())
    await asyncio.sleep(0.05)
    assert (site.finished, stopping.done()) == ([], False)
    site.release.set()
    await stopping
    assert site.finished == site.started


async def test_a_handler_does_not_wait_for_the_body_of_a_client_that_has_gone(site, client):
    client.send(post("/", b"whole")[:-1])
    await until(lambda: site.started)
    client.writer.close()
    await until(lambda: site.finished)


async def test_the_drain_finishes_what_is_in_flight_and_takes_no_new_connection(site, client):
    idle = await site.connect()
    await idle.ask(get("/"))
    client.send(get("/held") + get("/never"))
    await until(lambda: len(site.started) == 2)
    stopping = asyncio.create_task(site.listening.aclose())
    await asyncio.sleep(0)
    with pytest.raises(ConnectionError):
        await site.connect()
    site.release.set()
    answer = await client.answer()
    assert (answer.status, answer.headers["connection"], await client.is_closed()) == (201, "close", True)
    await stopping
    assert (await idle.is_closed(), len(site.started)) == (True, 2)


async def test_the_drain_gives_up_on_a_handler_that_never_ends(site, client, monkeypatch):
    monkeypatch.setattr(limits, "DRAIN_TIMEOUT_S", 0.05)
    monkeypatch.setattr(limits, "CLOSE_TIMEOUT_S", 0.05)
    client.send(get("/held"))
    await until(lambda: site.started)
    await site.listening.aclose()
    await until(lambda: site.finished)
    assert await client.is_closed()


async def test_tls_carries_large_bodies_streams_and_refusals(thin, tmp_path, caplog):
    tls = self_signed(tmp_path)
    async with serving(thin=thin, tls=tls) as site:
        trust = ssl.create_default_context(cafile=tls.certificate)
        client, leaver = await site.connect(ssl=trust), await site.connect(ssl=trust)
        leaver.send(get("/held"))
        await until(lambda: site.started)
        leaver.writer.close()
        await until(lambda: site.started[0].transport is None)
        site.release.set()
        client.send(post("/", b"a" * MAX_BODY_BYTES) * 3 + get("/stream?pages=100"))
        assert [len((await client.answer()).json["body"]) for _ in range(3)] == [MAX_BODY_BYTES] * 3
        assert (await client.answer()).body == PAGE * 100
        assert (await client.ask(b"not HTTP")).status == 400
    assert caplog.records == []


@pytest.mark.parametrize("seed", range(5))
async def test_what_h11_sends_is_understood_however_it_is_cut_up(client, seed):
    rng, sent, expected = random.Random(seed), b"", []
    for number in range(30):
        parts = [bytes(rng.choices(b"\r\n0a\xff", k=rng.randint(1, 40))) for _ in range(rng.randrange(4))]
        body, method = b"".join(parts), rng.choice(["GET", "POST", "PUT", "DELETE"])
        framing = rng.choice([("Content-Length", str(len(body))), ("Transfer-Encoding", "chunked")])
        headers = [("Host", "a"), framing, ("Note", str(number)), *[("Other", "")] * rng.randrange(3)]
        peer = h11.Connection(h11.CLIENT)
        head = h11.Request(method=method, target=f"/{number}", headers=rng.sample(headers, len(headers)))
        sent += b"".join(map(peer.send, [head, *map(h11.Data, parts), h11.EndOfMessage()]))
        expected.append({"method": method, "path": f"/{number}", "body": body.decode("latin-1"), "note": str(number)})
    while sent:
        size = rng.choice([1, 2, 3, 20, 300])
        client.send(sent[:size])
        sent = sent[size:]
        for _ in range(rng.randrange(4)):
            await asyncio.sleep(0)
    assert [(await client.answer()).json for _ in expected] == expected
