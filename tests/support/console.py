"""An operator at the console, over plain HTTP with a passkey made in software, and a business for them to look at."""

import base64
import hashlib
import json
import os
import re
import time
from urllib.parse import urljoin

import cbor2
import lxml.html
import requests
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

from loadtests.harness.account_updates import update
from loadtests.harness.stack import wait_for
from tests.support.shop import Shop

HOSTILE = """"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}Zanzibar"""
DEBTOR, PAID_UP = "ZQ77001234", "ZQ77009012"
_PRESENT, _VERIFIED, _ATTESTED = 0x01, 0x04, 0x40


def _text(raw):
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class SoftPasskey:
    def __init__(self):
        self._key, self._id = ec.generate_private_key(ec.SECP256R1()), os.urandom(16)

    def answer(self, options, origin, verified=True):
        enrolling = "user" in options
        kind = "webauthn.create" if enrolling else "webauthn.get"
        client = json.dumps({"type": kind, "challenge": options["challenge"], "origin": origin}).encode()
        flags = _PRESENT | _VERIFIED * verified | _ATTESTED * enrolling
        data = hashlib.sha256(b"localhost").digest() + bytes([flags]) + bytes(4)
        if enrolling:
            point = self._key.public_key().public_numbers()
            key = cbor2.dumps({1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)})
            data += bytes(16) + len(self._id).to_bytes(2) + self._id + key
            parts = {"attestationObject": cbor2.dumps({"fmt": "none", "attStmt": {}, "authData": data})}
        else:
            signature = self._key.sign(data + hashlib.sha256(client).digest(), ec.ECDSA(SHA256()))
            parts = {"authenticatorData": data, "signature": signature}
        response = {name: _text(raw) for name, raw in (parts | {"clientDataJSON": client}).items()}
        return {"id": _text(self._id), "rawId": _text(self._id), "type": "public-key", "response": response}


class HtmlPage:
    def __init__(self, client, response):
        self.client, self.status, self.source, self.url = client, response.status_code, response.text, response.url
        self.headers, self.tree = response.headers, lxml.html.fromstring(response.text or "<p></p>")
        self.text = " ".join(self.tree.text_content().split())

    def links(self, start="/"):
        return [href for href in self.tree.xpath("//a/@href") if href.startswith(start)]

    def follow(self, start, holding=""):
        """The first link that starts so, in a row that holds that text."""
        links = self.tree.xpath("//main//a[starts-with(@href, $s)][contains(../.., $h)]/@href", s=start, h=holding)
        assert links, self.text
        return self.client.get(links[0])

    def submit(self, button, **fields):
        forms = self.tree.xpath("//form[.//button[normalize-space() = $b]]", b=button)
        assert forms, self.text
        return self.client.post(forms[0].get("action"), dict(forms[0].form_values()) | fields)

    def rows(self):
        return [
            " ".join(" ".join(cell.text_content() for cell in row).split())
            for row in self.tree.xpath("//main//tbody/tr")
        ]


class ConsoleClient:
    def __init__(self, origin, passkey=None):
        self.origin, self.passkey, self.http = origin, passkey or SoftPasskey(), requests.Session()
        self.http.trust_env, self.http.headers["Origin"] = False, origin

    def message(self, link="", origin=None, **options):
        secret = link.partition("#")[2]
        offer = self.http.post(f"{self.origin}/passkey/offer", json={"link": secret}, timeout=60)
        assert offer.ok, offer.text
        answer = self.passkey.answer(offer.json()["options"], origin or self.origin, **options)
        return {"link": secret, "challenge": offer.json()["challenge"], "answer": answer}

    def finish(self, message):
        return self.http.post(f"{self.origin}/passkey/finish", json=message, timeout=60)

    def enter(self, link=""):
        """Enrols with a link, or else signs in."""
        finished = self.finish(self.message(link))
        assert finished.ok, finished.text
        return self

    def elevated(self, case="CASE-1"):
        assert "Unmasked" in self.get("/account").submit("Elevate", case=case).text
        return self

    def get(self, path):
        return HtmlPage(self, self.http.get(urljoin(self.origin, path), timeout=60))

    def post(self, path, fields, **headers):
        return HtmlPage(self, self.http.post(urljoin(self.origin, path), fields, headers=headers, timeout=60))

    def crawl(self, each_kind=3):
        """Every page that links lead to, but only a few at addresses of one kind."""
        pages, waiting, kinds = {}, ["/", "/account"], []
        while waiting:
            kind = re.sub(r"[a-z2-7]{26,}", "*", path := waiting.pop(0))
            if path not in pages and kinds.count(kind) < each_kind:
                kinds.append(kind)
                pages[path] = self.get(path)
                waiting += pages[path].links()
        return pages


def printed_links(stack):
    return dict(re.findall(r"^ +(operator\d) +(http://localhost:\d+/enrol#\S+)$", stack.output(), re.MULTILINE))


def new_link(stack, credential_file):
    return stack.cli_json("operators", "link", "--as", credential_file)["link"]


class SampleBusiness:
    """Some days of a merchant that is paid, and of one whose payout is held. `words` goes in every free field."""

    def __init__(self, stack, receiver, folder, words=HOSTILE):
        self.stack, self.folder = stack, folder
        self.shop = self._merchant(words)
        self.blocked = self._merchant("Blocked Trading Company Ltd")
        hook = {"url": f"{receiver.url}?q=%3Cb%3EZanzibar", "enabled_events": ["*"], "description": words}
        self.endpoint = self.shop.v1.webhook_endpoints.create(hook)
        self.customer = self.shop.v1.customers.create({"name": words})
        free = {"description": words, "order_reference": words, "metadata": {words[:40]: words}}
        self.paid = self.shop.intents.create(
            {"amount": 87_313, "currency": "usd", "payment_method": "pm_card_visa", "confirm": True}
            | {"customer": self.customer.id, **free},
            {"idempotency_key": words},
        )
        self.blocked.pay(amount=64_197, order_reference="Zanzibar 5531")
        self.shop.control("/bank/lines", kind="credit", amount=4_871, currency="usd", text=words)
        [(offset_ms,)] = stack.sql("control", "SELECT offset_ms FROM business_clock")
        stack.advance(f"{3 * 86_400 - int(time.time() + offset_ms / 1_000) % 86_400 + 3 * 3_600}s")
        self._settle_and_pay()
        self.stuck = self.shop.pay("pm_card_resetApproved", amount=33_719)
        self.declined = self.shop.post("/v1/payment_intents", self._declined()).json()["error"]["payment_intent"]
        self._lend(words)

    def _merchant(self, name):
        shop = Shop(self.stack)
        shop.merchant = self.stack.cli_json("merchants", "create", name)
        shop.v1 = self.stack.client(shop.merchant["secret_key"]).v1
        shop.intents = shop.v1.payment_intents
        return shop

    def _declined(self):
        return {"amount": 1_957, "currency": "usd", "payment_method": "pm_card_chargeDeclined", "confirm": "true"}

    def _settle_and_pay(self):
        stack, statement = self.stack, self.folder / "statement.xml"
        stack.cli("sandbox", "settle", "--out", self.folder)
        stack.cli("settlement", "import", self.folder / "card_a.csv", "--provider", "card_a")
        stack.cli("sandbox", "statement", "--out", statement)
        stack.cli("bank", "import", statement)
        stack.cli("books", "close")
        stack.cli("payouts", "run")
        wait_for(lambda: stack.sql("books", "SELECT FROM payout_holds"))

    def _lend(self, words):
        info = self.stack.info
        updates = [update(DEBTOR, 1, 92_653), update(DEBTOR, 1, 92_653), update("ZQ77005678", 1, status=words)]
        for each in (*updates, update(PAID_UP, 1, 0)):
            auth = {"Authorization": f"Bearer {info['collections_key']}"}
            assert requests.post(f"{info['collections']}/v1/account-updates", json=each, headers=auth, timeout=60).ok
