"""Changes a good sample by bytes, and by its own parts: a word, a cell, a JSON member, an XML element, a line."""

import re

MAX_INPUT_BYTES = 8_192  # past every inline buffer, and past the digits that Python will convert

_PARTS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb".",
        rb"\b\w+",
        rb"-?\b[0-9][0-9.,]*",
        rb"(?<=[,;=>:])[^,;&<>:\n]*",
        rb'(?<=: )(?:"[^"]*"|[-\w.]+|\{[^{}]*\}|\[[^][]*\])',
        rb'"\w+": [^,{}]*, ',
        rb"<(\w+)\b[^<>]*>.{0,600}?</\1>",
        rb"(?<![^\n&])[^\n&]*[\n&]",
    )
]
_NUMBERS = [
    *(b"%d" % (sign * (2**bits + step)) for bits in (0, 31, 53, 63, 64) for step in (-1, 0) for sign in (1, -1)),
    *b"00 13 32 60 99 0000 9999 000000 991399 1e400 1E+15 1.5E-3 .5 5. 1,234 1.234,5 0.001 (1) NaN".split(),
    *(b"9" * digits for digits in (13, 15, 19, 40, 4_400)),
    b"1.%s1" % (b"0" * 30),
]
_ODD = [
    *(bytes([byte]) for byte in b"\0\t\n\r\x0b\x1a\x1c\x7f\x80\xff \"#%&'*+,-./:;<=>?@[\\]_{|}"),
    *(char.encode() for char in "\x85\xa0\xb2\xdf\u0130\u0663\u0f73\u200b\u2028\ufeff\uff14\uffff\U0001f4b3"),
    *rb"%00 %20 %ff %5B \u0000 \ud800 \u0034 \UFFFFFFFF \n &#0; &#x85; &amp; &a; <![CDATA[ <!-- ://: a.".split(),
    *b'null true [] {} "" [[]] &a *a !!int --- <a/>'.split(),
    *(b"", b"\r\n", b"\xed\xa0\x80", b"4242424242424242", b"4242 4242 4242 4242", b"3782-822463-10005"),
]


def mutated(data, target, rng):
    for _ in range(rng.choice((1, 1, 1, 1, 2, 3))):
        kind = rng.choice(_PARTS)
        start, end = _span(data, kind, rng)
        data = (data[:start] + _replacement(data[start:end], kind, target, rng) + data[end:])[:MAX_INPUT_BYTES]
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.03 else data


def stretcher(target, rng):
    """Returns a function that gives one input at any size, by repeating a piece or two of it."""
    data = rng.choice(target.samples)
    if rng.random() < 0.3:
        data = mutated(data, target, rng)
    cuts = []
    for _ in range(rng.choice((1, 1, 2))):
        start, end = _span(data, rng.choice(_PARTS), rng)
        piece = rng.choice((data[start:end], data[start:end], rng.choice(_ODD), rng.choice(target.words)))
        cuts.append((rng.choice((start, end)), piece or b" ", rng.choice((b"", b"", rng.choice(_ODD)))))

    def stretched(size_bytes):
        result = data
        for at, piece, after in sorted(cuts, reverse=True):
            result = result[:at] + piece * (size_bytes // len(cuts) // len(piece)) + after + result[at:]
        return result

    return stretched


def _span(data, kind, rng):
    at = rng.randrange(len(data) + 1)
    match = kind.search(data, at)
    return match.span() if match else (at, min(at + 1, len(data)))


def _replacement(part, kind, target, rng):
    roll = rng.random()
    if roll < 0.1:
        return b""
    if roll < 0.2:
        return part * rng.choice((2, 2, 3, 17, 300, rng.randrange(2_100)))
    if roll < 0.35:
        other = rng.choice(target.samples)
        return other[slice(*_span(other, kind, rng))]
    if roll < 0.45:
        return rng.choice((rng.randbytes(1), b"%d" % rng.randrange(10 ** (len(part) % 20))))
    new = rng.choice(rng.choice((_NUMBERS, _ODD, _ODD, target.words)))
    if roll < 0.7:
        at = rng.randrange(len(part) + 1)
        return part[:at] + new + part[at:]
    return b'"%b"' % new if part.startswith(b'"') and roll < 0.9 else new
