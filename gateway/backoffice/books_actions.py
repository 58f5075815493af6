"""The registry of dual-control actions whose effect is in the books.

Approving a proposal, the scheduler's retries and the recovery of restored books all look actions up here.
"""

from functools import partial
from typing import Any

from gateway.books.approvals.action import BooksAction
from gateway.books.corrections.actions import correction_actions
from gateway.books.corrections.dismissal import dismissal_action
from gateway.books.ledger.input.logs import open_books_and_logs
from gateway.books.payouts.screening.lists import ADOPT
from gateway.books.payouts.screening.review_queue import RELEASE
from gateway.books.payouts.sending.recall import RECALL
from gateway.books.payouts.settlement_accounts import SET_ACCOUNT
from gateway.books.recovery.reopening import nothing_lost_action, resume_action
from gateway.books.replay.promotion import promotion_action
from gateway.books.settlement.reconciliation.mismatch_acceptance import ACCEPT
from gateway.core.settings import Settings
from gateway.operators.signatures import public_keys


def books_actions(settings: Settings) -> list[BooksAction[Any]]:
    return [
        *correction_actions(settings).values(),
        SET_ACCOUNT,
        RELEASE,
        RECALL,
        ADOPT,
        nothing_lost_action(settings),
        resume_action(settings),
        dismissal_action(settings),
        ACCEPT,
        promotion_action(partial(open_books_and_logs, settings), public_keys(settings)),
    ]
