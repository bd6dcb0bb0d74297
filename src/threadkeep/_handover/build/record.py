"""The record of the task as the parts of a packet: its goal, turns, calls and identifiers."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from threadkeep._context.entries import Fact
from threadkeep._context.task import excerpts, turns
from threadkeep._context.task.facts import closes, counted, facts_of
from threadkeep._context.wording import call_times
from threadkeep._handover.build.transcript import Transcript
from threadkeep._handover.schema.notes import CALL, LAST_REPLY, USER_WORDS, is_recorded
from threadkeep._handover.schema.packet import Packet
from threadkeep._handover.schema.parts import Identifier, Item, items_of
from threadkeep._handover.schema.statistics import place
from threadkeep._log.pins import Citation

_OPENING, _LATEST, _ALSO = "Opening request: ", "\nLatest request: ", "\nThen the user said: "
_LABEL = re.compile(f"({_LATEST}|{_ALSO})")
_ASIDE_CHARS = 120
_OWN_HANDLE = re.compile(r"(?<=\[Shortened; handle )tk:|(?<= \[)tk:(?=\d+\.\d+\]\Z)")


class TaskRecord:
    """A session's facts, after those that it was handed, and the packet's part for each."""

    def __init__(self, transcript: Transcript, *, is_start: bool) -> None:
        self._transcript = transcript
        facts = counted(facts_of(list(transcript.messages.items()), is_start=is_start))
        self.facts = [_naming_session(fact, str(transcript.cite(None))) for fact in facts]
        self.goals: list[Item] = []  # the goal at each length, if it is in the user's own words
        self.in_goal: set[int] = set()
        self._handed: dict[int, Item | Sequence[Identifier]] = {}

    def set_goal(self, handed: Item | None) -> Item | None:
        """The opening request and the user's later words, each labelled. Returns the fullest."""
        said = [fact for fact in self.facts if fact.kind == "user"]
        opening = next((fact for fact in reversed(said) if fact.opens), None)
        if handed and opening and opening.first:
            opening = None
        later = [f for f in said if not opening or f.seq > opening.seq]
        later = [f for f in later if not turns.is_small_talk(f.forms[-1])]
        if opening and later and turns.is_small_talk(opening.forms[-1]):
            opening = later.pop(0)
        latest = next((fact for fact in reversed(later) if _is_request(fact.forms[-1])), None)
        aside = _aside(later, latest)
        sources: tuple[Citation, ...]
        if opening:
            firsts, sources = opening.forms, (self._transcript.cite(opening.seq),)
        elif handed:
            whole = _without_latest(handed.text) if latest else handed.text
            firsts = tuple(_shortened(whole, chars) for chars in excerpts.USER_CHARS)
            sources = handed.sources[: None if _LABEL.search(whole) else 1]
        else:
            return None
        added = sorted(filter(None, (latest, aside)), key=lambda fact: fact.seq)
        sources += tuple(self._transcript.cite(fact.seq) for fact in added)
        self.in_goal = {fact.seq for fact in (opening, latest) if fact}
        if aside and len(aside.forms[-1]) <= _ASIDE_CHARS:
            self.in_goal.add(aside.seq)
        for n in range(len(excerpts.USER_CHARS)):
            text = _form(firsts, n)
            text = _OPENING + text.removeprefix(_OPENING) if added else text
            for fact in added:
                if fact is latest:
                    text += _LATEST + _form(fact.forms, n)
                else:
                    text += _ALSO + excerpts.ends(fact.forms[0], _ASIDE_CHARS * (n + 1))
            self.goals.append(Item(text=text, by="user", sources=sources))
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


def _naming_session(fact: Fact, session: str) -> Fact:
    """In a successor, a bare handle would read the successor's own entry of that number."""
    forms = tuple(_OWN_HANDLE.sub(lambda _: f"{session}#", form) for form in fact.forms)
    return fact.changed(forms=forms)


def _is_request(text: str) -> bool:
    """Whether a turn asks for something, and does not only answer or thank."""
    return turns.asks(text) or not (turns.answers(text) or closes(text))


def _aside(later: Sequence[Fact], latest: Fact | None) -> Fact | None:
    """The turn that may overrule a request: the last objection, or else the last answer."""
    others = [fact for fact in reversed(later) if fact is not latest]
    objections = (fact for fact in others if turns.objects(fact.forms[-1]))
    since = (f for f in others if (not latest or f.seq > latest.seq) and not closes(f.forms[-1]))
    return next(objections, None) or next(since, None)


def _without_latest(goal: str) -> str:
    """A handed goal's opening request, and the last of its later words that may take that back."""
    first, *rest = _LABEL.split(goal)
    return "".join([first, *[_ALSO + text for text in rest[1::2] if turns.objects(text)][-1:]])


def _shortened(goal: str, chars: int) -> str:
    """Each labelled part is cut by itself, so that none is lost between the ends."""
    return "".join(excerpts.ends_and_rules(part, chars) for part in _LABEL.split(goal))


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
