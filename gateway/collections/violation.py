"""What both models' checks report to `audit`."""

from msgspec import Struct


class Violation(Struct, frozen=True):
    rule: str
    subject: str
    detail: str
