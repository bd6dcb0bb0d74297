"""Tells whether a user's sentence asks to forget a memory. In doubt, it does not."""

import re

from threadkeep._claims.evidence import in_context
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
    # Korean reports speech by an ending, with or without quotation marks.
    r"|(?<![^.!?\n])[^.!?\n]*?(?:라고|라는) ?(?:[^.!?\n ]{1,9} )?"
    r"(?:보냈|보내왔|왔|그러|그랬|하던|하더|하네|써 ?있)(?![^.!?\n]{0,80}(?:잊어|지워|삭제|기억))"
    # A chat's log, a rule, a mail's header, or a line that introduces what follows.
    r"|(?:^\[[^\n]{0,40}\d:\d\d[^\n\]]{0,8}\]|^\d{4}[^\n]{6,24}\d:\d\d,[^\n:]{1,30}:"
    r"|^[-=_*]{3,}|^(?:from|subject|sent|fwd?|보낸 ?사람|제목) ?:|:[ \t]*\n"
    r"|(?:(?<!\bi )\b(?:wrote|writes|says|said|reads|sent me|translate|summari[sz]e|proofread"
    r"|rewrite|texted|emailed|messaged|posted|replied)\b|번역|요약|메일|문자|메시지|카톡|댓글)[^.:\n]{0,60}:).*",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
# A heading under which users list words of their own.
_OWN_HEADING = re.compile(
    r"^(?![^\n:]*(?:wrote|writes|says|said|sent|paste|translat|summar|번역|요약|보낸|받은))"
    r"([^\n:]*(?:from now on|going forward|in future|your (?:replies|answers)"
    r"|(?:when|how) you (?:reply|answer|write|draft)|(?:답변?할|쓸) ?[때땐]"
    r"|앞으로는?(?=:| 이렇게| 답)|부탁 (?:하나|[한두세몇] ?(?:개|가지)))[^\n:]*"
    r"|(?:\w+,? )?(?:one|two|three|a few|a couple(?: of)?|some|my) (?:\w+ )?"
    r"(?:thing|rule|request|preference)s?):(?=\s)",
    re.MULTILINE | re.IGNORECASE,
)
# A phrase that the user bans or asks for, which is quoted and still part of their own wish.
_PHRASE = re.compile(
    r"\b(?:never|don't|do not|stop|always) (?:say|writ|us|start|open|end|clos|sign)\w*"
    r"[^.\"\n]{0,30}\"[^\"\n]{1,60}\""
    r"|\"[^\"\n]{1,60}\"[^.\"\n]{0,15}(?:쓰지 ?[마말]|하지 ?[마말]|빼 ?[줘주고])",
    re.IGNORECASE,
)


def own_words(message: str) -> str:
    """A user's message without the text that it quotes or has pasted. A quoted name stays."""

    def kept(carried: re.Match[str]) -> str:
        name = carried["inline"]
        is_name = name and len(name.split()) <= _LONGEST_NAME and not _ANY_VERB.search(name)
        return name if is_name else "\n"

    # The colon of the user's own heading is hidden meanwhile, since it introduces no paste.
    return _CARRIED.sub(kept, _OWN_HEADING.sub("\\1\0", message)).replace("\0", ":")


def is_own_wish(quote: str, message: str) -> bool:
    """Whether a quote stands in the user's own words, with any phrase that they ban or ask for."""
    own = own_words(_PHRASE.sub(lambda found: found[0].replace('"', ""), message))
    return in_context(quote.replace('"', ""), own.replace('"', ""), may_answer=True) is not None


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
