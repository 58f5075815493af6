"""An instalment whose outcome is lost, through every real process. It starts with the manual's own example."""

import itertools
import json

import pytest
import requests

from loadtests.harness.servers import system_program
from loadtests.harness.stack import Stack, wait_for
from tests.support.examples import Reader, blocks
from tests.support.settlement import file_of, line
from tests.support.shop import Shop, refused

ACCOUNT = "AB12345678"
CHASING = ("ArrearsMessaging", "Escalation", "CountFailure")


@pytest.fixture(scope="module")
def shop():
    with Stack(shards=1) as stack:
        yield Shop(stack)


class Scheduler:
    def __init__(self, stack, account):
        self._url, self._auth = f"{stack.info['collections']}/v1", (stack.info["collections_key"], "")
        self._account, self._path, self._ids = account, f"/accounts/{account}/periods/2031-12", itertools.count()

    def _get(self, path):
        return requests.get(self._url + path, auth=self._auth, timeout=60).json()

    def period(self):
        return self._get(self._path)

    def reaches(self, state):
        return wait_for(lambda: (period := self.period())["state"] == state and period)

    def ask(self, action):
        body = {"id": f"request-{next(self._ids)}", "action": action}
        return requests.post(f"{self._url}{self._path}/actions", json=body, auth=self._auth, timeout=60).json()[
            "reason"
        ]

    def clear(self, attempt):
        url, body = f"{self._url}/attempts/{attempt}/clearances", {"by": "a reviewer", "reason": "It was refunded."}
        doubts = requests.post(url, json=body, auth=self._auth, timeout=60).json()["doubts"]
        return requests.post(url, json=body | {"doubts": doubts}, auth=self._auth, timeout=60).status_code

    def chasing(self):
        """The reasons for which the queue's entry, and each way of chasing, are refused."""
        [entry] = (each for each in self._get("/queues/EarlyQueue")["data"] if each["accountId"] == self._account)
        return {entry["chase"]["reason"], *map(self.ask, CHASING)}


def test_a_lost_approval_is_never_chased_gets_the_neutral_notice_and_is_settled_by_the_file(shop, tmp_path):
    system_program("curl", "curl")
    stack, reader, scheduler = shop.stack, Reader(shop, tmp_path), Scheduler(shop.stack, ACCOUNT)
    reader.env |= {"API": shop.api, "SANDBOX": shop.sandbox, "COLLECTIONS": stack.info["collections"]}
    reader.env |= {"KEY": stack.info["collections_key"], "SECRET": shop.merchant["secret_key"]}
    _, lose_an_outcome = blocks("docs/collections/README.md", "sh")
    reader.shell(lose_an_outcome)
    [intent] = shop.intents.list().data
    assert intent.status == "processing"
    assert [(each["attemptId"], each["state"]) for each in scheduler.period()["attempts"]] == [
        (intent.latest_charge, "Attempted")
    ]
    stack.advance("23h")
    assert scheduler.chasing() == {scheduler.ask("NeutralNotification")} == {"AttemptUnconverged"}

    stack.advance("2h")
    assert scheduler.period()["state"] == "Indeterminate"
    assert scheduler.chasing() == {"NotPermittedInState"}
    assert scheduler.ask("NeutralNotification") is None

    stack.cli("sandbox", "settle", "--out", tmp_path)
    assert scheduler.period()["state"] == "Indeterminate"
    stack.cli("settlement", "import", tmp_path / "card_a.csv", "--provider", "card_a")
    [notice] = scheduler.reaches("Settled")["actions"]
    assert (notice["action"], [each["state"] for each in notice["corrections"]]) == ("NeutralNotification", ["Settled"])
    assert scheduler.chasing() == {"NotPermittedInState"}
    assert f"{intent.latest_charge} is Settled" in stack.cli("collections", "periods", ACCOUNT.lower()).stdout


def test_a_decline_is_chased_once_the_host_confirms_it_and_a_retry_stops_that(shop):
    stack, debt = shop.stack, {"account": "CD12345678", "period": "2031-12"}
    scheduler, state = Scheduler(stack, debt["account"]), {"pursuableMinor": 9_000, "monthsInArrears": 1}
    shop.control(f"/host/accounts/{debt['account']}", "PUT", **state)
    refused(shop.pay, "pm_card_chargeDeclined", collections=debt, status=402)
    scheduler.reaches("Failed")
    assert scheduler.ask("ArrearsMessaging") is None
    shop.pay(collections=debt)
    assert None not in scheduler.chasing()
    period = scheduler.reaches("Settled")
    assert [[step["state"] for step in each["history"]] for each in period["attempts"]] == [
        ["Attempted", "Resolving", "Failed"],
        ["Attempted", "Resolving", "Settled"],
    ]
    assert json.loads(stack.cli("audit", "--json", check=False).stdout) == {"violations": []}


def test_a_decline_that_a_settlement_file_shows_as_paid_is_not_chased_until_a_person_clears_it(shop, tmp_path):
    stack, debt = shop.stack, {"account": "EF12345678", "period": "2031-12"}
    scheduler = Scheduler(stack, debt["account"])
    shop.control(f"/host/accounts/{debt['account']}", "PUT", pursuableMinor=9_000, monthsInArrears=1)
    refused(shop.pay, "pm_card_chargeDeclined", collections=debt, status=402)
    [attempt] = scheduler.reaches("Failed")["attempts"]
    assert scheduler.ask("ArrearsMessaging") is None
    (file := tmp_path / "late.csv").write_bytes(file_of([line(gross=1_099, ours=attempt["attemptId"], batch="late")]))
    assert stack.cli_json("settlement", "import", file, "--provider", "card_a")["disputed"] == 1
    assert (scheduler.period()["state"], scheduler.chasing()) == ("Failed", {"FailureContradicted"})
    assert scheduler.ask("NeutralNotification") is None
    assert "permitted now: NeutralNotification\n" in stack.cli("collections", "periods", debt["account"]).stdout
    assert scheduler.clear(attempt["attemptId"]) == 201
    assert scheduler.ask("ArrearsMessaging") is None
    [(subject,)] = stack.sql("control", "SELECT subject FROM audit_trail WHERE action = 'collections.clear'")
    assert subject == attempt["attemptId"]


def test_publishing_and_activating_a_rule_version_over_http_are_in_the_audit_trail_once(shop):
    url, auth = f"{shop.stack.info['collections']}/v1/rule-versions", (shop.stack.info["collections_key"], "")
    for _ in range(2):
        requests.post(url, json={"version": "1.1", "L": 4, "acceptedSchemaVersions": ["2.0"]}, auth=auth, timeout=60)
        assert requests.post(f"{url}/1.1/activate", auth=auth, timeout=60).json()["active"]
    for action in ("collections.publish", "collections.rules"):
        sql = f"SELECT subject, detail FROM audit_trail WHERE action = '{action}'"
        [(version, detail)] = shop.stack.sql("control", sql)
        assert (version, json.loads(detail)) == ("1.1", {"L": 4, "by": "the collections key"})


def test_the_manuals_library_example_holds():
    _, code = blocks("docs/collections/api.md", "python")
    exec(code, names := {})
    assert names["period"].permitted == ("NeutralNotification",)
