"""The operator's search of every session's text. It reads the logs, and no index of recall's."""

import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from threadkeep._api.sessions.history import Entry, to_message
from threadkeep._api.sessions.info import SessionInfo, describe_listed
from threadkeep._errors import CorruptionError, NotFoundError, log_warning
from threadkeep._log import edits
from threadkeep._log.catalog import Listed
from threadkeep._log.entries import Kind
from threadkeep._log.reader import Reader
from threadkeep._plain import require_text

_LONGEST_QUERY = 1_000
_BEFORE, _AFTER = 60, 140  # characters of an excerpt, around the word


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
    """The words to look for, or the one phrase that stands in quotes."""
    text = _folded(require_text(query, "query", limit=_LONGEST_QUERY))
    if text.startswith(('"', "“")) and text.endswith(('"', "”")) and text[1:-1].strip():
        return [text[1:-1].strip()]
    return list(dict.fromkeys(text.split()))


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
    best: tuple[list[str], Entry | None] = [], None
    for one in edits.standing(reader.entries(), Kind.MESSAGE):
        # Text is stored as UTF-8, so most messages are ruled out without being decoded.
        if one.version.blobs or _among(words, one.version.body.decode(errors="replace")):
            message = to_message(reader, one)
            found = _among(words, message.text or "")
            seen.update(found)
            if len(found) > len(best[0]):
                best = found, message
            if len(found) == len(words):
                break
    if len(seen) < len(words):
        return None
    if (shown := best[1]) is None:
        return SessionMatch(info, None, None, None, info.title or "")
    return SessionMatch(
        info, shown.seq, shown.at, shown.role, _around(best[0][0], shown.text or "")
    )


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _among(words: Sequence[str], text: str) -> list[str]:
    folded = _folded(text)
    return [word for word in words if word in folded]


def _around(word: str, text: str) -> str:
    # Folding changes lengths, so the place is the shortest beginning that holds the word.
    end = bisect_left(range(len(text)), True, key=lambda size: word in _folded(text[:size]))
    low, high = max(end - len(word) - _BEFORE, 0), end + _AFTER
    return "…" * (low > 0) + text[low:high] + "…" * (high < len(text))
