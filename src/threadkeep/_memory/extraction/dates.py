"""Finds the day that a sentence speaks of, counting from the day on which it was written."""

import re
from collections.abc import Callable
from datetime import date, timedelta

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_KOREAN_WEEKDAYS = "월화수목금토일"
_COUNTS = {
    **{
        word: n
        for n, word in enumerate(
            ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], 1
        )
    },
    "a": 1,
    "an": 1,
    "한": 1,
    "두": 2,
    "세": 3,
    "네": 4,
    "일": 1,
}
_KOREAN_DAYS = {"하루": 1, "이틀": 2, "사흘": 3, "나흘": 4, "닷새": 5, "열흘": 10, "보름": 15}
_NAMED_DAYS = {
    r"\bday before yesterday\b|그저께|그제(?![가-힣])": -2,
    r"\bday after tomorrow\b|모레": 2,
    r"\byesterday\b|\blast night\b|어제|어젯밤|昨日|昨天": -1,
    r"\btomorrow\b|내일|明日|明天": 1,
    r"\btoday\b|\btonight\b|\bthis (?:morning|afternoon|evening)\b|오늘|今日|今天": 0,
}
_COUNT = r"(\d{1,3}|" + "|".join(_COUNTS) + ")"
_MONTH = (
    r"(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"(\d{1,2})(?:st|nd|rd|th)?"
_WEEK_STEPS = {"지난": -1, "저번": -1, "이번": 0, "다음": 1}

Rule = Callable[[re.Match[str], date], date]


def day_spoken_of(sentence: str, written: date) -> date | None:
    """Find the one day that a sentence names, if it does. "Last month" names none."""
    text, found = sentence.casefold(), set()
    for pattern, rule in _RULES:
        for match in re.finditer(pattern, text):
            try:
                found.add(rule(match, written))
            except (ValueError, OverflowError):
                return None
        text = re.sub(pattern, " ", text)
    return found.pop() if len(found) == 1 else None


def _span(count: str, unit: str) -> timedelta:
    days = 7 if unit.startswith(("week", "주")) else 1
    return timedelta(days * (int(count) if count.isdigit() else _COUNTS[count]))


def _english_weekday(match: re.Match[str], written: date) -> date:
    ahead = (_WEEKDAYS.index(match[2]) - written.weekday()) % 7
    return written + timedelta(ahead - 7 if match[1] == "last" else ahead or 7)


def _korean_weekday(match: re.Match[str], written: date) -> date:
    ahead = _KOREAN_WEEKDAYS.index(match[3]) - written.weekday()
    if not match[2] and _WEEK_STEPS[match[1]] < 0:
        return written + timedelta(ahead % 7 - 7)
    return written + timedelta(ahead + 7 * _WEEK_STEPS[match[1]])


def _month(name: str) -> int:
    return _MONTHS.split().index(name[:3]) + 1


def _after(days: int) -> Rule:
    return lambda _, written: written + timedelta(days)


_RULES: list[tuple[str, Rule]] = [
    (
        r"(?<!\d)(\d{4})(?:-|년 ?|\. ?)(\d\d?)(?:-|월 ?|\. ?)(\d\d?)(?!\d)일?",
        lambda m, _: date(int(m[1]), int(m[2]), int(m[3])),
    ),
    (rf"\b{_MONTH} {_DAY},? (\d{{4}})\b", lambda m, _: date(int(m[3]), _month(m[1]), int(m[2]))),
    (rf"\b{_DAY} {_MONTH},? (\d{{4}})\b", lambda m, _: date(int(m[3]), _month(m[2]), int(m[1]))),
    (rf"\b{_COUNT} (days?|weeks?) ago\b", lambda m, on: on - _span(m[1], m[2])),
    (rf"\b{_COUNT} (days?|weeks?) from (?:now|today)\b", lambda m, on: on + _span(m[1], m[2])),
    (
        rf"(?<![\w])(?<!월 ){_COUNT} ?(일|주일?) ?(전|후|뒤)(?!마다|까지)",
        lambda m, on: on + _span(m[1], m[2]) * (-1 if m[3] == "전" else 1),
    ),
    (
        rf"({'|'.join(_KOREAN_DAYS)}) ?(전|후|뒤)(?!마다|까지)",
        lambda m, on: on + timedelta(_KOREAN_DAYS[m[1]]) * (-1 if m[2] == "전" else 1),
    ),
    (rf"\b(last|next) ({'|'.join(_WEEKDAYS)})\b", _english_weekday),
    (rf"(지난|저번|이번|다음) ?(주)? ?([{_KOREAN_WEEKDAYS}])요일", _korean_weekday),
    *((pattern, _after(days)) for pattern, days in _NAMED_DAYS.items()),
]
