"""The labels and purposes of the CDE's keys. No other role has these keys."""

from collections.abc import Mapping

from gateway.keys import Purpose

CARDS = "cde-cards"
CODES = "cde-codes"
CREDENTIALS = "cde-credentials"
FINGERPRINTS = "cde-fingerprints"

KEY_LABELS: Mapping[str, Purpose] = {CARDS: "seal", CODES: "seal", CREDENTIALS: "seal", FINGERPRINTS: "mac"}
