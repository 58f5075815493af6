"""The objects nested in an answer. They are plain dicts at run time; mypy and the OpenAPI document read the types."""

from typing import Any, Literal, NotRequired, TypedDict

from adapters.vocabulary import Rail, Reason

Advice = Literal["try_again_later"]
OutcomeType = Literal["authorized", "issuer_declined", "invalid"]
NetworkStatus = Literal["approved_by_network", "declined_by_network", "not_sent_to_network"]


class Address(TypedDict):
    city: str | None
    country: str | None
    line1: str | None
    line2: str | None
    postal_code: str | None
    state: str | None


class Shipping(TypedDict):
    name: str
    address: Address
    carrier: str | None
    phone: str | None
    tracking_number: str | None


class BillingDetails(TypedDict):
    address: Address
    email: str | None
    name: str | None
    phone: str | None
    tax_id: str | None


class InvoiceSettings(TypedDict):
    default_payment_method: str | None
    custom_fields: None
    footer: None
    rendering_options: None


class CardChecks(TypedDict):
    address_line1_check: None
    address_postal_code_check: None
    cvc_check: None


class CardNetworks(TypedDict):
    available: list[str]
    preferred: str | None


class ThreeDSecureUsage(TypedDict):
    supported: bool


class CardBasics(TypedDict):
    brand: str
    last4: str
    exp_month: int
    exp_year: int
    fingerprint: str
    funding: Literal["unknown"]
    checks: CardChecks
    country: None
    regulated_status: None
    wallet: None


class Card(CardBasics):
    """`fingerprint` is the same for the same number at the same merchant."""

    display_brand: str
    generated_from: None
    networks: CardNetworks
    three_d_secure_usage: ThreeDSecureUsage


class ChargedCard(CardBasics):
    network: str
    network_transaction_id: str | None
    amount_authorized: None
    authorization_code: None
    electronic_commerce_indicator: None
    installments: None
    mandate: None
    three_d_secure: None
    transaction_link_id: None


class Upi(TypedDict):
    vpa: None


class ChargedMethod(TypedDict):
    type: Rail
    card: NotRequired[ChargedCard]
    upi: NotRequired[Upi]


class AutomaticMethods(TypedDict):
    enabled: bool
    allow_redirects: Literal["always", "never"]


class Redirect(TypedDict):
    """Send the buyer to `url` for 3-D Secure."""

    url: str
    return_url: str | None


class SdkAction(TypedDict):
    """Have the page's script show 3-D Secure, with `handleNextAction`. `redirect_to_url` is given too."""

    type: Literal["three_d_secure_redirect"]
    url: str


class QrCode(TypedDict):
    data: str
    expires_at: int
    image_url_png: str
    image_url_svg: str


class UpiInstructions(TypedDict):
    """Open `link` on the buyer's phone, show the QR code, or send the buyer to the hosted page."""

    hosted_instructions_url: str
    link: str
    qr_code: QrCode


class NextAction(TypedDict):
    """What the buyer must do while the intent is `requires_action`. `type` names the field that is present."""

    type: Literal["redirect_to_url", "use_stripe_sdk", "upi_handle_redirect_or_display_qr_code"]
    redirect_to_url: NotRequired[Redirect]
    use_stripe_sdk: NotRequired[SdkAction]
    upi_handle_redirect_or_display_qr_code: NotRequired[UpiInstructions]


class Debt(TypedDict):
    account: str
    period: str


class Processing(TypedDict):
    """Present while the outcome is unknown. The buyer may have been charged."""

    type: Literal["card"]
    message: str


class Decline(TypedDict):
    """Why the last attempt failed. `message` may be shown to the buyer. A browser is not given `payment_method`."""

    type: Literal["card_error"]
    code: str
    decline_code: Reason | None
    advice_code: Advice | None
    message: str
    charge: str | None
    param: None
    doc_url: None
    payment_method: NotRequired[Any]


class ChargeOutcome(TypedDict):
    type: OutcomeType
    network_status: NetworkStatus
    reason: Reason | None
    seller_message: str
    advice_code: Advice | None
    network_advice_code: None
    network_decline_code: str | None


class RefundedCard(TypedDict):
    type: Literal["refund"]


class RefundDestination(TypedDict):
    type: Rail
    card: NotRequired[RefundedCard]


class DisputedCard(TypedDict):
    brand: str
    network: str
    case_type: Literal["chargeback"]
    network_reason_code: None


class DisputedMethod(TypedDict):
    type: Rail
    card: NotRequired[DisputedCard]


class EvidenceDetails(TypedDict):
    due_by: int | None
    has_evidence: bool
    past_due: bool
    submission_count: int
    submission_method: Literal["manual", "not_submitted"]
    enhanced_eligibility: dict[str, Any]
