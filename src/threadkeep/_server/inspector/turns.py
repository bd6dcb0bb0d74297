"""Each reply's tokens and cost, and why the prefix moved before it. No request is built."""

import threading
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from threadkeep._api.sessions.session import Session
from threadkeep._context.entries import Reduction
from threadkeep._context.inputs import Inputs, read_inputs
from threadkeep._context.window import LoggedMessage, Window
from threadkeep._log.entries import Entry, Kind
from threadkeep._log.reader import Reader
from threadkeep._models.pricing import Pricer


@dataclass(slots=True)
class Turn:
    """The figures are those that the provider reported, and None for a reply stored without."""

    seq: int
    causes: list[str] = field(default_factory=list)
    input: int | None = None
    cached: int | None = None
    output: int | None = None
    cost: float | None = None


class _Walk(Window):
    """A window that passes through every reduction, and so names the moves that explain() does."""

    def __init__(self, reader: Reader) -> None:
        self.turns: list[Turn] = []
        self._causes: list[str] = []
        self._asked: Inputs | None = None
        self._pricer = Pricer()
        super().__init__(reader.before(1), Reduction())

    def go_on(self, reader: Reader) -> None:
        self.mark = reader.mark
        for entry in reader.entries(self.upto + 1):
            if entry.kind is Kind.REDUCTION:
                self._reduce(reader, entry)
            elif entry.kind is Kind.INPUTS:
                self._asked = read_inputs(reader, entry)
            self._apply(reader, entry)
            if (item := self.items.get(entry.seq)) and item.reply:
                self._count(item)
            self._causes += [move.reason for move in self.moves]
            self.moves, self.recalls, self.upto = [], [], entry.seq

    def _reduce(self, reader: Reader, entry: Entry) -> None:
        reduction = reader.struct(entry, Reduction)
        if reduction.start < self.reduction.start:
            self.items = Window(reader.before(entry.seq + 1)).items
        needed = reduction.needs
        self.items = {
            s: item for s, item in self.items.items() if s >= reduction.start or s in needed
        }
        self.reduction, self._reflected = reduction, entry.seq

    def _count(self, item: LoggedMessage) -> None:
        if item.reply == item.seq or not self.turns:
            self.turns.append(Turn(item.seq, self._causes))
            self._causes = []
        record, turn = item.record, self.turns[-1]
        if record.outcome and (usage := record.outcome.usage):
            asked = self._asked if self._asked and self._asked.format is record.format else None
            model = (asked and asked.model) or record.outcome.model
            long = (
                bool(asked and asked.settings.get("cache") == "long") and record.format.strict_turns
            )
            turn.input, turn.cached, turn.output = usage.input, usage.cache_read, usage.output
            if model:
                turn.cost = self._pricer.cost(model, usage, long_cache=long)


@dataclass(slots=True)
class _Kept:
    lock: threading.Lock = field(default_factory=threading.Lock)
    walk: _Walk | None = None


# It goes when the server lets go of the session, as it does on a deletion or an erasure.
_kept: WeakKeyDictionary[Session, _Kept] = WeakKeyDictionary()


def of(session: Session) -> list[Turn]:
    """After the first call, this reads only what is new."""
    kept = _kept.setdefault(session, _Kept())

    def read(reader: Reader) -> list[Turn]:
        # Taken out while it changes, so that a failed read leaves no half of an update.
        walk, kept.walk = kept.walk, None
        if walk is None or not reader.holds(walk.mark):
            walk = _Walk(reader)
        walk.go_on(reader)
        kept.walk = walk
        return list(walk.turns)

    with kept.lock:
        return session._log.read(read)
