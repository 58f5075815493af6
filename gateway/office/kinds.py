"""The table of the kinds of proposal."""

from adapters.registry import connected_providers
from gateway.books.approvals.desk import kind_of
from gateway.core.settings import Settings
from gateway.office.actions import actions
from gateway.office.lost_item_dismissal import dismissal_kind
from gateway.office.restores import reopening_kind
from gateway.operators import roster
from gateway.operators.notary import Notary
from gateway.operators.proposals import Kind
from gateway.payments.routing.registry import activation_kind


def kinds(settings: Settings) -> list[Kind]:
    notary = Notary(settings)
    return [
        *roster.kinds(notary),
        reopening_kind(settings),
        dismissal_kind(settings),
        activation_kind(connected_providers(settings)),
        *(kind_of(action, notary) for action in actions(settings)),
    ]
