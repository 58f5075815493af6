"""What each test card does. Any other number is approved."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, structs

from adapters.sandbox import TEST_CARDS
from adapters.sandbox.protocol import Code
from gateway.sandbox.providers.behaviours import Behaviour, Reply
from gateway.sandbox.providers.operations import CallbackMode, Quirk

SLOW_MS = 3_000


class Habits(Struct, frozen=True):
    decline: Code | None = None
    declines_once: bool = False  # only the first authorization of an intent
    challenge: Literal["always", "on_session"] | None = None
    quirk: Quirk | None = None
    reply: Reply | None = None
    delay_ms: int | None = None
    callbacks: CallbackMode | None = None

    def under(self, behaviour: Behaviour) -> Behaviour:
        """The behaviour, with what it leaves out taken from the card."""
        if self is _ORDINARY:
            return behaviour
        return structs.replace(
            behaviour,
            reply=behaviour.reply or self.reply,
            delay_ms=self.delay_ms if behaviour.delay_ms is None else behaviour.delay_ms,
            callbacks=behaviour.callbacks or self.callbacks,
        )


_ORDINARY = Habits()
_BY_ID = {
    "pm_card_chargeDeclined": Habits(Code.DECLINED),
    "pm_card_visa_chargeDeclinedInsufficientFunds": Habits(Code.INSUFFICIENT_FUNDS),
    "pm_card_visa_chargeDeclinedLostCard": Habits(Code.LOST_CARD),
    "pm_card_visa_chargeDeclinedStolenCard": Habits(Code.STOLEN_CARD),
    "pm_card_chargeDeclinedExpiredCard": Habits(Code.EXPIRED_CARD),
    "pm_card_chargeDeclinedIncorrectCvc": Habits(Code.WRONG_CVC),
    "pm_card_chargeDeclinedProcessingError": Habits(Code.ISSUER_ERROR),
    "pm_card_authenticationRequired": Habits(challenge="always"),
    "pm_card_threeDSecure2Required": Habits(challenge="on_session"),
    "pm_card_createDispute": Habits(quirk="disputed"),
    "pm_card_pendingRefund": Habits(quirk="slow_refunds"),
    "pm_card_refundFail": Habits(quirk="failing_refunds"),
    "pm_card_slow": Habits(delay_ms=SLOW_MS),
    "pm_card_timeoutApproved": Habits(reply="hang", callbacks="none"),
    "pm_card_timeoutDeclined": Habits(Code.DECLINED, reply="hang", callbacks="none"),
    "pm_card_resetApproved": Habits(quirk="secret", reply="reset", callbacks="none"),
    "pm_card_softDeclineOnce": Habits(Code.SWITCH_DOWN, declines_once=True),
}
_BY_NUMBER: Mapping[str | None, Habits] = {TEST_CARDS[card_id]: habits for card_id, habits in _BY_ID.items()}


def habits_of(card_number: str | None) -> Habits:
    return _BY_NUMBER.get(card_number, _ORDINARY)
