"""All that a version shows of a folder in which nothing is happening, by the request or command that shows it."""

from concurrent.futures import ThreadPoolExecutor

from gateway.merchants.merchant import Terms
from gateway.wire.api_versions import CURRENT_VERSION
from tests.upgrade.history import DEBT, things_of

PAGE = 7  # small, so that most lists have several

# What each kind of object is listed with, and the fields by which its list can be filtered.
LISTS = {
    "payment_intents": (("latest_charge", "customer", "payment_method"), ("customer", "order_reference")),
    "setup_intents": (("customer", "payment_method"), ("customer",)),
    "charges": (("payment_intent", "balance_transaction", "refunds"), ("customer", "payment_intent")),
    "refunds": (("charge", "balance_transaction"), ("charge", "payment_intent")),
    "disputes": (("charge",), ("charge", "payment_intent")),
    "customers": ((), ("email",)),
    "balance_transactions": (("source",), ("currency", "type", "source")),
    "payouts": (("balance_transaction",), ("status",)),
    "events": ((), ("type",)),
    "webhook_endpoints": ((), ()),
    "webhook_attempts": ((), ("webhook_endpoint",)),
}
_BOOKS = (
    ["books", "trial-balance"],
    ["books", "balances"],
    ["books", "replay"],
    ["books", "closes"],
    ["settlement", "runs"],
    ["payouts", "list"],
    ["routing", "replay"],
    ["callbacks", "list", "--all"],
    ["merchants", "list"],
    ["collections", "explain", DEBT["account"]],
    ["collections", "periods", DEBT["account"]],
)


def through_the_api(merchant):
    seen = {"balance": merchant.get("balance")}

    def note(path, query, **paging):
        pages = seen[f"{path} {query}"] = merchant.pages(path, query, **paging)
        return [each for page in pages for each in page["data"]]

    listed = {}
    for path, (expansions, filters) in LISTS.items():
        things = listed[path] = note(path, {}, limit=PAGE)
        assert things, f"The history has no {path}."
        note(path, {"ending_before": things[-1]["id"]}, limit=PAGE, cursor="ending_before")
        if expansions:
            note(path, {"expand[]": [f"data.{field}" for field in expansions]})
        for bound in ("gte", "lt"):
            note(path, {f"created[{bound}]": things[len(things) // 2]["created"]})
        for field in filters:
            for value in {thing[field] for thing in things} - {None}:
                note(path, {field: value})
    del listed["webhook_attempts"]  # which cannot be retrieved one by one
    paths = {f"{path}/{thing['id']}" for path, things in listed.items() for thing in things}
    paths |= {f"payment_methods/{charge['payment_method']}" for charge in listed["charges"]}
    for event in listed["events"]:  # these lead to deleted customers and detached cards too
        if (kind := event["data"]["object"]["object"]) in ("customer", "payment_method"):
            paths.add(f"{kind}s/{event['object_id']}")
    for customer in listed["customers"]:
        note(f"customers/{customer['id']}/payment_methods", {})
    for payout in listed["payouts"]:
        note("balance_transactions", {"payout": payout["id"]})
    return seen | {path: merchant.get(path) for path in paths}


def through_commands(folder, version, history):
    """Each kind of payment is explained as paid out, as read and as unread. Both shards' would only take longer."""
    days = history.paid_out[1], history.read[0], history.unread[1]
    things = [history.cut_off.intent, *(thing for day in days for thing in things_of(day).values())]
    ids = [thing["id"] for thing in things if thing["object"] not in ("customer", "payment_method")]
    commands = [*_BOOKS, *(["explain", each] for each in ids)]
    halves = commands[::2], commands[1::2]
    with ThreadPoolExecutor() as threads:
        printed = threads.map(lambda half: zip(map(" ".join, half), folder.json(version, *half), strict=True), halves)
        return {command: report for half in printed for command, report in half}


def ledger_bytes(folder, version):
    folder.reports(version, ["books", "export", "--out", path := folder.path / "ledger.beancount"])
    try:
        return path.read_bytes()
    finally:
        path.unlink()


def take_snapshot(folder, version, history):
    """The stores must be running, and no role."""
    merchants = history.merchants
    with folder.roles(version, "sandbox", "cde", "api"):
        return {
            "api": {
                f"{merchant.account['id']} {request}": answer
                for merchant in merchants
                for request, answer in through_the_api(merchant).items()
            },
            "commands": through_commands(folder, version, history),
            "journal": {path: merchants[0].sandbox(path, "GET") for path in ("/journal", "/journal/summary")},
            "ledger": {"export": ledger_bytes(folder, version)},
        }


def give_events_a_version(answers):
    """The first release showed a null there, which Stripe's SDKs refuse."""
    for answer in answers.values():
        for shown in [each for page in answer for each in page["data"]] if isinstance(answer, list) else [answer]:
            if shown["object"] == "event":
                assert shown["api_version"] is None
                shown["api_version"] = CURRENT_VERSION


def without_gained_fields(shown):
    """Checks and takes out what objects have gained since the first release."""
    if isinstance(shown, list):
        return [without_gained_fields(each) for each in shown]
    if not isinstance(shown, dict):
        return shown
    kept = {name: without_gained_fields(value) for name, value in shown.items()}
    if kept.get("object") == "list" and "total_count" in kept:
        assert kept.pop("total_count") == len(kept["data"])
    if kept.get("object") == "charge" and kept.pop("dispute", None):
        assert kept["disputed"]
    if "fee_bps" in kept and "card_entries" in kept:  # a merchant's terms
        assert kept.pop("card_entries") == Terms().card_entries
    return kept


def assert_same(now, before):
    """Shows the first difference alone, since the whole is megabytes."""
    for name in before:
        assert now.get(name) == before[name], name
    assert now.keys() == before.keys()
