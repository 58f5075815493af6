"""What every check of `tillgate audit` yields."""

from msgspec import Struct


class Finding(Struct, frozen=True):
    """One broken invariant."""

    rule: str  # the invariant's name, as `audit` prints it
    subject: str  # what breaks it: usually an id
    detail: str
