"""The Prometheus metrics of routing and of providers' health, as each worker sees them."""

import math

from prometheus_client import Counter, Gauge

from gateway.payments.routing.health import EVERYBODY, ProviderHealth

_OF = ["provider", "method"]

TRIPS = Counter("tillgate_breaker_trips", "Times that a breaker opened", [*_OF, "scope"])
FAILOVERS = Counter("tillgate_routing_failovers", "Attempts made because this provider declined by its fault", _OF)
UNROUTED = Counter("tillgate_routing_unrouted", "Attempts declined since no provider was available", ["method"])

_OPEN = Gauge("tillgate_breakers_open", "Breakers open on a worker", [*_OF, "scope"], multiprocess_mode="livemax")
_DRAINED = Gauge("tillgate_provider_drained", "1 while an operator has it drained", _OF, multiprocess_mode="livemax")
_APPROVAL = Gauge("tillgate_provider_approval_ratio", "Over the rolling window", _OF, multiprocess_mode="liveall")
_LATENCY = Gauge("tillgate_provider_latency_seconds", "The rolling window's mean", _OF, multiprocess_mode="liveall")


def publish(health: ProviderHealth, method: str, drained: bool) -> None:
    labels, figures = (health.provider, method), health.summary.overall
    shared = EVERYBODY in health.breakers
    _OPEN.labels(*labels, "all").set(shared)
    _OPEN.labels(*labels, "merchant").set(len(health.breakers) - shared)
    _DRAINED.labels(*labels).set(drained)
    _APPROVAL.labels(*labels).set(math.nan if figures.approval_bps is None else figures.approval_bps / 10_000)
    _LATENCY.labels(*labels).set(math.nan if figures.latency_ms is None else figures.latency_ms / 1_000)
