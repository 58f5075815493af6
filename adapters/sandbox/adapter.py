"""Builds the simulators' requests, and reads their answers and callbacks."""

import hmac
import re
from collections.abc import Mapping
from urllib.parse import urlencode

import msgspec

from adapters.conventions import (
    MALFORMED,
    NOT_FOUND,
    check_declared,
    decoded_callback,
    redirect,
    refused,
    unclear,
    unreadable,
    upi_link,
)
from adapters.interface import (
    FRESHNESS_S,
    Account,
    Capabilities,
    Card,
    Forged,
    HttpReply,
    HttpRequest,
    Unsupported,
    Verified,
)
from adapters.sandbox import protocol
from adapters.sandbox.protocol import Answer, Code, Event, Instruction
from adapters.vocabulary import Action, Call, DisputeNews, Notice, Outcome, Reason, Result, Step, Usage
from gateway.core.money import EXPONENTS

FINALITY_S = 3_600
RESUBMISSION_S = 10 * 86_400

_APPROVED, _HARD, _SOFT = Outcome.APPROVED, Outcome.HARD_DECLINE, Outcome.SOFT_DECLINE
_RESUME, _EVIDENCE, _OFF_SESSION = Step.RESUME, Step.EVIDENCE, Usage.OFF_SESSION  # a member is slow to look up
_DECLINES: Mapping[str, tuple[Outcome, Reason]] = {
    Code.DECLINED: (_HARD, Reason.GENERIC_DECLINE),
    Code.LOST_CARD: (_HARD, Reason.LOST_CARD),
    Code.STOLEN_CARD: (_HARD, Reason.STOLEN_CARD),
    Code.INSUFFICIENT_FUNDS: (_HARD, Reason.INSUFFICIENT_FUNDS),
    Code.EXPIRED_CARD: (_HARD, Reason.EXPIRED_CARD),
    Code.WRONG_CVC: (_HARD, Reason.INCORRECT_CVC),
    Code.AUTHENTICATION_REQUIRED: (_HARD, Reason.AUTHENTICATION_REQUIRED),
    Code.CHALLENGE_FAILED: (_HARD, Reason.AUTHENTICATION_FAILED),
    Code.EXPIRED: (_HARD, Reason.ATTEMPT_EXPIRED),
    Code.VOIDED: (_HARD, Reason.ATTEMPT_EXPIRED),
    Code.NO_SUCH_OBJECT: (_HARD, Reason.PROVIDER_REFUSED),
    Code.WRONG_STATE: (_HARD, Reason.PROVIDER_REFUSED),
    Code.WRONG_AMOUNT: (_HARD, Reason.PROVIDER_REFUSED),
    Code.ISSUER_ERROR: (_SOFT, Reason.PROCESSING_ERROR),
    Code.SWITCH_DOWN: (_SOFT, Reason.ISSUER_NOT_AVAILABLE),
}
_HTTP_STATUSES = {"approved": (200,), "pending": (200,), "declined": (200,), "not_found": (404,), "refused": (400, 401)}
_SIGNED = re.compile(r"([0-9]{1,12}) ([0-9a-z]{1,64}) ([0-9a-f]{64})")

_encode = msgspec.json.Encoder().encode
_decode_answer = msgspec.json.Decoder(Answer).decode


class _Sandbox:
    capabilities: Capabilities

    def request(self, call: Call, card: Card | None, account: Account) -> HttpRequest:
        check_declared(call, self.capabilities)
        self._check(call, card)
        instruction = Instruction(
            call.reference,
            call.intent,
            call.amount,
            call.currency,
            card.number if card else None,
            call.capture,
            call.usage is _OFF_SESSION,
            call.return_url,
            call.prepared,
            call.attempt_ref or (call.provider_ref if call.step is _RESUME else None),
            call.dispute_ref,
            call.fields if call.step is _EVIDENCE else None,
        )
        headers = {"Authorization": f"Bearer {account.credentials['secret']}", "Content-Type": "application/json"}
        return HttpRequest("POST", "/" + call.step, headers, _encode(instruction))

    def _check(self, call: Call, card: Card | None) -> None:
        """Raises Unsupported for what this rail cannot do."""

    def read_reply(self, call: Call, reply: HttpReply) -> Result:
        answer = _answer(call, reply)
        if answer is None or answer.status == "not_found":
            return unreadable(reply)
        if answer.status != "refused":
            return _result(answer)
        if call.step is Step.RESUME:  # the attempt may have been paid all the same
            return unclear(answer.code)
        return refused(answer.code)

    def inquiry(self, call: Call, account: Account) -> HttpRequest:
        step = Step.AUTHORIZE if call.step is Step.RESUME else call.step
        query = urlencode({"step": step, "reference": call.reference, "payment_intent": call.intent})
        return HttpRequest("GET", f"/inquiry?{query}", {"Authorization": f"Bearer {account.credentials['secret']}"})

    def read_inquiry(self, call: Call, reply: HttpReply) -> Result:
        answer = _answer(call, reply)
        if answer is None:
            return unreadable(reply)
        return NOT_FOUND if answer.status == "not_found" else _result(answer)

    def verify_callback(self, headers: Mapping[str, str], body: bytes, account: Account, now_s: int) -> Verified:
        names = protocol.TIME_HEADER, protocol.NONCE_HEADER, protocol.SIGNATURE_HEADER
        signed = _SIGNED.fullmatch(" ".join(headers.get(name, "") for name in names))
        if signed is None:
            raise Forged(f"one of the headers {', '.join(names)} is missing or malformed")
        time_s, nonce = int(signed[1]), signed[2]
        if not hmac.compare_digest(signed[3], protocol.signature(account.credentials["secret"], time_s, nonce, body)):
            raise Forged("the signature is wrong")
        if abs(now_s - time_s) > FRESHNESS_S:
            raise Forged(f"the signature is stale: its time is more than {FRESHNESS_S} s from ours")
        return Verified(nonce)

    def read_callback(self, body: bytes, event_id: str | None) -> list[Notice]:
        event = decoded_callback(body, Event)
        if dispute := event.dispute:
            money = dispute.amount, event.currency
            notice = DisputeNews(dispute.id, dispute.status, *money, dispute.reason, dispute.due_by_s, dispute.stage)
            return [Notice(event.id, event.reference, event.order, dispute=notice)]
        if event.answer or event.submission:
            result, money = _result(event.answer) if event.answer else None, (event.amount, event.currency)
            return [Notice(event.id, event.reference, event.order, result, *money, submission=event.submission)]
        return []


class SandboxCard(_Sandbox):
    capabilities = Capabilities(
        rail="card",
        steps=frozenset(Step) - {Step.PREPARE},
        inquiry=True,
        finality_s=FINALITY_S,
        currencies=frozenset(EXPONENTS),
        credentials=("secret",),
        resubmission_s=RESUBMISSION_S,
    )

    def _check(self, call: Call, card: Card | None) -> None:
        if card is None and call.step is Step.AUTHORIZE:
            raise Unsupported(f"{call.provider} cannot authorize without a card")


class SandboxUpi(_Sandbox):
    capabilities = Capabilities(
        rail="upi",
        steps=frozenset({Step.PREPARE, Step.AUTHORIZE, Step.REFUND}),
        inquiry=True,
        finality_s=FINALITY_S,
        currencies=frozenset({"inr"}),
        credentials=("secret",),
        resubmission_s=RESUBMISSION_S,
    )

    def _check(self, call: Call, card: Card | None) -> None:
        if call.step is not Step.REFUND and not (call.capture and call.amount):
            raise Unsupported("a UPI payment is for an amount above zero, and is captured at once")


def _answer(call: Call, reply: HttpReply) -> Answer | None:
    """None unless the body is an answer that agrees with its HTTP status and is about this call."""
    try:
        answer = _decode_answer(reply.body)
    except MALFORMED:
        return None
    about_call = answer.reference == call.reference or answer.status == "refused"
    return answer if about_call and reply.status in _HTTP_STATUSES[answer.status] else None


def _result(answer: Answer) -> Result:
    if answer.status == "approved":
        return Result(_APPROVED, provider_ref=answer.id, network_ref=answer.network_id)
    if answer.status == "pending":
        return Result(Outcome.PENDING, provider_ref=answer.id, action=_action(answer))
    if answer.status == "declined" and answer.code and answer.code in _DECLINES:
        outcome, reason = _DECLINES[answer.code]
        return Result(outcome, reason, answer.code, answer.id, blames_provider=answer.code == Code.SWITCH_DOWN)
    return unclear(answer.code)


def _action(answer: Answer) -> Action | None:
    return redirect(answer.challenge_url) or upi_link(answer.upi_link)
