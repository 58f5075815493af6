"""Compiled, pure functions for the work that every request or account update repeats."""

from hotpath.canonical import CanonicalJsonError, canonical_json, state_hash
from hotpath.cards import card_brand, holds_card_number, mask_card_numbers
from hotpath.form import FormError, decode_form
from hotpath.http_reader import ParsedRequest, RequestReader
from hotpath.ids import pack_id, unpack_id
from hotpath.priority import PriorityKey

__all__ = [
    "CanonicalJsonError",
    "FormError",
    "ParsedRequest",
    "PriorityKey",
    "RequestReader",
    "canonical_json",
    "card_brand",
    "decode_form",
    "holds_card_number",
    "mask_card_numbers",
    "pack_id",
    "state_hash",
    "unpack_id",
]
