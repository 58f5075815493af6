"""Attempts written in hours, for the convergence model's tests."""

from hypothesis import strategies as st

from gateway.collections.convergence.knowledge import Attempt, Event, Place, Signal, receive
from gateway.collections.convergence.permission import Policy

HOUR = 3_600_000
D, W = 24 * HOUR, 72 * HOUR
POLICY = Policy(D, W, 48 * HOUR, 24 * HOUR)
ACCOUNT, PERIOD = "AB12345678", "2031-12"
KINDS = {
    "notified": (Event.NOTIFIED, None),
    "success": (Event.OUTCOME, "success"),
    "failure": (Event.OUTCOME, "failure"),
    "confirmed": (Event.CONFIRMED, None),
}


def signal(kind, received_ms, attempted_ms=None, period=PERIOD):
    event, result = KINDS[kind]
    return Signal(event, received_ms, Place(ACCOUNT, period), attempted_ms, result)


def attempt(*signals, id="a", period=PERIOD):
    """Each signal is its kind, its time of receipt and perhaps the attempt time that it states."""
    built = Attempt(id, D, W)
    for each in signals:
        built = receive(built, signal(*each, period=period))
    return built


def ended(result, at_ms=HOUR, **names):
    return attempt(("notified", 0, 0), (result, at_ms), ("confirmed", at_ms), **names)


times = st.builds(lambda hours, ms: max(0, hours * 12 * HOUR + ms), st.integers(0, 12), st.integers(-1, 1))
signal_histories = st.lists(
    st.tuples(st.sampled_from(list(KINDS)), times, st.none() | times), min_size=1, max_size=6
).map(lambda signals: sorted(signals, key=lambda each: each[1]))
