"""The pure rules of disputes (chargebacks)."""

from msgspec.structs import replace

from adapters.vocabulary import DisputeNews
from gateway.events.records import Payment, Signal, Source
from gateway.payments.lifecycle import Cause
from gateway.payments.rules.disputes import apply_dispute_update
from tests.support.books import payment


def test_a_dispute_that_ends_for_another_amount_ends_its_reserve_and_records_the_difference():
    paid = payment(1_000)[1]
    attempt, cause = paid.operations[0], Cause(Source.CALLBACK, paid.at_ms * 1_000, paid.at_ms, paid.at_ms)
    update = DisputeNews(provider_ref="d1", status="open", amount=1_000, currency="usd", reason="fraudulent")
    opened = apply_dispute_update(Payment(paid.intent, paid.operations), attempt, update, cause)
    ended = apply_dispute_update(
        replace(opened, signals=()), attempt, replace(update, status="lost", amount=400), cause
    )
    assert [(each.status, each.amount) for each in ended.disputes] == [("lost", 1_000)]
    assert ended.signals == (Signal.IGNORED_TRANSITION, Signal.DISPUTE_LOST)
    assert "ends for 400, but was opened for 1000" in ended.note
