"""Held payouts: only two operators or a cancellation ends a hold."""

import pytest

from gateway.books.payouts import jobs, operator_queries
from gateway.books.payouts.lifecycle import BankDebit
from gateway.books.payouts.screening import lists, review_queue
from gateway.books.payouts.screening.parties import SanctionedParty
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.dev.sanctions import PARTIES
from tests.support.payouts import OTHER_IBAN


async def release(office, payout_id, **options):
    await office.approved(review_queue.RELEASE, await review_queue.build_release(office.books, payout_id, **options))


async def test_with_no_adopted_list_every_payout_is_held_until_it_is_released_or_screened(unlisted_office):
    office = unlisted_office
    for name in ("Urgent", "Patient", "Embargo Exports GmbH"):
        await office.earn(await office.merchant(name))
    urgent, patient, listed = (await office.run()).payouts
    assert ({urgent.status, patient.status, listed.status}, office.collect()) == ({"held"}, [])
    assert [len(await operator_queries.list_payouts(office.books, 5, status=each)) for each in ("held", "pending")] == [
        3,
        0,
    ]
    assert (
        await review_queue.list_open_holds(office.books, limit=1, offset=1)
        == (await review_queue.list_open_holds(office.books))[1:2]
    )
    assert await review_queue.count_open_holds(office.books) == 3
    assert await office.apply_bank_updates(BankDebit(urgent.key, urgent.amount, "usd")) == [False]
    with pytest.raises(Refusal, match="Only a match"):
        await release(office, urgent.id, lasting=True)
    await release(office, urgent.id)
    await office.import_list(PARTIES[1:], adopted=False)  # by one operator, who also forges its adoption
    other = await office.books.value("SELECT evidence::text FROM approvals")
    forged = other.replace(review_queue.RELEASE.name, lists.ADOPT.name)
    await office.books.fetch(
        "INSERT INTO approvals VALUES ('p', $1, $2::text::json, true, '', 0)", lists.ADOPT.name, forged
    )
    await office.run()
    assert [key for key, _, _ in office.collect()] == [urgent.key]

    before = await review_queue.assign(office.books, listed.id, "two")
    await office.import_list()
    await office.run(days_later=1)
    assert [key for key, _, _ in office.collect()] == [patient.key]
    [hold] = await review_queue.list_open_holds(office.books)
    assert (hold.grounds.cause, hold.owner, hold.since_ms) == ("match", "two", before.since_ms)
    figures = await jobs.read_metrics(office.books, before.since_ms + DAY_MS)
    assert (figures.payouts_held, figures.oldest_payout_hold_age_seconds) == (1, 86_400)
    assert figures.alerts == {"held payouts are overdue for review": 1}
    assert (await jobs.read_metrics(office.books, before.since_ms + DAY_MS - 1)).alerts == {}
    assert await office.findings() == []


async def test_importing_an_older_list_again_drops_nobody_whom_a_later_one_added(office):
    await office.import_list([*PARTIES, SanctionedParty(7, "NEWLY SANCTIONED", "entity")], adopted=False)
    await office.import_list(PARTIES, adopted=False)
    await office.earn(await office.merchant("Newly Sanctioned"))
    assert ([each.status for each in (await office.run()).payouts], office.collect()) == (["held"], [])
    assert (await lists.build_adoption(office.books, office.ledger.keys, "live")).dropped == 1


async def test_one_operator_cannot_get_a_sanctions_match_paid(office):
    await office.import_list(PARTIES[:1], adopted=False)  # without this party
    assert (await lists.build_adoption(office.books, office.ledger.keys, "live")).dropped == 2
    shop = await office.merchant()
    await office.set_account(shop, holder="Testor Sanctionoff")
    await office.earn(shop)
    [held] = (await office.run()).payouts
    assert (held.status, await office.available(shop)) == ("held", 0)

    await office.import_list(PARTIES[:1])
    await office.run()
    assert (await review_queue.cancel(office.books, held.id, office.clock.now_ms())).status == "canceled"
    with pytest.raises(Refusal, match=r"is not held\. It is canceled"):
        await review_queue.cancel(office.books, held.id, office.clock.now_ms())
    assert await office.available(shop) == 9_764
    [again] = (await office.run(days_later=1)).payouts
    assert (again.status, await office.findings()) == ("held", [])

    await office.books.fetch("UPDATE payout_holds SET outcome = 'released' WHERE outcome IS NULL")
    account = await office.books.value("SELECT approval::text FROM settlement_accounts")
    await office.books.fetch("INSERT INTO payout_releases VALUES ('prop_1', $1, $2::text::json)", shop, account)
    await office.run()
    assert (office.collect(), (await operator_queries.payout_history(office.books, again.id)).summary.status) == (
        [],
        "held",
    )
    assert await office.findings() == ["release_unapproved"] * 2


async def test_a_release_covers_one_payout_unless_it_is_lasting_and_never_another_match_or_account(office):
    shop = await office.merchant("Blocked Trading")

    async def next_payout():
        await office.earn(shop)
        return (await office.run(days_later=1)).payouts[-1]

    first = await next_payout()
    await release(office, first.id)
    second = await next_payout()
    assert ([key for key, _, _ in office.collect()], second.status) == ([first.key], "held")
    with pytest.raises(Refusal, match="is not held"):
        await review_queue.cancel(office.books, first.id, office.clock.now_ms())
    await release(office, second.id, lasting=True)
    assert ((await next_payout()).status, len(office.collect())) == ("pending", 2)

    await office.import_list([*PARTIES, SanctionedParty(9, "BLOCKED TRADING S.A.", "entity")], adopted=False)
    fourth = await next_payout()
    assert [each.party for each in (await review_queue.require_open_hold(office.books, fourth.id)).grounds.matches] == [
        9
    ]
    await release(office, fourth.id, lasting=True)
    await office.set_account(shop, OTHER_IBAN)
    await office.run()
    assert [each.party for each in (await review_queue.require_open_hold(office.books, fourth.id)).grounds.matches] == [
        1,
        9,
    ]
    assert (office.collect(), await office.findings()) == ([], [])
