"""Fits a learned memory in among those stored. A model may advise; code decides what is allowed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

from threadkeep._memory.extraction.prompts import Action
from threadkeep._memory.recall import lookup
from threadkeep._memory.recall.viewer import Viewer
from threadkeep._memory.store import changes, procedures
from threadkeep._memory.store.changes import Done
from threadkeep._memory.store.records import RANK, STATEMENTS, MemoryRecord
from threadkeep._memory.store.repository import SEARCHED, Edit, Repository, Scope
from threadkeep._memory.words import normal, restates, share, words
from threadkeep._search.query import Query

_MOST_RELATED = 8
_SUMMARY_CHARS = 1_200


@dataclass(frozen=True, slots=True)
class Plan:
    """What to do with a learned memory, and to which stored ones."""

    action: Action = "add"
    old: tuple[str, ...] = ()
    text: str = ""


def similar(
    scope: Scope, text: str, limit: int, kinds: Collection[str] | None = STATEMENTS
) -> list[MemoryRecord]:
    query = Query(text, limit=limit, kinds=kinds or SEARCHED)
    found = lookup.find([scope], query, Viewer.outside(tool_output=True))
    return [one.record for one in found if one.record]


def if_few(repo: Repository, most: int) -> list[MemoryRecord]:
    """All of a scope's current statements, if they are few enough for a model to read."""
    records = [*islice(repo.all(), 3 * most)]
    current = [one for one in records if one.state == "current" and one.kind in STATEMENTS]
    return current if len(records) < 3 * most and len(current) <= most else []


def related(
    scope: Scope,
    repo: Repository,
    new: MemoryRecord,
    earlier: Sequence[MemoryRecord],
    always: Sequence[MemoryRecord],
) -> list[MemoryRecord]:
    """The statements that `new` is allowed to change. `earlier` ones are about to be stored.

    `always` are compared whatever their words, since "Eats fish now" may end "Is vegan".
    """
    if new.kind not in STATEMENTS:
        return []
    subject = words(_subject(new))
    near = [
        *sorted(changes.same_topic(repo, new), key=lambda old: old.state != "current"),
        *(one for one in reversed(earlier) if words(_subject(one)) & subject),
        *similar(scope, _subject(new), _MOST_RELATED),
    ][: 2 * _MOST_RELATED]
    allowed = {
        old.id: old
        for old in [*near, *always]
        if old.kind in STATEMENTS and RANK[old.trust] <= RANK[new.trust]
        # What one message says is true together, as in "I work at B now. I left A."
        if old.evidence[0].places != new.evidence[0].places or old.said != new.said
    }
    return list(allowed.values())


def _subject(record: MemoryRecord) -> str:
    return " ".join([record.topic, record.text, *record.cues])


def on_one_topic(old: MemoryRecord, new: MemoryRecord) -> bool:
    subjects = {(normal(one.about), normal(one.topic)) for one in (old, new)}
    return bool(old.topic) and len(subjects) == 1


def may_tell_of(olds: Sequence[MemoryRecord], ending: MemoryRecord) -> bool:
    """Whether an ending may take in the words of what it ends."""
    is_fit = (RANK[old.trust] == RANK[ending.trust] and old.said <= ending.said for old in olds)
    return bool(olds) and all(is_fit)


def must_wait(new: Sequence[MemoryRecord], plans: dict[str, Plan]) -> set[str]:
    """Those that reword a memory which an earlier one rewords too, and have to build on that."""
    reworded: set[str] = set()
    waiting: set[str] = set()
    for record in new:
        plan = plans.get(record.id, Plan())
        if waiting.intersection(plan.old) or (plan.text and reworded.intersection(plan.old)):
            waiting.add(record.id)
        elif plan.text:
            reworded.update(plan.old)
    return waiting


def only_repeats(scope: Scope, new: MemoryRecord) -> bool:
    """Whether an untrusted source merely says back what is remembered already."""
    if new.trusted or new.kind not in ("fact", "summary"):
        return False
    return any(
        restates(new.text, old.text) and share(words(new.text), words(old.text)) >= 0.5
        for old in similar(scope, new.text, _MOST_RELATED)
    )


def apply(edit: Edit, new: MemoryRecord, plan: Plan) -> Done:
    if old := changes.duplicate_of(edit, new):
        # A rule that was denied or rolled back is not proposed again.
        return changes.merge(edit, old, new) if old.kind != "procedure" else []
    if new.kind == "summary":
        return _add_summary(edit, new)
    if new.kind == "procedure":
        return _add_procedure(edit, new)
    olds = [old for id in plan.old if (old := edit.find(id))]
    if plan.action == "ignore":
        return []
    if plan.action == "merge" and olds and changes.can_absorb(edit, olds[0], new):
        return changes.merge(edit, olds[0], new, plan.text if olds[0].trusted else None)
    if plan.action == "revise" and plan.text and olds and olds[0].state == "current":
        # The rewritten text carries the old one's words, so it cannot have more trust than that.
        if RANK[olds[0].trust] == RANK[new.trust]:
            return changes.rewrite(edit, olds[:1], new, plan.text)
        return changes.add(edit, new, olds)
    if plan.action == "supersede" and plan.text and olds and len(olds) == len(plan.old):
        return changes.rewrite(edit, olds, new, plan.text)
    return changes.add(edit, new, olds if plan.action == "supersede" else ())


def _add_summary(edit: Edit, new: MemoryRecord) -> Done:
    """A session's summary on one topic grows, until it is long enough to start another."""
    for old in reversed(edit.on_topic(new.about, new.topic)):
        is_same = (old.kind, old.state, old.trust) == ("summary", "current", new.trust)
        if is_same and old.evidence[0].session == new.evidence[0].session:
            if new.text in old.text:
                return []
            if len(old.text) + len(new.text) < _SUMMARY_CHARS:
                grown = old.after("merged", f"{old.text} {new.text}", expires=new.expires)
                return [("merged", edit.put(grown.changed(evidence=old.evidence + new.evidence)))]
    return changes.add(edit, new)


def _add_procedure(edit: Edit, new: MemoryRecord) -> Done:
    is_full = len(edit.standing("procedure")) >= procedures.MOST_RULES
    # What the caller laid down gives way only when a person approves.
    overrules = any(old.trust == "caller" for old in procedures.displaced(edit, new))
    return changes.add(edit, new.changed(state="proposed") if is_full or overrules else new)
