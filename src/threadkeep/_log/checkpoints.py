"""The rows that hold a graph's checkpoints beside its messages. This is part of the stored format.

Values are trees of plain data. A node {"@": [tag, ...]} with a number for its tag points at
another row or at entries; one with a name stands for an object, which only the adapter builds.
"""

import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Final, NamedTuple
from uuid import UUID

import msgspec

from threadkeep._backends.port import Put
from threadkeep._errors import InputError
from threadkeep._log import keys
from threadkeep._log.compression import compress, expand
from threadkeep._log.database import damaged
from threadkeep._log.log import Log
from threadkeep._log.values import pack, unpack
from threadkeep._plain import Json

CHECKPOINT: Final = keys.GRAPH + b"c"  # + namespace + id; + a task's id for its pending writes
TIP: Final = keys.GRAPH + b"h"
TRANSCRIPT: Final = keys.GRAPH + b"t"  # + digest of the namespace and the transcript's id
VALUE: Final = keys.GRAPH + b"v"  # + digest of what it first held

NODE: Final = "@"
_DIGEST_BYTES = 12
_MAX_ID_BYTES = 100
_DEFLATED = b"\2"
_DEFLATE_BELOW = 2048
# Checkpoints are small and alike, so they shrink only against a dictionary. Never change it.
_DICTIONARY = (
    b"\xacHumanMessage\xa9AIMessage\xabToolMessage\xa7content\xaatool_calls\xa9tool_call"
    b"\xactool_call_id\xa4name\xa4args\xa4type\xa4role\xa4user\xb1response_metadata\xa2id"
    b"\xaeusage_metadata\xacinput_tokens\xadoutput_tokens\xactotal_tokens\xaemodel_provider"
    b"\xbdcounters_since_delta_snapshot\xa5tuple\xa4Send\xa9Interrupt\xa5value\xa6run_id"
    b"\xad__interrupt__\xaa__resume__\xae__pregel_tasks\xa7user_id\xa6update\xa5input"
    b"~__pregel_push, 0000000000, ~__pregel_pull, __start__~__pregel_pull, model"
    b"~__pregel_pull, agent~__pregel_pull, tools\xafbranch:to:agent\xa5agent"
    b"\x85\xa1v\x04\xa2ts\xd9\x202027-01-01T00:00:00.000000+00:00\xb0channel_versions\x84"
    b"\xa9__start__\xa8messages\xafbranch:to:model\xafbranch:to:tools\xadversions_seen\x84"
    b"\xa9__input__\x80\xa9__start__\x81\xa9__start__\xa5model\x81\xafbranch:to:model"
    b"\xa5tools\x81\xafbranch:to:tools\xb0updated_channels\x92\xafbranch:to:model\xa8messages"
    b"\x83\xa6source\xa4loop\xa4step\xa7parents\x80\x82\xa8messages\x91\x81\xa1@\x93\x03"
    b"\x91\x81\xa1@\x92\x02\xc4\x0c"
)


class Link(IntEnum):
    """What a node points at. Inside a list, a CHUNK, RUN or GROUP stands for several members."""

    VALUE = 0  # digest: a row that holds a value
    CHUNK = 1  # digest: a row that holds part of a list
    MESSAGE = 2  # digest: a row that holds a message, or a RUN once the message has an entry
    RUN = 3  # first, last: the first entry, and every MESSAGE entry after it up to the last
    GROUP = 4  # entries that together are one reply
    TRANSCRIPT = 5  # the row's digest, the transcript's id, and how many of its entries


class Tip(NamedTuple):
    """The root graph's latest checkpoint, and the session's messages as of entry `upto`."""

    id: str | None = None
    upto: int = 0
    last_message: int = 0
    messages: Any = ()
    ahead: bool = False  # a running node has put messages there that the checkpoint lacks


class Writes(NamedTuple):
    """One task's pending writes: (index, channel, value)."""

    path: str
    writes: list[tuple[int, str, Any]]


@dataclass(slots=True)
class Saved:
    namespace: str
    id: str
    parent: str | None
    body: Json  # the checkpoint, without its id and values
    metadata: Json
    values: Json
    messages: Any = None  # the conversation, where no value spells it out
    tasks: dict[str, Writes] = field(default_factory=dict)

    def row(self) -> list[Any]:
        parent = id_key(self.parent) if self.parent else None
        return [self.namespace, parent, self.body, self.metadata, self.values, self.messages]

    def pending(self) -> list[tuple[str, str, Any]]:
        """(task, channel, value), in the order that a step applies them."""
        tasks = sorted(self.tasks.items(), key=lambda task: (task[1].path, task[0]))
        return [(task, channel, tree) for task, one in tasks for _, channel, tree in one.writes]


class Rows:
    """One log's checkpoint rows."""

    def __init__(self, log: Log) -> None:
        self._db = log.db
        self._partition = log.key

    def put(self, key: bytes, tree: Any) -> Put:
        return Put(self._partition, key, _shrink(encode(tree)))

    def get(self, *row_keys: bytes) -> list[Any]:
        found = self._db.get_many([(self._partition, key) for key in row_keys])
        return [None if value is None else _decode(value) for value in found]

    def tip(self) -> Tip:
        return Tip(*(self.get(TIP)[0] or ()))

    def find(self, namespace: str, id: str) -> Saved | None:
        key = id_key(id)
        return next(self._group(self._scan(namespace, key, key + keys.LAST, 8)), None)

    def tasks(self, namespace: str, id: str) -> dict[str, Writes]:
        """Pending writes, which may be stored before their checkpoint is."""
        rows = self._db.scan(self._partition, checkpoint_key(namespace, id))
        return {_read_id(key)[0]: Writes(*_decode(value)) for key, value in rows if key}

    def history(self, namespace: str | None, upto: str | None = None) -> Iterator[Saved]:
        """By namespace, and in each the newest first."""
        high = id_key(upto) + keys.LAST if upto else keys.LAST
        return self._group(self._scan(namespace, b"", high, 8))

    def lineage(self, namespace: str, id: str | None) -> Iterator[Saved]:
        """A checkpoint and its ancestors, as far as they are stored."""
        history = self.history(namespace, id)
        while id and (saved := next(history, None)) and id_key(saved.id) >= id_key(id):
            if saved.id == id:
                yield saved
                if (id := saved.parent) and id_key(id) > id_key(saved.id):
                    history = self.history(namespace, id)  # made on a machine whose clock lagged

    def legible(self) -> list[Json]:
        """Every row as plain data, for an export."""
        rows = self._db.scan(self._partition, keys.GRAPH)
        return [{"key": key.hex(), "value": _decode(value)} for key, value in rows]

    def _scan(
        self, namespace: str | None, low: bytes, high: bytes, page: int
    ) -> Iterator[tuple[bytes, bytes]]:
        space = b"" if namespace is None else _namespace_key(namespace)
        rows = self._db.scan(
            self._partition, CHECKPOINT + space, low, high, reverse=True, page=page
        )
        return ((CHECKPOINT + space + key, value) for key, value in rows)

    def _group(self, rows: Iterator[tuple[bytes, bytes]]) -> Iterator[Saved]:
        owner, tasks = b"", dict[str, Writes]()
        for key, value in rows:
            own, id, task = split_key(key)
            if own != owner:
                owner, tasks = own, {}
            if task is not None:
                tasks[task] = Writes(*_decode(value))
                continue
            namespace, parent, body, metadata, values, messages = _decode(value)
            parent = parent and _read_id(parent)[0]
            yield Saved(namespace, id, parent, body, metadata, values, messages, tasks)


def checkpoint_key(namespace: str, id: str) -> bytes:
    return CHECKPOINT + _namespace_key(namespace) + id_key(id)


def split_key(key: bytes) -> tuple[bytes, str, str | None]:
    """The checkpoint's key and id, and the task's id if the row holds writes."""
    start = len(CHECKPOINT) + 1 + _DIGEST_BYTES * key[len(CHECKPOINT)]
    id, rest = _read_id(key[start:])
    return key[: len(key) - len(rest)], id, _read_id(rest)[0] if rest else None


def _namespace_key(namespace: str) -> bytes:
    return b"\1" + keys.digest(namespace)[:_DIGEST_BYTES] if namespace else b"\0"


def id_key(id: str) -> bytes:
    """Sorts as the ids do. A UUID, which is what LangGraph makes, takes half the room."""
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
    if key[0]:
        return str(UUID(bytes=key[1:17])), key[17:]
    text, _, rest = key[1:].partition(b"\0")
    return text.decode("utf-8", "surrogatepass"), rest


def link(kind: Link, *fields: Any) -> Json:
    return {NODE: [kind.value, *fields]}


def read_link(tree: Any) -> list[Any] | None:
    node = tree.get(NODE) if type(tree) is dict else None
    return node if node is not None and type(node[0]) is int else None


def encode(tree: Any) -> bytes:
    try:
        return msgspec.msgpack.encode(tree)
    except (UnicodeEncodeError, OverflowError):
        return pack(_as_lists(tree), inline=True).data


def _as_lists(tree: Any) -> Any:
    return [_as_lists(member) for member in tree] if isinstance(tree, tuple | list) else tree


def digest(tree: Any) -> bytes:
    return hashlib.sha256(encode(tree)).digest()[:_DIGEST_BYTES]


def _shrink(data: bytes) -> bytes:
    if len(data) >= _DEFLATE_BELOW:
        return compress(data)
    deflater = zlib.compressobj(wbits=-12, memLevel=4, zdict=_DICTIONARY)
    return _DEFLATED + deflater.compress(data) + deflater.flush()


def _decode(stored: bytes) -> Any:
    if not stored.startswith(_DEFLATED):
        return unpack(expand(stored))
    try:
        return unpack(zlib.decompressobj(-12, _DICTIONARY).decompress(stored[1:], _DEFLATE_BELOW))
    except zlib.error as error:
        raise damaged(f"A checkpoint cannot be decompressed ({error})") from error
