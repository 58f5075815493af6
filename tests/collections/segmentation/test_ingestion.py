import asyncio
import random

import asyncpg
import pytest
from structlog.testing import capture_logs

from gateway.collections.segmentation import ingestion, model, routes
from loadtests.harness.account_updates import update
from tests.support.collections import as_bytes, collections_service

A = "A000000001"


async def test_an_update_is_answered_with_its_record_and_stored_as_it_came(service):
    raw = b" " + as_bytes(update()).replace(b"45000", b"45000.0") + b"\n"
    record = {
        "ing": "Synchronised",
        "S": {"currency": "GBP", "pursuableMinor": 45000, "monthsInArrears": 2, "status": "Active"},
        "last": 1,
        "lastHash": model.admission.hash_of(model.State("GBP", 45000, 2, "Active")),
        "lastSrc": "Ordinary",
        "holdSeq": 0,
        "openRequests": [],
        "A": {"segment": "EARLY", "eligible": True, "queue": "EarlyQueue", "priorityKey": [-45000, -2, A]},
    }
    assert await service.send(raw) == {"classification": "Apply", "record": record}
    assert await service.get(f"/v1/accounts/{A}") == record
    [decision] = (await service.get(f"/v1/accounts/{A}/decisions"))["data"]
    wanted = {"trigger": "HostUpdate", "schemaVersion": "2.0", "ruleVersion": "1.0", "matchedRow": "D4"}
    assert decision == decision | wanted | {"rawUpdate": raw.decode(), "record": record, "allocation": record["A"]}
    for missing in ("A000000002", "a000000001", "A000000002/decisions", "A000000002/updates", f"{A}/pull"):
        assert (await service.call("GET", f"/v1/accounts/{missing}"))[0] == 404


async def test_an_update_that_changes_nothing_leaves_only_an_ingestion_entry(service):
    bad = update(seq=9, status="complaint")
    results = await service.send_many([update(seq=7), update(seq=7), update(seq=6), bad, bad])
    classes = ["Apply", "Duplicate", "Stale", "Rejected", "Rejected"]
    assert [each["classification"] for each in results] == classes
    assert "status" in results[-1]["reason"]
    early = await service.get(f"/v1/accounts/{A}/updates", limit=2)
    late = await service.get(f"/v1/accounts/{A}/updates", after=early["next"])
    assert [each["classification"] for each in early["data"] + late["data"]] == classes
    first = await service.get(f"/v1/accounts/{A}/decisions", limit=1)
    second = await service.get(f"/v1/accounts/{A}/decisions", after=first["next"])
    assert [each["classification"] for each in first["data"] + second["data"]] == ["Apply", "Rejected"]
    assert [second["data"][0]["reconciliationRequestId"]] == results[-1]["record"]["openRequests"]
    assert second["next"] is None


async def test_dead_letters_are_stored_byte_for_byte_and_listed(service):
    letters = [b"\xff\x00 not json", b"", b"[]", b"[" * 50_000, as_bytes(update(seq=0)), as_bytes(update("a\0"))]
    for letter in letters:
        result = await service.send(letter)
        assert (result["classification"], result["record"]) == ("DeadLetter", None)
    kept = []
    for each in (await service.get("/v1/dead-letters"))["data"]:
        assert each["reason"]
        async with service.session.get(f"{service.url}/v1/account-updates/{each['entry']}") as response:
            kept.append(await response.read())
    assert kept == letters
    assert await service.database.value("SELECT count(*) FROM accounts") == 0


async def test_a_card_number_in_a_bad_update_is_not_stored(service):
    card = "4242424242424242"
    sent = [f"paid by {card}".encode(), update(note=card), update(seq=2, card=int(card)), update(seq=3, status=card)]
    results = await service.send_many(sent)
    assert [each["classification"] for each in results] == ["DeadLetter", "Rejected", "Rejected", "Rejected"]
    for raw, reason in await service.database.fetch("SELECT raw, reason FROM ingestion"):
        assert card not in raw.decode() + reason


async def test_a_file_saved_on_windows_gives_one_result_for_each_line(service):
    lines = [b"\xef\xbb\xbf" + as_bytes(update()) + b"\r", b"\r", b"{oops\r", as_bytes(update(seq=2)) + b"\r", b""]
    assert [each["classification"] for each in await service.send_many(lines)] == ["Apply", "DeadLetter", "Apply"]
    assert await service.send_many([]) == await service.send_many([b"\xef\xbb\xbf\r"]) == []
    assert [each["classification"] for each in await service.send_many([b"\xbf"])] == ["DeadLetter"]


async def test_a_body_beyond_the_limits_is_refused_whole(service, monkeypatch):
    monkeypatch.setattr(routes, "MAX_BODY_UPDATES", 2)
    monkeypatch.setattr(routes, "MAX_BODY_BYTES", 2_000)
    line, ndjson = as_bytes(update()) + b"\n", {"Content-Type": routes.NDJSON}
    for data, headers, status in (
        (line * 3, ndjson, 413),
        (b" " * 2_001, {}, 413),
        (line, {"Content-Encoding": "gzip"}, 415),
    ):
        assert (await service.call("POST", "/v1/account-updates", data=data, headers=headers))[0] == status
    assert await service.database.value("SELECT count(*) FROM ingestion") == 0
    assert (await service.ok("POST", "/v1/account-updates", data=line, expect100=True))["classification"] == "Apply"


async def test_updates_through_two_services_at_once_are_serialised(service, postgres, monkeypatch):
    monkeypatch.setattr(ingestion, "BATCH_UPDATES", 7)
    sent = [update(f"A00000000{n % 3}", seq, 100 * seq) for n in range(6) for seq in range(1, 31)]
    random.Random(1).shuffle(sent)
    async with collections_service(postgres, store=service.store) as other:
        singles = ((service, other)[n % 2].send(each) for n, each in enumerate(sent[:60]))
        await asyncio.gather(service.send_many(sent[60:120]), other.send_many(sent[120:]), *singles)
    for n in range(3):
        lasts = [each["record"]["last"] for each in (await service.get(f"/v1/accounts/A00000000{n}/decisions"))["data"]]
        assert (lasts, lasts[-1]) == (sorted(set(lasts)), 30)
    rows = await service.database.fetch("SELECT position, decided_at_us FROM decisions ORDER BY position")
    assert [position for position, _ in rows] == list(range(1, len(rows) + 1))
    assert [at for _, at in rows] == sorted(at for _, at in rows)
    assert await service.database.value("SELECT count(*) FROM ingestion") == len(sent)


async def test_a_step_that_breaks_an_invariant_stores_nothing(service, monkeypatch):
    monkeypatch.setattr(model.admission, "HOLD", model.Allocation("EARLY", False, None, None))
    with capture_logs():  # drawing the traceback can take longer than a statement may
        assert (await service.call("POST", "/v1/account-updates", update(minor=-1)))[0] == 500
    assert await service.database.value("SELECT count(*) FROM ingestion") == 0
    assert (await service.send(update()))["classification"] == "Apply"


async def test_history_cannot_be_changed_even_by_its_owner(service):
    owner = await asyncpg.connect(service.store.owner_url)
    for table in ("decisions", "ingestion", "rule_versions", "rule_activations"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await owner.execute(f"DELETE FROM {table}")
    await owner.close()
