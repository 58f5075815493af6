"""The real adapters' own messages, through the rules and into the ledger."""

import itertools
from collections import Counter

import pytest
from msgspec.structs import replace

from adapters.interface import HttpReply
from adapters.registry import ADAPTERS
from adapters.vocabulary import Call, Outcome, Reason, Result, Step, unknown
from gateway.books.ledger.rules.post import EPOCH, post
from gateway.books.ledger.rules.rulebook import default_rulebook
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.core.ids import id_at
from gateway.events.objects import State, Status
from gateway.events.records import PaymentRecord, Source
from gateway.payments.checks.journal import SimulatorEntry, agrees_with_journal
from gateway.payments.checks.records import check_payment
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import attempts, captures, expiry, intents, outcomes, refunds, voids
from gateway.payments.rules.operations import CDE_SILENT, RECOVERED, SENDER_LOST
from gateway.webhooks import event_rules
from gateway.wire import params as wire
from tests.adapters import canned
from tests.payments.test_lifecycle import LIMITS, METHOD, route_to
from tests.support.books import TERMS

ADYEN, STRIPE, RAZORPAY = (ADAPTERS[name] for name in ("adyen", "stripe", "razorpay"))
APPROVED, RECEIVED = Result(Outcome.APPROVED, provider_ref="PSP0"), Result(Outcome.PENDING)


class Scenario:
    """One payment of 10.99, with the records that the plane would commit for it."""

    def __init__(self, currency="usd", first=APPROVED, provider="a", now_ms=10**12, **params):
        self.now_ms, self.records, self.seen = now_ms, [], set()
        cause = self.cause(Source.REQUEST)
        params = wire.PaymentCreate(amount=1099, currency=currency, **params)
        new = intents.create(id_at("pi_", cause.at_us, 0), "acct_1", params, cause)
        ready = intents.set_method(new, METHOD, cause)
        self.payment = replace(new, signals=())
        self.do(
            Source.REQUEST,
            lambda _, c: attempts.start(ready, METHOD, attempts.ConfirmOptions(), route_to(provider), TERMS, c),
        )
        self.reply(first)

    def cause(self, source):
        self.now_ms += 1
        return Cause(
            source, self.now_ms * 1_000, self.now_ms, self.now_ms, "req_1" if source is Source.REQUEST else None
        )

    def do(self, source, rule):
        before, after = self.payment, rule(self.payment, cause := self.cause(source))
        if after.signals:
            intent = replace(after.intent, seq=len(self.records) + 1)
            changed = [
                tuple(each for each in getattr(after, parts) if each not in getattr(before, parts))
                for parts in ("operations", "disputes")
            ]
            self.records.append(PaymentRecord(after.signals, intent, *changed, source=source, at_ms=cause.at_ms))
            self.payment = replace(after, intent=intent, signals=(), note=None)
        assert list(check_payment(self.records, self.payment)) == []

    @property
    def last(self):
        return self.payment.operations[-1]

    def reply(self, result):
        self.do(Source.RESPONSE, lambda now, cause: outcomes.apply_result(now, self.last.id, result, cause, LIMITS))

    def call_back(self, adapter, body, operation=None):
        [notice] = adapter.read_callback(body, None)
        apply = outcomes.apply_duplicate_notice if notice.event_id in self.seen else outcomes.apply_notice
        self.seen.add(notice.event_id)
        self.do(Source.CALLBACK, lambda now, cause: apply(now, (operation or self.last).id, notice, cause, LIMITS))

    def adyen_says(self, code, day=1, operation=None):
        about = operation or self.last
        reference = about.id if about.kind is Step.AUTHORIZE else f"{about.id}-{about.kind}"
        item = canned.adyen_item(code, reference, value=about.amount) | {
            "eventDate": f"2027-01-{day:02}T10:00:00+01:00"
        }
        self.call_back(ADYEN, canned.encoded(canned.adyen_batch(item)), about)

    def refund(self, result=RECEIVED, **params):
        refunds.check_refundable(self.payment)
        self.do(
            Source.REQUEST,
            lambda now, cause: refunds.start(now, wire.RefundCreate(**params), ADYEN.capabilities, cause),
        )
        self.reply(result)

    def capture(self, result=RECEIVED):
        self.do(
            Source.REQUEST,
            lambda now, cause: captures.capture(now, wire.Capture(amount_to_capture=700), ADYEN.capabilities, cause),
        )
        self.reply(result)

    def adyen_is_silent(self, days, operation=None):
        self.now_ms += days * DAY_MS
        name = (operation or self.last).id
        self.do(
            Source.INQUIRY,
            lambda now, cause: outcomes.expire_resubmission(now, name, ADYEN.capabilities, cause, LIMITS),
        )

    def balances(self):
        posted = [each for record in self.records for each in post(record, default_rulebook(), EPOCH)]
        assert len({each.fact.event_id for each in posted}) == len(posted)
        sums = Counter()
        for line in (line for each in posted for line in each.lines):
            sums[line.account] += line.amount
        return {account: amount for account, amount in sums.items() if amount}


def begun(step):
    scenario = Scenario(capture_method="manual" if step is Step.CAPTURE else "automatic")
    {Step.AUTHORIZE: lambda: None, Step.CAPTURE: scenario.capture, Step.REFUND: scenario.refund}[step]()
    return scenario, "REFUND" if step is Step.REFUND else "CAPTURE"


each_step = pytest.mark.parametrize("step", [Step.AUTHORIZE, Step.CAPTURE, Step.REFUND])


@each_step
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_adyens_resubmission_counts_once_whatever_the_order_and_number_of_its_callbacks(step, order):
    (scenario, code), (plain, _) = begun(step), begun(step)
    events = [(code, 1), (f"{code}_FAILED", 2), (code, 3)]
    for place in order * 2:
        scenario.adyen_says(*events[place])
    scenario.adyen_is_silent(days=100)
    plain.adyen_says(code)
    assert (scenario.last.state, scenario.payment.intent.status) == (State.SUCCEEDED, Status.SUCCEEDED)
    assert scenario.balances() == plain.balances()


@each_step
@pytest.mark.parametrize("order", [1, -1])
def test_what_adyen_never_resubmits_is_open_for_its_whole_window_and_then_leaves_no_money(step, order):
    scenario, code = begun(step)
    for event in [(code, 1), (f"{code}_FAILED", 2)][::order] * 2:
        scenario.adyen_says(*event)
    scenario.adyen_is_silent(days=14)
    assert scenario.last.state is State.WAITING
    with pytest.raises(Refusal):
        scenario.refund()
    scenario.adyen_is_silent(days=2)
    assert scenario.last.state is State.FAILED
    wanted = (Status.SUCCEEDED, Scenario().balances()) if step is Step.REFUND else (Status.CANCELED, {})
    assert (scenario.payment.intent.status, scenario.balances()) == wanted

    scenario.adyen_says(code, 30)
    assert (scenario.payment.intent.doubly_answered, scenario.balances()) == ((scenario.last.id,), wanted[1])
    with pytest.raises(Refusal):
        scenario.refund()


def test_a_refund_runs_its_course_when_its_capture_is_reversed():
    scenario = Scenario()
    attempt = scenario.last
    scenario.refund(amount=300)
    scenario.adyen_says("CAPTURE_FAILED", operation=attempt)
    scenario.adyen_is_silent(days=16, operation=attempt)
    scenario.adyen_says("REFUND")
    assert scenario.balances() == {"merchant_available": 300, "provider_receivable": -300}
    scenario.adyen_says("REFUNDED_REVERSED")
    assert scenario.balances() == {}


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_razorpays_pre_arbitration_is_debited_once_whatever_the_order_of_its_callbacks(order):
    scenario = Scenario("inr")
    updates = [("chargeback", "open"), ("chargeback", "won"), ("pre_arbitration", "open"), ("pre_arbitration", "lost")]
    for phase, status in (updates[place] for place in order):
        dispute = canned.razorpay_entity("disp_1", status, phase=phase)
        scenario.call_back(RAZORPAY, canned.razorpay_event(f"payment.dispute.{status}", dispute=dispute))
    balances = scenario.balances()
    assert (balances["merchant_available"], balances.keys() & {"dispute_reserve", "provider_receivable"}) == (
        1099,
        set(),
    )


def test_adyens_second_chargeback_takes_the_money_again_after_a_win():
    scenario = Scenario()
    for code in ("CHARGEBACK", "ISSUER_RESPONSE_TIMEFRAME_EXPIRED", "PREARBITRATION_LOST", "SECOND_CHARGEBACK"):
        scenario.adyen_says(code)
    assert [each.status for each in scenario.payment.disputes] == ["won", "lost"]
    assert scenario.balances()["merchant_available"] == 1099


def answered_500(adapter):
    call = Call("a", Step.REFUND, "re_1", "pi_1", 1099, "usd", 0)
    return adapter.read_reply(call, HttpReply(500, b'{"error": {"type": "api_error"}, "errorCode": "000"}'))


@pytest.mark.parametrize(
    ("adapter", "reply"),
    [
        *((each, answered_500(each)) for each in ADAPTERS.values()),
        *((RAZORPAY, unknown(Reason.CONNECTION_LOST, lost)) for lost in (SENDER_LOST, CDE_SILENT)),
        (STRIPE, unknown(Reason.TIMEOUT)),
        *((each, unknown(Reason.CONNECTION_LOST, RECOVERED)) for each in ADAPTERS.values()),
    ],
)
def test_a_refund_that_may_be_rolled_forward_is_ended_only_by_a_week_of_files(adapter, reply):
    def absent(evidence, days):
        as_of_ms = scenario.now_ms + days * DAY_MS
        scenario.do(
            Source.RECONCILIATION,
            lambda now, cause: outcomes.apply_absence(
                now, scenario.last.id, evidence, adapter.capabilities, as_of_ms, cause, LIMITS
            ),
        )
        return scenario.last.state

    scenario = Scenario()
    scenario.refund(reply)
    assert absent("not_found", 1_000) is absent("not_in_files", 6) is State.UNKNOWN
    assert absent("not_in_files", 8) is State.FAILED


def test_only_a_void_that_expired_may_differ_from_the_journal():
    def findings(void_result, void_approved, voided):
        scenario = Scenario(capture_method="manual")
        scenario.do(Source.REQUEST, lambda now, cause: voids.void(now, None, STRIPE.capabilities, cause))
        scenario.reply(void_result)
        scenario.now_ms += 8 * DAY_MS
        scenario.do(
            Source.EXPIRY,
            lambda now, cause: expiry.on_no_answer(now, scenario.last.id, STRIPE.capabilities, cause, LIMITS),
        )
        attempt, void = (
            SimulatorEntry("a", each.kind, "", 1099, "usd", True, each.id) for each in scenario.payment.operations
        )
        entries = [replace(attempt, voided=voided, live=not voided), replace(void, approved=void_approved)]
        return [each.rule for each in agrees_with_journal(scenario.payment, entries, {"a": "a"})]

    lost = unknown(Reason.CONNECTION_LOST)
    assert findings(lost, True, True) == findings(lost, False, False) == []
    for case in ((lost, False, True), (Result(Outcome.HARD_DECLINE), True, True), (APPROVED, False, False)):
        assert findings(*case) == ["journal_differs"]


def test_a_payment_that_stripe_cannot_find_ends_only_once_stripe_has_voided_it():
    def finds_nothing(hours):
        scenario.now_ms += hours * 3_600_000
        scenario.do(Source.EXPIRY, lambda now, cause: expiry.on_not_found(now, attempt.id, STRIPE.capabilities, cause))
        return scenario.last.kind, scenario.last.state, scenario.payment.intent.status

    scenario = Scenario(first=answered_500(STRIPE))
    attempt = scenario.last
    assert finds_nothing(hours=0) == (Step.AUTHORIZE, State.UNKNOWN, Status.PROCESSING)
    for _ in range(expiry.MAX_REFUSED_VOIDS):
        assert finds_nothing(hours=10) == (Step.VOID, State.SENDING, Status.PROCESSING)
        asking = scenario.payment
        scenario.reply(Result(Outcome.HARD_DECLINE))
    assert finds_nothing(hours=10_000) == (Step.VOID, State.FAILED, Status.PROCESSING)
    agreed = outcomes.apply_result(asking, scenario.last.id, APPROVED, scenario.cause(Source.RESPONSE), LIMITS)
    assert agreed.intent.status is Status.CANCELED


@each_step
def test_a_rejection_that_is_replayed_with_a_later_date_moves_no_money(step):
    scenario, code = begun(step)
    for event in [(code, 1), (f"{code}_FAILED", 2), (f"{code}_FAILED", 20), (code, 3)]:
        scenario.adyen_says(*event)
    assert scenario.last.state is State.SUCCEEDED
    booked = scenario.balances()
    scenario.adyen_says(f"{code}_FAILED", 21)
    scenario.adyen_is_silent(days=100)
    assert (scenario.last.state, scenario.balances()) == (State.SUCCEEDED, booked)
    assert scenario.payment.intent.doubly_answered == (scenario.last.id,)


@pytest.mark.parametrize("answer", [APPROVED, Result(Outcome.HARD_DECLINE)])
def test_a_buyer_who_reloads_the_return_page_does_not_end_a_rejected_capture(answer):
    scenario = Scenario()
    scenario.adyen_says("CAPTURE_FAILED")
    scenario.do(
        Source.INQUIRY, lambda now, cause: outcomes.apply_resume_result(now, scenario.last.id, answer, cause, LIMITS)
    )
    assert scenario.payment.intent.status is Status.PROCESSING


@each_step
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_resubmission_emits_no_second_success_event(step, order):
    (scenario, code), timeline = begun(step), event_rules.EventTimeline()
    events = [(code, 1), (f"{code}_FAILED", 2), (code, 3)]
    for place in order:
        scenario.adyen_says(*events[place])
    updates = [each for record in scenario.records for each in timeline.apply(record)]
    types = [each.type for each in updates]
    assert (types.count("charge.succeeded"), types.count("charge.refunded")) == (1, step is Step.REFUND)
    after = types[types.index("payment_intent.succeeded") + 1 :]
    assert {"payment_intent.succeeded", "payment_intent.processing"}.isdisjoint(after)
    *_, last = (each for each in updates if each.object_id == scenario.payment.intent.id)
    assert last.view.record.intent.status is Status.SUCCEEDED
