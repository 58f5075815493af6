"""A thin keep-alive HTTP/1.1 client. It never resends or follows a redirect, and it knows whether a request left."""

from cde_proxy.egress.connection import HttpFailure, OnDone
from cde_proxy.egress.pool import Pool

__all__ = ["HttpFailure", "OnDone", "Pool"]
