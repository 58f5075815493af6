"""The table of the kinds of proposal."""

from adapters.registry import connected_providers
from gateway.backoffice.books_actions import books_actions
from gateway.backoffice.recovery.lost_item_dismissal import dismissal_kind
from gateway.backoffice.recovery.procedure import reopening_kind
from gateway.books.approvals.executor import proposal_kind_of
from gateway.core.settings import Settings
from gateway.operators import roster
from gateway.operators.notary import ApprovalSigner
from gateway.operators.proposals import ProposalKind
from gateway.payments.routing.registry import activation_kind


def proposal_kinds(settings: Settings) -> list[ProposalKind]:
    signer = ApprovalSigner(settings)
    return [
        *roster.proposal_kinds(signer),
        reopening_kind(settings),
        dismissal_kind(settings),
        activation_kind(connected_providers(settings)),
        *(proposal_kind_of(action, signer) for action in books_actions(settings)),
    ]
