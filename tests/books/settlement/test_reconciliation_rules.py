"""The reconciliation rules, for payments, refunds, chargebacks and their reversals."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gateway.books.settlement.reconciliation.operation_index import items_of
from gateway.books.settlement.reconciliation.rules import (
    ITEM_LINE_TYPES,
    MatchCandidates,
    SettlementItem,
    SettlementLine,
    match_line,
    match_lines,
)
from tests.support.books import payment

CHARGE = SettlementItem("ch_1", "charge", "done", "ch_1", "acct_a", "card_a", "P1", "usd", 100, 2)
CAPTURE = replace(CHARGE, id="op_1", kind="capture", state="pending", provider_ref="", amount=60)
REFUND = replace(CHARGE, id="re_1", kind="refund", provider_ref="R1", amount=40)
DISPUTE = replace(CHARGE, id="du_1", kind="dispute", state="contested", provider_ref="D1")
WON, AGAIN = replace(DISPUTE, state="undone", ordinal=1), replace(DISPUTE, id="du_2", ordinal=2)


def line(kind="payment", gross=100, ref="P1", ours="", of="", currency="usd", number=1):
    return SettlementLine(
        None, gross, 0, 0, number, 1, number, 0, kind, ref, ours, of, "", currency, "card_a", "", "", None
    )


def outcome(filed, *items, settled=None):
    found = match_line(filed, MatchCandidates(items, settled or {}))
    return (
        f"evidence for {found.evidence.reference}"
        if found.evidence
        else f"{found.state} {found.item.id if found.item else ''}".strip()
    )


def at(item, state, **changes):
    return replace(item, state=state, **changes)


CASES = {
    "a payment": (line(), [CHARGE], "matched ch_1"),
    "another amount": (line(gross=99), [CHARGE], "disputed ch_1"),
    "the other direction": (line(gross=-100), [CHARGE], "disputed ch_1"),
    "another currency": (line(currency="eur"), [CHARGE], "disputed ch_1"),
    "another provider": (line(ours="ch_1"), [replace(CHARGE, provider="card_b")], "unmatched"),
    "our reference alone": (line(ref="", ours="ch_1"), [CHARGE], "matched ch_1"),
    "our reference with a strange one": (line(ref="P2", ours="ch_1"), [CHARGE], "unmatched"),
    "references of two payments": (
        line(ours="ch_2"),
        [CHARGE, replace(CHARGE, id="ch_2", charge="ch_2", provider_ref="")],
        "disputed ch_1",
    ),
    "a refund's reference on a payment": (line(ref="R1", gross=40), [CHARGE, REFUND], "unmatched"),
    "a payment that failed": (line(), [at(CHARGE, "failed")], "disputed ch_1"),
    "a payment that timed out": (line(ours="ch_1"), [at(CHARGE, "pending", provider_ref="")], "evidence for ch_1"),
    "a pending payment for another amount": (line(gross=1), [at(CHARGE, "pending")], "disputed ch_1"),
    "an authorization": (line(), [at(CHARGE, "held")], "disputed ch_1"),
    "a pending partial capture": (line(gross=60), [at(CHARGE, "held"), CAPTURE], "evidence for op_1"),
    "a capture by its own reference": (
        line(ref="C1"),
        [CHARGE, at(CAPTURE, "done", provider_ref="C1")],
        "matched ch_1",
    ),
    "a refund by the id that its callback brought": (line("refund", -40, "R1"), [CHARGE, REFUND], "matched re_1"),
    "a refund that timed out": (
        line("refund", -40, "R1", of="P1"),
        [CHARGE, at(REFUND, "pending", provider_ref="")],
        "evidence for re_1",
    ),
    "a refund made elsewhere": (line("refund", -40, "R2", of="P1"), [CHARGE, REFUND], "unmatched"),
    "a refund that failed": (line("refund", -40, "R1"), [at(REFUND, "failed")], "disputed re_1"),
    "a late debit for a refund that was reversed": (line("refund", -40, "R1"), [at(REFUND, "undone")], "disputed re_1"),
    "a late debit for a dispute that was won": (line("chargeback", -100, "D1"), [WON], "disputed du_1"),
    "a debit for a dispute that came back": (line("chargeback", -100, "D1"), [WON, AGAIN], "matched du_2"),
    "the first stage's reversal never wins the second": (
        line("chargeback_reversal", 100, "D1"),
        [WON, AGAIN],
        "matched du_1",
    ),
    "a refund that was resubmitted": (line("refund", -40, "R1"), [at(REFUND, "resubmitting")], "evidence for re_1"),
    "a capture that was resubmitted": (line(), [CHARGE, at(CAPTURE, "resubmitting", amount=100)], "evidence for op_1"),
    "a capture that was reversed": (line(), [at(CHARGE, "undone")], "disputed ch_1"),
    "a refund's reversal": (line("refund_reversal", 40, "R1"), [at(REFUND, "undone")], "matched re_1"),
    "a reversal never reopens a refund": (line("refund_reversal", 40, "R1"), [REFUND], "disputed re_1"),
    "a chargeback while its dispute is open": (line("chargeback", -100, "D1"), [DISPUTE], "matched du_1"),
    "a chargeback under another name": (line("chargeback", -100, "D2", of="P1"), [CHARGE, DISPUTE], "matched du_1"),
    "a chargeback unlike its dispute": (line("chargeback", -30, "D2", of="P1"), [CHARGE, DISPUTE], "disputed ch_1"),
    "a chargeback before its callback": (line("chargeback", -100, "D1", of="P1"), [CHARGE], "evidence for ch_1"),
    "a chargeback of nothing known": (line("chargeback", -100, "D1"), [CHARGE], "unmatched"),
    "a reversal wins an open dispute": (line("chargeback_reversal", 100, "D1"), [DISPUTE], "evidence for ch_1"),
    "a reversal never reopens a lost dispute": (
        line("chargeback_reversal", 100, "D1"),
        [at(DISPUTE, "done")],
        "disputed du_1",
    ),
    "a fee": (line("fee", 0, ""), [], "matched"),
    "a payout": (line("payout", -5, ""), [], "matched"),
    "a type with no rule": (line("unknown"), [CHARGE], "unmatched"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_line_is_matched_by_its_references_its_amount_and_its_items_state(name):
    filed, items, expected = CASES[name]
    assert outcome(filed, *items) == expected


def test_a_failed_refund_matches_once_its_money_has_come_back():
    settled = {("re_1", "refund_reversal"): 7}
    assert outcome(line("refund", -40, "R1"), at(REFUND, "failed"), settled=settled) == "matched re_1"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("kind", "item"), [("refund", at(REFUND, "undone")), ("chargeback", WON)])
def test_a_failed_refund_or_won_chargeback_matches_with_its_reversal_and_only_once(kind, item, order):
    debit, credit = (
        line(kind, -item.amount, item.provider_ref),
        line(f"{kind}_reversal", item.amount, item.provider_ref),
    )
    results = match_lines([*[debit, credit][::order], debit], MatchCandidates([item], {}))
    assert sorted(each.state for each in results) == ["disputed", "matched", "matched"]


def test_a_payment_that_timed_out_is_known_by_its_handle():
    sent, _ = payment(100)
    attempt = replace(sent.operations[0], prepared="pi_theirs")
    assert (
        outcome(line(ref="pi_theirs"), *items_of(replace(sent, operations=(attempt,)))) == f"evidence for {attempt.id}"
    )


states = st.sampled_from(["pending", "resubmitting", "held", "contested", "done", "undone", "failed"])
line_fields = st.tuples(
    st.sampled_from(list(ITEM_LINE_TYPES)),
    st.sampled_from([100, -100, 40, -40, 60]),
    st.sampled_from(["P1", "R1", "D1", "X", ""]),
    st.sampled_from(["ch_1", "re_1", "op_1", ""]),
    st.sampled_from(["P1", ""]),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(line_fields, max_size=12), states, states, states)
def test_nothing_is_settled_twice_or_for_another_amount(rows, charge, refund, dispute):
    lines = [line(*row, number=number) for number, row in enumerate(rows + rows)]
    known = MatchCandidates([at(CHARGE, charge), CAPTURE, at(REFUND, refund), at(DISPUTE, dispute)], {})
    matched = [
        (each, found.item)
        for each, found in zip(lines, match_lines(lines, known), strict=True)
        if found.state == "matched"
    ]
    assert len({(each.type, item.id) for each, item in matched}) == len(matched)
    assert all(
        each.gross == ITEM_LINE_TYPES[each.type][1] * item.amount and item.state != "pending" for each, item in matched
    )
    debits = {item.id for each, item in matched if each.gross < 0 and item.state in ("undone", "failed")}
    assert debits <= {item.id for each, item in matched if each.gross > 0}
