"""The types of payment method: the two that are offered, and those that a shop may list because Stripe has them."""

from collections.abc import Sequence

from adapters.vocabulary import Rail
from gateway.core.params import invalid

RAILS: tuple[Rail, ...] = ("card", "upi")
_OTHERS = """
acss_debit affirm afterpay_clearpay alipay alma amazon_pay au_becs_debit bacs_debit bancontact billie bizum blik boleto
card_present cashapp crypto custom customer_balance eps fpx giropay grabpay ideal interac_present kakao_pay klarna
konbini kr_card link mb_way mobilepay multibanco naver_pay netbanking nz_bank_account oxxo p24 pay_by_bank payco paynow
paypal paypay payto pix promptpay revolut_pay samsung_pay satispay scalapay sepa_debit sequra sofort sunbit swish twint
us_bank_account wechat_pay wero zip
"""
OTHER_TYPES = tuple(_OTHERS.split())


def rails_in(types: Sequence[str], param: str) -> tuple[Rail, ...]:
    """The offered types in a list, in its order. A name that Stripe lacks too may be a misspelt `card`."""
    if not all(name in RAILS or name in OTHER_TYPES for name in types):
        raise invalid(param, "card, upi, or others of Stripe's types of payment method")
    return tuple(rail for name in dict.fromkeys(types) for rail in RAILS if rail == name)
