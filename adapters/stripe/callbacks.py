"""Verifies and reads Stripe's events."""

import hmac
import re
from collections.abc import Mapping
from typing import Literal

from adapters.conventions import decoded_callback, unplaced
from adapters.interface import FRESHNESS_S, Account, Forged, Verified
from adapters.stripe import results
from adapters.stripe.objects import CAPTURE_REFERENCE, UNITS, Dispute, Event, Intent, Refund, our_metadata
from adapters.vocabulary import DisputeNews, Notice, Outcome

_TIME = re.compile(r"(?:^|,)t=([0-9]{1,12})(?=,|$)")
_SIGNATURE = re.compile(r"(?:^|,)v1=([0-9a-f]{64})(?=,|$)")

_INTENT_EVENTS = frozenset(
    {f"payment_intent.{name}" for name in ("succeeded", "amount_capturable_updated", "payment_failed", "canceled")}
    | {f"setup_intent.{name}" for name in ("succeeded", "setup_failed", "canceled")}
)
_REFUND_EVENTS = frozenset({"refund.created", "refund.updated", "refund.failed", "charge.refund.updated"})
_DISPUTE_STATUSES: dict[str, Literal["open", "won", "lost"]] = {"won": "won", "lost": "lost"}
_DISPUTE_STATUSES |= dict.fromkeys((*results.NEEDS_RESPONSE, *results.UNDER_REVIEW), "open")


def verify_callback(headers: Mapping[str, str], body: bytes, account: Account, now_s: int) -> Verified:
    header = headers.get("stripe-signature", "")
    time, signatures = _TIME.search(header), _SIGNATURE.findall(header)
    if time is None or not signatures:
        raise Forged("the header stripe-signature is missing or malformed")
    key = account.credentials["webhook_secret"].encode()
    expected = hmac.digest(key, b"%b.%b" % (time[1].encode(), body), "sha256").hex()
    if not any(hmac.compare_digest(expected, signature) for signature in signatures):  # several while keys rotate
        raise Forged("the signature is wrong")
    if abs(now_s - int(time[1])) > FRESHNESS_S:
        raise Forged(f"the signature is stale: its time is more than {FRESHNESS_S} s from ours")
    return Verified(nonce=expected)  # Stripe signs each delivery afresh


def read_callback(body: bytes, event_id: str | None) -> list[Notice]:
    event = decoded_callback(body, Event)
    if event.type in _INTENT_EVENTS:
        return _of_intent(event.id, decoded_callback(event.data.object, Intent))
    if event.type in _REFUND_EVENTS:
        return [_of_refund(event.id, decoded_callback(event.data.object, Refund))]
    if event.type.startswith("charge.dispute."):
        return _of_dispute(event.id, decoded_callback(event.data.object, Dispute))
    return []


def _of_intent(event_id: str, intent: Intent) -> list[Notice]:
    reference, manual = our_metadata(intent), intent.capture_method == "manual"
    if reference is None:  # another program's, in the same account
        return []
    if manual and intent.status == "succeeded":
        capture, money = our_metadata(intent, CAPTURE_REFERENCE), UNITS.ours(intent.amount_received, intent.currency)
        if capture is None or money is None:
            return [unplaced(event_id)]
        return [Notice(event_id, capture, None, results.of_capture(intent), *money)]
    if manual and intent.status == "canceled" and intent.latest_charge and not intent.last_error:
        # A hold was released, which does not undo its authorization. Stripe lets a cancellation carry no
        # reference, so a void learns its outcome from its reply or an inquiry.
        return []
    result = results.of_attempt(intent, capture=not manual)
    if result.outcome is Outcome.NOT_FOUND:
        return []
    if intent.is_setup:
        return [Notice(event_id, reference, intent.id, result, 0)]
    money = UNITS.ours(intent.amount, intent.currency)
    return [Notice(event_id, reference, intent.id, result, *money) if money else unplaced(event_id)]


def _of_refund(event_id: str, refund: Refund) -> Notice:
    reference, money = our_metadata(refund), UNITS.ours(refund.amount, refund.currency)
    if reference is None or money is None:
        return unplaced(event_id)
    return Notice(event_id, reference, None, results.of_refund(refund), *money)


def _of_dispute(event_id: str, dispute: Dispute) -> list[Notice]:
    if dispute.status.startswith("warning_"):  # an inquiry from the buyer's bank, which takes no money
        return []
    status, money = _DISPUTE_STATUSES.get(dispute.status), UNITS.ours(dispute.amount, dispute.currency)
    if status is None or money is None:
        return [unplaced(event_id)]
    notice = DisputeNews(dispute.id, status, *money, dispute.reason, dispute.evidence_details.due_by or None)
    return [Notice(event_id, prepared=dispute.payment_intent, dispute=notice)]
