"""What the hosted page needs of a Checkout Session, found from the token in its `url`."""

from msgspec import Struct

from gateway.core.ids import shard_of
from gateway.events.catalog import Cart, LineItem
from gateway.events.objects import CheckoutSession
from gateway.events.records import Payment
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.engine import PaymentEngine

SESSION_ID_PLACEHOLDER = "{CHECKOUT_SESSION_ID}"


class HostedCheckout(Struct, frozen=True):
    """The total, the currency, the merchant and the mode (`is_setup`) are those of `payment.intent`.

    The page pays by confirming that intent from the browser. The `billing_details` of the method that it confirms with
    become the session's `customer_details`. The session expires as soon as its intent can take no more attempts, as
    after too many declines. One that is `complete` may still wait for its outcome, or have failed: the intent says.
    """

    session: CheckoutSession
    payment: Payment
    items: tuple[LineItem, ...]

    @property
    def success_url(self) -> str | None:
        return self._with_id(self.session.success_url)

    @property
    def cancel_url(self) -> str | None:
        return self._with_id(self.session.cancel_url)

    def takes_attempts(self, now_ms: int) -> bool:
        return self.session.takes_attempts(now_ms)

    def _with_id(self, url: str | None) -> str | None:
        return url and url.replace(SESSION_ID_PLACEHOLDER, self.session.id)


async def find_checkout(engine: PaymentEngine, secrets: ClientSecrets, token: str) -> HostedCheckout | None:
    """`token` is the last segment of `ClientSecrets.checkout_url`. Returns None unless it is genuine."""
    session_id = secrets.owner_of(token)
    if session_id is None or (number := shard_of(session_id)) is None:
        return None
    shard = engine.shard(number)
    if not isinstance(cart := await shard.current(session_id), Cart):
        return None
    payment = await engine.read(shard, cart.merchant, cart.intent)
    assert payment.intent.session is not None  # it was committed with the cart
    return HostedCheckout(payment.intent.session, payment, cart.items)
