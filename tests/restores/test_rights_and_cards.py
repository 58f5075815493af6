"""No restore makes a revoked key, a removed operator or a removed card work again. One stack, restored in each way."""

import json
import secrets

import msgspec
import pytest
import requests

from gateway.core.settings_file import WATERMARKS_FILE
from gateway.dev.operators import NAMES, credential_file
from loadtests.harness.account_updates import update
from loadtests.harness.backups import Dump, Snapshot
from loadtests.harness.stack import Stack, tillgate, wait_for
from tests.support.console import ConsoleClient
from tests.support.shop import Shop, refused


@pytest.fixture(scope="module")
def own():
    with Stack() as running:
        yield running


def acting(stack, number=0):
    return "--as", credential_file(stack.dir, NAMES[number])


def status_with(stack, key):
    return Shop(stack).request("GET", "/v1/customers", key=key).status_code


def reopen(stack, store):
    """Gives what the approver is shown."""
    proposal = stack.cli_json("restores", "reopen", store, *acting(stack))["proposal"]
    shown = stack.cli("proposals", "show", proposal).stdout
    stack.cli("proposals", "approve", proposal, *acting(stack, 1))
    return shown


def saved_card(shop):
    customer = shop.v1.customers.create().id
    return shop.v1.payment_methods.attach(shop.card(), {"customer": customer})


def cards_in_vault(stack):
    return stack.sql("vault", "SELECT count(*) FROM cards WHERE token NOT LIKE 'tok_test_%'")[0][0]


def violations_in(stack):
    found = json.loads(stack.cli("audit", "--json", check=False).stdout)["violations"]
    return {(each["rule"], each["subject"]) for each in found}


def charge(shop, card):
    form = {"amount": 500, "currency": "usd", "confirm": "true", "payment_method": card.id, "customer": card.customer}
    return shop.post("/v1/payment_intents", form)


def test_a_restored_control_store_serves_nobody_and_brings_back_no_right(own, tmp_path):
    shop, leaver = Shop(own), tmp_path / "leaver"
    added = own.cli_json("operators", "add", "leaver", "--role", "finance", *acting(own))
    code = own.cli_json("proposals", "approve", added["proposal"], *acting(own, 1))["code"]
    own.cli("operators", "enrol", "--out", leaver, input=f"{added['code']} {code}")
    seat = ConsoleClient(own.settings.console.public_url).enter(
        own.cli_json("operators", "link", "--as", leaver)["link"]
    )
    leaked, later = own.new_merchant(), own.new_merchant()
    intent = shop.create()
    copy = Snapshot(own, "control")

    wait_for(lambda: own.cli("merchants", "keys", "revoke", leaked["secret_key"], check=False).returncode == 0)
    own.cli("operators", "remove", "leaver", *acting(own))
    wait_for(lambda: status_with(own, shop.merchant["secret_key"]) == 200)
    disputed = shop.pay().id
    shop.control("/disputes", payment_intent=disputed)
    wait_for(lambda: shop.v1.disputes.list().data)
    newer = own.cli_json("merchants", "create", "Newer")
    for _ in range(3):  # revisions that the restored store will use again
        own.new_merchant()
    own.advance("1h")
    wait_for(lambda: status_with(own, own.new_merchant()["secret_key"]) == 200)
    copy.put_back()

    assert "was revoked" in own.cli("restores", "reopen", "control", "--as", leaver, check=False).stderr
    wait_for(lambda: seat.get("/account").status == 401)
    wait_for(lambda: status_with(own, shop.merchant["secret_key"]) == 503)
    assert (status_with(own, leaked["secret_key"]), shop.enter_card(intent).status_code) == (503, 503)
    assert requests.get(f"{own.api}/readyz", timeout=30).status_code == 503
    for change in (("merchants", "create", "Another"), ("operators", "add", "another", "--role", "admin")):
        assert "control has gone back" in own.cli(*change, *acting(own), check=False).stderr

    assert ("evidence_missing", disputed) in violations_in(own)
    shown = reopen(own, "control")
    assert ("evidence_missing", disputed) not in violations_in(own)
    assert "The operator leaver is removed again" in shown and f"of {leaked['id']} is revoked again" in shown
    assert f"The merchant {newer['id']} is back" in shown and f"of {newer['id']} is lost" in shown
    assert "Revocations may be lost" not in shown
    wait_for(lambda: status_with(own, shop.merchant["secret_key"]) == 200)
    assert status_with(own, leaked["secret_key"]) == 401
    assert own.sql("control", "SELECT offset_ms FROM business_clock")[0][0] == 3_600_000
    own.cli("merchants", "keys", "revoke", later["secret_key"])
    wait_for(lambda: status_with(own, later["secret_key"]) == 401)


def test_a_restored_vault_charges_no_card_and_erases_again_what_had_been_erased(own, tmp_path):
    shop = Shop(own)
    kept, removed = saved_card(shop), saved_card(shop)
    copy, cards = Snapshot(own, "vault"), cards_in_vault(own)
    shop.v1.payment_methods.detach(removed.id)
    wait_for(lambda: cards_in_vault(own) == cards - 1)
    own.cli("providers", "credentials", "set", "card_b", input=json.dumps({"secret": own.settings.sandbox.secret}))
    lost = saved_card(shop)
    paid, calls = charge(shop, kept).json(), len(own.journal())
    copy.put_back()
    killed = own.kill("cde")  # and with it, what it remembered
    (own.dir / WATERMARKS_FILE).unlink()
    wait_for(lambda: own.info["pids"]["cde"] != [killed])

    def is_declined_as_closed():
        answer = charge(shop, kept)
        assert (answer.status_code, len(own.journal())) == (402, calls)
        return "vault_closed" in own.cli("explain", answer.json()["error"]["payment_intent"]["id"], "--json").stdout

    wait_for(is_declined_as_closed)
    assert shop.enter_card().status_code == 503
    assert shop.v1.refunds.create({"payment_intent": paid["id"]}).status != "failed"
    wait_for(lambda: cards_in_vault(own) == cards - 1)

    outside = tmp_path / "outside.toml"  # a host that is not given the vault's address
    outside.write_bytes(msgspec.toml.encode(msgspec.structs.replace(own.settings, vault=None, cde=None)))
    assert list(
        json.loads(tillgate("--config", outside, "restores", "status", "--json", check=False).stdout)["closed"]
    ) == ["vault"]
    assert ("card_not_in_vault", lost.id) in violations_in(own)
    shown = reopen(own, "vault")
    assert "The credentials of card_b have gone back" in shown
    assert (lost.id in shown, kept.id in shown, removed.id in shown) == (True, False, False)
    assert ("card_not_in_vault", lost.id) not in violations_in(own)
    assert charge(shop, lost).status_code == 402
    assert charge(shop, kept).json()["status"] == "succeeded"


def test_a_restored_shard_brings_back_no_card_or_endpoint_that_was_removed(own):
    shop = Shop(own)
    detached, orphaned, kept, unsaved = saved_card(shop), saved_card(shop), saved_card(shop), shop.card()
    endpoints, form = shop.v1.webhook_endpoints, {"url": f"{own.sandbox}/old", "enabled_events": ["payout.paid"]}
    deleted, moved, rotated, untouched = (endpoints.create(form).id for _ in range(4))
    [(earlier_detachments,)] = own.sql(0, "SELECT count(*) FROM changes WHERE kind = 'detachment'")
    copies = [Snapshot(own, "shard 0"), Dump(own, "vault")]
    wait_for(lambda: shop.post(f"/v1/payment_methods/{unsaved}/attach", {"customer": orphaned.customer}).ok)
    endpoints.delete(deleted)
    endpoints.update(moved, {"url": f"{own.sandbox}/new"})
    assert shop.post(f"/v1/webhook_endpoints/{rotated}/rotate_secret").ok
    shop.v1.payment_methods.detach(detached.id)
    shop.v1.customers.delete(orphaned.customer)
    wait_for(lambda: not own.sql(0, "SELECT FROM retired_methods WHERE erased_ms IS NULL"))
    wait_for(lambda: not own.sql(0, "SELECT FROM changes WHERE NOT copied"))
    cards = cards_in_vault(own)
    for copy in copies:
        copy.put_back()

    reopen(own, "vault")
    assert cards_in_vault(own) == cards
    own.cli("restores", "recover", "shard-0")
    shown = reopen(own, "shard-0")
    # If the poster finds the loss before a watermark shows it, its start is not known, and every removal is counted.
    detachments = earlier_detachments + 1 if "from before copies were kept" in shown else 1
    assert f"are so again: {detachments} detached, and 1 deleted" in shown
    assert [each in shown for each in (deleted, moved, rotated)] == [True] * 3
    wait_for(lambda: charge(shop, kept).ok)
    statuses = {each.id: each.status for each in endpoints.list().data}
    assert statuses == {moved: "disabled", rotated: "disabled", untouched: "enabled"}
    assert own.sql(0, "SELECT body ->> 'generation' FROM webhook_endpoints WHERE id = $1", rotated)[0][0] == "2"
    assert [charge(shop, card).status_code for card in (detached, orphaned)] == [400, 400]
    assert "detached" in refused(shop.pay, unsaved).message
    violations = json.loads(own.cli("audit", "--json", check=False).stdout)["violations"]
    rules = ("card_not_in_vault", "card_number", "forged_row", "unchecked")
    assert [each for each in violations if each["rule"] in rules] == []


def test_after_a_restore_of_collections_nobody_is_chased_until_the_host_has_published_them_again(own):
    def call(method, path, body):
        url, key = f"{own.info['collections']}/v1{path}", own.info["collections_key"]
        return requests.request(method, url, json=body, auth=(key, ""), timeout=30)

    def set_due(account):
        return call("PUT", f"/accounts/{account}/periods/2020-01", {"dueAt": "2020-01-01T00:00:00Z", "grace": "P3D"})

    def chase(account):
        body = {"id": secrets.token_hex(4), "action": "ArrearsMessaging"}
        return call("POST", f"/accounts/{account}/periods/2020-01/actions", body)

    accounts = paid, owing, unpublished = "A000000001", "A000000002", "A000000003"
    assert all(call("POST", "/account-updates", update(each, seq=2)).ok for each in (paid, owing))
    assert all(set_due(each).ok and chase(each).status_code == 201 for each in accounts)
    copy, cured = Snapshot(own, "collections"), update(paid, seq=3, minor=0, months=0)
    wait_for(lambda: call("POST", "/account-updates", cured).ok)
    own.cli("restores", "status")
    copy.put_back()

    assert (chase(paid).status_code, call("POST", "/account-updates", cured).status_code) == (503, 503)
    assert "Publish every account again" in reopen(own, "collections")
    wait_for(lambda: call("POST", "/account-updates", update(paid, seq=1)).ok and set_due(paid).ok)
    assert {chase(each).json()["reason"] for each in accounts} == {"AccountNotRepublished"}
    assert all(call("POST", "/account-updates", each).ok for each in (cured, update(owing, seq=2)))
    assert set_due(unpublished).ok
    assert [chase(each).status_code for each in accounts] == [409, 201, 201]
    assert chase(paid).json()["reason"] != "AccountNotRepublished"
