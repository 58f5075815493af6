"""The journal's file: one whose operations are JSON, and how the file reaches the disk."""

import contextlib
import json
import os
import sqlite3

import pytest

from adapters.vocabulary import Outcome, Step
from gateway.core.clock import real_ms
from gateway.core.runner import Role
from gateway.sandbox.providers.operations import Moment, SimulatedOperation
from gateway.sandbox.providers.store import FILE_NAME, JournalStore, read_operations
from gateway.sandbox.service import simulate
from tests.sandbox.providers.rig import gateway_side

JSON_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE operations (
    seq INTEGER PRIMARY KEY, payment_intent TEXT NOT NULL, id TEXT NOT NULL, record BLOB NOT NULL,
    provider TEXT NOT NULL, step TEXT NOT NULL, currency TEXT NOT NULL, amount INTEGER NOT NULL,
    visited INTEGER NOT NULL, approved INTEGER NOT NULL, live INTEGER NOT NULL,
    due_ms INTEGER NOT NULL, expires_ms INTEGER NOT NULL, UNIQUE (payment_intent, id)
);
CREATE INDEX operations_visited ON operations (id) WHERE visited;
CREATE INDEX operations_due ON operations (due_ms) WHERE due_ms > 0;
CREATE INDEX operations_expiring ON operations (expires_ms) WHERE expires_ms > 0;
"""


def write_json_journal(directory, *attempts):
    """The nth is `pay_n`, of the intent `pi_n`."""
    with contextlib.closing(sqlite3.connect(directory / FILE_NAME)) as db, db:
        db.executescript(JSON_SCHEMA)
        for n, fields in enumerate(attempts, 1):
            names = {"id": f"pay_{n}", "reference": f"op_{n}", "payment_intent": f"pi_{n}", "provider": "card_a"}
            it = names | {"step": "authorize", "amount": 1099, "currency": "usd", "created_ms": real_ms()} | fields
            approved = it.get("status") == "approved"
            row = n, f"pi_{n}", it["id"], json.dumps(it).encode(), it["provider"], "visit" in it, approved, approved
            sql = "INSERT INTO operations VALUES (?, ?, ?, ?, ?, 'authorize', 'usd', 1099, ?, ?, ?, ?, ?)"
            db.execute(sql, (*row, it.get("due_ms", 0), it.get("expires_ms", 0)))


async def test_operations_stored_as_json_are_read_and_continue_from_their_state(tmp_path, clock):
    write_json_journal(
        tmp_path,
        {"status": "approved", "capture": False},
        {"status": "approved", "captured": 1099},
        {"fate": "approve", "due_ms": real_ms()},
        {"visit": "challenge"},
        {"visit": "upi", "provider": "upi_a", "expires_ms": real_ms() + 3_600_000},
    )
    assert [each.captured for each in read_operations(tmp_path)] == [0, 1099, 0, 0, 0]
    async with gateway_side(tmp_path) as rig:
        async with simulate(rig.settings, Role("sandbox"), clock):
            assert [notice.reference for notice in await rig.wait_for_notices(1)] == ["op_3"]
            assert (await rig.send(rig.call(Step.CAPTURE, attempt_ref="pay_1"))).outcome is Outcome.APPROVED
            rig.intent = "pi_2"
            await rig.pay()
            assert (await rig.press(f"{rig.url}/challenges/pay_4", "complete")).status == 200
            assert "pay_5" in await rig.page(f"{rig.url}/upi")
        async with simulate(rig.settings, Role("sandbox"), clock):
            await rig.send(rig.call(Step.REFUND, attempt_ref="pay_2"))
            entries = (await rig.control("GET", "/journal"))["data"]
            summary = await rig.control("GET", "/journal/summary")
    assert [(it["payment_intent"], it["operation"], it["approved"], it.get("captured")) for it in entries] == [
        *((f"pi_{n}", "authorize", True, 1099) for n in (1, 2, 3, 4)),
        ("pi_5", "authorize", False, 0),
        ("pi_1", "capture", True, None),
        ("pi_2", "authorize", True, 1099),
        ("pi_2", "refund", True, None),
    ]
    assert summary["double_charged_intents"] == 1
    assert [total["count"] for total in summary["data"]] == [5, 1, 1, 1]
    assert [each.id for each in read_operations(tmp_path)] == [it["provider_ref"] for it in entries]


@pytest.mark.parametrize("json_rows", [0, 2_000])
async def test_no_look_up_scans_the_journal(tmp_path, json_rows):
    if json_rows:
        write_json_journal(tmp_path, *[{"status": "approved"}] * json_rows)
    store, steps, now = JournalStore(tmp_path), [], Moment(real_ms(), real_ms())
    added = [
        SimulatedOperation(f"new_{n}", "card_a", Step.AUTHORIZE, "op", f"pi_{n}", 1, "usd", 0) for n in range(2_000)
    ]
    await store.commit(lambda: list(map(store.save, added)))
    store._db.set_progress_handler(lambda: steps.append(1), 1)
    assert len(await store.commit(lambda: store.history("pi_7"))) == 1 + bool(json_rows)
    assert (store.find_buyer_attempt("pay_7"), store.unpaid_links(now, 9), store.due_intents(now, 9)) == (None, [], [])
    assert len(next(store.journal(10))) == 10
    assert len(steps) < 2_000
    await store.close()


async def test_the_file_is_flushed_only_after_a_change(tmp_path, monkeypatch):
    store, flushed = JournalStore(tmp_path), []
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append(os.fstat(file).st_ino))
    await store.flush()
    await store.commit(
        lambda: store.save(SimulatedOperation("pay_1", "card_a", Step.AUTHORIZE, "op", "pi_1", 1, "usd", 0))
    )
    await store.flush()
    await store.flush()
    assert flushed == [(tmp_path / FILE_NAME).stat().st_ino]
    await store.close()
