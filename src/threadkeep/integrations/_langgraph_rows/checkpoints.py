"""The rows that hold a graph's checkpoints beside its messages. This is part of the stored format.

A row costs more than a small checkpoint does. So a checkpoint's row also holds the pending writes
of its first few tasks, and only those of further tasks get a row each.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Final, NamedTuple
from uuid import UUID

import msgspec

from threadkeep import CorruptionError, InputError
from threadkeep.integrations._langgraph_rows import trees as trees
from threadkeep.integrations._langgraph_rows.borrowed import Json, damaged, text_digest, unpack
from threadkeep.integrations._langgraph_rows.checkpoint_fields import pack_body, unpack_body
from threadkeep.integrations._langgraph_rows.trees import DIGEST_BYTES, Pointer, is_tree
from threadkeep.integrations.adapter import SessionRow, SessionRows

CHECKPOINT: Final = b"c"  # + namespace + id; + a task's id for a further task
TIP: Final = b"h"
TRANSCRIPT: Final = b"t"  # + digest of the namespace and the transcript's id
VALUE: Final = b"v"  # + digest of what it first held

TASKS_IN_ROW: Final = 4
_MAX_ID_BYTES = 100
_PAGE = 8
_ROWS_REMEMBERED = 4


class Tip(NamedTuple):
    """The root graph's latest checkpoint, and the session's messages as of entry `upto`."""

    id: str | None = None
    upto: int = 0
    last_message: int = 0
    messages: Any = None
    ahead: bool = False  # a running node has put messages there that the checkpoint lacks


class Writes(NamedTuple):
    """One task's pending writes: [index, channel, value]."""

    path: str
    writes: list[Any]


class TranscriptRow(NamedTuple):
    """The stored list behind one TranscriptChannel."""

    members: Any
    ids: list[Any]  # [seq, id], where that is not the message's own id
    fork: list[Any] | None  # the parent's id, and how many of its entries are shared


@dataclass(slots=True)
class CheckpointRow:
    """One checkpoint as stored. Its writes may come first, and until it does `body` is empty."""

    namespace: str
    id: str
    tasks: dict[str, Writes] = field(default_factory=dict)
    parent: str | None = None
    body: Json = field(default_factory=dict)  # the checkpoint, without its id and values
    metadata: Json = field(default_factory=dict)
    values: Json = field(default_factory=dict)
    messages: Any = None  # the conversation, where no value spells it out
    further_tasks: dict[str, Writes] = field(default_factory=dict)
    stored: bytes | None = None  # its row, as it was read

    @property
    def key(self) -> bytes:
        return checkpoint_key(self.namespace, self.id)

    @property
    def all_tasks(self) -> dict[str, Writes]:
        return self.tasks | self.further_tasks

    def packed(self) -> list[Any]:
        tasks = [[id_key(task), *writes] for task, writes in self.tasks.items()]
        parent = id_key(self.parent) if self.parent else None
        body = pack_body(self.body, self.id) if self.body else None
        return [self.namespace, parent, body, self.metadata, self.values, self.messages, tasks]

    def pending(self) -> list[tuple[str, str, Any]]:
        """(task, channel, value), in the order that a step applies them."""
        tasks = sorted(self.all_tasks.items(), key=lambda task: (task[1].path, task[0]))
        return [(task, channel, tree) for task, one in tasks for _, channel, tree in one.writes]


class CheckpointRows:
    """Reads and encodes one session's checkpoint rows. A malformed one raises CorruptionError."""

    def __init__(self, stored: SessionRows) -> None:
        self.name = stored.name
        self._stored = stored
        self._written: dict[bytes, CheckpointRow] = {}

    def encode(self, key: bytes, row: Any) -> SessionRow:
        if not isinstance(row, CheckpointRow):
            return SessionRow(key, trees.shrink(row))
        # DynamoDB may show a commit's head a moment before this row, whose writes must not be lost.
        return SessionRow(key, trees.shrink(row.packed()), expect=row.stored)

    def get(self, *row_keys: bytes) -> list[Any]:
        """Each row as the record or tree that its key calls for, or None."""
        found = self._stored.get(*row_keys)
        return [
            None if value is None else self._read(key, value)
            for key, value in zip(row_keys, found, strict=True)
        ]

    def has(self, row: SessionRow) -> bool:
        """Whether the row is as that write left it."""
        return self._stored.get(row.key) == [row.value]

    def tip(self) -> Tip:
        return self.get(TIP)[0] or Tip()

    def peek(self, namespace: str, *ids: str) -> list[CheckpointRow]:
        """Return these checkpoints without their further tasks. One that is not stored is empty."""
        wanted = [checkpoint_key(namespace, id) for id in ids]
        unknown = [key for key in wanted if key not in self._written]
        found = self._written | dict(zip(unknown, self.get(*unknown), strict=True))
        return [
            replace(saved, tasks=saved.tasks.copy(), further_tasks={})
            if (saved := found[key])
            else CheckpointRow(namespace, str.__str__(id))
            for id, key in zip(ids, wanted, strict=True)
        ]

    def remember(self, saved: CheckpointRow, committed: SessionRow) -> None:
        """Keep a row for `peek`. Call `forget` when another writer changes the session."""
        self._written.pop(committed.key, None)
        self._written[committed.key] = replace(saved, stored=committed.value)
        if len(self._written) > _ROWS_REMEMBERED:
            del self._written[next(iter(self._written))]

    def forget(self) -> None:
        self._written = {}

    def complete(self, saved: CheckpointRow) -> CheckpointRow:
        """Add the writes of the tasks that have rows of their own."""
        if len(saved.tasks) >= TASKS_IN_ROW:
            for key, value in self._stored.scan(saved.key, first=b"\0"):
                saved.further_tasks[split_key(key)[2] or ""] = self._read(key, value)
        return saved

    def find(self, namespace: str, id: str) -> CheckpointRow | None:
        [saved] = self.peek(namespace, id)
        return self.complete(saved) if saved.body else None

    def history(self, namespace: str | None, upto: str | None = None) -> Iterator[CheckpointRow]:
        """Yield the checkpoints by namespace, and in each the newest first."""
        prefix = CHECKPOINT + (b"" if namespace is None else _namespace_key(namespace))
        last = id_key(upto) if upto else b""
        rows = self._stored.scan(prefix, last=last, reverse=True, page=_PAGE)
        owner, further = b"", dict[str, Writes]()
        for key, value in rows:
            own, _, task = split_key(key)
            if own != owner:
                owner, further = own, {}
            found = self._read(key, value)
            if task is not None:
                further[task] = found
            elif found.body:
                found.further_tasks = further
                yield found

    def lineage(self, namespace: str, id: str | None) -> Iterator[CheckpointRow]:
        """A checkpoint and its ancestors, as far as they are stored."""
        history, met = self.history(namespace, id), set()
        while id and (saved := next(history, None)) and id_key(saved.id) >= id_key(id):
            if saved.id == id:
                yield saved
                if (id := saved.parent) in met:
                    raise self.damage("a checkpoint that descends from itself")
                met.add(saved.id)
                if id and id_key(id) > id_key(saved.id):
                    history = self.history(namespace, id)  # made on a machine whose clock lagged

    def legible(self) -> list[Json]:
        """Every row as plain data, for an export."""
        found = []
        for key, stored in self._stored.scan():
            row = self._read(key, stored)
            value = msgspec.to_builtins(row, builtin_types=[bytes])
            if isinstance(row, CheckpointRow):
                del value["further_tasks"], value["stored"]
            found.append({"key": key.hex(), "value": value})
        return found

    def damage(self, what: str) -> CorruptionError:
        return damaged(f"{self.name} has {what}")

    def _read(self, key: bytes, stored: bytes) -> Any:
        row = unpack(encoded := trees.unshrink(stored))
        if key.startswith(CHECKPOINT):
            _, id, task = split_key(key)
            found: Any = _as_saved(key, id, row, stored) if task is None else _as_writes(row)
        elif key.startswith(VALUE):
            found = row if _is_value(key, row, encoded) else None
        else:
            found = _as_tip(row) if key == TIP else _as_transcript(row)
        if found is None:
            raise self.damage(f"a malformed checkpoint row, {key.hex()}")
        return found


def _as_saved(key: bytes, id: str, row: Any, stored: bytes) -> CheckpointRow | None:
    match row:
        case [str(), None | bytes(), packed, dict(metadata), dict(values), _, list(listed)]:
            body = {} if packed is None else unpack_body(packed, id)
            parent = None if row[1] is None else _read_id(row[1])[0]
            saved = CheckpointRow(
                row[0], id, {}, parent, body or {}, metadata, values, row[5], {}, stored
            )
        case _:
            return None
    for one in listed:
        match one:
            case [bytes(task), *rest] if writes := _as_writes(rest):
                saved.tasks[_read_id(task)[0]] = writes
            case _:
                return None
    is_sound = (
        saved.key == key
        and body is not None
        and is_tree([body, metadata], linked=False)
        and all(type(name) is str and is_tree(tree) for name, tree in values.items())
        and is_tree(saved.messages)
    )
    return saved if is_sound else None


def _as_writes(row: Any) -> Writes | None:
    match row:
        case [str(path), list(writes)] if all(_starts(write, 3, int, str) for write in writes):
            return Writes(path, writes) if all(is_tree(write[2]) for write in writes) else None
    return None


def _as_tip(row: Any) -> Tip | None:
    match row:
        case [None | str(), int(upto), int(last), messages, bool()] if 0 <= last <= upto:
            return Tip(*row) if messages is not None and is_tree(messages) else None
    return None


def _as_transcript(row: Any) -> TranscriptRow | None:
    match row:
        case [members, list(ids), None | [str(), int()]] if is_tree(members):
            return TranscriptRow(*row) if all(_starts(id, 2, int, str) for id in ids) else None
    return None


def _starts(row: Any, length: int, *kinds: type) -> bool:
    return type(row) is list and len(row) == length and (*map(type, row[: len(kinds)]),) == kinds


def _is_value(key: bytes, tree: Any, encoded: bytes) -> bool:
    """Check a value row. Its key is the digest of what it holds, so none can lead to itself."""
    if not is_tree(tree):
        return False
    if node := trees.read_link(tree):
        return bool(node[0] == Pointer.RUN)
    return trees.is_quote(tree) or key == VALUE + trees.digest(encoded)


def checkpoint_key(namespace: str, id: str) -> bytes:
    return CHECKPOINT + _namespace_key(namespace) + id_key(id)


def split_key(key: bytes) -> tuple[bytes, str, str | None]:
    """The checkpoint's key and id, and the task's id if the row is a further task's."""
    start = len(CHECKPOINT) + 1 + DIGEST_BYTES * key.startswith(b"\1", len(CHECKPOINT))
    id, rest = _read_id(key[start:])
    return key[: len(key) - len(rest)], id, _read_id(rest)[0] if rest else None


def _namespace_key(namespace: str) -> bytes:
    return b"\1" + text_digest(namespace)[:DIGEST_BYTES] if namespace else b"\0"


def id_key(id: str) -> bytes:
    """Encode an id so that it sorts as before. A UUID, as LangGraph makes, takes half the room."""
    if not isinstance(id, str):
        raise InputError(f"A checkpoint's or task's id must be a string, not {id!r:.60}.")
    try:
        if str(uuid := UUID(id)) == id:
            return b"\1" + uuid.bytes
    except ValueError:
        pass
    text = id.encode("utf-8", "surrogatepass")
    if len(text) > _MAX_ID_BYTES or b"\0" in text:
        raise InputError(
            f"{id!r:.60} cannot be a checkpoint's or task's id. "
            f"Use up to {_MAX_ID_BYTES} bytes, and no NUL."
        )
    return b"\0" + text + b"\0"


def _read_id(key: bytes) -> tuple[str, bytes]:
    """The id at the start of a key, and what follows it."""
    try:
        if key[0]:
            return str(UUID(bytes=key[1:17])), key[17:]
        text, rest = key[1:].split(b"\0", 1)
        return text.decode("utf-8", "surrogatepass"), rest
    except (IndexError, ValueError) as error:
        raise damaged("The id of a checkpoint or task cannot be read") from error
