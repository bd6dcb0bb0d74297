"""Checks a model's statement against the entries that it cites. Nothing here trusts the model."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from threadkeep._context.identifiers import in_text
from threadkeep._context.render.previews import full_text
from threadkeep._log.summaries import Claim, Source
from threadkeep._providers.parts import Call, Message, Result, Text

LEAST_SUPPORT = 0.5
_SHORTEST_QUOTE_BYTES = 8
_SENTENCE_REACH = 240
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[。！？\n]")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_QUOTED = re.compile(r'"([^"\n]{2,})"')
_WORD = re.compile(r"[a-z]+|[^\W\da-z_]+")
_STRAIGHT_QUOTES = str.maketrans("“”‘’", "\"\"''")
_CREDITS_USER = re.compile(
    r"\b(?:user|customer|client)\b(?! to\b)[^.]{0,24}?\b"
    r"(?:ask|request|want|approv|confirm|agree|authori[sz]|said|says|told|prefer|decid|consent)"
    r"|\bby the (?:user|customer|client)\b"
    r"|\b(?:user|customer|client)'s (?:request|approval|consent|wish|instruction)"
    r"|(?:사용자|고객)님?(?:이|가|은|는|께서|의 (?:요청|승인|동의))",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"\b(?:not|no|never|none|cannot|unable|without|fail(?:s|ed)?|denied|refused)\b|n't\b"
    r"|않|없|못|아니|아닙|실패|불가|지 ?[마말]"
    r"|(?<!\w)안(?: |[돼되됩됐])",
    re.IGNORECASE,
)
# Words that report speech or hold a sentence together, and so need no source.
_FILLER = frozenset(
    """a about after also an and are as ask asked asks assistant at be been before but by client
    customer do does for from had has have he her his in into is it its mentioned of on or request
    requested requests s said says she so stated that the their them then they this to told tool
    user want wanted wants was were which who will with would
    사용자 고객 요청 원함 한다 했다 있다""".split()  # noqa: SIM905
)
_KOREAN_FILLER = frozenset(word[:2] for word in _FILLER if not word.isascii())
# Stems that two sentences often share whatever they are about.
_NO_SUBJECT = frozenset(
    """all alwa any can coul don get here how just know let like make must need neve not now one
    only our plea shou some than ther what when you your 저는 제가 나는 내가 있어 없어 주세 해주
    합니 입니 절대 그리 그럼 이제""".split()  # noqa: SIM905
)


class Unfounded(Exception):
    """Why a statement cannot be kept."""


@dataclass(frozen=True, slots=True)
class Passage:
    """What one speaker said in one entry."""

    seq: int
    source: Source
    text: str


@dataclass(frozen=True, slots=True)
class Grounds:
    """What the cited entries bear out."""

    entries: tuple[int, ...]
    quote: str  # widened to whole sentences, so that a "not" cannot be cut off
    support: float  # the share of the statement's words that the entries have
    adds_to_quote: bool
    agrees: bool  # the statement and the quote both deny something, or neither does


def passages(seq: int, message: Message) -> Iterator[Passage]:
    """Who said what in a message. System text and thinking are nobody's word."""
    for part in message.parts:
        if isinstance(part, Result):
            yield Passage(seq, "tool", full_text(part))
        elif isinstance(part, Call):
            yield Passage(seq, "assistant", f"{part.name}({part.arguments})")
        elif isinstance(part, Text) and message.author != "system" and part.text.strip():
            yield Passage(seq, message.author, part.text)


def check(
    text: str,
    source: Source,
    entries: Sequence[int],
    quote: str,
    known: Mapping[int, Sequence[Passage]],
) -> Grounds:
    """Raises Unfounded unless `source` said the quote, and the entries hold every identifier."""
    cited = tuple(dict.fromkeys(entries))
    if not cited:
        raise Unfounded("it cites no entry")
    for seq in cited:
        if seq not in known:
            raise Unfounded(f"it cites entry {seq}, which is not among the messages")
    text = tidy(text)
    refuse_crediting(text, source)
    everything = [passage for seq in cited for passage in known[seq]]
    said = [tidy(passage.text) for passage in everything if passage.source == source]
    found = next(filter(None, (_in_context(tidy(quote), passage) for passage in said)), None)
    if found is None:
        raise Unfounded(f"its quote is not in what the {source} said there")
    # What is the user's rests on the user's words alone.
    grounds = "\n".join(said if source == "user" else (tidy(p.text) for p in everything)).casefold()
    if missing := _missing_fact(text, grounds):
        raise Unfounded(f"{missing!r:.60} is not in the entries that it cites")
    words = _stems(text)
    supported = sum(word in grounds for word in words)
    adds = any(word not in found.casefold() for word in words)
    agrees = bool(_NEGATION.search(text)) == bool(_NEGATION.search(found))
    return Grounds(cited, found, supported / len(words) if words else 1.0, adds, agrees)


def refuse_retiring(old: Claim, new: Claim) -> None:
    """Raises Unfounded unless a checked claim is evidence against an earlier one."""
    if old.by == "user" and new.by != "user":
        raise Unfounded(f"the {new.by}'s word cannot retire the user's")
    if _subjects(old).isdisjoint(_subjects(new)):
        raise Unfounded("the claim that would retire it is about something else")


def _subjects(claim: Claim) -> set[str]:
    said = f"{claim.text} {claim.quote}"
    stems = {stem[:4] for stem in _stems(said) if len(stem) > (2 if stem.isascii() else 1)}
    return (stems - _NO_SUBJECT) | {one.value for one in in_text(said)}


def refuse_crediting(text: str, source: Source) -> None:
    if source != "user" and _CREDITS_USER.search(text):
        raise Unfounded(f"it credits the user with the {source}'s word")


def tidy(text: str) -> str:
    """Normalise a text to the spelling in which texts are compared and kept."""
    text = unicodedata.normalize("NFC", text.encode("utf-8", "replace").decode())
    return re.sub(r"[^\S\n]+", " ", text.translate(_STRAIGHT_QUOTES)).strip()


def _in_context(quote: str, passage: str) -> str | None:
    words = quote.strip("\"' .…").split()
    if not words or (len(quote.encode()) < _SHORTEST_QUOTE_BYTES and len(passage) > len(quote) + 2):
        return None
    match = re.search(r"\s+".join(map(re.escape, words)), passage, re.IGNORECASE)
    if match is None:
        return None
    low, high = max(match.start() - _SENTENCE_REACH, 0), match.end() + _SENTENCE_REACH
    start = max(
        (end.end() for end in _SENTENCE_END.finditer(passage, low, match.start())), default=low
    )
    end = _SENTENCE_END.search(passage, match.end() - 1, high)
    return " ".join(passage[start : end.end() if end else high].split())


def _missing_fact(text: str, grounds: str) -> str | None:
    for literal in [*(one.value for one in in_text(text)), *_QUOTED.findall(text)]:
        if literal.casefold().rstrip(".,") not in grounds:
            return str(literal)
    numbers = {_plain_number(number) for number in _NUMBER.findall(grounds)}
    numbers.update(_plain_number(number) for number in re.findall(r"\d+(?:\.\d+)?", grounds))
    return next((n for n in _NUMBER.findall(text) if _plain_number(n) not in numbers), None)


def _plain_number(number: str) -> str:
    return re.sub(r"\.0+$", "", number.replace(",", "")).lstrip("0")


def _stems(text: str) -> list[str]:
    """The opening of each word that carries meaning, which survives most inflection."""
    stems = []
    for word in _WORD.findall(text.casefold()):
        stem = word[: max(len(word) - 3, 4)] if word.isascii() else word[:2]
        if word not in _FILLER and not (not word.isascii() and stem in _KOREAN_FILLER):
            stems.append(stem)
    return stems
