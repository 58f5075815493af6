"""The buyer's path: create or edit an intent, route it, commit the attempt, send it, and commit the outcome.

These are steps 3 to 5 of an attempt. `_start` routes and makes the first commit. `_send` calls the provider and makes
the second.
"""

import asyncio
from functools import partial

from msgspec import UNSET, Struct
from msgspec.structs import replace

from adapters.vocabulary import Call, Outcome, Result, Step, not_sent
from gateway.core.clock import real_ms
from gateway.core.errors import Refusal
from gateway.core.ids import id_at
from gateway.core.params import invalid
from gateway.events.objects import Intent, Operation, PaymentMethod, RoutingBasis, State, Status
from gateway.events.records import MethodRecord, Payment, Signal, Source
from gateway.payments.cde import PREPARE_DEADLINE_MS, call_for, with_card_details
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.customers import Customers
from gateway.payments.engine import Caller, PaymentEngine
from gateway.payments.lifecycle import Cause, IntentRefusal, require
from gateway.payments.routing.router import Router
from gateway.payments.rules import attempts, confirmations, intents, replacements, sessions
from gateway.payments.rules.attempts import ConfirmOptions, Route
from gateway.payments.rules.outcomes import is_in_flight
from gateway.payments.store.shard import KeyTaken, method_of
from gateway.payments.store.tables import scoped
from gateway.wire import params as wire

Confirm = wire.PaymentConfirm | wire.SetupConfirm | wire.BrowserConfirm

VOID_POLL_S = 0.1  # between polls of a void that another request is sending, which takes 8 s at most

_NO_PROVIDER = not_sent("no_provider_available")
# An enum's member is slow to look up, and this is the buyer's path.
_REQUEST, _RESPONSE = Source.REQUEST, Source.RESPONSE
_SENDING, _PREPARE, _UNROUTED = State.SENDING, Step.PREPARE, RoutingBasis.NONE


class CommittedPayment(Struct, frozen=True, gc=False):
    """A committed version. `method` and `route` are set if it began an attempt, which must now be sent."""

    payment: Payment
    method: PaymentMethod | None = None
    route: Route | None = None
    reconfirmed: bool = False  # by the second confirm of a manual confirmation, which starts nothing


class Authorizations:
    def __init__(self, engine: PaymentEngine, customers: Customers, router: Router, secrets: ClientSecrets) -> None:
        self._engine = engine
        self._customers = customers
        self._router = router
        self._secrets = secrets

    async def create(self, caller: Caller, params: wire.PaymentCreate | wire.SetupCreate) -> Payment:
        cause = self._engine.cause(_REQUEST, caller)
        intent_id = id_at(
            "pi_" if isinstance(params, wire.PaymentCreate) else "seti_", cause.at_us, caller.shard.number
        )
        new = intents.create(intent_id, caller.merchant.id, params, cause)
        options = _confirm_options(params, new.intent) if params.confirm else None
        return await self._send(caller, await self._start(caller, new, new, params, options, cause))

    async def update(self, caller: Caller, intent_id: str, params: wire.IntentFields) -> Payment:
        async def once() -> CommittedPayment:
            before, named, cause = await self._read(caller, intent_id, params)
            return await self._start(caller, before, intents.edit(before, params, cause), params, None, cause, named)

        return (await caller.shard.exclusively(intent_id, once)).payment

    async def confirm(self, caller: Caller, intent_id: str, params: Confirm) -> Payment:
        """A browser's confirm with nothing to start returns the intent as it is, so a page can poll with it."""

        async def once() -> CommittedPayment:
            before, named, cause = await self._read(caller, intent_id, params)
            if attempts.is_startable(before.intent) and (edited := self._edited_for_confirm(before, params, cause)):
                options = _confirm_options(params, before.intent)
                return await self._start(caller, before, edited, params, options, cause, named)
            if _is_second_confirm(before, params):
                return CommittedPayment(await self._confirm_again(caller, before, params, cause), reconfirmed=True)
            return CommittedPayment(before)

        started = await caller.shard.exclusively(intent_id, once)
        if started.route is None and not started.reconfirmed:
            if replacements.is_requested(started.payment, params):
                await self._void_open_attempt(caller, started.payment, params)
                started = await caller.shard.exclusively(intent_id, once)
                if started.route is None and not started.reconfirmed:
                    raise replacements.refusal(started.payment)
            elif not isinstance(params, wire.BrowserConfirm):
                require(started.payment, Signal.METHOD_SET, "confirm")
            elif params.payment_method or params.payment_method_data:
                offered, _ = await self._method_for(caller, started.payment.intent, params, False)
                replacements.check_offer_was_used(started.payment, offered)
        return await self._send(caller, started)

    async def _confirm_again(self, caller: Caller, before: Payment, params: Confirm, cause: Cause) -> Payment:
        assert isinstance(params, wire.PaymentConfirm)
        offered, _ = await self._method_for(caller, before.intent, params, False)
        replacements.check_offer_was_used(before, offered)
        after = confirmations.confirm_again(intents.edit(before, params, cause), cause)
        return await self._engine.commit(
            caller.shard, before, after, cause, key=await caller.claim_key(after.intent.id)
        )

    def _edited_for_confirm(self, before: Payment, params: Confirm, cause: Cause) -> Payment | None:
        """The intent with the request's edits, or None if a browser has nothing to confirm it with."""
        if not isinstance(params, wire.BrowserConfirm):
            if before.intent.session is not None:
                raise sessions.belongs_to_session(before.intent, "Only the buyer can confirm it, at the session's url.")
            attempts.check_confirmable(before, self._engine.limits)
            return intents.edit(before, params, cause)
        fixed = before.intent.payment_method
        offered = params.payment_method or params.payment_method_data
        if not (fixed or offered):
            return None
        confirmations.check_browser_may_confirm(before.intent)
        if fixed and offered and offered != fixed:
            raise invalid("payment_method", "left out, because the merchant has already chosen it")
        attempts.check_confirmable(before, self._engine.limits)
        edited = intents.add_buyers_details(before, params, cause)
        if before.intent.session is not None:
            sessions.check_confirm(before.intent, edited.intent, cause.at_ms)
        return edited

    async def _void_open_attempt(self, caller: Caller, payment: Payment, params: Confirm) -> None:
        """Voids an attempt that waits for the buyer, so that another payment method can replace it.

        It returns once the void, whichever request began it, is no longer in flight. The idempotency key is committed
        with the new attempt and not with the void. So after a crash between the two, a retry runs on the intent as the
        void left it.
        """
        engine, shard, intent = self._engine, caller.shard, payment.intent
        if intent.status is Status.REQUIRES_ACTION:
            capabilities, from_browser = engine.capabilities(payment), isinstance(params, wire.BrowserConfirm)

            def start(now: Payment, cause: Cause) -> Payment:
                is_same = now.intent.status is Status.REQUIRES_ACTION and now.intent.attempt == intent.attempt
                return replacements.start_void(now, capabilities, from_browser, cause) if is_same else now

            # A request that is going to be refused must leave the open attempt alone.
            cause = engine.cause(_REQUEST, caller)
            freed = replacements.as_if_voided(start(payment, cause), cause)
            try:
                edited = self._edited_for_confirm(freed, params, cause) or freed
            except IntentRefusal as refusal:
                refusal.intent = intent  # the real one, on which nothing has been voided
                raise
            method, _ = await self._method_for(caller, edited.intent, params, True)
            assert method is not None  # or no replacement would have been asked for
            intents.set_method(edited, method, cause)
            if caller.digest is not None and await shard.key(caller.digest):
                raise KeyTaken  # a retry that Redis missed, which must not void a later attempt
            keyless = replace(caller, digest=None, key=None)
            payment = await engine.start_and_send(shard, intent.merchant, intent.id, start, keyless)
        while (void := attempts.replacing_void(payment)) and is_in_flight(void, real_ms()):
            caller.release_slot()
            await asyncio.sleep(VOID_POLL_S)
            payment = await engine.read(shard, intent.merchant, intent.id)

    async def _read(
        self, caller: Caller, intent_id: str, params: wire.ChoosingMethod
    ) -> tuple[Payment, PaymentMethod | None, Cause]:
        """Reads the payment and, in the same batch, any stored payment method that the request names."""
        shard, merchant = caller.shard, caller.merchant.id
        prefetch = shard.fetch_stored(params.payment_method) if params.payment_method else None
        try:
            payment = await self._engine.read(shard, merchant, intent_id)
            named = method_of(merchant, await prefetch) if prefetch else None
        finally:
            if prefetch:
                prefetch.cancel()  # or an error that both reads share would be logged as never retrieved
        return payment, named, self._engine.cause(_REQUEST, caller)

    async def _start(
        self,
        caller: Caller,
        before: Payment,
        payment: Payment,
        params: wire.ChoosingMethod,
        options: ConfirmOptions | None,
        cause: Cause,
        named: PaymentMethod | None = None,
    ) -> CommittedPayment:
        """Commits the key, the intent and any attempt together. From then on a crash reads as `unknown`."""
        intent = payment.intent
        method, made = await self._method_for(caller, intent, params, options is not None, named)
        key = await caller.claim_key(intent.id)  # before routing, which may take a breaker's one probe
        if method is not None:
            payment = intents.set_method(payment, method, cause)
            intent = payment.intent  # with the terms of this method's options
        route = None
        if options is not None:
            if method is None:
                raise _no_method(payment)
            if self._router.active is None:
                await self._router.refresh()
            route = self._router.route(caller.merchant, intent, method)
            terms = caller.merchant.terms.for_payment(intent.currency)
            payment = attempts.start(payment, method, options, route, terms, cause)
        if options is not None and (order_key := scoped(intent.merchant, intent.order_reference)):
            async with caller.shard.claiming_order(order_key):
                payment = await self._engine.commit(caller.shard, before, payment, cause, key=key, also=made)
        else:
            payment = await self._engine.commit(caller.shard, before, payment, cause, key=key, also=made)
        return CommittedPayment(payment, method if options else None, route)

    async def _method_for(
        self,
        caller: Caller,
        intent: Intent,
        params: wire.ChoosingMethod,
        confirming: bool,
        named: PaymentMethod | None = None,
    ) -> tuple[PaymentMethod | None, tuple[MethodRecord, ...]]:
        """Checks the request's customer and payment method. Returns the method, and its record if it is new."""
        if intent.collections and getattr(params, "collections", None) and not caller.merchant.terms.collections:
            raise invalid("collections", "left out until the operator enables this merchant for collections")
        if intent.customer and (confirming or getattr(params, "customer", None)):
            await self._customers.customer(caller, intent.customer, "customer")
        if params.payment_method_data is not None:
            if params.payment_method is not UNSET:
                raise invalid("payment_method_data", "left out when payment_method is given")
            record = self._customers.cardless_method(caller, params.payment_method_data)
            return record.subject, (record,)
        if named is None and (method_id := params.payment_method or (confirming and intent.payment_method)):
            return await self._customers.method(caller, method_id, "payment_method")
        return named, ()

    async def _send(self, caller: Caller, started: CommittedPayment) -> Payment:
        """Calls the provider and commits its reply. The loop repeats only after a prepare step or a failover."""
        payment, method, route = started.payment, started.method, started.route
        if method is None or route is None:
            return payment
        caller.release_slot()
        engine, router = self._engine, self._router
        while (
            attempt := payment.operation(payment.intent.attempt)
        ).state is _SENDING and attempt.request == caller.request:
            call = self._call(payment, attempt, method, route.has_reserve and attempt.provider == route.provider)
            if route.routing.basis is _UNROUTED:
                result = _NO_PROVIDER
            else:
                tracked = router.begin(call, caller.merchant.id, method)
                result = await engine.cde.operate(call)
                router.end(call, tracked, result)
            decide = partial(self._after_call, caller, call, method, result)
            committed = await engine.commit_reply(caller.shard, payment, engine.cause(_RESPONSE, caller), decide)
            if committed is None:
                break
            payment = committed
        return payment

    def _call(self, payment: Payment, attempt: Operation, method: PaymentMethod, may_fail_over: bool) -> Call:
        capabilities = self._engine.capabilities_of(attempt.provider)
        call = call_for(payment, attempt, capabilities, method, may_fail_over, self._secrets.return_url(attempt.id))
        if method.expiry_updated or payment.intent.payment_method_options:
            call = with_card_details(call, payment.intent, method)
        if attempt.prepared is None and _PREPARE in capabilities.steps:
            return replace(call, step=_PREPARE, deadline_ms=min(call.deadline_ms, real_ms() + PREPARE_DEADLINE_MS))
        return call

    def _after_call(
        self, caller: Caller, call: Call, method: PaymentMethod, result: Result, payment: Payment, cause: Cause
    ) -> Payment:
        if call.step is _PREPARE and result.outcome not in (Outcome.SOFT_DECLINE, Outcome.HARD_DECLINE):
            attempt = payment.operation(call.reference)
            if result.outcome is Outcome.APPROVED and result.provider_ref is not None and attempt.state is _SENDING:
                return attempts.prepared(payment, attempt, result.provider_ref, cause)
            # A prepare step moves no money. So any result without a handle means that the payment was not sent.
            result = not_sent(f"prepare_{result.reason or result.outcome}")
        if result.blames_provider and call.may_fail_over:
            attempt = payment.operation(call.reference)
            if attempts.may_fail_over(attempt, result) and (
                route := self._router.fail_over(caller.merchant, payment.intent, method, attempt.provider)
            ):
                return attempts.fail_over(payment, attempt, result, route, cause)
        return self._engine.apply_reply(call.reference, result, payment, cause)


def _is_second_confirm(payment: Payment, params: Confirm) -> bool:
    if not isinstance(params, wire.PaymentConfirm):
        return False
    return confirmations.is_awaited(payment) and not replacements.is_requested(payment, params)


def _confirm_options(params: Confirm, intent: Intent) -> ConfirmOptions:
    if isinstance(params, wire.PaymentConfirm):
        off_session, refuse_action = bool(params.off_session), params.error_on_requires_action
        return ConfirmOptions(params.return_url, off_session, refuse_action, False, params.use_stripe_sdk)
    if isinstance(params, wire.SetupConfirm):
        return ConfirmOptions(params.return_url, uses_sdk=params.use_stripe_sdk)
    return ConfirmOptions(params.return_url, buyers_choice=intent.payment_method is None)


def _no_method(payment: Payment) -> Refusal:
    message = "There is no payment method to confirm with. Send payment_method."
    if Signal.CREATED in payment.signals:
        return Refusal("parameter_missing", message, param="payment_method")
    return IntentRefusal(payment.intent, message)
