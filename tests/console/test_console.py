"""The console on a whole stack, in Chromium and over plain HTTP. The tests run in order."""

import contextlib
import json
import re

import asyncpg
import msgspec
import pytest
from playwright.sync_api import expect

from gateway.console.pages import ROUTES
from gateway.console.tokens import Sealer
from gateway.core.settings import Replicas
from gateway.sandbox.bank.accounts import RETURNING
from loadtests.harness.stack import Stack, tillgate, wait_for
from tests.support.console import DEBTOR, HOSTILE, PAID_UP, ConsoleClient, SampleBusiness, new_link, printed_links
from tests.webhooks.receiver import Receiver

AUTHENTICATOR = {"protocol": "ctap2", "transport": "internal"} | dict.fromkeys(
    ("hasResidentKey", "hasUserVerification", "isUserVerified"), True
)
WHOLE_ID = re.compile(r"\b(?!prop_|pol_)[a-z]+_[0-9A-Za-z]{22}\b")
AMOUNT = re.compile(r"\d\s[A-Z]{3}\b")


@pytest.fixture(scope="module")
def own():
    with Stack(shards=2) as stack:
        yield stack


@pytest.fixture(scope="module")
def files(own):
    return [each["file"] for each in own.info["operators"]]


@pytest.fixture(scope="module")
def passkeys(own):
    return [ConsoleClient(own.info["console"]).enter(link).passkey for link in printed_links(own).values()]


@pytest.fixture
def one(own, passkeys):
    return ConsoleClient(own.info["console"], passkeys[0]).enter()


@pytest.fixture
def two(own, passkeys):
    return ConsoleClient(own.info["console"], passkeys[1]).enter()


@pytest.fixture(scope="module")
def receiver():
    with Receiver(status=500, text=HOSTILE.encode()) as running:
        yield running


@pytest.fixture(scope="module")
def business(own, receiver, tmp_path_factory):
    made = SampleBusiness(own, receiver, tmp_path_factory.mktemp("files"))
    wait_for(lambda: own.sql(0, "SELECT FROM delivery_attempts") or own.sql(1, "SELECT FROM delivery_attempts"))
    return made


def trail(stack, action):
    sql = "SELECT operator, subject, detail::text FROM audit_trail WHERE action = $1 ORDER BY position"
    return [(who, subject, json.loads(detail)) for who, subject, detail in stack.sql("control", sql, action)]


def approved_by(approver, proposal_page):
    assert "Proposed." in proposal_page.text
    done = approver.get(proposal_page.url).submit("Approve and carry out")
    assert "Approved" in done.text and done.status == 200
    return done


def test_every_page_of_a_new_installation_says_that_it_is_empty(one):
    pages = one.crawl()
    assert {page.status for page in pages.values()} == {200}
    for path in ("/", "/payments", "/webhooks", "/settlement", "/breaks", "/trial-balance", "/cash", "/payouts"):
        assert pages[path].tree.xpath("//*[@class='empty']") and not pages[path].rows(), path


def test_a_printed_link_works_once_and_the_address_leads_to_the_host_name(own, passkeys):
    stranger = ConsoleClient(own.info["console"])
    secret = printed_links(own)["operator1"].partition("#")[2]
    again = stranger.http.post(f"{stranger.origin}/passkey/offer", json={"link": secret})
    assert (again.status_code, "used or expired" in again.text) == (403, True)
    page = stranger.get(f"http://{own.settings.console.listen}/breaks")
    assert (page.status, page.url, "Sign in" in page.text) == (401, f"{stranger.origin}/breaks", True)
    assert secret not in own.logs()


def test_a_passkeys_answer_must_be_verified_fresh_and_for_this_origin(own, passkeys):
    client = ConsoleClient(own.info["console"], passkeys[0])
    good, stranger = client.message(), ConsoleClient(client.origin).message()
    stranger["answer"] |= {name: good["answer"][name] for name in ("id", "rawId")}
    for message in (client.message(verified=False), client.message(origin="http://localhost:1"), stranger):
        assert client.finish(message).status_code == 403
    assert client.finish(good | {"answer": {"id": 5}}).status_code == 403
    assert client.get("/").status == 401
    assert [client.finish(good).status_code for _ in range(2)] == [200, 403]


def test_a_masked_page_holds_no_amount_identifier_or_merchants_text(own, business, one):
    timeline = one.get("/payments").submit("Search", term=business.paid.id).follow("/payments/")
    pages = [*one.crawl().values(), timeline, one.get("/payments").submit("Search", term=HOSTILE)]
    assert {page.status for page in pages} == {200}
    read = {action for (action,) in own.sql("control", "SELECT action FROM audit_trail")}
    assert {f"read.{each.name}" for each in ROUTES if each.method == "GET"} - read == {"read.proposal"}
    for page in pages:
        assert not WHOLE_ID.search(page.source + page.url) and not AMOUNT.search(page.text), page.text
        for secret in ("Zanzibar", "Blocked Trading", "873.13", "48.71", "926.53", DEBTOR, "GB17", "127.0.0.1"):
            assert secret.lower() not in page.source.lower(), (secret, page.text)
    assert f"pi_••••{business.paid.id[-4:]}" in timeline.text


def test_elevation_unmasks_one_session_for_its_time_and_each_read_names_the_case(own, business, one, passkeys):
    assert "A case reference is" in one.get("/").submit("Elevate", case=" ").text
    assert "up to 60 minutes" in one.get("/").submit("Elevate", case="CASE-7", **{"for": "2h"}).text
    timeline = (
        one.elevated("CASE-7").get("/payments").submit("Search", term=business.paid.latest_charge).follow("/payments/")
    )
    for said in (
        business.paid.id,
        "873.13 USD",
        HOSTILE,
        "Posted: payment captured",
        "In a settlement file",
        "1,496.93 USD booked on",
        "In a payout",
    ):
        assert said in timeline.text
    assert ("operator1", business.paid.id, {"case": "CASE-7"}) in trail(own, "read.payment")
    assert "873.13" not in ConsoleClient(one.origin, passkeys[0]).enter().get(timeline.url).source
    own.sql("control", "UPDATE elevations SET expires_ms = expires_ms - 15 * 60000")
    assert "873.13" not in one.get(timeline.url).source
    assert trail(own, "read.payment")[-1] == ("operator1", business.paid.id, {"case": None})


def test_a_payment_is_found_by_whatever_is_known_of_it(own, business, one):
    def found(**fields):
        return [WHOLE_ID.search(row)[0] for row in one.get("/payments").submit("Search", **fields).rows()]

    paid, stuck, declined = business.paid.id, business.stuck.id, business.declined["id"]
    reference = own.cli_json("explain", paid)["operations"][0]["provider_ref"]
    one.elevated()
    for term in (f" {paid} ", business.customer.id, reference):
        assert found(term=term) == [paid]
    assert found(term=business.shop.merchant["id"]) == [declined, stuck, paid]
    assert (found(status="processing"), found(amount="19.57 usd")) == ([stuck], [declined])
    assert found(term="blocked trading company ltd") == found(term="Zanzibar 5531") != []
    assert found(term="nothing's called this") == found(until="2001-01-01") == []
    assert "with its currency" in one.get("/payments").submit("Search", amount="19.57").text


def test_the_overview_counts_what_happened(business, one):
    week = one.get(one.elevated().get("/").links("/?")[-1])
    assert week.rows()[0].startswith("card_a 4 2 1 1 66.7%")
    assert "Processing1" in week.text.replace(" ", "") and "48.71 USD" in week.text
    assert len(week.tree.xpath("//svg")) == 6


@contextlib.contextmanager
def enrolled(chromium, link):
    """A tab that fails the test if the policy is violated, or a dialogue opens."""
    with chromium.tab() as tab:
        noticed = []
        tab.expose_function("noticed", noticed.append)
        tab.add_init_script("addEventListener('securitypolicyviolation', (event) => noticed(event.violatedDirective))")
        tab.on("dialog", lambda dialog: noticed.append(dialog.message))
        device = tab.context.new_cdp_session(tab)
        device.send("WebAuthn.enable")
        device.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})
        tab.goto(link)
        tab.get_by_role("button", name="Create a passkey").click()
        tab.get_by_label("Case reference").wait_for()
        yield tab, noticed
        assert noticed == []


def elevate(tab):
    tab.get_by_label("Case reference").fill(HOSTILE)
    tab.get_by_role("button", name="Elevate").click()
    tab.get_by_role("button", name="Mask again").wait_for()


def test_two_operators_clear_a_break_in_chromium(own, business, files, chromium):
    with enrolled(chromium, new_link(own, files[0])) as (tab, _):
        tab.get_by_role("link", name="Breaks").click()
        tab.get_by_role("link", name="Break 1").click()
        elevate(tab)
        tab.locator("[name=to]").fill("nowhere")
        tab.locator("[name=reason]").fill(HOSTILE)
        tab.get_by_role("button", name="Propose").click()
        expect(tab.get_by_role("alert")).to_contain_text("nowhere is not an account")
        tab.locator("[name=to]").fill("equity")
        tab.get_by_role("button", name="Propose").click()
        expect(tab.get_by_text("another operator with the finance role must approve")).to_be_visible()
        address = tab.url
    with enrolled(chromium, new_link(own, files[1])) as (tab, _):
        tab.get_by_role("button", name="Sign out").click()
        tab.wait_for_url("**/sign-in")
        tab.goto(address)
        tab.get_by_role("button", name="Sign in with a passkey").click()
        expect(tab.get_by_text("to read it and approve it")).to_be_visible()
        elevate(tab)
        expect(tab.locator("pre")).to_contain_text(re.compile(r"credit +48\.71 USD +equity"))
        tab.get_by_role("button", name="Approve and carry out").click()
        expect(tab.get_by_role("status")).to_have_text("Approved, and carried out.")
    assert [tuple(row) for row in own.sql("books", "SELECT state FROM breaks")] == [("resolved",)]
    wait_for(lambda: own.sql("books", "SELECT sum(amount) FROM entries WHERE account = 'break'")[0][0] == 0)
    assert [trail(own, f"proposal.{each}")[0][0] for each in ("make", "approve")] == ["operator1", "operator2"]


def test_hostile_text_stays_text_on_every_page_in_chromium(own, business, files, one, chromium):
    timeline = one.elevated().get("/payments").submit("Search", term=business.paid.id).follow("/payments/")
    pages = {timeline.url: timeline} | {page.url: page for page in one.crawl(each_kind=2).values()}
    assert not any(page.tree.xpath("//img | //body//script | //*[@style or @onerror]") for page in pages.values())
    telling = {page.tree.findtext(".//title"): url for url, page in pages.items() if "Zanzibar" in page.text}
    assert len(telling) >= 9
    with enrolled(chromium, new_link(own, files[0])) as (tab, noticed):
        elevate(tab)
        for url in (timeline.url, *telling.values()):
            tab.goto(url)
            assert "<script>alert(2)</script>" in tab.locator("main").text_content() or "Payments" in tab.title()
        assert noticed == []
        tab.evaluate("document.body.setAttribute('style', 'color: red')")  # the policy is really in force
        wait_for(lambda: tab.evaluate("1") and noticed)
        assert noticed.pop() == "style-src-attr"


def test_money_needs_two_elevated_operators_whatever_is_posted(own, business, one, two):
    form = one.elevated().get(one.get("/proposals/new").links("/proposals/new?")[1])
    made = form.submit("Propose", kind="books.top_up", currency="USD", amount="12.50", reason="a float")
    approval = two.elevated().get(made.url).tree.xpath("//form[contains(@action, '/approve')]/@action")[0]
    masked = two.get("/").submit("Mask again")
    for client, page, refusal in ((one, made, "a different operator must approve"), (two, masked, "Elevate first")):
        assert refusal in client.post(approval, {"token": page.tree.xpath("//*[@name='token']/@value")[0]}).text
    assert "12.50" not in two.get(made.url).source
    assert "Rejected" in two.get(made.url).submit("Reject", reason="not yet").text


def test_a_held_payout_is_assigned_and_released_and_an_account_is_set(own, business, one, two):
    held = one.elevated().get("/screening").follow("/payouts/")
    assert "now with operator2" in held.submit("Assign", owner="operator2").text
    release = held.submit("Propose release", reason="another company")
    assert "Canceled" in held.submit("Cancel payout", why="asked for").text
    assert "is not held" in two.elevated().get(release.url).submit("Approve and carry out").text
    own.advance("1d")
    own.cli("sandbox", "statement", "--out", statement := business.folder / "next.xml")
    for command in (("bank", "import", statement), ("books", "close"), ("payouts", "run")):
        own.cli(*command)
    approved_by(two, one.get("/screening").follow("/payouts/").submit("Propose release", reason="another company"))
    assert "No payout is held" in one.get("/screening").text

    form = one.get(one.get("/proposals/new").links("/proposals/new?")[2])
    fields = {"merchant": business.shop.merchant["id"], "holder": "A shop", "iban": next(iter(RETURNING))}
    approved_by(two, form.submit("Propose", reason="they moved", **fields))
    assert own.cli_json("settlement-account", "show", fields["merchant"])["account"] == fields["iban"]


def test_a_line_for_another_amount_is_accepted(own, business, one, two):
    own.cli("sandbox", "settle", "--out", business.folder)
    file = business.folder / "card_a.csv"
    file.write_text(file.read_text().replace("337.19,4.04", "337.15,4.00"))
    assert own.cli_json("settlement", "import", file, "--provider", "card_a")["disputed"] == 1
    found = one.elevated().get("/settlement").follow("/settlement/").follow("/breaks/")
    assert "now operator2's" in found.submit("Assign", owner="operator2").text
    approved_by(two.elevated(), found.submit("Propose acceptance", why="their rounding"))
    business.shop.becomes(business.stuck, "succeeded")


def test_a_provider_is_drained_and_a_policy_is_changed(own, one, two):
    assert "card_a is drained" in one.get("/routing").submit("Drain", reason="slow").text
    assert own.cli_json("routing", "show")["drained"] == ["card_a"]
    editor = one.get("/routing").submit("Put back", reason="mended").follow("/routing/")
    text = editor.tree.xpath("//textarea")[0].text
    refused = editor.submit("Propose this policy", policy=text.replace("card_b", "card_z"), reason="a typo")
    assert refused.status == 400 and "card_z" in refused.tree.xpath("//textarea")[0].text
    made = editor.submit("Propose this policy", policy=text.replace("card_a: 100", "card_a: 70"), reason="a trial")
    assert "+ card_a: 70" in two.get(made.url).follow("/routing/").text
    approved_by(two, made)
    shown = own.cli_json("routing", "show")
    assert (shown["drained"], shown["policy"]["rules"][0]["providers"]) == ([], {"card_a": 70})


def test_a_delivery_is_resent(own, business, receiver, one):
    receiver.status = 200
    business.shop.v1.webhook_endpoints.update(business.endpoint.id, {"disabled": False})  # days of failing disabled it
    assert "queued to be sent again" in one.get("/webhooks").follow("/webhooks/").submit("Resend").text
    [(who, event, _)] = trail(own, "webhook.resend")
    wait_for(lambda: event in receiver.accepted() and "resent" in one.get("/webhooks").follow("/webhooks/").text)
    assert who == "operator1"


def test_an_account_is_explained(business, one):
    page = one.elevated().get("/collections").submit("Open", account=DEBTOR.lower())
    assert "Number 1 in the early queue" in page.text and "926.53 GBP pursuable, 2 months in arrears" in page.text
    assert "changed nothing" in page.text
    assert "May be chasedYes" in page.text
    assert "No such account" in one.get("/collections").submit("Open", account="NOBODY").text
    paid_up = one.get("/collections").submit("Open", account=PAID_UP)
    assert "May be chasedNo. The host says that the account has nothing to collect" in paid_up.text


def _address(stack, route):
    return route.path.replace("{id}", Sealer(stack.settings.console.secret).seal(route.path, "x"))


def test_every_action_needs_this_sessions_token_and_this_origin(own, one, two):
    ours, theirs = (client.get("/account").tree.xpath("//*[@name='token']/@value")[0] for client in (one, two))
    [(before,)] = own.sql("control", "SELECT count(*) FROM audit_trail")
    for route in (each for each in ROUTES if each.method == "POST"):
        path = _address(own, route)
        answers = (
            one.post(path, {}),
            one.post(path, {"token": theirs}),
            one.post(path, {"token": ours}, Origin="null"),
        )
        assert all(each.status == 403 and "nothing was done" in each.text for each in answers), route.path
    assert own.sql("control", "SELECT count(*) FROM audit_trail")[0][0] == before


def test_every_route_checks_the_role_and_a_removed_operator_is_out_at_once(own, business, files, two, tmp_path):
    proposed = own.cli_json("operators", "add", "newcomer", "--role", "merchants", "--as", files[0])
    code = (
        two.get("/proposals")
        .follow("/proposals/", "Operator add")
        .submit("Approve and carry out")
        .tree.findtext(".//pre")
    )
    own.cli("operators", "enrol", "--out", tmp_path / "new", input=f"{proposed['code']} {code}")
    client = ConsoleClient(two.origin).enter(new_link(own, tmp_path / "new")).elevated()
    token = {"token": client.get("/").tree.xpath("//*[@name='token']/@value")[0]}
    assert {re.sub(r"\?.*", "", path) for path in client.crawl()} == {"/", "/account", "/proposals"}
    guarded = [each for each in ROUTES if "merchants" not in each.roles]
    assert {each.path.split("/")[1] for each in ROUTES if each not in guarded} == {
        *("", "account", "elevate", "mask", "sign-out", "proposals")
    }
    for route in guarded:
        answer = client.get(_address(own, route)) if route.method == "GET" else client.post(_address(own, route), token)
        assert answer.status == 403 and "which newcomer lacks" in answer.text
    assert len(trail(own, "console.refused")) == len(guarded)
    assert client.get(two.get("/proposals").follow("/proposals?", "Decided").follow("/proposals/").url).status == 403
    own.cli("operators", "remove", "newcomer", "--as", files[0])
    assert (client.get("/").status, client.finish(client.message()).status_code) == (401, 403)


async def test_the_consoles_own_login_can_write_no_projection_and_no_entry(own, business):
    sessions = own.sql("books", "SELECT usename FROM pg_stat_activity WHERE datname = current_database()")
    connection = await asyncpg.connect(own.settings.books.console_url)
    try:
        assert (await connection.fetchval("SELECT current_user"),) in map(tuple, sessions)
        writable = await connection.fetch(
            """SELECT relname FROM pg_class WHERE relkind IN ('r', 'p', 'v') AND relname !~ '^pg_' AND (
                   has_any_column_privilege(oid, 'INSERT, UPDATE') OR has_table_privilege(oid, 'DELETE, TRUNCATE'))"""
        )
        assert {name for (name,) in writable} == {
            *("approvals", "log", "breaks", "parked", "rule_activations", "settlement_lines"),
            *("payouts", "payout_holds", "payout_releases", "settlement_accounts", "lost_runs"),
        }
        lent = "SELECT proname FROM pg_proc WHERE prosecdef AND prorettype <> 'trigger'::regtype"
        assert await connection.fetch(f"{lent} AND has_function_privilege(oid, 'EXECUTE')") == []
        assert await connection.fetchval("SELECT count(*) FROM merchant_balances")
        for sql in ("DELETE FROM merchant_balances", "SELECT swap_projections()", "CREATE TABLE mine ()"):
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await connection.execute(sql)
    finally:
        await connection.close()


def test_the_console_refuses_to_start_with_a_login_that_could_write_a_projection(own, tmp_path):
    table = msgspec.toml.decode(own.config.read_bytes())
    del table["books"]["console_url"]
    table["console"] |= {"listen": "127.0.0.1:0", "ops_listen": "127.0.0.1:0"}
    (config := tmp_path / "tillgate.toml").write_bytes(msgspec.toml.encode(table))
    done = tillgate("serve", "console", "--config", config, check=False)
    assert (done.returncode, "could write a projection" in done.stderr) == (2, True)


def test_reports_read_the_replicas_and_one_that_is_down_fails_only_its_own_panels(own, business, one):
    def restart_with(**replicas):
        table = msgspec.toml.decode(own.config.read_bytes())
        table["console"]["replicas"] = msgspec.to_builtins(Replicas(**replicas))
        own.config.write_bytes(msgspec.toml.encode(table))
        own.kill("console")
        own.wait_ready()

    def missing(url):
        return f"{url}_gone"

    timeline = one.get("/payments").submit("Search", term=business.paid.id).follow("/payments/").url
    a_break = one.get(one.get("/breaks").links("/breaks?")[-1]).links("/breaks/")[0]
    restart_with(books=missing(own.settings.books.console_url))
    overview = one.get("/")
    assert overview.text.count("because the books' store is not answering") == 2 and "Attempts" in overview.text
    assert "these parts are missing: ledger" in one.get(timeline).text and "Timeline" in one.get(timeline).text
    assert (one.get("/trial-balance").status, "is not answering" in one.get("/trial-balance").text) == (503, True)
    assert one.get(a_break).status == one.get("/routing").status == 200  # one acts on the store itself

    stores = own.settings.shards[0].url, own.settings.books.console_url, own.settings.collections.store.url
    shard, books, collections = (f"{url}?default_transaction_read_only=on" for url in stores)
    restart_with(shards=(shard, missing(own.settings.shards[1].url)), books=books, collections=collections)
    assert {one.get(path).status for path in ("/settlement", "/cash", "/payouts", "/screening", "/webhooks")} == {200}
    assert one.get("/collections").follow("/collections/").status == 200
    found = one.get("/payments")
    assert "not answering: shard 1" in found.text and found.rows()
    assert "a payment shard is not answering" in one.get("/").text and "Total" in one.get("/trial-balance").text


def test_everything_done_in_the_console_passes_the_audit(own):
    assert own.cli_json("audit")["violations"] == []
    assert "request failed" not in (own.dir / "logs/console.log").read_text()
