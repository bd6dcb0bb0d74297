"""From text to terms, which are 40-bit hashes. Part of the stored format: see `analyzer`."""

import hashlib
import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Final

import Stemmer  # type: ignore[import-not-found, unused-ignore]

from threadkeep._plain import normalized
from threadkeep._search.text import categories, korean, unspaced
from threadkeep._search.text.word_lists import COMMON, FRAMING, IRREGULAR, PARTICLES, SHORT_VERBS

_HANGUL: Final = "가-힣"
_UNSPACED: Final = unspaced.LETTERS
_MARKS: Final = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_SYMBOLS: Final = "\u2600-\u27bf\U0001f300-\U0001faff"
_LETTER: Final = rf"(?:[^\W_{_HANGUL}{_UNSPACED}]|[{_MARKS}])"
_WORD: Final = re.compile(rf"[\w{_MARKS}{_UNSPACED}]+(?:[-./:'][\w{_MARKS}]+)*[+#]*|[{_SYMBOLS}]")
_RUN: Final = re.compile(
    rf"([{_HANGUL}]+)|([{_UNSPACED}]+)|{_LETTER}+(?:[-_./:']+{_LETTER}+)*[+#]*|[{_SYMBOLS}]"
)
_JOINT: Final = re.compile(r"[-_./:+#]+|(?<=[a-z]{2})(?=[A-Z][a-z])")
_COMPOUND: Final = re.compile(r"[A-Za-z][a-z]{2,}[-/][a-z]{3,}")  # as in "gluten-free"
_ACCENT: Final = re.compile("[\u0300-\u036f]")
_LABEL: Final = re.compile(r"\[removed: ([a-z ]+)\]")
_KOREAN_ASKING: Final = re.compile(
    "(?:뭐|무엇|어디|언제|누구|얼마)[이였인예에라]?[었]?(?:[야지죠요]|[가나]요|더라)"
)
_TAKES_A_PARTICLE: Final = COMMON - {"이", "그", "제", "수"}  # 이가 and 제도 are other words
_LONGEST_CACHED: Final = 48
_LONGEST_CACHED_QUERY: Final = 2_000
_MOST_QUERY_WORDS: Final = 512
_PREFIX: Final = 5
_KINDRED: Final = 0.62
_CATEGORY: Final = 1.0
_MEMBER: Final = 0.7  # the sign that a text has a word of the category
_SAME_START: Final = 0.55

FAINT: Final = 0.05
"""The importance of a word that is searched for only for want of better."""

WHOLE: Final = 0.75
BY_CHANCE: Final = 0.42
"""As much of a word's signs as other words may hold, with a syllable or a prefix in common."""

_SAMPLE: Final = (
    "Mina's running generously skies allergic added evenings universities paste emergency "
    "fetchInvoiceTotal ORD-48213 get_user C++ v1.2 Café ＡＢＣ Straße программистом किताबें "
    "Slack에서 회의를 고양이가 배웠어요 마시는 만든 매워서 몰라요 들었지 운동합니다 학생이었나 "
    "北京出差 ラーメン ข้าวผัด ☕"
)
_stemmer = threading.local()


@dataclass(frozen=True, slots=True)
class Word:
    """One word of a query."""

    text: str
    bare: str
    """Without a Korean particle."""
    terms: dict[int, float]
    """How much each counts in a score."""
    signs: dict[int, float]
    """A text has the word itself if those of these terms that it holds add up to `WHOLE`."""
    importance: float
    is_verb: bool
    """Known only of Korean words, whose endings show it."""
    share: float = 1.0
    """Less for each of the overlapping pieces of a text whose words cannot be told apart."""


@cache
def analyzer() -> str:
    """Fingerprint the stemmer and the rules for terms.

    An index that was made under another is made again. Python's Unicode version is left out: it
    only adds rare characters, and processes on two versions of Python must share an index.
    """
    listed = sorted([*PARTICLES, *SHORT_VERBS, *IRREGULAR])
    terms = index_terms(" ".join([_SAMPLE, *listed]))
    return f"{Stemmer.version()}-{_hash(repr((terms, categories.FILED))):010x}"


def index_terms(text: str) -> list[int]:
    words = _WORD.findall(normal(text))
    return list(
        chain.from_iterable(
            _cached(word) if len(word) <= _LONGEST_CACHED else _hashes(word) for word in words
        )
    )


def query_words(text: str) -> Sequence[Word]:
    """The distinct words. Common ones are left out, unless there are no others."""
    return (_cached_words if len(text) <= _LONGEST_CACHED_QUERY else _words)(text)


def _words(text: str) -> Sequence[Word]:
    runs = [*chain.from_iterable(map(_pieces, _runs(_WORD.findall(normal(_LABEL.sub(" ", text))))))]
    half = _MOST_QUERY_WORDS // 2
    words: dict[str, Word] = {}
    # The question in a long message stands at its start or its end.
    for run, share in chain(islice(runs, half), runs[half:][-half:]):
        word = (_cached_word if len(run) <= _LONGEST_CACHED else _word)(run, share)
        is_acronym = run.isupper() and len(word.text) > 1 and word.text != "ok"
        is_stressed = is_acronym and not text.isupper()
        words.pop(word.text, None)  # so that it takes its last place
        words[word.text] = replace(word, importance=1.0) if is_stressed else word
    telling = [word for word in words.values() if word.importance]
    return telling or [replace(word, importance=FAINT) for word in words.values()]


def _pieces(run: re.Match[str]) -> Iterable[tuple[str, float]]:
    """The words that a query means by a run of letters, each with its share."""
    if run[2]:
        return unspaced.pieces(run[0])
    if _COMPOUND.fullmatch(run[0]):
        return [(run[0], 0.3), *((part, 1.0) for part in _JOINT.split(run[0]))]
    return [(run[0], 1.0)]


_cached_words = lru_cache(64)(_words)  # a search asks several times for each sentence


def forget_words() -> None:
    _cached_words.cache_clear()
    _cached.cache_clear()
    _cached_word.cache_clear()


def _word(run: str, share: float) -> Word:
    text, found = _plain(run), _RUN.match(run)
    assert found
    terms = dict(_terms(found))
    total = sum(terms.values())
    signs = _korean_signs(text) if found[1] else {term: w / total for term, w in terms.items()}
    signs |= {term: _SAME_START for term in signs if term.endswith("*")}
    signs = unspaced.signs(run) if found[2] else signs
    named = _categories(found, categories.NAMED)
    terms |= dict.fromkeys(named, _CATEGORY * total / max(len(named), 1))
    signs |= dict.fromkeys(named, _MEMBER / max(len(named), 1))
    hashed = ({_hash(term): weight for term, weight in some.items()} for some in (terms, signs))
    is_verb = bool(found[1]) and korean.is_verb(text)
    importance = unspaced.importance(run) if found[2] else _importance(text)
    return Word(text, korean.noun(text), next(hashed), next(hashed), importance, is_verb, share)


_cached_word = lru_cache(1 << 12)(_word)


def _importance(word: str) -> float:
    if word in COMMON or korean.noun(word) in _TAKES_A_PARTICLE:
        return 0.0
    if _KOREAN_ASKING.fullmatch(word):
        return 0.0
    return 0.4 if IRREGULAR.get(word, word) in FRAMING or stem(word) in FRAMING else 1.0


def normal(text: str) -> str:
    return normalized("NFKC", text).replace("’", "'")


def _runs(words: list[str]) -> Iterator[re.Match[str]]:
    for word in words:
        for run in _RUN.finditer(word):
            if not (run.start() and run[0] in PARTICLES):  # as in "Slack에서"
                yield run


def _hashes(word: str) -> tuple[int, ...]:
    return tuple(
        _hash(term)
        for run in _runs([word])
        for term in (*(term for term, _ in _terms(run)), *_categories(run, categories.FILED))
    )


def _categories(run: re.Match[str], by_word: dict[str, list[str]]) -> list[str]:
    forms = korean.nouns(run[0]) if run[1] else [_plain(run[0])]
    return next((by_word[form] for form in reversed(forms) if form in by_word), [])


_cached = lru_cache(1 << 16)(_hashes)


def _hash(term: str) -> int:
    return int.from_bytes(hashlib.blake2b(term.encode(), digest_size=5).digest())


def _terms(run: re.Match[str]) -> list[tuple[str, float]]:
    text = run[0]
    if run[1]:
        return _korean(text)
    if run[2]:
        return unspaced.terms(text)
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
    """Stems, syllables and pairs of them. No ending changes the first syllable's first sounds."""
    root = len(korean.noun(word))
    pairs = [(word[i : i + 2], 1.0 if i + 2 <= root else 0.4) for i in range(len(word) - 1)]
    # An ending can change a syllable's last consonant, as in 가다, 간다 and 갔다.
    unclosed = unicodedata.normalize("NFD", word[0])[:2]
    verbs = korean.verbs(word)
    return [
        *pairs,
        (word[0], 1.0),
        (unclosed, 0.5),
        *((one, 0.3) for one in word[1:root]),
        *((f"{noun}=", 0.1) for noun in korean.nouns(word)),  # its pairs have counted already
        *((f"{verb}-", 0.5 / len(verbs)) for verb in verbs),
    ]


def _korean_signs(word: str) -> dict[str, float]:
    """A stem in common, or the noun inside a longer word on either side, as in a compound."""
    signs = dict.fromkeys((f"{verb}-" for verb in korean.verbs(word)), 1.0)
    nouns = korean.nouns(word)
    if not korean.is_verb(word):
        root = next((noun for noun in nouns if len(noun) > 1), "")
        pairs = {root[i : i + 2] for i in range(len(root) - 1)}
        signs |= {pair: 1.01 * WHOLE / len(pairs) for pair in pairs}
        # One more syllable may make a kindred word, as 캠핑장 is, or another, as 아이폰 is.
        for end in range(2, min(len(root), _LONGEST_CACHED)):
            by_pairs = WHOLE * (end - 1) / (len(root) - 1)
            signs[f"{root[:end]}="] = 1.0 if end < len(root) - 1 else max(_KINDRED - by_pairs, 0.1)
    return signs | dict.fromkeys((f"{noun}=" for noun in nouns), 1.0)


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
