"""Who said what in a message, and where a quote stands in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from threadkeep._context.identifiers import in_text
from threadkeep._context.render.previews import full_text
from threadkeep._log.summaries import Source
from threadkeep._plain import normalized
from threadkeep._providers.parts import Call, Message, Result, Text

_SHORTEST_QUOTE_BYTES = 8
_SENTENCE_REACH = 240
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[。！？\n]")
_QUOTED = re.compile(r'"([^"\n]{2,})"')
_STRAIGHT_QUOTES = str.maketrans("“”‘’", "\"\"''")


class Unfounded(Exception):
    """Why a statement cannot be kept."""


@dataclass(frozen=True, slots=True)
class Passage:
    """What one speaker said in one entry."""

    seq: int
    source: Source
    text: str
    call: str | None = None  # the id of the tool call that it is, or that it answers
    is_error: bool = False


def passages(seq: int, message: Message) -> Iterator[Passage]:
    """Who said what in a message. System text and thinking are nobody's word."""
    for part in message.parts:
        if isinstance(part, Result):
            yield Passage(seq, "tool", full_text(part), part.id, part.is_error)
        elif isinstance(part, Call):
            yield Passage(seq, "assistant", f"{part.name}({part.arguments})", part.id)
        elif isinstance(part, Text) and message.author != "system" and part.text.strip():
            yield Passage(seq, message.author, part.text)


def tidy(text: str) -> str:
    """Normalise a text to the spelling in which texts are compared and kept."""
    text = normalized("NFC", text.encode("utf-8", "replace").decode())
    return re.sub(r"[^\S\n]+", " ", text.translate(_STRAIGHT_QUOTES)).strip()


def in_context(quote: str, passage: str, *, may_answer: bool = False) -> str | None:
    """The sentences that hold a quote. With `may_answer`, a "Yes" or an opening is enough."""
    words = quote.strip("\"' .…").split()
    is_short = len(quote.encode()) < _SHORTEST_QUOTE_BYTES and len(passage) > len(quote) + 2
    opens = may_answer and passage.casefold().startswith(" ".join(words).casefold())
    pattern = r"\s+".join(map(re.escape, words))
    if not words:
        return None
    if is_short and not opens:
        from threadkeep._search.ranking.small_talk import is_yes_or_no

        if not (may_answer and is_yes_or_no(quote)):
            return None
        pattern = rf"(?<!\w){pattern}(?!\w)"  # as in "Oh no, none"
    match = re.search(pattern, passage, re.IGNORECASE)
    if match is None:
        return None
    low, high = max(match.start() - _SENTENCE_REACH, 0), match.end() + _SENTENCE_REACH
    start = max(
        (end.end() for end in _SENTENCE_END.finditer(passage, low, match.start())), default=low
    )
    end = _SENTENCE_END.search(passage, match.end() - 1, high)
    return " ".join(passage[start : end.end() if end else high].split())


def literals(text: str) -> list[str]:
    """The codes and quoted phrases of a claim, which its source must spell the same way."""
    return [*(one.value for one in in_text(text)), *_QUOTED.findall(text)]
