"""Finds the day that a statement speaks of, counted from when it was written. In doubt, none."""

import re
from collections.abc import Callable
from datetime import date, timedelta

from threadkeep._memory.words import clauses, words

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
# In Korean a day is a word of its own, and no part of one such as 국내일주 or 내일신문.
_ALONE = (
    r"(?<![가-힣]){}(?=(?:밤|저녁|아침|오전|오후|새벽|낮|점심)?"
    r"(?:(?:부터|까지|[은는도만에엔로이가자요임])*(?![가-힣])|이?[야에예였었다고]|입니))"
).format
# Chinese speech says 昨天. Without kana, 昨日 is most often in a name.
_JAPANESE = r"(?<!一){}(?![香子美奈菜])(?=.{{0,12}}[ぁ-ん])".format
_NAMED_DAYS = {
    r"그끄저께|그그저께|그끄제": -3,
    r"\bday before yesterday\b|그저께|(?<!\w)그제(?=[는도]?(?![가-힣])|부터)": -2,
    rf"\bday after tomorrow\b|{_ALONE('모레')}": 2,
    rf"\byesterday\b|\blast night\b|{_ALONE('어제')}|어젯밤|{_JAPANESE('昨日')}|昨天": -1,
    rf"\btomorrow\b|{_ALONE('내일')}|{_JAPANESE('明日')}|明天": 1,
    r"\btoday\b|\btonight\b|\bthis (?:morning|afternoon|evening)\b"
    rf"|{_ALONE('오늘')}|{_JAPANESE('今日')}|今天": 0,
}
_COUNT = r"(\d{1,3}|" + "|".join(_COUNTS) + ")"
_MONTH = (
    r"(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"(\d{1,2})(?:st|nd|rd|th)?"
_STEPS = {"지지난": -2, "저저번": -2, "지난": -1, "저번": -1, "이번": 0, "다다음": 2, "다음": 1}
_STEPS |= {"담": 1, "last": -1, "this": 0, "next": 1}
# "그 다음 주" counts from another day.
_KOREAN_STEP = r"(?<!\w)(?<!그 )(지지난|저저번|지난|저번|이번|다다음|다음|담)"
_WEEKDAY = f"({'|'.join(_WEEKDAYS)})"

_DOUBLE_SIOT = 20  # the final consonant that marks the Korean past tense
_HABIT = re.compile(
    r"\b(?:usually|always|often|every|each|normally|typically|generally|tends? to|as a rule)\b"
    r"|편이|보통|항상|언제나|주로|대개|평소|매번|마다|원칙|습관|곤 |(?<!\w)늘 "
    r"|[总總]是|[经經通平]常|一般|每|习惯|習慣|いつも|毎|普段"
)
# A name, such as Yesterday or 오늘의집, or a figure of speech.
_NO_DAY = re.compile(
    r"\"[^\"]*\"|(?<!\w)'[^']*'(?![A-Za-z])|[「『<《][^」』>》]*[」』>》]"
    r"|(?<=\w )(?:Yesterday|Tomorrow|Today|Tonight|Last Night)\b"
    r"|\b(?:Yesterday|Tomorrow|Today|Tonight)(?= (?:is|was|by|[A-Z][a-z]))"
    r"|(?i:\b(?:is|called|named|titled|song|like|than|no) (?:yesterday|last night)\b"
    r"|\b(?:called|named|titled|song|like|no) (?:tomorrow|today|tonight)\b)"
    r"|오늘날|엊그제|엊그저께|내일로 (?:여행|티켓|패스)"
    r"|(?:어제|오늘|내일)(?:의|처럼|보다|이?라는|배움)|(?:그저|낼|내일)모레"
    r"|(?:어제|오늘|내일)\S*(?: \S+){0,2}라는 (?:노래|곡|영화|드라마|책|소설)"
    r"|(?:[歌曲影书書剧劇名字]是|[叫像比])[昨今明]天|[昨今明]日(?:という|みたい|のよう|より)"
)
# A time that cannot be put on one day, so that the day beside it may be another event's.
_OTHER_TIME = re.compile(
    rf"\b(?:in|since|until|last|next) (?:{_MONTH}|\d{{4}}|week|month|year)\b"
    rf"|\b{_MONTH} {_DAY}\b|\b{_DAY} (?:of )?{_MONTH}\b|\b(?:to|for|until) (?:the \d|{_WEEKDAY})"
    r"|\d일로|요일로|\b(?:months?|years?) ago|\d월|작년|내년|지난 ?달|다음 ?달|(?:년|달|개월) ?전"
    r"|(?<![가-힣])(?:어제|오늘|내일|모레)(?!의|배움)"
    r"|[\d一二三四五六七八九十]月|[去昨前明来]年|[上下][个個]?[月周週]|[先来][月週]"
    r"|[年月周週][前后後]|[前后後]天|一昨日|明後日"
)
# With its day shown as @: a guess, a span, a choice of days, or a day that another is counted from.
_NOT_THAT_DAY = re.compile(
    r"(?:\b(?:about|around|roughly|over|nearly|almost|after|before|between)|\b(?:days?|weeks?"
    r"|months?|years?|fortnight) from|(?<!\w)(?:한|약|대략)) @"
    r"|(?:\d ?(?:[-~–.]|to|or) ?|(?:twen|thir|for|fif|six|seven|eigh|nine)ty[- ])@"
    r"|@ (?:week|fortnight|or so)\b|@ ?(?:or|to|till|until|through|and|[-–~]) ?(?:the )?"
    r"(?:\d+(?:st|nd|rd|th|일)|[a-z]+day\b)|day (?:or|to|and) @"
    r"|@ ?(?:쯤|즈음|경에|이후|이전|전날|다음 ?날|이?나 )|@부터.{1,12}까지"
    r"|@(?:或|[还還]是|左右|[之以][前后後降]|[到至](?:[周週]|星期|\d)|か(?!ら)|から.{1,12}まで)|或者?@"
)
# The day may be that of the telling or the planning, as in "I heard yesterday that she moved".
_TELLING = re.compile(
    r"\b(?:told|said|mentioned|heard|learn(?:ed|t)|found out|reali[sz]ed|noticed|discovered"
    r"|decided|booked|announced)\b|말했|말한|말씀드|얘기했|들었|알았|알게|결정"
    r"|听说|聽說|告[诉訴]|得知|知道|发现|發現|[决決]定|聞[いき]|知[っり]",
    re.IGNORECASE,
)
_COUNTED_IN_KOREAN = re.compile(r"(?:일|주|하루|이틀|[사나열]흘|닷새|보름) ?(전|후|뒤)")
_FROM_AN_EVENT = re.compile(r"(?:출발|여행|시험|수술|결혼식?|마감|행사|도착|예약|[가-힣][기지]) $")

Rule = Callable[[re.Match[str], date], date]


def day_of(statement: str, quote: str, written: date) -> date | None:
    """The day of what `statement` tells, if the clause of `quote` that tells it names one."""
    parts, told = clauses(quote), words(statement)
    # A day that stands alone, as in "Yesterday, I moved", belongs to the clause after it.
    for place in reversed(range(len(parts) - 1)):
        if len(words(parts[place])) < 3 and not words(_without_days(parts[place])):
            parts[place : place + 2] = [" ".join(parts[place : place + 2])]
    if _HABIT.search(statement.casefold()) or _OTHER_TIME.search(_without_days(statement)):
        return None
    is_told = _TELLING.search(statement) or day_spoken_of(statement, written)
    days = [
        day_spoken_of(part, written) if is_told or not _TELLING.search(part) else None
        for part in parts
    ]
    shared = [len(words(_without_days(part)) & told) for part in parts]
    if (own := day_spoken_of(statement, written)) and not any(shared):
        return own if own in [*days, day_spoken_of(quote, written)] else None  # a translation
    best = {day for day, count in zip(days, shared, strict=True) if count == max(shared)}
    if own and any(day == own and count for day, count in zip(days, shared, strict=True)):
        best = {own} if best <= {own, None} else best  # its other clauses only add detail
    if re.search(r"\d{4}", statement) and own == day_spoken_of(quote, written):
        best = {own} if own else best  # a comma may stand inside a date
    return best.pop() if len(best) == 1 and own in (None, *best) else None


def _without_days(text: str) -> str:
    text = text.casefold()
    for pattern, _ in _RULES:
        text = re.sub(pattern, " ", text)
    return text


def _counts_from_now(text: str) -> bool:
    """Korean says "3 days ago" and "3 days before" alike. Only the first takes the past tense."""
    for match in _COUNTED_IN_KOREAN.finditer(text):
        before, after = (
            text[: match.start()].rstrip("0123456789 한두세네") + " ",
            text[match.end() :],
        )
        finals = ((ord(letter) - ord("가")) % 28 for letter in after if letter not in "있겠")
        is_past = _DOUBLE_SIOT in finals or re.search(r"(?:[함됨옴감]|[한된온간] \S+)\W*$", after)
        is_date = re.search(r"월 $", before)
        if not is_date and (_FROM_AN_EVENT.search(before) or (match[1] == "전" and not is_past)):
            return False
    return True


def day_spoken_of(sentence: str, written: date) -> date | None:
    """Find the one day that a sentence names, if it does. "Last month" names none."""
    text, found = _NO_DAY.sub(" ", sentence).casefold().replace("@", " "), set()
    if _HABIT.search(text) or _OTHER_TIME.search(_without_days(text)) or not _counts_from_now(text):
        return None
    for pattern, rule in _RULES:
        for match in re.finditer(pattern, text):
            try:
                found.add(rule(match, written))
            except (ValueError, OverflowError):
                return None
        text = re.sub(pattern, "@", text)
    return found.pop() if len(found) == 1 and not _NOT_THAT_DAY.search(text) else None


def _span(count: str, unit: str) -> timedelta:
    days = 7 if unit.startswith(("week", "주")) else 1
    return timedelta(days * (int(count) if count.isdigit() else _COUNTS[count]))


def _english_weekday(match: re.Match[str], written: date) -> date:
    ahead = (_WEEKDAYS.index(match[2]) - written.weekday()) % 7
    day = written + timedelta(ahead - 7 if match[1] == "last" else ahead or 7)
    if day.isocalendar().week == written.isocalendar().week:
        raise ValueError("people differ on whether that is this week's or the one beyond")
    return day


def _korean_weekday(match: re.Match[str], written: date) -> date:
    ahead = _KOREAN_WEEKDAYS.index(match[3]) - written.weekday()
    if not match[2] and _STEPS[match[1]] < 0:
        return written + timedelta(ahead % 7 + 7 * _STEPS[match[1]])
    return written + timedelta(ahead + 7 * _STEPS[match[1]])


def _in_week(step: str, weekday: str, written: date) -> date:
    if "sunday" in (weekday, _WEEKDAYS[written.weekday()]):
        raise ValueError("people differ on which week a Sunday is in")
    return written + timedelta(_WEEKDAYS.index(weekday) - written.weekday() + 7 * _STEPS[step])


def _in_month(step: str, day: str, written: date) -> date:
    year, month = divmod(written.year * 12 + written.month - 1 + _STEPS[step], 12)
    return date(year, month + 1, int(day))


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
    (
        rf"{_KOREAN_STEP} ?달 ?(\d\d?)일(?! ?(?:간|동안|정도|쯤|전|후|뒤))",
        lambda m, on: _in_month(m[1], m[2], on),
    ),
    (
        r"\b(\d\d?)(?:st|nd|rd|th) (?:of )?(last|this|next) month\b",
        lambda m, on: _in_month(m[2], m[1], on),
    ),
    (
        r"\b(last|this|next) month on the (\d\d?)(?:st|nd|rd|th)\b(?! (?:floor|day|try))",
        lambda m, on: _in_month(m[1], m[2], on),
    ),
    (rf"\b{_WEEKDAY} (?:of )?(last|this|next) week\b", lambda m, on: _in_week(m[2], m[1], on)),
    (rf"\b(last|this|next) week (?:on )?{_WEEKDAY}\b", lambda m, on: _in_week(m[1], m[2], on)),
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
    (
        rf"(?<!the )\b(last|next) {_WEEKDAY}\b(?! (?:of|in) (?:the month|every|each|{_MONTH})\b)",
        _english_weekday,
    ),
    (rf"{_KOREAN_STEP} ?(주)? ?([{_KOREAN_WEEKDAYS}])요일", _korean_weekday),
    *((pattern, _after(days)) for pattern, days in _NAMED_DAYS.items()),
]
