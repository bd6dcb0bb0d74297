"""Tells a secret value from the ordinary words and identifiers that stand in the same place."""

from typing import Final

from threadkeep._privacy.view import compiled


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_GRAMMAR: Final = _words(
    """a an the this that these those my your his her our their its it i we you he she they me us
    them in on at of for to from with without by as like about under over inside behind before after
    and but or so if because since though although when while which what where who why how then than
    not no never always also too very really quite pretty way just only still now being been be is
    was are were has have had can cannot will would should must may do does did please thanks thank
    something nothing anything everything somewhere one all any some each both more less most much
    there here below above out up down off again already often usually sometimes either kind sort
    ok okay yes don't can't i'm it's i'll i've btw lol until unless per via through"""
)
_STATES: Final = _words(
    """wrong right correct incorrect invalid valid weak strong short long secure insecure safe
    unsafe easy hard simple complex difficult good bad fine great terrible old new same different
    empty blank set reset unset lost forgotten stolen broken hidden written known unknown sent kept
    shown given gone due optional mandatory necessary important private confidential sensitive case
    case-sensitive unique visible available unavailable impossible ready temporary random part null
    none nil true false undefined string str text required expired changed locked blocked saved
    stored hashed encrypted compromised leaked hacked needed rejected accepted updated protected
    disabled enabled missing working failing expiring going getting used shared provided generated
    printed attached best better enough longer shorter stronger weaker complicated annoying useless
    cute nice loose"""
)
_PLACEHOLDER: Final = (
    r"(?i)[*x•.#_-]+|<[^>]*>?|\$?\{.*|\$\(.*|(?-i:\$[A-Z_]+)|%s|%\(\w+\)s|\[.*\]|\(.*\)"
    r"|(?:your|insert|enter)[ _-][a-z _-]*"
    r"|null|none|nil|true|false|undefined|string|str|redacted|n/a"
    r"|(?:os|process|env|self|settings|config|args|request|secrets)\.[a-z_].*"
    r"|[a-z_.]+[(\[](?:[\"')].*)?"
    r"|(?-i:[A-Z_]+_(?:KEY|TOKEN|SECRET|PASSWORD))|[a-z_]*(?:_key|_token|_password)|https?://.*"
)
_IDENTIFIER: Final = (
    r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|[a-z]+(?:[_:.-][a-z]+)*[_:#-]\d+|.*/.*\.\w{2,5}"
)


def is_placeholder(value: str) -> bool:
    """Whether the value only stands for a secret: `****`, `<key>`, `$TOKEN`, `os.environ[…]`."""
    return bool(compiled(_PLACEHOLDER).fullmatch(value[:300]))


def is_word(value: str) -> bool:
    return bool(compiled(r"[A-Za-z][a-z]*(?:['-][a-z]+)*|[A-Z]+").fullmatch(value))


def is_ordinary(word: str) -> bool:
    word = word.lower()
    return word in _GRAMMAR or word in _STATES


def is_identifier(value: str) -> bool:
    return bool(compiled(_IDENTIFIER).fullmatch(value[:300]))


def looks_random(value: str, least: int) -> bool:
    if len(value) < least or not value.isascii() or " " in value:
        return False
    if compiled(r"\d").search(value):
        return bool(compiled("[A-Za-z]").search(value))
    return len(compiled("[a-z][A-Z]").findall(value)) >= 4


def password_words(text: str, start: int) -> int:
    """Where a password made of plain words ends, or `start` if the words only describe it."""
    words: list[str] = []
    end = start
    while len(words) < 12 and (match := compiled(r" ?([A-Za-z][\w'-]{0,63})").match(text, end)):
        if match[1].lower() in _GRAMMAR:
            break
        words.append(match[1].lower())
        end = match.end()
    if not words or (words[0].endswith("ly") and words[-1] in _STATES):
        return start
    if words[0] in _STATES:
        return end if len(words) >= 4 else start
    return start if compiled(r"[a-z-]{4,}ed").fullmatch(words[0]) else end
