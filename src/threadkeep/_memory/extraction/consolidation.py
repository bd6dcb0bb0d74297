"""Fits a learned memory in among those stored. A model may advise; code decides what is allowed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from threadkeep._memory.recall import lookup
from threadkeep._memory.recall.viewer import Viewer
from threadkeep._memory.store import changes, procedures
from threadkeep._memory.store.changes import Done
from threadkeep._memory.store.records import RANK, STATEMENTS, MemoryRecord
from threadkeep._memory.store.repository import Edit, Repository, Scope
from threadkeep._memory.words import negates, normal, restates, share, words
from threadkeep._search.query import Query

_MOST_RELATED = 8
_SUMMARY_CHARS = 1_200


@dataclass(frozen=True, slots=True)
class Plan:
    """What to do with a learned memory, and to which stored ones."""

    action: Literal["add", "merge", "supersede", "ignore"] = "add"
    old: tuple[str, ...] = ()
    text: str = ""


def similar(scope: Scope, text: str, limit: int, as_of: int | None = None) -> list[MemoryRecord]:
    query = Query(text, limit=limit, kinds=STATEMENTS, as_of=as_of)
    found = lookup.find([scope], query, Viewer.outside(tool_output=True))
    return [one.record for one in found if one.record]


def related(
    scope: Scope, repo: Repository, new: MemoryRecord, earlier: Sequence[MemoryRecord]
) -> list[MemoryRecord]:
    """The statements that `new` is allowed to change. `earlier` ones are about to be stored."""
    if new.kind not in STATEMENTS:
        return []
    on_topic = sorted(changes.same_topic(repo, new), key=lambda old: old.state != "current")
    near = [*earlier, *on_topic, *similar(scope, f"{new.topic} {new.text}", _MOST_RELATED)]
    allowed = {
        old.id: old
        for old in near
        if old.kind in STATEMENTS and RANK[old.trust] <= RANK[new.trust] and same_subject(old, new)
    }
    return list(allowed.values())[:_MOST_RELATED]


def same_subject(old: MemoryRecord, new: MemoryRecord) -> bool:
    if normal(old.about) != normal(new.about):
        return False
    was, now, said, says = (words(text) for text in (old.topic, new.topic, old.text, new.text))
    kept, repeated = share(said, says), share(says, said)
    if kept == 1 and negates(old.text) != negates(new.text):
        return True
    if was and now:
        return len(was & now) * 2 >= len(was | now) or (kept > 0.5 and repeated >= 0.5)
    return min(kept, repeated) >= 0.5 or share(now, said) > 0.5 or share(was, says) > 0.5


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
        both = words(olds[0].text) | words(new.text)
        if negates(olds[0].text) == negates(new.text):
            if not plan.text:
                return changes.merge(edit, olds[0], new)
            is_faithful = words(plan.text) <= both and share(both, words(plan.text)) >= 0.75
            if is_faithful and negates(plan.text) == negates(new.text) and olds[0].trusted:
                return changes.merge(edit, olds[0], new, plan.text)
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
