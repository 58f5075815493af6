"""One post, against the tests' own loopback listener. No other address is ever connected to."""

import socket
import ssl
from base64 import b64encode
from ipaddress import IPv6Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.errors import Refusal
from gateway.webhooks import endpoint_rules
from gateway.webhooks.destinations import is_public
from gateway.webhooks.endpoint_urls import shown_url
from gateway.webhooks.http_client import KEPT_CHARS, MAX_RESPONSE_BYTES, MAX_RESPONSE_LINES, READ_BYTES, WebhookClient
from gateway.wire.webhook_params import EndpointCreate
from tests.cde_proxy.peers import refusing_port, self_signed
from tests.webhooks.receiver import Receiver

NOT_PUBLIC = """
0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.255.255.254 169.254.1.1 172.16.0.1 172.31.255.255
192.0.0.8 192.0.2.1 192.168.1.1 198.18.0.1 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
:: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::7f00:1 64:ff9b::192.168.0.1 64:ff9b:1::1
100::1 2001::1 2001:db8::1 2002:7f00:1:: fc00::1 fd12::1 fe80::1 fe80::1%lo fec0::1 ff02::1
localhost 127.1 0x7f.0.0.1 0177.0.0.1 2130706433
"""
PUBLIC = "11.0.0.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.254 2a00::1 64:ff9b::11.0.0.1"


async def post(url, mode="sandbox", **options):
    async with WebhookClient(mode, **options) as client:
        return await client.post(url, b"{}", "t=0")


def test_only_an_address_of_the_public_internet_is_public():
    assert [text for text in (NOT_PUBLIC + PUBLIC).split() if is_public(text)] == PUBLIC.split()


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.ip_addresses(v=4))
def test_an_address_is_judged_alike_however_ipv6_wraps_it(address):
    wrapped = [str(IPv6Address(prefix) + int(address)) for prefix in ("::ffff:0:0", "64:ff9b::")]
    assert {is_public(each) for each in wrapped} == {is_public(str(address))}
    assert address.is_global or not is_public(str(address))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_a_live_installation_never_connects_to_the_loopback_listener(host):
    with Receiver() as receiver, socket.socket(socket.AF_INET6) if socket.has_ipv6 else socket.socket() as held:
        if any(each[4][0] == "::1" for each in socket.getaddrinfo("localhost", None)):
            held.bind(("::1", receiver.server_port))  # so that every address of the name is ours
        for scheme in ("https", "http"):
            assert (await post(f"{scheme}://{host}:{receiver.server_port}/", "live")).fault == "destination_refused"
        assert (await post(receiver.url)).fault is None
        assert receiver.connections == 1


def test_a_live_endpoint_must_be_https():
    with pytest.raises(Refusal, match="starts with https://"):
        endpoint_rules.create("we_", "m", EndpointCreate(url="http://127.0.0.1/", enabled_events=("*",)), "", "live")


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_a_failure_and_is_not_followed(status):
    with Receiver() as elsewhere, Receiver(status, {"Location": elsewhere.url}) as receiver:
        reply = await post(receiver.url)
    assert (reply.fault, reply.status, elsewhere.connections) == ("redirect", status, 0)


@pytest.mark.parametrize(("status", "fault", "kept"), [(200, None, None), (500, "http_status", "x" * KEPT_CHARS)])
async def test_only_the_start_of_a_response_that_never_ends_is_waited_for(status, fault, kept):
    with Receiver(status, {"Content-Length": 10**12}, b"x" * READ_BYTES) as receiver:
        reply = await post(receiver.url, timeout_s=3_600)
    assert (reply.fault, reply.text) == (fault, kept)


AFTER_THE_STATUS = {
    "a 12 kB header": b"Content-Security-Policy: %b\r\nContent-Length: 0\r\n\r\n" % (b"x" * 12_000),
    "a header beyond the limit": b"Link: %b\r\n\r\n" % (b"x" * 2 * MAX_RESPONSE_BYTES),
    "2,000 headers": b"Set-Cookie: a=b\r\n" * 2_000 + b"\r\n",
    "a length that is no number": b"Content-Length: x\r\n\r\n",
    "two lengths": b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nok",
    "a length and chunks": b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\nok",
    "more than its length": b"Content-Length: 0\r\n\r\nNotice: undefined index",
    "a broken chunk": b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
    "a warning among the headers": b"PHP Warning \0 in hook.php\n\xff: \xfe\r\n\r\n",
    "false compression": b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\nok",
    "headers cut short": b"Content-Ty",
    "nothing": b"",
}


@pytest.mark.parametrize("rest", AFTER_THE_STATUS.values(), ids=AFTER_THE_STATUS)
async def test_the_status_decides_whatever_follows_it(rest):
    for line, expected in ((b"HTTP/1.1 202 Accepted", (None, 202)), (b"HTTP/1.0 500", ("http_status", 500))):
        with Receiver(line + b"\r\n" + rest) as receiver:
            reply = await post(receiver.url)
        assert (reply.fault, reply.status) == expected


async def test_a_2xx_whose_headers_never_end_is_a_delivery():
    with Receiver(b"HTTP/1.1 200 OK\r\nLink: " + b"x" * MAX_RESPONSE_BYTES, stalls=True) as receiver:
        assert (await post(receiver.url, timeout_s=3_600)).fault is None


async def test_interim_responses_are_passed_over_within_the_limit():
    hints = b"HTTP/1.1 103 Early Hints\r\nLink: HTTP/1.1 200 OK\r\n\r\n"
    with Receiver(hints + b"HTTP/1.1 204 \r\nContent-Length: x\r\n\r\n") as receiver:
        assert (await post(receiver.url)).status == 204
    with Receiver(hints * (MAX_RESPONSE_BYTES // len(hints) + 1), stalls=True) as receiver:
        assert (await post(receiver.url, timeout_s=3_600)).fault == "invalid_response"


@pytest.mark.parametrize("filler", [b"\n", b"HTTP/1.1 103\r\n\r\n"])
async def test_no_line_beyond_the_limit_is_parsed(filler):
    filling = MAX_RESPONSE_LINES // filler.count(b"\n")
    for count, expected in ((filling - 1, (None, 204)), (filling, ("invalid_response", None))):
        with Receiver(filler * count + b"HTTP/1.1 204 \r\n\r\n") as receiver:
            reply = await post(receiver.url)
        assert (reply.fault, reply.status) == expected


async def test_the_start_of_an_error_page_of_many_lines_is_kept():
    page = b"<p>Oops\n" * 2 * MAX_RESPONSE_LINES
    with Receiver(b"HTTP/1.1 500 \r\n\r\n" + page) as at_once, Receiver(500, text=page) as after_headers:
        for receiver in (at_once, after_headers):
            assert (await post(receiver.url)).text == page[:KEPT_CHARS].decode()


@pytest.mark.parametrize(
    "userinfo",
    ["hooks:12/Ab", "hooks:#Ab", "hooks:p@ss?Ab", "to/ken", "shop.hooks:/Ab", "a.b:12/Ab", "a.b:12?x", "u:p@ss.wd/x"],
)
def test_credentials_that_would_be_read_as_the_host_and_the_path_are_refused(userinfo):
    with pytest.raises(Refusal, match="Percent-encode"):
        shown_url(f"https://{userinfo}@shop.example/hook", "live")


@pytest.mark.parametrize(
    ("url", "mode"),
    [
        ("https://shop.example/@a?b=c@d.example", "live"),
        ("https://shop.example:8443/@a", "live"),
        ("http://web:80/@a", "sandbox"),
    ],
)
def test_a_path_may_hold_an_at_sign(url, mode):
    assert shown_url(url, mode) == url


async def test_a_connection_is_reused_after_long_headers_and_each_post_has_its_own_status():
    with Receiver(200, {"Link": "x" * (MAX_RESPONSE_BYTES // 2)}) as receiver:
        async with WebhookClient("sandbox") as client:
            assert [(await client.post(receiver.url, b"{}", "t=0")).status for _ in range(3)] == [200] * 3
            receiver.status = b""
            assert (await client.post(receiver.url, b"{}", "t=0")).fault == "connection_failed"
        assert receiver.connections == 1


async def test_the_path_and_the_query_are_sent_as_they_were_registered():
    same = ["/a/../b/./c//", "//hook", "/%7Ea%2fb%41", "/?t=a%2Fb%3D%3d&u=%2B+%20", "/?a[b]={c}|d", "/100%", "/hook?"]
    expected = {each: each for each in same} | {"": "/", "?a=@b": "/?a=@b", "/a#b": "/a", "/é?ü": "/%C3%A9?%C3%BC"}
    with Receiver() as receiver:
        for target in expected:
            await post(receiver.url.removesuffix("/hook") + target)
    assert [each.target for each in receiver.posts] == list(expected.values())


async def test_credentials_that_an_error_page_quotes_are_not_kept():
    with Receiver(401, text=b"Basic %b is hooks with s3cret" % b64encode(b"hooks:s3cret")) as receiver:
        async with WebhookClient("sandbox") as client:
            assert (await client.post(receiver.url, b"{}", "t=0", b"hooks:s3cret")).text == "Basic *** is *** with ***"


async def test_each_way_of_failing_has_its_name(tmp_path):
    files, tls = self_signed(tmp_path), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(files.certificate, files.key)
    with Receiver(None) as hanging, Receiver(tls=tls) as untrusted, Receiver(b"OK 200\r\n\r\n") as garbled:
        assert (await post(hanging.url, timeout_s=0.05)).fault == "timeout"
        assert (await post(untrusted.url)).fault == "tls_failed"
        assert (await post(garbled.url)).fault == "invalid_response"
    with refusing_port() as port:
        assert (await post(f"http://127.0.0.1:{port}/")).fault == "connection_failed"
