import asyncio

import pytest
from msgspec.structs import replace

from adapters.sandbox.settlement import read_settlement
from adapters.settlement import LineType
from adapters.vocabulary import Outcome, Step
from gateway.core.settings import Bank, Folder
from gateway.sandbox.bank.store import open_bank_store
from gateway.sandbox.providers import settlement

ACCOUNTS = {"usd": "ACCOUNTUSD", "jpy": "ACCOUNTJPY", "inr": "ACCOUNTINR"}


class Finance:
    def __init__(self, rig, clock, out):
        self.settings = replace(rig.settings, bank=Bank("Us", ACCOUNTS, Folder(str(out / "bank"))))
        self.clock, self.out = clock, out

    def settle(self, provider="card_a", **options):
        settlement.settle(self.settings, self.clock, self.out, **options)
        with (self.out / f"{provider}.csv").open("rb") as file:
            report = read_settlement(file)
            self.lines = [line for line in report if line.type is not LineType.PAYOUT]
        self.batches = report.batches
        return [(line.type, line.gross, line.cost) for line in self.lines]

    def banked(self):
        with open_bank_store(self.settings) as store:
            bookings = store.close_period(self.clock.now_ms(), from_opening=True).bookings.values()
        return [(booking.currency, booking.amount, booking.text) for booking in bookings]


@pytest.fixture
def finance(rig, clock, tmp_path):
    return Finance(rig, clock, tmp_path / "out")


async def test_a_payment_is_settled_once_under_the_references_that_the_gateway_holds(rig, finance):
    call, _ = await rig.pay(amount=10_000)
    await rig.pay("pm_card_chargeDeclined")
    await rig.pay(capture=False)
    await rig.pay(amount=0)

    assert finance.settle() == [("payment", 10_000, 120)]
    assert (finance.lines[0].provider_ref, finance.lines[0].reference) == (call.provider_ref, call.reference)
    [first] = finance.batches
    assert finance.settle() == []
    assert finance.batches[0].covers.from_ms == first.covers.through_ms
    assert finance.banked() == [("usd", 9_880, first.deposits[0].reference)]


async def test_each_provider_pays_each_currency_apart(rig, finance):
    await rig.pay(amount=1_000)
    await rig.pay(amount=500, currency="jpy")
    await rig.pay(amount=2_000, provider="card_b")
    finance.settle()
    assert [(currency, amount) for currency, amount, _ in finance.banked()] == [
        ("jpy", 494),
        ("usd", 988),
        ("usd", 1_976),
    ]
    assert sorted(path.name for path in finance.out.iterdir()) == ["card_a.csv", "card_b.csv", "upi_a.csv", "upi_b.csv"]


async def test_a_separate_capture_is_settled_for_what_it_took(rig, finance):
    attempt, _ = await rig.pay(amount=10_000, capture=False)
    capture = rig.after(attempt, Step.CAPTURE, 6_000)
    await rig.send(capture)
    assert finance.settle() == [("payment", 6_000, 72)]
    assert (finance.lines[0].provider_ref, finance.lines[0].reference) == (attempt.provider_ref, capture.reference)


async def test_a_payment_whose_outcome_was_never_reported_is_in_the_file(rig, finance):
    call, result = await rig.pay("pm_card_resetApproved")
    assert result.outcome is Outcome.UNKNOWN
    finance.settle()
    assert [line.reference for line in finance.lines] == [call.reference]


async def test_refunds_and_chargebacks_are_taken_from_the_bank_and_reversals_paid_back(rig, finance):
    attempt, _ = await rig.pay("pm_card_refundFail", amount=10_000)
    finance.settle()
    await rig.post("/disputes", amount=4_000)
    await rig.then(attempt, Step.REFUND, 1_000)
    assert finance.settle() == [("chargeback", -4_000, 20), ("refund", -1_000, 0)]
    assert {line.payment_ref for line in finance.lines} == {attempt.provider_ref}

    await rig.post("/disputes", status="won")
    while ("refund", False) not in await rig.approvals():  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    assert finance.settle() == [("chargeback_reversal", 4_000, 0), ("refund_reversal", 1_000, 0)]
    assert [amount for _, amount, _ in finance.banked()] == [9_880, -5_020, 5_000]


async def test_a_batch_whose_file_was_not_written_comes_with_the_next_and_is_paid_once(rig, finance):
    await rig.pay(amount=1_000)
    obstacle = finance.out / "card_a.csv"
    obstacle.mkdir(parents=True)
    with pytest.raises(IsADirectoryError):
        finance.settle()
    obstacle.rmdir()
    await rig.pay(amount=2_000)

    assert finance.settle() == [("payment", 1_000, 12), ("payment", 2_000, 24)]
    assert len(finance.batches) == 2
    assert finance.settle() == []
    assert len(finance.settle(again=True)) == 2
    assert [amount for _, amount, _ in finance.banked()] == [988, 1_976]
