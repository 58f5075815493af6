"""Finds the listed names that a payee's name resembles.

A name is reduced to its telling words, each spelled as it sounds. It matches a listed name if the two are nearly the
same when written without spaces, if it holds all of the listed words, or if it is the telling part of them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import combinations

from anyascii import anyascii
from msgspec import Struct
from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA

from gateway.books.payouts.screening.parties import Match, Party

# The lengths from which one slip is allowed, and two. Shorter words that differ by a letter are other words.
WORD_SLIPS = (5, 10)
WHOLE_SLIPS = (7, 18)
MIN_LONE_LETTERS = 7  # a one-word name that is shorter turns up inside too many others

_FILLERS = frozenset(
    {"the", "of", "and", "de", "del", "la", "y", "al", "el", "bin", "ben", "ibn", "van", "von", "mr", "mrs", "ms", "dr"}
    | {"ltd", "limited", "llc", "llp", "lp", "inc", "incorporated", "co", "company", "corp", "corporation", "plc"}
    | {"pvt", "private", "pte", "pty", "gmbh", "ag", "kg", "sa", "sas", "sarl", "srl", "spa", "sl", "ltda", "cv", "bv"}
    | {"nv", "oy", "ab", "as", "ooo", "oao", "zao", "pao", "jsc", "ojsc", "cjsc", "pjsc", "fze", "fzco", "dmcc", "sal"}
)
_LEGAL_PHRASES = re.compile(r"\b(limited liability|(public |open |closed )?joint[ -]stock)\b")
_UNSPOKEN = re.compile(r"['`]|(?<=\b[a-z])\.(?=[a-z]\b)")  # O'Neil, S.A.
_WORD = re.compile(r"[a-z0-9]+")
# What romanisations of one name disagree about.
_DIGRAPHS = {"ph": "f", "kh": "h", "ck": "k", "ou": "u", "ee": "i", "x": "ks", "sch": "sh", "tch": "ch"}
_DIGRAPH = re.compile("|".join(_DIGRAPHS))
_LETTERS = str.maketrans("yjwqoez", "iivkuas")
_DOUBLED = re.compile(r"([a-z])\1+")


def words_of(name: str) -> tuple[str, ...]:
    words = _WORD.findall(_UNSPOKEN.sub("", _LEGAL_PHRASES.sub(" ", anyascii(name).lower())))
    return tuple(map(_sound, [each for each in words if each not in _FILLERS] or words))


def _sound(word: str) -> str:
    return _DOUBLED.sub(r"\1", _DIGRAPH.sub(lambda found: _DIGRAPHS[found[0]], word).translate(_LETTERS))


def _joined(words: Sequence[str]) -> set[str]:
    return {_DOUBLED.sub(r"\1", "".join(each)) for each in (words, sorted(words))}


class _Spellings:
    """Looks up near spellings. One slip leaves a text's first two letters or its last two as they were."""

    def __init__(self, texts: Iterable[str], slips: tuple[int, int]) -> None:
        self._slips = slips
        self._starting: defaultdict[str, list[str]] = defaultdict(list)
        self._ending: defaultdict[str, list[str]] = defaultdict(list)
        for text in texts:
            self._starting[text[:2]].append(text)
            self._ending[text[-2:]].append(text)

    def near(self, text: str) -> set[str]:
        most = self._allowed(len(text) + 1)
        return {
            other
            for some in (self._starting.get(text[:2], ()), self._ending.get(text[-2:], ()))
            for other, slips, _ in process.extract(text, some, scorer=OSA.distance, score_cutoff=most, limit=None)
            if slips <= self._allowed(max(len(text), len(other)))
        }

    def _allowed(self, letters: int) -> int:
        return sum(letters >= each for each in self._slips)


class _Listed(Struct, frozen=True, gc=False):
    party: Party
    name: str
    surname: tuple[str, ...]  # or all the words of a name that is not a person's
    given: tuple[str, ...]


class Screen:
    def __init__(self, parties: Iterable[Party]) -> None:
        self._listed: list[_Listed] = []
        self._by_whole: defaultdict[str, list[int]] = defaultdict(list)
        self._by_word: defaultdict[str, set[int]] = defaultdict(set)
        self._by_lone_word: defaultdict[str, list[int]] = defaultdict(list)
        for party in parties:
            for name in (party.name, *party.aliases):
                # Ships and aircraft are named with everyday words, and hold no accounts.
                self._add(party, name, whole_only=party.kind in ("vessel", "aircraft"))
            for name in party.weak_aliases:
                self._add(party, name, whole_only=True)
        self._wholes = _Spellings(self._by_whole, WHOLE_SLIPS)
        self._near_words = cache(_Spellings(self._by_word, WORD_SLIPS).near)
        self._holding = cache(lambda word: set[int]().union(*(self._by_word[each] for each in self._near_words(word))))

    def matches(self, name: str) -> list[Match]:
        """One for each party, the closest first."""
        words = words_of(name)
        found = {
            place for whole in _joined(words) for near in self._wholes.near(whole) for place in self._by_whole[near]
        }
        found.update(place for word in words for place in self._by_lone_word.get(word, ()))
        sharing = set[int]().union(*(self._holding(a) & self._holding(b) for a, b in combinations(set(words), 2)))
        found.update(place for place in sharing - found if self._resembles(words, self._listed[place]))
        best: dict[int, Match] = {}
        for match in sorted((self._match(name, words, self._listed[place]) for place in found), key=_closest_first):
            best.setdefault(match.party, match)
        return list(best.values())

    def _add(self, party: Party, name: str, *, whole_only: bool) -> None:
        surname, _, given = name.partition(",") if party.kind == "individual" else (name, "", "")
        listed, place = _Listed(party, name, words_of(surname), words_of(given)), len(self._listed)
        if not (words := listed.given + listed.surname):
            return
        self._listed.append(listed)
        for whole in _joined(words) | _joined(listed.surname + listed.given):
            self._by_whole[whole].append(place)
        if whole_only:
            return
        if len(words) > 1:
            for word in words:
                self._by_word[word].add(place)
        elif len(words[0]) >= MIN_LONE_LETTERS:
            self._by_lone_word[words[0]].append(place)

    def _resembles(self, words: Sequence[str], listed: _Listed) -> bool:
        theirs = {*listed.surname, *listed.given}
        answers = [self._near_words(word) & theirs for word in words]
        shared = set[str]().union(*answers)
        if len(shared) < 2:
            return False
        if shared == theirs:
            return True
        if not all(answer or len(word) == 1 for word, answer in zip(words, answers, strict=True)):
            return False  # each name has a word that the other lacks. An initial is not one
        if listed.given:  # people leave out middle names, patronymics and second surnames
            return listed.given[0] in shared and not shared.isdisjoint(listed.surname)
        rarest = min(len(self._by_word[word]) for word in theirs)
        return 3 * len(shared) >= 2 * len(theirs) and any(len(self._by_word[word]) == rarest for word in shared)

    def _match(self, name: str, words: Sequence[str], listed: _Listed) -> Match:
        score = fuzz.token_sort_ratio(" ".join(words), " ".join(listed.given + listed.surname))
        return Match(name, listed.party.uid, listed.name, listed.party.programs, round(score))


def _closest_first(match: Match) -> tuple[int, int, str]:
    return -match.score, match.party, match.listed
