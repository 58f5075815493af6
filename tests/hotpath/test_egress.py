"""Outgoing requests, against h11's reading of them."""

import random
import re

import h11
import pytest

from hotpath import encode_request

NAMES = ["Authorization", "X_key-2", "Accept", "", "a b", "a:", "é", "HOST", "Content-length", "Expect", "upgrade"]
CHARACTERS = "ab/?=~!" * 15 + " \t\r\n\0\x7f\x85é\u2028\ud800"


def test_a_request_is_refused_or_else_is_read_back_as_it_was_given():
    draw, written = random.Random(0), 0

    def text():
        return "".join(draw.choices(CHARACTERS, k=draw.randrange(8)))

    for _ in range(5_000):
        method, path, body = draw.choice(["GET", "POST"]), "/" + text(), draw.randbytes(draw.randrange(3))
        headers = {name: text() for name in draw.choices(NAMES[:3] * 10 + NAMES, k=draw.randrange(3))}
        plain = re.fullmatch("[!-~]*", path) and re.fullmatch("[ -~]*", "".join(headers.values()))
        if not plain or headers.keys() - NAMES[:3]:
            with pytest.raises(ValueError, match=r"^a request's [a-z ,]+$"):
                encode_request(method, "pay.example", "/v1", path, headers, body)
            continue
        server = h11.Connection(h11.SERVER)
        server.receive_data(encode_request(method, "pay.example", "/v1", path, headers, body))
        head, *chunks, end = iter(server.next_event, h11.NEED_DATA)
        length = {"Content-Length": str(len(body))} if body or method == "POST" else {}
        assert (head.method.decode(), head.target.decode(), end) == (method, f"/v1{path}", h11.EndOfMessage())
        assert {name.decode(): value.decode() for name, value in head.headers.raw_items()} == {
            name: value.strip() for name, value in ({"Host": "pay.example"} | headers | length).items()
        }
        assert b"".join(chunk.data for chunk in chunks) == body
        written += 1
    assert written > 1_000


@pytest.mark.parametrize(("method", "path"), [("GET /a", "/"), ("GET", ""), ("GET", "@host/")])
def test_an_unknown_method_or_a_path_with_no_slash_is_refused(method, path):
    with pytest.raises(ValueError, match="method or path"):
        encode_request(method, "pay.example", "", path, {}, b"")
