"""Lists and look-ups through the HTTP api cost the same at a million intents as at ten thousand.

The api plans every statement while the tables are empty, and nothing analyzes them afterwards, so it is still on
those plans when they are full.
"""

import asyncio
import contextlib
import signal
import statistics
import time

import pytest
import requests
from msgspec.structs import replace

from adapters.link import CardFacts
from adapters.vocabulary import Outcome, Step
from gateway.events.objects import FeeTerms, Intent, Operation, State, Status
from gateway.events.records import Payment, PaymentRecord, Signal, Source
from gateway.payments.store.tables import Commit, statement_for
from gateway.storage.stores import shard_databases
from hotpath import pack_id
from loadtests.harness.stack import Stack
from tests.support.shop import Shop

SMALL, LARGE = 10_000, 1_000_000
CUSTOMERS = 5
LOADED_AT_ONCE = 2_000
ROUNDS = 60
MAX_GROWTH = 2.0  # of the best round; a scan of the table would be hundreds of times slower
PLAN_LIFETIME_S = 300  # asyncpg then drops a statement, and it is planned afresh
START_S = 1_700_000_000  # intent n is created n seconds later

PAID = {"currency": "usd", "provider": "card_a", "deadline_real_ms": 0, "since_ms": 0, "outcome": Outcome.APPROVED}


def commit_of(n, large_merchant, customers):
    """Intent n is the large merchant's unless it is a multiple of 5. Every third has a customer, every other one an
    order reference, and one in 101 a refund."""
    customer = customers[n // 15 % len(customers)] if n % 5 and n % 3 == 0 else None
    card = CardFacts(id_of("tok_", n), "visa", "424242", "4242", 12, 2044, "0123456789abcdef")
    own = {"method": id_of("pm_", n), "card": card, "customer": customer, "terms": FeeTerms(200, 0, 1800, False, 2)}
    parts = [Operation(id_of("ch_", n), Step.AUTHORIZE, State.SUCCEEDED, 1099, **PAID, **own, captured=1099)]
    if n % 101 == 0:
        refund = Operation(id_of("re_", n), Step.REFUND, State.SUCCEEDED, 100, **PAID, attempt=parts[0].id)
        parts = [replace(parts[0], refunded=100), refund]
    merchant = large_merchant if n % 5 else f"acct_{n % 7}"
    intent = Intent(id_of("pi_", n), merchant, 1, Status.SUCCEEDED, 1099, "usd", amount_received=1099)
    reference = None if n % 2 else f"order-{n}"
    intent = replace(intent, customer=customer, order_reference=reference, attempt=parts[0].id)
    record = PaymentRecord((Signal.CREATED,), intent, tuple(parts), source=Source.REQUEST, at_ms=0)
    return Commit((record,), change=(Payment(intent), Payment(intent, tuple(parts))))


async def load(shop, customers, first, last):
    [database] = shard_databases(shop.stack.settings, bulk=True)
    async with database:
        for start in range(first, last + 1, LOADED_AT_ONCE):
            numbers = range(start, min(start + LOADED_AT_ONCE, last + 1))
            sql, rows = statement_for([commit_of(n, shop.merchant["id"], customers) for n in numbers], 0)
            await database.fetch(sql, *rows)


def id_of(prefix, n):
    return pack_id(prefix, (START_S + n) * 1_000_000, 0, 0)


def questions(size, customer):
    """Each path, with the id of the first object that it should give and how many in all."""
    middle = size // 2 + 2  # the large merchant's, with an order reference

    def newest(prefix, rule=lambda n: True, below=size + 1):
        return id_of(prefix, next(n for n in range(below - 1, 0, -1) if n % 5 and rule(n)))

    def theirs(n):
        return n % 3 == 0 and n // 15 % CUSTOMERS == 0

    intents, deep = "/v1/payment_intents?", id_of("pi_", middle)
    return {
        "first page": (intents, newest("pi_"), 10),
        "deep page": (f"{intents}starting_after={deep}", id_of("pi_", middle - 1), 10),
        "ending_before": (f"{intents}ending_before={deep}", id_of("pi_", middle + 12), 10),
        "created[gte]": (f"{intents}created[gte]={START_S + middle}", newest("pi_"), 10),
        "created[gte], short page": (f"{intents}created[gte]={START_S + size - 2}", newest("pi_"), 2),
        "created[lt]": (f"{intents}created[lt]={START_S + middle}", id_of("pi_", middle - 1), 10),
        "customer": (f"{intents}customer={customer}", newest("pi_", theirs), 10),
        "order_reference": (f"{intents}order_reference=order-{middle}", deep, 1),
        "charges": ("/v1/charges", newest("ch_"), 10),
        "charges, deep page": (f"/v1/charges?starting_after={id_of('ch_', middle)}", id_of("ch_", middle - 1), 10),
        "charges of a customer": (f"/v1/charges?customer={customer}", newest("ch_", theirs), 10),
        "refunds": ("/v1/refunds", newest("re_", lambda n: n % 101 == 0), 10),
        "refunds, last page": (f"/v1/refunds?starting_after={id_of('re_', 202)}", id_of("re_", 101), 1),
        "setup intents, of none": ("/v1/setup_intents", None, 0),
        "retrieve an intent": (f"/v1/payment_intents/{deep}", deep, 1),
        "retrieve a charge": (f"/v1/charges/{id_of('ch_', middle)}", id_of("ch_", middle), 1),
    }


def measure(http, api, asked):
    """The best and the median round of each, in milliseconds."""
    rounds = {name: [] for name in asked}
    for _ in range(ROUNDS):
        for name, (path, first, count) in asked.items():
            began = time.perf_counter()
            response = http.get(api + path, timeout=30)
            rounds[name].append((time.perf_counter() - began) * 1_000)
            assert response.status_code == 200, (name, response.text)
            found = response.json().get("data", [response.json()])
            assert (found[0]["id"] if found else None, len(found)) == (first, count), name
    return {name: (min(each), statistics.median(each)) for name, each in rounds.items()}


@contextlib.contextmanager
def consumers_paused(stack):
    """Or they would be reading the million records while the lists are timed."""
    roles = ("dispatcher", "poster", "scheduler")
    for role in roles:
        stack.kill(role, signal.SIGSTOP)
    try:
        yield
    finally:
        for role in roles:
            stack.kill(role, signal.SIGCONT)


@pytest.mark.timeout(900)
def test_paging_stays_flat_up_to_a_million_intents(capsys):
    with Stack() as stack, requests.Session() as http, consumers_paused(stack):
        shop = Shop(stack)
        http.trust_env, http.auth = False, (shop.merchant["secret_key"], "")
        for table in ("log", "intents", "operations"):
            stack.sql(0, f"ALTER TABLE {table} SET (autovacuum_enabled = false)", owner=True)
        customers = [shop.v1.customers.create().id for _ in range(CUSTOMERS)]
        # One request at a time is served by one connection, so this plans on the one that is then measured.
        planned_at = time.monotonic()
        for path, _, _ in questions(SMALL, customers[0]).values():
            assert http.get(shop.api + path, timeout=30).status_code in (200, 404)
        figures = {}
        for first, size in ((1, SMALL), (SMALL + 1, LARGE)):
            asyncio.run(load(shop, customers, first, size))
            figures[size] = measure(http, shop.api, questions(size, customers[0]))
        plans_age_s = time.monotonic() - planned_at
        assert stack.sql(0, "SELECT count(*) FROM intents")[0][0] == LARGE
    with capsys.disabled():
        print(f"\n{'ms: best, median':26}{SMALL:>14,}{LARGE:>14,}")
        for name in figures[SMALL]:
            print(f"{name:26}" + "".join(f"{each:7.2f}" for size in (SMALL, LARGE) for each in figures[size][name]))
        print(f"The plans were {plans_age_s:.0f} s old at the end.")
    assert [name for name, (best, _) in figures[LARGE].items() if best > MAX_GROWTH * figures[SMALL][name][0]] == []
    assert plans_age_s < PLAN_LIFETIME_S, "loading was so slow that the api has planned again; use an idle machine"
