"""Fuzzy matching of a payee's name against the names on sanctions lists.

A name is stripped of titles, particles and legal forms, and each word is spelled phonetically. It then matches a listed
name if the two are nearly the same without their spaces, if it contains all of the listed words, or if it is the
distinctive part of them.
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import combinations

from anyascii import anyascii
from msgspec import Struct
from rapidfuzz import fuzz
from rapidfuzz.distance import OSA

from gateway.books.payouts.screening.parties import SanctionedParty, SanctionsMatch

# The lengths from which one typo is allowed, and two. Shorter words that differ by a letter are different words.
WORD_TYPO_LENGTHS = (5, 12)
NAME_TYPO_LENGTHS = (7,)
MIN_BRAND_LETTERS = 7  # a shorter word does not identify a firm by itself, or with a typo
COMMON_FROM_NAMES = 50  # a word that is in this many listed names, such as Trading, is not distinctive

_FILLERS = frozenset(
    {"the", "of", "and", "de", "del", "la", "y", "al", "el", "bin", "ben", "ibn", "van", "von", "mr", "mrs", "ms", "dr"}
    | {"ltd", "limited", "llc", "llp", "lp", "inc", "incorporated", "co", "company", "corp", "corporation", "plc"}
    | {"pvt", "private", "pte", "pty", "gmbh", "ag", "kg", "sa", "sas", "sarl", "srl", "spa", "sl", "ltda", "cv", "bv"}
    | {"nv", "oy", "ab", "as", "ooo", "oao", "zao", "pao", "jsc", "ojsc", "cjsc", "pjsc", "fze", "fzco", "dmcc", "sal"}
)
_LEGAL_PHRASES = re.compile(r"\b(limited liability|(public |open |closed )?joint[ -]stock)\b")
_UNSPOKEN = re.compile(r"['`]|(?<=\b[a-z])\.(?=[a-z]\b)")  # O'Neil, S.A.
_PARTICLE = re.compile(r"\b(al|el|de|del|la|van|von|ben|bin)[ -]+")
_WORD = re.compile(r"[a-z0-9]+")
# What romanisations of one name disagree about.
_DIGRAPHS = {"ph": "f", "kh": "h", "ck": "k", "ou": "u", "ee": "i", "x": "ks", "sch": "sh", "tch": "ch"}
_DIGRAPH = re.compile("|".join(_DIGRAPHS))
_LETTERS = str.maketrans("yjwqoez", "iivkuas")
_DOUBLED = re.compile(r"([a-z])\1+")


def _readings(name: str) -> set[str]:
    """The name in lower-case ASCII. Al-Rashid is read both as Rashid and as Alrashid."""
    plain = _UNSPOKEN.sub("", _LEGAL_PHRASES.sub(" ", anyascii(name).lower()))
    return {plain, _PARTICLE.sub(r"\1", plain)}


def _words(reading: str) -> list[str]:
    words = _WORD.findall(reading)
    return [each for each in words if each not in _FILLERS] or words


@lru_cache(maxsize=100_000)
def _phonetic(word: str) -> str:
    return _DOUBLED.sub(r"\1", _DIGRAPH.sub(lambda found: _DIGRAPHS[found[0]], word).translate(_LETTERS))


def _run_together(sounds: Sequence[str]) -> set[str]:
    return {_DOUBLED.sub(r"\1", "".join(each)) for each in (sounds, sorted(sounds))}


class _SpellingIndex:
    """Finds near spellings. A typo leaves one end of a text unchanged, so each is indexed by both of its ends."""

    def __init__(self, texts: Iterable[str], typo_lengths: tuple[int, ...]) -> None:
        self._typo_lengths = typo_lengths
        self._by_length: dict[int, tuple[int, defaultdict[str, list[str]], defaultdict[str, list[str]]]] = {}
        for text in texts:
            if (letters := len(text)) not in self._by_length:
                end_size = (letters - 1) // (1 + max(1, bisect(typo_lengths, letters)))
                self._by_length[letters] = end_size, defaultdict(list), defaultdict(list)
            end_size, starts, ends = self._by_length[letters]
            starts[text[:end_size]].append(text)
            ends[text[letters - end_size :]].append(text)

    def near(self, text: str) -> set[str]:
        found: set[str] = set()
        size, reach = len(text), len(self._typo_lengths)
        for letters in range(size - reach, size + reach + 1):
            most = bisect(self._typo_lengths, max(letters, size))
            if letters in self._by_length and abs(letters - size) <= most:
                end_size, starts, ends = self._by_length[letters]
                for each in (*starts.get(text[:end_size], ()), *ends.get(text[size - end_size :], ())):
                    if OSA.distance(text, each, score_cutoff=most) <= most:
                        found.add(each)
        return found


class _ListedName(Struct, frozen=True, gc=False):
    party: SanctionedParty
    name: str
    surname: tuple[str, ...]  # or all the words of a name that is not a person's
    given: tuple[str, ...]


class NameScreener:
    def __init__(self, parties: Iterable[SanctionedParty]) -> None:
        self._listed: list[_ListedName] = []
        self._by_spelling: defaultdict[str, list[int]] = defaultdict(list)
        self._by_sound: defaultdict[str, list[int]] = defaultdict(list)
        self._by_word: defaultdict[str, set[int]] = defaultdict(set)
        self._by_lone_word: defaultdict[str, list[int]] = defaultdict(list)
        for party in parties:
            for name in (party.name, *party.aliases, *party.weak_aliases):
                # Ships and aircraft are named with everyday words.
                is_broad = party.kind in ("vessel", "aircraft") or name not in (party.name, *party.aliases)
                for reading in _readings(name):
                    self._add(party, name, reading, whole_only=is_broad)
        self._near_wholes = _SpellingIndex(self._by_spelling, NAME_TYPO_LENGTHS).near
        self._near_words = cache(_SpellingIndex(self._by_word, WORD_TYPO_LENGTHS).near)
        self._holding = cache(lambda word: set[int]().union(*(self._by_word[each] for each in self._near_words(word))))

    def matches(self, name: str) -> list[SanctionsMatch]:
        """One for each party, the closest first."""
        best: dict[int, SanctionsMatch] = {}
        found = [each for reading in _readings(name) for each in self._matches(name, _words(reading))]
        for match in sorted(found, key=_closest_first):
            best.setdefault(match.party, match)
        return list(best.values())

    def _matches(self, name: str, spelled: Sequence[str]) -> list[SanctionsMatch]:
        words = [_phonetic(each) for each in spelled]
        found = {index for whole in self._near_wholes("".join(spelled)) for index in self._by_spelling[whole]}
        found.update(index for whole in _run_together(words) for index in self._by_sound.get(whole, ()))
        found.update(index for word in words for index in self._by_lone_word.get(word, ()))
        sharing = set[int]().union(*(self._holding(a) & self._holding(b) for a, b in combinations(set(words), 2)))
        if sharing := sharing - found:
            alike = set[str]().union(*map(self._near_words, words))
            found.update(index for index in sharing if self._resembles(words, alike, self._listed[index]))
        return [self._match(name, words, self._listed[index]) for index in found]

    def _add(self, party: SanctionedParty, name: str, reading: str, *, whole_only: bool) -> None:
        before, _, after = reading.partition(",") if party.kind == "individual" else (reading, "", "")
        surname, given = _words(before), _words(after)
        listed = _ListedName(party, name, tuple(map(_phonetic, surname)), tuple(map(_phonetic, given)))
        if not (words := listed.given + listed.surname):
            return
        index = len(self._listed)
        self._listed.append(listed)
        for whole in {"".join(given + surname), "".join(surname + given)}:
            self._by_spelling[whole].append(index)
        for whole in _run_together(words) | _run_together(listed.surname + listed.given):
            self._by_sound[whole].append(index)
        if whole_only:
            return
        if len(words) > 1:
            for word in words:
                self._by_word[word].add(index)
        elif len(words[0]) >= MIN_BRAND_LETTERS:
            self._by_lone_word[words[0]].append(index)

    def _resembles(self, words: Sequence[str], alike: set[str], listed: _ListedName) -> bool:
        theirs = {*listed.surname, *listed.given}
        shared = {each for each in theirs & alike if listed.given or len(each) >= MIN_BRAND_LETTERS or each in words}
        if len(shared) < 2:
            return False
        has_more = any(len(word) > 1 and theirs.isdisjoint(self._near_words(word)) for word in words)  # not initials
        if shared == theirs and (listed.given or not has_more):
            return True
        if shared != theirs and has_more:
            return False
        if listed.given:  # people leave out middle names, patronymics and second surnames
            return listed.given[0] in shared and not shared.isdisjoint(listed.surname)
        # One firm's name lies within the other. If only one of its words is distinctive, that must have no typo.
        distinctive = {word for word in theirs if len(self._by_word[word]) < COMMON_FROM_NAMES}
        if 3 * len(shared) < 2 * len(theirs):
            return False
        return len(distinctive & shared) > 1 or (distinctive <= set(words) and (bool(distinctive) or shared == theirs))

    def _match(self, name: str, words: Sequence[str], listed: _ListedName) -> SanctionsMatch:
        score = fuzz.token_sort_ratio(" ".join(words), " ".join(listed.given + listed.surname))
        return SanctionsMatch(name, listed.party.uid, listed.name, listed.party.programs, round(score))


def _closest_first(match: SanctionsMatch) -> tuple[int, int, str]:
    return -match.score, match.party, match.listed
