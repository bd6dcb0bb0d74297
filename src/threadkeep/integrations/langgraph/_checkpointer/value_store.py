"""One thread's values: messages point at their entries, and other large parts are stored once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from threadkeep import CorruptionError
from threadkeep.integrations._langgraph_rows import checkpoints
from threadkeep.integrations._langgraph_rows import trees as checkpoints_trees
from threadkeep.integrations._langgraph_rows.borrowed import UNREADABLE
from threadkeep.integrations._langgraph_rows.checkpoints import CheckpointRows
from threadkeep.integrations._langgraph_rows.trees import (
    NODE,
    QUOTE,
    Pointer,
    encode,
    is_quote,
    is_tree,
    link,
    read_link,
    substitute,
)
from threadkeep.integrations.adapter import MessageEntry, SessionRow, SessionSnapshot, building
from threadkeep.integrations.adapter.messages import Record
from threadkeep.integrations.langgraph._checkpointer.loans import Loans
from threadkeep.integrations.langgraph._checkpointer.message_copies import (
    MessageCopies,
    MessageCopy,
    MessageSlot,
    copies_of,
)
from threadkeep.integrations.langgraph._checkpointer.quotes import quoted, quotes_of, text_in
from threadkeep.integrations.langgraph._messages import (
    messages_from,
    original_of,
    role_in,
    taken_apart,
)
from threadkeep.integrations.langgraph._values import Values

T = TypeVar("T")

_OWN_ROW_BYTES = 512
_CHUNK_BYTES = 1024
_LINK_BYTES = 20
_HELD_BYTES = 16_384
_QUOTES_KEPT = 256


class ValueStore(Values):
    """Stores and revives one thread's values, and remembers what it has read and written.

    Drop it when a snapshot does not follow the one before.

    Writing stages rows in `staged`. Call `confirm` once they are committed, or else `undo`.
    """

    def __init__(self, values: Values, rows: CheckpointRows, snapshot: SessionSnapshot) -> None:
        vars(self).update(vars(values))
        self.plain = values
        self.snapshot = snapshot
        self.items = MessageCopies(values)
        self.loans = Loans(self.items)
        self.staged: dict[bytes, Any] = {}
        self.links: dict[bytes, Any] = {}  # rows whose message now has an entry to point at
        self.following: dict[int, int] = {}  # from a MESSAGE entry to the next one
        self._rows = rows
        self._witness: SessionRow | None = (
            None  # a row of the last commit, if all of `_stored` is as old
        )
        self._slots: dict[tuple[int, ...], MessageSlot] = {}
        self._stored: set[bytes] = set()
        self._loose: dict[bytes, MessageCopy] = {}
        self._quotes: dict[str, Any] = {}  # by their text, of the newest entries
        self._last_runs: tuple[list[MessageSlot], list[Any]] = [], []
        self._undo: list[Callable[[], object]] = []

    def store(self, value: Any, place: str) -> Any:
        return self._spill(self.flatten(value, place))[0]

    def store_said(self, value: Any, place: str) -> Any:
        """Like `store`, for what a reducer makes messages of, and so may already be in entries."""
        return self._spill(quoted(self.flatten(value, place), self._quotes))[0]

    def hold(self, value: Any, place: str) -> Any:
        """Like `store_said`, but its new messages stay in the tree until `release` takes them out.

        They are about to become entries, and rows of their own would be left over for good.
        """
        earlier = set(self.staged)
        tree = self.flatten(value, place)
        fresh = {digest: self.staged[digest] for digest in self.staged.keys() - earlier}
        held = substitute(tree, lambda n: fresh.get(n[1]) if n[0] == Pointer.MESSAGE else None)
        if len(encode(held)) > _HELD_BYTES or not is_tree(held):
            return self._spill(quoted(tree, self._quotes))[0]
        for digest in fresh:
            del self.staged[digest]
        return held

    def release(self, tree: Any) -> Any:
        """The tree with links and quotes in place of the messages that `hold` left in it."""

        def linked(node: list[Any]) -> Any:
            is_message = node[0] in self.message_names
            return self.flatten(self.revive({NODE: node})) if is_message else None

        return self._spill(quoted(substitute(tree, linked), self._quotes))[0]

    def store_messages(self, members: Sequence[Any]) -> Any:
        """`members` are items, or trees of other values."""
        return self._spill(self._runs(members))[0]

    def store_slots(self, slots: list[MessageSlot]) -> Any:
        """The same as `store_messages`, at the cost of what was appended since the last call."""
        known, trees = self._last_runs
        if slots[: len(known)] != known:
            known, trees = [], []
        added = self._runs(slots[len(known) :])
        if trees and added:
            last, first = trees[-1][NODE], added[0][NODE]
            if last[0] == first[0] == Pointer.RUN and self.following.get(last[2]) == first[1]:
                trees, added[0] = trees[:-1], link(Pointer.RUN, last[1], first[2])
        self._last_runs = slots, trees + added
        return self._spill(trees + added)[0]

    def confirm_values(self) -> None:
        """Forget which values are stored, unless the last commit that is known here has survived.

        A failover can take away commits that wrote only rows, which the entries do not show.
        """
        if self._stored and not (self._witness and self._rows.has(self._witness)):
            self._stored = set()

    def confirm(self, witness: SessionRow) -> None:
        self._witness = witness
        self._stored.update(self.staged)
        if len(self._quotes) > 2 * _QUOTES_KEPT:
            self._quotes = dict(list(self._quotes.items())[-_QUOTES_KEPT:])
        self._undo.clear()
        self.undo()

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
        self.staged, self.links = {}, {}

    def place(
        self, item: MessageCopy, seq: int, origin: int, record: Record, after: int
    ) -> MessageSlot:
        """Note that entry `seq` is about to hold the item. `after` is the MESSAGE before it."""
        slot = MessageSlot(
            (seq,), (origin,), [item], record.message.role, False, record.by_framework
        )
        self._slots[seq,] = slot
        self._undo += (partial(self._slots.pop, (seq,)), partial(setattr, item, "slot", item.slot))
        if item.slot is None and item.digest in self._stored:
            self.links[item.digest] = link(Pointer.RUN, seq, seq)
        item.slot = slot
        for text, quote in quotes_of(item.state, seq).items():
            self._quotes.pop(text, None)
            self._quotes[text] = quote
            self._undo.append(partial(self._quotes.pop, text, None))
            if len(text) >= _OWN_ROW_BYTES - 1 and (digest := _digest(text)) in self._stored:
                self.links[digest] = quote
        if after:
            self.following[after] = seq
            self._undo.append(partial(self.following.pop, after))
        return slot

    def slots_in(self, tree: Any) -> list[MessageSlot]:
        return self.only(MessageSlot, list(self._members(tree)))

    def only(self, kind: type[T], members: list[Any]) -> list[T]:
        if not set(map(type, members)) <= {kind}:
            raise self._rows.damage("a conversation with something other than messages in it")
        return members

    def items_in(self, tree: Any) -> list[Any]:
        """A stored list's members: an Item for each message, and any other value as it is."""
        found: list[Any] = []
        for member in self._members(tree):
            if type(member) is MessageSlot:
                found += member.items
            else:
                found.append(member if type(member) is MessageCopy else self.revive(member))
        return found

    def slot_of(self, entries: Sequence[MessageEntry]) -> MessageSlot:
        if len(entries) == 1:
            return self._slot_at(entries[0])
        return self._slots.get(tuple([entry.seq for entry in entries])) or self._foreign(entries)

    def _slot_at(self, entry: MessageEntry) -> MessageSlot:
        if slot := self._slots.get(seqs := (entry.seq,)):
            return slot
        if entry.withdraws:
            raise self._misplaced()
        record = self.snapshot.record(entry)
        if (original := original_of(record, self.plain)) is None:
            return self._foreign([entry], record)
        item = self.items.adopt(*original)
        role = record.message.role if item.kind is dict else role_in(*original)
        origins = seqs if entry.origin == entry.seq else (entry.origin,)
        slot = MessageSlot(seqs, origins, [item], role, False, record.by_framework)
        self._slots[seqs] = slot
        item.slot = item.slot or slot
        return slot

    def _foreign(self, entries: Sequence[MessageEntry], *read: Record) -> MessageSlot:
        """The slot of entries that were written without LangGraph."""
        if any(entry.withdraws for entry in entries):
            raise self._misplaced()
        records = read or [*map(self.snapshot.record, entries)]
        seqs, origins = zip(*((entry.seq, entry.origin) for entry in entries), strict=True)
        items = [*map(self._adopt, messages_from(records, f"tk-{origins[0]}"))]
        role, by_framework = records[0].message.role, records[0].by_framework
        slot = self._slots[seqs] = MessageSlot(seqs, origins, items, role, True, by_framework)
        for item in items:
            item.slot = item.slot or slot
        return slot

    def _adopt(self, message: Any) -> MessageCopy:
        return self.items.adopt(*taken_apart(message, self.plain))

    def _flatten(self, value: Any, depth: int) -> Any:
        if type(value) not in self.message_types:
            return super()._flatten(value, depth)
        return self._runs([self.items.of(value)])[0]

    def _flatten_list(self, value: list[Any], depth: int) -> list[Any]:
        messages = self.message_types
        return self._runs(
            [
                self.items.of(member)
                if type(member) in messages
                else self._member(i, member, depth)
                for i, member in enumerate(value)
            ]
        )

    def _runs(self, members: Sequence[Any]) -> list[Any]:
        """Slots, items and trees as a list of trees, in which neighbouring entries are one run."""
        trees: list[Any] = []
        run: list[int] | None = None
        following, covered = self.following, 0
        for index, member in enumerate(members):
            if index < covered:
                continue
            slot = member
            if type(member) is MessageCopy and (slot := member.slot) and len(slot.items) > 1:
                slot = slot if slot.fits(members, index) else None
                covered = index + len(slot.items) if slot else 0
            if type(slot) is not MessageSlot:
                trees.append(self._loose_link(member) if type(member) is MessageCopy else member)
                run = None
            elif len(slot.seqs) > 1:
                trees.append(link(Pointer.GROUP, *slot.seqs))
                run = None
            elif run and following.get(run[2]) == slot.seqs[0]:
                run[2] = slot.seqs[0]
            else:
                trees.append(link(Pointer.RUN, *slot.seqs * 2))
                run = trees[-1][NODE]
        return trees

    def _loose_link(self, item: MessageCopy) -> Any:
        if item.digest not in self._stored:
            item.digest = self._stage(self.plain.flatten(item.message))
            self._loose[item.digest] = item
        return link(Pointer.MESSAGE, item.digest)

    def _stage(self, tree: Any) -> bytes:
        if (digest := _digest(tree)) not in self._stored:
            self.staged[digest] = tree
        return digest

    def _spill(self, tree: Any) -> tuple[Any, int]:
        """The tree with its large parts moved to rows of their own, and roughly its size."""
        kind = type(tree)
        if kind is list:
            tree, size = self._chunked([self._spill(member) for member in tree])
        elif kind is not dict:
            size = len(tree) + 1 if kind is str or kind is bytes else 5
        elif read_link(tree):
            size = _LINK_BYTES
        elif NODE in tree:
            state, size = self._spill(tree[NODE][1])
            tree = {NODE: [tree[NODE][0], state]}
        else:
            members = {key: self._spill(member) for key, member in tree.items()}
            tree = {key: member for key, (member, _) in members.items()}
            size = 1 + sum(len(key) + size for key, (_, size) in members.items())
        if size < _OWN_ROW_BYTES:
            return tree, size
        return link(Pointer.VALUE, self._stage(tree)), _LINK_BYTES

    def _chunked(self, members: list[tuple[Any, int]]) -> tuple[list[Any], int]:
        """Cut from the front, so that a list which only grows keeps its earlier chunks."""
        chunks: list[tuple[Any, int]] = []
        tail: list[Any] = []
        size = 1
        for member, member_size in members:
            tail.append(member)
            size += member_size
            if size >= _CHUNK_BYTES:
                chunks.append((link(Pointer.CHUNK, self._stage(tail)), _LINK_BYTES))
                tail, size = [], 1
        front, front_size = self._chunked(chunks) if chunks else ([], 0)
        return front + tail, front_size + size

    def _revive_list(self, tree: list[Any]) -> list[Any]:
        return copies_of(self.items_in(tree))

    def _revive_node(self, node: list[Any]) -> Any:
        if node[0] == QUOTE:
            return self._quoted_text(node)
        if type(node[0]) is not int:
            return super()._revive_node(node)
        if node[0] == Pointer.VALUE:
            return self.revive(self._fetch([node[1]])[node[1]])
        if node[0] == Pointer.CHUNK:
            raise self._misplaced()
        return self._revive_list([{NODE: node}])[0]

    def _quoted_text(self, node: list[Any]) -> str:
        if not is_quote({NODE: node}):
            raise self._misplaced()
        entry, *way = node[1]
        item = self._run(*entry[NODE][1:])[0].items[0]
        try:
            return text_in(item.state, *way)
        except UNREADABLE:
            raise self._misplaced() from None

    def _members(self, tree: Any) -> Iterator[Any]:
        """A stored list's slots, loose items and other trees."""
        if (node := read_link(tree)) and node[0] == Pointer.VALUE:
            tree = self._fetch([node[1]])[node[1]]
        if type(tree) is not list:
            raise self._misplaced()
        nodes = [read_link(member) for member in tree]
        wanted = (node[1] for node in nodes if node and node[0] <= Pointer.MESSAGE)
        rows = self._fetch(digest for digest in wanted if digest not in self._loose)
        for member, node in zip(tree, nodes, strict=True):
            if node is None:
                yield member
            elif node[0] == Pointer.VALUE:
                yield rows[node[1]]
            elif node[0] == Pointer.CHUNK:
                yield from self._members(rows[node[1]])
            elif node[0] == Pointer.MESSAGE:
                yield self._loose.get(node[1]) or self._load_loose(node[1], rows[node[1]])
            elif node[0] == Pointer.RUN:
                yield from self._run(node[1], node[2])
            elif node[0] == Pointer.GROUP:
                yield self._slots.get(tuple(node[1:])) or self._group(node[1:])
            else:
                raise self._misplaced()

    def _group(self, seqs: list[int]) -> MessageSlot:
        found = {entry.seq: entry for entry in self.snapshot.pick(seqs)}
        if len(found) != len(seqs):
            raise self.missing(f"entries {seqs}")
        return self.slot_of([found[seq] for seq in seqs])

    def _load_loose(self, digest: bytes, tree: Any) -> MessageCopy:
        if node := read_link(tree):
            item = self._run(node[1], node[2])[0].items[0]
        elif is_tree(tree, linked=False):
            item = self._adopt(self.plain.revive(tree))
        else:
            raise self._misplaced()
        item.digest = digest
        self._loose[digest] = item
        return item

    def _run(self, first: int, last: int) -> list[MessageSlot]:
        slots: list[MessageSlot] = []
        seq, previous = first, 0
        while slot := self._slots.get((seq,)):
            slots.append(slot)
            if seq == last:
                return slots
            seq, previous = self.following.get(seq, 0), seq
        start = previous + 1 if previous else first
        with building(last - start):
            for entry in self.snapshot.messages(start, last):
                if (seq := entry.seq) == entry.origin or seq == first:
                    slots.append(self._slot_at(entry))
                    if previous:
                        self.following[previous] = seq
                    previous = seq
        if not slots or (slots[0].seqs, slots[-1].seqs) != ((first,), (last,)):
            raise self.missing(f"entries {first} to {last}")
        return slots

    def _fetch(self, digests: Iterable[bytes]) -> dict[bytes, Any]:
        wanted = list(dict.fromkeys(digests))
        trees = self._rows.get(*(checkpoints.VALUE + digest for digest in wanted))
        if None in trees:
            raise self.missing("a value")
        if not self._stored.issuperset(wanted):
            self._witness = None
        self._stored.update(wanted)
        return dict(zip(wanted, trees, strict=True))

    def missing(self, what: str) -> CorruptionError:
        return self.snapshot.missing(f"{what} of a checkpoint")

    def _misplaced(self) -> CorruptionError:
        return self._rows.damage("a checkpoint that points at the wrong kind of thing")


def _digest(tree: Any) -> bytes:
    return checkpoints_trees.digest(encode(tree))
