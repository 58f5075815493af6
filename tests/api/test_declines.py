"""A decline names the attempt that its own request made, whatever the payment has been through since."""

import pytest
from msgspec.structs import replace

from adapters.vocabulary import Reason
from gateway.api.presenter import Presenter
from gateway.events.objects import AttemptFailure, State
from gateway.events.records import Payment
from gateway.wire.declines import describe_failure
from gateway.wire.render import Renderer
from tests.support.books import payment


@pytest.mark.parametrize("later_was_declined", [False, True])
def test_a_retry_of_a_request_that_died_gets_its_own_decline_and_not_a_later_one(later_was_declined):
    _, paid = payment()
    [later] = paid.operations
    first = replace(later, id="ch_first", state=State.FAILED, reason=Reason.EXPIRED_CARD, request="req_died")
    failure = AttemptFailure(later.id, Reason.LOST_CARD, False, later.method) if later_was_declined else None
    current = Payment(replace(paid.intent, failure=failure), (first, later))
    error = Presenter(Renderer(False), None, None, None, None).decline(current, "req_died", True).details
    assert (error["charge"], error["decline_code"]) == (first.id, "expired_card")


def test_no_failure_of_a_upi_payment_speaks_of_a_card():
    said = [describe_failure(AttemptFailure("ch_1", reason, False, "pm_1"), "payment_intent") for reason in Reason]
    assert [each["message"] for each in said if "card" in each["message"].lower()] == []
