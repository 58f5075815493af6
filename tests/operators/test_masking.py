"""Masking, as rules and in the commands of a live installation."""

import asyncio
import json
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gateway.core.ids import id_at
from gateway.core.money import EXPONENTS, format_money
from gateway.core.settings import Collections, Console, Settings
from gateway.merchants.credentials import digest_of
from gateway.operators.masking import Masker, mask_sentence
from gateway.storage.stores import collections_schema, control_database, control_schema, shard_databases, shard_schema
from loadtests.harness.servers import fresh_store
from loadtests.harness.stack import tillgate
from tests.support.books import payment

CHARGE = id_at("ch_", 1_700_000_000_000_000, 0)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.integers(-(10**15), 10**15), st.sampled_from(sorted(EXPONENTS)), st.sampled_from(["of {}.", "({})", "a: {}, b"])
)
def test_no_digit_of_an_amount_is_left_in_a_sentence(amount, currency, wording):
    assert mask_sentence(wording.format(format_money(amount, currency)), counts=True) == wording.format(
        f"•••• {currency.upper()}"
    )


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("It names CHARGE, which the provider called 8815a.", "It names MASKED, which the provider called ••••."),
        ("operator1 refunded 500 to ann@example.com on 2031-12-01", "operator1 refunded •••• to •••• on 2031-12-01"),
        ("'Ann Lee' isn't at https://a.example/x?y", "•••• isn't at ••••"),
    ],
)
def test_a_sentence_loses_its_ids_amounts_quotations_and_addresses(said, shown):
    assert mask_sentence(said.replace("CHARGE", CHARGE)) == shown.replace("MASKED", f"ch_••••{CHARGE[-4:]}")


def test_a_report_keeps_its_shape_and_counts_and_masks_any_field_that_it_does_not_know():
    masker = Masker()
    data = {"matched": 1200, "proved": True, "examples": [{"status": "paid", "novel": 45, "whose": "Ann Lee"}]}
    assert masker.mask_data(data) == data | {"examples": [{"status": "paid", "novel": None, "whose": "••••"}]}
    assert masker.mask_text("Matched: 1,200. Ann Lee is out by 45.") == "Matched: 1,200. •••• is out by ••••."
    assert masker.mask_data({"lines": [["break", 45]], "waiting": "It opens at 0.45 USD"}) == {
        "lines": [["••••", None]],
        "waiting": "It opens at •••• USD",
    }


def test_the_padding_of_a_column_does_not_tell_how_long_an_amount_is():
    assert len({mask_sentence(f"total  {format_money(amount, 'usd'):>18}") for amount in (5, 5_000_000)}) == 1


@pytest.mark.parametrize("url", ["http://127.0.0.1:1", "https://10.0.0.1", "http://a.example", "https://a.example/x"])
def test_a_console_address_at_which_no_passkey_would_work_is_refused(url):
    with pytest.raises(msgspec.ValidationError, match="public_url"):
        msgspec.convert({"secret": "s" * 32, "public_url": url}, Console)


def test_a_live_command_is_masked_until_it_has_a_case_and_each_run_is_in_the_trail(postgres, tmp_path):
    free = {"description": "tea for Ann", "metadata": {"buyer": "Ann Lee"}}
    records = [replace(each, intent=replace(each.intent, **free)) for each in payment(87_313)]
    intent_id = records[0].intent.id

    async def install():
        live = Settings("live")
        stores = [await fresh_store(postgres, each) for each in (control_schema(live), shard_schema(live, 0))]
        made = Settings("live", stores[0], (stores[1],))
        async with control_database(made) as control, shard_databases(made)[0] as shard:
            for place, (name, role) in enumerate({"ann": "support", "bob": "merchants"}.items(), 1):
                await control.fetch("INSERT INTO operators VALUES ($1, $2, $3)", name, [role], place)
                await control.fetch("INSERT INTO operator_credentials VALUES ($1, $2)", digest_of(name), name)
            for each in records:
                await shard.fetch(
                    "INSERT INTO log (object_id, seq, record) VALUES ($1, $2, $3)", intent_id, each.intent.seq, each
                )
        (tmp_path / "live.toml").write_bytes(msgspec.toml.encode(made))
        return made

    async def reads(made):
        async with control_database(made) as control:
            sql = "SELECT operator, subject, detail->>'case' FROM audit_trail WHERE action = $1 ORDER BY position"
            return [tuple(row) for row in await control.fetch(sql, "read.explain")]

    def run(who, *words):
        return tillgate(*words, "--config", tmp_path / "live.toml", env={"TILLGATE_OPERATOR": who}, check=False)

    def amount(who, *words):
        return json.loads(run(who, "explain", intent_id, "--json", *words).stdout)["payment"]["amount"]

    made = asyncio.run(install())
    masked = run("ann", "explain", intent_id).stdout
    assert "succeeded" in masked and not re.search(rf"873|Ann|buyer|{intent_id}|{records[0].intent.attempt}", masked)
    assert (amount(""), amount("ann", "--case", "CASE-1")) == (None, 87_313)
    assert "takes the support or finance role" in run("bob", "explain", intent_id, "--case", "CASE-2").stderr
    assert "cannot be masked" in run("ann", "books", "export").stderr
    run("ann", "operators", "elevate", "CASE-3")
    assert amount("ann") == 87_313
    run("ann", "operators", "mask")
    assert amount("ann") is None
    cases = [("ann", None), (None, None), ("ann", "CASE-1"), ("ann", "CASE-3"), ("ann", None)]
    assert asyncio.run(reads(made)) == [(who, intent_id, case) for who, case in cases]
    merchant = json.loads(run("bob", "merchants", "create", "corner", "--json").stdout)["id"]
    listed = "".join(run("bob", "merchants", "list", *form).stdout for form in ((), ("--json",)))
    assert "2.00%" in listed and '"fee_bps":200' in listed and not re.search(f"corner|{merchant}", listed)
    assert "corner" not in run("bob", "operators", "trail").stdout


def test_a_live_command_that_changes_something_needs_its_role_and_is_in_the_trail(postgres, tmp_path):
    async def install():
        live = Settings("live")
        store, debts = [await fresh_store(postgres, each(live)) for each in (control_schema, collections_schema)]
        made = Settings("live", store, collections=Collections(store=debts, key="k" * 32))
        async with control_database(made) as control:
            for place, (name, role) in enumerate({"ann": "finance", "bob": "admin"}.items(), 1):
                await control.fetch("INSERT INTO operators VALUES ($1, $2, $3)", name, [role], place)
                await control.fetch("INSERT INTO operator_credentials VALUES ($1, $2)", digest_of(name), name)
            propose = "INSERT INTO proposals VALUES ($1, 'adjustment', 'finance', '{}', 'why', 'ann', 9e12)"
            await control.fetch(propose, proposal)
        (tmp_path / "live.toml").write_bytes(msgspec.toml.encode(made))
        return made

    async def entries(made):
        async with control_database(made) as control:
            sql = "SELECT operator, action FROM audit_trail WHERE action !~ '^read.payouts' ORDER BY position"
            return [tuple(row) for row in await control.fetch(sql)]

    def run(who, *words):
        return tillgate(*words, "--config", tmp_path / "live.toml", env={"TILLGATE_OPERATOR": who}, check=False)

    proposal = id_at("prop_", 1, 0)
    made, publish = asyncio.run(install()), ("collections", "rules", "publish", "1.1", "--late", 4)
    assert "needs an operator's credential" in run("", "payouts", "run").stderr
    assert "which bob lacks" in run("bob", "payouts", "run").stderr
    assert "[books]" in run("ann", "payouts", "run").stderr  # so it was let in
    assert "which ann lacks" in run("ann", *publish).stderr
    assert "never activated" in run("bob", *publish).stdout
    assert "cannot be masked" in run("ann", "books", "rules", "propose", tmp_path / "missing").stderr
    assert asyncio.run(entries(made)) == [
        ("ann", "payouts.run"),
        ("bob", "collections.publish"),
        ("ann", "read.books.rules.propose"),
    ]
    assert "cannot be masked" in run("ann", "proposals", "approve", proposal).stderr
    assert "cannot be masked" not in run("ann", "proposals", "approve", proposal, "--case", "CASE-1").stderr
