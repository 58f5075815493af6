"""The test cards' numbers, by the ids that stand for them."""

from collections.abc import Mapping

TEST_CARDS: Mapping[str, str] = {
    # Stripe's own:
    "pm_card_visa": "4242424242424242",
    "pm_card_mastercard": "5555555555554444",
    "pm_card_amex": "378282246310005",
    "pm_card_chargeDeclined": "4000000000000002",
    "pm_card_visa_chargeDeclined": "4000000000000002",
    "pm_card_visa_chargeDeclinedInsufficientFunds": "4000000000009995",
    "pm_card_visa_chargeDeclinedLostCard": "4000000000009987",
    "pm_card_visa_chargeDeclinedStolenCard": "4000000000009979",
    "pm_card_chargeDeclinedExpiredCard": "4000000000000069",
    "pm_card_chargeDeclinedIncorrectCvc": "4000000000000127",
    "pm_card_chargeDeclinedProcessingError": "4000000000000119",
    "pm_card_authenticationRequired": "4000002760003184",
    "pm_card_threeDSecure2Required": "4000000000003220",
    "pm_card_createDispute": "4000000000000259",
    "pm_card_pendingRefund": "4000000000007726",
    "pm_card_refundFail": "4000000000005126",
    # Tillgate's:
    "pm_card_slow": "4000009900000012",
    "pm_card_timeoutApproved": "4000009900000020",
    "pm_card_timeoutDeclined": "4000009900000038",
    "pm_card_resetApproved": "4000009900000046",
    "pm_card_softDeclineOnce": "4000009900000053",
}
