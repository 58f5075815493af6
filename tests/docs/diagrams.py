"""Draws the manual's lifecycle diagrams from the code. `python -m tests.docs.diagrams` draws them again in place.

An intent and a collections attempt each have a table. The others move with the intent's signals, or with the bank's
updates, so their edges are found by giving the rules everything that can happen in every state that can be reached.
"""

import contextlib
import re
from datetime import date
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from adapters.sandbox import SandboxCard
from adapters.vocabulary import Action, DisputeNews, Notice, Outcome, Reason, Result, Step, Submission
from gateway.books.payouts import lifecycle as payouts
from gateway.collections.convergence import invariants
from gateway.core.errors import Refusal
from gateway.core.ids import id_at
from gateway.core.settings import Payments
from gateway.events.objects import FeeTerms, PaymentMethod, State, Status
from gateway.events.records import Signal, Source
from gateway.payments.lifecycle import TRANSITIONS, Cause
from gateway.payments.rules import attempts, disputes, expiry, intents, outcomes, refunds, voids
from gateway.payments.rules.operations import latest_attempt
from gateway.wire import params as wire

DOCS = Path(__file__).parents[2] / "docs"
START = "[*]"

_BLOCK = re.compile(r"```mermaid\n%% drawn from the code: ([\w ]+)\n.*?```", re.DOTALL)
_LIMITS, _ABLE, _ROUTE = Payments(), SandboxCard.capabilities, attempts.Route("card_a", None, True)
_NO_VOID = replace(_ABLE, steps=_ABLE.steps - {Step.VOID})
_NOW_MS, _YEAR_MS = 10**12, 365 * 86_400_000
_SOFT = Result(Outcome.SOFT_DECLINE, Reason.PROCESSING_ERROR, blames_provider=True)
_RESULTS = [
    *(Result(outcome) for outcome in (Outcome.APPROVED, Outcome.HARD_DECLINE, Outcome.UNKNOWN, Outcome.PENDING)),
    Result(Outcome.PENDING, action=Action("redirect", "https://bank.example/")),
]
_MAX_OPERATIONS = 2  # an attempt, and one thing that follows it


def _explore(first, steps_from, key):
    """Every step from every state that `key` tells apart."""
    reached, seen = [first], {key(first)}
    for before in reached:
        for after, label in steps_from(before):
            yield before, after, label
            if key(after) not in seen:
                seen.add(key(after))
                reached.append(after)


def _cause(source, later_ms=0):
    return Cause(source, _NOW_MS * 1_000, _NOW_MS + later_ms, _NOW_MS + later_ms, "req_1")


def _what_can_happen(payment):
    asked, late = _cause(Source.REQUEST), _cause(Source.EXPIRY, _YEAR_MS)
    if payment.intent.attempt is None:
        method, how, terms = (
            PaymentMethod("pm_1", "acct_1", 1, "card"),
            attempts.ConfirmOptions(),
            FeeTerms(0, 0, 0, 0, 0),
        )
        yield partial(attempts.start, intents.set_method(payment, method, asked), method, how, _ROUTE, terms, asked)
        return
    attempt = latest_attempt(payment)
    for operation in payment.operations:
        for result in _RESULTS:
            for cause in (_cause(Source.RESPONSE), _cause(Source.CALLBACK, _YEAR_MS)):
                yield partial(outcomes.apply_result, payment, operation.id, result, cause, _LIMITS)
        rejection = Notice("evt", submission=Submission(True, 0))
        if operation.state is State.SUCCEEDED:
            yield partial(outcomes.apply_notice, payment, operation.id, rejection, _cause(Source.CALLBACK), _LIMITS)
        if operation.resubmitting:
            yield partial(outcomes.apply_result, payment, operation.id, _RESULTS[0], _cause(Source.INQUIRY), _LIMITS)
        yield partial(expiry.on_no_answer, payment, operation.id, _NO_VOID, late, _LIMITS)
    for dispute in payment.disputes:
        for end in ("won", "lost"):
            news = DisputeNews(dispute.provider_ref, end, 100, "usd")
            yield partial(disputes.apply_dispute_update, payment, attempt, news, _cause(Source.CALLBACK))
    if len(payment.operations) == _MAX_OPERATIONS:
        return
    if attempts.may_fail_over(attempt, _SOFT):
        yield partial(attempts.fail_over, payment, attempt, _SOFT, _ROUTE, _cause(Source.RESPONSE))
    yield partial(expiry.on_no_answer, payment, attempt.id, _ABLE, late, _LIMITS)
    if voids.needs_void(payment):
        yield partial(voids.void, payment, None, _ABLE, asked)
    if payment.intent.status is Status.SUCCEEDED:
        yield partial(refunds.start, payment, wire.RefundCreate(), _ABLE, asked)
        yield partial(
            disputes.apply_dispute_update,
            payment,
            attempt,
            DisputeNews("x", "open", 100, "usd"),
            _cause(Source.CALLBACK),
        )
    for dispute in payment.disputes:
        yield partial(disputes.concede, payment, dispute.id, _ABLE, asked)


def _payment_steps(payment):
    for happen in _what_can_happen(payment):
        with contextlib.suppress(Refusal):
            if (after := happen()).signals:
                yield replace(after, signals=()), after.signals[-1]


def _payment_key(payment):
    operations = tuple(
        (each.kind, each.state, each.outcome, each.doubted, each.resubmitting) for each in payment.operations
    )
    return payment.intent.status, bool(payment.intent.action), operations, tuple(d.status for d in payment.disputes)


@cache
def _every_payment_step():
    steps = []
    for capture_method in ("automatic", "manual"):
        params = wire.PaymentCreate(amount=100, currency="usd", capture_method=capture_method)
        new = intents.create(id_at("pi_", _NOW_MS * 1_000, 0), "acct_1", params, _cause(Source.REQUEST))
        steps += _explore(new, _payment_steps, _payment_key)
    return steps


def _part_edges(prefix):
    def states(payment):
        return {each.id: each.state for each in payment.operations} | {d.id: d.status for d in payment.disputes}

    for before, after, signal in _every_payment_step():
        for part_id, state in states(after).items():
            if part_id.startswith(prefix):
                yield states(before).get(part_id, START), state, signal


def _intent_edges():
    yield START, Status.REQUIRES_PAYMENT_METHOD, Signal.CREATED
    for (start, signal, _), end in TRANSITIONS.items():
        yield start, end, signal


def _payout_edges():
    created = payouts.create("acct_1", "usd", date(2030, 1, 1), 100, "ba_1", _NOW_MS * 1_000)
    key = created.subject.key

    def steps_from(state):
        updates = (payouts.BankDebit(key, 100, "usd"), payouts.BankRejection(key), payouts.BankReturn(key, 100, "usd"))
        steps = [payouts.apply_bank_update(state, each, _NOW_MS) for each in updates]
        if state.payout.status == "pending":
            steps.append(payouts.cancel(state.payout, _NOW_MS))
        return [(step.state, step.records) for step in steps if step]

    yield START, created.subject.status, created.change
    for before, _, records in _explore(payouts.PayoutState(created.subject), steps_from, lambda state: state):
        status = before.payout.status
        for record in records:
            yield status, (status := record.subject.status), record.change


def _collections_edges():
    return [(start, end, "") for start, ends in invariants.TRANSITIONS.items() for end in sorted(ends)]


LIFECYCLES = {
    "intent": _intent_edges,
    "attempt": partial(_part_edges, "ch_"),
    "refund": partial(_part_edges, "re_"),
    "dispute": partial(_part_edges, "du_"),
    "payout": _payout_edges,
    "collections attempt": _collections_edges,
}


def diagram(name):
    labels = {}
    for start, end, label in LIFECYCLES[name]():
        if start != end:
            labels.setdefault((start, end), set()).add(label)
    lines = [f"    {start} --> {end}: {', '.join(sorted(all_))}".rstrip(": ") for (start, end), all_ in labels.items()]
    return "\n".join(["```mermaid", f"%% drawn from the code: {name}", "stateDiagram-v2", *lines, "```"])


def drawn_in(text):
    return _BLOCK.findall(text)


def redrawn(text):
    return _BLOCK.sub(lambda block: diagram(block[1]), text)


if __name__ == "__main__":
    for page in DOCS.rglob("*.md"):
        page.write_text(redrawn(page.read_text()))
