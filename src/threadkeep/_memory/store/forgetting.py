"""Removes memories, and keeps what they said from coming back through old messages.

The messages are put out of reach first and the memory goes last, so that an interrupted call
leaves the memory in sight, to be forgotten again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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
from threadkeep._memory.store.records import STATEMENTS, MemoryRecord
from threadkeep._memory.store.repository import EXPIRY, FORGOTTEN, Edit, Repository, Scope, Services
from threadkeep._memory.words import restates, words
from threadkeep._messages.record import Record
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._search.index import documents
from threadkeep._search.query import MESSAGE, Query, Reach
from threadkeep._storage import clock, keys

Place = tuple[bytes, int]
"""A message: the log that stores it, and its number."""

_BATCH = 64
_MOST_ECHOES = 1_000
_LONGEST_TURN = 40
_FEWEST_ECHOED = 3  # words; fewer stand in many messages by chance


def forget(scope: Scope, id: str) -> int:
    """Remove a memory and those that tell of it, and return how many went."""
    return _forget(scope, [scope.read().get(id)])


def _forget(scope: Scope, records: Sequence[MemoryRecord]) -> int:
    """Together, so that the scope is read and its index is changed once for them all."""
    namespace = scope.open()
    reaches = [_reach(scope, record) for record in records]
    _suppress(scope, namespace, set().union(*reaches))
    citing: dict[Place, list[str]] = defaultdict(list)
    for other in Repository(namespace).all() if any(reaches) else ():
        for place in other.places:
            citing[place].append(other.id)
    going, gone = {record.id for record in records}, set[str]()
    for record, places in zip(records, reaches, strict=True):
        for id in sorted({id for place in places for id in citing[place]} - going - gone):
            if scope.change(partial(_clear_traces, id=id, places=places, gone=record), namespace):
                gone.add(id)
        scope.change(partial(remove, id=record.id, remember=True), namespace)
    scope.services.search.catch_up(scope.owner)
    return len(going | gone)


def _reach(scope: Scope, record: MemoryRecord) -> set[Place]:
    """Its sources, the replies to them, and the messages that repeat it."""
    if scope.shared:
        return record.places
    texts = {version.text for version in record.history}
    texts |= {e.quote for e in record.evidence if e.quote and record.kind in STATEMENTS}
    subject = " ".join([record.text, *(one.quote for one in record.evidence)])
    return record.places | _replies(scope, record.places, subject) | _echoes(scope, texts)


def forget_hit(scope: Scope, log: Log, seq: int, text: str) -> int:
    """As `forget_messages`, and the replies to it and its repeats are not recalled either."""
    echoes = _replies(scope, {(documents.origin(log.key, log.meta, seq), seq)}, text)
    if len(words(text)) >= _FEWEST_ECHOED:
        echoes |= _echoes(scope, {text})
    _suppress(scope, scope.open(), echoes)
    return forget_messages(scope, log, [seq])


def forget_messages(scope: Scope, log: Log, seqs: Iterable[int]) -> int:
    """Stop recalling these messages, and forget what was learned from them."""
    namespace = scope.open()
    places = {(documents.origin(log.key, log.meta, seq), seq) for seq in seqs}
    _suppress(scope, namespace, places)
    return _forget(
        scope, [record for record in Repository(namespace).all() if record.places & places]
    )


def forget_all(scope: Scope) -> int:
    """Remove every memory and file, stop recalling every message so far, and count the memories."""
    namespace = scope.open()
    if not scope.shared:
        for log, _ in catalog.by_recency(scope.services.db, scope.name, app=scope.app):
            with suppress(NotFoundError):
                seqs = message_numbers(log)
                _suppress(
                    scope, namespace, {(documents.origin(log.key, log.meta, n), n) for n in seqs}
                )
    ids = [record.id for record in Repository(namespace).all()]
    for id in ids:
        scope.change(partial(remove, id=id), namespace)
    for file in files.all_files(Repository(namespace)):
        scope.change(partial(files.remove, path=file.path), namespace)
    files.remove_old_versions(scope.services, namespace, everything=True)
    remove_expired(scope.services, namespace)
    scope.services.search.catch_up(scope.owner)
    return len(ids)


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


def _suppress(scope: Scope, namespace: Namespace, places: set[Place]) -> None:
    by_log: dict[bytes, list[int]] = defaultdict(list)
    for key, seq in sorted(places):
        by_log[key].append(seq)
    for log, _ in catalog.load(namespace.db, list(by_log)):
        for start in range(0, len(seqs := by_log[log.key]), _BATCH):
            marks = documents.suppress(namespace, log.key, log.meta, *seqs[start : start + _BATCH])
            # As a change, so that learning which read the message before this has to look again.
            scope.change(partial(Edit.also, operations=marks), namespace)


def _clear_traces(edit: Edit, id: str, places: set[Place], gone: MemoryRecord) -> bool:
    """Another memory of the same messages loses its quotes. True if it tells of it, and so goes."""
    for other in edit.load([id]):
        told = [*(version.text for version in other.history), *other.steps]
        repeats = other.about == gone.about and any(restates(t, gone.text) for t in told)
        if repeats or (other.kind in ("summary", "episode") and gone.kind in STATEMENTS):
            remove(edit, id)
            return True
        evidence = tuple(
            msgspec.structs.replace(one, quote="") if one.places & places else one
            for one in other.evidence
        )
        edit.put(other.changed(evidence=evidence))
    return False


def _echoes(scope: Scope, texts: set[str]) -> set[Place]:
    """The messages, in any session, that say the same."""
    found: dict[bytes, set[int]] = defaultdict(set)
    for text in texts:
        query = Query(text, limit=_MOST_ECHOES, kinds=[MESSAGE], reach=Reach.PRIVATE)
        for hit in scope.services.search.find([scope.owner], query):
            if hit.log and hit.seq and restates(hit.text, text):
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
