"""Compiled, pure functions for the work that every request or account update repeats."""

from hotpath.cards import card_brand, holds_card_number, mask_card_numbers
from hotpath.form import FormError, decode_form
from hotpath.ids import pack_id, unpack_id

__all__ = [
    "FormError",
    "card_brand",
    "decode_form",
    "holds_card_number",
    "mask_card_numbers",
    "pack_id",
    "unpack_id",
]
