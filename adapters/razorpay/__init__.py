"""UPI through Razorpay. An order is made first, because creating a payment has no idempotency key."""

from adapters.interface import Capabilities
from adapters.razorpay import callbacks, replies, report_pages, requests
from adapters.razorpay.objects import CAPABILITIES


class Razorpay:
    capabilities: Capabilities = CAPABILITIES

    request = staticmethod(requests.request)
    inquiry = staticmethod(requests.inquiry)
    read_reply = staticmethod(replies.read_reply)
    read_inquiry = staticmethod(replies.read_inquiry)
    verify_callback = staticmethod(callbacks.verify_callback)
    read_callback = staticmethod(callbacks.read_callback)
    report_request = staticmethod(requests.report_request)
    read_report_page = staticmethod(report_pages.read_report_page)
