"""The rows of `sessions`, `messages` and `tool_calls`. A source is a session with all its forks."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Final

from threadkeep._admin import raw_rows
from threadkeep._admin.fork_tree import read_family
from threadkeep._api.tables.sources import Fields, Output, SourceKind
from threadkeep._errors import CorruptionError, NotFoundError
from threadkeep._log import descriptions, edits
from threadkeep._log.ancestry import completed
from threadkeep._log.catalog import Whose
from threadkeep._log.entries import EntryIndex, Kind
from threadkeep._log.head import Meta
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._messages.record import Record
from threadkeep._providers.parts import Call, Media, Message, leaves, to_json
from threadkeep._search.index.documents import origin
from threadkeep._storage import keys
from threadkeep._storage.database import Database

_DESCRIBING: Final = keys.META, keys.HEAD, keys.DESCRIPTION
_BATCH: Final = 100

_Place = tuple[bytes, int]
"""One version of a message: the log that stores it, and its entry."""


def _survey(db: Database) -> Iterator[tuple[bytes, bytes]]:
    def root_of(log: bytes, stored: bytes) -> bytes | None:
        meta = completed(db, log, Meta.decode(stored))
        return _root(log, meta) if meta else None

    listed = raw_rows.listed_logs(db, Whose().lists)
    while logs := list(islice(listed, _BATCH)):
        rows = iter(raw_rows.get_many(db, [(log, key) for log in logs for key in _DESCRIBING]))
        for log, meta, *others in zip(logs, rows, rows, rows, strict=True):
            root = meta.read(partial(root_of, log)) if meta else None
            yield root or log, b"".join(row.stored for row in (meta, *others) if row)


def _root(log: bytes, meta: Meta) -> bytes:
    return meta.ancestry[0][0] if meta.ancestry else log


def _read(db: Database, root: bytes, out: Output) -> None:
    """Each message comes once, under the oldest session that shows it."""
    family = [member for member, _ in read_family(db, root).walk()]
    # A session is older than its forks, whatever the clocks of two machines say.
    family.sort(key=lambda one: (one.meta.depth, one.meta.created, one.log) if one.meta else ())
    taken: dict[_Place, bytes] = {}  # with the session that it is listed under
    whole: dict[bytes, Reader] = {}
    for member in family:
        meta, head = member.meta, member.head
        if member.deleted or (meta and _root(member.log, meta) != root):
            continue
        try:
            if meta is None or head is None:
                if raw_rows.get(db, member.log, keys.HEAD):
                    raise CorruptionError("Its head or its description is damaged.")
                continue
            log = Log(db, member.log, meta, head)
            parent = whole.get(member.parent.log) if member.parent else None
            with suppress(NotFoundError):  # deleted since
                whole[log.key] = log.read(partial(_session, log, parent, taken, out))
        except CorruptionError as error:
            out.damaged(error, member.id)


def _session(
    log: Log, parent: Reader | None, taken: dict[_Place, bytes], out: Output, reader: Reader
) -> Reader:
    meta, head, described = log.meta, reader.head, descriptions.read(log)
    whose: Fields = {"session_id": meta.id, "user_id": meta.user, "app": meta.app}
    calls = _ToolCalls(out)
    for found in _standing(reader, _first_unshared(reader, parent)):
        place = origin(log.key, meta, found.version.seq), found.version.seq
        if taken.setdefault(place, log.key) == log.key:
            record = Record.from_body(found.body(reader))
            where: Fields = {**whose, "seq": found.original.seq, "created_at": found.original.at}
            out.row("messages", where | _message(record))
            calls.hear(record.message, where)
    calls.leave_unanswered()
    fields: Fields = {
        "title": described.title,
        "metadata": _json(described.metadata),
        "created_at": meta.created,
        "updated_at": head.updated,
        "parent_id": meta.parent,
        "forked_at": meta.base if meta.ancestry else None,
        "archived": head.archived,
        "private": meta.private,
        "subagent": head.is_subagent,
    }
    out.row("sessions", whose | fields)
    return reader


def _first_unshared(reader: Reader, parent: Reader | None) -> int:
    """The parent shows all that comes before this entry, so a chain of forks is read only once."""
    if (
        parent is None
        or parent.head.watermark != reader.head.watermark
        or parent.kept != reader.kept
    ):
        return 1
    own = reader.meta.base + 1
    later = chain(parent.indexed(EntryIndex.EDITS, own), reader.indexed(EntryIndex.EDITS, own))
    return min([own, *map(edits.target, later)])


def _standing(reader: Reader, start: int) -> Iterator[edits.Standing]:
    """As `edits.standing`, but without holding the session in memory."""
    last = {
        edits.target(edit): edit.seq if edit.kind is Kind.REPLACE else None
        for edit in reader.indexed(EntryIndex.EDITS, start)
    }
    for entry in reader.entries(start):
        if entry.kind is Kind.MESSAGE and (version := last.get(entry.seq, entry.seq)):
            yield edits.Standing(entry, entry if version == entry.seq else reader.entry(version))


def _message(record: Record) -> Fields:
    message, outcome = record.message, record.outcome
    return {
        "role": message.shown_role,
        "speaker": message.speaker,
        "text": message.shown_text,
        "attachments": sum(isinstance(part, Media) for part in leaves(message.parts)),
        "model": outcome.model if outcome else None,
        "stop": outcome.stop if outcome else None,
        "incomplete": record.incomplete,
    }


def _json(value: object) -> str:
    """One NaN would make SQL's JSON functions refuse the whole query, so it becomes null."""
    text = to_json(value)
    if "NaN" in text or "Infinity" in text:
        return to_json(json.loads(text, parse_constant=lambda _: None))
    return text


class _ToolCalls:
    """Pairs a session's calls with their results."""

    def __init__(self, out: Output) -> None:
        self._out = out
        self._waiting: dict[str, list[tuple[Call, Fields]]] = {}

    def hear(self, message: Message, where: Fields) -> None:
        for result in message.results:
            id = result.id_among(call for some in self._waiting.values() for call, _ in some)
            if waiting := self._waiting.get(id):
                _, fields = waiting.pop(0)
                if not waiting:
                    del self._waiting[id]
                answer = {"result": result.text, "is_error": result.is_error}
                answered = {"result_seq": where["seq"], "answered_at": where["created_at"]}
                self._out.row("tool_calls", fields | answer | answered)
        for call in message.calls:  # models reuse ids, and a result is for the latest call
            self._leave(call.id)
        for position, call in enumerate(message.calls):
            named = {"call_id": call.id, "name": call.name, "arguments": _json(call.input)}
            fields = where | named | {"position": position}
            self._waiting.setdefault(call.id, []).append((call, fields))

    def leave_unanswered(self) -> None:
        for id in list(self._waiting):
            self._leave(id)

    def _leave(self, id: str) -> None:
        for _, fields in self._waiting.pop(id, ()):
            self._out.row("tool_calls", fields)


CONVERSATIONS: Final = SourceKind("s", ("sessions", "messages", "tool_calls"), _survey, _read)
