"""CPU time and memory to read each format of settlement file. SETTLEMENT_LINES sets another size."""

import json
import os
import time
import tracemalloc

import pytest

from adapters.readers import READERS

LINES = int(os.environ.get("SETTLEMENT_LINES", 1_000_000))
MAX_S_PER_MILLION = 15
MAX_BYTES = 8 << 20
TRACED_LINES = min(LINES, 50_000)  # tracing is slow, and keeping this many lines would pass the limit


def payments(count):
    for number in range(count):
        gross, fee = 1_000 + number * 7 % 90_000, 10 + number % 900
        yield (
            f"{number:022x}",
            f"2027-01-12 {number // 43_200 % 24:02}:{number // 720 % 60:02}:{number // 12 % 60:02}",
            gross,
            fee,
        )


def major(amount):
    return f"{amount // 100}.{amount % 100:02}"


def sandbox_card(count):
    yield "batch,type,time,provider_ref,currency,amount,fee,reference,payment_ref\nb,opening,2027-01-01,,,,,,\n"
    for key, at, gross, fee in payments(count):
        yield f"b,payment,{at},pay_{key},USD,{major(gross)},{major(fee)},ch_{key},\n"
    yield "b,closing,2027-02-01,,,,,,\n"


def stripe(count):
    yield "automatic_payout_id,created_utc,currency,gross,fee,net,reporting_category,source_id,payment_intent_id\n"
    for key, at, gross, fee in payments(count):
        yield f"po_1,{at},usd,{major(gross)},{major(fee)},{major(gross - fee)},charge,ch_{key},pi_{key}\n"


def adyen(count):
    yield "Merchant Account,Psp Reference,Merchant Reference,Creation Date,TimeZone,Type,Modification Reference,"
    yield "Gross Currency,Gross Debit (GC),Gross Credit (GC),Net Currency,Net Debit (NC),Net Credit (NC),Batch Number\n"
    total = 0
    for key, at, gross, fee in payments(count):
        total += gross - fee
        yield f"Shop,P{key[7:]},ch_{key},{at},CET,Settled,M{key[7:]},EUR,,{major(gross)},EUR,,{major(gross - fee)},4\n"
    yield f"Shop,,,2027-01-14 05:00:00,CET,MerchantPayout,TX1XT,EUR,,,EUR,{major(total)},,4\n"


def razorpay(count):
    same = {"type": "payment", "debit": 0, "currency": "INR", "created_at": 1_799_748_900, "settlement_id": "setl_1"}
    page = []
    for key, _, gross, fee in payments(count):
        money = {"amount": gross, "fee": fee, "credit": gross - fee}
        page.append(same | money | {"entity_id": f"pay_{key}", "order_receipt": f"ch_{key}"})
        if len(page) == 1_000:
            yield json.dumps({"count": len(page), "items": page})
            page = []
    yield json.dumps({"count": len(page), "items": page})


def read(write, path):
    with path.open("rb") as file:
        return sum(line.type == "payment" for line in READERS[write.__name__](file))


@pytest.mark.parametrize("write", [sandbox_card, stripe, adyen, razorpay])
def test_a_file_is_read_quickly_and_in_constant_memory(write, tmp_path, benchmark):
    for name, count in (("whole", LINES), ("traced", TRACED_LINES)):
        with (tmp_path / name).open("w") as file:
            file.writelines(write(count))
    began = time.process_time()
    assert benchmark.pedantic(read, (write, tmp_path / "whole")) == LINES
    cpu_s = (time.process_time() - began) * 1_000_000 / LINES
    tracemalloc.start()
    read(write, tmp_path / "traced")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(f"\n{write.__name__}: {cpu_s:.1f} s of CPU for a million lines, {peak / 2**20:.1f} MB")
    assert cpu_s < MAX_S_PER_MILLION
    assert peak < MAX_BYTES
