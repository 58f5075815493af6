"""What a Checkout Session looks like to its buyer."""

from enum import StrEnum

from msgspec import Struct

from adapters.vocabulary import Reason
from gateway.core.settings import Payments as Limits
from gateway.events.objects import Operation, State, Status
from gateway.payments.hosted_checkout import HostedCheckout
from gateway.payments.rules.operations import latest_attempt
from gateway.wire.declines import describe_failure


class View(StrEnum):
    OPEN = "open"
    ACTION = "action"  # an attempt waits for the buyer, at their bank or in a UPI app
    WAITING = "waiting"  # for the provider
    # The page stops asking at any of these.
    DONE = "done"
    REFUNDED = "refunded"
    CANCELED = "canceled"  # by the merchant, once it had been approved
    FAILED = "failed"  # its outcome was unknown, and then it proved unpaid
    DOUBTFUL = "doubtful"  # the provider approved an attempt after declining it
    DECLINED = "declined"  # too often
    EXPIRED = "expired"

    @property
    def is_final(self) -> bool:
        return self not in (View.OPEN, View.ACTION, View.WAITING)


class PageState(Struct, frozen=True):
    """All that the page's script is told."""

    view: View
    takes_attempts: bool
    by_upi: bool  # the latest attempt was
    error: str | None  # why that attempt failed
    success_url: str | None  # given only once it is earned, since a shop may take a visit to it as proof


def page_state(checkout: HostedCheckout, now_ms: int, limits: Limits) -> PageState:
    intent, attempt = checkout.payment.intent, attempt_of(checkout)
    view, failure = _view(checkout, now_ms, limits), intent.failure
    has_failed = view is View.OPEN and failure is not None and failure.reason is not Reason.ATTEMPT_REPLACED
    return PageState(
        view,
        takes_attempts=view in (View.OPEN, View.ACTION) and checkout.takes_attempts(now_ms),
        by_upi=attempt is not None and attempt.card is None,
        error=describe_failure(failure, intent.kind)["message"] if failure and has_failed else None,
        success_url=checkout.success_url if view is View.DONE else None,
    )


def attempt_of(checkout: HostedCheckout) -> Operation | None:
    return latest_attempt(checkout.payment) if checkout.payment.intent.attempt else None


def _view(checkout: HostedCheckout, now_ms: int, limits: Limits) -> View:
    intent, attempt = checkout.payment.intent, attempt_of(checkout)
    # The attempt is asked, because a later capture or void takes the intent back to `processing`.
    if attempt is not None and attempt.state is State.SUCCEEDED:
        if intent.status is Status.CANCELED:
            return View.CANCELED
        return View.REFUNDED if 0 < attempt.captured <= attempt.refunded else View.DONE
    if intent.status is Status.PROCESSING:
        return View.WAITING
    if intent.contradicted:
        return View.DOUBTFUL
    if intent.status is Status.REQUIRES_ACTION:
        return View.ACTION
    if checkout.session.status == "complete":
        return View.FAILED
    if intent.failed_confirms >= limits.max_failed_confirms:
        return View.DECLINED
    return View.OPEN if checkout.takes_attempts(now_ms) else View.EXPIRED
