"""The questions that learning puts to the check of meaning."""

from threadkeep._claims import meaning
from threadkeep._claims.evidence import Passage
from threadkeep._claims.facts import Grounds
from threadkeep._claims.meaning import Question
from threadkeep._memory.extraction.settings import Speaker
from threadkeep._memory.store.records import MemoryKind, MemoryRecord

INSTRUCTIONS = f"""\
{meaning.INSTRUCTIONS}
These claims are to be an assistant's long-term memories. The heading says whom or what a claim is \
filed under, and a claim that names no subject is about that. So what is true of a pet, a relative \
or a colleague is not supported as the user's own. Nor is what the user only pasted, quoted, \
joked, asked or imagined, or a past state or a mere wish given as how things are now. A yes or a \
no to the assistant's question supports the statement that it amounts to, and a request supports \
what it plainly tells of the user. Entries are in order of time. A claim that says all that an \
earlier one said, and more, replaces it."""


def of_memory(text: str, kind: MemoryKind, about: str, by: Speaker, grounds: Grounds) -> Question:
    heading = {
        "summary": "Summary of the conversation",
        "procedure": "A rule for the assistant, which the user has asked for",
    }.get(kind, f"About: {about}")
    return Question(text, by, heading, grounds)


def of_change(old: MemoryRecord, new: MemoryRecord, text: str, first: int) -> list[Question]:
    """Whether `text`, or without one `new`, may take the place of `old`.

    The memories stand in for entries, with the numbers from `first` on.
    """
    said = sorted([old, new], key=lambda one: one.said)
    source: Speaker = "user" if new.trusted else "tool" if new.trust == "tool" else "assistant"
    cited = tuple(
        Passage(seq, source, f"About {one.about}: {one.text}")
        for seq, one in enumerate(said, first)
    )
    grounds, heading = Grounds((first, first + 1), "", cited), f"About: {new.about}"
    replacing = Question(text or said[1].text, source, heading, grounds, said[0].text)
    return [Question(text, source, heading, grounds), replacing] if text else [replacing]
