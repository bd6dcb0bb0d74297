"""The questions that learning puts to the check of meaning."""

from collections.abc import Sequence
from dataclasses import replace

from threadkeep._claims import meaning
from threadkeep._claims.evidence import Passage
from threadkeep._claims.facts import Grounds
from threadkeep._claims.meaning import Question
from threadkeep._memory.extraction.settings import Speaker
from threadkeep._memory.store.records import MemoryRecord

_PREFERENCE = "The user's preference for replies"
INSTRUCTIONS = f"""\
{meaning.INSTRUCTIONS}
These claims are to be an assistant's long-term memories. The heading says whom or what a claim is \
filed under, and a claim that names no subject is about that. So what is true of a pet, a relative \
or a colleague is not supported as the user's own. Nor is what the user only pasted, quoted, \
joked, asked or imagined, or a past state or a mere wish given as how things are now. A yes or a \
no to the assistant's question supports the statement that it amounts to, and a request supports \
what it plainly tells of the user. Entries are in order of time. A claim that says all that an \
earlier one said, and more, replaces it, and so does one that tells it as past. A value that \
follows for certain from the entries, such as a date put off by a week, is supported.
A claim headed "{_PREFERENCE}" is supported only if the user, speaking for themselves, asks for \
that, or for an end to it, beyond one reply, and it concerns only how replies or drafts read: \
language, units, tone, length, format, what they include, or a name. It is not supported if it \
concerns tools, steps, permissions or what may be disclosed."""


def of_memory(text: str, record: MemoryRecord, by: Speaker, grounds: Grounds) -> Question:
    heading = {
        "summary": "Summary of the conversation",
        "procedure": "A rule for the assistant, which the user has asked for",
    }.get(record.kind, f"About: {record.about}")
    return Question(text, by, _PREFERENCE if record.preference else heading, grounds)


def of_wording(old: Sequence[MemoryRecord], new: MemoryRecord, text: str, first: int) -> Question:
    """Whether `text` says what these memories say together.

    The memories stand in for entries, with the numbers from `first` on.
    """
    source: Speaker = "user" if new.trusted else "tool" if new.trust == "tool" else "assistant"
    said = sorted([*old, new], key=lambda one: one.said)
    cited = tuple(
        Passage(seq, source, f"{_heading(one)}: {one.text}") for seq, one in enumerate(said, first)
    )
    heading = _PREFERENCE if all(one.preference for one in said) else f"About: {new.about}"
    return Question(text, source, heading, Grounds(tuple(one.seq for one in cited), "", cited))


def of_change(old: MemoryRecord, new: MemoryRecord, text: str, first: int) -> Question:
    """Whether `text`, or without one the later of the two, may take the earlier one's place."""
    earlier, later = sorted([old, new], key=lambda one: one.said)
    return replace(of_wording([old], new, text or later.text, first), replaces=earlier.text)


def _heading(record: MemoryRecord) -> str:
    return _PREFERENCE if record.preference else f"About {record.about}"
