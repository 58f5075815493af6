"""The records alone rebuild every version of an intent that the api answered with."""

import msgspec

from gateway.core.ids import shard_of
from gateway.events.records import decode_record, payment_versions
from gateway.wire.render import Renderer


def test_the_records_rebuild_every_answer(stack, shop):
    answers = {}

    def post(path, **form):
        response = shop.post(f"/v1/{path}", form)
        body = response.json()
        answers[response.headers["Request-Id"]] = body["error"]["payment_intent"] if "error" in body else body
        return body

    created = post("payment_intents", amount=1099, currency="usd", capture_method="manual")
    intent_id, path = created["id"], f"payment_intents/{created['id']}"
    post(path, amount=2500, description="Two mugs", **{"metadata[cart]": "é 7"})
    post(f"{path}/confirm", payment_method="pm_card_chargeDeclined")
    post(path, payment_method="pm_card_softDeclineOnce", **{"metadata[cart]": ""})
    post(f"{path}/confirm")
    post(f"{path}/capture", amount_to_capture=2000)
    refund = post("refunds", payment_intent=intent_id, amount=300)
    post(path, description="One mug")
    assert [answer["status"] for answer in answers.values()] == [
        *("requires_payment_method", "requires_payment_method", "requires_payment_method", "requires_confirmation"),
        *("requires_capture", "succeeded", "succeeded", "succeeded"),
    ]

    rows = stack.sql(shard_of(intent_id), "SELECT record FROM records WHERE object_id = $1 ORDER BY seq", intent_id)
    records = [decode_record(record) for (record,) in rows]
    # A request is answered with the last version that it wrote.
    rebuilt = {record.request: payment for record, payment in zip(records, payment_versions(records), strict=True)}
    render = Renderer(livemode=False)
    for request, answer in answers.items():
        payment = rebuilt[request]
        shape = render.intent(payment.intent, created["client_secret"])
        if answer is refund:
            operation = payment.operation(refund["id"])
            shape = render.refund(payment.intent, payment.operation(operation.attempt), operation)
        assert msgspec.json.decode(msgspec.json.encode(shape)) == answer
    for charge in shop.request("GET", f"/v1/charges?payment_intent={intent_id}").json()["data"]:
        shape = render.charge(payment.intent, payment.operation(charge["id"]))
        assert msgspec.json.decode(msgspec.json.encode(shape)) == charge
