"""What Adyen can do, its units, and the parts of its messages that we read."""

from datetime import UTC, datetime

from msgspec import Struct, field

from adapters.interface import Capabilities
from adapters.units import Units
from adapters.vocabulary import Call, Step
from gateway.core.money import EXPONENTS

FINALITY_S = 86_400  # Adyen closes an unfinished card payment after 12 hours, and its callback may be late
RESUBMISSION_S = 15 * 86_400  # Adyen gives 10 days. This allows for working days, and for its callback to be late

UNITS = Units(
    {currency: exponent for currency, exponent in EXPONENTS.items() if exponent <= 3}
    | {"clp": 2, "cve": 0, "idr": 0, "isk": 2}
)

CAPABILITIES = Capabilities(
    rail="card",
    # Disputes are answered through an API on another host.
    steps=frozenset({Step.AUTHORIZE, Step.RESUME, Step.CAPTURE, Step.VOID, Step.REFUND}),
    inquiry=False,
    finality_s=FINALITY_S,
    currencies=UNITS.currencies,
    credentials=("api_key", "hmac_key"),
    options=("merchant_account",),
    resubmission_s=RESUBMISSION_S,
)


def merchant_reference(call: Call) -> str:
    """A modification's reference names its step.

    One made in Adyen's own console is reported under the payment's reference, and must not pass for its outcome.
    """
    return call.reference if call.step in (Step.AUTHORIZE, Step.RESUME) else f"{call.reference}-{call.step}"


def split_reference(text: str) -> tuple[str, str]:
    """Our operation's id, and its step."""
    reference, _, step = text.partition("-")
    return reference, step or Step.AUTHORIZE


class AdyenMessage(Struct, frozen=True, rename="camel"):
    pass


class Amount(AdyenMessage, frozen=True):
    value: int
    currency: str

    @property
    def ours(self) -> tuple[int, str] | None:
        return UNITS.ours(self.value, self.currency)


class ShopperAction(AdyenMessage, frozen=True):
    type: str
    method: str = "GET"
    url: str | None = None


class AdditionalData(AdyenMessage, frozen=True):
    network_tx_reference: str | None = None
    hmac_signature: str = ""


class Payment(AdyenMessage, frozen=True):
    result_code: str
    psp_reference: str | None = None
    merchant_reference: str | None = None
    amount: Amount | None = None
    refusal_reason_code: str | None = None
    action: ShopperAction | None = None
    additional_data: AdditionalData = AdditionalData()


class Modification(AdyenMessage, frozen=True):
    status: str
    psp_reference: str
    reference: str | None = None
    amount: Amount | None = None


class ServiceError(AdyenMessage, frozen=True):
    error_code: str


class NotificationItem(AdyenMessage, frozen=True):
    """The signature covers all of these but the date, which therefore only puts signed events in order."""

    psp_reference: str
    merchant_account_code: str
    amount: Amount
    event_code: str
    success: str
    original_reference: str | None = None
    merchant_reference: str | None = None
    event_date: str | None = None
    additional_data: AdditionalData = AdditionalData()

    @property
    def at_ms(self) -> int:
        """0 for a date that cannot be read, which is no reason to refuse a signed event."""
        try:
            date = datetime.fromisoformat(self.event_date or "")
        except ValueError:
            return 0
        return int(date.replace(tzinfo=date.tzinfo or UTC).timestamp() * 1_000)


class NotificationWrapper(Struct, frozen=True):
    item: NotificationItem = field(name="NotificationRequestItem")


class Batch(AdyenMessage, frozen=True):
    notification_items: list[NotificationWrapper]
