"""Tells a user's turns apart by their words: requests, objections and small talk."""

import re

_WORD = re.compile(r"[\w'’]+")
_SMALL_TALK = re.compile(
    r"hi|hello|hey|there|good|morning|afternoon|evening|how|are|you|still|anyone|here|what|now"
    r"|yes|yeah|yep|ok|okay|sure|great|lovely|perfect|fine|sounds|please|go|on|ahead|proceed"
    r"|continue|thanks?|so|very|much|for|your|(?:good)?bye|i|need|some|help|can|could|me|have|a"
    r"|question|안녕\w*|여보세요|저기요|계세요|계신가요|네|예|응|맞아요|좋아요|감사합니다|고마워요?"
    r"|고맙습니다|계속|진행|진행해|해|주세요|도와주세요|문의|질문이?|좀|드립니다|드려요|있어요|있습니다"
)
_ASKS = re.compile(
    r"\b(?:want|need|like to|prefer|instead|actually|also|now|(?:can|could|would|will) you|let's"
    r"|please (?!go ahead|proceed))|\?|줘|주세요|주실|싶|해라|하자|대신|부탁|바꿔|게요",
    re.IGNORECASE,
)
_ANSWERS = re.compile(
    r"\W*(?:(?:yes|yeah|no|ok|okay|sure|thanks?|great|my|it's|it is|the|네|예|응|아니[요오]?)\b"
    r"|감사|고마)",
    re.IGNORECASE,
)
_OBJECTS = re.compile(
    r"\A\W*(?:no|nope|wait|stop|don['’]t|do not)\b(?!,? (?:problem|worries|that['’]s (?:all|it)))"
    r"|\b(?:never ?mind|changed my mind|second thoughts?|(?:forget|scratch) (?:it|that)|hold off"
    r"|after all|no longer|(?:keep|leave) (?:it|the|my))\b"
    r"|\A\W*(?:아니|아뇨|잠깐)|그대로|그만|지 ?마",
    re.IGNORECASE,
)


def is_small_talk(text: str) -> bool:
    """Whether a turn only greets, assents, thanks or prompts, and so says nothing of the task."""
    return len(text) < 100 and all(map(_SMALL_TALK.fullmatch, _WORD.findall(text.casefold())))


def asks(text: str) -> bool:
    """Whether a turn plainly asks for something."""
    return bool(_ASKS.search(text))


def answers(text: str) -> bool:
    """Whether a turn begins as the answer to a question does."""
    return bool(_ANSWERS.match(text)) or len(text.split()) < 2


def objects(text: str) -> bool:
    """Whether a turn may take back what was asked before."""
    return bool(_OBJECTS.search(text[:300]))
