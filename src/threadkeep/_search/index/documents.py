"""Changes to what a namespace's index holds, as operations for the caller's own `namespace.commit`.

Each function gives two unconditional operations, so a change is atomic with its cause. The next
search sees it, and removes old terms and vectors from storage; `Search.catch_up` does so at once.
With an embedder, add `Search.embedding_operations(namespace)` to a commit that puts documents.
"""

import os
import zlib
from typing import Annotated

import msgspec

from threadkeep._errors import InputError
from threadkeep._log.head import Meta
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._search.index import rows
from threadkeep._search.query import MESSAGE
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.database import damaged
from threadkeep._storage.port import Delete, Operation, Put

_Time = Annotated[int, msgspec.Meta(gt=-(2**62), lt=2**62)]


class Document(msgspec.Struct, array_like=True, frozen=True):
    """A searchable text that is not a message, such as a memory.

    Times are microseconds. It is found while `valid_from <= as_of < valid_until`.

    From `expires` on it is never found, whatever `as_of` is. The text is stored as given.
    """

    id: str
    kind: str
    text: str
    at: _Time
    offset: Annotated[int, msgspec.Meta(gt=-86_400, lt=86_400)] = 0
    valid_from: _Time | None = None
    valid_until: _Time | None = None
    expires: _Time | None = None


def put(namespace: Namespace, document: Document) -> list[Operation]:
    """Add a document, or replace the one with its id."""
    if document.kind == MESSAGE:
        raise InputError(f"The kind {MESSAGE!r} is kept for messages. Choose another.")
    key = _key(document.id)
    value = compress(pack(list(msgspec.structs.astuple(document)), inline=True).data)
    return [Put(namespace.partition, rows.DOCUMENT + key, value), mark_changed(namespace, key)]


def remove(namespace: Namespace, document_id: str) -> list[Operation]:
    key = _key(document_id)
    return [Delete(namespace.partition, rows.DOCUMENT + key), mark_changed(namespace, key)]


def suppress(namespace: Namespace, log: bytes, meta: Meta, *seqs: int) -> list[Operation]:
    """Never find these messages again: in any fork, after a replacement or after a rebuild.

    `log` and `meta` are of any session that shows them. One operation for each, and one more.
    Call it once for a session in a commit, which may name a row only once.
    """
    marks = [rows.SUPPRESSED + origin(log, meta, seq) + keys.number(seq) for seq in set(seqs)]
    return [
        *(Put(namespace.partition, mark, keys.PRESENT) for mark in marks),
        mark_changed(namespace, log),
    ]


def suppressed(namespace: Namespace, log: bytes, meta: Meta) -> set[int]:
    """The numbers of this session's suppressed messages, inherited ones included."""
    # A fork reads all the user's marks, which are few, rather than scan once for each ancestor.
    own = b"" if meta.ancestry else log
    marks = (own + key for key, _ in namespace.db.scan(namespace.partition, rows.SUPPRESSED + own))
    found = ((mark[: len(log)], keys.read_number(mark[len(log) :])) for mark in marks)
    return {seq for holder, seq in found if origin(log, meta, seq) == holder}


def origin(log: bytes, meta: Meta, seq: int) -> bytes:
    """The log that stores a session's entry: its own, or one that it was forked from."""
    return next((ancestor for ancestor, last in meta.ancestry if seq <= last), log)


def mark_changed(namespace: Namespace, source: bytes) -> Put:
    """Each mark is unlike any other, and they sort by their time."""
    mark = keys.number(clock.now()) + os.urandom(8)
    return Put(namespace.partition, rows.CHANGED + source, mark)


def version_of(stored: bytes) -> int:
    return zlib.crc32(stored)


def decode(stored: bytes) -> Document:
    try:
        return msgspec.convert(unpack(expand(stored)), Document)
    except msgspec.ValidationError as error:
        raise damaged(f"A searchable document cannot be read ({error})") from error


def _key(document_id: str) -> bytes:
    return rows.DOCUMENT_KEY + keys.digest(document_id)[:12]
