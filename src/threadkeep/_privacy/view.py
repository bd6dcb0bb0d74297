"""The form of a text that the rules read, and the way from its offsets back to the original."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from typing import Final, NamedTuple


class Finding(NamedTuple):
    start: int
    end: int
    kind: str


_INVISIBLE: Final = (
    "\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
)
_DASHES: Final = "\u2010-\u2013\u2212\ufe63"
_SPACES: Final = "\xa0\u2000-\u200a\u202f\u205f\u3000"
_DIGITS: Final = "\u0660-\u0669\u06f0-\u06f9\u0966-\u096f"
# U+0130 is the one letter whose lower case is longer, which would shift every offset after it.
_DISGUISED: Final = re.compile(
    f"[{_INVISIBLE}{_DASHES}{_SPACES}{_DIGITS}\u0130\u1100-\u1112\uff01-\uff5e\U0001d400-\U0001d7ff]"
    "(?:(?<=[\u1100-\u1112])[\u1161-\u1175][\u11a8-\u11c2]?)?"
)
_IS_INVISIBLE: Final = re.compile(f"[{_INVISIBLE}]").match
_IS_DASH: Final = re.compile(f"[{_DASHES}]").match


def _undisguised(piece: str) -> str:
    if _IS_INVISIBLE(piece):
        return ""
    if _IS_DASH(piece):
        return "-"
    if piece.isdecimal():
        return str(int(piece))
    return "I" if piece == "\u0130" else unicodedata.normalize("NFKC", piece)


class View:
    """`text` has plain digits, letters and spaces, whole Hangul syllables and nothing invisible.

    `lower` and `ascii` (other characters become "?") have the same offsets as `text`.
    """

    __slots__ = ("_ends", "_shifts", "ascii", "lower", "text")

    def __init__(self, original: str) -> None:
        self._ends: list[int] = []
        self._shifts = [0]
        self.text = original if original.isascii() else _DISGUISED.sub(self._fold, original)
        self.lower = self.text.lower()
        self.ascii = self.text.encode("ascii", "replace")

    def _fold(self, match: re.Match[str]) -> str:
        folded = _undisguised(match[0])
        if lost := len(match[0]) - len(folded):
            self._shifts.append(self._shifts[-1] + lost)
            self._ends.append(match.end() - self._shifts[-1])
        return folded

    def in_original(self, finding: Finding) -> Finding:
        start, end = (at + self._shifts[bisect_right(self._ends, at)] for at in finding[:2])
        return Finding(start, end, finding.kind)

    def before(self, at: int, reach: int) -> str:
        return self.lower[max(0, at - reach) : at]

    def places(self, cue: str) -> Iterator[int]:
        at = self.lower.find(cue)
        while at >= 0:
            yield at
            at = self.lower.find(cue, at + len(cue))


def byte_classes(**members: str) -> bytes:
    """A table for `bytes.translate` that gives each member its class's letter, and the rest "."."""
    letters = {ord(member): ord(name) for name, group in members.items() for member in group}
    return bytes(letters.get(byte, ord(".")) for byte in range(256))


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compiles on first use. ASCII mode puts a boundary between a value and a Korean particle."""
    return re.compile(pattern, re.ASCII)
