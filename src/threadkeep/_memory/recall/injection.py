"""Chooses what a user's turn recalls, and gives its text again for every later request."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, NamedTuple

import msgspec

from threadkeep._context.entries import Pointer
from threadkeep._context.recall import Recalled, Wanted
from threadkeep._log import catalog, marks
from threadkeep._log.entries import EntryIndex
from threadkeep._log.head import Head
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._memory.recall import lookup, outdated, wording
from threadkeep._memory.recall.lookup import Found
from threadkeep._memory.recall.viewer import Viewer
from threadkeep._memory.store import retraction
from threadkeep._memory.store.records import MemoryRecord
from threadkeep._memory.store.repository import REVISION, Repository, Scope, Services
from threadkeep._memory.words import normal
from threadkeep._search.index.documents import origin
from threadkeep._search.query import EntryRange, Query, Reach, Role
from threadkeep._storage import clock, keys
from threadkeep._storage.database import damaged

_MOST_EXAMPLES = 2
_WIDE = "+"
_Number = Annotated[int, msgspec.Meta(ge=1)]


# The two kinds of pointer, told apart by their tags, "m" and "e". They are stored in logs.
# A tag ends in _WIDE if the caller had asked for other sessions' tool output.
class _ToMemory(NamedTuple):
    tag: str
    scope: str  # a shared one's name, or "" for the session's user
    id: str
    version: _Number
    day: str
    ended: int


class _ToMessage(NamedTuple):
    tag: str
    log: Annotated[str, msgspec.Meta(pattern=r"\A(?:[0-9a-f]{2})+\Z")]
    seq: _Number
    version: _Number
    passage: Annotated[int, msgspec.Meta(ge=0)]
    role: Role
    note: str = ""  # only for an outdated message


def _read(pointer: Pointer) -> _ToMemory | _ToMessage:
    try:
        is_memory = pointer[:1] in (("m",), ("m" + _WIDE,))
        to = msgspec.convert(pointer, _ToMemory if is_memory else _ToMessage)
    except msgspec.ValidationError as error:
        raise damaged(f"A recall entry cannot be read ({error})") from error
    assert isinstance(to, _ToMemory | _ToMessage)
    return to


@dataclass(frozen=True, slots=True)
class _Shown:
    stamp: object  # of what the text was read from
    text: str | None
    expires: int | None = None


class SessionRecaller:
    """Recall for one session's requests: chooses what to add, and gives its text again later."""

    def __init__(self, services: Services, log: Log) -> None:
        self._services = services
        self._log = log
        self._shown: dict[Pointer, _Shown] = {}
        self._marks: dict[str, marks.Mark] = {}  # of the logs that `_shown` was read under
        self._partitions: dict[str, bytes | None] = {}

    def choose(self, wanted: Wanted) -> Sequence[Recalled]:
        log = self._log
        names = [*([""] if log.meta.user is not None else []), *wanted.scopes]
        if not names:
            return []
        viewer = log.read(lambda reader: Viewer.of(log, reader, wanted.tool_output))
        scopes = [self._scope(name) for name in dict.fromkeys(names)]
        # Of each memory in view, the last word on it.
        seen = {
            (pointer.scope, pointer.id): pointer
            for pointer in sorted(
                (p for p in map(_read, wanted.in_view) if isinstance(p, _ToMemory)),
                key=lambda p: p.version,
            )
        }
        chosen, room = [], wanted.tokens
        for one in self._lasting(scopes, seen, wanted, viewer):
            if (cost := wanted.cost(one.text)) <= room:
                chosen.append(one)
                room -= cost
        if (
            wanted.query
            and self._has_more(scopes, wanted, viewer)
            and (room := min(room, wanted.hit_tokens)) > 0
        ):
            taken = {*seen, *((p.pointer[1], p.pointer[2]) for p in chosen)}
            chosen += self._search(scopes, wanted, viewer, room, taken)
        return chosen

    def _has_more(self, scopes: Sequence[Scope], wanted: Wanted, viewer: Viewer) -> bool:
        """Than is in view. If not, a user's first session is spared the index, and numpy."""
        if wanted.start > 1 or any(scope.shared for scope in scopes):
            return True
        return viewer.reach > Reach.NOTHING and any(
            self._services.search.has_more_than(scope.owner, self._log.key) for scope in scopes
        )

    def _lasting(
        self,
        scopes: Sequence[Scope],
        seen: dict[tuple[str, str], _ToMemory],
        wanted: Wanted,
        viewer: Viewer,
    ) -> Iterator[Recalled]:
        """Changes to what is in view, then the rules and the profile that are not."""
        repos = {scope: scope.read() for scope in scopes}
        for scope, repo in repos.items():
            for record in repo.load(id for name, id in seen if name == _name(scope)):
                last = seen[_name(scope), record.id]
                was = (record.as_of(last.version).text, bool(last.ended))
                is_news = was != (record.text, record.state != "current")
                if is_news and not record.expired and viewer.sees_memory(scope, record):
                    yield _of_memory(scope, record, viewer)
        for kind in ("procedure", "profile"):
            for scope, repo in repos.items():
                for record in repo.standing(kind):
                    if (
                        (_name(scope), record.id) not in seen
                        and viewer.sees_memory(scope, record)
                        and not self._is_left_out(record, wanted)
                    ):
                        yield _of_memory(scope, record, viewer)

    def _search(
        self, scopes: Sequence[Scope], wanted: Wanted, viewer: Viewer, room: int, taken: set[Any]
    ) -> list[Recalled]:
        texts: dict[str, Pointer] = {}
        examples: set[str] = set()

        def accept(found: Found) -> bool:
            record, pointer = found.record, _pointer(found, viewer)
            if record is None:
                if pointer in wanted.in_view or wanted.shows(found.text):
                    return False
            elif (_name(found.scope), record.id) in taken or self._is_left_out(record, wanted):
                return False
            elif record.kind == "episode":
                if not record.succeeded or len(examples - {record.id}) >= _MOST_EXAMPLES:
                    return False
                examples.add(record.id)
            return texts.setdefault(normal(f"{found.hit.speaker} {found.text}"), pointer) == pointer

        query = Query(
            wanted.query or "",
            limit=None,
            budget=room,
            exclude=[EntryRange(self._log.meta.id, max(wanted.start, 1))],
            relevant_only=True,
        )
        # Taken before the search, so that its texts can be kept for as long as these stand.
        own = self._log.key.hex()
        stamp = self._stamper({""}, {own})[0] if self._log.meta.user is not None else None
        found = lookup.find(
            scopes,
            query,
            viewer,
            cost=lambda one: wanted.cost(_recalled(one, viewer).text),
            accept=accept,
            write=wanted.write,
        )
        chosen = [_recalled(one, viewer) for one in found]
        for one in chosen:
            if stamp and isinstance(to := _read(one.pointer), _ToMessage) and to.log == own:
                self._shown[to] = _Shown(stamp(to), one.text)
        return chosen

    def _is_left_out(self, record: MemoryRecord, wanted: Wanted) -> bool:
        """A rule in view is still given, since only then is it known to be approved."""
        if record.kind == "procedure":
            return False
        log = self._log
        if self._is_left_behind(record):
            return True
        said_here = record.version == 1 and any(
            seq >= wanted.start and origin(log.key, log.meta, seq) == holder
            for holder, seq in record.places
        )
        return said_here or (record.kind != "episode" and wanted.shows(record.text))

    def _is_left_behind(self, record: MemoryRecord) -> bool:
        """Whether it comes only from ancestors' messages that this fork lacks or took back."""
        reach = dict(self._log.meta.ancestry)
        return all(
            one.log in reach
            and (
                one.entries[0] > reach[one.log]
                or not retraction.stands(self._services, self._log, record, one)
            )
            for one in record.evidence
        )

    def show(self, pointers: Sequence[Pointer]) -> Sequence[str | None]:
        read = [_read(pointer) for pointer in pointers]
        names = {p.scope if isinstance(p, _ToMemory) else "" for p in read}
        stamper, head = self._stamper(names, {p.log for p in read if isinstance(p, _ToMessage)})
        repos: dict[str, Repository] = {}
        logs: dict[str, list[Log]] = {}
        shown: dict[Pointer, _Shown] = {}

        @cache
        def viewer(tag: str) -> Viewer:
            """Asked anew, since the session may have been restricted after the recall."""
            log = self._log
            return Viewer.of(log, Reader(log.db, log.key, log.meta, head), tag.endswith(_WIDE))

        for p in read:
            stamp = stamper(p)
            if (known := self._shown.get(p)) and known.stamp == stamp:
                shown[p] = known
            elif isinstance(p, _ToMemory):
                if p.scope not in repos:
                    repos[p.scope] = self._scope(p.scope).read()
                    repos[p.scope].load(q.id for q in read if isinstance(q, _ToMemory))
                record = repos[p.scope].find(p.id)
                shown[p] = _Shown(stamp, None)
                if record and viewer(p.tag).sees_memory(self._scope(p.scope), record):
                    record = self._services.masked(record)
                    text = wording.memory(record, p.version, p.day, p.scope, bool(p.ended))
                    shown[p] = _Shown(stamp, text, record.expires)
            else:
                if p.log not in logs:
                    loaded = catalog.load(self._services.db, [bytes.fromhex(p.log)])
                    logs[p.log] = [log for log, _ in loaded if log.meta.home == self._log.meta.home]
                said = self._message(logs[p.log][0], p, viewer(p.tag)) if logs[p.log] else None
                shown[p] = _Shown(stamp, said)
        self._shown, now = shown, clock.now()
        return [None if (shown[p].expires or now + 1) <= now else shown[p].text for p in read]

    def _stamper(
        self, names: set[str], logs: set[str]
    ) -> tuple[Callable[[_ToMemory | _ToMessage], object], Head]:
        """In one read: what changes whenever a text from these sources may have, and our head."""
        own = self._log.key.hex()
        logs = logs | {own}
        masking = self._services.filter.fingerprint(fresh=False)
        while True:
            known = {name: home for name in names if (home := self._partitions.get(name))}
            rows = [(self._scope(name).owner, keys.NAMESPACE) for name in names]
            rows += [(home, REVISION) for home in known.values()]
            rows += [(bytes.fromhex(log), keys.HEAD) for log in logs]
            values = iter(self._services.db.get_many(rows))
            homes = {name: next(values) for name in names}
            if all(home == known.get(name) for name, home in homes.items()):
                break
            self._partitions |= homes
        revisions = dict.fromkeys(names) | {name: (h, next(values)) for name, h in known.items()}
        heads = {log: Head.decode(stored) if (stored := next(values)) else None for log in logs}
        head = heads[own] or self._log.head()
        self._drop_lost(heads)
        stamps = {log: _head_stamp(one) for log, one in heads.items()}
        return lambda to: (
            masking,
            head.last_in(EntryIndex.PERMISSIONS),
            revisions[to.scope] if isinstance(to, _ToMemory) else (revisions[""], stamps[to.log]),
        ), head

    def _drop_lost(self, heads: dict[str, Head | None]) -> None:
        """Stamps hold entries' numbers, which a failover or a restore can give to others."""
        db, trail = self._log.db, self._log.trail
        for log, head in heads.items():
            mark = self._marks.get(log)
            if mark and not (head and marks.holds(db, bytes.fromhex(log), head, mark, trail)):
                self._shown = {}
        in_use = {to.log for to in self._shown if isinstance(to, _ToMessage)}
        self._marks = {log: mark for log, mark in self._marks.items() if log in in_use}
        self._marks |= {log: marks.Mark.of(head) for log, head in heads.items() if head}

    def _message(self, log: Log, to: _ToMessage, viewer: Viewer) -> str | None:
        said = self._services.search.read(log, to.seq, to.version, to.passage)
        if said is None or not viewer.sees_message(log, to.seq, said):
            return None
        text = outdated.noted(self._scope(""), viewer, said.text, to.note) if to.note else said.text
        day = wording.day(said.at, said.offset)
        return text and wording.message(text, day, to.role, said.speaker)

    def _scope(self, name: str) -> Scope:
        services = self._services
        return Scope(services, name, shared=True) if name else Scope.of(services, self._log.meta)


def _head_stamp(head: Head | None) -> object:
    return head and (head.deleted, head.watermark, head.revision, head.last_in(EntryIndex.EDITS))


def _name(scope: Scope) -> str:
    return scope.name if scope.shared else ""


def _tag(letter: str, viewer: Viewer) -> str:
    return letter + _WIDE * (viewer.reach is Reach.TOOLS)


def _of_memory(scope: Scope, record: MemoryRecord, viewer: Viewer) -> Recalled:
    ended, name, day = record.state != "current", _name(scope), wording.day_of(record)
    pointer = _ToMemory(_tag("m", viewer), name, record.id, record.version, day, int(ended))
    text = wording.memory(scope.services.masked(record), record.version, day, name, ended)
    return Recalled(tuple(pointer), text, record.kind == "procedure")


def _pointer(found: Found, viewer: Viewer) -> Pointer:
    if found.record:
        return _of_memory(found.scope, found.record, viewer).pointer
    hit, role = found.hit, found.hit.role or "tool"
    log = (hit.log or b"").hex()
    pointer = _tag("e", viewer), log, hit.seq or 0, hit.version or 0, hit.passage, role
    return (*pointer, found.note) if found.note else pointer


def _recalled(found: Found, viewer: Viewer) -> Recalled:
    if found.record:
        return _of_memory(found.scope, found.record, viewer)
    return Recalled(_pointer(found, viewer), wording.hit(found.hit))
