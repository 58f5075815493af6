"""Has the first release write one of everything, through its API, its commands and the sandbox's controls alone."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import requests

from gateway.core.ids import shard_of
from loadtests.harness.account_updates import update
from loadtests.harness.stack import wait_for
from tests.upgrade.merchant import Merchant, path_of

EDITS = 12
BULK_PAYMENTS = 200  # closed ones, so that work on every payment stands out from work on the open ones
DEBT = {"account": "AB12345678", "period": "2026-03"}
_LOST_REPLY = {"reply": "html_502", "callbacks": "none"}


def wallet(merchant):
    email = f"{uuid.uuid4().hex[:8]}x@example.com"
    customer = merchant.post("customers", name="Zoë Ångström", email=email, metadata={"tier": "gold"})
    merchant.post(path_of(customer), description="Reads a lot")
    deleted_customer = merchant.post("customers", email=email)
    saved, detached, orphaned = (merchant.enter_card() for _ in range(3))
    for card, owner in ((saved, customer), (detached, customer), (orphaned, deleted_customer)):
        merchant.post(f"{path_of(card)}/attach", customer=owner["id"])
    merchant.post(path_of(saved), billing_details={"name": "Z. Ångström"})
    merchant.post(f"{path_of(detached)}/detach")
    merchant.delete(path_of(deleted_customer))
    set_up = merchant.enter_card("5555555555554444")
    merchant.post("setup_intents", customer=customer["id"], payment_method=set_up["id"], confirm=True)
    merchant.post(f"{path_of(merchant.post('setup_intents'))}/cancel")
    return {
        "customer": customer,
        "deleted_customer": deleted_customer,
        "saved": saved,
        "detached": detached,
        "fresh": merchant.enter_card(),
        "open_setup": merchant.post("setup_intents", customer=customer["id"]),
        "with_customer": merchant.pay(saved["id"], customer=customer["id"], off_session=True),
    }


def closed_payments(merchant):
    made = {
        "plain": merchant.pay(),
        "ordered": merchant.pay(order_reference=f"order-{uuid.uuid4().hex[:8]}x"),
        "edited": merchant.pay(description='A "book" \\ 本\n', metadata={"collections": "no", "emoji": "🧾"}),
        "declined": merchant.pay("pm_card_chargeDeclined", 402)["error"]["payment_intent"],
        "paid_at_last": merchant.create(),
        "failed_over": merchant.pay("pm_card_softDeclineOnce"),
        "canceled": merchant.post(f"{path_of(merchant.create())}/cancel"),
        "part_captured": merchant.pay(capture_method="manual"),
        "voided": merchant.pay(capture_method="manual"),
        "refunded": merchant.pay(amount=1_000),
        "challenged": merchant.pay("pm_card_authenticationRequired", return_url="https://shop.example/back"),
        "upi": _upi(merchant),
    }
    for number in range(EDITS):
        merchant.post(path_of(made["edited"]), metadata={f"edit {number % 5}": str(number)})
    merchant.confirm(made["paid_at_last"], "pm_card_visa_chargeDeclinedInsufficientFunds", 402)
    merchant.confirm(made["paid_at_last"])
    merchant.post(f"{path_of(made['part_captured'])}/capture", amount_to_capture=600)
    merchant.post(f"{path_of(made['voided'])}/cancel")
    refunds = [merchant.refund(made["refunded"], amount=amount) for amount in (100, 200, 300)]
    merchant.post(path_of(refunds[0]), metadata={"why": "torn"})
    for name in ("challenged", "upi"):
        merchant.act_as_buyer(made[name])
        merchant.becomes(made[name], "succeeded")
    for ending in ("won", "lost"):
        made[ending] = merchant.pay()
        dispute = _dispute(merchant, made[ending])
        merchant.post(path_of(dispute), evidence={"uncategorized_text": "A receipt"}, submit=False)
        merchant.sandbox("/disputes", payment_intent=made[ending]["id"], status=ending)
        merchant.becomes(dispute, ending)
    return made | {"refund": refunds[1]}


def open_payments(merchant):
    """No inquiry about them is answered until the simulators restart, and so forget their scripts."""
    made = {
        "unconfirmed": merchant.create(),
        **{name: merchant.pay(capture_method="manual") for name in ("held", "held_to_void", "held_too_long")},
        **{name: merchant.pay("pm_card_authenticationRequired") for name in ("waiting", "abandoned")},
        **{name: _upi(merchant) for name in ("upi_waiting", "upi_abandoned")},
        "processing": merchant.create(order_reference=f"order-{uuid.uuid4().hex[:8]}x"),
        "processing_unpaid": merchant.create(),
        "capturing": merchant.pay(capture_method="manual"),
        "refunding": merchant.pay(amount=1_000),
        "disputed": merchant.pay(),
    }
    for name in ("processing", "processing_unpaid", "capturing", "refunding"):
        merchant.script(made[name], "inquiry", reply="unavailable", times=1_000)
    for name, decision in (("processing", "approve"), ("processing_unpaid", "decline")):
        merchant.script(made[name], "authorize", decision=decision, **_LOST_REPLY)
        assert merchant.confirm(made[name])["status"] == "processing"
    merchant.script(made["capturing"], "capture", **_LOST_REPLY)
    assert merchant.post(f"{path_of(made['capturing'])}/capture")["status"] == "processing"
    merchant.script(made["refunding"], "refund", decision="pending_then_approve", pending_ms=1, callbacks="held")
    made["pending_refund"] = merchant.refund(made["refunding"], amount=700)
    assert made["pending_refund"]["status"] == "pending"
    return made | {"dispute": _dispute(merchant, made["disputed"])}


def one_of_everything(merchant):
    return SimpleNamespace(
        merchant=merchant, **wallet(merchant), **closed_payments(merchant), **open_payments(merchant)
    )


def things_of(day):
    return {name: thing for name, thing in vars(day).items() if name != "merchant"}


def _upi(merchant):
    return merchant.create(currency="inr", payment_method_data={"type": "upi"}, confirm=True)


def _dispute(merchant, intent):
    merchant.sandbox("/disputes", payment_intent=intent["id"], status="open")
    [dispute] = wait_for(lambda: merchant.every("disputes", {"payment_intent": intent["id"]}))
    return dispute


def turn_to(folder, version, weekday, hour):
    """Moves business time on to the next such hour after three days, when every hold on a merchant's money is over."""
    [clock] = folder.json(version, ["sandbox", "advance", "3d"])
    now = datetime.fromisoformat(clock["now"])
    wanted = now.astimezone(UTC).replace(hour=hour, minute=1) + timedelta((weekday - now.weekday() - 1) % 7 + 1)
    folder.json(version, ["sandbox", "advance", f"{int((wanted - now).total_seconds())}s"])


def all_posted(folder, version):
    wait_for(lambda: not folder.json(version, ["books", "trial-balance"])[0]["unposted"])


def settle_and_pay_out(folder, version, merchants):
    """Takes all that has been paid so far to the merchants' banks. It ends on a Friday, before the scheduler's run."""
    files = folder.path / f"files-{uuid.uuid4().hex}"
    files.mkdir()
    paid_before = [len(merchant.every("payouts", {"status": "paid"})) for merchant in merchants]
    [settled] = folder.json(version, ["sandbox", "settle", "--out", files])
    providers = [each["provider"] for each in settled["files"]]
    imports = (["settlement", "import", files / f"{name}.csv", "--provider", name] for name in providers)
    assert [(run["unmatched"], run["disputed"]) for run in folder.json(version, *imports)] == [(0, 0)] * len(providers)
    turn_to(folder, version, weekday=4, hour=3)

    def statement(name):
        return ["sandbox", "statement", "--out", files / name], ["bank", "import", files / name]

    *_, close, _ = folder.json(version, *statement("deposits.xml"), ["books", "close"], ["payouts", "run"])
    assert close["proved"]
    folder.json(version, *statement("payouts.xml"))
    for merchant, before in zip(merchants, paid_before, strict=True):
        wait_for(lambda merchant=merchant, before=before: len(merchant.every("payouts", {"status": "paid"})) > before)


def collections(folder, method, path, body=None):
    headers = {"Authorization": f"Bearer {folder.settings.collections.key}"}
    answer = requests.request(method, f"{folder.url('collections')}/v1/{path}", json=body, headers=headers, timeout=60)
    assert answer.status_code < 300, answer.text
    return answer.json()


def instalment(folder, period=DEBT["period"]):
    return collections(folder, "GET", f"accounts/{DEBT['account']}/periods/{period}")


def _lend(folder, merchant):
    """An account in arrears, whose instalment is paid with a reply that is lost."""
    collections(folder, "POST", "account-updates", update(DEBT["account"]))
    due = {"dueAt": "2026-03-01T00:00:00Z", "grace": "P3D"}
    collections(folder, "PUT", f"accounts/{DEBT['account']}/periods/{DEBT['period']}", due)
    intent = merchant.create(collections=DEBT)
    merchant.script(intent, "inquiry", reply="unavailable", times=1_000)
    merchant.script(intent, "authorize", decision="approve", **_LOST_REPLY)
    merchant.confirm(intent)
    wait_for(lambda: instalment(folder)["state"] == "Attempted")


def _cut_off(merchant, api):
    """Kills the api once the provider has taken a payment, and before it answers."""
    intent = merchant.create(order_reference="order-cut-off")
    merchant.script(intent, "authorize", decision="approve", reply="hang", callbacks="none")
    request = (f"{path_of(intent)}/confirm", {"payment_method": "pm_card_visa"}, "cut-off")
    with ThreadPoolExecutor(1) as thread, contextlib.suppress(requests.ConnectionError):
        answer = thread.submit(Merchant(merchant.folder, merchant.account).send, *request)
        wait_for(lambda: merchant.journal(intent))
        api.kill()
        answer.result()
    return SimpleNamespace(merchant=merchant, intent=intent, request=request)


def write_history(folder, release, accepting, refusing):
    """In three parts: a week that is paid out, a day that the log's consumers have read, and one that they have not.

    `accepting` and `refusing` are webhook receivers. The folder is left stopped.
    """
    with folder.dev(release) as stack:
        second, busy = folder.json(release, *(["merchants", "create", name] for name in ("Second shop", "Busy shop")))
        merchants = [Merchant(folder, stack.info["merchant"]), Merchant(folder, second)]
        assert {shard_of(merchant.create()["id"]) for merchant in merchants} == {0, 1}
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda _: Merchant(folder, busy).pay(), range(BULK_PAYMENTS)))
        paid_out = [SimpleNamespace(merchant=merchant, **closed_payments(merchant)) for merchant in merchants]
        settle_and_pay_out(folder, release, merchants)
        secrets = {}
        for merchant in merchants:
            merchant.exchanges.clear()  # their keys have expired
            for receiver in (accepting, refusing):
                endpoint = merchant.post("webhook_endpoints", url=receiver.url, enabled_events=["*"])
                secrets[merchant, receiver] = merchant.post(f"{path_of(endpoint)}/rotate_secret")["secret"]
        read = [one_of_everything(merchant) for merchant in merchants]
        _lend(folder, merchants[0])
        for day in read:
            [event] = wait_for(lambda day=day: day.merchant.events_of(day.dispute))
            wait_for(lambda event=event: event["id"] in accepting.accepted())
        wait_for(lambda: refusing.posts)
        all_posted(folder, release)
    with folder.stores(), folder.roles(release, "sandbox", "cde", "api") as processes:
        unread = [one_of_everything(merchant) for merchant in merchants]
        merchants[0].pay(collections=DEBT | {"period": "2026-04"})
        cut_off = _cut_off(merchants[1], processes["api"])
    return SimpleNamespace(
        merchants=merchants,
        exchanges={merchant: list(merchant.exchanges) for merchant in merchants},
        days=read + unread,
        paid_out=paid_out,
        read=read,
        unread=unread,
        cut_off=cut_off,
        secrets=secrets,
    )
