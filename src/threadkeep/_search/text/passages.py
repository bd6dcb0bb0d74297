"""What is searchable in a message, masked and cut into passages."""

import re
import zlib
from dataclasses import dataclass
from enum import IntEnum
from typing import Final

from threadkeep._providers.parts import Call, Media, Message, Result, Text, leaves, to_json
from threadkeep._search.query import Mask, Reach, Role
from threadkeep._search.text.word_lists import IRREGULAR

_LONGEST: Final = 900
_LONG: Final = 250
_BREAKS: Final = ("\n\n", "\n", ". ", "? ", "! ", "。", "}, ", ", ", " ", ",")
# Frameworks store the requests that we built, and tools return what we recalled.
_OPENING: Final = re.compile(r"<threadkeep:([\w-]{1,40})[^<>]{0,200}>")
_CLOSING: Final = re.compile(r"</threadkeep:[\w-]{1,40}>")
# Open models write their thinking into the text, unless their server takes it out.
_THINKING: Final = re.compile(
    r"<(think|thinking|thought|reasoning|scratchpad)>.*?(?:</\1>|\Z)"
    r"|\A(?:(?!<think>).)*?</think>",  # a chat template may hold the opening tag
    re.DOTALL,
)
_SURROGATE: Final = re.compile("[\ud800-\udfff]")


class Trait(IntEnum):
    """Bits that say what sort of text a passage is. They are stored."""

    ASKS = 1
    PERSONAL = 2  # the writer speaks of themselves
    DATED = 4  # it says when something happens
    ATTACHED = 8  # it is from a file that the user sent
    PRIVATE = 16  # its session shares nothing with others
    NAMES = 32  # it has a name or a title
    COUNTS = 64  # it has a number
    RECOUNTS = 128  # the writer tells what they did
    LONG = 256  # by its bytes, since a Korean or Chinese character says more than a letter


_TRAITS: Final = {
    Trait.ASKS: re.compile("[?？]"),
    Trait.PERSONAL: re.compile(
        r"\b(?:i|my|we|our|저는|제가|나는|내가|난|제|내|우리|저희)\b|[我私僕俺]|ฉัน|ผม"
    ),
    Trait.RECOUNTS: re.compile(
        rf"\b(?:i|we)(?:['’]ve)? (?:\w+ )?(?:\w+ed|had|been|did|{'|'.join(IRREGULAR)})\b"
        r"|[았었였했갔왔샀봤됐]"
    ),
    Trait.COUNTS: re.compile(r"\d|\b(?:two|three|four|five|six|seven|eight|nine|ten|twice)\b"),
    Trait.DATED: re.compile(
        r"\b(?:yesterday|today|tomorrow|tonight|ago|recently|since|(?:19|20)\d\d"
        r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|(?:last|next) \w+"
        r"|week|weekend|month|year)s?\b"
        r"|어제|오늘|내일|지난|작년|내년|다음 ?[주달]|요일|\d[년월일]"
    ),
}
_OF_A_TOOL: Final = (Trait.ASKS, Trait.COUNTS, Trait.DATED)  # its "I" is not the user
_NAME: Final = re.compile(r'[a-z] [A-Z][a-z]{2}|(?:^| )["“]\w')


@dataclass(frozen=True, slots=True)
class Passage:
    """A piece of a message or document that is short enough to be one hit."""

    text: str
    role: Role | None = None
    speaker: str | None = None
    attached: bool = False

    @property
    def reach(self) -> Reach:
        if self.role == "tool" and not self.attached:
            return Reach.TOOLS
        return Reach.USER if self.role == "user" else Reach.SPEECH


def searchable(message: Message, mask: Mask) -> list[Passage]:
    """A message's texts, speech first, yet to be masked and cut. Files count as a tool's."""
    if (author := message.author) == "system":
        return []
    speaker = clean(message.speaker, mask)[:100] if message.speaker else None
    attached = author == "user" and not message.results
    return [
        Passage(spoken(message.text, author), author, speaker),
        Passage(without_ours("\n".join(_handled(message))), "tool", attached=attached),
    ]


def spoken(text: str, author: str) -> str:
    """A message's text as the other side read it."""
    return without_ours(_THINKING.sub("", text) if author == "assistant" and "<" in text else text)


def traits(passage: Passage, private: bool) -> int:
    lowered = passage.text.lower()
    possible = _OF_A_TOOL if passage.role == "tool" else _TRAITS
    found: int = sum(trait for trait in possible if _TRAITS[trait].search(lowered))
    found |= Trait.NAMES * bool(_NAME.search(passage.text))
    found |= Trait.LONG * (len(passage.text.encode()) > _LONG)
    return found | Trait.ATTACHED * passage.attached | Trait.PRIVATE * private


def digest(passage: Passage) -> int:
    """Hash a passage's words and speaker, so that a repeat is known without being read."""
    return zlib.crc32(" ".join([passage.speaker or "", *passage.text.casefold().split()]).encode())


def clean(text: str, mask: Mask) -> str:
    """Masked, and safe to encode."""
    return mask(text if text.isascii() else _SURROGATE.sub("\ufffd", text)) if text else ""


def cut(text: str) -> list[str]:
    pieces, start = [], 0
    while (left := len(text) - start) > _LONGEST:
        reach = min(_LONGEST, left * 2 // 3)  # leaves no scrap at the end
        breaks = ((text.rfind(mark, start + reach // 2, start + reach), mark) for mark in _BREAKS)
        end = next((at + len(mark) for at, mark in breaks if at >= 0), start + reach)
        pieces.append(text[start:end])
        start = end
    return [stripped for piece in (*pieces, text[start:]) if (stripped := piece.strip())]


def _handled(message: Message) -> list[str]:
    texts = []
    for part in message.parts:
        if isinstance(part, Call):
            texts.append(f"{part.name} {to_json(part.input)}")
        for leaf in leaves([part]):
            if isinstance(leaf, Text) and isinstance(part, Result):
                texts.append(_unescaped(leaf.text))
            elif isinstance(leaf, Media) and leaf.readable_text:
                texts.append(leaf.readable_text)
    return texts


def _unescaped(text: str) -> str:
    """`json.dumps` writes Korean as escapes, which no query would meet."""
    if "\\u" not in text or text.lstrip()[:1] not in '{["':
        return text
    return re.sub(r"\\\\|\\u([0-9a-cefA-CEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2})", _letter, text)


def _letter(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else escape[0]


def without_ours(text: str) -> str:
    """Remove what threadkeep itself put into a request or a tool's result."""
    last_closed = {closing[0]: closing.start() for closing in _CLOSING.finditer(text)}
    kept, done = [], 0
    for opening in _OPENING.finditer(text) if last_closed else ():
        closing = f"</threadkeep:{opening[1]}>"
        if opening.start() >= done and last_closed.get(closing, -1) >= opening.end():
            kept.append(text[done : opening.start()])
            done = text.index(closing, opening.end()) + len(closing)
    return "".join([*kept, text[done:]])
