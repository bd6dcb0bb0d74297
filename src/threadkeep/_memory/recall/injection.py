"""Chooses what a user's turn recalls, and gives its text again for every later request."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, NamedTuple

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
from threadkeep._memory.recall.standing import Standing
from threadkeep._memory.recall.viewer import Viewer
from threadkeep._memory.store import retraction
from threadkeep._memory.store.records import MemoryRecord
from threadkeep._memory.store.repository import REVISION, Repository, Scope, Services
from threadkeep._memory.store.views import Hit
from threadkeep._memory.words import normal, words
from threadkeep._search.index.documents import origin
from threadkeep._search.query import EntryRange, Query, Reach, Role
from threadkeep._storage import clock, keys
from threadkeep._storage.database import damaged

_MOST_EXAMPLES = 2
_SHARE_FOR_FACTS = 0.5  # of a turn's room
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


@dataclass(frozen=True, slots=True)
class _Stamps:
    """What changes whenever a recalled text may have, with this session's head."""

    head: Head
    common: object
    revisions: dict[str, object]  # by the scope's name
    logs: dict[str, object]

    def of(self, to: _ToMemory | _ToMessage) -> object:
        if isinstance(to, _ToMemory):
            return self.common, self.revisions[to.scope]
        return self.common, self.revisions.get(""), self.logs[to.log]


class SessionRecaller:
    """Recall for one session's requests: chooses what to add, and gives its text again later."""

    def __init__(self, services: Services, log: Log) -> None:
        self._services = services
        self._log = log
        self._shown: dict[Pointer, _Shown] = {}
        self._marks: dict[str, marks.Mark] = {}  # of the logs that `_shown` was read under
        self._partitions: dict[str, bytes | None] = {}
        self._pointers: dict[Pointer, _ToMemory | _ToMessage] = {}  # those last shown, as read
        self._standing: dict[str, Standing] = {}

    def choose(self, wanted: Wanted) -> Sequence[Recalled]:
        log = self._log
        names = [*([""] if log.meta.user is not None else []), *wanted.scopes]
        if not names:
            return []
        # Taken before all else, so that what is read can be kept for as long as these stand.
        stamps = self._stamps(set(names), set())
        viewer = log.read(lambda reader: Viewer.of(log, reader, wanted.tool_output))
        scopes = {self._scope(name): self._standing_of(name, stamps) for name in names}
        # Of each memory in view, the last word on it.
        in_view = [self._pointers.get(pointer) or _read(pointer) for pointer in wanted.in_view]
        memories = [pointer for pointer in in_view if isinstance(pointer, _ToMemory)]
        seen = {(p.scope, p.id): p for p in sorted(memories, key=lambda p: p.version)}
        chosen, room, taken = [], wanted.tokens, set(seen)
        overtaken = self._overtaken(scopes, in_view, seen, viewer)
        for scope, record in (*overtaken, *self._lasting(scopes, seen, wanted, viewer)):
            one = _of_memory(scope, record, viewer)
            if one not in chosen and (cost := wanted.cost(one.text)) <= room:
                chosen.append(one)
                taken.add((_name(scope), record.id))
                room -= cost
        if (
            wanted.query
            and self._has_more([*scopes], wanted, viewer)
            and (room := min(room, wanted.hit_tokens)) > 0
        ):
            chosen += self._search(scopes, wanted, viewer, room, taken)
            for one in chosen:
                if isinstance(to := _read(one.pointer), _ToMessage) and to.log in stamps.logs:
                    self._shown[to] = _Shown(stamps.of(to), one.text)
        return chosen

    def as_hit(self, chosen: Recalled) -> Hit | None:
        """Something that `choose` gave, with where it comes from. None if that has gone since."""
        to, services = _read(chosen.pointer), self._services
        scope = self._scope(to.scope if isinstance(to, _ToMemory) else "")
        hit = partial(Hit, chosen.text, score=0.0, scope=scope.name, shared=scope.shared)
        if isinstance(to, _ToMemory):
            if (record := scope.read().find(to.id)) is None:
                return None
            first = record.evidence[0]
            at, seq = clock.to_datetime(first.at, first.offset), next(iter(first.entries), None)
            return hit(record.kind, at, first.session, seq, record.id, record.trust, None)
        for log, _ in catalog.load(services.db, [bytes.fromhex(to.log)]):
            if said := services.search.read(log, to.seq, to.version, to.passage):
                at, id = clock.to_datetime(said.at, said.offset), log.meta.id
                noted = bool(to.note)
                return hit("message", at, id, to.seq, None, to.role, said.speaker, outdated=noted)
        return None

    def _standing_of(self, name: str, stamps: _Stamps) -> Standing:
        known, revision = self._standing.get(name), stamps.revisions[name]
        if known is None or known.revision != revision:
            known = self._standing[name] = Standing.of(self._scope(name), revision)
        return known

    def _has_more(self, scopes: Sequence[Scope], wanted: Wanted, viewer: Viewer) -> bool:
        """Than is in view. If not, a user's first session is spared the index, and numpy."""
        if wanted.start > 1 or any(scope.shared for scope in scopes):
            return True
        return viewer.reach > Reach.NOTHING and any(
            self._services.search.has_more_than(scope.owner, self._log.key) for scope in scopes
        )

    def _overtaken(
        self,
        scopes: dict[Scope, Standing],
        in_view: Sequence[_ToMemory | _ToMessage],
        seen: dict[tuple[str, str], _ToMemory],
        viewer: Viewer,
    ) -> Iterator[tuple[Scope, MemoryRecord]]:
        """What has changed of messages that were recalled before it did, and so have no note."""
        plain = [to for to in in_view if isinstance(to, _ToMessage) and not to.note]
        if not plain or self._log.meta.user is None:
            return
        standing = scopes[scope := self._scope("")]
        changes = outdated.Changes(scope, standing.repo, viewer, set())
        for old in changes.learned_from({(bytes.fromhex(to.log), to.seq) for to in plain}):
            for record in () if ("", old.id) in seen else (old, *standing.successors(old)):
                if ("", record.id) not in seen and viewer.sees_memory(scope, record):
                    yield scope, record

    def _lasting(
        self,
        scopes: dict[Scope, Standing],
        seen: dict[tuple[str, str], _ToMemory],
        wanted: Wanted,
        viewer: Viewer,
    ) -> Iterator[tuple[Scope, MemoryRecord]]:
        """Changes to what is in view, then the rules, the profile and the facts that are not."""

        def lacking(scope: Scope, records: Iterable[MemoryRecord]) -> list[MemoryRecord]:
            return [
                record
                for record in records
                if (_name(scope), record.id) not in seen
                and not record.expired
                and viewer.sees_memory(scope, record)
                and not self._is_left_out(record, wanted)
            ]

        for scope, standing in scopes.items():
            for record in standing.repo.load(id for name, id in seen if name == _name(scope)):
                last = seen[_name(scope), record.id]
                was = (record.as_of(last.version).text, bool(last.ended))
                is_news = was != (record.text, record.state != "current")
                if is_news and not record.expired and viewer.sees_memory(scope, record):
                    yield scope, record
                    yield from ((scope, r) for r in lacking(scope, standing.successors(record)))
        for scope, standing in scopes.items():
            yield from ((scope, record) for record in lacking(scope, standing.rules))
        for scope, standing in scopes.items():
            yield from ((scope, record) for record in lacking(scope, standing.profile))
        for scope, standing in scopes.items():
            # All or none, since a part of them would pass for all that is known.
            if missing := lacking(scope, facts := standing.facts()):
                texts = (_of_memory(scope, record, viewer).text for record in facts)
                if sum(map(wanted.cost, texts)) <= wanted.tokens * _SHARE_FOR_FACTS:
                    yield from ((scope, record) for record in missing)

    def _search(
        self,
        scopes: dict[Scope, Standing],
        wanted: Wanted,
        viewer: Viewer,
        room: int,
        taken: set[tuple[str, str]],
    ) -> list[Recalled]:
        texts: dict[str, Pointer] = {}
        examples: set[str] = set()

        def is_remembered(found: Found) -> bool:
            """Whether a memory in view was learned from this message, and says all that it does."""
            ids = (id for name, id in taken if name == _name(found.scope))
            place = found.hit.log, found.hit.seq
            learned = [r.text for r in scopes[found.scope].repo.load(ids) if place in r.places]
            return bool(learned) and words(found.text) <= words(" ".join(learned))

        def accept(found: Found) -> bool:
            record, pointer = found.record, _pointer(found, viewer)
            if record is None:
                if pointer in wanted.in_view or wanted.shows(found.text) or is_remembered(found):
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
        found = lookup.find(
            [*scopes],
            query,
            viewer,
            cost=lambda one: wanted.cost(_recalled(one, viewer).text),
            accept=accept,
            write=wanted.write,
        )
        return [_recalled(one, viewer) for one in found]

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
        read = [self._pointers.get(pointer) or _read(pointer) for pointer in pointers]
        self._pointers = dict(zip(pointers, read, strict=True))
        names = {p.scope if isinstance(p, _ToMemory) else "" for p in read}
        stamps = self._stamps(names, {p.log for p in read if isinstance(p, _ToMessage)})
        repos: dict[str, Repository] = {}
        logs: dict[str, list[Log]] = {}
        shown: dict[Pointer, _Shown] = {}

        @cache
        def viewer(tag: str) -> Viewer:
            """Asked anew, since the session may have been restricted after the recall."""
            log = self._log
            return Viewer.of(
                log, Reader(log.db, log.key, log.meta, stamps.head), tag.endswith(_WIDE)
            )

        for p in read:
            stamp = stamps.of(p)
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

    def _stamps(self, names: set[str], logs: set[str]) -> _Stamps:
        """Read, in one request, what changes whenever a text from these sources may have."""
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
        revisions: dict[str, object] = dict.fromkeys(names)
        revisions |= {name: (home, next(values)) for name, home in known.items()}
        heads = {log: Head.decode(stored) if (stored := next(values)) else None for log in logs}
        head = heads[own] or self._log.head()
        self._drop_lost(heads)
        stamps = {log: _head_stamp(one) for log, one in heads.items()}
        return _Stamps(head, (masking, head.last_in(EntryIndex.PERMISSIONS)), revisions, stamps)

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
