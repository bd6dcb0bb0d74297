"""The lists behind LangGraph's TranscriptChannel. Each is one row that points at its messages."""

from typing import Any

from langgraph.checkpoint.base import TranscriptConflictError
from langgraph.checkpoint.serde.types import (
    _Transcript,
    _TranscriptEntry,
    _TranscriptRef,
    _TranscriptWrite,
)

from threadkeep import InputError
from threadkeep.integrations._langgraph_rows import checkpoints
from threadkeep.integrations._langgraph_rows.checkpoints import CheckpointRows, TranscriptRow
from threadkeep.integrations._langgraph_rows.trees import Pointer, digest, encode, link, read_link
from threadkeep.integrations.langgraph._checkpointer.message_copies import MessageCopy
from threadkeep.integrations.langgraph._checkpointer.value_store import ValueStore


class TranscriptList:
    """One transcript's entries, read from its row and changed in memory."""

    def __init__(
        self, value_store: ValueStore, rows: CheckpointRows, namespace: str, id: str
    ) -> None:
        self._value_store = value_store
        self._rows = rows
        self._namespace = namespace
        self._id = id
        self._digest = digest(encode([namespace, id]))
        stored = rows.get(checkpoints.TRANSCRIPT + self._digest)[0]
        self.exists = stored is not None
        self._fork: list[Any] | None
        tree, ids, self._fork = stored or ([], [], None)
        self.members = value_store.items_in(tree)
        self._ids: dict[int, str] = dict(ids)  # by seq, where it is not the message's own id

    def read(self, head: int) -> _Transcript:
        self._require(head)
        entries = [
            _TranscriptEntry(seq, self._id_at(seq), m.copy() if type(m) is MessageCopy else m)
            for seq, m in enumerate(self.members[:head], 1)
        ]
        shared = self._fork[1] if self._fork else 0
        return _Transcript(self._id, entries, len(self.members) > max(head, shared))

    def apply(self, write: _TranscriptWrite, *, is_replay: bool) -> None:
        if [entry.seq for entry in write.entries] != list(range(write.base + 1, write.head + 1)):
            raise self._refusal(f"its entries must be numbered {write.base + 1} to {write.head}")
        if not all(isinstance(e.message_id, str) and e.message_id for e in write.entries):
            raise self._refusal("each entry needs a message_id")
        if (write.parent_transcript_id is None) != (write.fork_seq is None):
            raise self._refusal("parent_transcript_id and fork_seq go together")
        if not self.exists:
            self._start(write)
        self._require(write.base)
        if write.entries and len(self.members) > write.base:
            stored = range(write.base + 1, min(write.head, len(self.members)) + 1)
            if is_replay and [*map(self._id_at, stored)] == [e.message_id for e in write.entries]:
                return
            raise TranscriptConflictError(
                f"Transcript {self._id} already has an entry {write.base + 1}."
            )
        for entry in write.entries:
            is_message = type(entry.value) in self._value_store.message_types
            self.members.append(
                self._value_store.items.of(entry.value) if is_message else entry.value
            )
            if not is_message or entry.value.id != entry.message_id:
                self._ids[entry.seq] = entry.message_id

    def row(self) -> tuple[bytes, Any]:
        value_store = self._value_store
        members = [
            m if type(m) is MessageCopy else value_store.plain.flatten(m) for m in self.members
        ]
        ids = [*map(list, self._ids.items())]
        row = TranscriptRow(value_store.store_messages(members), ids, self._fork)
        return checkpoints.TRANSCRIPT + self._digest, row

    def pointer(self, head: int) -> Any:
        return link(Pointer.TRANSCRIPT, self._digest, self._id, head)

    def _start(self, write: _TranscriptWrite) -> None:
        if write.base != (write.fork_seq or 0):
            raise self._refusal("it is not stored, so it must start at its fork_seq or at 0")
        if write.parent_transcript_id is not None:
            parent = TranscriptList(
                self._value_store, self._rows, self._namespace, write.parent_transcript_id
            )
            parent._require(write.base)
            self.members = parent.members[: write.base]
            self._ids = {seq: id for seq, id in parent._ids.items() if seq <= write.base}
            self._fork = [write.parent_transcript_id, write.base]

    def _id_at(self, seq: int) -> str:
        message = getattr(self.members[seq - 1], "message", None)
        if not (id := self._ids.get(seq) or getattr(message, "id", None)):
            raise self._rows.damage("a transcript with an entry that has no id")
        return str(id)

    def _require(self, head: int) -> None:
        if not 0 <= head <= len(self.members):
            raise self._refusal(f"it has {len(self.members)} entries, not {head}")

    def _refusal(self, why: str) -> InputError:
        return InputError(f"Transcript {self._id!r:.60} cannot be used so: {why}.")


def as_write(value: Any) -> _TranscriptWrite | None:
    if isinstance(value, _TranscriptRef):
        return _TranscriptWrite(value.transcript_id, value.head, value.head)
    return value if isinstance(value, _TranscriptWrite) else None


def revive_channel(value_store: ValueStore, tree: Any) -> Any:
    node = read_link(tree)
    return (
        _TranscriptRef(*node[2:])
        if node and node[0] == Pointer.TRANSCRIPT
        else value_store.revive(tree)
    )
