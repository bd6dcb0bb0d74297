"""The days, months and years that a query names, in English or Korean."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from typing import Final

import numpy as np

from threadkeep._search.index.segments import Array
from threadkeep._storage.clock import DAY

_EPOCH: Final = date(1970, 1, 1)
_MONTHS: Final = (
    "jan",
    "feb",
    "mar",
    "apr",
    "may",
    "jun",
    "jul",
    "aug",
    "sep",
    "oct",
    "nov",
    "dec",
)
_MONTH: Final = (
    r"(?P<m>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_DAY: Final = r"(?P<d>[0-3]?[0-9])(?:st|nd|rd|th)?\b"
_YEAR: Final = r"(?P<y>(?:19|20)[0-9][0-9])"
_PATTERNS: Final = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"\b{_YEAR}[-./](?P<m>[01]?[0-9])[-./](?P<d>[0-3]?[0-9])(?![0-9])",
        rf"(?:{_YEAR}년 ?)?(?P<m>[01]?[0-9])월(?: ?(?P<d>[0-3]?[0-9])일)?",
        rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR}\b)?",
        rf"\b{_MONTH}\.? {_DAY}(?:,? ?{_YEAR}\b)?",
        rf"\b{_MONTH},? (?:of )?{_YEAR}\b",
        rf"\b(?:in|of|during|last|this|early|late|mid|since)[ -]{_MONTH}",
        rf"\b{_YEAR}(?:\b(?![-_./][0-9])|년)",
    )
]
# How many days back each starts and ends. They are wide, since people use them loosely.
_RELATIVE: Final = {
    re.compile(r"\byesterday\b|\blast night\b|어제\w*|어젯밤\w*", re.IGNORECASE): (1, 1),
    re.compile(r"\blast week(end)?\b|(지난|저번) ?주\w*", re.IGNORECASE): (13, 2),
    re.compile(r"\blast month\b|(지난|저번) ?달\w*", re.IGNORECASE): (60, 10),
}
_TOLD_WITHIN: Final = 7.0

Period = tuple[int | None, int | None, int | None]
"""Year, month and day, as far as they were given."""


class Dates:
    """The days, months and years that a query names."""

    def __init__(self, text: str, now: int) -> None:
        self._periods: list[Period] = []
        for pattern in _PATTERNS:
            if found := [_period(match.groupdict()) for match in pattern.finditer(text)]:
                self._periods += found
                text = pattern.sub(" ", text)
        self._ranges: list[tuple[int, int]] = []
        for pattern, (first, last) in _RELATIVE.items():
            text, count = pattern.subn(" ", text)
            if count:
                self._ranges.append((now // DAY - first, now // DAY - last))
        self.rest = text
        """The query without its dates."""

    def __bool__(self) -> bool:
        return bool(self._periods or self._ranges)

    def closeness(self, known: Array) -> Array:
        """1 for a day that is named, and less for those just after, when it may be told of."""
        near = np.zeros(len(known), np.float32)
        years = {(_EPOCH + timedelta(int(day))).year for day in known.clip(-700_000, 2_900_000)}
        for first, last in (*self._ranges, *self._named_ranges(years)):
            inside = np.where(known >= first, 1.0, 0.5 * np.exp(-np.abs(first - known) / 2))
            later = 0.8 * np.exp(-np.abs(known - last) / _TOLD_WITHIN)
            near = np.maximum(near, np.where(known > last, later, inside), dtype=np.float32)
        return near

    def _named_ranges(self, years: set[int]) -> Iterator[tuple[int, int]]:
        for given, month, day in self._periods[:16]:
            for year in [given] if given else years:
                with suppress(ValueError, OverflowError):  # no such day
                    first = date(year, month or 1, day or 1)
                    following = (first + timedelta(31 if month else 366)).replace(day=1)
                    start = (first - _EPOCH).days
                    yield start, start if day else (following - _EPOCH).days - 1


def _period(found: dict[str, str | None]) -> Period:
    year, month, day = found.get("y"), found.get("m"), found.get("d")
    if month and not month.isdigit():
        month = str(_MONTHS.index(month[:3].lower()) + 1)
    return (int(year) if year else None, int(month) if month else None, int(day) if day else None)
