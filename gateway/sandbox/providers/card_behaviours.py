"""What the simulated issuer does for each test card. Any other number is approved."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, structs

from adapters.sandbox import TEST_CARDS
from adapters.sandbox.protocol import Code
from gateway.sandbox.providers.behaviours import Behaviour, Reply
from gateway.sandbox.providers.operations import CallbackMode, Quirk

SLOW_MS = 3_000


class CardBehaviour(Struct, frozen=True):
    decline: Code | None = None
    declines_once: bool = False  # only the first authorization of an intent
    challenge: Literal["always", "on_session"] | None = None
    quirk: Quirk | None = None
    reply: Reply | None = None
    delay_ms: int | None = None
    callbacks: CallbackMode | None = None

    def fill_in(self, behaviour: Behaviour) -> Behaviour:
        """The behaviour, with what it leaves out taken from the card."""
        if self is _ORDINARY:
            return behaviour
        return structs.replace(
            behaviour,
            reply=behaviour.reply or self.reply,
            delay_ms=self.delay_ms if behaviour.delay_ms is None else behaviour.delay_ms,
            callbacks=behaviour.callbacks or self.callbacks,
        )


_ORDINARY = CardBehaviour()
_BY_ID = {
    "pm_card_chargeDeclined": CardBehaviour(Code.DECLINED),
    "pm_card_visa_chargeDeclinedInsufficientFunds": CardBehaviour(Code.INSUFFICIENT_FUNDS),
    "pm_card_visa_chargeDeclinedLostCard": CardBehaviour(Code.LOST_CARD),
    "pm_card_visa_chargeDeclinedStolenCard": CardBehaviour(Code.STOLEN_CARD),
    "pm_card_chargeDeclinedExpiredCard": CardBehaviour(Code.EXPIRED_CARD),
    "pm_card_chargeDeclinedIncorrectCvc": CardBehaviour(Code.WRONG_CVC),
    "pm_card_chargeDeclinedProcessingError": CardBehaviour(Code.ISSUER_ERROR),
    "pm_card_authenticationRequired": CardBehaviour(challenge="always"),
    "pm_card_threeDSecure2Required": CardBehaviour(challenge="on_session"),
    "pm_card_createDispute": CardBehaviour(quirk="disputed"),
    "pm_card_pendingRefund": CardBehaviour(quirk="slow_refunds"),
    "pm_card_refundFail": CardBehaviour(quirk="failing_refunds"),
    "pm_card_slow": CardBehaviour(delay_ms=SLOW_MS),
    "pm_card_timeoutApproved": CardBehaviour(reply="hang", callbacks="none"),
    "pm_card_timeoutDeclined": CardBehaviour(Code.DECLINED, reply="hang", callbacks="none"),
    "pm_card_resetApproved": CardBehaviour(quirk="secret", reply="reset", callbacks="none"),
    "pm_card_softDeclineOnce": CardBehaviour(Code.SWITCH_DOWN, declines_once=True),
}
_BY_NUMBER: Mapping[str | None, CardBehaviour] = {
    TEST_CARDS[card_id]: behaviour for card_id, behaviour in _BY_ID.items()
}


def card_behaviour(card_number: str | None) -> CardBehaviour:
    return _BY_NUMBER.get(card_number, _ORDINARY)
