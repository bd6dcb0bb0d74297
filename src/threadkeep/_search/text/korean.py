"""The stems that a Korean word may have, by rule. They shape stored terms.

With no dictionary a word has several readings: 산 is a mountain, and a form of 사다 and of 살다.
Two words are taken for the same when they have a reading in common.
"""

import re
from collections.abc import Iterator
from typing import Final

from threadkeep._search.text.word_lists import PARTICLES, SHORT_VERBS

_VOWELS: Final = "ㅏㅐㅑㅒㅓㅔㅕㅖㅗㅘㅙㅚㅛㅜㅝㅞㅟㅠㅡㅢㅣ"
_FINALS: Final = " ㄱㄲㄳㄴㄵㄶㄷㄹㄺㄻㄼㄽㄾㄿㅀㅁㅂㅄㅅㅆㅇㅈㅊㅋㅌㅍㅎ"
_LONGEST_STEM: Final = 6
_LONGEST_ENDING: Final = 8

_QUOTED: Final = "(?:고|는|던|면|니까?|는데)?"
_PLAIN: Final = (
    f"(?:다{_QUOTED}|다가|고|지|지만|죠|게|기[는도가를로에]?|나|냐|네|니|니까|던|던가|던데|더라|더니"
    f"|는|는[데지가]|는다{_QUOTED}|거든|거나|잖아|도록|구나|군|습니[다까])요?"
)
_JOINED: Final = "(?:서|도|야|야지|야겠[다어]|[줘봐]|[줬봤]어|[주보]세|[준본])?요?"
_TENSED: Final = (
    f"(?:[었겠]?(?:{_PLAIN}|어{_JOINED}|을[까지]?요?|으(?:면|니까?)|음))"  # after 았, 었 or 겠
)
_OPEN: Final = f"(?:면|면서|며|니까?|려[고면는]|러|세요|[시셨]{_TENSED}|신|실|십니[다까])"
_AFTER_VOWEL: Final = re.compile(f"{_PLAIN}|{_OPEN}|겠{_TENSED}|[아어]{_JOINED}|[았었]{_TENSED}")
_AFTER_CONSONANT: Final = re.compile(
    f"{_PLAIN}|으{_OPEN}|[아어]{_JOINED}|[았었겠]{_TENSED}|은[데지가]?요?|을[까게래지]?요?"
)
_AFTER_PAST: Final = re.compile(_TENSED)
_AFTER_JOINED: Final = re.compile(_JOINED)
# An ending that starts inside the stem's last syllable, as in 간다, 갈까 and 갑니다.
_AFTER_FINAL: Final = {
    "ㄴ": re.compile(f"(?:다{_QUOTED}|[데지가대])?요?"),
    "ㄹ": re.compile("[까게래지]?요?"),
    "ㅂ": re.compile("니[다까]|시다"),
}
_ONLY_OF_VERBS: Final = re.compile(
    r"(?:[요죠던]|..다|다고|니까|[아어으]면|[아어워][서도야]|는데|려[고면]|지만)\Z"
)
_DROPS_RIEUL: Final = tuple("는니나냐네세시셨신실십")
# The stem's vowel, before 아 or 어 ran into it: 마셔 is 마시 + 어.
_UNCONTRACTED: Final = {
    "ㅏ": "ㅏㅡ",
    "ㅓ": "ㅓㅡ",
    "ㅐ": "ㅐ",
    "ㅕ": "ㅣㅕ",
    "ㅘ": "ㅗ",
    "ㅝ": "ㅜ",
    "ㅙ": "ㅚ",
}
# What a short irregular stem becomes before a vowel.
_IRREGULAR: Final = {
    "들": "듣",
    "걸": "걷",
    "물": "묻",
    "실": "싣",
    "지": "짓",
    "나": "낫",
    "도오": "돕",
}
_LOSE_THEIR_VOWEL: Final = "끄뜨르쁘쓰으크트프보오쏘"  # of the stems in ㅡ and ㅗ
_ENDS_NOUNS_TOO: Final = tuple("이가도과로의만")
_FOLLOWS_ONLY_NOUNS: Final = ("를", "에서", "에게", "에는", "에도", "부터", "까지")
_MAKES_A_VERB: Final = "하되이"  # 운동하다, 취소되다, 학생이다


def noun(word: str) -> str:
    """Without its particle."""
    cuts = (
        word[:cut] for cut in range(max(len(word) - 3, 1), len(word)) if word[cut:] in PARTICLES
    )
    return next(cuts, word)


def nouns(word: str) -> list[str]:
    """The shortest first. The last syllable of 회의 or 고양이 only looks like a particle."""
    made = (stem[:-1] for stem in _stems(word) if len(stem) > 2 and stem[-1] in _MAKES_A_VERB)
    whole = [word] if len(word) <= 2 or word.endswith(_ENDS_NOUNS_TOO) else []
    return sorted({noun(word), *made, *whole}, key=len)


def verbs(word: str) -> list[str]:
    """Verbs and adjectives, but for those made from a noun."""
    if word.endswith(_FOLLOWS_ONLY_NOUNS):
        return []
    return sorted({stem for stem in _stems(word) if len(stem) < 3 or stem[-1] not in _MAKES_A_VERB})


def is_verb(word: str) -> bool:
    """Whether it can hardly be anything else."""
    is_marked = _ONLY_OF_VERBS.search(word) or any(map(_is_past, word[:_LONGEST_STEM]))
    return bool(is_marked and verbs(word))


def _stems(word: str) -> Iterator[str]:
    """The shortest that leave an ending. Those of one syllable are few, and so are listed."""
    for at in range(max(len(word) - _LONGEST_ENDING, 0), min(len(word), _LONGEST_STEM)):
        start, last, rest = word[:at], word[at], word[at + 1 :]
        found = [
            start + one for one in _last_syllables(last, rest) if one == "있" or not _is_past(one)
        ]
        found += [one for stem in found for one in _irregular(stem, rest * (stem[-1] == last))]
        if at:
            # 만들다 loses its ㄹ in 만든 and 만드는, so it is known without.
            found = [
                one[:-1] + _with(one[-1], final=" ") if _ends_in_rieul(one) else one
                for one in found
            ]
        else:
            found = [stem for stem in found if stem in SHORT_VERBS]
        yield from found
        # 마시는 could be a polite 말다, and 지나요 a form of 지다.
        if found and (at or _sounds(last)[1] != " "):
            return


def _is_past(syllable: str) -> bool:
    return _sounds(syllable)[1] == "ㅆ"


def _ends_in_rieul(stem: str) -> bool:
    return len(stem) > 1 and _sounds(stem[-1])[1] == "ㄹ"


def _last_syllables(last: str, rest: str) -> Iterator[str]:
    """How the stem ends, if this syllable is its last."""
    vowel, final = _sounds(last)
    is_open = final == " "
    if (is_open or final == "ㄹ") and _AFTER_VOWEL.fullmatch(rest):
        yield last
        if is_open and rest.startswith(_DROPS_RIEUL):
            yield _with(last, final="ㄹ")
    elif not is_open and _AFTER_CONSONANT.fullmatch(rest):
        yield last
    if final in _AFTER_FINAL and _AFTER_FINAL[final].fullmatch(rest):
        yield from (_with(last, final=one) for one in " ㄹ")
    is_past = final == "ㅆ" and _AFTER_PAST.fullmatch(rest)
    if is_past or (is_open and _AFTER_JOINED.fullmatch(rest)):
        if last in "해했":
            yield "하"
        elif last in "였예":
            yield "이"
        else:
            for stem in (_with(last, vowel=v, final=" ") for v in _UNCONTRACTED.get(vowel, "")):
                if _sounds(stem)[0] not in "ㅡㅗ" or stem in _LOSE_THEIR_VOWEL:
                    yield stem


def _irregular(stem: str, ending: str) -> Iterator[str]:
    start, last = stem[:-1], stem[-1]
    if stem in _IRREGULAR and (start or ending.startswith(tuple("아어았었으은을"))):
        yield _IRREGULAR[stem]
    if start and last == "우" and _sounds(start[-1])[1] == " ":  # 매워 from 맵다
        yield start[:-1] + _with(start[-1], final="ㅂ")
    if start and last == "르" and _sounds(start[-1])[1] == "ㄹ":  # 몰라 from 모르다
        yield start[:-1] + _with(start[-1], final=" ") + last


def _sounds(syllable: str) -> tuple[str, str]:
    """Its vowel, and its final consonant or a space."""
    rest, final = divmod(ord(syllable) - ord("가"), len(_FINALS))
    return _VOWELS[rest % len(_VOWELS)], _FINALS[final]


def _with(syllable: str, *, final: str, vowel: str = "") -> str:
    initial = (ord(syllable) - ord("가")) // len(_FINALS) // len(_VOWELS)
    middle = _VOWELS.index(vowel or _sounds(syllable)[0])
    return chr(ord("가") + (initial * len(_VOWELS) + middle) * len(_FINALS) + _FINALS.index(final))
