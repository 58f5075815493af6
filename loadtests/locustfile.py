"""A shop's ordinary traffic, for locust. `python -m loadtests.mix` runs it against a stack of its own."""

import os
import random
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import orjson
from locust import FastHttpUser, between, events, task

_FOLDER = Path(os.environ["TILLGATE_MIX_FOLDER"])  # holds sellers.json, and gets told.json
_SELLERS = orjson.loads((_FOLDER / "sellers.json").read_text())
_told: Counter[str] = Counter()


@events.quitting.add_listener  # type: ignore[untyped-decorator]
def _save_what_was_told(**_: object) -> None:
    (_FOLDER / "told.json").write_bytes(orjson.dumps(_told))


class Shop(FastHttpUser):
    wait_time = between(0.05, 0.25)

    def on_start(self) -> None:
        self._seller = random.choice(_SELLERS)

    @task(10)
    def pay(self) -> None:
        self._pay("pay")

    @task(1)
    def be_declined(self) -> None:
        if self._post("decline", "/v1/payment_intents", _confirming("pm_card_chargeDeclined"), 402):
            _told["declined authorize"] += 1

    @task(2)
    def hold_and_capture(self) -> None:
        if intent := self._pay("hold", "requires_capture", capture_method="manual"):
            form = {"amount_to_capture": intent["amount"] - 10}
            if self._post("capture", f"/v1/payment_intents/{intent['id']}/capture", form, 200, "succeeded"):
                _told["approved capture"] += 1

    @task(1)
    def pay_and_refund(self) -> None:
        if intent := self._pay("pay"):
            form = {"payment_intent": intent["id"], "amount": intent["amount"] // 2}
            if self._post("refund", "/v1/refunds", form, 200, "succeeded"):
                _told["approved refund"] += 1

    @task(4)
    def pay_and_retrieve(self) -> None:
        if intent := self._pay("pay"):
            self._call("retrieve", "GET", f"/v1/payment_intents/{intent['id']}", 200, "succeeded")

    @task(2)
    def list_payments(self) -> None:
        self._call("list", "GET", "/v1/payment_intents?limit=10", 200)

    def _pay(self, name: str, status: str = "succeeded", **more: str) -> Any:
        form = _confirming(random.choice(self._seller["cards"])) | more
        if intent := self._post(name, "/v1/payment_intents", form, 200, status):
            _told["approved authorize"] += 1
        return intent

    def _post(self, name: str, path: str, form: dict[str, Any], code: int, status: str | None = None) -> Any:
        return self._call(name, "POST", path, code, status, form)

    def _call(self, name: str, method: str, path: str, code: int, status: str | None = None, form: Any = None) -> Any:
        """The answer, if it has the HTTP code and the object's status that were expected."""
        headers = {"Authorization": f"Bearer {self._seller['secret_key']}"}
        if form:
            headers["Idempotency-Key"] = str(uuid.uuid4())
        with self.client.request(method, path, name, data=form, headers=headers, catch_response=True) as reply:
            if reply.status_code == code and (answer := orjson.loads(reply.content)).get("status") == status:
                reply.success()
                return answer
            reply.failure(f"answered {reply.status_code}, where {code} {status or ''} was expected")
        _told["failed"] += 1
        return None


def _confirming(card: str) -> dict[str, Any]:
    return {"amount": random.randrange(100, 50_000), "currency": "usd", "payment_method": card, "confirm": "true"}
