"""A merchant's view of a running stack: the unmodified Stripe SDK, a buyer's browser, and the sandbox's controls."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import requests
import stripe

from adapters.sandbox.protocol import signed_headers
from loadtests.harness.stack import wait_for

VISA = "4242424242424242"


class Shop:
    """With `fresh`, a merchant of its own, so that lists start empty."""

    def __init__(self, stack, fresh=False):
        self.stack = stack
        self.merchant = stack.new_merchant() if fresh else stack.info["merchant"]
        self.v1 = stack.client(self.merchant["secret_key"]).v1
        self.intents = self.v1.payment_intents
        self.api, self.cde, self.sandbox = stack.api, stack.cde, stack.sandbox

    def create(self, **params):
        return self.intents.create({"amount": 1099, "currency": "usd"} | params)

    def pay(self, method="pm_card_visa", **params):
        return self.create(payment_method=method, confirm=True, **params)

    def pay_by_upi(self, **params):
        return self.create(currency="inr", payment_method_data={"type": "upi"}, confirm=True, **params)

    def scripted(self, method="pm_card_visa", params=None, **behaviour):
        """Pays, with the provider treating the authorization as `behaviour` says. No callback unless it asks."""
        intent = self.create(**(params or {}))
        self.script(intent.id, "authorize", **behaviour)
        return self.intents.confirm(intent.id, {"payment_method": method})

    def request(self, method, path, key=None, idempotency_key=None, headers=None, **options):
        """Plain HTTP, for what the SDK would not send or would hide."""
        headers = {"Authorization": f"Bearer {key or self.merchant['secret_key']}"} | (headers or {})
        if idempotency_key:
            headers["Idempotency-Key"] = idempotency_key
        return requests.request(method, self.api + path, headers=headers, **({"timeout": 60} | options))

    def post(self, path, data=None, **options):
        return self.request("POST", path, data=data, **options)

    def post_until_admitted(self, path, data=None, **options):
        """For a burst, part of which the api may turn away on a busy machine, before it has done anything."""
        return wait_for(lambda: (answer := self.post(path, data, **options)).status_code != 429 and [answer])[0]

    def enter_card(self, intent=None, number=VISA, **card):
        """What a buyer's browser gets from the CDE."""
        card = {"number": number, "exp_month": 12, "exp_year": 2044, "cvc": "737"} | card
        form = {f"card[{name}]": value for name, value in card.items()}
        form |= {"type": "card", "client_secret": (intent or self.create()).client_secret}
        auth = (self.merchant["publishable_key"], "")
        return requests.post(f"{self.cde}/v1/payment_methods", form, auth=auth, timeout=30)

    def card(self, number=VISA):
        entered = self.enter_card(number=number)
        assert entered.status_code == 200, entered.text
        return entered.json()["id"]

    def confirm_in_browser(self, intent, **form):
        path = f"/v1/{intent.object}s/{intent.id}/confirm"
        return self.post(path, {"client_secret": intent.client_secret} | form, key=self.merchant["publishable_key"])

    def read_in_browser(self, intent, **query):
        path, key = f"/v1/{intent.object}s/{intent.id}/status", self.merchant["publishable_key"]
        return self.request("GET", path, key=key, params={"client_secret": intent.client_secret} | query)

    def control(self, path, method="POST", **body):
        answer = requests.request(method, self.sandbox + path, json=body, timeout=30)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def script(self, intent_id, operation, **behaviour):
        quiet = {} if operation in ("inquiry", "resume") else {"callbacks": "none"}
        self.control("/scripts", payment_intent=intent_id, operation=operation, **(quiet | behaviour))

    def leave_processing(self, intent):
        """The provider approves it, and tells nobody until `release_callbacks`."""
        self.script(intent.id, "inquiry", reply="unavailable", times=10_000)
        self.script(intent.id, "authorize", reply="reset", callbacks="held")
        assert self.intents.confirm(intent.id, {"payment_method": "pm_card_visa"}).status == "processing"

    def release_callbacks(self, intent):
        self.control("/callbacks/release", payment_intent=intent.id)

    def use_up_declines(self, intent):
        for _ in range(self.stack.settings.payments.max_failed_confirms):
            refused(self.intents.confirm, intent.id, {"payment_method": "pm_card_chargeDeclined"}, status=402)

    def press(self, intent, result="complete"):
        """Presses a button on the 3-D Secure page, and goes no further."""
        url = intent.next_action.redirect_to_url.url
        return requests.post(url, {"result": result}, allow_redirects=False, timeout=30)

    def answer_challenge(self, intent, result="complete"):
        """Also follows the redirect, and gives the api's answer to the browser's return."""
        return requests.get(self.press(intent, result).headers["Location"], allow_redirects=False, timeout=30)

    def answer_upi(self, intent, result="complete"):
        link = intent.next_action.upi_handle_redirect_or_display_qr_code.link
        return requests.post(f"{self.sandbox}/upi/pay", {"link": link, "result": result}, timeout=30)

    def call_back(self, body, provider="card_a", age_s=0, nonce=None, secret=None):
        """Delivers a callback, signed as a simulated provider would sign it."""
        secret = secret or self.stack.settings.sandbox.secret
        headers = signed_headers(secret, int(time.time()) - age_s, nonce or uuid.uuid4().hex, body)
        return requests.post(f"{self.api}/callbacks/{provider}", body, headers=headers, timeout=30)

    def reconcile(self, lines):
        """Hands the api settlement lines as the matcher would, and gives its verdict on each."""
        body = {"transitions": [{"evidence": "a settlement line"} | line for line in lines]}
        url, secret = self.stack.info["internal"] + "/internal/transitions", self.stack.settings.link.secret
        return requests.post(url, json=body, auth=(secret, ""), timeout=60).json()["verdicts"]

    def journal(self, intent_id, operation=None):
        return [entry for entry in self.stack.journal(intent_id) if operation in (None, entry["operation"])]

    def becomes(self, thing, status, timeout_s=40):
        """Waits for an intent, refund or dispute to reach a status, and returns it."""
        service = getattr(self.v1, f"{thing.object}s")
        return wait_for(lambda: (now := service.retrieve(thing.id)).status == status and now, timeout_s)

    def becomes_in_time(self, thing, status):
        """Lets hours go by until it does. One jump is not enough if it finds an inquiry still under way."""
        service = getattr(self.v1, f"{thing.object}s")
        return wait_for(
            lambda: now if (now := service.retrieve(thing.id)).status == status else self.stack.advance("2h")
        )

    def refund_with_held_callbacks(self, intent, **params):
        """Its callbacks wait for `release_refund_callbacks`, so that none can overtake the provider's reply."""
        self.script(intent.id, "refund", callbacks="held")
        return self.v1.refunds.create({"payment_intent": intent.id} | params)

    def release_refund_callbacks(self, refund, status):
        def released():
            self.control("/callbacks/release", payment_intent=refund.payment_intent)
            return (now := self.v1.refunds.retrieve(refund.id)).status == status and now

        return wait_for(released)


def at_once(count, call):
    """Runs `call(0)`, `call(1)` and so on in threads that all start together."""
    barrier = threading.Barrier(count)

    def run(number):
        barrier.wait()
        return call(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def refused(call, *args, status=400, **kwargs):
    """The error object with which the api turns down an SDK call."""
    try:
        answer = call(*args, **kwargs)
    except stripe.StripeError as error:
        assert error.http_status == status, error.json_body
        return error.error
    raise AssertionError(f"was not refused: {answer}")
