"""Which cards leave the vault, and that none does while it can still pay."""

import pytest

from adapters.link import CardFacts
from gateway.core.clock import DAY_MS, Clock
from gateway.core.errors import Refusal, Unavailable
from gateway.core.ids import id_at
from gateway.core.settings import Settings
from gateway.events.objects import Customer, Intent, PaymentMethod, Status
from gateway.events.records import Payment, Source
from gateway.payments.erasure import eraser
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import customers, intents
from gateway.payments.store.shard import Shard
from gateway.payments.store.tables import Commit
from gateway.storage.database import Database
from gateway.storage.stores import shard_schema
from gateway.wire import params as wire
from loadtests.harness.servers import fresh_store

SCHEMA = shard_schema(Settings("sandbox"), 0)
LIFETIME_MS = customers.UNSAVED_CARD_DAYS * DAY_MS


def asked(at_ms):
    return Cause(Source.REQUEST, at_ms * 1_000, at_ms, at_ms)


def entered(token, at_ms):
    card = CardFacts(token, "visa", "424242", "4242", 12, 2070, "print")
    method_id = id_at("pm_", at_ms * 1_000, 0)
    return customers.create_method(method_id, "acct_1", "card", card, wire.MethodUpdate(), asked(at_ms))


def test_a_card_that_was_not_saved_in_time_can_neither_pay_nor_be_saved():
    card, late = entered("tok_1", 0).subject, asked(LIFETIME_MS + 1)
    payment = Payment(Intent("pi_1", "acct_1", 1, Status.REQUIRES_PAYMENT_METHOD, 100, "usd", customer="cus_1"))
    saved = customers.attach(card, "cus_1", asked(LIFETIME_MS)).subject
    for usable in (saved, PaymentMethod(card.id, "acct_1", 1, "card")):
        assert intents.set_method(payment, usable, late).intent.payment_method == card.id
    with pytest.raises(Refusal, match="enter the card again"):
        intents.set_method(payment, card, late)
    with pytest.raises(Refusal, match="enter the card again"):
        customers.attach(card, "cus_1", late)


async def test_a_card_is_erased_once_it_can_never_pay_and_an_outage_only_delays_that(postgres, monkeypatch):
    monkeypatch.setattr(eraser, "PAGE_METHODS", 2)
    clock, erased = Clock(), []
    now = asked(clock.now_ms())

    async def commit(*records):
        await shard.commit(Commit(records))
        return records[-1].subject

    async def customer():
        new = Customer(id_at("cus_", now.at_us, 0), "acct_1", 0)
        return await commit(customers.edit_customer(new, wire.CustomerUpdate(), None, now))

    async def saved(token, owner):
        return await commit(customers.attach(await commit(entered(token, now.at_ms)), owner.id, now))

    async def cde_is_down(_tokens):
        raise Unavailable("no CDE")

    async def erase(tokens):
        erased.extend(tokens)

    async def erased_after(days):
        clock.offset_ms = days * DAY_MS + 1_000
        job = eraser.Eraser(database, clock, erase)
        while await job.step():
            pass
        return sorted(erased)

    async with Database(await fresh_store(postgres, SCHEMA), SCHEMA) as database:
        shard = Shard(0, database, 60)
        for damaged in (id_at("pm_", 0, number) for number in range(eraser.PAGE_METHODS)):  # a whole page, at the front
            await database.fetch("INSERT INTO log (object_id, seq, packed) VALUES ($1, 1, 'damaged')", damaged)
            await database.fetch("INSERT INTO retired_methods (id) VALUES ($1)", damaged)
        staying, leaving = await customer(), await customer()
        await commit(entered("never saved", now.at_ms))
        await saved("kept", staying)
        await commit(*customers.detach(await saved("detached", staying), staying, now))
        await saved("customer deleted", leaving)
        await commit(customers.delete_customer(leaving, now))
        await saved("saved as its customer went", leaving)
        with pytest.raises(Unavailable):
            await eraser.Eraser(database, clock, cde_is_down).step()
        at_once = ["customer deleted", "detached"]
        assert await erased_after(0) == await erased_after(customers.UNSAVED_CARD_DAYS) == at_once
        assert await erased_after(3_650) == [*at_once, "never saved", "saved as its customer went"]
