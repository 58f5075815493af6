import asyncio

import asyncpg
import pytest
from prometheus_client import REGISTRY

from gateway.collections.convergence import checks, store
from tests.support.books import until
from tests.support.collections import collections_service

SIGNALS = "/v1/payment-signals"


async def findings(service):
    found = (
        checks.attempts_follow_their_signals(service.database),
        checks.permissions_were_justified(service.database),
    )
    return {each.rule for check in found async for each in check}


async def test_an_action_is_recorded_once_and_a_later_correction_stands_beside_it(lender):
    service = lender.service
    period = await service.ok("PUT", lender.path(), {"dueAt": lender.at(0), "grace": "P3D"})
    assert (period["state"], period["actionable"], period["graceExpiresAt"]) == ("NoAttempt", False, lender.at(72))
    assert (await lender.notify("a"))["state"] == "Attempted"
    assert (await service.get(lender.path()))["graceExpiresAt"] is None
    lender.wait_until(24)
    assert await lender.ask("NeutralNotification", id="early") == "AttemptUnconverged"
    lender.wait_until(24, ms=1)
    assert await lender.ask("NeutralNotification", id="early") == "AttemptUnconverged"
    assert await lender.ask("ArrearsMessaging") == "NotPermittedInState"
    notice = {"id": "notice", "action": "NeutralNotification"}
    answers = await asyncio.gather(*(service.call("POST", f"{lender.path()}/actions", notice) for _ in range(8)))
    assert answers == [answers[0]] * 8 and answers[0][0] == 201
    assert await lender.ask("Escalation", id="notice") == "IdReused"
    assert await lender.ask(None) == "WithinNotificationInterval"
    lender.wait_until(48)
    assert await lender.ask(None, id="notice") is None

    lender.wait_until(61)
    delays_s = REGISTRY.get_sample_value("tillgate_convergence_delay_seconds_sum")
    await lender.signal("OutcomeReceived", "a", result="failure")
    added_s = REGISTRY.get_sample_value("tillgate_convergence_delay_seconds_sum") - delays_s
    assert round(added_s / 3_600) in (61, 24 + 61)  # the timer may announce its passing D only now
    assert await service.call("POST", f"{lender.path()}/actions", notice) == answers[0]
    [period] = (await service.get(f"/v1/accounts/{lender.account}/periods"))["data"]
    assert (period["state"], period["graceExpiresAt"]) == ("Failed", lender.at(61 + 48))
    assert [step["at"] for step in period["attempts"][0]["history"]] == [lender.at(0), lender.at(24), lender.at(61)]
    [taken], [silence] = period["actions"], period["inactivitySignals"]
    assert (taken["id"], taken["state"]) == ("notice", "Indeterminate")
    assert (
        taken["corrections"] == silence["corrections"] == [{"attemptId": "a", "state": "Failed", "at": lender.at(61)}]
    )
    changes = [
        (each["from"], each["to"], each["correctsActions"]) for each in (await service.get("/v1/changes"))["data"]
    ]
    assert changes == [
        ("NoAttempt", "Attempted", []),
        ("Attempted", "Indeterminate", []),
        ("Indeterminate", "Failed", ["notice"]),
    ]

    assert period["refusals"]["Escalation"]["reason"] == await lender.ask("Escalation") == "GraceNotExpired"
    lender.wait_until(61 + 48)
    assert await lender.ask("Escalation") is None
    await lender.notify("retry", period="2032-01", hours=61 + 48)
    assert await lender.ask("Escalation") == "AttemptUnconverged"
    assert await findings(service) == set()


async def test_signals_may_come_in_any_order_and_flagged_attempts_are_listed(lender):
    service = lender.service
    orphan = await lender.signal("EntityUpdateConfirmed", "a", result="success")
    assert (orphan["state"], orphan["accountId"], orphan["outcome"]) == ("Resolving", None, None)
    assert (await service.get("/v1/changes"))["data"] == []
    await lender.notify("a")
    assert (await lender.signal("OutcomeReceived", "a", accountId=lender.account, result="failure"))[
        "state"
    ] == "Failed"
    await lender.signal("OutcomeReceived", "b/1", result="success", accountId=lender.account, period="2031-12")
    await asyncio.gather(*(lender.notify(name) for name in "ccccd"))
    await lender.conclude("d", "success")
    lender.wait_until(24 + 72, ms=1)
    assert (await lender.conclude("c", "success"))["state"] == "Indeterminate"

    first = await service.get("/v1/flagged-attempts", limit=2)
    second = await service.get("/v1/flagged-attempts", after=first["next"])
    flagged = {each["attemptId"]: each["flags"] for each in first["data"] + second["data"]}
    assert flagged == {"a": ["OutOfOrderConvergence"], "b/1": ["MissingNotification"], "c": ["LateSignal"]}
    assert second["next"] is None
    assert (await service.get("/v1/flagged-attempts", flag="LateSignal"))["data"] == [
        await service.get("/v1/attempts/c")
    ]
    assert (await service.get("/v1/attempts/b%2F1"))["state"] == "Indeterminate"
    assert await findings(service) == set()


async def test_bad_input_is_refused_by_name_and_changes_nothing(lender):
    service = lender.service
    good = {"type": "AttemptNotified", "attemptId": "a", "accountId": lender.account, "period": "2031-12"}
    due = {"dueAt": lender.at(0), "grace": "PT72H"}
    for method, path, body, named in (
        ("POST", SIGNALS, good | {"type": "Paid"}, "type"),
        ("POST", SIGNALS, good | {"attemptId": "a\0"}, "attemptId"),
        ("POST", SIGNALS, good | {"attemptId": "4242424242424242"}, "card number"),
        ("POST", SIGNALS, good | {"accountId": lender.account + "\n"}, "accountId"),
        ("POST", SIGNALS, good | {"period": None}, "period"),
        ("POST", SIGNALS, good | {"attemptAt": lender.at(0)}, "attemptAt"),
        ("POST", SIGNALS, good | {"attemptedAt": "2031-01-05T20:00:00"}, "timezone"),
        ("POST", SIGNALS, good | {"attemptedAt": lender.at(25)}, "a day after the present"),
        ("POST", SIGNALS, good | {"type": "OutcomeReceived"}, "result"),
        ("POST", SIGNALS, good | {"type": "OutcomeReceived", "result": "unknown"}, "result"),
        ("PUT", lender.path(), due | {"grace": "P1M"}, "grace"),
        ("PUT", lender.path(), due | {"grace": "-P1D"}, "grace"),
        ("PUT", lender.path(), due | {"dueAt": "9999-12-31T23:00:00-05:00"}, "dueAt"),
        ("PUT", lender.path("Dec 2031"), due, "period"),
        ("POST", f"{lender.path()}/actions", {"id": "x", "action": "Call"}, "action"),
        ("POST", f"{lender.path()}/actions", {"id": "", "action": "NoContact"}, "id"),
        ("POST", "/v1/attempts/a/clearances", {"by": " ", "reason": "unpaid"}, "by"),
        ("POST", "/v1/attempts/a/clearances", {"by": "me", "reason": "\x1b[2J"}, "reason"),
        ("POST", "/v1/attempts/a/clearances", {"by": "me", "reason": "card 4242 4242 4242 4242"}, "card number"),
        ("GET", "/v1/changes?after=yesterday", None, "after"),
        ("GET", "/v1/changes?after=0-1", None, "past the end"),
        ("GET", "/v1/flagged-attempts?flag=Late", None, "LateSignal"),
    ):
        status, answer = await service.call(method, path, body)
        assert (status, named in answer["error"]["message"]) == (400, True), (body, answer)
    assert (await service.get(f"/v1/accounts/{lender.account}/periods"))["data"] == []
    assert (await service.call("GET", "/v1/attempts/a"))[0] == 404
    await service.post(SIGNALS, good)
    status, answer = await service.call("POST", SIGNALS, good | {"period": "2032-01"})
    assert (status, "period 2031-12" in answer["error"]["message"]) == (409, True)


async def test_a_new_deadline_governs_only_new_attempts(postgres, lender, lender_at):
    await lender.notify("old")
    shared = {"store": lender.service.store, "clock": lender.service.clock}
    async with collections_service(postgres, convergence_deadline_s=3_600, **shared) as other:
        await lender_at(other).notify("new")
        lender.wait_until(2)
        states = {each["attemptId"]: each["state"] for each in (await other.get(lender.path()))["attempts"]}
    assert states == {"old": "Attempted", "new": "Indeterminate"}


async def test_no_signal_can_come_between_a_decision_and_its_record(lender):
    service = lender.service
    await lender.notify("a")
    await lender.conclude("a", "failure")

    async def waiting(count):
        return (
            await service.database.value(
                "SELECT count(*) FROM pg_locks WHERE NOT granted AND pid IN "
                "(SELECT pid FROM pg_stat_activity WHERE datname = current_database())"
            )
            >= count
        )

    owner = await asyncpg.connect(service.store.owner_url)
    try:
        async with owner.transaction():
            await owner.execute("LOCK answers IN EXCLUSIVE MODE")
            asking = asyncio.create_task(lender.ask("ArrearsMessaging"))
            await until(lambda: waiting(1))
            retrying = asyncio.create_task(lender.notify("retry"))
            await until(lambda: waiting(2))
    finally:
        await owner.close()
    assert (await asking, (await retrying)["state"]) == (None, "Attempted")
    assert await lender.ask("ArrearsMessaging") == "AttemptUnconverged"


async def test_a_process_that_freezes_while_it_holds_the_lock_does_not_block_the_rest_for_ever(lender):
    database = lender.service.database
    for lock in (store._LOCK_EXCLUSIVE, store._LOCK_SHARED):
        async with database.transaction() as connection:
            await connection.execute(lock)
            assert await connection.fetchval("SHOW idle_in_transaction_session_timeout") == "10s"


async def test_audit_finds_each_kind_of_damage(lender):
    service = lender.service
    await lender.notify("a")
    await lender.conclude("a", "failure")
    await lender.ask("ArrearsMessaging")
    lender.wait_until(24)
    await lender.ask(None)
    forge = "UPDATE answers SET body = (body::jsonb || '{}')::json WHERE inactivity = {}".format
    owner = await asyncpg.connect(service.store.owner_url)
    try:
        await owner.set_type_codec("json", schema="pg_catalog", encoder=bytes, decoder=bytes, format="binary")
        for table in ("answers", "clearances", "payment_signals", "knowledge_changes"):
            with pytest.raises(asyncpg.InsufficientPrivilegeError, match="append-only"):
                await owner.execute(f"DELETE FROM {table}")
            await owner.execute(f"ALTER TABLE {table} DISABLE TRIGGER append_only")
        for damage, rules in (
            ("SELECT", set()),
            ("UPDATE attempts SET state = 'Settled'", {"one_state_per_attempt"}),
            ("UPDATE attempts SET converged_ms = 1", {"convergence_timestamped"}),
            ("DELETE FROM knowledge_changes WHERE step = 2", {"change_missing"}),
            (forge('{"segment": "HOLD"}', False), {"action_not_permitted"}),
            (forge(f'{{"at_ms": {service.clock.now_ms() - 1}}}', True), {"inactivity_too_soon"}),
            (forge('{"seen": {"a": 2}}', False), {"action_on_unconverged"}),
        ):
            await owner.execute(f"BEGIN; {damage}")
            found = (checks.attempts_follow_their_signals(owner), checks.permissions_were_justified(owner))
            assert {each.rule for check in found async for each in check} == rules, damage
            await owner.execute("ROLLBACK")
    finally:
        await owner.close()
