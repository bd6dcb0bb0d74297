"""Which tool runs are open, worked out from the log and kept up with it.

A tool entry lists the entries of the runs that are still `open`. While there are many, most give
only the entries that they `close`, and the list is that of the last full one with these changes.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Literal, TypeVar

from threadkeep._errors import NotFoundError
from threadkeep._log import edits
from threadkeep._log.entries import Entry, EntryIndex, Kind
from threadkeep._log.reader import PrunedError, Reader
from threadkeep._messages.record import Record
from threadkeep._plain import Json, fingerprint
from threadkeep._providers.parts import Call, Message

T = TypeVar("T")

Status = Literal["awaiting_approval", "approved", "denied", "started"]

_SHORT_GAP = 64  # entries
_OUTCOMES = {"result", "raised", "paused", "lost"}  # of a run that is closed with no message


@dataclass(frozen=True, slots=True)
class ToolRun:
    """A call that the agent has taken up, and that has no final result yet."""

    reply: int
    """The entry of the assistant message that holds the call."""
    position: int  # among that message's calls
    call_id: str
    name: str
    arguments: Json
    """What it runs with: the model's arguments, or the approver's."""
    digest: str  # of the call as the model made it
    status: Status
    question: int = 0  # the entry that asked for approval, or that started it
    reason: str | None = None  # for a denial
    edited: bool = False  # the approver changed the arguments
    rerun: bool = False  # approved to run again after an unknown outcome
    deferred: bool = False  # the conversation went on without its result
    lease: bytes | None = None  # of the worker that started it
    child: bytes | None = None  # the log of the subagent that works on it
    seq: int = 0  # the entry that holds this status

    @property
    def place(self) -> tuple[int, int]:
        return self.reply, self.position

    @property
    def began(self) -> bool:
        return self.status == "started" or self.rerun

    @property
    def id(self) -> str:
        """Names one question about one call. Models reuse their own ids, so those will not do."""
        return f"{self.question}-{self.digest[:8]}"


STORED = [field.name for field in fields(ToolRun) if field.name != "seq"]


def call_digest(reader: Reader, reply: int, position: int, call: Call) -> str:
    """Identify a call: alike in the forks that share it, and different for every other."""
    written = once(reader, "written", reply, lambda: reader.entry(reply).at)
    return fingerprint([reader.meta.owner.hex(), written, reply, position, call.name, call.input])


def once(reader: Reader, fact: str, reply: int, find: Callable[[], T]) -> T:
    """Remember a fact about a reply, so that its entry is not decoded for each of its calls."""
    known: tuple[int, T] | None = reader.memo.get(fact)
    if known is None or known[0] != reply:
        known = reader.memo[fact] = reply, find()
    return known[1]


def read_run(reader: Reader, entry: Entry) -> ToolRun:
    body = reader.body(entry)
    return ToolRun(**{name: body[name] for name in STORED if name in body}, seq=entry.seq)


def read_listed(reader: Reader) -> tuple[list[ToolRun], int]:
    """The runs that the log holds open, void or not, and the entries since the last full list."""
    listed: list[ToolRun] = []
    closed: set[int] = set()
    changes = 0
    branch_points = {last for _, last in reader.meta.ancestry}
    for entry in reader.indexed(EntryIndex.TOOLS, reverse=True):
        body = reader.body(entry)
        if entry.seq in branch_points and _awaits_result(body):
            continue  # its result is the next entry, which this fork does not have
        if "close" not in body:
            earlier = reader.pick(seq for seq in body["open"] if seq not in closed)
            listed += (read_run(reader, one) for one in earlier)
            break
        changes += 1
        if body["status"] != "settled" and entry.seq not in closed:
            listed.append(read_run(reader, entry))
        # Pruning spares an open run's question, but not always the entry that closed that one.
        closed.update(body["close"], [body["question"]])
    return sorted(listed, key=lambda run: run.seq), changes


def _awaits_result(body: Json) -> bool:
    return body["status"] == "settled" and not body.keys() & _OUTCOMES


class Exchange:
    """A reply's calls, and what has been said since."""

    def __init__(self, reader: Reader, reply: int, calls: list[Call]) -> None:
        self.calls = calls
        self.positions: dict[str, list[int]] = {}
        for position, call in enumerate(calls):
            self.positions.setdefault(call.id, []).append(position)
        self.answered: set[int] = set()
        self.moved_on = False  # the model spoke again
        self._results: Counter[str] = Counter()
        for entry in reader.entries(reply + 1):
            if entry.kind is Kind.MESSAGE:
                self.hear(_message(reader, entry))
                if self.moved_on:
                    break

    def hear(self, message: Message) -> list[int]:
        """Take in a later message, and return the positions of the calls that it affects."""
        if self.moved_on:
            return []
        if message.role == "assistant":
            self.moved_on = True
            return list(range(len(self.calls)))
        changed = []
        for result in message.results:
            call_id = result.id_among(c for c in self.calls if self.next_with(c.id) is not None)
            if (position := self.next_with(call_id)) is not None:
                self._results[call_id] += 1
                changed.append(position)
        self.answered.update(changed)
        return changed

    def next_with(self, call_id: str) -> int | None:
        """The position of the next unanswered call with this id, as calls may share one."""
        positions, given = self.positions.get(call_id, ()), self._results[call_id]
        return positions[given] if given < len(positions) else None


class ToolIndex:
    """The open runs as of one entry. Moving it on costs only what is new."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._exchanges: dict[int, Exchange | None] = {}
        self._listed: dict[int, ToolRun] = {}
        self._shifted = False  # an edit has moved an open call, so places may collide
        self.standing: dict[int, ToolRun] = {}
        """The open runs, by the entries that hold their status."""
        self.places: dict[tuple[int, int], ToolRun] = {}
        self.void: set[int] = set()
        """The entries that are listed still, and that the next tool entry must close."""
        listed, self.changes = read_listed(reader)
        for run in listed:
            self._list(run)

    def moved_to(self, reader: Reader) -> "ToolIndex":
        """Return this index brought up to date, or a new one where that is simpler or cheaper."""
        old, head = self._reader, reader.head
        held = sum(len(one.calls) for one in self._exchanges.values() if one)
        if (
            self._shifted
            or not 0 <= reader.upto - old.upto <= _SHORT_GAP + held
            or head.revision != old.head.revision
            or head.last_in(EntryIndex.EDITS) > old.upto
        ):
            return ToolIndex(reader)
        self._reader = reader
        news = list(reader.entries(old.upto + 1))
        # Messages first, since an exchange that a tool entry brings in is read up to the head.
        for entry in news:
            if entry.kind is Kind.MESSAGE and self._exchanges:
                self._hear(_message(reader, entry))
        for entry in news:
            if entry.kind is Kind.TOOL:
                self._apply(entry)
        return self

    def exchange(self, reply: int) -> Exchange | None:
        """Return a reply's calls and their answers, or None if the reply was withdrawn."""
        if reply not in self._exchanges:
            record = standing_reply(self._reader, reply)
            self._exchanges[reply] = (
                Exchange(self._reader, reply, record.message.calls) if record else None
            )
        return self._exchanges[reply]

    def _hear(self, message: Message) -> None:
        for reply, exchange in self._exchanges.items():
            for position in exchange.hear(message) if exchange else ():
                if run := self.places.get((reply, position)):
                    self._list(self._strike(run.seq))
        if message.role == "assistant":
            needed = {run.reply for run in self._listed.values()}
            self._exchanges = {at: one for at, one in self._exchanges.items() if at in needed}

    def _apply(self, entry: Entry) -> None:
        body = self._reader.body(entry)
        if "close" in body:
            closed, self.changes = self._listed.keys() & body["close"], self.changes + 1
        else:
            closed, self.changes = self._listed.keys() - body["open"], 0
        for seq in closed:
            self._strike(seq)
        if body["status"] != "settled":
            self._list(read_run(self._reader, entry))

    def _list(self, stored: ToolRun) -> None:
        self._listed[stored.seq] = stored
        exchange = self.exchange(stored.reply)
        waits = exchange and (stored.deferred or stored.position not in exchange.answered)
        if not (exchange and waits and (run := _as_it_stands(self._reader, stored, exchange))):
            self.void.add(stored.seq)
            return
        self._shifted |= run.place != stored.place
        if rival := self.places.get(run.place):
            self.void.add(rival.seq)
            del self.places[rival.place]
        run = replace(run, deferred=True) if exchange.moved_on else run
        self.standing[run.seq] = self.places[run.place] = run

    def _strike(self, seq: int) -> ToolRun:
        self.void.discard(seq)
        if (run := self.standing.pop(seq, None)) and self.places.get(run.place) is run:
            del self.places[run.place]
        return self._listed.pop(seq)


def _message(reader: Reader, entry: Entry) -> Message:
    return Record.from_body(reader.body(entry)).message


def standing_reply(reader: Reader, reply: int) -> Record | None:
    try:
        return Record.from_body(edits.find_standing(reader, reply).body(reader))
    except PrunedError:
        raise
    except NotFoundError:
        return None  # withdrawn


def _as_it_stands(reader: Reader, run: ToolRun, exchange: Exchange) -> ToolRun | None:
    inherited = run.status == "approved" and run.seq <= reader.meta.base
    if not (places := exchange.positions.get(run.call_id)):
        return None
    position = run.position if run.position in places else places[0]
    # No edit undoes a side effect, so a call that began stays open for as long as its id is there.
    if run.began:
        run = run if position == run.position else replace(run, position=position)
        return replace(run, status="started", rerun=False) if inherited else run
    call = exchange.calls[position]
    digest = call_digest(reader, run.reply, position, call)
    if digest != run.digest:
        if not (run.deferred or exchange.moved_on):
            return None  # the agent takes the edited call up as a new one
        # No agent will, now that the conversation has gone on, so it is asked about from here.
        run = replace(run, position=position, name=call.name, digest=digest, reason=None)
    elif not inherited:
        return run
    # One approval is for one run of one call, and a fork's parent may act on it too.
    return replace(run, status="awaiting_approval", arguments=call.input, edited=False)
