"""Cards through Stripe's payment intents. An intent is created first, so there is an id before money can move."""

from adapters.interface import Capabilities
from adapters.stripe import callbacks, replies, requests
from adapters.stripe.objects import CAPABILITIES


class Stripe:
    capabilities: Capabilities = CAPABILITIES
    reference_fields = frozenset({"network_transaction_id"})

    request = staticmethod(requests.request)
    inquiry = staticmethod(requests.inquiry)
    read_reply = staticmethod(replies.read_reply)
    read_inquiry = staticmethod(replies.read_inquiry)
    verify_callback = staticmethod(callbacks.verify_callback)
    read_callback = staticmethod(callbacks.read_callback)
