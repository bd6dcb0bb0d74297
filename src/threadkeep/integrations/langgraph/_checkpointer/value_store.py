"""One thread's values: messages point at their entries, and other large parts are stored once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from threadkeep import CorruptionError
from threadkeep.integrations._langgraph_rows import checkpoints
from threadkeep.integrations._langgraph_rows import trees as checkpoints_trees
from threadkeep.integrations._langgraph_rows.checkpoints import CheckpointRows
from threadkeep.integrations._langgraph_rows.trees import (
    NODE,
    Pointer,
    encode,
    is_tree,
    link,
    links_in,
    read_link,
    substitute,
)
from threadkeep.integrations.adapter import MessageEntry, SessionRow, SessionSnapshot
from threadkeep.integrations.adapter.messages import Record
from threadkeep.integrations.langgraph._checkpointer.message_copies import (
    MessageCopies,
    MessageCopy,
    MessageSlot,
)
from threadkeep.integrations.langgraph._messages import messages_from, original_of, role_of
from threadkeep.integrations.langgraph._values import Values

T = TypeVar("T")

_OWN_ROW_BYTES = 512
_CHUNK_BYTES = 1024
_LINK_BYTES = 20
_HELD_BYTES = 16_384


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
        self._last_runs: tuple[list[MessageSlot], list[Any]] = [], []
        self._undo: list[Callable[[], object]] = []

    def store(self, value: Any, place: str) -> Any:
        return self._spill(self.flatten(value, place))[0]

    def hold(self, value: Any, place: str) -> Any:
        """Like `store`, but its new messages stay in the tree until `release` takes them out.

        They are about to become entries, and rows of their own would be left over for good.
        """
        earlier = set(self.staged)
        tree = self.store(value, place)
        fresh = {digest: self.staged[digest] for digest in self.staged.keys() - earlier}
        direct = [node[1] for node in links_in(tree) if node[0] == Pointer.MESSAGE]
        # A message that another row points at needs a row itself.
        if not fresh or not fresh.keys() <= set(direct):
            return tree
        held = substitute(tree, lambda n: fresh.get(n[1]) if n[0] == Pointer.MESSAGE else None)
        if len(encode(held)) > _HELD_BYTES or not is_tree(held):
            return tree
        for digest in fresh:
            del self.staged[digest]
        return held

    def release(self, tree: Any) -> Any:
        """The tree with links in place of the messages that `hold` left in it."""

        def linked(node: list[Any]) -> Any:
            is_message = node[0] in self.message_names
            return self.flatten(self.revive({NODE: node})) if is_message else None

        return substitute(tree, linked)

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
        seqs = tuple([entry.seq for entry in entries])
        if slot := self._slots.get(seqs):
            return slot
        if any(entry.withdraws for entry in entries):
            raise self._misplaced()
        records = [*map(self.snapshot.record, entries)]
        origins = tuple([entry.origin for entry in entries])
        original = original_of(records[0], self.plain) if len(records) == 1 else None
        is_foreign = original is None
        messages = messages_from(records, f"tk-{origins[0]}") if is_foreign else [original]
        items = [self.items.adopt(self._message(message)) for message in messages]
        is_typed = type(original) in self.message_types
        role = role_of(cast(Any, original)) if is_typed else records[0].message.role
        slot = MessageSlot(seqs, origins, items, role, is_foreign, records[0].by_framework)
        self._slots[seqs] = slot
        for item in items:
            item.slot = item.slot or slot
        return slot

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
        if (digest := checkpoints_trees.digest(encode(tree))) not in self._stored:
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
        return [item.copy() if type(item) is MessageCopy else item for item in self.items_in(tree)]

    def _revive_node(self, node: list[Any]) -> Any:
        if type(node[0]) is not int:
            return super()._revive_node(node)
        if node[0] == Pointer.VALUE:
            return self.revive(self._fetch([node[1]])[node[1]])
        if node[0] == Pointer.CHUNK:
            raise self._misplaced()
        return self._revive_list([{NODE: node}])[0]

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
            item = self.items.adopt(self._message(self.plain.revive(tree)))
        else:
            raise self._misplaced()
        item.digest = digest
        self._loose[digest] = item
        return item

    def _message(self, value: Any) -> Any:
        if type(value) is not dict and type(value) not in self.message_types:
            raise self._misplaced()
        return value

    def _run(self, first: int, last: int) -> list[MessageSlot]:
        slots: list[MessageSlot] = []
        seq, previous = first, 0
        while slot := self._slots.get((seq,)):
            slots.append(slot)
            if seq == last:
                return slots
            seq, previous = self.following.get(seq, 0), seq
        for entry in self.snapshot.messages(previous + 1 if previous else first, last):
            if entry.seq in (entry.origin, first):
                slots.append(self.slot_of([entry]))
                if previous:
                    self.following[previous] = entry.seq
                previous = entry.seq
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
