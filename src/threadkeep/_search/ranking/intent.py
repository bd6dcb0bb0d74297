"""What a query asks for, beside its words: whose speech, which dates, and what sort of answer."""

import re
from dataclasses import dataclass, replace
from typing import Final

from threadkeep._search.ranking.dates import Dates
from threadkeep._search.ranking.small_talk import Sentence, sentences
from threadkeep._search.text.passages import Trait
from threadkeep._search.text.terms import FAINT, Word, query_words

_ASKS_FOR: Final = {
    Trait.DATED: re.compile(
        r"\bwhen (did|was|is|will|do|does|were|are)\b|\bhow long\b|언제|며칠"
        r"|\b(what|which) (day|date|month|year)\b"
    ),
    Trait.NAMES: re.compile(
        r"\b(where|who|which|names?|called|titles?|cit(y|ies)|countr(y|ies)|states?|places?|books?"
        r"|movies?)\b"
    ),
    Trait.COUNTS: re.compile(r"\bhow (many|much|long|old|often)\b|얼마|몇"),
}
_ASKS_OF_ASSISTANT: Final = re.compile(
    r"\byou (\w+ )?(said|say|told|tell me about|gave|wrote|recommended|suggested|mentioned|listed"
    r"|provided|explained)\b|\bdid you\b|\byour (answer|advice|suggestion|recommendation|list)"
    r"|네가|니가|(추천|제안|설명)(해 ?[준줬주]|했|한)|(알려|말해) ?(준|줬|주신|주셨)"
)
_JOINS_NAMES: Final = re.compile(
    r"(?:['’]s| \w+)? (?:and|or|vs)\b|\s*[,&/]|[이씨님 ]*(?:[와과랑나]|하고) |\s*$"
)
_OBJECT: Final = re.compile("[이씨님 ]*(?:에게|한테|께 |[을를] )")  # Korean may put it first
_DATE_IMPORTANCE: Final = 0.2


@dataclass(frozen=True, slots=True)
class Intent:
    """What a query asks for: its words, and any speakers, dates and sort of answer."""

    text: str
    words: list[Word]
    speakers: list[int]
    """Those named who are likely to have said the answer."""
    dates: Dates
    asks_for: list[Trait]
    """What a text that answers it is likely to have: a date, a name or a number."""
    asks_of_assistant: bool
    sentences: list[Sentence]
    looks_back: bool
    """Whether it asks about the writer, about someone who spoke, or about what was said."""

    @property
    def asks(self) -> bool:
        """Whether it may be a question, as a few keywords may. An answer can span several turns."""
        return self.looks_back or len(self.sentences) == 1


def read(text: str, speakers: dict[int, set[str]], now: int) -> Intent:
    """Work out a query's intent. A name or a date says where to look, so it weighs little."""
    dates, words, lowered = Dates(text, now), query_words(text), text.lower()
    given = {word.bare for word in words} | {word.text for word in words}
    named = [number for number, name in speakers.items() if name & given]
    names = {part for number in named for part in speakers[number]}
    undated = {word.text for word in query_words(dates.rest)} if dates else given

    def weighed(word: Word) -> Word:
        if word.text in names or word.bare in names:
            return replace(word, importance=FAINT)
        return word if word.text in undated else replace(word, importance=_DATE_IMPORTANCE)

    asks_for = [trait for trait, pattern in _ASKS_FOR.items() if pattern.search(lowered)]
    of_assistant = bool(_ASKS_OF_ASSISTANT.search(lowered))
    parts = sentences(text)
    back = bool(named) or of_assistant or any(one.of_self for one in parts)
    named = _subjects(lowered, {number: speakers[number] for number in named})
    return Intent(text, [*map(weighed, words)], named, dates, asks_for, of_assistant, parts, back)


def _subjects(text: str, named: dict[int, set[str]]) -> list[int]:
    """Of several speakers the first, unless they form a list. "Did Ana help Bo?" asks of Ana."""
    patterns = {n: "|".join(rf"\b{re.escape(part)}" for part in name) for n, name in named.items()}
    found = {n: match for n, pattern in patterns.items() if (match := re.search(pattern, text))}
    if len(found) < max(len(named), 2):
        return [*named]
    first, second, *_ = sorted(found, key=lambda number: found[number].start())
    between = text[found[first].end() : found[second].start()]
    if _JOINS_NAMES.match(between):
        return [*named]
    return [second if _OBJECT.match(between) else first]
