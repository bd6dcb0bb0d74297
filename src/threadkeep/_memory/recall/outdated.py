"""Tells which past messages say what no longer holds, and words the note that they come with.

A note is given as text, and as a reference that a recall entry can keep, since that holds no text.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from threadkeep._memory.recall.viewer import Viewer
from threadkeep._memory.store.records import STATEMENTS, MemoryRecord, Place
from threadkeep._memory.store.repository import Repository, Scope
from threadkeep._memory.words import echoes, normal, words
from threadkeep._search.query import Match
from threadkeep._storage.database import damaged

REWRITTEN: Final = "branch"
_REFUSED: Final = "refused"
_OPENING: Final = " [Outdated: "
_FIXED: Final = {
    REWRITTEN: "the user rewrote this in a later branch of the conversation, and that one holds.",
    _REFUSED: "the rule asked for here was refused or withdrawn. Do not follow it.",
}
_RECENT: Final = 32  # changes that are also looked for in messages other than their sources
_LONGEST_CHAIN: Final = 8
_MOST_NOTED: Final = 3
_REPLY_REACH: Final = 6  # entries
_FEW_WORDS: Final = 3


@dataclass(frozen=True, slots=True)
class _Change:
    """A memory that no longer holds as it stood at `version`, and those that hold instead."""

    old: MemoryRecord
    version: int
    now: Sequence[MemoryRecord]

    @property
    def text(self) -> str:
        return self.old.as_of(self.version).text

    @property
    def lost(self) -> frozenset[str]:
        """The words that only the old statement has, or all of them if there are none."""
        said = words(self.text)
        return said - words(" ".join(one.text for one in self.now)) or said

    @property
    def reference(self) -> str:
        versions = [(self.old.id, self.version), *((one.id, one.version) for one in self.now)]
        return ">".join(f"{id}:{version}" for id, version in versions)


class Changes:
    """The changes to a scope's memories that bear on one search's hits."""

    def __init__(
        self,
        scope: Scope,
        repo: Repository,
        viewer: Viewer,
        places: set[Place],
        as_of: int | None = None,
    ) -> None:
        self._scope, self._viewer, self._as_of = scope, viewer, as_of
        self._repo = repo
        ids = repo.last_changed(_RECENT + 1)
        records = repo.load(ids)
        if len(ids) > _RECENT and places:
            records += [one for one in repo.citing(places) if one.id not in ids]
        self._old = [one for one in records if not one.expired and self._has_changed(one)]

    def note_on(self, hit: Match) -> str | None:
        """The reference of a message's note: "" if it needs none, None if it is to be left out."""
        found = [one for one in self._touching(hit.text, {_place(hit)}) if _tells_of(hit, one)]
        if rules := [one.old for one in found if one.old.kind == "procedure"]:
            asked = words(" ".join(e.quote for rule in rules for e in rule.evidence))
            is_all = hit.role != "user" or len(words(hit.text) - asked) < _FEW_WORDS
            if is_all:
                return None
        # Of a fact that changed twice, the form that the message gave first is enough.
        following = {one.old.replaced_by for one in found if one.old.kind in STATEMENTS}
        found = [one for one in found if one.old.id not in following] or found
        notes = dict.fromkeys(
            _REFUSED if one.old.kind == "procedure" else one.reference for one in found
        )
        # With only some of its changes noted, the rest would read as still true.
        return " ".join(notes) if len(notes) <= _MOST_NOTED else None

    def learned_from(self, places: set[Place]) -> list[MemoryRecord]:
        """The changed memories that came from these messages."""
        return [old for old in self._old if old.places & places and self._sees(old)]

    def overtake(self, summary: MemoryRecord) -> bool:
        """Whether a summary still gives what has changed since."""
        said = words(summary.text)
        return any(
            change.lost & said
            and (summary.places & change.old.places or echoes(summary.text, change.text))
            and not any(summary.evidence[-1].at >= one.said for one in _later(change))
            for change in self._touching(summary.text, summary.places)
        )

    def _has_changed(self, record: MemoryRecord) -> bool:
        if record.kind == "procedure":
            return record.state in ("denied", "retired") and self._as_of is None
        if record.kind not in STATEMENTS:
            return False
        if self._as_of is not None:
            return record.valid_until is not None and record.valid_until <= self._as_of
        return record.state == "retired" or record.was_corrected

    def _touching(self, text: str, places: set[Place]) -> Iterator[_Change]:
        said = words(text)
        for old in self._old:
            versions = range(1, old.version + 1)
            if old.state == "current":
                versions = range(1, old.version)
            version = max(versions, key=lambda n: (len(words(old.as_of(n).text) & said), n))
            was = old.as_of(version).text
            if (old.places & places or words(was) & said) and self._sees(old):
                now = [] if old.kind == "procedure" else self._successors(old)
                if all(normal(one.text) != normal(was) for one in now):
                    yield _Change(old, version, now)

    def _successors(self, old: MemoryRecord) -> list[MemoryRecord]:
        if old.state == "current":
            return [old]
        last = old
        for _ in range(_LONGEST_CHAIN):
            if self._holds(last) or not (following := self._repo.find(last.replaced_by or "")):
                break
            last = following
        on_topic = self._repo.on_topic(old.about, old.topic, self._as_of) if old.replaced_by else []
        found = {
            one.id: one
            for one in [last, *reversed(on_topic)]
            if one.kind in STATEMENTS and self._holds(one) and one.said >= old.said
            if one.trusted >= old.trusted and self._sees(one)
        }
        return [*found.values()][:2]

    def _holds(self, record: MemoryRecord) -> bool:
        return record.state == "current" if self._as_of is None else record.holds_at(self._as_of)

    def _sees(self, record: MemoryRecord) -> bool:
        return self._viewer.sees_memory(self._scope, record)


def _place(hit: Match) -> Place:
    return hit.log or b"", hit.seq or 0


def _later(change: _Change) -> list[MemoryRecord]:
    """Its successors, but for itself where it was corrected."""
    return [one for one in change.now if one.id != change.old.id]


def _tells_of(hit: Match, change: _Change) -> bool:
    """Whether a message is the old statement's source, a reply to that, or an earlier repeat."""
    old, (log, seq), text = change.old, _place(hit), normal(hit.text)
    has_lost = bool(change.lost & words(hit.text))
    for source in (one for one in old.evidence if one.log == log):
        if seq in source.entries and normal(source.quote.partition(" … ")[0]) in text:
            return has_lost or old.state != "current"
    news = [e for one in _later(change) for e in one.evidence if e not in old.evidence]
    if any(seq >= e.entries[0] if e.log == log else hit.at >= e.at for e in news):
        return False
    if not news and hit.at > old.history[-1].at:
        return False
    is_reply = hit.role == "assistant" and any(
        one.log == log and 0 < seq - one.entries[0] <= _REPLY_REACH for one in old.evidence
    )
    return has_lost and (is_reply or echoes(hit.text, change.text))


def noted(scope: Scope, viewer: Viewer, text: str, reference: str) -> str | None:
    """A message's text with its note. None once a memory that the note gives is out of reach."""
    references = reference.split()
    old: dict[str, None] = {}
    now: dict[str, None] = {}
    for one in references:
        if one not in _FIXED:
            if (texts := _texts_of(scope, viewer, one)) is None:
                return None
            old[texts[0]] = None
            now |= dict.fromkeys(texts[1:])
    notes = [f"{', '.join(old)} no longer hold{'s' * (len(old) == 1)}."] if old else []
    notes += [f"Now: {', '.join(now)}."] if now else []
    notes += [_FIXED[one] for one in references if one in _FIXED]
    return f"{text.rstrip()}{_OPENING}{' '.join(notes)}]" if notes else text


def without_note(text: str) -> str:
    return text.rpartition(_OPENING)[0] or text


def _texts_of(scope: Scope, viewer: Viewer, reference: str) -> list[str] | None:
    """The old statement in quotation marks, then those that hold instead."""
    repo, texts = scope.read(), []
    for id, _, version in (one.rpartition(":") for one in reference.split(">")):
        if not version.isdecimal():
            raise damaged("A recall entry's note cannot be read")
        if (record := repo.find(id)) is None or not viewer.sees_memory(scope, record):
            return None
        texts.append(f'"{scope.services.masked(record).as_of(int(version)).text}"')
    return texts
