"""Verifies and reads Razorpay's events. An entity's own status counts, since it may be newer than the event's name."""

import hashlib
import hmac
import re
from collections.abc import Mapping
from typing import Literal

from adapters.conventions import decoded_callback, unplaced
from adapters.interface import Account, Forged, Verified
from adapters.razorpay.objects import Dispute, Event
from adapters.vocabulary import DisputeNews, Notice

_SIGNATURE = re.compile(r"[0-9a-f]{64}")
_PAYMENT_EVENTS = ("payment.authorized", "payment.captured", "payment.failed", "order.paid")
_DISPUTE_STATUSES: Mapping[str, Literal["open", "won", "lost"]] = {
    "open": "open",
    "under_review": "open",
    "won": "won",
    "lost": "lost",
}
_INQUIRY_PHASES = ("fraud", "retrieval")  # phases in which a bank only asks, and takes no money
_STAGES = {"pre_arbitration": 2, "arbitration": 3}  # phases in which a chargeback that was won is reopened


def verify_callback(headers: Mapping[str, str], body: bytes, account: Account, now_s: int) -> Verified:
    signature = headers.get("x-razorpay-signature", "")
    if not _SIGNATURE.fullmatch(signature):
        raise Forged("the header x-razorpay-signature is missing or malformed")
    expected = hmac.digest(account.credentials["webhook_secret"].encode(), body, "sha256").hex()
    if not hmac.compare_digest(expected, signature):
        raise Forged("the signature is wrong")
    return Verified(event_id=headers.get("x-razorpay-event-id"))


def read_callback(body: bytes, event_id: str | None) -> list[Notice]:
    event = decoded_callback(body, Event)
    event_id = event_id or hashlib.sha256(body).hexdigest()
    payload = event.payload
    # A payment is known by its order alone. Its notes can be written by whoever pays.
    order = payload.payment.entity.order_id if payload.payment else None
    if event.event.startswith("refund.") and payload.refund:
        refund = payload.refund.entity
        if refund.receipt is None or refund.money is None:
            return [unplaced(event_id)]
        return [Notice(event_id, refund.receipt, None, refund.result(), *refund.money)]
    if event.event.startswith("payment.dispute.") and payload.dispute:
        return _of_dispute(event_id, order, payload.dispute.entity)
    if event.event in _PAYMENT_EVENTS and payload.payment and order:
        payment = payload.payment.entity
        if payment.money is None:
            return [unplaced(event_id)]
        return [Notice(event_id, None, order, payment.result(), *payment.money)]
    return []


def _of_dispute(event_id: str, order: str | None, dispute: Dispute) -> list[Notice]:
    if dispute.phase in _INQUIRY_PHASES and dispute.status != "lost":
        return []
    status = _DISPUTE_STATUSES.get(dispute.status)
    if status is None or dispute.money is None:
        return [unplaced(event_id)]
    stage = _STAGES.get(dispute.phase or "", 1)
    notice = DisputeNews(dispute.id, status, *dispute.money, due_by_s=dispute.respond_by, stage=stage)
    return [Notice(event_id, prepared=order, dispute=notice)]
