"""Each adapter's reader of settlement files. They are apart from the adapters, so that the CDE does not load them."""

from collections.abc import Callable, Mapping
from typing import BinaryIO

from adapters.adyen import settlement as adyen
from adapters.razorpay import settlement as razorpay
from adapters.sandbox import settlement as sandbox
from adapters.settlement import Report
from adapters.stripe import settlement as stripe

# Each streams a file from its start, and needs it to be able to seek.
READERS: Mapping[str, Callable[[BinaryIO], Report]] = {
    "stripe": stripe.read_settlement,
    "adyen": adyen.read_settlement,
    "razorpay": razorpay.read_settlement,
    "sandbox_card": sandbox.read_settlement,
    "sandbox_upi": sandbox.read_settlement,
}
