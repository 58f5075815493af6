"""Card numbers and security codes are planted everywhere that they could go in, and then searched for."""

import contextlib
import hashlib
import json
import socket
import uuid
from urllib.parse import urlsplit

import redis
import requests
from stdnum import luhn

from gateway.events.compression import unpack

NUMBERS = [stem + luhn.calc_check_digit(stem) for stem in ("453201511283036", "542523343010990", "37424545540012")]
WRONG_CHECK_DIGIT = "4532015112830367"
CODE = "9731"  # of the American Express card


def spellings(number):
    groups = [number[start : start + 4] for start in range(0, len(number), 4)]
    return [number, " ".join(groups), "-".join(groups), "+".join(groups), number.encode().hex()]


def plant(shop):
    visa, mastercard, amex = NUMBERS
    spaced = spellings(visa)[1]
    answers = [
        shop.enter_card(number=spaced),
        shop.enter_card(number=mastercard),
        shop.enter_card(number=amex, cvc=CODE),
    ]
    for card in [answer.json()["id"] for answer in answers]:
        form = {
            "amount": 500,
            "currency": "usd",
            "payment_method": card,
            "confirm": "true",
            "expand[]": "latest_charge",
        }
        answers += [shop.post("/v1/payment_intents", form, idempotency_key=f"{uuid.uuid4()} {visa}")]
        assert answers[-1].json()["status"] == "succeeded"
        answers += [shop.request("GET", f"/v1/payment_methods/{card}")]
    answers += [shop.enter_card(number=amex, cvc=CODE)]  # left unused, so that its code is still held
    answers += [shop.enter_card(number=WRONG_CHECK_DIGIT), shop.enter_card(number=visa, exp_month=visa)]
    answers += [shop.enter_card(number=visa, **{visa: "x"})]
    base = {"amount": 500, "currency": "usd"}
    for misplaced in (
        {"payment_method_data[card][number]": visa},
        {"card[number]": WRONG_CHECK_DIGIT},
        {"description": f"paid with {spaced}"},
        {"metadata[pan]": mastercard},
        {f"metadata[{amex}]": "x"},
        {"payment_method": visa},
        {"amount": visa},
        {f"{visa}[": "x"},
    ):
        answers += [shop.post("/v1/payment_intents", base | misplaced)]
        assert answers[-1].status_code == 400
    answers += [shop.request("GET", f"/v1/payment_intents/{visa}"), shop.request("GET", f"/v1/{visa}?number={visa}")]
    answers += [shop.request("GET", "/v1/charges", key=visa), shop.post("/v1/customers", json={"name": int(visa)})]
    body = json.dumps({"id": "evt_1", "reference": "none", "amount": 1, "currency": "usd", "card": visa}).encode()
    answers += [shop.call_back(body)]
    assert answers[-1].status_code == 200
    masked = body.replace(visa[:-4].encode(), b"*" * 12)
    assert shop.stack.sql("control", "SELECT 1 FROM callbacks WHERE hash = $1", hashlib.sha256(masked).hexdigest())
    texts = [f"{answer.headers} {answer.text}" for answer in answers]
    for url in (shop.api, shop.cde):
        with socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=30) as connection:
            connection.sendall(f"POST / HTTP/1.1\r\ncard number {visa}\r\n\r\n".encode())
            texts.append(connection.makefile(errors="replace").read())
    return "\n".join(texts)


def tables(stack):
    for store in ("control", "vault", "books", "collections", *range(len(stack.settings.shards))):
        for (table,) in stack.sql(store, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'", owner=True):
            rows = stack.sql(store, f"SELECT each::text FROM {table} each", owner=True)
            yield f"table {table} of {store}", "\n".join(row[0] for row in rows)
    for shard in range(len(stack.settings.shards)):  # compression would hide a number from the search
        rows = stack.sql(shard, "SELECT record FROM records")
        yield f"records of {shard}", "\n".join(unpack(record).decode() for (record,) in rows)


def caches(stack):
    for name in ("redis", "cde_redis"):
        with redis.Redis.from_url(stack.info[name]) as client:
            yield (
                name,
                str(
                    [
                        (key, client.get(key) if client.type(key) == b"string" else client.dump(key))
                        for key in client.scan_iter()
                    ]
                ),
            )


def files(stack):
    for path in [*stack.dir.glob("logs/*"), *stack.dir.glob("sandbox/**/*")]:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            yield path.name, path.read_bytes().decode("latin-1")


def test_no_card_number_or_secret_is_in_any_log_table_cache_or_response(own):
    stack, client_secret = own.stack, own.pay().client_secret
    places = {"responses": plant(own), **dict(tables(stack)), **dict(caches(stack)), **dict(files(stack))}
    places |= {
        f"{role} metrics": requests.get(f"{url}/metrics", timeout=30).text for role, url in stack.info["ops"].items()
    }
    # The search can find things: each card's last four digits are there, and the CDE's Redis is not empty.
    assert all(f'"last4":"{number[-4:]}"' in "".join(dict(tables(stack)).values()) for number in NUMBERS)
    assert places["cde_redis"] != "[]"
    wanted = [spelling for number in (*NUMBERS, WRONG_CHECK_DIGIT) for spelling in spellings(number)]
    wanted += [f'"{CODE}"', f"'{CODE}'", own.merchant["secret_key"], client_secret.rpartition("_")[2]]
    wanted += [stack.settings.link.secret, stack.settings.sandbox.secret]
    assert [(name, text) for name, content in places.items() for text in wanted if text in content] == []
