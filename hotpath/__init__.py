"""Compiled, pure functions for the work that every request or account update repeats."""

from hotpath.canonical import CanonicalJsonError, canonical_json, state_hash
from hotpath.cards import card_brand, count_digits, find_card_numbers, holds_card_number, mask_card_numbers, passes_luhn
from hotpath.egress import encode_request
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
    "count_digits",
    "decode_form",
    "encode_request",
    "find_card_numbers",
    "holds_card_number",
    "mask_card_numbers",
    "pack_id",
    "passes_luhn",
    "state_hash",
    "unpack_id",
]
