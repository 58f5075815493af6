"""Once this is imported, the process can look up and connect to one address: that of TILLGATE_API.

An attempt at any other ends it, since a library might swallow an exception.
"""

import os
import sys
from urllib.parse import urlsplit

_API = urlsplit(os.environ["TILLGATE_API"])


def _check(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        address = arguments[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments[:2]
    else:
        return
    if address != (_API.hostname, _API.port):
        print(f"Stopped on the way to {address}", file=sys.stderr, flush=True)
        os._exit(1)


sys.addaudithook(_check)
