"""Screens every unsent payout, holds those that fail, and sends the rest to the bank together with approved sweeps.

The amount comes from the ledger and the account from a signed approval, so a forged row can neither make a payment nor
redirect one.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby

from msgspec import Struct

from gateway.books.corrections.history import sweeps_to_send
from gateway.books.ledger import event_ids
from gateway.books.payouts import lifecycle, store
from gateway.books.payouts.bank_account import platform_account
from gateway.books.payouts.lifecycle import derive_key
from gateway.books.payouts.screening import lists, review_queue
from gateway.books.payouts.screening.holds import HoldGrounds, grounds_to_hold, unreleased_matches
from gateway.books.payouts.screening.names import NameScreener
from gateway.books.payouts.sending import outbox
from gateway.books.payouts.sending.outbox import Outbox
from gateway.books.payouts.sending.pain001 import Transfer
from gateway.books.payouts.sending.staging import open_staging
from gateway.books.payouts.settlement_accounts import Payee, PayeeResolver, payees_are_current
from gateway.books.recovery import holding_breaks, restore_hold
from gateway.books.recovery.receipt_store import ReceiptStore
from gateway.books.recovery.receipts import build_file_receipt
from gateway.core.clock import Clock
from gateway.core.errors import Refusal
from gateway.core.logs import log
from gateway.core.settings import Bank, Settings, required
from gateway.events.books_records import Payout
from gateway.merchants.merchant import Merchant
from gateway.operators.signatures import PublicKeys, public_keys
from gateway.storage.connection import Connection
from gateway.storage.database import Database

MAX_PASSES = 5  # a pass is repeated if an operator changes something meanwhile. What is left waits for the next run

_UNSENT = f"""
SELECT body, id, key, debit.merchant, debit.amount, debit.currency FROM payouts
LEFT JOIN LATERAL (SELECT * FROM transactions WHERE event_id = id || '{event_ids.PAYOUT_INSTRUCTED}' OFFSET 0)
     AS debit ON true
WHERE status = 'pending' AND (SELECT true FROM instructions WHERE instructions.key = payouts.key) IS NULL
  AND (SELECT true FROM log WHERE object_id = id AND record ->> 'change' NOT IN ('created', 'updated') LIMIT 1) IS NULL
ORDER BY id
"""
_STILL_PENDING = "SELECT count(*) FROM payouts WHERE id = ANY($1::text[]) AND status || '' = 'pending'"
# A sweep is not sent if it has an instruction, if a statement shows that it was made by hand, or if a break stops it.
_SWEEPS_NOT_TO_SEND = """
SELECT key FROM instructions WHERE key = ANY($2::text[])
UNION SELECT about FROM bank_lines WHERE about = ANY($1::text[]) AND meaning = 'correction'
UNION SELECT about FROM breaks WHERE about = ANY($2::text[]) AND about <> '' AND amount = 0
"""


class SendResult(Struct, frozen=True):
    subjects: list[str] = []  # payouts and sweeps
    files: list[str] = []


class PayoutSender:
    def __init__(
        self, control: Database, books: Database, settings: Settings, payees: PayeeResolver, clock: Clock
    ) -> None:
        self._control = control
        self._books = books
        self._bank = required(settings.bank, "bank")
        self._keys = public_keys(settings)
        self._settings = settings
        self._payees = payees
        self._clock = clock

    async def send(self, merchants: Mapping[str, Merchant]) -> SendResult:
        sent = SendResult()
        if await outbox.has_unfinished(self._books):
            async with self._open_outbox():
                pass
        for _ in range(MAX_PASSES):
            if await self._send_once(merchants, sent):
                break
            await self._require_open()
        return sent

    @contextlib.asynccontextmanager
    async def _open_outbox(self) -> AsyncIterator[Outbox]:
        """First checks that the books lack no file that was sent, and finishes any interrupted delivery."""
        async with open_staging(self._bank) as staging:
            receipts = ReceiptStore(self._settings, self._control, self._books, staging)
            await restore_hold.close_if_records_missing(self._books, receipts, self._clock.now_ms())
            await self._require_open()
            bank_outbox = Outbox(self._books, self._bank, staging, partial(self._save_receipt, receipts))
            await bank_outbox.finish_interrupted()
            yield bank_outbox

    async def _save_receipt(self, receipts: ReceiptStore, file_id: str) -> bool:
        """Records the file outside the books, so that a restore to before this point will be detected."""
        if receipt := await build_file_receipt(self._books, file_id):
            await receipts.save(receipt)
        await restore_hold.require_sources_open(self._settings)
        await self._require_open()
        return receipt is not None

    async def _require_open(self) -> None:
        if await restore_hold.payouts_are_held(self._books, self._settings, self._clock.now_ms()):
            raise Refusal(None, "The books were restored or promoted during this run, so it has sent no more.")

    async def _send_once(self, merchants: Mapping[str, Merchant], sent: SendResult) -> bool:
        """False if a file was abandoned, because a payout, an account or a list changed before it was committed."""
        list_number = await lists.latest_list_number(self._books)
        cleared = await self._screen(await self._unsent_payouts(), merchants)
        transfers = [
            Transfer(each.key, each.id, each.amount, each.currency, to.account, f"{self._bank.name} payout {each.key}")
            for each, to in cleared.values()
        ]
        transfers += await _unsent_sweeps(self._books, self._bank, self._keys)
        if not transfers:
            return True
        is_done = True
        async with self._open_outbox() as bank_outbox:
            for batch in self._batches(transfers):
                now_ms, paying = self._clock.now_ms(), [cleared[t.subject] for t in batch if t.subject in cleared]
                if file_id := await bank_outbox.send(
                    batch, now_ms, partial(self._revalidate, paying, list_number, now_ms)
                ):
                    sent.files.append(outbox.file_name(file_id))
                    sent.subjects.extend(each.subject for each in batch)
                else:
                    is_done = False
        return is_done

    async def _unsent_payouts(self) -> list[Payout]:
        unsent = []
        for body, *in_the_ledger in await self._books.fetch(_UNSENT):
            payout = store.decode_payout(body)
            if in_the_ledger == [payout.id, payout.key, payout.merchant, payout.amount, payout.currency]:
                unsent.append(payout)
            else:
                log.error("payout not sent, because the ledger did not debit it", id=in_the_ledger[0])
        return unsent

    async def _screen(self, unsent: list[Payout], merchants: Mapping[str, Merchant]) -> dict[str, tuple[Payout, Payee]]:
        """Returns the payouts that may be sent, by id and with their payees. The rest go to the review queue."""
        if not unsent:
            return {}
        merchant_ids = sorted({each.merchant for each in unsent} & merchants.keys())
        payees = await self._payees.resolve([merchants[each] for each in merchant_ids])
        listed = await lists.active_lists(self._books, self._keys, self._settings.mode)
        releases = await review_queue.verified_releases(self._books, self._keys, merchant_ids)
        past = await review_queue.past_matches(self._books)
        held = {each.payout.id: each.grounds.matches for each in await review_queue.list_open_holds(self._books)}

        def screen_all() -> dict[str, HoldGrounds | None]:
            matches_of, verdicts = cache(NameScreener(listed.parties).matches), {}
            for payout in unsent:
                payee, merchant = payees.get(payout.merchant), payout.merchant
                released = releases.get(merchant, ())
                matches = [*unreleased_matches(past.get(merchant, ()), released), *held.get(payout.id, ())]
                if payee is not None:
                    matches += matches_of(payee.merchant_name) + matches_of(payee.account.holder)
                destination = payee.id if payee else None
                verdicts[payout.id] = grounds_to_hold(payout, destination, listed.is_adopted, matches, released)
            return verdicts

        verdicts = await asyncio.to_thread(screen_all)  # the scheduler's other jobs go on meanwhile
        await review_queue.update_holds(self._books, verdicts, self._clock.now_ms())
        return {each.id: (each, payee) for each in unsent if not verdicts[each.id] and (payee := payees[each.merchant])}

    def _batches(self, transfers: list[Transfer]) -> Iterator[list[Transfer]]:
        for currency, group in groupby(sorted(transfers, key=lambda each: each.currency), lambda each: each.currency):
            if currency not in self._bank.client_accounts:
                log.error("nothing sent in a currency that has no client account in [bank]", currency=currency)
                continue
            in_currency = list(group)
            for start in range(0, len(in_currency), outbox.MAX_TRANSFERS):
                yield in_currency[start : start + outbox.MAX_TRANSFERS]

    async def _revalidate(
        self, paying: Sequence[tuple[Payout, Payee]], list_number: int, now_ms: int, connection: Connection
    ) -> bool:
        """Runs in the transaction that commits a file, and returns False if the file is out of date.

        Since screening, a payout may have been canceled, an account changed or a list imported. A standby may also have
        been promoted that lacks this run's earlier files, and so shows their payouts as unsent.
        """
        if (
            await restore_hold.payouts_are_held(connection, self._settings, now_ms)
            or await connection.fetchval(_STILL_PENDING, [payout.id for payout, _ in paying]) != len(paying)
            or not await payees_are_current(connection, {payout.merchant: payee for payout, payee in paying})
            or await lists.latest_list_number(connection) != list_number
        ):
            return False
        transitions = [lifecycle.send(payout, payee.id, now_ms) for payout, payee in paying]
        await store.save_transitions(connection, [each for each in transitions if each.records])
        return True


async def _unsent_sweeps(books: Database, bank: Bank, keys: PublicKeys) -> list[Transfer]:
    if holding_breaks.SWEEPS in await holding_breaks.held_payees(books):
        return []
    sweeps = await sweeps_to_send(books, keys)
    ids = [each.id for each in sweeps]
    done = {name for (name,) in await books.fetch(_SWEEPS_NOT_TO_SEND, ids, [*map(derive_key, ids)])}
    sweeps = [each for each in sweeps if done.isdisjoint((each.id, derive_key(each.id)))]
    if bank.operating_account is None:
        if sweeps:
            log.error("sweeps not sent, because [bank] has no operating_account", count=len(sweeps))
        return []
    to = platform_account(bank.name, bank.operating_account, bank.bic)
    return [Transfer(derive_key(each.id), each.id, -each.amount, each.currency, to, "Fees and tax") for each in sweeps]
