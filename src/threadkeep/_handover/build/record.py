"""The record of the task as the parts of a packet: its goal, turns, calls and identifiers."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from threadkeep._context.entries import Fact
from threadkeep._context.task import excerpts
from threadkeep._context.task.facts import closes, counted, facts_of
from threadkeep._context.wording import call_times
from threadkeep._handover.build.transcript import Transcript
from threadkeep._handover.schema.notes import CALL, LAST_REPLY, USER_WORDS, is_recorded
from threadkeep._handover.schema.packet import Packet
from threadkeep._handover.schema.parts import Identifier, Item, changed, items_of
from threadkeep._handover.schema.statistics import place
from threadkeep._log.pins import Citation

_OPENING, _LATEST = "Opening request: ", "\nLatest request: "
_ASKS = re.compile(
    r"\b(?:want|need|like to|prefer|instead|actually|also|now|(?:can|could|would|will) you|let's"
    r"|please (?!go ahead|proceed))|\?|줘|주세요|주실|싶|해라|하자|대신|부탁|바꿔",
    re.IGNORECASE,
)
_ANSWERS = re.compile(
    r"\W*(?:(?:yes|yeah|no|ok|okay|sure|thanks?|great|my|it's|it is|the)\b"
    r"|네|예|응|아니|감사|고마)",
    re.IGNORECASE,
)


class TaskRecord:
    """A session's facts, after those that it was handed, and the packet's part for each."""

    def __init__(self, transcript: Transcript, *, is_start: bool) -> None:
        self._transcript = transcript
        self.facts = counted(facts_of(list(transcript.messages.items()), is_start=is_start))
        self.goals: list[Item] = []  # the goal at each length, if it is in the user's own words
        self.in_goal: set[int] = set()
        self._handed: dict[int, Item | Sequence[Identifier]] = {}

    def set_goal(self, handed: Item | None) -> Item | None:
        """The task's opening request and the latest one, each labelled. Returns the fullest."""
        said = [fact for fact in self.facts if fact.kind == "user"]
        opening = next((fact for fact in reversed(said) if fact.opens), None)
        if handed and opening and opening.first:
            opening = None
        later = (fact for fact in reversed(said) if not opening or fact.seq > opening.seq)
        latest = next((fact for fact in later if _is_request(fact.forms[-1])), None)
        sources: tuple[Citation, ...]
        if opening:
            firsts, sources = opening.forms, (self._transcript.cite(opening.seq),)
        elif handed:
            first = handed.text.removeprefix(_OPENING).partition(_LATEST)[0]
            whole = first if latest else handed.text
            firsts = tuple(excerpts.ends_and_rules(whole, chars) for chars in excerpts.USER_CHARS)
            sources = handed.sources[: 1 if latest else None]
        else:
            return None
        self.in_goal = {fact.seq for fact in (opening, latest) if fact}
        for n in range(len(excerpts.USER_CHARS)):
            goal = Item(text=_form(firsts, n), by="user", sources=sources)
            if latest:
                text = f"{_OPENING}{goal.text}{_LATEST}{_form(latest.forms, n)}"
                cited = (*sources, self._transcript.cite(latest.seq))
                goal = changed(goal, text=text, sources=cited)
            self.goals.append(goal)
        return self.goals[-1]

    def add_handed(self, packet: Packet) -> None:
        """Put the packet's own turns, calls and identifiers ahead of this session's facts."""
        parts: list[tuple[tuple[int, int], Item | Sequence[Identifier]]] = [
            (place(item.sources[0]), item) for _, item in items_of(packet) if is_recorded(item)
        ]
        for source, members in groupby(packet.identifiers, key=lambda one: one.source):
            parts.append((place(source), list(members)))
        parts.sort(key=lambda pair: pair[0])
        self._handed = {n - len(parts): part for n, (_, part) in enumerate(parts)}
        own = [fact for fact in self.facts if fact.seq > 0]
        if parts:
            own = [fact.changed(opens=False, first=False) if fact.first else fact for fact in own]
        self.facts = [*(_handed_fact(seq, part) for seq, part in self._handed.items()), *own]

    def item(self, fact: Fact, text: str) -> Item | None:
        """A fact in one of its forms. Bare identifiers make no item."""
        if fact.kind == "values":
            return None
        if isinstance(handed := self._handed.get(fact.seq), Item):
            return handed
        sources = (self._transcript.cite(fact.seq),)
        if fact.kind == "call":
            return Item(text=call_times(text, fact.count), by="tool", kind=CALL, sources=sources)
        kind = USER_WORDS if fact.kind == "user" else LAST_REPLY
        return Item(text=text, by=fact.kind, kind=kind, sources=sources)

    def items(self) -> Iterator[Item]:
        """Every fact in every form."""
        return filter(None, (self.item(fact, text) for fact in self.facts for text in fact.forms))

    def identifiers(self, fact: Fact, text: str) -> Iterator[Identifier]:
        """The identifiers that a fact gave, and that this text shows."""
        if fact.seq < 0:
            handed = self._handed[fact.seq]
            yield from (
                () if isinstance(handed, Item) else (one for one in handed if one.value in text)
            )
            return
        for field, value in fact.values:
            for seq in reversed(fact.entries[-2:]) if value in text else ():
                if by := self._transcript.who_gave(seq, value, field):
                    source = self._transcript.cite(seq)
                    yield Identifier(value=value, field=field, by=by, source=source)
                    break


def _is_request(text: str) -> bool:
    """Whether a turn asks for something, and does not only answer or thank."""
    is_reply = _ANSWERS.match(text) or closes(text) or len(text.split()) < 2
    return bool(_ASKS.search(text)) or not is_reply


def _form(forms: Sequence[str], n: int) -> str:
    return forms[min(n, len(forms) - 1)]


def _handed_fact(seq: int, part: Item | Sequence[Identifier]) -> Fact:
    if not isinstance(part, Item):
        values = tuple((one.field, one.value) for one in part)
        return Fact("values", (seq,), ("",), values)
    values, texts = tuple(excerpts.values_of(part.text)), (part.text,)
    if part.by == "user":
        return Fact("user", (seq,), texts, values, rule=excerpts.rule_strength(part.text))
    return Fact("call" if part.by == "tool" else "assistant", (seq,), texts, values, acts=True)
