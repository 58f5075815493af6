from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.sandbox import TEST_CARDS
from adapters.sandbox.protocol import Instruction
from adapters.vocabulary import Step
from gateway.sandbox.providers import rules
from gateway.sandbox.providers.behaviours import Behaviour, Decision
from gateway.sandbox.providers.operations import Moment

DECISIONS = st.none() | st.sampled_from([decision for decision in get_args(Decision) if decision != "ignore"])
CARDS = st.sampled_from(["pm_card_visa", "pm_card_authenticationRequired", "pm_card_createDispute"])
MOVES = st.tuples(
    st.sampled_from([Step.CAPTURE, Step.VOID, Step.REFUND, Step.CONCEDE, "complete", "fail", "wait"]),
    st.sampled_from([0, 40, 100, 101]),
    DECISIONS,
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(CARDS, st.booleans(), DECISIONS, st.lists(MOVES, max_size=10))
def test_in_any_order_an_attempt_is_captured_once_or_voided_but_never_both(card, capture, decision, moves):
    history, now = {}, Moment(0, 0)

    def keep(changed):
        history.update({operation.id: operation for operation in changed})

    def receive(step, amount, decision, number=None):
        instruction = Instruction("op", "pi", amount, "usd", number, capture)
        behaviour = Behaviour(decision=decision, later_s=1)
        keep(rules.receive(history, str(len(history)), "card_a", step, instruction, behaviour, now))

    def approved(step):
        return [past.amount for past in history.values() if past.step is step and past.status == "approved"]

    receive(Step.AUTHORIZE, 100, decision, TEST_CARDS[card])
    for move, amount, decision in [*moves, *[("wait", 0, None)] * 2]:
        if isinstance(move, Step):
            receive(move, amount, decision)
        elif move == "wait":
            now = Moment(now.real_ms + 1_000, now.business_ms + 1_000)
            for operation_id in history:
                keep(rules.pass_time(history, history[operation_id], now))
        elif history["0"].visit:
            keep(rules.buyer_decides(history, history["0"], move == "complete", now))

        attempt = history["0"]
        taken = approved(Step.CAPTURE) + (approved(Step.AUTHORIZE) if capture else [])
        assert len(taken) <= 1
        assert attempt.captured == sum(taken) <= 100
        if taken:
            assert attempt.live
            assert not approved(Step.VOID)
        else:
            assert not approved(Step.REFUND)
            assert not attempt.dispute
    assert not [past for past in history.values() if past.status == "pending" and not past.visit]
