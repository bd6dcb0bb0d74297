"""What in a user's turn could call for a memory: its subjects, apart from its small talk."""

import re
from dataclasses import dataclass
from typing import Final

from threadkeep._search.text import korean, unspaced
from threadkeep._search.text.terms import FAINT, Word, normal, query_words, stem
from threadkeep._search.text.word_lists import (
    CHATTER,
    EVERYDAY,
    KOREAN_CHATTER,
    KOREAN_EVERYDAY,
    WIDESPREAD,
)

_SENTENCE_END: Final = re.compile(r"(?<=[.?!])(?:\s+|(?=[\u3041-\u9fff]))|(?<=。)|\n+")
_MOST_SENTENCES: Final = 24
_LONGEST_SMALL_TALK: Final = 200
_LONGEST_BARE: Final = 60
_YES_OR_NO: Final = re.compile(
    r"\W*(?:(?:yes|yeah|yep|no|nope|nah|not|never|right|correct|exactly|응|어|네|넵|예)\b"
    r"|맞[아습]|아[니뇨]|그래|[是对對不没沒嗯]|有的?$|はい|いいえ|うん|ใช่|ไม่)",
    re.IGNORECASE,
)
_EVERYDAY_WEIGHT: Final = 0.3
_VERB_WEIGHT: Final = 0.7
_SELF: Final = re.compile(
    r"\b(?:i|my|mine|we|our|about me|나는|난|나|내가?|저는|제가?|우리|저희)\b"
    r"|[我私僕俺]|うちの|ฉัน|ผม",
    re.IGNORECASE,
)
_ASKS: Final = re.compile(
    r"\b(?:what|where|when|which|who|how (?:much|many|long|old|often))\b[^?]{0,200}\?"
    r"|^\W*(?:what|where|when|which|who|how|(?:is|are|was|were|does|did) (?:my|our))\b"
    r"|\b(?:remind|remember|recall|tell me)\b|\b(?:did|do|am|have|was) (?:i|we)\b"
    r"|뭐|뭘|무슨|무엇|어디|언제|누구|누가|어느|얼마|몇|기억"
    r"|什[么麼]|[哪谁誰几幾何吗嗎]|多少|[记記]得|どこ|いつ|いくら|อะไร|ไหน|ใคร|กี่|เท่าไ|เมื่อไ|ไหม",
    re.IGNORECASE,
)
# Korean and Japanese drop the "I", and ask after what both knew by an ending.
_ASKS_BACK: Final = re.compile(
    r"(?:[았었였했랬][지죠]|더라|[았었였했]었?나요?|っけ|来着)\s*(?:\?|$)"
)
_ASKS_ADVICE: Final = re.compile(
    r"\b(?:how (?:do|can|would)|should|could) (?:i|we)\b", re.IGNORECASE
)
_OWNED: Final = re.compile(r"\b(?:[Mm]y|[Oo]ur|내|제|우리|저희|나의|저의) (\w+(?: [a-z]+)?)")
_OWNED_UNSPACED: Final = re.compile(r"(?:我[们們家]?的|(?:私|僕|俺|うち)の)(\w{1,4})")
_NAME: Final = re.compile(
    r"(?<=[a-z,] )[A-Z][a-z]{2,}|\b[A-Z][a-z]{2,}(?='s | (?:has|is|was|says|said) )"
)
_INFLECTION: Final = (
    "[요다어아해했합니습네죠지야게겠었았은는이가을를에예세줘주줄래까나고도군구워웠서시셨십하한할히"
    "으면데려러운웁봐보된될돼됐로의만기]*"
)
# After one syllable, most others make a new word: 아이 and 아기 are not forms of 아.
_VERB_ENDING: Final = (
    "[았었겠]?(?:[아어]?(?:요|서|도|줘|줘요|주세요)?|[다고지죠네은는을면]|[네나군]요|습니다|으?세요"
    "|[을]?[게까래]요?|더라(?:고요?)?|[어아]?야(?:지|겠[다어네]요?)?|는[데지]요?|다[고는며]|던)"
)


def _inflected(stems: frozenset[str]) -> re.Pattern[str]:
    long, short = (
        "|".join(s for s in stems if (len(s) > 1) == is_long) for is_long in (True, False)
    )
    return re.compile(f"(?:{long}){_INFLECTION}|(?:{short}){_VERB_ENDING}")


_KOREAN_CHATTER: Final = _inflected(KOREAN_CHATTER)
_KOREAN_EVERYDAY: Final = _inflected(KOREAN_CHATTER | KOREAN_EVERYDAY)
_LAUGHTER: Final = re.compile(r"[\u1100-\u11ff]+|(?:h[aeo])+h?|\W+")
_CHATTER: Final = frozenset(map(stem, CHATTER))
_EVERYDAY: Final = _CHATTER | frozenset(map(stem, EVERYDAY)) | unspaced.EVERYDAY
_WIDESPREAD: Final = frozenset(map(stem, WIDESPREAD)) | unspaced.WIDESPREAD


@dataclass(frozen=True, slots=True)
class Sentence:
    words: frozenset[str]
    of_self: bool
    """Whether it asks about the writer, as "Where do I work?" does."""


def without_small_talk(text: str) -> str:
    """Drop greetings, thanks and "go on", which would match their like in every session."""
    return " ".join(one for one in _split(text) if not _is_small_talk(one))


def is_bare(text: str) -> bool:
    """Whether a message says nothing that could be understood apart, as "Yes." does."""
    return len(text) <= _LONGEST_BARE and not without_small_talk(text)


def is_yes_or_no(text: str) -> bool:
    return bool(_YES_OR_NO.match(normal(text)))


def sentences(text: str) -> list[Sentence]:
    found, half = _split(text), _MOST_SENTENCES // 2
    return [
        Sentence(frozenset(word.text for word in query_words(one)), _asks_of_self(one))
        for one in (*found[:half], *found[half:][-half:])
    ]


def pointed_at(text: str) -> set[str]:
    """Words that the writer expects the reader to know: "my knee", or a name."""
    text = normal(text)
    named = " ".join(one for form in (_OWNED, _OWNED_UNSPACED, _NAME) for one in form.findall(text))
    return {word.text for word in query_words(named) if specificity(word) == 1}


def specificity(word: Word) -> float:
    """1 for a word that can name a subject. One user's few messages cannot show which those are."""
    is_everyday = stem(word.text) in _EVERYDAY or _KOREAN_EVERYDAY.fullmatch(word.text)
    is_small_number = word.text.isdigit() and len(word.text) < 3
    if is_everyday or is_small_number:
        return min(word.importance, _EVERYDAY_WEIGHT)
    return min(word.importance, _VERB_WEIGHT if word.is_verb else 1.0)


def is_telling(word: str) -> bool:
    """Whether two texts that share only this word are likely to be about one thing."""
    is_syllable = len(word) == 1 and not unspaced.is_ideograph(word)
    return not (is_syllable or stem(word) in _WIDESPREAD or korean.noun(word) in _WIDESPREAD)


def _split(text: str) -> list[str]:
    pieces = _SENTENCE_END.split(normal(text))
    return [piece for piece in pieces if piece.strip()]


def _asks_of_self(sentence: str) -> bool:
    asks = _ASKS.search(sentence) and not _ASKS_ADVICE.search(sentence)
    return bool((asks and _SELF.search(sentence)) or _ASKS_BACK.search(sentence))


def _is_small_talk(sentence: str) -> bool:
    if len(sentence) > _LONGEST_SMALL_TALK or _asks_of_self(sentence):
        return False
    return all(word.importance <= FAINT or _is_chatter(word) for word in query_words(sentence))


def _is_chatter(word: Word) -> bool:
    text = word.text
    return bool(
        stem(text) in _CHATTER or _KOREAN_CHATTER.fullmatch(text) or _LAUGHTER.fullmatch(text)
    )
