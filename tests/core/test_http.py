"""The server's own way of writing JSON must look to a client like aiohttp's."""

import asyncio

import pytest

from gateway.core.http import MAX_BODY_BYTES, json_response, listen, read_body
from gateway.sandbox.stack.ports import HOST, free_block


@pytest.fixture(params=[False, True], ids=["aiohttp", "thin"])
async def line(request):
    async def echo(request):
        response = json_response({"got": (await read_body(request)).decode()}, int(request.headers.get("Status", 201)))
        response.headers.update(request.query)
        return response

    with free_block() as port:
        async with listen(f"{HOST}:{port}", echo, thin=request.param):
            reader, writer = await asyncio.open_connection(HOST, port)
            yield reader, writer
            writer.close()


async def head_of(reader):
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[:-1]
    return status, dict(each.split(": ", 1) for each in lines)


@pytest.mark.parametrize("target", ["/", "/?Added=1"])
async def test_answers_are_framed_on_a_connection_that_stays_open(line, target):
    reader, writer = line
    writer.write(f"HEAD {target} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
    writer.write(f"POST {target} HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\né".encode() * 2)
    await head_of(reader)
    for _ in range(2):
        status, headers = await head_of(reader)
        assert (status, headers["Content-Type"]) == ("HTTP/1.1 201 Created", "application/json")
        assert ({"Date", "Request-Id"} <= headers.keys(), "Added" in headers) == (True, target != "/")
        assert await reader.readexactly(int(headers["Content-Length"])) == '{"got":"é"}'.encode()


@pytest.mark.parametrize("sent", [b"GET / HTTP/1.0\r\n\r\n", b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"])
async def test_a_connection_that_is_to_close_does(line, sent):
    reader, writer = line
    writer.write(sent)
    assert (await reader.read()).endswith(b'\r\n\r\n{"got":""}')


async def test_a_client_that_waits_to_be_asked_for_its_body_is_asked(line):
    reader, writer = line
    writer.write(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n")
    assert await head_of(reader) == ("HTTP/1.1 100 Continue", {})
    writer.write(b"ok")
    assert (await head_of(reader))[0] == "HTTP/1.1 201 Created"


@pytest.mark.parametrize(("expect", "told"), [("Expect: 100-continue\r\n", "close"), ("", None)])
async def test_a_client_that_was_never_asked_for_its_body_is_told_not_to_send_another_request(line, expect, told):
    reader, writer = line
    writer.write(f"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {MAX_BODY_BYTES + 1}\r\n{expect}\r\n".encode())
    status, headers = await head_of(reader)
    assert (status.split()[1], headers.get("Connection")) == ("413", told)
    writer.write(bytes(MAX_BODY_BYTES + 1))


async def test_a_status_with_no_name_is_passed_on(line):
    reader, writer = line
    writer.write(b"GET / HTTP/1.1\r\nHost: a\r\nStatus: 522\r\n\r\n")
    assert (await head_of(reader))[0].split()[1] == "522"
