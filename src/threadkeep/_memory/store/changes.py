"""How memories are added, merged, replaced and restored. Each function stages one atomic change.

Time decides which of two conflicting statements holds, never the order in which they were stored.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from threadkeep._errors import InputError
from threadkeep._memory.store import procedures
from threadkeep._memory.store.records import RANK, STATEMENTS, MemoryRecord, Trust, new_id
from threadkeep._memory.store.repository import Edit, Repository
from threadkeep._storage import clock

PROFILE_CHARS = 2_000
_MOST_EVIDENCE = 20
MOST_CUES = 16
_MOST_OPERATIONS = 60  # of retirements, so that the change fits one commit

Done = list[tuple[Literal["added", "merged", "retired"], MemoryRecord]]
"""What a change did. The first item is the memory that was given, or the one that absorbed it."""


def add(edit: Edit, new: MemoryRecord, conflicts: Iterable[MemoryRecord] = ()) -> Done:
    """Store a memory in its place in time, among the statements that it conflicts with."""
    if new.kind == "procedure":
        edit.put(new)
        retired = procedures.enact(edit, new) if new.state == "current" else []
        return [("added", new), *(("retired", old) for old in retired)]
    start, done = new.valid_from, Done()
    # A less trusted word never displaces a more trusted one.
    named = edit.load(old.id for old in conflicts)
    rivals = [old for old in named if RANK[old.trust] <= RANK[new.trust] and not old.expired]
    successors = [old for old in rivals if old.said > new.said]
    for old in [old for old in rivals if old not in successors]:
        # "I left two weeks ago" also ends what was said last week.
        end = max(start, old.valid_from)
        if not old.holds_at(end) or (done and len(edit.operations()) > _MOST_OPERATIONS):
            continue
        if again := _heard_again(old, new.said):
            successors.append(edit.put(again))
            done.append(("added", again))
            old = old.changed(evidence=old.evidence[: -len(again.evidence)])
        ended = old.after("retired", state="retired", valid_until=end, replaced_by=new.id)
        done.append(("retired", edit.put(ended)))
        if old.kind == "profile" and new.trusted:
            new = new.changed(kind="profile")
    if successors:
        following = min(successors, key=lambda record: record.valid_from)
        new = new.changed(state="retired", valid_until=max(following.valid_from, start))
        new = new.changed(replaced_by=following.id)
    if not fits_profile(edit, new):
        new = new.changed(kind="fact")
    return [("added", edit.put(new)), *done]


def rewrite(edit: Edit, olds: Sequence[MemoryRecord], new: MemoryRecord, text: str) -> Done:
    """Replace `olds`, which `new` changes or ends, by a `text` that has the sources of all."""
    old, sources = olds[0], (source for one in [*olds, new] for source in one.evidence)
    evidence = sorted(dict.fromkeys(sources), key=lambda one: one.at)
    del evidence[1:-_MOST_EVIDENCE]
    whole = new.after(
        "merged",
        text,
        evidence=tuple(evidence),
        valid_from=evidence[-1].at,
        about=old.about,
        topic=old.topic or new.topic,
        happened="",
        cues=_cues(old, new),
        combined=True,
        preference=all(one.preference for one in [*olds, new]),
    )
    return add(edit, whole, olds)


def duplicate_of(repo: Repository, new: MemoryRecord) -> MemoryRecord | None:
    """The stored memory that says the same of the same time."""
    for old in repo.saying(new.text, new.valid_from):
        if old.kind == new.kind == "procedure":
            return old
        alike = old.kind == new.kind or (old.kind in STATEMENTS and new.kind in STATEMENTS)
        if alike and old.steps == new.steps and can_absorb(repo, old, new):
            return old
    return None


def can_absorb(repo: Repository, old: MemoryRecord, new: MemoryRecord) -> bool:
    """Whether both can be about one stretch of time, with no other statement between them."""
    if old.about.casefold() != new.about.casefold() or old.happened != new.happened:
        return False
    if old.preference != new.preference:
        return False  # only words that were checked as a preference may stand in one
    if old.from_tools and not new.from_tools:
        return False  # its quotes and history would follow the new word into other sessions
    if new.valid_from >= old.valid_from:
        return old.holds_at(new.valid_from)
    return not any(
        other.id != old.id and (other.valid_until or old.valid_from) > new.valid_from
        for topic in {old.topic, new.topic}
        for other in repo.on_topic(old.about, topic, new.valid_from)
        if other.valid_from < old.valid_from and other.kind in STATEMENTS
    )


def merge(edit: Edit, old: MemoryRecord, new: MemoryRecord, text: str | None = None) -> Done:
    """Count `new` as more evidence for `old`, which is reworded if `text` is given."""
    is_repeat = (new.places and new.places <= old.places) or new.evidence[0] in old.evidence
    # One message may add several details.
    if (is_repeat and text in (None, "", old.text)) or RANK[new.trust] < RANK[old.trust]:
        return []
    evidence = sorted(dict.fromkeys([*old.evidence, *new.evidence]), key=lambda one: one.at)
    del evidence[1:-_MOST_EVIDENCE]
    merged = old.changed(
        evidence=tuple(evidence),
        valid_from=min(old.valid_from, new.valid_from),
        confidence=max(old.confidence, new.confidence),
        topic=old.topic or new.topic,
        cues=_cues(old, new) if old.trusted == new.trusted else new.cues,
        expires=None
        if old.expires is None or new.expires is None
        else max(old.expires, new.expires),
    )
    if RANK[new.trust] > RANK[old.trust]:
        merged = merged.after("merged", new.text, new.trust, new.history[-1].stated)
    elif text and text != old.text and not old.history[-1].on_purpose:
        reworded = merged.after("merged", text)
        merged = reworded if fits_profile(edit, reworded) else merged
    if new.kind == "profile" and fits_profile(edit, promoted := merged.changed(kind="profile")):
        merged = promoted
    return [("merged", edit.put(merged))]


def state(edit: Edit, new: MemoryRecord) -> MemoryRecord:
    """The caller's own statement: it replaces whatever else is on its topic."""
    if old := duplicate_of(edit, new):
        if old.kind == "procedure" and (old.state, old.text) != ("current", new.text):
            procedures.enact(edit, old.after("restored", new.text, new.trust))
        else:
            merge(edit, old, new)
        record = edit.get(old.id)
        if new.expires is not None:
            record = edit.put(record.changed(expires=new.expires))
    else:
        record = add(edit, new, same_topic(edit, new))[0][1]
    if new.kind == "profile" != record.kind:
        raise _profile_is_full()
    return record


def same_topic(repo: Repository, new: MemoryRecord) -> list[MemoryRecord]:
    listed = repo.on_topic(new.about, new.topic, new.valid_from) if new.kind in STATEMENTS else []
    return [old for old in listed if old.kind in STATEMENTS]


def correct(edit: Edit, id: str, text: str, trust: Trust = "caller") -> MemoryRecord:
    old = edit.get(id)
    if old.text == text:
        return old
    new = old.after("corrected", text, trust, trust == "user", confidence=1.0, happened="", cues=())
    if not fits_profile(edit, new):
        raise _profile_is_full()
    return _stage(edit, new)


def retire(edit: Edit, id: str) -> MemoryRecord:
    old = edit.get(id)
    if old.state != "current":
        return old
    return _stage(edit, old.after("retired", state="retired", valid_until=clock.now()))


def restore(edit: Edit, id: str) -> MemoryRecord:
    """Undo a retirement. What replaced it stays: the two may both be true."""
    old = edit.get(id)
    if old.state == "current":
        return old
    if old.state != "retired":
        raise InputError(f"Memory {id} is {old.state}, not retired. Use approve() instead.")
    new = old.after("restored", state="current", valid_until=None, replaced_by=None)
    return _stage(edit, new if fits_profile(edit, new) else new.changed(kind="fact"))


def fits_profile(repo: Repository, record: MemoryRecord) -> bool:
    if (record.kind, record.state) != ("profile", "current"):
        return True
    others = (other for other in repo.standing("profile") if other.id != record.id)
    return sum(len(one.text) for one in [record, *others]) <= PROFILE_CHARS


def _stage(edit: Edit, record: MemoryRecord) -> MemoryRecord:
    edit.put(record)
    if record.kind == "procedure":
        procedures.publish(edit)
    return record


def _profile_is_full() -> InputError:
    return InputError(
        f"A profile holds {PROFILE_CHARS:,} characters, and this does not fit. "
        "Remember it as a fact, or retire part of the profile."
    )


def _cues(old: MemoryRecord, new: MemoryRecord) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*new.cues, *old.cues]))[:MOST_CUES]


def _heard_again(old: MemoryRecord, time: int) -> MemoryRecord | None:
    """If it was also said after `time`, it came true again then."""
    later = tuple(evidence for evidence in old.evidence[1:] if evidence.at > time)
    return old.changed(id=new_id(), evidence=later, valid_from=later[0].at) if later else None
