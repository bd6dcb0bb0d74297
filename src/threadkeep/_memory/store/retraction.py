"""Takes back what was learned from a message that has since been replaced or withdrawn."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import msgspec

from threadkeep._claims.evidence import passages
from threadkeep._errors import NotFoundError
from threadkeep._log import delegations, edits
from threadkeep._log.entries import Entry, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._memory.store import changes, forgetting
from threadkeep._memory.store.records import STATEMENTS, Evidence, MemoryRecord
from threadkeep._memory.store.repository import Edit, Repository, Services
from threadkeep._memory.words import normal, words
from threadkeep._messages.record import Record
from threadkeep._namespaces.namespaces import find_namespace
from threadkeep._search.index.documents import mark_changed, origin


def retract(services: Services, log: Log, seqs: Iterable[int]) -> None:
    """Call it once these entries are edited. A fork's edit removes nothing of its parent's."""
    namespace = None if log.meta.user is None else find_namespace(services.db, log.meta.home)
    places = {(origin(log.key, log.meta, seq), seq) for seq in seqs}
    if namespace is None or not places:
        return

    def is_suspect(one: Evidence) -> bool:
        return bool(one.places & places) and (one.log == log.key or one.session == log.meta.id)

    def revise(edit: Edit, id: str) -> None:
        for record in edit.load([id]):
            lost = [
                e for e in record.evidence if is_suspect(e) and not stands(services, log, record, e)
            ]
            if lost:
                _revise(edit, record, lost)

    # As a change, so that learning which read the message before this has to look again.
    services.change(namespace, partial(Edit.also, operations=[mark_changed(namespace, log.key)]))
    citing = Repository(namespace).citing(places)
    ids = [record.id for record in citing if any(map(is_suspect, record.evidence))]
    for id in ids:
        services.change(namespace, partial(revise, id=id))
    if ids:
        services.search.catch_up(namespace.owner)


def retract_edited(services: Services, log: Log, seq: int) -> None:
    """For the caller's own edit. `seq` may be a pin's, a note's or an earlier replacement's."""
    if log.meta.user is not None:
        with suppress(NotFoundError):  # pruned, deleted or erased since
            entry = log.read(lambda reader: reader.entry(seq))
            if entry.kind is Kind.MESSAGE:
                edited = seq
            elif entry.index is EntryIndex.EDITS:
                edited = edits.target(entry)
            else:
                return
            retract(services, log, [edited])
            if edited <= log.meta.base:
                _retire_rewritten(services, log, edited)


def _retire_rewritten(services: Services, log: Log, seq: int) -> None:
    """A fork's rewording is the later word, so a fact that only the old wording gave is retired.

    Raises NotFoundError if the fork withdrew the message, which says nothing against the fact.
    """
    log.read(lambda reader: edits.find_standing(reader, seq))
    namespace = find_namespace(services.db, log.meta.home)
    place = origin(log.key, log.meta, seq), seq

    def retire(edit: Edit, id: str) -> None:
        for record in edit.load([id]):
            lost = (
                place in e.places and not stands(services, log, record, e) for e in record.evidence
            )
            if record.kind in STATEMENTS and not record.was_corrected and all(lost):
                changes.retire(edit, id)

    if namespace and not log.read(delegations.is_private):
        for record in Repository(namespace).citing({place}):
            services.change(namespace, partial(retire, id=record.id))


def retract_replaced(services: Services, log: Log, after: int) -> None:
    """For a framework's edits. Those withdraw old messages only to keep a history short."""
    edited = log.read(lambda reader: list(reader.indexed(EntryIndex.EDITS, after + 1)))
    replaced = (edits.target(entry) for entry in edited if entry.kind is Kind.REPLACE)
    retract(services, log, [seq for seq in replaced if seq <= after])


def stands(services: Services, log: Log, record: MemoryRecord, evidence: Evidence) -> bool:
    """Whether its messages, as they are now, still say all that was taken from them."""
    told = words(" ".join([record.history[0].text, *record.steps]))

    def text(reader: Reader, version: Entry) -> str:
        message = Record.from_body(edits.content(reader, version)).message
        return services.clean("\n".join(one.text for one in passages(version.seq, message)))

    def check(reader: Reader) -> bool:
        later = list(reader.indexed(EntryIndex.EDITS, min(evidence.entries) + 1))
        for seq in {edits.target(entry) for entry in later}.intersection(evidence.entries):
            try:
                found = edits.find_standing(reader, seq)
            except NotFoundError:
                return False
            before, now = text(reader, found.original), text(reader, found.version)
            quoted = evidence.quote.split(" … ") if seq == evidence.entries[0] else []
            is_quoted = all(normal(part) in normal(now) for part in quoted)
            if not is_quoted or told & (words(before) - words(now)):
                return False
        return True

    return log.read(check)


def _revise(edit: Edit, record: MemoryRecord, lost: list[Evidence]) -> None:
    left = tuple(one for one in record.evidence if one not in lost)
    if left and record.kind not in ("summary", "episode") and not record.combined:
        edit.put(record.changed(evidence=left))
    elif any(version.action in ("corrected", "approved") for version in record.history):
        # A person has made it their own.
        unquoted = (
            msgspec.structs.replace(e, quote="") if e in lost else e for e in record.evidence
        )
        edit.put(record.changed(evidence=tuple(unquoted)))
    else:
        forgetting.remove(edit, record.id)
        if record.state == "current":
            # What it replaced has lost its reason to be retired.
            replaced = (r for r in changes.same_topic(edit, record) if r.replaced_by == record.id)
            for old in replaced:
                changes.restore(edit, old.id)
