"""Made-up people and firms: a sanctions list, payees who are not on it, and disguises of those who are.

As in life, a few given names, surnames and trade words are very common, and both sides draw on the same ones.
"""

import random
from itertools import accumulate

from gateway.books.payouts.screening.parties import SanctionedParty

_ONSETS = (*"bdfghklmnprstvz", "br", "ch", "dr", "gr", "kh", "sh", "st", "tr")
_ENDINGS = ("", "", "n", "r", "s", "l", "ov", "ez", "son", "ani")
_TRADES = (
    *("Trading", "International", "Group", "Global", "Services", "Holdings", "Shipping", "Industries", "General"),
    *("Energy", "Technology", "Logistics", "Investment", "Engineering", "Foods", "Textiles", "Media", "Marine"),
)
_FORMS = ("Ltd", "LLC", "S.A.", "GmbH", "Co.", "")
_ACCENTS = str.maketrans("aeiouncs", "áéïöúñçš")


class Names:
    def __init__(self, seed=1):
        self._chance = random.Random(seed)
        self._given, self._surnames = self._pool(3_000), self._pool(60_000)

    def _word(self):
        pick = self._chance.choice
        return ("".join(pick(_ONSETS) + pick("aeiou") for _ in range(pick((2, 3, 3)))) + pick(_ENDINGS)).title()

    def _pool(self, size):
        words = [self._word() for _ in range(size)]
        # About 1% of people have the commonest given name, and 0.2% the commonest surname.
        weights = list(accumulate(1 / (rank + 20 + size // 1_000) for rank in range(size)))
        return lambda: self._chance.choices(words, cum_weights=weights)[0]

    def _person(self):
        return self._surnames(), " ".join(self._given() for _ in range(self._chance.choice((1, 2, 2))))

    def _firm(self):
        brands = [self._word() for _ in range(self._chance.choice((1, 1, 2)))]
        trades = self._chance.sample(_TRADES, self._chance.choice((1, 1, 2)))
        return " ".join([*brands, *trades, self._chance.choice(_FORMS)]).strip()

    def parties(self, count):
        """Each has one alias, which is about the real list's average."""
        people = (SanctionedParty(n, self._listed(), "individual", (), (self._listed(),)) for n in range(0, count, 2))
        firms = (
            SanctionedParty(n, self._firm().upper(), "entity", (), (self._firm().upper(),)) for n in range(1, count, 2)
        )
        return [*people, *firms]

    def _listed(self):
        surname, given = self._person()
        return f"{surname.upper()}, {given}"

    def payees(self, count):
        return [self._firm() if n % 2 else " ".join(reversed(self._person())) for n in range(count)]

    def disguises(self, party):
        """By kind of disguise."""
        surname, _, given = party.name.title().partition(", ")
        plain = f"{given} {surname}".strip()
        words = plain.split()
        word = max(words[-1:] if given else words[:1], key=len)
        at = self._chance.randrange(len(word) - 1)
        slips = (word[:at] + word[at + 1 :], word[:at] + word[at + 1] + word[at] + word[at + 2 :])
        slip = self._chance.choice((*slips, word[:at] + self._chance.choice("bdgmt") + word[at + 1 :]))
        return {
            "accents": plain.translate(_ACCENTS),
            "word order": " ".join(reversed(words)),
            "alias": party.aliases[0].title(),
            "one slip": plain.replace(word, slip),
            "romanisation": plain.replace("u", "ou").replace("ov", "off").replace("i", "y").replace("ll", "l"),
            "word added": f"{plain} Ventures Inc.",
            "middle name or legal form left out": (
                f"{words[0]} {surname}"
                if given
                else " ".join(w for w in words if w.upper() not in map(str.upper, _FORMS))
            ),
        }
