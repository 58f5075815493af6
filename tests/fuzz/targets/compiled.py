"""hotpath, each function against a model in plain Python. What the models cover also steers the search."""

import hashlib
import json
import re
import string
import struct
from urllib.parse import parse_qsl

import rfc8785
from stdnum import luhn

import hotpath
from tests.fuzz.target import VISA, Target, text_of
from tests.support.cards import ISSUED

INLINE_BYTES = 2_048  # as in canonical.pyx

_NAME = re.compile(r"([^][]+)((?:\[[^][]+\])*)(\[\])?")
_BASE_62 = string.digits + string.ascii_uppercase + string.ascii_lowercase
_LAYOUTS = ((4, 4, 4, 4, 3), (4, 4, 4, 4), (4, 4, 4, 3), (4, 4, 4, 2), (4, 6, 5), (4, 6, 4))
_HEX = "[0-9a-fA-F]"
_ESCAPE = rf"%{_HEX}{{2}}|\\x{_HEX}{{2}}|\\u{_HEX}{{4}}|\\[a-zA-Z]"
_AFTER_ESCAPE = re.compile(rf"({_ESCAPE})\Z")
_UUID = re.compile("-".join(f"{_HEX}{{{size}}}" for size in (8, 4, 4, 4, 12)))
_MAY_BE_IBAN = re.compile(r"[a-zA-Z]{2}[0-9]. ", re.DOTALL)


def form_model(data):
    form, pairs = {}, parse_qsl(data.decode("latin-1"), True, encoding="latin-1")
    for pair in pairs:
        name, value = (part.encode("latin-1").decode() for part in pair)
        parts = _NAME.fullmatch(name)
        if not parts or "\0" in name + value or name.count("[") >= 6 or len(pairs) > 1_000:
            raise ValueError
        *path, last = parts[1], *re.findall(r"\[([^]]+)\]", parts[2])
        node = form
        for key in path:
            if not isinstance(node := node.setdefault(key, {}), dict):
                raise ValueError
        held = node.setdefault(last, [] if parts[3] else value)
        if parts[3] and isinstance(held, list):
            held.append(value)
        elif parts[3] or held != value:
            raise ValueError
    return form


def document(data):
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("too deep") from None


def doubles(data):
    return [number for (number,) in struct.iter_unpack(">d", data[: len(data) // 8 * 8])]


def canonical(value):
    return hotpath.canonical_json(value), hotpath.state_hash(value)


def canonical_model(value):
    level = [value]
    for _ in range(256):
        containers = [each for each in level if isinstance(each, list | dict)]
        if not (level := [part for each in containers for part in (each.values() if type(each) is dict else each)]):
            break
    if any(isinstance(each, list | dict) for each in level):
        raise ValueError
    encoded = rfc8785.dumps(value)
    return encoded, hashlib.sha256(encoded).digest()


def check_at_buffers_end(value, encoded):
    """Moves the value along, so that each of its last bytes in turn is the one that makes the output grow."""
    for before in range(min(len(encoded), 64) if encoded.count(b"[") + encoded.count(b"{") < 256 else 0):
        padding = "x" * max(INLINE_BYTES - len(b'["",') - len(encoded) + before + 1, 0)
        assert hotpath.canonical_json([padding, value]) == b'["%b",%b]' % (padding.encode(), encoded)


def id_parts(data):
    if not (match := re.search(r"_([0-9A-Za-z]{9})([0-9A-Za-z]{2})([0-9A-Za-z]{11})\Z", text_of(data))):
        return None
    parts = [sum(_BASE_62.index(c) * 62**place for place, c in enumerate(reversed(part))) for part in match.groups()]
    return parts if parts[2] < 2**64 else None


def check_id(data, unpacked):
    parts, text = id_parts(data), text_of(data)
    assert unpacked == (parts and tuple(parts[:2]))
    assert parts is None or hotpath.pack_id(text[:-22], *parts) == text


def accounts(data):
    rows = (line.split(",", 2) for line in text_of(data).split("\n"))
    return [(int(minor), int(months), account) for minor, months, account in rows]


def queue(data):
    keys = sorted({hotpath.PriorityKey(*row) for row in accounts(data)})
    return [(key.pursuable_minor, key.months_in_arrears, key.account_id) for key in keys]


def queue_model(data):
    rows = set(accounts(data))
    if not all(-(2**63) <= number < 2**63 for row in rows for number in row[:2]):
        raise ValueError
    return sorted(rows, key=lambda row: (-row[0], -row[1], row[2].encode()))


def _mark(pieces):
    for piece in pieces:
        if re.fullmatch(r"[\0- +]|\\[a-zA-Z]|[%\\].*20", piece) is None:
            return piece[0] if piece.isascii() else "?"
    return " "


def _group_after(text, at, size, character):
    """The mark of the separator that starts here, and where the group after it starts."""
    for unit in (character, f"{_ESCAPE}|{character}"):
        if match := re.compile(f"((?>{unit}){{1,3}}+)[0-9]{{{size}}}(?![0-9])").match(text, at):
            return _mark(re.findall(unit, match[1])), match.end(1)
    return None


def _is_card(text, places):
    return ISSUED.fullmatch(number := "".join(text[place] for place in places)) and luhn.is_valid(number)


def _grouped_at(text, at, character):
    for layout in _LAYOUTS:
        places, marks = list(range(at, at + 4)), []
        for size in layout[1:]:
            if (found := _group_after(text, places[-1] + 1, size, character)) is None:
                break
            marks.append(found[0])
            places += range(found[1], found[1] + size)
        else:
            is_two_pairs = len(marks) > 2 and marks[0] == marks[2] not in (" ", marks[1])
            if not is_two_pairs and _is_card(text, places):
                return [] if any(at >= back and _UUID.match(text, at - back) for back in (4, 9)) else places
    return []


def cards_in(text, character):
    """The places of each card number's digits, and whether they are in groups."""
    for at in (match.start() for match in re.finditer("(?=[0-9]{4})", text)):
        if not re.match("[0-9]", text[max(at - 1, 0) : at]) or _AFTER_ESCAPE.search(text[max(at - 6, 0) : at]):
            places = range(*re.compile("[0-9]+").match(text, at).span())
            if _is_card(text, places):
                yield places, False
            elif places := _grouped_at(text, at, character):
                yield places, True


def mask_model(data):
    masked = bytearray(data)
    for places, _ in cards_in(data.decode("latin-1"), r"[\x80-\xff][\x80-\xbf]{0,3}|[^0-9a-zA-Z]"):
        for place in places[:-4]:
            masked[place] = ord("*")
    return bytes(masked)


def check_alarm(data, result):
    text, (alarm, nested, brand) = text_of(data), result
    certain = possible = False
    for places, grouped in cards_in(text, "[^0-9a-zA-Z]"):
        before, after = text[: places[0]], text[places[-1] + 1 :]
        if not grouped:
            hex_beside = len(re.match(f"{_HEX}*", before[::-1])[0] + re.match(f"{_HEX}*", after)[0])
            is_phone = before.endswith("+") and len(places) <= 15
            if is_phone or re.fullmatch(r"[0-9]\.", before[-2:]) or hex_beside + len(places) >= 24:
                continue
        possible = True
        certain |= not (_MAY_BE_IBAN.search(before) if grouped else re.search("[A-Z]{2}", before[-34:]))
    assert alarm == nested == bool(hotpath.find_card_numbers(text))
    assert certain <= alarm <= possible
    assert (brand == "visa") == bool(re.match("4[0-9]{3}", text))


def alarm(data):
    text = text_of(data)
    return hotpath.holds_card_number(text), hotpath.holds_card_number([{text: 1}]), hotpath.card_brand(text)


_CARDS = [
    text.encode()
    for text in (
        VISA,
        "card: 4242 4242 4242 4242 123, or 3782-822463-10005.",
        "a=%224242%204242+4242%204242&b=\\u00226205500000000000004\\n3622 720627 1667",
        f"€ +36227206271667 0.{VISA} x{VISA}",
        "to DE95 4242 4242 4242 4242 00 today",
        "6205 5000 0000 0000 004",
        "CC4242.4242 \u2013 4242%2D4242x abcd4242-4242-4242-4242-abcdefabcdef 5555-5555 5555-4444",
    )
]
_DOCUMENTS = [
    rb'{"b": [1, -2.5e-7, 1e21, 333333333.33333329, null, true], "a": {"\u20ac\n": "\"\\\u001f", "\ud83d\ude00": {}}}',
    json.dumps({f"k{number}\uffff": number for number in range(17)}).encode(),
    json.dumps(["x" * 2_030, "\n\x01é", 9007199254740991]).encode(),
    b"[" * 255 + b'{"a": 0}' + b"]" * 255,
]


def digits_model(data):
    text = text_of(data)
    return len(re.findall("[0-9]", text)), bool(re.fullmatch("[0-9]{1,19}", text)) and luhn.is_valid(text)


def outgoing(data):
    path, name, value = (*text_of(data).split("|", 2), "", "")[:3]
    return hotpath.encode_request("GET", "a.example", "", path, {name: value}, b"")


def check_outgoing(_data, request):
    assert re.fullmatch(rb"GET /[!-~]* HTTP/1\.1\r\nHost: a\.example\r\n[\w-]+: [ -~]*\r\n\r\n", request)


TARGETS = {
    "hotpath-digits": Target(
        read=lambda data: (hotpath.count_digits(text_of(data)), hotpath.passes_luhn(text_of(data))),
        samples=[VISA.encode(), b"6205500000000000004", "pay_12\u0663".encode()],
        sources="hotpath/cards.pyx",
        model=digits_model,
    ),
    "hotpath-egress": Target(
        read=outgoing,
        samples=[b"/v1/pay?a=1|Authorization|Bearer key"],
        sources="hotpath/egress.pyx",
        refusals=(ValueError,),
        check=check_outgoing,
    ),
    "hotpath-form": Target(
        read=hotpath.decode_form,
        samples=[b"amount=1099&metadata[a]=b+c&expand[]=x&expand%5B%5D=%C3%A9&a[b][c][d][e][0]=50%", b"a=1&&a=%31&b"],
        sources="hotpath/form.pyx",
        refusals=(hotpath.FormError,),
        model=form_model,
    ),
    "hotpath-mask": Target(
        read=hotpath.mask_card_numbers, samples=_CARDS, sources="hotpath/cards.pyx", model=mask_model
    ),
    "hotpath-alarm": Target(read=alarm, samples=_CARDS, sources="hotpath/cards.pyx", check=check_alarm),
    "hotpath-canonical": Target(
        read=lambda data: canonical(document(data)),
        samples=_DOCUMENTS,
        sources="hotpath/canonical.pyx",
        refusals=(ValueError,),
        model=lambda data: canonical_model(document(data)),
        check=lambda data, result: check_at_buffers_end(document(data), result[0]),
    ),
    "hotpath-doubles": Target(
        read=lambda data: canonical(doubles(data)),
        samples=[struct.pack(">6d", 5e-324, -1.7976931348623157e308, 1e21, 1e-6, 123456.789, -0.0)],
        sources="hotpath/canonical.pyx",
        refusals=(hotpath.CanonicalJsonError,),
        model=lambda data: canonical_model(doubles(data)),
        check=lambda data, result: check_at_buffers_end(doubles(data), result[0]),
    ),
    "hotpath-ids": Target(
        read=lambda data: hotpath.unpack_id(text_of(data)),
        samples=[b"pi_8FQlTzuNs00LygHa16AHYF", b"sk_test_zzzzzzzzzzz00000000000"],
        sources="hotpath/ids.pyx",
        check=check_id,
    ),
    "hotpath-priority": Target(
        read=queue,
        samples=["45000,2,A1\n45000,2,A\uffff\n45000,2,A\U00010000\n45000,3,\n-1,0,é\n45000,2,A1".encode()],
        sources="hotpath/priority.pyx",
        refusals=(ValueError,),
        model=queue_model,
    ),
}
