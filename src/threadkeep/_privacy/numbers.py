"""Long numbers: cards, national ids, bank accounts and phones."""

import re
import string
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from threadkeep._privacy.view import Finding, View, byte_classes, compiled

_CLASSES: Final = byte_classes(d=string.digits, s=" \t.-()")
_STRETCH: Final = re.compile(rb"d(?:s{0,3}+d){6,}+")
_DATE: Final = r"(?:19|20)\d\d[.-]\d\d[.-]\d\d(?: \d\d)?"
# How far an IBAN's letters can stand from its digits.
_MARGIN: Final = 28
# A number is not the tail of an identifier, the fraction of a decimal or a price.
_START: Final = r"(?:(?<![\w$€£₩])|(?<=\\[nrt]))(?<!\d\.)(?<![\da-f]{4}-)"
_END: Final = r"(?!\w|[.-]\d|-[\da-f]{4})"
_GAP: Final = r"(?:[ \t]{1,2}| ?- ?|\.)"
_AMOUNT: Final = r"(?! ?(?:원(?![가-힣])|원[이을은입에]|won\b|krw|usd|dollars))"

_REFERENCE_CUE: Final = (
    r"(?:order|booking|tracking|invoice|reservation|confirmation|ticket|serial|reference|isbn|imei"
    r"|transaction|timestamp|주문|예약|송장|승인|접수|상품|거래)"
    r"[ _]?(?:number|no|id|code|번호)?(?: is|[은는이가])?[\s\\\"':=#.]*\Z"
)
_SSN_CUE: Final = r"(?:(?<![a-z])ssn|social|사회 ?보장)\D*\Z"
_PHONE_CUE: Final = (
    r"(?:phone|mobile|(?<![a-z])(?:tel|cell|call|text|fax)(?![a-z])|whatsapp|reach me|my number"
    r"|전화|연락처|폰|팩스)\D{0,20}\Z"
)
_BANK: Final = (
    r"계좌|통장|은행|뱅크|농협|신한|수협|신협|우체국|새마을금고|(?<![a-z])(?:kb|ibk|nh)(?![a-z])"
)
_BANK_CUE: Final = (
    rf"(?:{_BANK}|iban|(?:bank|checking|savings)[ _]acc|routing|acct|account[ _]?(?:n[ou]|#))"
    r"\D{0,24}\Z|(?:국민|우리|하나|기업|토스|카뱅)[ :]*\Z"
)
_ISSUER: Final = (
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5\d|2[2-7]|9[4-7])\d{14}|(?:6\d|35)\d{14,17}|3[47]\d{13}"
    r"|3[0689]\d{12,14}"
)


def _digits(match: re.Match[str]) -> str:
    return compiled(r"\D").sub("", match[1])


def _follows(match: re.Match[str], cue: str) -> bool:
    start = match.start(1)
    return bool(compiled(cue).search(match.string, max(0, start - 48), start))


def _is_not_reference(match: re.Match[str]) -> bool:
    return not _follows(match, _REFERENCE_CUE)


def _is_card(match: re.Match[str]) -> bool:
    digits = _digits(match)
    doubled = digits[-2::-2].translate(str.maketrans("0123456789", "0246813579"))
    if sum(map(int, digits[::-2] + doubled)) % 10:
        return False
    if compiled(_ISSUER).fullmatch(digits):
        return _is_not_reference(match)
    return _follows(match, r"(?:card|카드)\D{0,20}\Z")


def _is_iban(match: re.Match[str]) -> bool:
    code = match[1].replace(" ", "")
    number = "".join(str(int(character, 36)) for character in code[4:] + code[:4])
    return int(number) % 97 == 1


def _is_account(match: re.Match[str]) -> bool:
    if not 8 <= len(_digits(match)) <= 20 or compiled(_DATE).fullmatch(match[1]):
        return False
    # "은행 전화번호는 …" names a bank, but gives a phone.
    if _follows(match, r"(?:전화|연락처|센터|phone)\D{0,6}\Z") or not _is_not_reference(match):
        return False
    named_after = compiled(rf" ?\(?(?:국민|우리|하나|기업|카카오|토스)?(?:{_BANK})")
    return _follows(match, _BANK_CUE) or bool(named_after.match(match.string, match.end(1)))


def _is_cued_phone(match: re.Match[str]) -> bool:
    return (
        7 <= len(_digits(match)) <= 15
        and not compiled(rf"{_DATE}|(?:19|20)\d\d-(?:19|20)\d\d|\d+\.\d+").match(match[1])
        and _follows(match, _PHONE_CUE)
        and _is_not_reference(match)
    )


# The check digits alone would pass one hash in a hundred, so the length must be the country's.
_IBAN_COUNTRIES: Final = {
    15: "no",
    16: "be",
    18: "dk|fi|fo|gl|nl",
    19: "mk|si",
    20: "at|ba|ee|kz|lt|lu|xk",
    21: "ch|hr|li|lv",
    22: "bg|bh|cr|de|gb|ge|ie|me|rs|va",
    23: "ae|gi|il|iq",
    24: "ad|cz|es|md|pk|ro|sa|se|sk|tn|vg",
    25: "pt",
    26: "is|tr",
    27: "fr|gr|it|mc|sm",
    28: "al|az|by|cy|do|gt|hu|lb|pl",
    29: "br|eg|qa|ua",
    30: "jo|kw|mu",
    31: "mt",
}
_IBAN: Final = "|".join(
    rf"(?:{countries})\d\d(?: ?[a-z\d]){{{length - 4}}}"
    for length, countries in _IBAN_COUNTRIES.items()
)
_BIRTHDAY: Final = r"\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_KOREAN_PREFIX: Final = r"0(?:2|1[016789]|[3-6][1-5]|70|50\d)"


class _Rule(NamedTuple):
    kind: str
    least_digits: int
    pattern: str
    accepts: Callable[[re.Match[str]], bool]


def _whole(pattern: str) -> str:
    return f"{_START}({pattern}){_END}"


_RULES: Final = (
    _Rule("bank account", 8, rf"\b(?=[a-z][a-z]\d\d)({_IBAN})\b", _is_iban),
    _Rule("national id", 13, _whole(rf"{_BIRTHDAY}{_GAP}?[1-8]\d{{6}}"), _is_not_reference),
    _Rule("national id", 7, _whole(rf"{_BIRTHDAY}-[1-8][*x●]{{6}}"), _is_not_reference),
    # Inside a lookahead, so that a group of digits in front does not hide the card after it.
    *(
        _Rule("card", 13, f"(?={_whole(layout)})", _is_card)
        for layout in (
            rf"\d{{4}}(?:{_GAP}\d{{4}}){{3}} \d{{3}}(?! ?/)",
            rf"\d{{13,19}}|\d{{4}}{_GAP}(?:\d{{4}}{_GAP}\d{{4}}{_GAP}\d{{1,4}}|\d{{6}}{_GAP}\d{{4,5}})",
        )
    ),
    _Rule("national id", 9, _whole(r"(?!000|666)\d{3}-(?!00)\d\d-\d{4}"), _is_not_reference),
    _Rule("national id", 9, _whole(r"\d{3}[ .-]?\d\d[ .-]?\d{4}"), lambda m: _follows(m, _SSN_CUE)),
    _Rule("bank account", 8, _whole(r"\d{2,20}+(?:[ -]\d{1,8}+){0,4}") + _AMOUNT, _is_account),
    _Rule(
        "phone",
        8,
        _whole(
            r"\+[1-9](?!\d*\.\d+(?![\d.]))(?:[ .()-]{0,2}\d){7,14}"
            rf"|(?:\(?{_KOREAN_PREFIX}(?:\) ?|{_GAP})|82-1\d-)\d{{3,4}}{_GAP}?\d{{4}}"
            r"|01[016789]\d{3,4}[ -]?\d{4}"
            r"|(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[ .-]\d{4}|[2-9]\d\d \d{3}[ -]\d{4}"
        ),
        _is_not_reference,
    ),
    _Rule("phone", 7, _whole(r"\(?\d(?:[ ()-]{0,2}\d){6,14}") + _AMOUNT, _is_cued_phone),
    # Korean passports: M12345678, and M123A4567 since 2021, which only its name gives away.
    _Rule("passport", 8, _whole(r"m\d{8}"), _is_not_reference),
)


def find_numbers(view: View) -> Iterator[Finding]:
    lower = view.lower
    for stretch in _STRETCH.finditer(view.ascii.translate(_CLASSES)):
        start, end = stretch.span()
        if compiled(_DATE).fullmatch(lower, start, end):
            continue
        digits = stretch[0].count(b"d")
        for rule in _RULES:
            if digits < rule.least_digits:
                continue
            lead = _MARGIN if rule.accepts is _is_iban else 2
            for match in compiled(rule.pattern).finditer(
                lower, max(0, start - lead), end + _MARGIN
            ):
                if match.start(1) < end and rule.accepts(match):
                    yield Finding(*match.span(1), rule.kind)
