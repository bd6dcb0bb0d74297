"""Compares the numbers of a claim with those of its source, however each is spelt."""

import re
from collections.abc import Collection, Iterator
from decimal import Decimal

_DIGITS = r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?"
_UNITS = {"십": 10, "백": 100, "천": 1000, "만": 10**4, "억": 10**8, "조": 10**12}
_SCALES = {"k": 1000, "thousand": 1000, "m": 10**6, "million": 10**6, "billion": 10**9}
_NUMBER = re.compile(
    rf"(?P<korean>(?:(?:{_DIGITS})[십백천만억조]+ ?)+(?:(?:{_DIGITS})(?= ?원))?)"
    rf"|(?P<digits>{_DIGITS})(?: ?(?P<scale>{'|'.join(_SCALES)})(?![a-z]))?"
)
_KOREAN_PART = re.compile(rf"{_DIGITS}|[십백천만억조]")
_SINO = str.maketrans("일이삼사오육칠팔구", "123456789")
_SPELT_AMOUNT = re.compile(r"(?<!\w)[일이삼사오육칠팔구십백천만억]+(?= ?원)")
_HAN = str.maketrans("零〇一二两兩三四五六七八九十百千万萬亿億", "001222" + "3456789십백천만만억억")
_HAN_AMOUNT = re.compile(rf"(?:\d{{1,9}}(?:\.\d{{1,9}})?|[{''.join(map(chr, _HAN))}]){{1,24}}")
_TIMES = re.compile(
    r" ?(?:(?:[a-z]+ )?(?:times|attempts?|tries|runs|calls|failures)\b|x\b|×|번|회|차례)"
    r"|(?:st|nd|rd|th) (?:attempt|try|time|run|call)"
)
_ENGLISH = (
    "zero|no|none one|once|first|single|january|jan two|twice|second|both|february|feb "
    "three|third|march|mar four|fourth|april|apr five|fifth|may six|sixth|june|jun "
    "seven|seventh|july|jul eight|eighth|august|aug nine|ninth|september|sept? "
    "ten|tenth|october|oct eleven|november|nov twelve|dozen|noon|december|dec "
    "thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_ENGLISH_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_KOREAN = "하나|한|첫|하루 둘|두|이틀 셋|세|사흘 넷|네|나흘 다섯 여섯 일곱 여덟 아홉"
_KOREAN_TENS = "열 스물|스무 서른 마흔 쉰 예순 일흔 여든 아흔"
_ONES = [
    *((rf"\b(?:{word})\b", n) for n, word in enumerate(_ENGLISH.split())),
    *((rf"(?<!\w)(?:{word})", n) for n, word in enumerate(_KOREAN.split(), 1)),
]
_TENS = [
    *((rf"\b{word}\b[- ]?", n * 10) for n, word in enumerate(_ENGLISH_TENS.split(), 2)),
    *((rf"(?<!\w)(?:{word}) ?", n * 10) for n, word in enumerate(_KOREAN_TENS.split(), 1)),
]
_HOUR = re.compile(r"(?<![\d:])(\d\d?)(?=:\d\d| ?[ap]\.?m\b|[시点點時])")


def unfounded_number(claim: str, source: str, repeats: Collection[int]) -> str | None:
    """The first number of a claim that its source lacks. Both are in lower case.

    `repeats` are the counts that the source bears out, for a claim such as "failed 4 times".
    """
    wanted = list(_NUMBER.finditer(claim))
    known = set(_stated(source)) if wanted else set()
    for match in wanted:
        is_count = _TIMES.match(claim, match.end()) and _value(match) in repeats
        if not is_count and known.isdisjoint(_readings(match)):
            return match[0].strip()
    return None


def _stated(text: str) -> Iterator[Decimal | int]:
    for match in _NUMBER.finditer(text):
        yield from _readings(match)
    yield from map(Decimal, re.findall(r"\d+", text))  # the members of a list such as 100,200
    for amount in _SPELT_AMOUNT.findall(text):
        yield _korean(amount.translate(_SINO))
    for amount in _HAN_AMOUNT.findall(text):
        if (spelt := amount.translate(_HAN)) != amount:
            yield _korean(spelt)
    for hour in map(int, _HOUR.findall(text)):
        yield from ((hour + 12) % 24, 0)  # 7pm is 19:00
    yield from (n for word, n in _ONES if re.search(word, text))
    for word, tens in _TENS:
        for match in re.finditer(word, text):
            rest = text[match.end() : match.end() + 10]
            yield tens + next((n for one, n in _ONES if re.match(one, rest)), 0)


def _readings(match: re.Match[str]) -> set[Decimal]:
    """Its value, and its bare digits too, since "5m" may be five minutes."""
    return {_value(match), Decimal((match["digits"] or "").replace(",", "") or _value(match))}


def _value(match: re.Match[str]) -> Decimal:
    if match["korean"]:
        return _korean(match["korean"])
    digits = Decimal(match["digits"].replace(",", ""))
    return digits * _SCALES[match["scale"]] if match["scale"] else digits  # a product is rounded


def _korean(amount: str) -> Decimal:
    total = group = digits = Decimal(0)
    for part in _KOREAN_PART.findall(amount):
        unit = _UNITS.get(part)
        if unit is None:
            digits = Decimal(part.replace(",", ""))
        elif unit < _UNITS["만"]:
            group, digits = group + (digits or 1) * unit, Decimal(0)
        else:
            total += (group + digits or 1) * unit
            group = digits = Decimal(0)
    return total + group + digits
