"""The tables of the kinds of proposal."""

from functools import partial
from typing import Any

from adapters.registry import connected_providers
from gateway.books.approvals.action import Action
from gateway.books.approvals.desk import kind_of
from gateway.books.closing.restores import nothing_lost, resuming
from gateway.books.corrections.actions import correction_actions
from gateway.books.corrections.dismissing import dismissing
from gateway.books.ledger.sources import open_whole
from gateway.books.payouts.accounts import SET_ACCOUNT
from gateway.books.payouts.review import RELEASE
from gateway.books.payouts.screening.lists import ADOPT
from gateway.books.replay.promotion import promoting
from gateway.books.settlement.accepting import ACCEPT
from gateway.core.settings import Settings
from gateway.office.restores import reopening_kind
from gateway.operators import roster
from gateway.operators.notary import Notary
from gateway.operators.proposals import Kind
from gateway.payments.routing.registry import activation_kind


def actions(settings: Settings) -> list[Action[Any]]:
    """Those whose effect is in the books."""
    return [
        *correction_actions(settings).values(),
        SET_ACCOUNT,
        RELEASE,
        ADOPT,
        nothing_lost(settings),
        resuming(settings),
        dismissing(settings),
        ACCEPT,
        promoting(partial(open_whole, settings)),
    ]


def kinds(settings: Settings) -> list[Kind]:
    notary = Notary(settings)
    return [
        *roster.kinds(notary),
        reopening_kind(settings),
        activation_kind(connected_providers(settings)),
        *(kind_of(action, notary) for action in actions(settings)),
    ]
