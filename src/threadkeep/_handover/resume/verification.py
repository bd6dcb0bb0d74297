"""Checks a packet against the logs that it was written from, by reading them again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from threadkeep._errors import NotFoundError, PermissionsError
from threadkeep._handover.build.contents import gather, received_packet, superseded
from threadkeep._handover.build.proposals import ProposalCheck
from threadkeep._handover.build.selection import is_exact
from threadkeep._handover.build.tally import Reducer, subject_of
from threadkeep._handover.build.transcript import Transcript
from threadkeep._handover.schema import statistics
from threadkeep._handover.schema.notes import CALL, KINDS, LAST_REPLY, USER_WORDS
from threadkeep._handover.schema.packet import Packet
from threadkeep._handover.schema.parts import Item, Origin, changed, items_of
from threadkeep._log.permissions import narrowed
from threadkeep._log.reader import Reader, session_name
from threadkeep._log.tools.ledger import open_runs
from threadkeep._log.writer import Log
from threadkeep._privacy.filter import mask_credentials


@dataclass(frozen=True, slots=True)
class Verification:
    """What `verify` found. It is true when `ok` is."""

    checked: int
    """How many of the packet's parts were compared with its source."""
    problems: Sequence[str]
    """Where the packet and a log disagree."""
    unchecked: Sequence[str]
    """What no log at hand could confirm."""

    @property
    def ok(self) -> bool:
        """The source was at hand, and nothing disagrees with it."""
        return self.checked > 0 and not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify(
    packet: Packet, find: Callable[[Origin], Log | None], reducers: Mapping[str, Reducer]
) -> Verification:
    """Check a packet against its log, and what that session received against its own, in turn."""
    checked = 0
    problems: list[str] = []
    unchecked: list[str] = []
    current: Packet | None = packet
    while current is not None:
        log, name = find(current.source), session_name(current.source.session)
        if log is None:
            unchecked.append(f"{name} is not at hand, so what it said is unconfirmed.")
            break
        found, current = _against(log, current, reducers)
        lead = f"In the packet from {name[0].lower()}{name[1:]}: " if checked else ""
        checked = checked or found.checked
        problems += (lead + problem for problem in found.problems)
        unchecked += (lead + part for part in found.unchecked)
    return Verification(checked, problems, unchecked)


def _against(
    log: Log, packet: Packet, reducers: Mapping[str, Reducer]
) -> tuple[Verification, Packet | None]:
    def read(reader: Reader) -> tuple[Verification, Packet | None]:
        head = packet.source.head
        if head > reader.upto:
            return Verification(1, [f"{log.name} has no entry {head}."], []), None
        if head < reader.head.watermark:
            return Verification(0, [], [f"{log.name} has been pruned since."]), None
        reader = reader.as_of(head)
        return _Comparison(packet, reader, reducers).run(), received_packet(reader)

    try:
        return log.read(read)
    except NotFoundError:
        return Verification(0, [], [f"{log.name} has been deleted."]), None


class _Comparison:
    def __init__(self, packet: Packet, reader: Reader, reducers: Mapping[str, Reducer]) -> None:
        self._packet = packet
        self._reader = reader
        self._reducers = reducers
        self._truth, self._transcript, self._record = gather(reader, reducers)
        self._checked = 0
        self._problems: list[str] = []
        self._unchecked: list[str] = []

    def run(self) -> Verification:
        packet, truth = self._packet, self._truth
        same = (packet.lineage, packet.user) == (truth.lineage, truth.user)
        self._expect(same, "The lineage or the user is not the session's.")
        self._items()
        self._identifiers()
        self._statistics()
        self._permissions()
        self._open_calls()
        same = (packet.state, packet.packed_state) == (truth.state, truth.packed_state)
        self._expect(same, "The state is not the session's.")
        return Verification(self._checked, self._problems, self._unchecked)

    def _expect(self, holds: bool, problem: str, *, prunable: bool = False) -> None:
        if not holds and prunable and self._reader.head.watermark > 1:
            self._unchecked.append(f"{problem} Its entries may have been pruned.")
            return
        self._checked += 1
        if not holds:
            self._problems.append(problem)

    @cached_property
    def _proposals(self) -> ProposalCheck:
        return ProposalCheck(self._transcript)

    def _is_pruned(self, item: Item) -> bool:
        hop = self._transcript.hop
        return any(s.hop == hop and s.seq and not self._reader.shows(s.seq) for s in item.sources)

    def _items(self) -> None:
        logged, held = dict.fromkeys(items_of(self._truth)), dict.fromkeys(items_of(self._packet))
        goal, given = self._truth.goal, (self._transcript.cite(None),)
        replaced = False
        goals, lines = self._record.goals, self._record.items()
        recorded = {("steps" if item.kind == CALL else "verbatim", item) for item in lines}
        for name, item in held:
            what = f"The {KINDS[name]} {item.text!r:.100}"
            if name == "goal" and item.by == "caller" and item.sources == given and item != goal:
                replaced = True
                self._unchecked.append(f"{what} was given at the handover, and not logged.")
                continue
            holds = (name, item) in logged or bool(goal and item == superseded("goal", goal))
            if not holds and item.quote is not None:
                holds = self._proposals.passes(name, item)
                if holds and item.text != item.quote:
                    self._unchecked.append(f"{what} is a model's wording of a confirmed quote.")
            holds = holds or (name == "goal" and item in goals) or (name, item) in recorded
            holds = holds or _is_whole(name, item, self._transcript)
            replaced |= name == "goal" and holds and bool(goals)
            cited = ", ".join(map(str, item.sources)) or "no entry"
            problem = f"{what} is not what the log has as the {item.by}'s word at {cited}."
            self._expect(holds, problem, prunable=self._is_pruned(item))
        for name, item in logged:
            if is_exact(name, item) and not (name == "goal" and replaced):
                problem = f"The log's {KINDS[name]} {item.text!r:.100} is missing from the packet."
                self._expect((name, item) in held, problem, prunable=name == "goal")

    def _open_calls(self) -> None:
        held, own = self._packet.pending, self._truth.pending
        more = held[len(own) :]
        delegates = any(run.child for run in open_runs(self._reader))
        same = held[: len(own)] == own and (delegates or not more)
        self._expect(same, "The open calls are not the session's.")
        for call in more if same else ():
            self._unchecked.append(f"The open call {call.name!r:.60} is a subagent's.")

    def _identifiers(self) -> None:
        held, received = self._packet.identifiers, received_packet(self._reader)
        known = set(received.identifiers if received else ())
        for one in held:
            problem = f"The identifier {one.field} {one.value!r:.100} is not at {one.source}."
            pruned = not self._reader.shows(one.source.seq or 0)
            by = self._transcript.who_gave(one.source.seq or 0, one.value, one.field)
            self._expect(one in known or by == one.by, problem, prunable=pruned)

    def _statistics(self) -> None:
        custom = {one.tool for one in self._packet.statistics if one.custom}
        unreadable = (custom - set(self._reducers)) & {e.tool for e in self._transcript.exchanges}
        for tool in sorted(unreadable):
            self._unchecked.append(f"The statistics of {tool!r:.60} need their reducer.")
        for problem in _miscounts(self._packet, self._truth, unreadable):
            self._expect(problem is None, problem or "", prunable=True)

    def _permissions(self) -> None:
        held, limit = self._packet.permissions, self._truth.permissions
        try:
            within = limit is None or (held is not None and narrowed(limit, held) == held)
        except PermissionsError:
            within = False
        self._expect(within, "The permissions are wider than the session's.")


def _is_whole(name: str, item: Item, transcript: Transcript) -> bool:
    """Whether an item is a whole message, or a call with its arguments, of the entry it cites."""
    if len(item.sources) != 1 or item.reason or item.sources[0].hop != transcript.hop:
        return False
    if (name, item.kind, item.by) == ("steps", CALL, "tool"):
        made = (one for one in transcript.exchanges if one.source == item.sources[0])
        return any(item.text == f"{one.tool} {subject_of(one)}" for one in made)
    seq = item.sources[0].seq or 0
    if name == "goal":
        said = (n for n, message in transcript.messages.items() if message.author == "user")
        is_in_place = seq == next(said, None)
    else:
        is_in_place = name == "verbatim" and item.kind in (USER_WORDS, LAST_REPLY)
    message = transcript.messages.get(seq) if is_in_place else None
    return bool(
        message and (item.by, item.text) == (message.author, mask_credentials(message.text))
    )


def _miscounts(packet: Packet, truth: Packet, skipped: set[str]) -> Iterator[str | None]:
    counted = {statistics.key_of(one): one for one in truth.statistics if one.tool not in skipped}
    for one in packet.statistics:
        if one.tool not in skipped:
            real = counted.pop(statistics.key_of(one), None)
            logged = statistics.describe((real,)) if real else "no such result"
            problem = f"The packet has {statistics.describe((one,))}, and the log {logged}."
            yield None if changed(one, shown=False) == real else problem
    for one in counted.values():
        yield f"The packet lacks the log's {statistics.describe((one,))}."
