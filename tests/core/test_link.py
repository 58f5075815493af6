"""The link, over real sockets: what each failure tells the caller, and that nothing is sent twice."""

import asyncio
import contextlib
import signal
import struct
import sys
import time

import msgspec
import pytest

from gateway.core import link, link_server
from gateway.core.errors import Unavailable, Uncertain
from gateway.core.link import LinkClient
from gateway.core.link_frames import MAX_MESSAGE_BYTES, FrameKind
from gateway.core.link_server import serve_link
from gateway.core.settings import Link, host_and_port
from gateway.dev.ports import free_block
from tests.cde_proxy.peers import self_signed, until

SECRET = "s" * 32
ECHO_PROCESS = f"""
import asyncio, sys, uvloop
from gateway.core.link_server import serve_link
async def main():
    async with serve_link(sys.argv[1], {SECRET!r}, str, lambda text, reply: text == "hold" or reply(text)):
        await asyncio.sleep(60)
uvloop.run(main())
"""


@pytest.fixture
def addresses():
    with free_block() as port:
        yield f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"


@pytest.fixture
def address(addresses):
    return addresses[0]


class Echo:
    """Answers at once, except for questions that begin with "hold"."""

    def __init__(self):
        self.asked, self.held = [], []

    def __call__(self, question, reply):
        self.asked.append(question)
        if question.startswith("hold"):
            self.held.append(reply)
        else:
            reply(question)


@contextlib.asynccontextmanager
async def client_of(*addresses, secret=SECRET, ca=None, wait=True, discover=False):
    client = LinkClient(Link(secret, addresses, ca, discover=discover), str)
    running = asyncio.create_task(client.run())
    try:
        if wait:
            await asyncio.wait_for(client.wait_connected(), 20)
        yield client
    finally:
        running.cancel()
        await asyncio.wait([running])


@contextlib.asynccontextmanager
async def echo_process(address):
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", ECHO_PROCESS, address)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def fault_of(ask):
    with pytest.raises(Unavailable) as raised:
        await ask()
    return raised.type


async def assert_never_connects(client):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.wait_connected(), 0.3)


def frame(kind, payload):
    return struct.pack("!IB", len(payload), kind) + payload


async def test_each_answer_finds_its_question_in_any_order_and_at_any_size(address):
    async with serve_link(address, SECRET, str, echo := Echo()), client_of(address) as client:
        held = [client.ask(f"hold {number}", 10) for number in range(3)]
        questions = [*map(str, range(5_000)), *(letter * (MAX_MESSAGE_BYTES - 20) for letter in "abcde")]
        assert await asyncio.gather(*(client.ask(question, 10) for question in questions)) == questions
        for number in (2, 0, 1):
            echo.held[number](f"late {number}")
        assert await asyncio.gather(*held) == ["late 0", "late 1", "late 2"]


@pytest.mark.parametrize("bad", [7, "x" * MAX_MESSAGE_BYTES, "\ud800"], ids=["unknown", "large", "unencodable"])
async def test_a_bad_question_fails_alone_and_definitely(address, bad):
    async with serve_link(address, SECRET, str, echo := Echo()), client_of(address) as client:
        before = client.ask("before", 5)
        assert await fault_of(lambda: client.ask(bad, 5)) is Unavailable
        assert [await before, await client.ask("after", 5)] == echo.asked == ["before", "after"]


async def test_a_time_out_is_uncertain_and_a_late_answer_is_dropped(address):
    async with serve_link(address, SECRET, str, echo := Echo()), client_of(address) as client:
        assert await fault_of(lambda: client.ask("hold", 0.05)) is Uncertain
        echo.held[0]("late")
        assert await client.ask("next", 5) == "next"
        assert echo.asked == ["hold", "next"]


async def test_a_full_server_refuses_definitely(address, monkeypatch):
    monkeypatch.setattr(link_server, "MAX_CALLS_IN_FLIGHT", 1)
    async with serve_link(address, SECRET, str, echo := Echo()), client_of(address) as client:
        held = client.ask("hold", 5)
        assert await fault_of(lambda: client.ask("more", 5)) is Unavailable
        echo.held[0]("done")
        assert await held == "done"
        assert echo.asked == ["hold"]


async def test_a_client_with_another_secret_gets_no_connection(address):
    async with serve_link(address, SECRET, str, Echo()), client_of(address, secret="t" * 32, wait=False) as client:
        await assert_never_connects(client)
        assert await fault_of(lambda: client.ask("x", 5)) is await fault_of(client.ping) is Unavailable


@pytest.mark.parametrize(
    "opening",
    [
        frame(FrameKind.BATCH, msgspec.msgpack.encode([(1, "x")])),
        frame(FrameKind.HANDSHAKE, bytes(64)),
        b"GET / HTTP/1.1\r\n",
    ],
)
async def test_the_server_reads_no_question_before_the_proof(address, opening):
    async with serve_link(address, SECRET, str, echo := Echo()):
        reader, writer = await asyncio.open_connection(*host_and_port(address))
        await reader.readexactly(37)
        writer.write(opening + frame(FrameKind.BATCH, msgspec.msgpack.encode([(2, "x")])))
        with contextlib.suppress(ConnectionResetError):
            assert await reader.read() == b""
        writer.close()
    assert echo.asked == []


async def test_a_server_that_echoes_the_clients_proof_is_not_trusted(address):
    async def echo_proof(reader, writer):
        writer.write(frame(FrameKind.HANDSHAKE, bytes(32)))
        with contextlib.suppress(asyncio.IncompleteReadError, OSError), contextlib.closing(writer):
            writer.write(frame(FrameKind.HANDSHAKE, (await reader.readexactly(69))[-32:]))
            await reader.read()

    async with (
        await asyncio.start_server(echo_proof, *host_and_port(address)),
        client_of(address, wait=False) as client,
    ):
        await assert_never_connects(client)


async def test_tls_needs_the_named_authority(address, tmp_path):
    tls = self_signed(tmp_path)
    async with serve_link(address, SECRET, str, Echo(), tls=tls):
        async with client_of(address, ca=tls.certificate) as client:
            assert await client.ask("x", 5) == "x"
        async with client_of(address, ca=self_signed(tmp_path, "other").certificate, wait=False) as client:
            await assert_never_connects(client)


async def test_servers_are_found_by_one_name_and_a_call_outlives_its_servers_listing(address, tmp_path, monkeypatch):
    tls, port, listed = self_signed(tmp_path), host_and_port(address)[1], {"127.0.0.2"}
    assert await link.addresses_of("127.0.0.1", port) == {"127.0.0.1"}

    async def look_up(*_):
        if not listed:
            raise OSError("the name server is down")
        return set(listed)

    monkeypatch.setattr(link, "addresses_of", look_up)
    monkeypatch.setattr(link, "DISCOVER_EVERY_S", 0.02)
    async with (
        serve_link(f"127.0.0.2:{port}", SECRET, str, old := Echo(), tls=tls),
        serve_link(f"127.0.0.3:{port}", SECRET, str, new := Echo(), tls=tls),
        client_of(address, ca=tls.certificate, discover=True) as client,  # the certificate has only the name
    ):
        held = client.ask("hold", 60)
        listed.clear()
        await asyncio.sleep(0.05)
        assert await client.ask("while the name server is down", 20)
        listed.add("127.0.0.3")
        while not new.asked:
            await client.ask("x", 20)
        old.held[0]("answered")
        assert await held == "answered"


async def test_a_killed_server_leaves_calls_uncertain_and_none_is_sent_to_its_successor(address):
    async with echo_process(address) as process, client_of(address) as client:
        held = client.ask("hold", 20)
        assert await client.ask("x", 5) == "x"
        process.kill()
        assert await fault_of(lambda: held) is Uncertain
        assert await fault_of(lambda: client.ask("x", 5)) is Unavailable
        await process.wait()
        async with serve_link(address, SECRET, str, echo := Echo()):
            await client.wait_connected()
            assert [await client.ask("new", 5)] == echo.asked == ["new"]


async def test_a_question_still_queued_when_the_connection_closes_was_definitely_not_sent(address):
    async with serve_link(address, SECRET, str, echo := Echo()), client_of(address) as client:
        queued = client.ask("x", 5)
        client._connections[0].transport.abort()
        assert await fault_of(lambda: queued) is Unavailable
    assert echo.asked == []


async def test_a_paused_server_stops_being_used_and_its_calls_survive_the_pause(address, monkeypatch):
    monkeypatch.setattr(link, "UNUSABLE_SWEEPS", 12)
    async with echo_process(address) as process, client_of(address) as client:
        process.send_signal(signal.SIGSTOP)
        waiting = client.ask("x", 20)
        with pytest.raises(Unavailable):
            while True:
                await client.ping()
                await asyncio.sleep(0.02)
        assert await fault_of(lambda: client.ask("y", 5)) is Unavailable
        process.send_signal(signal.SIGCONT)
        assert await waiting == "x"
        assert await client.ask("z", 5) == "z"


async def test_the_clients_own_stall_is_neither_silence_nor_a_time_out(address, monkeypatch):
    monkeypatch.setattr(link, "UNUSABLE_SWEEPS", 12)
    async with echo_process(address), client_of(address) as client:
        answer = client.ask("x", 0.3)
        await asyncio.sleep(0)
        time.sleep(1)  # noqa: ASYNC251 - the stall
        await client.ping()
        assert await answer == "x"


async def test_a_rolling_restart_under_load_fails_no_call_and_repeats_none(addresses):
    asked, answers, stop = [], [], False

    def slowly(question, reply):
        asked.append(question)
        asyncio.get_running_loop().call_later(0.03, reply, question)

    servers = [contextlib.AsyncExitStack(), contextlib.AsyncExitStack()]
    for server, address in zip(servers, addresses, strict=True):
        await server.enter_async_context(serve_link(address, SECRET, str, slowly))
    async with servers[0], servers[1], client_of(*addresses) as client:

        async def load():
            while not stop:
                answers.append(client.ask(str(len(answers)), 10))
                await asyncio.sleep(0)

        loading = asyncio.create_task(load())
        for server, address in zip(servers, addresses, strict=True):
            await until(lambda: sum(each.usable() for each in client._connections) == 2)
            await server.aclose()
            await server.enter_async_context(serve_link(address, SECRET, str, slowly))
        stop = True
        await loading
        assert await asyncio.gather(*answers) == sorted(asked, key=int) == [str(n) for n in range(len(answers))]
    assert len(answers) > 10
