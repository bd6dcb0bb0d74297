"""Removes memories, and keeps what they said from coming back through old messages.

The messages are put out of reach first and the memory goes last, so that an interrupted call
leaves the memory in sight, to be forgotten again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import msgspec

from threadkeep._claims.evidence import passages
from threadkeep._errors import NotFoundError
from threadkeep._log import catalog
from threadkeep._log.entries import Kind
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._memory.store import files, procedures
from threadkeep._memory.store.indexes import EXPIRY
from threadkeep._memory.store.records import STATEMENTS, Evidence, MemoryRecord, Place
from threadkeep._memory.store.repository import FORGOTTEN, Edit, Repository, Scope, Services
from threadkeep._memory.store.views import Forgotten, describe
from threadkeep._memory.words import clauses, echoes, restates, words
from threadkeep._messages.record import Record
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._search.index import documents
from threadkeep._search.query import MESSAGE, Query, Reach
from threadkeep._storage import clock, keys

_BATCH = 64
_MOST_ECHOES = 1_000
_LONGEST_TURN = 40
_FEWEST_ECHOED = 3  # words; fewer stand in many messages by chance


def forget(scope: Scope, id: str) -> Forgotten:
    """Remove a memory and those that tell of it."""
    return forget_together(scope, [scope.read().get(id)])


def foresee(scope: Scope, id: str) -> Forgotten:
    """The memories that `forget` would remove or trim. Nothing is forgotten."""
    repo = scope.read()
    gone, trimmed = [record := repo.get(id)], []
    for other in repo.citing(places := _reach(scope, record)):
        if other.id == record.id:
            continue
        if (left := _left_of(other, places, record)) is None:
            gone.append(other)
        elif left.evidence != other.evidence:
            trimmed.append(other.id)
    return Forgotten.of((describe(scope, one) for one in gone), (), trimmed)


def forget_together(
    scope: Scope,
    records: Sequence[MemoryRecord],
    messages: Iterable[Place] = (),
    unrelated: Collection[str | Place] = (),
) -> Forgotten:
    """Forget these memories and hide these messages, with one change to the search index.

    The `unrelated` memories and messages are known to tell of something else, whatever their words.
    """
    namespace = scope.open()
    reaches = [_reach(scope, record, unrelated) for record in records]
    hidden = _suppress(scope, namespace, set(messages).union(*reaches))
    gone, trimmed = {record.id: record for record in records}, []
    for record, places in zip(records, reaches, strict=True):
        for other in Repository(namespace).citing(places):
            if other.id not in gone:
                clear = partial(_clear_traces, id=other.id, places=places, gone=record)
                clear = partial(clear, is_unrelated=other.id in unrelated)
                if (left := scope.change(clear, namespace)) is None:
                    gone[other.id] = other
                elif left.evidence != other.evidence:
                    trimmed.append(other.id)
        scope.change(partial(remove, id=record.id, remember=True), namespace)
    scope.services.search.catch_up(scope.owner)
    items = (describe(scope, record) for record in gone.values())
    return Forgotten.of(items, hidden, (id for id in trimmed if id not in gone))


def forget_subject(
    scope: Scope,
    records: Sequence[MemoryRecord],
    messages: set[Place],
    subject: str,
    unrelated: Collection[str | Place],
) -> Forgotten:
    """Forget the memories and messages that tell of a subject, and the replies to those."""
    messages = messages | _replies(scope, messages, subject)
    named, trimmed = {record.id for record in records}, []

    def unquote(edit: Edit, id: str) -> None:
        for record in edit.load([id]):
            if edit.put(_without_words(record, messages, words(subject))) != record:
                trimmed.append(id)

    for other in scope.read().citing(messages):
        if other.id not in named:
            scope.change(partial(unquote, id=other.id))
    done = forget_together(scope, records, messages, unrelated)
    staying = {*trimmed, *done.trimmed} - {item.id for item in done.memories}
    return Forgotten.of(done.memories, done.messages, sorted(staying))


def _reach(scope: Scope, record: MemoryRecord, unrelated: Collection[object] = ()) -> set[Place]:
    """Its sources, the replies to them, and the messages that repeat it."""
    if scope.shared:
        return record.places
    texts = {version.text for version in record.history}
    texts |= {e.quote for e in record.evidence if e.quote and record.kind in STATEMENTS}
    subject = " ".join([record.text, *(one.quote for one in record.evidence)])
    repeats = {place for place in _echoes(scope, texts) if place not in unrelated}
    return record.places | _replies(scope, record.places, subject) | repeats


def forget_hit(scope: Scope, log: Log, seq: int, text: str) -> Forgotten:
    """As `forget_messages`, and the replies to it and its repeats are not recalled either."""
    repeats = _replies(scope, {(documents.origin(log.key, log.meta, seq), seq)}, text)
    if len(words(text)) >= _FEWEST_ECHOED:
        repeats |= _echoes(scope, {text})
    return forget_messages(scope, log, [seq], repeats)


def forget_messages(
    scope: Scope, log: Log, seqs: Iterable[int], repeats: Iterable[Place] = ()
) -> Forgotten:
    """Stop recalling these messages, and forget what was learned from them."""
    namespace = scope.open()
    places = {(documents.origin(log.key, log.meta, seq), seq) for seq in seqs}
    hidden = _suppress(scope, namespace, places.union(repeats))
    done = forget_together(scope, Repository(namespace).citing(places))
    return Forgotten.of(done.memories, [*hidden, *done.messages], done.trimmed)


def forget_all(scope: Scope) -> Forgotten:
    """Remove every memory and file, and stop recalling every message so far."""
    namespace, hidden = scope.open(), []
    if not scope.shared:
        for log, _ in catalog.by_recency(scope.services.db, scope.name, app=scope.app):
            with suppress(NotFoundError):
                places = {(documents.origin(log.key, log.meta, n), n) for n in message_numbers(log)}
                hidden += _suppress(scope, namespace, places)
    records = list(Repository(namespace).all())
    for record in records:
        scope.change(partial(remove, id=record.id), namespace)
    for file in files.all_files(Repository(namespace)):
        scope.change(partial(files.remove, path=file.path), namespace)
    files.remove_old_versions(scope.services, namespace, everything=True)
    remove_expired(scope.services, namespace)
    scope.services.search.catch_up(scope.owner)
    return Forgotten.of((describe(scope, record) for record in records), hidden)


def message_numbers(log: Log) -> list[int]:
    return log.read(lambda reader: [e.seq for e in reader.entries() if e.kind is Kind.MESSAGE])


def remove_expired(services: Services, namespace: Namespace) -> int:
    """An expired memory is out of sight at once. This takes it out of storage too."""
    due = Repository(namespace).rows(EXPIRY, high=keys.number(clock.now()) + keys.LAST)
    ids = [key[1 + key[0] :].decode() for key, _ in due]

    def remove_if_due(edit: Edit, id: str) -> None:
        if edit.find(id) is None:
            remove(edit, id)

    for id in ids:
        services.change(namespace, partial(remove_if_due, id=id))
    if ids:
        services.search.catch_up(namespace.owner)
    files.remove_old_versions(services, namespace)
    return len(ids)


def was_forgotten(repo: Repository, new: MemoryRecord) -> bool:
    """Whether the same was forgotten after this source was written. Said anew, it counts."""
    stored = repo.row(FORGOTTEN + repo.fingerprint(new.text))
    return stored is not None and new.evidence[0].at <= keys.read_number(stored)


def remove(edit: Edit, id: str, remember: bool = False) -> None:
    for record in edit.load([id]):
        edit.remove(id)
        for version in record.history[-_BATCH // 2 :] if remember else ():
            edit.put_row(FORGOTTEN + edit.fingerprint(version.text), keys.number(clock.now()))
        if record.kind == "procedure":
            procedures.publish(edit)


def _suppress(scope: Scope, namespace: Namespace, places: set[Place]) -> list[tuple[str, int]]:
    """Hide messages from recall and learning, and list them by session and number."""
    hidden: list[tuple[str, int]] = []
    by_log: dict[bytes, list[int]] = defaultdict(list)
    for key, seq in sorted(places):
        by_log[key].append(seq)
    for log, _ in catalog.load(namespace.db, list(by_log)):
        for start in range(0, len(seqs := by_log[log.key]), _BATCH):
            marks = documents.suppress(namespace, log.key, log.meta, *seqs[start : start + _BATCH])
            # As a change, so that learning which read the message before this has to look again.
            scope.change(partial(Edit.also, operations=marks), namespace)
        hidden += [(log.meta.id, seq) for seq in by_log[log.key]]
    return hidden


def _clear_traces(
    edit: Edit, id: str, places: set[Place], gone: MemoryRecord, is_unrelated: bool = False
) -> MemoryRecord | None:
    for other in edit.load([id]):
        if left := _left_of(other, places, gone, is_unrelated):
            return edit.put(left)
        remove(edit, id)
    return None


def _left_of(
    other: MemoryRecord, places: set[Place], gone: MemoryRecord, is_unrelated: bool = False
) -> MemoryRecord | None:
    """What is left of another memory of the same messages. One that tells of `gone` goes too."""
    subject = words(" ".join(version.text for version in gone.history))
    told = [*(version.text for version in other.history), *other.steps]
    tells = not is_unrelated and other.about == gone.about and _repeats(other, told, gone)
    left = _without_words(other, places, subject, [one.quote for one in gone.evidence])
    if other.kind in ("summary", "episode") and gone.kind in STATEMENTS:
        # These may put it in any words, so a shared word or a shared quote is enough.
        hints = subject | words(" ".join([gone.topic, *gone.cues]))
        tells = left != other or bool(hints & words(" ".join([*told, other.topic])))
    return None if tells else left


def _repeats(other: MemoryRecord, told: Sequence[str], gone: MemoryRecord) -> bool:
    """One word is no proof: "Has diabetes" is not in "Volunteers at a diabetes charity"."""
    holding = [text for text in told if restates(text, gone.text)]
    is_kin = (gone.topic and other.topic == gone.topic) or set(gone.evidence) & set(other.evidence)
    if is_kin or len(words(gone.text)) > 1 or other.kind not in STATEMENTS:
        return bool(holding)
    return any(len(words(text)) < _FEWEST_ECHOED for text in holding)


def _without_words(
    record: MemoryRecord, places: set[Place], subject: frozenset[str], quotes: Sequence[str] = ()
) -> MemoryRecord:
    """Cut what tells of a subject out of a memory's cues and its quotes from these messages."""
    own = words(record.text)
    foreign = subject - own

    def cut(source: Evidence) -> Evidence:
        if not source.places & places:
            return source
        parts = clauses(source.quote)
        # A clause that the forgotten memory quoted too stays only if it is plainly this one's.
        kept = [
            part
            for part in parts
            if not words(part) & foreign
            and (words(part) & own - subject or not any(part in quote for quote in quotes))
        ]
        return source if kept == parts else msgspec.structs.replace(source, quote=" … ".join(kept))

    cues = tuple(cue for cue in record.cues if not words(cue) & foreign)
    return record.changed(evidence=tuple(map(cut, record.evidence)), cues=cues)


def _echoes(scope: Scope, texts: set[str]) -> set[Place]:
    """The messages, in any session, that say the same."""
    found: dict[bytes, set[int]] = defaultdict(set)
    for text in texts:
        query = Query(text, limit=_MOST_ECHOES, kinds=[MESSAGE], reach=Reach.PRIVATE)
        for hit in scope.services.search.find([scope.owner], query):
            if hit.log and hit.seq and echoes(hit.text, text):
                found[hit.log].add(hit.seq)
    return {
        (documents.origin(log.key, log.meta, seq), seq)
        for log, _ in catalog.load(scope.services.db, list(found))
        for seq in found[log.key]
    }


def _replies(scope: Scope, sources: set[Place], text: str) -> set[Place]:
    """What answered these messages in their own words, as in "Noted: no peanuts"."""
    subject = words(text)

    def answers(reader: Reader, seq: int) -> Iterator[int]:
        for entry in islice(reader.entries(seq + 1), _LONGEST_TURN):
            if entry.kind is Kind.MESSAGE:
                said = list(passages(entry.seq, Record.from_body(reader.body(entry)).message))
                if any(passage.source == "user" for passage in said):
                    return
                if any(words(passage.text) & subject for passage in said):
                    yield entry.seq

    places: set[Place] = set()
    for key, seq in sources:
        for log, _ in catalog.load(scope.services.db, [key]):
            with suppress(NotFoundError):
                places.update(log.read(lambda r: [(key, n) for n in answers(r, seq)]))  # noqa: B023
    return places
