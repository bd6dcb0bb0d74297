"""Values known by the name in front of them, in English or Korean prose, code, JSON or headers."""

import re
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from threadkeep._privacy import values
from threadkeep._privacy.view import Finding, View, compiled

_OWNER: Final = r"(?: (?:for|of|to|on|at)(?: [\w@.'-]{1,40}){1,4}?| (?:i|we) (?:use|set|chose))??"
_ADVERB: Final = r"(?: (?:now|still|just|actually|currently|simply|probably|literally))?"
_PARTICLE: Final = r"(?: ?값)?(?:은|는|이|가|을|를|도|로|으로)"
_LINK: Final = (
    r"(?:(?P<assigned>(?:\\?[\"'`\]]|\*\*){0,2}[ \t]{0,20}"
    r"(?::=|=>|=(?!=)|: str =|:(?:\*\*(?= ))?|>)"
    r"[ \t]{0,20}(?:\r?\n[ \t]{0,20}(?=\S{1,200}(?:\n|\Z))(?!\S*:))?)"
    rf"|(?P<said>{_OWNER}(?:(?: is| was|['’]s| will be| should be| has been){_ADVERB}"
    r"(?: (?:set|changed|reset|updated) to)?(?: ?[:,-])?|:)\s{1,4})"
    rf"|(?P<particle>{_PARTICLE}(?: (?:이제|그냥|지금|현재|아마|바로|원래))? ?:?\s{{0,4}})"
    rf"|(?P<near>{_OWNER} (?:to|as|-|->|→) |[ \t]{{0,4}}))"
)
# An unquoted value is judged by its start, so that a run of names is not read over and over.
_JUDGED: Final = 256
_REST: Final = r"[\w.+/=%~-]*"
_VALUE: Final = (
    r"\\\"(?P<escaped>[^\"\n]{1,4096}?)\\\"|\"(?P<double>(?:[^\"\\\n]|\\.){1,4096}+)\""
    r"|['‘`](?P<single>[^'‘’`\n]{1,4096}+)['’`]|[“「](?P<curly>[^“”「」\n]{1,4096}+)[”」]"
    r"|[\"'‘“`]?(?P<bare>(?:(?!\\[nr\"]|</|[&;,][a-zA-Z_]{2,30}=|,[\"'])[!#-_a-~])"
    rf"{{1,{_JUDGED}}}+)"
)
_COUNTER: Final = (
    r"자리|글자|자(?!나)|회|번(?!이[에야]|입)|개|일|분|초|시간|년|단계|차|가지"
    r"| (?:char|digit|letter)"
)
_HANGUL_PASSWORD: Final = (
    r"(?!뭐|무엇|뭔|어디|어떤|언제|몇|비밀|필수|선택|아니|그대로|기본|문제|동일|숫자|영문|개인|보안|생일|생년|"
    r"[이그저][거것]|[가-힣]{0,9}(?:번호|자리|정보|[어아해여와꿔워돼져셔려]야))"
    r"([가-힣][가-힣!-+\-/-~]{1,40}?)(?:이에요|예요|에요|입니다|이야|야|이고|인데|이라고|이다|임)(?![가-힣])"
)
_VALUE_FIRST: Final = (
    r"(?<![!-~])([!-~]{4,64})(?: is (?:my|the|our)|[이가] (?:내|제|저의|나의|우리))"
    r"(?: [\w가-힣-]{1,12})? \Z"
)
_SECRET_QUALIFIER: Final = (
    r"(?:api|access|secret|private|auth|client|app|license|licence|signing|encryption|master|account"
    r"|subscription|service|bearer|refresh|session|security|bot|admin|ssh|webhook|recovery|openai"
    r"|anthropic|aws|github|slack|stripe|jwt"
    r"|인증|액세스|엑세스|시크릿|비밀|개인|접근|리프레시)[ _.-]?\Z"
)
_PLAIN_QUALIFIER: Final = (
    r"(?:primary|foreign|cache|sort|partition|idempotency|public|object|s3|issue|project|row|hash"
    r"|page|next|continuation|sync|cursor|lookup|routing|기본|외래|공개|캐시)[ _.-]?\Z"
)


class Statement(NamedTuple):
    """A name, how it is linked to what follows, and the value there."""

    view: View
    at: int
    link: str
    quoted: bool
    start: int
    value: str

    @property
    def end(self) -> int:
        return self.start + len(self.value)


def _password(found: Statement) -> int | None:
    view, value = found.view, found.value
    if found.quoted:
        return found.end if found.link != "near" or " " not in value else None
    if compiled(_COUNTER).match(view.lower, found.end) and not values.looks_random(value, 4):
        return None
    if found.link == "near":
        changed = view.before(found.start, 4) == " to " and compiled(
            r"(?:changed|set|updated)(?: \w+){1,2} \Z"
        ).search(view.before(found.at, 40))
        if not changed:
            has_digit = len(value) >= 4 and compiled(r"\d").search(value)
            return found.end if has_digit and not values.is_identifier(value) else None
    if len(value) < 3 or value.startswith(("/", "~/")):
        return None
    if not values.is_word(value):
        return found.end
    if found.link == "particle" or view.before(found.start, 1) == "=":
        return None if values.is_ordinary(value) else found.end
    return values.password_words(view.text, found.start)


def _key(found: Statement) -> int | None:
    before, value = found.view.before(found.at, 16), found.value
    if compiled(_PLAIN_QUALIFIER).search(before):
        return None
    if compiled(_SECRET_QUALIFIER).search(before) or compiled(r"[A-Z]_(?:KEY|TOKEN|SECRET)").match(
        found.view.text, max(0, found.at - 2)
    ):
        if found.link == "near":
            secret = values.looks_random(value, 8)
        elif found.quoted or found.view.before(found.start, 1) == "=":
            secret = len(value) >= 4 and not values.is_ordinary(value)
        else:
            secret = len(value) >= 6 and (not values.is_word(value) or len(value) >= 20)
    else:
        # Alone, "key" is as often a map's key or a figure of speech.
        field = found.link == "assigned" and found.view.lower.startswith("key", found.at)
        least = 16 if field or found.link == "near" else 8
        secret = values.looks_random(value, least) and not values.is_identifier(value)
    return found.end if secret else None


def _bearer(found: Statement) -> int | None:
    return found.end if values.looks_random(found.value, 6) or len(found.value) >= 24 else None


def _header(found: Statement) -> int | None:
    if found.link != "assigned":
        return None
    match = compiled(r"(?:bearer|basic|token|bot|apikey|negotiate) +([\w.~+/=:-]{4,})").match(
        found.view.lower, found.start
    )
    if match:
        return None if values.is_placeholder(match[1]) else match.end()
    return found.end if values.looks_random(found.value, 12) else None


def _cookie(found: Statement) -> int | None:
    pairs = compiled(r"[\w.-]{1,99}=[^\s;\"'\\]++(?:; ?[\w.-]{1,99}=[^\s;\"'\\]*+)*+")
    match = pairs.match(found.view.lower, found.start)
    return match.end() if match and found.link == "assigned" else None


def _shaped(pattern: str) -> Callable[[Statement], int | None]:
    def end_of_value(found: Statement) -> int | None:
        match = compiled(pattern).match(found.view.lower, found.start)
        return match.end() if match else None

    return end_of_value


class _Name(NamedTuple):
    cue: str
    pattern: str
    kind: str
    end_of_value: Callable[[Statement], int | None]


_NUMBER: Final = r"(?:[ _-]?(?:number|no\.?|num|code|id|#|번호))?(?: ?#)?"
_PIN: Final = _shaped(rf"\d{{3,8}}(?![\w-]|{_COUNTER})")
_PASSPORT: Final = _shaped(r"(?:[a-z]{1,2} ?\d{6,8}|\d{8,9}|(?=[a-z]{0,3}\d)[a-z\d]{9})(?![\w-])")
_NATIONAL_ID: Final = _shaped(r"(?:\d{6}[ -]?\d{7}|\d{3}[ .-]?\d{2}[ .-]?\d{4})(?!\d)")
_ENGLISH: Final = (
    _Name("pass", r"pass(?: ?word|wd|phrase|code)|(?<=_)pass", "password", _password),
    _Name("pass", rf"passport{_NUMBER}", "passport", _PASSPORT),
    _Name("pw", r"(?<![a-z])pwd?", "password", _password),
    _Name("pin", rf"(?<![a-z])pin{_NUMBER}(?![a-z])", "password", _PIN),
    _Name("cv", rf"(?<![a-z])cv[vc]2?{_NUMBER}", "card", _PIN),
    _Name("key", r"key", "key", _key),
    _Name("token", r"token", "token", _key),
    _Name("secret", r"secret", "key", _key),
    _Name("bearer", r"bearer", "token", _bearer),
    _Name("authoriz", r"authorization", "token", _header),
    _Name("cookie", r"cookie", "token", _cookie),
    _Name("sig", r"(?:(?<=[?&])sig|(?<=amz-)sig|(?<=goog-)sig)(?:nature)?", "token", _bearer),
)
_KOREAN: Final = (
    _Name("비", r"비밀 ?번호|비번", "password", _password),
    _Name("암", r"암호(?!화)", "password", _password),
    _Name("패", r"패스(?:워드|코드)", "password", _password),
    _Name("핀", r"핀 ?(?:번호|코드)", "password", _PIN),
    _Name("키", r"키", "key", _key),
    _Name("큰", r"(?<=토)큰", "token", _key),
    _Name("릿", r"(?<=시크)릿", "key", _key),
    _Name("권", rf"(?<=여)권{_NUMBER}", "passport", _PASSPORT),
    _Name("민", r"(?<=주)민 ?(?:등록)? ?번호|민번", "national id", _NATIONAL_ID),
)
_ALL: Final = _ENGLISH + _KOREAN


def find_stated(view: View) -> Iterator[Finding]:
    lower = view.lower
    for name in _ENGLISH if lower.isascii() else _ALL:
        if name.cue not in lower:
            continue
        done = 0
        for match in _occurrences(view, name):
            if match.start() >= done and (finding := _finding(view, name, match)):
                done = finding.end
                yield finding


def _occurrences(view: View, name: _Name) -> Iterator[re.Match[str]]:
    match_at = compiled(name.pattern).match
    return (match for at in view.places(name.cue) if (match := match_at(view.lower, at)))


def _finding(view: View, name: _Name, named: re.Match[str]) -> Finding | None:
    link = compiled(_LINK).match(view.lower, named.end())
    if not link or not link.lastgroup:
        return None
    is_password = name.end_of_value is _password
    if is_password and link[0][:1] in ("은", "는", ":"):
        hangul = compiled(_HANGUL_PASSWORD).match(view.lower, link.end())
        if hangul:
            return Finding(*hangul.span(1), name.kind)
    # With nothing between them, an English name is only the start of a longer word.
    if link[0] or not named[0].isascii() or named[0].endswith(("#", ".")):
        found = _statement(view, named.start(), link.lastgroup, link.end())
        if found and (end := name.end_of_value(found)) and end > found.start:
            if end - found.start == _JUDGED and (rest := compiled(_REST).match(view.text, end)):
                end = rest.end()
            return Finding(found.start, end, name.kind)
    if is_password:
        offset = max(0, named.start() - 96)
        first = compiled(_VALUE_FIRST).search(view.text, offset, named.start())
        if first and compiled(r"\d").search(first[1]):
            return Finding(*first.span(1), name.kind)
    return None


def _statement(view: View, at: int, link: str, start: int) -> Statement | None:
    match = compiled(_VALUE).match(view.text, start)
    if not match or not (form := match.lastgroup):
        return None
    value = match[form]
    if values.is_placeholder(value):
        return None
    if form == "bare" and len(value) < _JUDGED:
        value = value.rstrip(".,;:?)]}'")
    if not value.strip("\0 ") or values.is_placeholder(value):
        return None
    return Statement(view, at, link, form != "bare", match.start(form), value)
