"""Keeps a session's messages equal to the graph's, in both directions."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain, pairwise

from threadkeep.integrations._langgraph_rows.borrowed import continues
from threadkeep.integrations._langgraph_rows.checkpoints import Tip
from threadkeep.integrations.adapter import MessageEntry, MessageWrite
from threadkeep.integrations.adapter.messages import Record
from threadkeep.integrations.langgraph._checkpointer.authors import RunInput, is_by_framework
from threadkeep.integrations.langgraph._checkpointer.message_copies import MessageCopy, MessageSlot
from threadkeep.integrations.langgraph._checkpointer.value_store import ValueStore
from threadkeep.integrations.langgraph._messages import FRAMEWORK, record_of


def items_of(slots: Sequence[MessageSlot]) -> list[MessageCopy]:
    return list(chain.from_iterable(slot.items for slot in slots))


class SessionMessages:
    """The session's messages: those of the tip, and what other writers have done since."""

    def __init__(
        self, tip: Tip, slots: list[MessageSlot], items: list[MessageCopy] | None = None
    ) -> None:
        self.tip = tip
        self.slots = slots
        self.items = items_of(slots) if items is None else items
        self.last_message = tip.last_message
        self.changed_at = 0  # the last entry by which another writer changed the messages
        self._upto = tip.upto

    def catch_up(self, value_store: ValueStore) -> None:
        snapshot = value_store.snapshot
        changes = list(snapshot.messages(self._upto + 1))
        if changes:
            self.slots = self._applying(changes, value_store)
            self.items = items_of(self.slots)
            self.changed_at = changes[-1].seq
            added = [entry.seq for entry in changes if entry.origin == entry.seq]
            if self._upto >= snapshot.pruned_before:
                value_store.following.update(pairwise([self.last_message, *added]))
            self.last_message = max([self.last_message, *added])
        self._upto = snapshot.head

    def _applying(self, changes: list[MessageEntry], value_store: ValueStore) -> list[MessageSlot]:
        """Slots are made again from the first one that a change may touch."""
        edited = {entry.origin for entry in changes if entry.origin != entry.seq}
        touched = (i for i, slot in enumerate(self.slots) if not edited.isdisjoint(slot.origins))
        ends_abroad = bool(self.slots) and self.slots[-1].is_foreign
        start = next(touched, len(self.slots) - ends_abroad)
        held = {
            seq: origin
            for slot in self.slots[start:]
            for seq, origin in zip(slot.seqs, slot.origins, strict=True)
        }
        by_seq = {entry.seq: entry for entry in value_store.snapshot.pick(held)}
        standing = {origin: by_seq[seq] for seq, origin in held.items()}
        for entry in changes:
            if entry.withdraws:
                standing.pop(entry.origin, None)
            elif entry.origin == entry.seq or entry.origin in standing:
                standing[entry.origin] = entry
        groups: list[list[MessageEntry]] = []
        previous = None
        for entry in standing.values():
            record = value_store.snapshot.record(entry)
            is_ours = (
                record.framework_metadata is not None and record.framework_metadata[0] == FRAMEWORK
            )
            if is_ours or not continues(previous, record):
                groups.append([])
            groups[-1].append(entry)
            previous = None if is_ours else record
        return [*self.slots[:start], *map(value_store.slot_of, groups)]


class Rewrite:
    """The entries that turn a history into `wanted`, touching as few messages as it can.

    A session's order is that of its MESSAGE entries. So a message can be replaced or withdrawn
    where it stands, but one that moves up, or follows an insertion, needs a new entry.
    """

    def __init__(
        self,
        value_store: ValueStore,
        history: SessionMessages,
        wanted: list[MessageCopy],
        at: datetime | None,
        input: RunInput | None = None,
    ) -> None:
        self.writes: list[MessageWrite] = []
        self.slots: list[MessageSlot] = []
        self.last_message = history.last_message
        self._value_store = value_store
        self._at = at
        self._records: dict[MessageCopy, Record] = {}
        self._input = input
        self.items = wanted
        old = history.items
        only_grows = old == wanted[: len(old)]
        staying = set() if only_grows else set(wanted)
        changing = (slot for slot in history.slots if slot.items[-1] not in staying)
        self._dropped = [] if only_grows else [slot for slot in changing if slot.role == "user"]
        if only_grows:
            self.slots, done = history.slots.copy(), len(old)
        elif self._trades_places(history, wanted):
            done = len(old)
            for slot, item in zip(history.slots, wanted, strict=False):
                if slot.items[0] is item:
                    self.slots.append(slot)
                else:
                    self._write(item, slot.origins[0])
        else:
            done = self._edit(history.slots, wanted)
        for item in wanted[done:]:
            self._write(item, None)
        is_new = self.writes or history.changed_at
        self.tree = value_store.store_slots(self.slots) if is_new else history.tip.messages or []

    def _trades_places(self, history: SessionMessages, wanted: list[MessageCopy]) -> bool:
        """Whether a few messages moved among themselves, ahead of more that stay where they are."""
        old = history.items
        if len(wanted) < len(old) or len(history.slots) != len(old):
            return False
        changed = [index for index, item in enumerate(old) if item is not wanted[index]]
        moved = {old[index] for index in changed} & {wanted[index] for index in changed}
        return 0 < len(moved) < len(old) - changed[-1] and all(
            self._can_hold(history.slots[index], wanted[index]) for index in changed
        )

    def _edit(self, slots: list[MessageSlot], wanted: list[MessageCopy]) -> int:
        """Returns how many of `wanted` have found a place among the old slots."""
        places: dict[MessageCopy, deque[int]] = defaultdict(deque)
        named: dict[str | None, deque[int]] = defaultdict(deque)
        for index, slot in enumerate(slots):
            places[slot.items[0]].append(index)
            if id := _id_of(slot.items[0]):
                named[id].append(index)
        awaited = Counter(wanted)
        start = done = end = 0
        while done < len(wanted) and start < len(slots):
            item = wanted[done]
            kept = _first_from(start, places[item])
            if kept is not None and not slots[kept].fits(wanted, done):
                kept = None
            aligned = start + 1 < len(slots) and slots[start + 1].fits(wanted, done + 1)
            found = kept
            if kept != start and aligned and self._can_hold(slots[start], item):
                found, kept = start, None
            elif kept is None:
                end = max(start, end)
                while end < len(slots) and awaited[slots[end].items[0]] <= 0:
                    end += 1
                earlier = _first_from(start, named[_id_of(item)])
                found = self._vacancy(slots, range(start, end), item, earlier)
            if found is None:
                break
            self._withdraw(slots[start:found])
            if kept is None:
                self._write(item, slots[found].origins[0])
            else:
                self.slots.append(slots[found])
            awaited.subtract(self.slots[-1].items)
            start, done = found + 1, done + len(self.slots[-1].items)
        self._withdraw(slots[start:])
        return done

    def _vacancy(
        self, slots: list[MessageSlot], dropped: range, item: MessageCopy, earlier: int | None
    ) -> int | None:
        """The slot of the item's earlier version, or a dropped one that precedes a kept one."""
        if earlier is not None and earlier in dropped and self._can_hold(slots[earlier], item):
            return earlier
        spare = dropped if dropped.stop < len(slots) else ()
        return next((index for index in spare if self._can_hold(slots[index], item)), None)

    def _can_hold(self, slot: MessageSlot, item: MessageCopy) -> bool:
        return len(slot.seqs) == 1 and slot.role == self._record(item).message.role

    def _record(self, item: MessageCopy) -> Record:
        if item not in self._records:
            self._records[item] = record_of(item.message, self._value_store.plain)
        return self._records[item]

    def _withdraw(self, slots: list[MessageSlot]) -> None:
        for slot in slots:
            self.writes += (MessageWrite(None, seq) for seq in slot.origins)

    def _write(self, item: MessageCopy, replacing: int | None) -> None:
        record = self._record(item)
        speaks = record.message.role == "user" and not record.message.results
        if speaks and is_by_framework(item, self.items, self._dropped, self._input):
            record = replace(record, by_framework=True)
        self.writes.append(MessageWrite(record, replacing, self._at, repeated=bool(item.slot)))
        seq, after = self._value_store.snapshot.head + len(self.writes), 0
        if replacing is None:
            after, self.last_message = self.last_message, seq
        self.slots.append(self._value_store.place(item, seq, replacing or seq, record, after))


def _first_from(start: int, indexes: deque[int]) -> int | None:
    while indexes and indexes[0] < start:
        indexes.popleft()
    return indexes[0] if indexes else None


def _id_of(item: MessageCopy) -> str | None:
    id = getattr(item.message, "id", None)
    return None if id is None else str(id)
