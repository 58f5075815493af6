"""The limits on the bytes and the time that one HTTP client can take up."""

MAX_LINE_BYTES = 8_190  # of a URL, or of a header's name and value: what proxies commonly pass
MAX_HEADERS = 128  # a browser behind two proxies sends about 30
MAX_BODY_BYTES = 256 * 1024  # full metadata is 27 kB, and dispute evidence 150,000 characters
MAX_UNASKED_BYTES = 64 * 1024  # reading pauses beyond this much of a body that no handler has asked for

HEAD_TIMEOUT_S = 30  # from a request's first byte, so that a head that trickles in cannot hold its buffer for ever
BODY_TIMEOUT_S = 30  # so that a stalled upload cannot hold its connection for ever
LINGER_TIMEOUT_S = 10  # for the rest of a request that is already answered: closing on it would lose the answer
IDLE_TIMEOUT_S = 3_630  # longer than a load balancer's hour, so that it is the one to close
DRAIN_TIMEOUT_S = 25  # a confirm can make two 8-second calls; Kubernetes kills at 30
CLOSE_TIMEOUT_S = 1  # after the drain, for answers that are still being written

BACKLOG_CONNECTIONS = 4_096  # a second of the peak, each on a new connection
