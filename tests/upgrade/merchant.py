"""A merchant who keeps every request with its idempotency key and its answer. It knows only the documented API."""

import uuid
from typing import NamedTuple

import requests

from loadtests.harness.stack import wait_for

TIMEOUT_S = 60


class Exchange(NamedTuple):
    path: str
    params: dict
    key: str
    status: int
    answer: dict


class Merchant:
    def __init__(self, folder, account):
        self.folder, self.account = folder, account
        self.exchanges = []
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.auth = (account["secret_key"], "")

    def send(self, path, params, key):
        url = f"{self.folder.url('api')}/v1/{path}"
        return self._session.post(url, json=params, headers={"Idempotency-Key": key}, timeout=TIMEOUT_S)

    def post(self, path, expecting=200, /, **params):
        answer = self.send(path, params, key := str(uuid.uuid4()))
        assert answer.status_code == expecting, answer.text
        if expecting in (200, 402):  # a request that is refused outright leaves its key unused
            self.exchanges.append(Exchange(path, params, key, expecting, answer.json()))
        return answer.json()

    def refusal(self, path, **params):
        return self.post(path, 400, **params)["error"].get("code")

    def delete(self, path):
        self._session.delete(f"{self.folder.url('api')}/v1/{path}", timeout=TIMEOUT_S).raise_for_status()

    def get(self, path, query=None):
        answer = self._session.get(f"{self.folder.url('api')}/v1/{path}", params=query, timeout=TIMEOUT_S)
        assert answer.status_code == 200, f"{path} {query}: {answer.text}"
        return answer.json()

    def pages(self, path, query=None, limit=100, cursor="starting_after"):
        query = {"limit": limit} | (query or {})
        pages = [self.get(path, query)]
        while pages[-1]["has_more"]:
            edge = pages[-1]["data"][-1 if cursor == "starting_after" else 0]
            pages.append(self.get(path, query | {cursor: edge["id"]}))
        return pages

    def every(self, path, query=None, limit=100):
        return [each for page in self.pages(path, query, limit) for each in page["data"]]

    def now(self, thing):
        return self.get(path_of(thing))

    def becomes(self, thing, status):
        return wait_for(lambda: (now := self.now(thing))["status"] == status and now)

    def events_of(self, thing):
        """Oldest first."""
        return [event for event in reversed(self.every("events")) if event["object_id"] == thing["id"]]

    def create(self, expecting=200, /, **params):
        return self.post("payment_intents", expecting, **({"amount": 1_099, "currency": "usd"} | params))

    def pay(self, method="pm_card_visa", expecting=200, /, **params):
        return self.create(expecting, payment_method=method, confirm=True, **params)

    def confirm(self, intent, method="pm_card_visa", expecting=200):
        return self.post(f"{path_of(intent)}/confirm", expecting, payment_method=method)

    def refund(self, intent, **params):
        return self.post("refunds", payment_intent=intent["id"], **params)

    def enter_card(self, number="4242424242424242"):
        card = {"number": number, "exp_month": 12, "exp_year": 2044, "cvc": "737"}
        body = {"type": "card", "card": card, "client_secret": self.create()["client_secret"]}
        url, auth = f"{self.folder.url('cde')}/v1/payment_methods", (self.account["publishable_key"], "")
        answer = self._session.post(url, json=body, auth=auth, timeout=TIMEOUT_S)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def sandbox(self, path, method="POST", **body):
        answer = self._session.request(method, self.folder.url("sandbox") + path, json=body or None, timeout=TIMEOUT_S)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def script(self, intent, operation, **behaviour):
        self.sandbox("/scripts", payment_intent=intent["id"], operation=operation, **behaviour)

    def journal(self, intent):
        entries = self.sandbox(f"/journal?payment_intent={intent['id']}", "GET")["data"]
        return [(entry["operation"], entry["amount"]) for entry in entries if entry["approved"]]

    def act_as_buyer(self, intent):
        """Completes a 3-D Secure challenge, or pays a UPI link."""
        action = intent["next_action"][intent["next_action"]["type"]]
        url, form = action.get("url", self.folder.url("sandbox") + "/upi/pay"), {"link": action.get("link")}
        answer = self._session.post(url, form | {"result": "complete"}, allow_redirects=False, timeout=TIMEOUT_S)
        assert answer.status_code < 400, answer.text


def path_of(thing):
    return f"{thing['object']}s/{thing['id']}"
