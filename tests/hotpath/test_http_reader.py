"""The reader of requests, against h11, with its input changed at random and cut anywhere."""

import random

import pytest

from hotpath import RequestReader
from tests.fuzz.targets.requests import TARGETS, check_requests, h11_requests, pieces_of, read_requests

SAMPLES = TARGETS["hotpath-requests"].samples
DELIMITERS = [b"", b" ", b"\t", b"\r", b"\n", b"\r\n", b"\r\n ", b":", b",", b";", b"0", b"\0", b"\x0b", b"\xff"]


@pytest.mark.parametrize("sample", SAMPLES)
def test_good_requests_are_read_as_h11_reads_them_wherever_they_are_cut(sample):
    expected = h11_requests(sample)
    assert len(expected) == 2
    for at in range(len(sample)):
        assert read_requests([sample[:at], sample[at:]]) == (expected, False)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_requests_are_refused_or_read_as_h11_reads_them(seed):
    rng, refused = random.Random(seed), 0
    for _ in range(500):
        data = rng.choice(SAMPLES)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(data))
            data = data[:at] + rng.choice(DELIMITERS) + data[at + rng.randrange(3) :]
        outcome = read_requests(pieces_of(data, iter(lambda: rng.choice([1, 2, 3, 50]), None)))
        check_requests(data, outcome)
        refused += outcome[1]
    assert 100 < refused < 450


@pytest.mark.parametrize(
    "head",
    [
        b"GET /\r\n\r\n",
        b"GET  / HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET / HTTP/2.0\r\nHost: a\r\n\r\n",
        b"GET / RTSP/1.0\r\nHost: a\r\n\r\n",
        b"GET * HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET http://[/ HTTP/1.1\r\nHost: a\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding:\r\nContent-Length: 1\r\n\r\na",
    ],
)
def test_other_protocols_and_codings_are_refused(head):
    assert read_requests([head]) == ([], True)


def test_nothing_is_read_after_a_chunked_body_in_the_version_that_has_none():
    old = b"POST / HTTP/1.0\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
    assert len(read_requests([old * 2])[0]) == 1


def test_a_request_is_held_until_it_is_done_with_and_outlives_its_reader():
    reader = RequestReader(None, 100, 10)
    assert reader.feed(b"POST /a?b=1&b=2&c HTTP/1.0\r\nA: b:c\r\nContent-Length: 2\r\n\r\n1")
    request = reader.request
    with pytest.raises(RuntimeError):
        reader.next_request()
    assert not reader.feed(b"2GET")
    assert (reader.request, reader.unread_bytes) == (request, 3)
    reader.close()
    assert (request.query, request.content.read_nowait(), request.headers["a"]) == ({"b": "1", "c": ""}, b"12", "b:c")
    assert not any(name in request.headers for name in ("", "B", "A: b", "é", "Content-Length" * 9))
