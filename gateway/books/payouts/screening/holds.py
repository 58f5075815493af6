"""When a payout is held. The sender decides this afresh each time, so no row of the review queue can let one go."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from gateway.books.payouts.screening.parties import SanctionsMatch
from gateway.events.books_records import Payout

HoldCause = Literal["match", "no_list", "account"]


class HoldGrounds(Struct, frozen=True):
    cause: HoldCause
    destination: str
    matches: tuple[SanctionsMatch, ...] = ()


class HoldRelease(Struct, frozen=True, forbid_unknown_fields=True):
    """What two operators agree to."""

    payout: str
    merchant: str
    amount: int
    currency: str
    grounds: HoldGrounds
    lasting: bool  # these matches are false, and need not hold later payouts to this account


def grounds_to_hold(
    payout: Payout,
    destination: str | None,
    has_list: bool,
    matches: Iterable[SanctionsMatch],
    releases: Sequence[HoldRelease],
) -> HoldGrounds | None:
    """`destination` is None if no account can be trusted. `releases` must have been verified."""
    if destination is None:
        return HoldGrounds("account", "")
    applying = [
        each.grounds
        for each in releases
        if (each.merchant, each.grounds.destination) == (payout.merchant, destination)
        and (
            (each.payout, each.amount, each.currency) == (payout.id, payout.amount, payout.currency)
            or (each.lasting and each.grounds.cause == "match")
        )
    ]
    cleared = {(match.screened, match.party) for each in applying for match in each.matches}
    left = {key: match for match in matches if (key := (match.screened, match.party)) not in cleared}
    if left:
        return HoldGrounds("match", destination, tuple(left[key] for key in sorted(left)))
    if not has_list and not any(each.cause == "no_list" for each in applying):
        return HoldGrounds("no_list", destination)
    return None


def unreleased_matches(past: Iterable[SanctionsMatch], releases: Sequence[HoldRelease]) -> list[SanctionsMatch]:
    """A merchant's match outlives the list that made it, since one operator can import a list but cannot release."""
    reviewed = {(match.screened, match.party) for each in releases for match in each.grounds.matches}
    return [each for each in past if (each.screened, each.party) not in reviewed]


def describe_grounds(grounds: HoldGrounds) -> str:
    if grounds.cause == "no_list":
        return "no sanctions list had been adopted"
    if grounds.cause == "account":
        return "the approval of its settlement account cannot be verified"
    return "; ".join(
        f"{each.screened!r} resembles {each.listed!r} (party {each.party}, {' '.join(each.programs)}, {each.score}%)"
        for each in grounds.matches
    )
