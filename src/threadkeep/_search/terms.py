"""From text to terms, which are 40-bit hashes. Part of the stored format: see `manifest.LAYOUT`."""

import hashlib
import re
import threading
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Final

import Stemmer  # type: ignore[import-not-found, unused-ignore]

from threadkeep._search.words import COMMON, ENDINGS, FRAMING, IRREGULAR, PARTICLES

_HANGUL: Final = "가-힣"
# Thai, Lao, Burmese, Khmer, kana and Han put no spaces between words.
_UNSPACED: Final = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff"
_MARKS: Final = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_SYMBOLS: Final = "\u2600-\u27bf\U0001f300-\U0001faff"
_LETTER: Final = rf"(?:[^\W_{_HANGUL}{_UNSPACED}]|[{_MARKS}])"
_WORD: Final = re.compile(rf"[\w{_MARKS}{_UNSPACED}]+(?:[-./:'][\w{_MARKS}]+)*[+#]*|[{_SYMBOLS}]")
_RUN: Final = re.compile(
    rf"([{_HANGUL}]+)|([{_UNSPACED}]+)|{_LETTER}+(?:[-_./:']+{_LETTER}+)*[+#]*|[{_SYMBOLS}]"
)
_JOINT: Final = re.compile(r"[-_./:+#]+|(?<=[a-z]{2})(?=[A-Z][a-z])")
_ACCENT: Final = re.compile("[\u0300-\u036f]")
_LABEL: Final = re.compile(r"\[removed: ([a-z ]+)\]")
_KOREAN_ASKING: Final = re.compile(
    "(?:뭐|무엇|어디|언제|누구|얼마)[이였인예에라]?[었]?(?:[야지죠요]|[가나]요|더라)"
)
_LONGEST_CACHED: Final = 48
_MOST_QUERY_WORDS: Final = 512
_PREFIX: Final = 5

FAINT: Final = 0.05
"""The importance of a word that is searched for only for want of better."""

_stemmer = threading.local()


@dataclass(frozen=True, slots=True)
class Word:
    """One word of a query, and how much each of its terms counts."""

    text: str
    terms: dict[int, float]
    importance: float

    @property
    def whole(self) -> tuple[float, float]:
        """The share of its terms that other words have by chance, and one that they lack."""
        if not "가" <= self.text[0] <= "힣":
            return 0.42, 0.75
        total = sum(self.terms.values())
        is_one_syllable = len(self.bare) == 1 or self.text[1:] in ENDINGS
        return (0.9 / total, 1.5 / total) if is_one_syllable else (2.0 / total, 2.8 / total)

    @property
    def bare(self) -> str:
        return _without_particle(self.text)


def index_terms(text: str) -> list[int]:
    words = _WORD.findall(_normal(text))
    return list(
        chain.from_iterable(
            _cached(word) if len(word) <= _LONGEST_CACHED else _hashes(word) for word in words
        )
    )


def query_words(text: str) -> list[Word]:
    """The distinct words. Common ones are left out, unless there are no others."""
    runs = list(_runs(_WORD.findall(_normal(_LABEL.sub(" ", text)))))
    half = _MOST_QUERY_WORDS // 2
    words = {}
    # The question in a long message stands at its start or its end.
    for run in chain(islice(runs, half), runs[half:][-half:]):
        word = (_cached_word if len(run[0]) <= _LONGEST_CACHED else _word)(run[0])
        is_acronym = run[0].isupper() and len(word.text) > 1 and word.text != "ok"
        is_stressed = is_acronym and not text.isupper()
        words[word.text] = Word(word.text, word.terms, 1.0) if is_stressed else word
    telling = [word for word in words.values() if word.importance]
    return telling or [Word(word.text, word.terms, FAINT) for word in words.values()]


def forget_words() -> None:
    _cached.cache_clear()
    _cached_word.cache_clear()


def _word(run: str) -> Word:
    text, found = _plain(run), _RUN.match(run)
    assert found
    return Word(text, {_hash(term): weight for term, weight in _terms(found)}, _importance(text))


_cached_word = lru_cache(1 << 12)(_word)


def _importance(word: str) -> float:
    if word in COMMON or _without_particle(word) in COMMON - {"이", "그", "제", "수"}:
        return 0.0
    if _KOREAN_ASKING.fullmatch(word):
        return 0.0
    return 0.4 if IRREGULAR.get(word, word) in FRAMING or stem(word) in FRAMING else 1.0


def _normal(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFKC", text).replace("’", "'")


def _runs(words: list[str]) -> Iterator[re.Match[str]]:
    for word in words:
        for run in _RUN.finditer(word):
            if not (run.start() and run[0] in PARTICLES):  # as in "Slack에서"
                yield run


def _hashes(word: str) -> tuple[int, ...]:
    return tuple(_hash(term) for run in _runs([word]) for term, _ in _terms(run))


_cached = lru_cache(1 << 16)(_hashes)


def _hash(term: str) -> int:
    return int.from_bytes(hashlib.blake2b(term.encode(), digest_size=5).digest())


def _terms(run: re.Match[str]) -> list[tuple[str, float]]:
    text = run[0]
    if run[1]:
        return _korean(text)
    if run[2]:
        pairs = [(text[i : i + 2], 1.0) for i in range(len(text) - 1)]
        return pairs + [(one, 0.3 if pairs else 1.0) for one in text if pairs == [] or one >= "㐀"]
    parts = [part for part in _JOINT.split(text) if part]
    if parts != [text]:
        # An identifier is found whole, and by its parts.
        return [(_plain(text), 1.0), *((stem(_plain(part)), 0.6) for part in parts)]
    root = stem(word := _plain(text))
    if len(word) >= _PREFIX and word.isalpha():
        # Meets what the stemmer keeps apart, and the inflections of other languages.
        return [(root, 1.0), (word[:_PREFIX] + "*", 0.3)]
    return [(root, 1.0)]


def _korean(word: str) -> list[tuple[str, float]]:
    """Syllables and pairs of them. No particle or ending changes the first, so it counts most."""
    root = len(_without_particle(word))
    pairs = [(word[i : i + 2], 1.0 if i + 2 <= root else 0.4) for i in range(len(word) - 1)]
    # An ending can change a syllable's last consonant, as in 가다, 간다 and 갔다.
    unclosed = unicodedata.normalize("NFD", word[0])[:2]
    return [*pairs, (word[0], 1.0), (unclosed, 0.5), *((one, 0.3) for one in word[1:root])]


def _without_particle(word: str) -> str:
    cuts = (
        word[:cut] for cut in range(max(len(word) - 3, 1), len(word)) if word[cut:] in PARTICLES
    )
    return next(cuts, word)


def _plain(word: str) -> str:
    word = word.casefold().removesuffix("'s")
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", word))) or word


def stem(word: str) -> str:
    if not word.isascii():
        return word
    if not hasattr(_stemmer, "english"):
        _stemmer.english = Stemmer.Stemmer("english", 0)  # one is not safe to share
    root = str(_stemmer.english.stemWord(IRREGULAR.get(word, word)))
    return root.removesuffix("i") if len(root) > 6 else root  # joins allergy and allergic
