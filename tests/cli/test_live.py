"""What live mode refuses to send or take in plaintext."""

import msgspec
import pytest

from gateway.cli.config_check import static_problems
from gateway.core.settings import Settings

SECRET, TLS = "s" * 32, {"certificate": __file__, "key": __file__}
HSM = {"type": "pkcs11", "module": "m", "token": "t", "pin": "p"}
ROLES = ("api", "cde", "collections", "console")


def store(name):
    return {"url": f"postgresql://{name}:password@127.0.0.1/{name}"}


def problems(mode="live", **changes):
    """Of a sound installation with these sections changed."""
    sound = {
        **{name: store(name) for name in ("control", "vault", "books")},
        "link": {"secret": SECRET, "cde_ca": __file__, "api": "https://127.0.0.1:8710"},
        "api": {"redis": "redis://127.0.0.1/0", "keys": HSM, "internal_tls": TLS},
        "cde": {"redis": "redis://127.0.0.1/1", "keys": HSM, "link_tls": TLS},
        "collections": {"store": store("collections"), "key": SECRET},
        "console": {"secret": SECRET},
        "approvals": {"public_keys": __file__},
    }
    changed = {name: change and sound.get(name, {}) | change for name, change in changes.items()}
    return static_problems(msgspec.convert({"mode": mode, "shards": [store("shard")]} | sound | changed, Settings))


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "0", "10.1.2.3", "pay.example.com", "127.0.0.1.example.com"])
def test_a_listener_off_loopback_needs_tls_or_a_declared_proxy(role, host):
    listen = {"listen": f"{host}:443"}
    [problem] = problems(**{role: listen})
    assert problem.startswith(f"[{role}]: live mode refuses to listen on {host}:443 without TLS")
    assert problems(**{role: listen | {"tls": TLS}}) == problems(**{role: listen | {"tls_proxy": True}}) == []
    assert problems("sandbox", **{role: listen}) == []


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.9.10", "[::1]", "localhost"])
def test_loopback_needs_neither(host):
    changes = {role: {"listen": f"{host}:443"} for role in ROLES}
    changes["collections"] |= {"host_url": f"http://{host}:1", "opensearch": {"url": f"http://me:hunter2@{host}"}}
    assert problems(payments={"public_url": f"http://{host}:443"}, **changes) == []


@pytest.mark.parametrize(
    "url", ["http://a.example", "http://127.0.0.1:hunter2@a.example", "http://me:hunter2[@a.example"]
)
def test_an_http_url_is_refused_and_never_quoted(url):
    proxied = {"tls_proxy": True}
    collections = {"host_url": url, "opensearch": {"url": url}} | proxied
    found = problems(payments={"public_url": url}, api=proxied | {"cde_url": url}, collections=collections)
    assert [each.partition("an http ")[2].partition(". ")[0] for each in found] == [
        "public_url",
        "cde_url",
        "host_url",
        "opensearch.url",
    ]
    assert "hunter2" not in str(found)
    assert problems(collections={"host_url": url, "host_tls_proxy": True, "opensearch": {"url": url} | proxied}) == []


def test_a_live_provider_lists_its_currencies():
    stripe = {"adapter": "stripe", "base_url": "https://stripe.example"}
    for listed in ({}, {"currencies": []}):
        [problem] = problems(providers={"one": stripe | listed})
        assert problem.startswith("[providers.one]: live mode needs currencies")
    assert problems(providers={"one": stripe | {"currencies": ["EUR"]}}) == []
    assert problems("sandbox", providers={"one": stripe}) == []


def test_collections_that_follows_payments_needs_the_books():
    [problem] = problems(books=None, console=None)
    assert problem.startswith("[collections]: with [[shards]], live mode needs [books]")
