"""Applies the rules to each request and stores the result. A change commits together with its callbacks."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from adapters.sandbox.protocol import DisputeStatus, Instruction
from adapters.vocabulary import Step
from gateway.core.clock import Clock, real_ms
from gateway.core.errors import Refusal
from gateway.core.ids import new_id
from gateway.sandbox.providers import rules
from gateway.sandbox.providers.behaviours import Behaviour, Behaviours
from gateway.sandbox.providers.callback_sender import CallbackDelivery, CallbackSender
from gateway.sandbox.providers.operations import CallbackMode, Moment, SimulatedOperation, callback_events
from gateway.sandbox.providers.store import JournalStore, QueuedCallback

MAX_SWEEP_INTENTS = 200  # at a time, so that a jump of the clock does not stall the requests

_PREFIXES = {
    Step.PREPARE: "ord_",
    Step.AUTHORIZE: "pay_",
    Step.CAPTURE: "cap_",
    Step.VOID: "void_",
    Step.REFUND: "rfd_",
    Step.EVIDENCE: "evd_",
    Step.CONCEDE: "con_",
}

History = dict[str, SimulatedOperation]


class Simulator:
    """All four providers. They share a store, so that the journal has one intent's whole history."""

    def __init__(
        self, store: JournalStore, sender: CallbackSender, behaviours: Behaviours, clock: Clock, public_url: str
    ) -> None:
        self.public_url = public_url
        self._store = store
        self._sender = sender
        self._behaviours = behaviours
        self._clock = clock

    def now(self) -> Moment:
        now_ms = real_ms()
        return Moment(now_ms, now_ms + self._clock.offset_ms)

    async def operate(
        self, provider: str, step: Step, instruction: Instruction, behaviour: Behaviour
    ) -> SimulatedOperation:
        """Returns the operation as the reply must show it. An early callback may have reported a later state."""
        operation, early = await self._store.commit(partial(self._receive, provider, step, instruction, behaviour))
        if early:
            await self._sender.deliver(early)
        return operation

    def _receive(
        self, provider: str, step: Step, instruction: Instruction, behaviour: Behaviour
    ) -> tuple[SimulatedOperation, list[QueuedCallback]]:
        now = self.now()
        is_needed = rules.needs_history(provider, step, instruction)
        history = self._advance(instruction.payment_intent, now) if is_needed else {}
        operation_id = new_id(_PREFIXES[step], self._clock)
        operation, *others = rules.receive(history, operation_id, provider, step, instruction, behaviour, now)
        mode = behaviour.callbacks or self._provider_callback_mode(operation)
        reply_settles = behaviour.reply in (None, "normal") and behaviour.callbacks is None
        early = self._record(history, [operation], "none" if reply_settles else mode)
        if others:
            early += self._record(history, others, mode)
        if behaviour.callbacks == "early":
            early += self._record(history, rules.apply_scheduled_outcome(history, operation, now), mode)
        return operation, early

    async def history(self, payment_intent: str) -> History:
        return await self._store.commit(lambda: self._advance(payment_intent, self.now()))

    async def buyer_decides(self, attempt: SimulatedOperation, completes: bool) -> SimulatedOperation:
        def decide(history: History, now: Moment) -> list[SimulatedOperation]:
            return rules.buyer_decides(history, history[attempt.id], completes, now)

        history, _ = await self._intervene(attempt, decide, attempt.callbacks)
        return history[attempt.id]

    async def dispute(
        self,
        payment_intent: str,
        status: DisputeStatus,
        amount: int | None,
        mode: CallbackMode | None,
        stage: int | None = None,
        deducts_when_lost: bool = False,
    ) -> tuple[SimulatedOperation, list[CallbackDelivery]]:
        current = await self.history(payment_intent)
        paid = [attempt for attempt in current.values() if rules.is_cleared(current, attempt)]
        if not paid:
            raise Refusal(None, f"No provider has taken money for {payment_intent}. Pay or capture it first.")
        attempt = paid[-1]

        def decide(history: History, now: Moment) -> list[SimulatedOperation]:
            existing = history[attempt.id].dispute
            reopens = existing and existing.status == "won" and stage == existing.stage + 1
            if not reopens and stage not in (None, existing.stage if existing else 1):
                raise Refusal(None, "Only a dispute that was won goes on, and to the next stage.", param="stage")
            if existing and not reopens and (existing.status != "open" or status == "open"):
                raise Refusal(None, f"The dispute on {payment_intent} is already {existing.status}.")
            if existing and amount not in (None, existing.amount):
                raise Refusal(None, f"The dispute was opened for {existing.amount}. Leave amount out.", param="amount")
            disputed = rules.apply_dispute(history[attempt.id], status, amount, now, stage)
            return [disputed if existing else replace(disputed, deducts_when_lost=deducts_when_lost)]

        history, deliveries = await self._intervene(attempt, decide, mode)
        return history[attempt.id], deliveries

    async def sweep(self) -> bool:
        """Lets time pass for intents that nobody is asking about."""
        due = self._store.due_intents(self.now(), MAX_SWEEP_INTENTS)
        if due:
            await self._store.commit(partial(self._advance_all, due))
        return bool(due)

    async def _intervene(
        self,
        attempt: SimulatedOperation,
        decide: Callable[[History, Moment], list[SimulatedOperation]],
        mode: CallbackMode | None,
    ) -> tuple[History, list[CallbackDelivery]]:
        """Applies a person's action. Prompt callbacks are sent before it returns, so a test need not wait for them."""
        mode = mode or self._provider_callback_mode(attempt)

        def work() -> tuple[History, list[QueuedCallback]]:
            now = self.now()
            history = self._advance(attempt.payment_intent, now)
            return history, self._record(history, decide(history, now), "early" if mode == "prompt" else mode)

        history, early = await self._store.commit(work)
        return history, await self._sender.deliver(early)

    def _advance_all(self, payment_intents: list[str]) -> None:
        for payment_intent in payment_intents:
            self._advance(payment_intent, self.now())

    def _advance(self, payment_intent: str, now: Moment) -> History:
        """Applies whatever has fallen due for one intent, and returns its history."""
        history = self._store.history(payment_intent)
        for operation_id in history:
            operation = history[operation_id]
            if changed := rules.pass_time(history, operation, now):
                mode = operation.callbacks or self._provider_callback_mode(operation)
                self._record(history, changed, "prompt" if mode == "early" else mode)  # there is no reply to precede
        return history

    def _provider_callback_mode(self, operation: SimulatedOperation) -> CallbackMode:
        return self._behaviours.by_provider[operation.provider].callbacks

    def _record(self, history: History, changed: list[SimulatedOperation], mode: CallbackMode) -> list[QueuedCallback]:
        early = []
        for operation in changed:
            self._store.save(operation)
            if mode != "none":
                for event in callback_events(history.get(operation.id), operation, self.public_url):
                    early += self._sender.enqueue(operation, event, mode)
            history[operation.id] = operation
        return early
