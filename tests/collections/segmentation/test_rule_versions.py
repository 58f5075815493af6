import asyncio

import asyncpg
import pytest

from gateway.collections.segmentation import checks, replay, rule_versions, sweep
from gateway.collections.segmentation.model import RuleVersion
from gateway.collections.segmentation.writer import SegmentationWriter, WriteBatch
from gateway.storage.database import Database
from loadtests.harness.account_updates import update
from tests.support.collections import SCHEMA, collections_service

BOOK = [update(f"A{n:09}", 1, 100, n % 6) for n in range(60)] + [update("H000000001", minor=-1)]


async def findings(database):
    return [each for check in checks.CHECKS.values() async for each in check(database)]


async def test_a_version_is_immutable_and_a_bad_one_is_refused_by_name(service):
    async def publish(**changed):
        body = {"version": "1.1", "L": 4, "acceptedSchemaVersions": ["2.0"]} | changed
        return await service.call("POST", "/v1/rule-versions", body)

    for changed, name in (({"L": 1}, "P3"), ({"L": "4"}, "P3"), ({"acceptedSchemaVersions": ["3.0"]}, "P4")):
        status, body = await publish(**changed)
        assert (status, body["error"]["preconditions"], name in body["error"]["message"]) == (400, [name], True)
    assert (await service.call("POST", "/v1/rule-versions/1.1/activate"))[0] == 404
    attempts = ({"version": "a/b"}, {"l": 4}, {}, {"L": 4.0}, {"L": 5})
    assert [(await publish(**changed))[0] for changed in attempts] == [400, 400, 201, 200, 409]
    saved_on_windows = b'\xef\xbb\xbf{"version": "1.1", "L": 4, "acceptedSchemaVersions": ["2.0"]}\r\n'
    assert (await service.call("POST", "/v1/rule-versions", data=saved_on_windows))[0] == 200
    assert (await service.call("POST", "/v1/rule-versions/1.1/activate?dry_run=true"))[0] == 400
    assert (await service.call("POST", "/v1/rule-versions/1.1/activate", {"dryRun": True}))[0] == 400
    listed = (await service.get("/v1/rule-versions"))["data"]
    assert [(v["version"], v["L"], v["active"], v["sweep"]) for v in listed] == [
        ("1.0", 3, True, "complete"),
        ("1.1", 4, False, None),
    ]
    await service.database.fetch("INSERT INTO rule_activations VALUES (7, '1.0', 0, 0, false)")
    assert (await service.call("POST", "/v1/rule-versions/1.1/activate"))[1]["error"]["preconditions"] == ["P5"]


async def test_a_dry_run_predicts_the_sweep_and_reproduction_is_not_re_evaluation(service):
    await service.send_many([*BOOK, BOOK[0], b"junk"])
    await service.post("/v1/rule-versions", {"version": "1.1", "L": 5, "acceptedSchemaVersions": ["2.0"]})
    moves = [{"from": "LATE", "to": "EARLY", "count": 20}]
    foretold = {"version": "1.1", "accounts": 61, "held": 1, "moved": 20, "moves": moves}
    assert await service.get("/v1/rule-versions/1.1/dry-run") == foretold
    assert await service.database.value("SELECT count(*) FROM decisions") == 61

    for _ in range(2):
        await service.activate("1.1", 5)
        await service.swept("1.1")
    sql = "SELECT count(*), count(*) FILTER (WHERE moved) FROM decisions WHERE classification = 'RuleActivation'"
    assert tuple((await service.database.fetch(sql))[0]) == (60, 20)
    assert await replay.reproduce(service.database) == replay.Reproduction(decisions=121, other_entries=2)
    other = await replay.re_evaluate(service.database, RuleVersion("1.1", 5, ("2.0",)), "A000000003")
    assert (other.kind, other.decisions, other.different) == ("re-evaluation", 2, 1)
    assert other.differences[0].detail == "LATE under 1.0, and would be EARLY under 1.1"


async def test_a_sweep_resumes_after_a_crash_and_is_safe_beside_updates(postgres, monkeypatch):
    monkeypatch.setattr(sweep, "SWEEP_ACCOUNTS", 4)
    async with collections_service(postgres) as service:
        await service.send_many(BOOK)
    async with Database(service.store, SCHEMA) as database:
        writer = SegmentationWriter(database, service.clock)
        for version, late in (("1.1", 2), ("1.2", 5)):
            await rule_versions.publish(database, RuleVersion(version, late, ("2.0",)))
            await rule_versions.activate(writer, version)
            assert await sweep.sweep_batch(writer)
        with monkeypatch.context() as patch, pytest.raises(asyncpg.DivisionByZeroError):
            patch.setattr(WriteBatch, "store", lambda batch: batch.connection.execute("SELECT 1 / 0"))
            await sweep.sweep_batch(writer)
        assert [each.sweep for each in await rule_versions.list_published(database)] == [
            "complete",
            "superseded",
            "running",
        ]
        assert await findings(database) == []

    async with (
        collections_service(postgres, store=service.store) as one,
        collections_service(postgres, store=service.store) as two,
    ):
        await asyncio.gather(*((one, two)[n % 2].send(update(f"A{n:09}", 2, 7, 4)) for n in range(59, 0, -3)))
        await one.swept("1.2")
        assert await findings(one.database) == []
        assert len(await one.queue("LateQueue")) == 0
        assert await one.database.value("SELECT count(*) FROM accounts WHERE rule_version <> '1.2'") == 1
        twice = "SELECT count(*) FROM decisions d JOIN decisions e ON e.account_id = d.account_id AND e.seq = d.seq - 1"
        assert await one.database.value(f"{twice} AND d.entry IS NULL AND d.rule_version = e.rule_version") == 0


def edit(table, old, new, where="true"):
    return f"UPDATE {table} SET record = replace(record::text, '{old}', '{new}')::json WHERE {where}"


TAMPERINGS = [
    ("I1", edit("decisions", '"LATE"', '"VIP"')),
    ("I1", "UPDATE decisions SET queue = 'EarlyQueue' WHERE seq = 1"),
    ("I1", "UPDATE accounts SET rank_minor = -1"),
    ("I1", "DELETE FROM accounts"),
    ("I1", "UPDATE accounts SET position = 0"),
    ("I2", edit("decisions", "Active", "Fraud")),
    ("I3", edit("decisions", '"Held"', '"Synchronised"')),
    ("I3", "DELETE FROM pulls"),
    ("I4", edit("decisions", '"last":8', '"last":6')),
    ("I4", "DELETE FROM decisions WHERE seq = 1"),
    ("I5", edit("decisions", "true", "false")),
    ("I6", edit("decisions", ":45000", ":-45000")),
    ("I7", edit("decisions", '"holdSeq":0', '"holdSeq":3')),
    ("I8", "UPDATE rule_versions SET body = '{}' WHERE version = '1.0'"),
    ("I8", "UPDATE decisions SET schema_version = '1.9'"),
    ("I8", "ALTER TABLE rule_versions DISABLE TRIGGER append_only"),
    ("I9", "UPDATE accounts SET rule_version = '1.0'"),
    ("I9", edit("decisions", '"monthsInArrears":3', '"monthsInArrears":9')),
    ("P5", "UPDATE rule_activations SET after_decision = 1 WHERE number = 2"),
    ("reproduction", "UPDATE rule_versions SET body = replace(body::text, ':3', ':9')::json"),
    ("reproduction", "UPDATE ingestion SET raw = convert_to(replace(convert_from(raw, 'UTF8'), '45000', '1'), 'UTF8')"),
    ("reproduction", "UPDATE ingestion SET classification = 'Duplicate' WHERE classification = 'Stale'"),
    ("reproduction", "UPDATE decisions SET request_id = repeat('a', 32)"),
    ("reproduction", "DELETE FROM ingestion"),
]
TABLES = ("accounts", "pulls", "decisions", "ingestion")


async def test_the_audit_names_the_rule_that_each_kind_of_tampering_breaks(service, postgres):
    await service.send_many([update(seq=7, months=3), update(seq=8, months=3), update(seq=1), BOOK[-1]])
    await service.activate("1.1", 4)
    await service.swept("1.1")
    assert await findings(service.database) == []
    admin = await asyncpg.connect(postgres.admin_url, database=service.store.url.rpartition("/")[2])
    await admin.execute("SET session_replication_role = replica")  # triggers do not stop this session
    tables = (*TABLES, "rule_versions", "rule_activations")
    await admin.execute("".join(f"CREATE TEMP TABLE was_{name} AS TABLE {name};" for name in tables))
    restore = "".join(f"DELETE FROM {n}; INSERT INTO {n} OVERRIDING SYSTEM VALUE TABLE was_{n};" for n in tables)
    for rule, sql in TAMPERINGS:
        await admin.execute(sql)
        assert rule in {each.rule for each in await findings(service.database)}, sql
        await admin.execute(restore + "ALTER TABLE rule_versions ENABLE TRIGGER append_only")
    assert await findings(service.database) == []
    await admin.close()
