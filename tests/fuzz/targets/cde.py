"""What the CDE masks, and a card as a buyer types it."""

import json
import re
import unicodedata

from adapters.vocabulary import Action, Outcome, Result
from cde_proxy.masking import mask_body, mask_result
from cde_proxy.validation import TypedCard, read_card
from gateway.core.errors import Refusal
from hotpath import mask_card_numbers
from tests.fuzz.target import VISA, Target, text_of

SENT = "9792020000000001"  # of no scheme that we know
JUNE_2030_MS = 1_907_000_000_000


def scalars(body):
    """The document's names, strings and whole parts of numbers, in order and each with its name."""

    def walk(name, value):
        if isinstance(value, tuple):
            for key, part in value:
                yield None, key
                yield from walk(key, part)
        elif isinstance(value, list):
            for part in value:
                yield from walk(None, part)
        else:
            yield name, str(value)

    hooks = {"object_pairs_hook": tuple, "parse_int": str, "parse_float": lambda text: text.partition(".")[0]}
    return list(walk(None, json.loads(body.decode(), **hooks)))


def check_body(data, masked):
    try:
        before = scalars(data)
    except (ValueError, RecursionError):
        assert len(masked) == len(data)
        return
    for (name, old), (_, new) in zip(before, scalars(masked), strict=True):
        encoded = old.encode(errors="surrogatepass")
        if name == "client_secret" and new == "***":
            continue
        assert new.encode(errors="surrogatepass") == mask_card_numbers(encoded) or (name, new) == ("psp", old)
        assert "_secret_" not in new or name != "client_secret"


def masked_result(data):
    code, reference, url = (*text_of(data).split("\n", 2), "", "")[:3]
    return mask_result(Result(Outcome.PENDING, None, code, reference, action=Action("redirect", url)), SENT)


def check_result(_data, result):
    for text in (result.raw_code, result.provider_ref or "", result.action.url if result.action else ""):
        assert text.isprintable()
        assert SENT not in text
        assert SENT not in re.sub("%20|[+._-]", "", text)


def typed_card(data):
    return read_card(TypedCard(*(*text_of(data).split("&", 3), None, None)[:4]), JUNE_2030_MS)


def check_card(data, card):
    typed = unicodedata.normalize("NFKC", text_of(data).partition("&")[0])
    assert card.number == "".join(filter(str.isalnum, typed))
    assert re.fullmatch("[0-9]{12,19}", card.number)
    digits = [int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(card.number))]
    assert sum(digit // 10 + digit % 10 for digit in digits) % 10 == 0
    assert 1 <= card.exp_month <= 12
    assert (2030, 6) <= (card.exp_year, card.exp_month) <= (2080, 12)
    assert card.cvc is None or re.fullmatch("[0-9]{3,4}", card.cvc)


TARGETS = {
    "mask-body": Target(
        read=lambda data: mask_body(data, frozenset({"psp"})),
        samples=[
            f'{{"psp": "{VISA}", "a": [{VISA}, 0.{VISA}, "\\u0034{VISA[1:]}\\n"], "{VISA}": null, "n": 1}}'.encode(),
            b'{"id": "pi_1", "client_secret": "pi_1_secret_2", "note": "3782 822463 10005", "amount": 1099}',
            f"number={VISA}&a=1".encode(),
        ],
        sources="cde_proxy/masking.py",
        check=check_body,
    ),
    "mask-result": Target(
        read=masked_result,
        samples=[f"no {SENT}\n9792-0200-0000-0001\nhttps://a.example/?n=9792%200200%200000%200001&m={VISA}".encode()],
        sources="cde_proxy/masking.py",
        check=check_result,
    ),
    "typed-card": Target(
        read=typed_card,
        samples=[b"4242 4242 4242 4242&06&30&123", "\uff13782-822463-10005&12&2080& 1234".encode()],
        sources="cde_proxy/validation.py",
        refusals=(Refusal,),
        check=check_card,
    ),
}
