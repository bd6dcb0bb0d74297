"""Tells whether a user's sentence asks to forget a memory. In doubt, it does not."""

import re

from threadkeep._memory.store.records import MemoryRecord
from threadkeep._memory.words import normal, share, words

_CLAUSE_END = re.compile(r"[,;:.!?，。！？\n]| but | because | and ")
_POLITE = (
    r"^\s*(?:(?:please|just|now|also|so|then|ok|okay|(?:can|could|will|would) you"
    r"|i(?:'d like| would like| want| need) you to) )*"
)
_KOREAN_ORDER = r"(?:버려|해)? ?(?:줘|주세요|주십시오|주실|줄래|요?$|라$|하세요).*"
_FORGET = re.compile(
    rf"{_POLITE}(?:forget(?! (?:about )?it\b)|(?:do not|don't|never|stop) remember(?:ing)?)\b"
    rf"|잊어{_KOREAN_ORDER}|기억하지 ?[마말].*"
)
# These verbs are also said of orders, files and emails, so the clause has to mention memory.
_DELETE = re.compile(rf"{_POLITE}(?:delete|erase|remove|wipe)\b|(?:지워|삭제|없애){_KOREAN_ORDER}")
_MEMORY = re.compile(r"\b(?:memory|memories|remembered|remember)\b|기억\S*|메모리\S*")
_FILLER = words("please thing told said everything know 말한 얘기 이야기 대한 대해 내용 거 건")
_LEAST_NAMED = 0.6
_LONGEST_NAME = 3  # words
_ANY_VERB = re.compile(r"forget|remember|delete|erase|remove|wipe|잊|기억|지워|삭제|없애", re.I)
_REMINDS = re.compile(r"(?:n't|\bnot|\bnever)(?: ever| you)? forget|(?:잊|잊어 ?버리|까먹)[지으]")
# What a message only carries: code, a quotation, or all that follows the heading of a paste.
_CARRIED = re.compile(
    r"```.*?(?:```|\Z)|^[ \t]*>[^\n]*|<(\w+)[^<>]*>.*?(?:</\1>|\Z)"
    r"|(?P<inline>`[^`\n]*`|\"[^\"]*\"|[「『«][^」』»]*(?:[」』»]|\Z)"
    r"|(?<!\w)'(?:[^'\n]|(?<=\w)'(?=\w))*'(?![A-Za-z]))"
    r"|(?:^[-=_*]{3,}|^(?:from|subject|sent|보낸 ?사람|제목) ?:|:[ \t]*\n"
    r"|(?:(?<!\bi )\b(?:wrote|writes|says|said|reads|sent me|translate|summari[sz]e|proofread"
    r"|rewrite)\b|번역|요약|메일|문자|메시지)[^.:\n]{0,60}:).*",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
_WISH_LIST = re.compile(
    r"^((?![^\n]*(?:wrote|writes|says|said|sent|paste|translat|summar|번역|요약|보낸|받은))"
    r"[^\n:]*(?:from now on|going forward|in future|your (?:replies|answers)"
    r"|(?:when|how) you (?:reply|answer|write)|앞으로|답변?할 ?때)[^\n:]*):[ \t]*\n",
    re.MULTILINE | re.IGNORECASE,
)


def own_words(message: str) -> str:
    """A user's message without the text that it quotes or has pasted. A quoted name stays."""

    def kept(carried: re.Match[str]) -> str:
        name = carried["inline"]
        is_name = name and len(name.split()) <= _LONGEST_NAME and not _ANY_VERB.search(name)
        return name if is_name else "\n"

    return _CARRIED.sub(kept, message)


def own_wishes(message: str) -> str:
    """As `own_words`, but a list under a heading such as "From now on:" is the user's own."""
    return own_words(_WISH_LIST.sub(r"\1.\n", message))


def reminds(sentence: str) -> bool:
    """Whether a sentence says not to forget something."""
    return _REMINDS.search(normal(sentence)) is not None


def orders(sentence: str) -> bool:
    """Whether some clause plainly tells its reader to forget."""
    return any(map(_FORGET.search, _CLAUSE_END.split(normal(sentence))))


def asks_to_forget(sentence: str, record: MemoryRecord, *, unnamed: bool) -> bool:
    """Whether the sentence asks to forget this memory. With `unnamed`, "forget that" will do."""
    subject = words(" ".join([record.text, record.topic, *(e.quote for e in record.evidence)]))
    for clause in _CLAUSE_END.split(normal(sentence).replace("’", "'")):
        verb = _FORGET.search(clause) or (_MEMORY.search(clause) and _DELETE.search(clause))
        if verb:
            rest = _MEMORY.sub(" ", f"{clause[: verb.start()]} {clause[verb.end() :]}")
            if unnamed or share(words(rest) - _FILLER, subject) >= _LEAST_NAMED:
                return True
    return False
