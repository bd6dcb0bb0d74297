"""The operator's search of every session's text. It reads the logs, and no index of recall's."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from threadkeep._api.sessions.info import SessionInfo, describe_listed
from threadkeep._errors import CorruptionError, NotFoundError, log_warning
from threadkeep._log import edits
from threadkeep._log.catalog import Listed
from threadkeep._log.entries import Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record
from threadkeep._plain import normalized, require_text
from threadkeep._providers.parts import Message
from threadkeep._storage import clock

_LONGEST_QUERY = 1_000
_BEFORE, _AFTER = 60, 140  # characters of an excerpt, around the word
# Models and phones write curly marks where a keyboard has straight ones.
_QUOTES = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
_PHRASE_OR_WORD = re.compile(r'" ?([^" ][^"]*?) ?"|(\S+)')
_LETTERS = re.compile(r"[^\W\d_]+")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")


@dataclass(frozen=True, slots=True)
class SessionMatch:
    """A session that a search found, with its message that has the most of the words.

    `seq`, `at` and `role` are None, and `text` is the title, if no message has any.
    """

    session: SessionInfo
    seq: int | None
    at: datetime | None
    role: str | None
    text: str
    """An excerpt."""


def read_query(query: str) -> list[str]:
    """The words to look for. A phrase in quotes counts as one."""
    text = _folded(require_text(query, "query", limit=_LONGEST_QUERY))
    return list(dict.fromkeys(phrase or word for phrase, word in _PHRASE_OR_WORD.findall(text)))


def matches(
    words: Sequence[str], sessions: Iterable[Listed]
) -> Iterator[tuple[Listed, SessionMatch]]:
    for listed in sessions:
        try:
            found = listed.log.read(partial(_match, words, describe_listed(listed)))
        except NotFoundError:
            continue  # deleted since it was listed
        except CorruptionError as error:
            log_warning("search", "A damaged session was not searched. %s", error)
            continue
        if found:
            yield listed, found


def _match(words: Sequence[str], info: SessionInfo, reader: Reader) -> SessionMatch | None:
    seen = set(_among(words, info.title or ""))
    clues, most, match = [*map(_clue, words)], 0, SessionMatch(info, None, None, None, "")
    for one in edits.standing(reader.entries(), Kind.MESSAGE):
        # Text is stored as UTF-8, so most messages are ruled out without being decoded.
        stored = one.version.body
        if one.version.blobs or b"\\u" in stored or _among(clues, stored.decode(errors="replace")):
            message = Record.from_body(one.body(reader)).message
            found = _among(words, text := _text_of(message))
            seen.update(found)
            if len(found) > most:
                at = clock.to_datetime(one.original.at, one.original.offset)
                match = SessionMatch(info, one.original.seq, at, message.shown_role, text)
                most, first = len(found), found[0]
            if most == len(words):
                break
    if len(seen) < len(words):
        return None
    return replace(match, text=_around(first, match.text) if most else info.title or "")


def _clue(word: str) -> str:
    """What must stand in a message's stored bytes. JSON's numbers and constants are not text."""
    runs = (run for run in _LETTERS.findall(word) if run not in "true false null")
    return max(runs, key=len, default="")


def _text_of(message: Message) -> str:
    """Its text, results and arguments. Most tools' JSON spells all but ASCII in escapes."""
    text = "\n".join(filter(None, [message.shown_text, *(c.arguments for c in message.calls)]))
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def _folded(text: str) -> str:
    text = normalized("NFKC", text).casefold()
    for curly, straight in _QUOTES.items():
        text = text.replace(curly, straight)
    return " ".join(text.split())


def has_all(words: Sequence[str], text: str) -> bool:
    return len(_among(words, text)) == len(words)


def _among(words: Sequence[str], text: str) -> list[str]:
    folded = _folded(text)
    return [word for word in words if word in folded]


def _around(word: str, text: str) -> str:
    # Folding changes lengths, so the place is the shortest beginning that holds the word.
    end = bisect_left(range(len(text)), True, key=lambda size: word in _folded(text[:size]))
    low, high = max(end - len(word) - _BEFORE, 0), end + _AFTER
    return "…" * (low > 0) + text[low:high] + "…" * (high < len(text))
