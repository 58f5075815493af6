"""What Stripe can do, its units, and the parts of its objects that we read."""

from msgspec import Raw, Struct

from adapters.conventions import UnixTime
from adapters.interface import Capabilities
from adapters.units import Units
from adapters.vocabulary import Step
from gateway.core.money import EXPONENTS

API_VERSION = "2026-12-16.endive"
FINALITY_S = 3_600  # Stripe gives up on a request within minutes, so an intent untouched for this long is canceled

# Keys of the metadata in which Stripe echoes our references.
REFERENCE = "tillgate_reference"
CAPTURE_REFERENCE = "tillgate_capture"

THREE_DECIMALS = frozenset({"bhd", "jod", "kwd", "omr", "tnd"})
_NO_DECIMALS = ("bif", "clp", "djf", "gnf", "jpy", "kmf", "krw", "mga", "pyg", "rwf", "vnd", "vuv", "xaf", "xof", "xpf")

UNITS = Units(
    {currency: 2 for currency, exponent in EXPONENTS.items() if exponent == 2 or currency in ("isk", "ugx")}
    | dict.fromkeys(_NO_DECIMALS, 0)
    | dict.fromkeys(THREE_DECIMALS, 3)
)

CAPABILITIES = Capabilities(
    rail="card",
    steps=frozenset(Step) - {Step.RESUME},  # Stripe finishes a challenge itself, and an inquiry learns how
    inquiry=True,
    finality_s=FINALITY_S,
    currencies=UNITS.currencies,
    credentials=("secret_key", "webhook_secret"),
    rolls_forward=True,  # after a 500, and a reply that never reached us may have been one
)


class Decline(Struct, frozen=True):
    code: str | None = None
    decline_code: str | None = None
    advice_code: str | None = None


class Redirect(Struct, frozen=True):
    url: str | None = None


class NextAction(Struct, frozen=True):
    redirect_to_url: Redirect | None = None


class CardDetails(Struct, frozen=True):
    network_transaction_id: str | None = None


class MethodDetails(Struct, frozen=True):
    card: CardDetails | None = None


class Charge(Struct, frozen=True):
    payment_method_details: MethodDetails | None = None


class Intent(Struct, frozen=True):
    """A payment intent or, with no amount, a setup intent."""

    id: str
    object: str
    status: str
    amount: int | None = None
    amount_received: int | None = None
    currency: str | None = None
    capture_method: str | None = None
    metadata: dict[str, str] | None = None
    next_action: NextAction | None = None
    latest_charge: Charge | str | None = None
    last_payment_error: Decline | None = None
    last_setup_error: Decline | None = None

    @property
    def is_setup(self) -> bool:
        return self.object == "setup_intent"

    @property
    def last_error(self) -> Decline | None:
        return self.last_payment_error or self.last_setup_error

    @property
    def network_ref(self) -> str | None:
        details = self.latest_charge.payment_method_details if isinstance(self.latest_charge, Charge) else None
        return details.card.network_transaction_id if details and details.card else None


class Error(Decline, frozen=True, kw_only=True):
    type: str
    payment_intent: Intent | None = None
    setup_intent: Intent | None = None


class ErrorReply(Struct, frozen=True):
    error: Error


class Refund(Struct, frozen=True):
    id: str
    amount: int
    currency: str
    status: str | None = None
    failure_reason: str | None = None
    metadata: dict[str, str] | None = None


class Refunds(Struct, frozen=True):
    data: list[Refund]
    has_more: bool


class EvidenceDetails(Struct, frozen=True):
    due_by: UnixTime | None = None
    submission_count: int = 0


class Dispute(Struct, frozen=True):
    id: str
    amount: int
    currency: str
    status: str
    reason: str = "general"
    payment_intent: str | None = None
    evidence_details: EvidenceDetails = EvidenceDetails()


class EventData(Struct, frozen=True):
    object: Raw


class Event(Struct, frozen=True):
    id: str
    type: str
    data: EventData


def our_metadata(thing: Intent | Refund, key: str = REFERENCE) -> str | None:
    return (thing.metadata or {}).get(key)
