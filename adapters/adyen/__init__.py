"""Cards through Adyen's Checkout API. It has no inquiry, and only callbacks report how a modification ended."""

from adapters.adyen import callbacks, replies, requests
from adapters.adyen.objects import CAPABILITIES
from adapters.conventions import unreadable
from adapters.interface import Account, Capabilities, HttpReply, HttpRequest, Unsupported
from adapters.vocabulary import Call, Result


class Adyen:
    capabilities: Capabilities = CAPABILITIES
    reference_fields = frozenset({"pspReference", "originalReference"})

    request = staticmethod(requests.request)
    read_reply = staticmethod(replies.read_reply)
    verify_callback = staticmethod(callbacks.verify_callback)
    read_callback = staticmethod(callbacks.read_callback)

    def inquiry(self, call: Call, account: Account) -> HttpRequest:
        raise Unsupported("Adyen has no status inquiry")

    def read_inquiry(self, call: Call, reply: HttpReply) -> Result:
        return unreadable(reply)
