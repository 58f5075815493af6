"""Verifies and reads Adyen's batches of events. Each item is signed on its own, and only in part."""

import base64
import hmac
from collections.abc import Mapping
from typing import Literal

from adapters.adyen.objects import Batch, NotificationItem, split_reference
from adapters.conventions import decoded_callback, hard_decline, unclear, unplaced
from adapters.interface import Account, Forged, Verified
from adapters.vocabulary import DisputeNews, Notice, Outcome, Reason, Result, Step, Submission

# Events whose `success` is the outcome of a step.
_OUTCOMES = {
    "AUTHORISATION": Step.AUTHORIZE,
    "CAPTURE": Step.CAPTURE,
    "CANCELLATION": Step.VOID,
    "TECHNICAL_CANCEL": Step.VOID,
    "REFUND": Step.REFUND,
}
# Events that, with `success` true, say that one of these steps has finally failed.
_FAILURES = {"OFFER_CLOSED": Step.AUTHORIZE, "REFUNDED_REVERSED": Step.REFUND}
# Events that say that one of these steps has gone to the card scheme, or has been rejected there. Adyen sends it again
# if the cause was technical, and the cause is not signed. An automatic capture has the payment's reference.
_SUBMISSIONS = {
    "CAPTURE": (Step.CAPTURE, Step.AUTHORIZE),
    "CAPTURE_FAILED": (Step.CAPTURE, Step.AUTHORIZE),
    "REFUND": (Step.REFUND,),
    "REFUND_FAILED": (Step.REFUND,),
}
# A dispute opens when its money is taken, and ends only on a final event: a reversal can be charged back again.
_DISPUTES: Mapping[str, Literal["open", "won", "lost"]] = {
    "CHARGEBACK": "open",
    "CHARGEBACK_REVERSED": "open",
    "ISSUER_RESPONSE_TIMEFRAME_EXPIRED": "won",
    "PREARBITRATION_WON": "won",
    "SCHEME_ARBITRATION_WON": "won",
    "DISPUTE_DEFENSE_PERIOD_ENDED": "lost",
    "SECOND_CHARGEBACK": "lost",
    "PREARBITRATION_ACCEPTED": "lost",
    "PREARBITRATION_LOST": "lost",
    "SCHEME_ARBITRATION_LOST": "lost",
}
# One loss can be reported by several of these, so they are all one stage.
_SECOND_STAGE = ("SECOND_CHARGEBACK", "PREARBITRATION_", "SCHEME_ARBITRATION_")
# For an operator to look at. We ask for neither of the first two, and the fields that are signed do not say whether
# the third ends its dispute.
_NEVER_APPLIED = ("CANCEL_OR_REFUND", "REFUND_WITH_DATA", "PREARBITRATION_ISSUER_WITHDRAWN")


def verify_callback(headers: Mapping[str, str], body: bytes, account: Account, now_s: int) -> Verified:
    try:
        key = bytes.fromhex(account.credentials["hmac_key"])
    except ValueError:
        raise Forged("no signature can be right, because the stored hmac_key is not hexadecimal") from None
    wrappers = decoded_callback(body, Batch).notification_items
    if not wrappers:
        raise Forged("the signature is missing, because the batch is empty")
    for number, wrapper in enumerate(wrappers, 1):
        expected = base64.b64encode(hmac.digest(key, _signed_text(wrapper.item), "sha256"))
        if not hmac.compare_digest(expected, wrapper.item.additional_data.hmac_signature.encode()):
            raise Forged(f"the signature of item {number} is missing or wrong")
    return Verified()


def _signed_text(item: NotificationItem) -> bytes:
    before = item.psp_reference, item.original_reference or "", item.merchant_account_code
    after = str(item.amount.value), item.amount.currency, item.event_code, item.success
    # Nothing is escaped. With colons in one field only, no text can move between fields under the same signature.
    if ":" in "".join(before + after):
        raise Forged("the signature is ambiguous, because a field other than merchantReference has a colon")
    return ":".join((*before, item.merchant_reference or "", *after)).encode()


def read_callback(body: bytes, event_id: str | None) -> list[Notice]:
    notices = (_read_item(wrapper.item) for wrapper in decoded_callback(body, Batch).notification_items)
    return [notice for notice in notices if notice is not None]


def _read_item(item: NotificationItem) -> Notice | None:
    code, psp, money = item.event_code, item.psp_reference, item.amount.ours
    event_id = f"{psp}:{code}:{item.success}"
    reference, step = split_reference(item.merchant_reference or "")
    if item.success == "true" and step in _SUBMISSIONS.get(code, ()) and money:
        result = _outcome(item) if _OUTCOMES.get(code) == step else None
        submission = Submission(code.endswith("_FAILED"), item.at_ms)
        return Notice(event_id, reference, None, result, *money, submission=submission)
    if _OUTCOMES.get(code) == step:
        if step == Step.VOID:  # which releases everything, whatever amount is shown
            return Notice(event_id, reference, result=_outcome(item))
        return Notice(event_id, reference, None, _outcome(item), *money) if money else unplaced(event_id)
    if code == "CAPTURE":  # under the payment's reference, it may be somebody's try at capturing it a second time
        return unplaced(event_id)
    if item.success != "true":
        return None
    if _FAILURES.get(code) == step:
        reason = Reason.ATTEMPT_EXPIRED if code == "OFFER_CLOSED" else Reason.GENERIC_DECLINE
        return Notice(event_id, reference, result=hard_decline(reason, code))
    if code in _DISPUTES and money:
        stage = 2 if code.startswith(_SECOND_STAGE) else 1
        return Notice(event_id, reference, dispute=DisputeNews(psp, _DISPUTES[code], *money, stage=stage))
    moves_money = any(code in codes for codes in (_OUTCOMES, _FAILURES, _SUBMISSIONS, _DISPUTES, _NEVER_APPLIED))
    return unplaced(event_id) if moves_money else None


def _outcome(item: NotificationItem) -> Result:
    if item.success == "true":
        return Result(Outcome.APPROVED, provider_ref=item.psp_reference)
    if item.success == "false":
        return hard_decline(Reason.GENERIC_DECLINE, item.event_code, item.psp_reference)
    return unclear(item.success)
