"""Reads a time as people and programs spell it. A time with no zone is UTC."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from threadkeep._plain import Refusal

_UNIX = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.년] ?(\d\d?)[-/.월] ?(\d\d?)[.일]?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})")
_NAMED_MONTH = re.compile(r"(?:[a-z]+,? )?(\d\d?[ -][a-z]+[ -]|[a-z]+\.? \d\d?,? )\d{4}", re.I)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(
    r"(?:[ ,T]+(?:at )?(오전|오후)? ?(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)?)?"
    r" ?(?:UTC|GMT|Z)?([+-]\d\d(?::?\d\d)?)?",
    re.I,
)
_COMPACT = re.compile(r"((?:19|20)\d{6})[ _-]?(\d{4}|\d{6})(?:(?<=\d{14})(\d{3}))?")
_RESPELLINGS: tuple[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]], ...] = (
    # JavaScript, Java and Go name the zone after its offset.
    (re.compile(r"([+-]\d\d:?\d\d) ?(?:\(.+\)|\[.+\]|[A-Z]{3,5})$"), r"\1"),
    (re.compile(r" ?\(?KST\)?$"), "+09:00"),
    (re.compile(r" ?(?:\([월화수목금토일]\)|[월화수목금토일]요일)"), ""),
    (re.compile(r"시 ?(\d\d?)분(?: ?(\d\d?)초)?"), lambda m: f":{m[1]:0>2}:{m[2] or 0:0>2}"),
    (re.compile(r"(\d)(?:st|nd|rd|th)\b"), r"\1"),
)
_LAST_UNIX_SECOND = 1e11


def to_moment(value: object) -> datetime:
    """Read a time. Raises Refusal for what is not one, or could be either of two."""
    text = " ".join(str(value).split()) if type(value) in (str, int, float) else ""
    if (date := _YEAR_LAST.match(text)) and _is_ambiguous(int(date[1]), int(date[3])):
        raise Refusal(
            f"is {text!r:.60}, where either number could be the month. Write the year first, "
            "as in '2026-03-01T09:30+09:00'."
        )
    readers: tuple[Callable[[str], datetime], ...] = (
        _compact,
        _unix,
        datetime.fromisoformat,
        _spelled,
        _mail,
        lambda text: datetime.strptime(text, "%a %b %d %H:%M:%S %Y"),
    )
    text = text[:100]
    for pattern, spelling in _RESPELLINGS:
        text = pattern.sub(spelling, text)
    for read in readers:
        with suppress(ValueError, OverflowError, OSError):
            moment = read(text)
            moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
            moment.astimezone(UTC)  # overflows at either end of the calendar
            return moment
    raise Refusal(
        f"is {value!r:.60}, which is not a time. Give Unix seconds, or ISO 8601 text "
        "such as '2026-03-01T09:30+09:00'."
    )


def _is_ambiguous(first: int, second: int) -> bool:
    return first != second and max(first, second) <= 12


def _compact(text: str) -> datetime:
    """Read digits such as 20260321213000, which as Unix time would be before 1977 or after 2500."""
    if not (parts := _COMPACT.fullmatch(text)):
        raise ValueError(text)
    return datetime.fromisoformat(f"{parts[1]}T{parts[2]:0<6}.{parts[3] or 0}")


def _unix(text: str) -> datetime:
    if not _UNIX.fullmatch(text) or _COMPACT.fullmatch(text):
        raise ValueError(text)
    seconds = float(text)
    while seconds >= _LAST_UNIX_SECOND:  # milli-, micro- or nanoseconds
        seconds /= 1000
    return datetime.fromtimestamp(seconds, UTC)


def _spelled(text: str) -> datetime:
    if date := _YEAR_FIRST.match(text):
        year, month, day = map(int, date.groups())
    elif date := _YEAR_LAST.match(text):
        year, (month, day) = int(date[4]), sorted((int(date[1]), int(date[3])))
    elif date := _NAMED_MONTH.match(text):
        number, name = sorted(re.findall(r"\w+", date[1].lower()))
        year, month, day = int(date[0][-4:]), _MONTHS.index(name[:3]) + 1, int(number)
    if not date or not (clock := _CLOCK.fullmatch(text, date.end())):
        raise ValueError(text)
    hour, half = int(clock[2] or 0), (clock[1] or clock[4] or "").upper()
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half in ("PM", "오후"))
    time = f"{hour:02}{clock[3] or ':00'}{clock[5] or ''}"
    return datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{time}")


def _mail(text: str) -> datetime:
    moment = parsedate_to_datetime(text)
    # The parser passes over what it does not know, such as "PM" or the name of a zone.
    if moment.tzinfo is None or re.search(r"\b[AP]M\b", text, re.I):
        raise ValueError(text)
    return moment
