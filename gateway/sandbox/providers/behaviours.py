"""How a test steers a simulator: by a script for one payment, or by a behaviour for all of a provider's requests."""

from random import Random
from typing import Annotated, Literal

from msgspec import Meta, Struct

from adapters.sandbox import PROVIDERS
from adapters.sandbox.protocol import Id
from gateway.sandbox.providers.operations import CallbackMode

MAX_DELAY_MS = 30_000  # well past the gateway's deadline
MAX_PENDING_MS = 86_400_000  # a day outlasts any test
MAX_SCRIPT_TIMES = 1_000_000  # in effect, unlimited
MAX_SCRIPTS = 10_000  # waiting at once; the oldest are dropped, since a test may never use what it queued
PENDING_MS = 1_000  # long enough for the gateway to have stored the reply
LATER_S = 5_400  # beyond the finality window that the adapter declares
MAX_LATER_S = 365 * 86_400  # long after the gateway has given up

Decision = Literal[
    "approve",
    "decline",
    "soft_decline",
    "pending_then_approve",
    "pending_then_decline",
    "ignore",
    "reject_then_approve",
    "reject_then_decline",
    "roll_forward",
    "roll_back",
]
Reply = Literal[
    "normal", "hang", "reset", "html_502", "truncated", "unknown_code", "unavailable", "not_found", "server_error"
]
RequestKind = Literal["prepare", "authorize", "resume", "capture", "void", "refund", "evidence", "concede", "inquiry"]
DelayMs = Annotated[int, Meta(ge=0, le=MAX_DELAY_MS)]


class Behaviour(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """What the provider does, how it replies and how it calls back. What is left out stays as normal."""

    decision: Decision | None = None
    pending_ms: Annotated[int, Meta(ge=0, le=MAX_PENDING_MS)] = PENDING_MS
    later_s: Annotated[int, Meta(ge=0, le=MAX_LATER_S)] = LATER_S  # of business time
    reply: Reply | None = None
    delay_ms: DelayMs | None = None
    callbacks: CallbackMode | None = None


class Script(Behaviour, frozen=True, kw_only=True):
    payment_intent: Id
    operation: RequestKind
    times: Annotated[int, Meta(ge=1, le=MAX_SCRIPT_TIMES)] = 1

    def __post_init__(self) -> None:
        if self.operation in ("inquiry", "resume") and (self.decision or self.callbacks):
            raise ValueError(f"{self.operation} changes nothing, so its script takes only `reply` and `delay_ms`")
        if self.reply == "not_found" and self.operation != "inquiry":
            raise ValueError("only an inquiry can reply `not_found`. For a lost request, use the decision `ignore`")


class ProviderBehaviour(Struct, frozen=True, forbid_unknown_fields=True):
    """Applies to all of one provider's requests, until it is replaced."""

    latency_ms: DelayMs = 0
    callbacks: CallbackMode = "prompt"
    fault: Behaviour | None = None
    probability: Annotated[float, Meta(ge=0, le=1)] = 1.0
    operations: frozenset[RequestKind] | None = None  # those that the fault applies to; None is all
    seed: int | None = None


ORDINARY = Behaviour()


class Behaviours:
    """The scripts and providers' behaviours in force. They last until the process ends."""

    def __init__(self) -> None:
        self.by_provider = dict.fromkeys(PROVIDERS, ProviderBehaviour())
        self.faults_injected = dict.fromkeys(PROVIDERS, 0)
        self._random = {provider: Random() for provider in PROVIDERS}
        self._scripts: dict[tuple[str, str], list[tuple[Script, int]]] = {}  # each with the uses that it has left
        self._waiting = 0

    def set_for_provider(self, provider: str, setting: ProviderBehaviour) -> None:
        self.by_provider[provider] = setting
        self.faults_injected[provider] = 0
        self._random[provider].seed(setting.seed)

    def queue(self, script: Script) -> None:
        if self._waiting >= MAX_SCRIPTS:
            self._waiting -= len(self._scripts.pop(next(iter(self._scripts))))
        self._scripts.setdefault((script.payment_intent, script.operation), []).append((script, script.times))
        self._waiting += 1

    def next_behaviour(self, provider: str, kind: str, payment_intent: str) -> Behaviour:
        """For one request: its intent's next script or else, with its probability, the provider's fault."""
        if scripts := self._scripts.get((payment_intent, kind)):
            script, uses = scripts[0]
            if uses > 1:
                scripts[0] = script, uses - 1
            else:
                self._waiting -= 1
                del scripts[0]
                if not scripts:
                    del self._scripts[payment_intent, kind]
            return script
        setting = self.by_provider[provider]
        if (
            setting.fault
            and (setting.operations is None or kind in setting.operations)
            and self._random[provider].random() < setting.probability
        ):
            self.faults_injected[provider] += 1
            return setting.fault
        return ORDINARY
