"""Lists and look-ups through the HTTP api cost the same at a million intents as at ten thousand.

The api plans every statement while the tables are empty, and nothing analyzes them afterwards, so it is still on
those plans when they are full.
"""

import statistics
import time

import msgspec
import pytest
import requests

from adapters.link import CardFacts
from adapters.vocabulary import Outcome, Step
from gateway.events.objects import FeeTerms, Intent, Operation, State, Status
from hotpath import pack_id
from tests.support.shop import Shop
from tests.support.stack import Stack

SMALL, LARGE = 10_000, 1_000_000
CUSTOMERS = 5
ROUNDS = 60
MAX_GROWTH = 2.0  # of the best round; a scan of the table would be hundreds of times slower
PLAN_LIFETIME_S = 300  # asyncpg then drops a statement, and it is planned afresh
START_S = 1_700_000_000  # intent n is created n seconds later

# Intent n is the large merchant's unless it is a multiple of 5. Every third has a customer, every other one an
# order reference, and one in 101 a refund.
_ROWS = """
WITH numbered AS (
    SELECT n, {time} || '0000000000000' AS tail,
           CASE WHEN n % 5 > 0 THEN $3::text ELSE 'acct_' || n % 7 END AS merchant,
           CASE WHEN n % 5 > 0 AND n % 3 = 0 THEN ($4::text[])[1 + n / 15 % cardinality($4)] END AS customer,
           CASE WHEN n % 2 = 0 THEN 'order-' || n END AS reference
    FROM generate_series($1::bigint, $2::bigint) AS n, LATERAL (SELECT ({start} + n) * 1000000 AS us) AS at)
"""
_BODY = "format($5, tail, merchant, coalesce(to_json(customer), 'null'), coalesce(to_json(reference), 'null'))::json"
_INTENTS = f"""
INSERT INTO intents (merchant, id, status, amount, amount_received, customer, order_key, body)
SELECT merchant, 'pi_' || tail, 'succeeded', 1099, 1099, customer, merchant || ' ' || reference, {_BODY} FROM numbered
"""
_OPERATIONS = """
INSERT INTO operations (id, merchant, intent, kind, state, amount, captured, live_attempt, attempt, customer, body)
SELECT '{}' || tail, merchant, 'pi_' || tail, {}, """
_CHARGES = _OPERATIONS.format("ch_", "'authorize', 'succeeded', 1099, 1099, true, NULL, customer")
_REFUNDS = _OPERATIONS.format("re_", "'refund', 'succeeded', 100, 0, NULL, 'ch_' || tail, NULL")


def numbered():
    alphabet = "".join(pack_id("", 0, 0, digit)[-1] for digit in range(62))
    digits = (f"substr('{alphabet}', 1 + (us / {62**place} % 62)::integer, 1)" for place in reversed(range(9)))
    return _ROWS.format(time=" || ".join(digits), start=START_S)


def templates():
    """Bodies for format(): the id's tail, the merchant, the customer and the order reference are its arguments."""
    paid = {"currency": "usd", "provider": "card_a", "deadline_real_ms": 0, "since_ms": 0, "outcome": Outcome.APPROVED}
    card = {"method": "pm_%1$s", "card": CardFacts("tok_%1$s", "visa", "424242", "4242", 12, 2044, "0123456789abcdef")}
    card |= {"customer": "%3$s", "captured": 1099, "terms": FeeTerms(200, 0, 1800, False, 2)}
    own = {"payment_method": "pm_%1$s", "customer": "%3$s", "order_reference": "%4$s", "attempt": "ch_%1$s"}
    bodies = (
        Intent("pi_%1$s", "%2$s", 2, Status.SUCCEEDED, 1099, "usd", amount_received=1099, **own),
        Operation("ch_%1$s", Step.AUTHORIZE, State.SUCCEEDED, 1099, **paid, **card),
        Operation("re_%1$s", Step.REFUND, State.SUCCEEDED, 100, **paid, attempt="ch_%1$s"),
    )
    return [msgspec.json.encode(body).decode().replace('"%3$s"', "%3$s").replace('"%4$s"', "%4$s") for body in bodies]


def load(shop, customers, first, last):
    statements = (_INTENTS, f"{_CHARGES}{_BODY} FROM numbered", f"{_REFUNDS}{_BODY} FROM numbered WHERE n % 101 = 0")
    for statement, body in zip(statements, templates(), strict=True):
        shop.stack.sql(0, numbered() + statement, first, last, shop.merchant["id"], customers, body, owner=True)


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


@pytest.mark.timeout(900)
def test_paging_stays_flat_up_to_a_million_intents(capsys):
    with Stack() as stack, requests.Session() as http:
        shop = Shop(stack)
        http.trust_env, http.auth = False, (shop.merchant["secret_key"], "")
        for table in ("intents", "operations"):
            stack.sql(0, f"ALTER TABLE {table} SET (autovacuum_enabled = false)", owner=True)
        customers = [shop.v1.customers.create().id for _ in range(CUSTOMERS)]
        # One request at a time is served by one connection, so this plans on the one that is then measured.
        planned_at = time.monotonic()
        for path, _, _ in questions(SMALL, customers[0]).values():
            assert http.get(shop.api + path, timeout=30).status_code in (200, 404)
        figures = {}
        for first, size in ((1, SMALL), (SMALL + 1, LARGE)):
            load(shop, customers, first, size)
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
