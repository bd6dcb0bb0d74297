"""Compares short statements by their words, in English, Korean and other scripts."""

import re
from functools import lru_cache

from threadkeep._plain import normalized

_WORD = re.compile(r"[가-힣]+|[\u3040-\u30ff\u4e00-\u9fff]+|[^\W_가-힣\u3040-\u30ff\u4e00-\u9fff]+")
_MOST = 0.75
_MASK = re.compile(r"\[removed: [a-z ]+\]")
_PARTICLE = re.compile(
    r"(?<=.)(?:에서|에게|으로|이랑|이[다야]|이에요|입니다|[은는이가을를에의도로와과랑])$"
)
_NEGATION = re.compile(
    r"\b(?:no|not|never|none|nothing|without|cannot|neither|nor|dislikes?|hates?|stopped|quit)\b"
    r"|n't\b|(?<![가-힣])안(?![가-힣])|못|않|없|아니|싫|말아|마세요|하지 ?마"
)
_CLAUSE_END = re.compile(
    r"[.!?;,](?=[\s가-힣\u3040-\u9fff])|[。！？；，、\n]"
    r"|\s(?=(?:and|but|because|while|though|although|so)\s)"
    r"|(?<=[가-힣](?:는데|은데|인데|지만|니까|면서))\s|(?<=[가-힣]고)\s(?![있싶계])",
    re.IGNORECASE,
)
_FUNCTION_WORDS = frozenset(
    """a about all also am an and any are as at be been but by can d did do does for from had has
    have he her his how i if in is it its just ll m me my no not now of on or our re really s she so
    t that the their them there they this to user ve very was we were what when which who will with
    would you your don doesn didn isn
    저 나 제 내 우리 사용 고객 그 이 것 수 안 못 좀
    있다 있어 있음 있습 한다 해요 했다 합니 입니 이다
    은 는 가 을 를 에 에서 의 도 로 으로""".split()  # noqa: SIM905
)


def normal(text: str) -> str:
    """Normalise a text's case, spacing and final punctuation, for comparing."""
    return " ".join(normalized("NFKC", text).casefold().split()).rstrip(".!。 ")


def words(text: str) -> frozenset[str]:
    """The stems that carry meaning. What the filter removed counts for nothing."""
    found: set[str] = set()
    for word in _WORD.findall(_MASK.sub(" ", normal(text))):
        if "\u3040" <= word[0] <= "\u9fff":
            found.update(word[i : i + 2] for i in range(max(len(word) - 1, 1)))
            continue
        is_korean = "가" <= word[0] <= "힣"
        stem = _PARTICLE.sub("", word)[:2] if is_korean else _english_stem(word)
        if word not in _FUNCTION_WORDS and not (is_korean and stem in _FUNCTION_WORDS):
            found.add(stem)
    return frozenset(found)


def clauses(text: str) -> list[str]:
    """Cut a text where one statement is likely to end and another to begin."""
    return [clause.strip() for clause in _CLAUSE_END.split(text) if clause.strip()]


def share(part: frozenset[str], whole: frozenset[str]) -> float:
    """How much of `part` is in `whole`. 0 if there is nothing to compare."""
    return len(part & whole) / len(part) if part else 0.0


def restates(text: str, statement: str) -> bool:
    """Whether `text` holds most of what `statement` says."""
    return share(words(statement), words(text)) >= _MOST


def echoes(text: str, statement: str) -> bool:
    """As `restates`, but also under other Korean endings, or with other Chinese words between."""
    if restates(text, statement):
        return True
    if _is_latin(statement):
        return False
    from threadkeep._search.text import terms

    wanted, present = terms.query_words(statement), set(terms.index_terms(text))
    held = [
        word.text
        for word in wanted
        if sum(sign for term, sign in word.signs.items() if term in present) >= terms.WHOLE
    ]
    # One word, or lone characters, stand in many texts by chance.
    return len(held) >= max(_MOST * len(wanted), 2) and max(map(len, held)) > 1


def negates(text: str) -> bool:
    return _NEGATION.search(normal(text).replace("’", "'")) is not None


def is_translation(text: str, source: str) -> bool:
    return _is_latin(text) != _is_latin(source)


def _is_latin(text: str) -> bool:
    letters = [letter for letter in _MASK.sub("", text) if letter.isalpha()]
    return sum(letter > "\u024f" for letter in letters) * 5 <= len(letters)


@lru_cache(maxsize=8192)
def _english_stem(word: str) -> str:
    import Stemmer

    # Six letters also join forms that the stemmer keeps apart, such as allergy and allergic.
    stem: str = Stemmer.Stemmer("english", 0).stemWord(word)
    return stem[:6] if stem.isalpha() else stem
