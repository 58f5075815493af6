"""A key is kept while its operation is open, and for its ordinary lifetime after that."""

from gateway.payments.bootstrap import command_engine
from gateway.payments.resolution.expiry import Expiry
from loadtests.harness.stack import wait_for

PAYMENT = {"amount": 1099, "currency": "usd", "payment_method": "pm_card_visa", "confirm": "true"}


async def test_a_key_outlives_its_open_operation_by_its_lifetime(own):
    async def after(duration):
        own.stack.advance(duration)
        async with command_engine(own.stack.settings) as engine:
            for shard in engine.shards:
                await Expiry(engine, shard).purge_keys()

    def is_replayed(key):
        return "Idempotent-Replayed" in own.post(*requests[key], idempotency_key=key).headers

    challenged = own.pay("pm_card_threeDSecure2Required", return_url="https://shop.example/back")
    assert challenged.status == "requires_action"
    fresh, held, paid = own.create(), own.pay(capture_method="manual"), own.pay()
    requests = {
        "authorize": (f"/v1/payment_intents/{fresh.id}/confirm", {"payment_method": "pm_card_visa"}),
        "replacement": (f"/v1/payment_intents/{challenged.id}/confirm", {"payment_method": "pm_card_visa"}),
        "capture": (f"/v1/payment_intents/{held.id}/capture", {}),
        "refund": ("/v1/refunds", {"payment_intent": paid.id, "amount": 100}),
        "ordinary": ("/v1/payment_intents", PAYMENT),
    }
    intents = {"authorize": fresh, "replacement": challenged, "capture": held, "refund": paid}
    for name, intent in intents.items():
        operation = "authorize" if name == "replacement" else name
        own.script(intent.id, operation, reply="reset", callbacks="held")
        own.script(intent.id, "inquiry", reply="unavailable", times=1_000)
    assert not any(map(is_replayed, requests))
    shard = next(n for n in range(2) if own.stack.sql(n, "SELECT FROM intents WHERE id = $1", paid.id))
    wait_for(lambda: not own.stack.sql(shard, "SELECT FROM calls_in_flight"))

    await after("49h")
    assert [key for key in requests if is_replayed(key)] == list(intents)

    for intent in intents.values():
        own.control("/callbacks/release", payment_intent=intent.id)
    wait_for(lambda: not own.stack.sql(shard, "SELECT FROM intents WHERE inquire_at_ms IS NOT NULL"))
    await after("47h")
    assert all(map(is_replayed, intents))

    await after("2h")
    assert not any(map(is_replayed, intents))
