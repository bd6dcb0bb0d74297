"""The part of a log that the next request is built from, kept up to date entry by entry."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, takewhile
from sys import getsizeof
from typing import Any

from threadkeep._context import wording
from threadkeep._context.entries import Drift, Mention, MessageVersion, RecallEntry, Reduction
from threadkeep._context.inputs import Inputs, InputsChange, read_change, read_inputs
from threadkeep._context.reduction_entry import batches_without, read_reduction
from threadkeep._context.task import facts
from threadkeep._context.tokens.counter import TokenCounter
from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._log import edits
from threadkeep._log.entries import BY_CONTEXT, Entry, EntryIndex, Kind
from threadkeep._log.pins import Posted, read_note, read_pins_and_notes
from threadkeep._log.reader import Reader
from threadkeep._log.tools.index import ToolRun
from threadkeep._log.tools.ledger import open_runs
from threadkeep._messages.convert import continues
from threadkeep._messages.record import Record
from threadkeep._messages.waiting import WaitingCalls
from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.fields import has_block
from threadkeep._providers.parts import (
    Compaction,
    Media,
    Part,
    Thinking,
    is_answer,
    leaves,
    open_ids,
)

# What a change may cost beside its own text: a repair, or tokens that no longer merge.
_SEAM_TOKENS = 64
# In memory, as measured: a value's own objects, and the forms that a message is sent in.
_VALUE_BYTES, _MESSAGE_BYTES = 100, 4000


@dataclass
class LoggedMessage:
    """A message of the log, with its edits applied."""

    seq: int
    held_by: int
    record: Record
    leading: bool = False  # a system message ahead of all others
    reply: int = 0  # for the assistant: the first entry of the reply that it is part of
    memo: dict[Any, Any] = field(default_factory=dict)

    @property
    def version(self) -> MessageVersion:
        return MessageVersion(self.seq, self.held_by)

    @cached_property
    def starts_turn(self) -> bool:
        return starts_turn(self.record)

    @cached_property
    def thinks(self) -> bool:
        return any(isinstance(part, Thinking) for part in self.record.message.parts)

    @cached_property
    def compacts(self) -> bool:
        return any(isinstance(part, Compaction) for part in self.record.message.parts)

    @property
    def was_blocked(self) -> bool:
        """Whether a filter stopped this reply. A refusal in the model's own words is an answer."""
        if (outcome := self.record.outcome) is None or outcome.stop != "refused":
            return False
        return not any(
            item.get("refusal") or has_block(item, lambda block: "refusal" in block)
            for item in self.record.items
        )

    @cached_property
    def documents(self) -> list[Media]:
        parts = leaves(self.record.message.parts)
        return [part for part in parts if isinstance(part, Media) and part.kind == "document"]

    def estimate(self, kind: Any = Part) -> int:
        """The tokens of its parts of this kind."""
        parts = (part for part in self.record.message.parts if isinstance(part, kind))
        return sum(map(TokenCounter(self.record.format, None).part, parts))


def size_of(value: Any) -> int:
    """About how many bytes a JSON value takes in memory, with one changed copy of its texts."""
    if type(value) is dict:
        return 2 * _VALUE_BYTES + sum(map(size_of, value.values())) + _VALUE_BYTES * len(value)
    if type(value) is list:
        return _VALUE_BYTES + sum(map(size_of, value))
    return 2 * getsizeof(value)


def _size_of_record(reduction: Reduction) -> int:
    held = chain(reduction.facts or (), *reduction.batches)
    texts = [*{form for fact in held for form in fact.forms}]
    texts += [claim.text for claim in reduction.claims]
    return size_of([*texts, reduction.briefing]) + 3 * _VALUE_BYTES * len(texts)


def starts_turn(record: Record) -> bool:
    return record.message.role == "user" and not any(map(is_answer, record.message.parts))


@dataclass
class ShownRecall:
    """What a turn recalled. The texts are read again for each request, and None once gone."""

    seq: int
    turn: int
    mentions: tuple[Mention, ...]
    texts: list[str | None]
    removed: set[int] = field(default_factory=set)  # the positions that the log records as gone

    def show(self, position: int, text: str | None) -> None:
        if text != self.texts[position]:
            self.texts[position] = text
            vars(self).pop("parts", None)

    @cached_property
    def parts(self) -> Sequence[Part]:
        rules = (mention.is_rule for mention in self.mentions)
        return wording.recalled(list(zip(self.texts, rules, strict=True)))


@dataclass(frozen=True, slots=True)
class PrefixChange:
    """An entry that changed what the provider may have cached, and why it did."""

    seq: int
    reason: str
    kind: Kind

    def __str__(self) -> str:
        return f"entry {self.seq}: {self.reason}"


class Window:
    """The messages, pins, notes and recalls since the last reduction, with edits applied.

    Loading it reads from that reduction on. `catch_up` then reads only what is new.
    """

    def __init__(
        self, reader: Reader, reduction: Reduction | None = None, earlier: "Window | None" = None
    ) -> None:
        """`reduction` takes the place of the last logged one. `earlier` lends what it has read."""
        self._lent = {item.held_by: item for item in earlier.items.values()} if earlier else {}
        self.reflected = reader.upto  # the reduction reflects the entries up to here
        if reduction is None:
            entry = reader.latest(EntryIndex.REDUCTIONS)
            reduction = read_reduction(reader, entry) if entry else Reduction()
            self.reflected = entry.seq if entry else 0
        self.reduction = reduction
        self._reread = reduction.facts is None  # whether the record's facts have to be read
        if self._reread:
            known = tuple(facts.from_identifiers(reduction.identifiers))
            briefing = reduction.briefing or None
            self.reduction = reduction.changed(facts=known, briefing=briefing, identifiers=())
        # About how many bytes it holds. What is withdrawn counts until the next reduction.
        self.size = _size_of_record(self.reduction)
        self.watermark = reader.head.watermark
        self.mark = reader.mark
        self.upto = reduction.start - 1
        self.items: dict[int, LoggedMessage] = {}
        self.pins_and_notes: dict[int, Posted] = {}
        self.recalls: list[ShownRecall] = []
        self.recalled_turn = -1
        self.moves: list[PrefixChange] = []  # since the request before this one
        self.refused_calls: dict[int, list[str]] = {}  # the tools of each turn that was refused
        self.last_fold = 0
        self.memo: dict[object, Any] = {}  # what was worked out from the messages, until an edit
        self.open_runs: list[ToolRun] = []
        self._runs_changed = True
        self.is_first_request = False
        self.inputs: Inputs | None = None
        self._inputs_entry = reader.latest(EntryIndex.INPUTS)
        self._waiting: WaitingCalls[int] = WaitingCalls()  # each with its reply
        self._last_reply = 0
        self._at_opening = reduction.start == 1

        needed = {entry.seq: entry for entry in reader.pick(reduction.needs)}
        for version in (*reduction.leading, *reduction.kept):
            if version.held_by in needed:
                record = Record.from_body(edits.content(reader, needed[version.held_by]))
                self.size += _MESSAGE_BYTES + size_of(record.value)
                reply = version.seq if record.message.role == "assistant" else 0
                self.items[version.seq] = LoggedMessage(
                    *version, record, version in reduction.leading, reply
                )
        if self.upto:
            self.pins_and_notes = {
                p.note.seq: p for p in read_pins_and_notes(reader.before(reduction.start))
            }
            self.size += size_of([posted.note.text for posted in self.pins_and_notes.values()])
        self.catch_up(reader)
        self._lent = {}

    def catch_up(self, reader: Reader) -> bool:
        """Read what is new, from a reader that holds `mark`.

        False if a new reduction means that the window has to be loaded again.
        """
        self.mark = reader.mark
        for entry in reader.entries(self.upto + 1):
            if entry.kind is Kind.REDUCTION and entry.seq > self.reflected:
                return False
            self._apply(reader, entry)
        if self._reread:
            read = facts.read_facts(reader, self.reduction.start, self.reduction.facts or ())
            self.reduction, self._reread = self.reduction.changed(facts=read), False
        if self._runs_changed or (self.open_runs and self.upto < reader.upto):
            self.open_runs, self._runs_changed = open_runs(reader), False
        self.upto = reader.upto
        if self._inputs_entry:
            self.inputs, self._inputs_entry = read_inputs(reader, self._inputs_entry), None
        return True

    def removing(
        self, reduction: Reduction, removal: RecallEntry, seq: int
    ) -> tuple[Reduction, PrefixChange]:
        """The reduction and the prefix change that follow from logging `removal` as entry `seq`."""
        first = min(entry for entry, _ in removal.removes)
        place = next((r.turn for r in self.recalls if r.seq == first), 0) or first
        reason = f"something recalled at entry {first} was forgotten, changed or removed"
        return self._changed_at(reduction, place, seq, 0, 0), PrefixChange(seq, reason, Kind.RECALL)

    def changing_inputs(self, reduction: Reduction, change: InputsChange, seq: int) -> Reduction:
        """The reduction that follows from logging `change` as entry `seq`."""
        if change.moved and change.swapped:
            reduction = self._drifted(reduction, seq, change.thinking_from, *change.swapped)
        # Usage from before the first request describes some other program's prompts.
        moved_at = seq if change.moved or change.first else reduction.moved_at
        return reduction.changed(
            thinking_from=change.thinking_from, scale=change.scale, moved_at=moved_at
        )

    @property
    def leading(self) -> list[LoggedMessage]:
        return list(takewhile(lambda item: item.leading, self.items.values()))

    @property
    def last_reply(self) -> int:
        return next((item.reply for item in reversed(self.items.values()) if item.reply), 0)

    @property
    def turn_start(self) -> int:
        """The newest turn's user message, or 0."""
        return next((item.seq for item in reversed(self.items.values()) if item.starts_turn), 0)

    def open_responses(self, format: Format) -> list[Json]:
        """The responses in this format since the newest turn began."""
        turn = takewhile(lambda item: not item.starts_turn, reversed(self.items.values()))
        records = (item.record for item in turn)
        return [one.value for one in records if one.is_response and one.format is format][::-1]

    def shown_items(self, reduction: Reduction) -> list[LoggedMessage]:
        """The messages that the request holds, apart from the system prompt."""
        kept = {version.seq for version in reduction.kept}
        items = self.items.values()
        return [
            item
            for item in items
            if not item.leading and (item.seq >= reduction.start or item.seq in kept)
        ]

    def shown_recalls(self, reduction: Reduction) -> list[ShownRecall]:
        """The recalls that the request holds."""
        first, kept = (
            max(reduction.start, reduction.recalls_from),
            {version.seq for version in reduction.kept},
        )
        return [
            recall
            for recall in self.recalls
            if recall.seq >= first
            and (
                not recall.turn
                or (
                    recall.turn in self.items
                    and (recall.turn >= reduction.start or recall.turn in kept)
                )
            )
        ]

    def thinking_cut(self, binds: bool) -> int:
        """The entry from which thinking may stay once the prefix moves.

        Thinking signed over the old prefix goes. But a model that does not check that prefix wants
        the thinking of a turn that is still running tools.
        """
        start, running = self.turn_start, False
        for item in reversed(self.items.values()):
            if item.reply and item.seq > start:
                message, outcome = item.record.message, item.record.outcome
                paused = outcome and outcome.stop == "paused"
                running = bool(message.calls or open_ids(message.parts) or paused)
                break
        return max(self.reduction.thinking_from, start if running and not binds else self.upto + 1)

    def _apply(self, reader: Reader, entry: Entry) -> None:
        if entry.kind is Kind.MESSAGE:
            self._add(reader, entry)
        elif entry.kind in (Kind.PIN, Kind.NOTE):
            note = read_note(entry.seq, reader.body(entry))
            self.size += _MESSAGE_BYTES + size_of(note.text)
            self.pins_and_notes[entry.seq] = Posted(note, entry.kind is Kind.PIN)
        elif entry.kind in edits.EDITS:
            self._edit(reader, entry)
        elif entry.kind is Kind.TOOL:
            self._runs_changed = True
        elif entry.kind is Kind.RECALL:
            self._recall(entry.seq, reader.struct(entry, RecallEntry))
        elif entry.kind is Kind.FOLD:
            self.last_fold = entry.seq
        elif entry.kind is Kind.INPUTS:
            self._change_inputs(entry, read_change(reader, entry))
        elif (
            entry.kind is Kind.REDUCTION and entry.seq == self.reflected == self.reduction.moved_at
        ):
            self.moves.append(PrefixChange(entry.seq, self.reduction.reason, entry.kind))

    def _add(self, reader: Reader, entry: Entry) -> None:
        lent = self._lent.get(entry.seq)
        record = lent.record if lent else Record.from_body(reader.body(entry))
        message = record.message
        self.size += _MESSAGE_BYTES + size_of([record.value, record.framework_metadata])
        # A reply shows that a request was built, and so does an entry that context() wrote.
        if self.moves:
            built = max((move.seq for move in self.moves if move.kind in BY_CONTEXT), default=0)
            built = entry.seq if message.role == "assistant" else built
            self.moves = [move for move in self.moves if move.seq > built]
        self.is_first_request = False
        self._at_opening &= message.role == "system"
        item = LoggedMessage(
            entry.seq, entry.seq, record, self._at_opening, memo=lent.memo if lent else {}
        )
        if item.starts_turn:
            self._leave_out_refused(entry)
        if message.role == "assistant":
            last = next(reversed(self.items.values()), None)
            # One that was kept from before the start only seems to be its neighbour.
            joins = last and last.seq >= self.reduction.start and continues(last.record, record)
            item.reply = self._last_reply = last.reply if last and joins else entry.seq
            for call in message.calls:
                self._waiting.add_call(call, item.reply, item.reply)
        self.items[entry.seq] = item
        for result in message.results:
            asked = self._waiting.take(self._waiting.id_for(result))
            if asked and asked != self._last_reply:
                reason = f"a late result joined its call at entry {asked}"
                self._move(entry, asked, reason, item.estimate(), 0)

    def _leave_out_refused(self, entry: Entry) -> None:
        """Drop a turn that the provider refused, once another begins: it would be refused again."""
        said = (
            item for item in reversed(self.items.values()) if item.record.message.role != "system"
        )
        last = next((item for item in said if item.reply or item.starts_turn), None)
        if last is None or not last.was_blocked:
            return
        turn: list[LoggedMessage] = []
        for item in reversed(self.items.values()):
            if item.record.message.role == "system":
                continue
            if item.compacts or (turn and turn[-1].starts_turn and not item.starts_turn):
                break
            turn.append(item)
        if not turn:
            return
        reason = f"the provider refused the turn from entry {turn[-1].seq}, so it is left out"
        self._move(entry, turn[-1].seq, reason, 0, sum(item.estimate() for item in turn))
        for item in turn:
            del self.items[item.seq]
        # Tools may have run in it, and the model must not take them for not yet done.
        if names := {
            c.name for item in turn if item is not last for c in item.record.message.calls
        }:
            self.refused_calls[last.seq] = sorted(names)

    def _recall(self, seq: int, recall: RecallEntry) -> None:
        if not recall.removes:
            self.recalled_turn = recall.turn
            if mentions := recall.mentions:
                self.size += _MESSAGE_BYTES * len(mentions)
                self.recalls.append(ShownRecall(seq, recall.turn, mentions, [None] * len(mentions)))
            return
        self.reduction, move = self.removing(self.reduction, recall, seq)
        self.moves.append(move)
        by_entry = {earlier.seq: earlier for earlier in self.recalls}
        for entry, position in recall.removes:
            if earlier := by_entry.get(entry):
                earlier.removed.add(position)
                earlier.show(position, None)

    def _edit(self, reader: Reader, entry: Entry) -> None:
        seq = edits.target(entry)
        body = edits.content(reader, entry) if entry.kind is Kind.REPLACE else None
        shown, removed = seq in self.items or seq in self.pins_and_notes, self._estimate(seq)
        self.size += size_of(body)
        self.memo.clear()
        if body is None:
            self.items.pop(seq, None)
            self.pins_and_notes.pop(seq, None)
        elif posted := self.pins_and_notes.get(seq):
            self.pins_and_notes[seq] = Posted(read_note(seq, body), posted.pinned)
        elif item := self.items.get(seq):
            record = Record.from_body(body)
            self.items[seq] = LoggedMessage(seq, entry.seq, record, item.leading, item.reply)
        if entry.seq > self.reflected:
            # A redacted message must not live on in the record or the summary.
            old = self.reduction
            claims = tuple(claim for claim in old.claims if seq not in claim.entries)
            shortened = tuple(short for short in old.shortened if short.seq != seq)
            citing = [fact for fact in old.facts or () if seq in fact.entries]
            is_unread = self._reread and entry.index is EntryIndex.EDITS and seq < old.start
            is_outdated = any(fact.shown for fact in citing) or (is_unread and bool(old.briefing))
            shown |= is_outdated or claims != old.claims
            self._reread |= bool(citing) and body is not None and seq < old.start
            self.reduction = old.changed(
                facts=facts.without_entry(old.facts or (), seq),
                batches=batches_without(old.batches, seq),
                briefing=None if is_outdated else old.briefing,
                claims=claims,
                shortened=shortened,
            )
        if shown:
            reason = f"entry {seq} was {'withdrawn' if body is None else 'replaced'}"
            self._move(entry, seq, reason, self._estimate(seq), removed)

    def _estimate(self, seq: int) -> int:
        if posted := self.pins_and_notes.get(seq):
            return text_tokens(wording.posted_text(posted).text)
        return self.items[seq].estimate() if seq in self.items else 0

    def _move(self, entry: Entry, place: int, reason: str, added: int, removed: int) -> None:
        self.moves.append(PrefixChange(entry.seq, reason, entry.kind))
        self.reduction = self._changed_at(self.reduction, place, entry.seq, added, removed)

    def _changed_at(
        self, reduction: Reduction, place: int, seq: int, added: int, removed: int
    ) -> Reduction:
        answered_since = any(item.reply for item in self._since(place + 1))
        if answered_since and seq > self.reflected:
            return self._drifted(reduction, seq, seq, added, removed)
        return reduction

    def _drifted(
        self, reduction: Reduction, seq: int, thinking_from: int, added: int, removed: int
    ) -> Reduction:
        """Record a prefix change that leaves the provider's last count a guide to the size."""
        drift = reduction.drift
        if drift is None or drift.at != reduction.moved_at or self.last_reply > reduction.moved_at:
            drift = Drift(seq, reduction.moved_at, 0, 0)
        thinkers = (
            item for item in self._since(reduction.thinking_from) if item.seq < thinking_from
        )
        removed += sum(item.estimate(Thinking) for item in thinkers if item.thinks)
        added, removed = drift.added + added + _SEAM_TOKENS, drift.removed + removed + _SEAM_TOKENS
        drift = Drift(seq, drift.since, added, removed)
        return reduction.changed(thinking_from=thinking_from, moved_at=seq, drift=drift)

    def _since(self, seq: int) -> Iterator[LoggedMessage]:
        """The messages from this entry on, the newest first."""
        return takewhile(lambda item: item.seq >= seq, reversed(self.items.values()))

    def _change_inputs(self, entry: Entry, change: InputsChange) -> None:
        self._inputs_entry = entry
        self.is_first_request |= change.first
        if change.moved:
            self.moves.append(PrefixChange(entry.seq, change.moved, entry.kind))
        if entry.seq > self.reflected:
            self.reduction = self.changing_inputs(self.reduction, change, entry.seq)
