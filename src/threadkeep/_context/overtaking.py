"""Lets a request through when other writers got ahead of it with what no request reads.

Its entries then go behind theirs, so the numbers that it had expected for its own move on.
"""

from dataclasses import replace

from threadkeep._context.entries import Reduction
from threadkeep._context.explain import Context, facts_of
from threadkeep._log.calls.answers import digest_of
from threadkeep._log.entries import Kind
from threadkeep._log.head import Head
from threadkeep._log.marks import Mark
from threadkeep._log.reader import Reader


def matters(reader: Reader, upto: int) -> bool:
    """Whether any entry behind `upto` may change a request. State is never sent."""
    return any(entry.kind is not Kind.STATE for entry in reader.entries(upto + 1))


def head_to_follow(old: Head, reader: Reader) -> Head | None:
    """The reader's head, if what was decided at the old one still stands there."""
    stands = reader.head.revision == old.revision and reader.holds(Mark.of(old))
    return reader.head if stands and not matters(reader, old.seq) else None


def moved_on(reduction: Reduction, upto: int, passed: int) -> Reduction:
    """The reduction as it reads once `passed` entries have come in behind entry `upto`."""

    def moved(seq: int) -> int:
        return seq + passed if seq > upto else seq

    drift = reduction.drift
    return reduction.changed(
        moved_at=moved(reduction.moved_at),
        fold=moved(reduction.fold),
        drift=drift and drift._replace(at=moved(drift.at), since=moved(drift.since)),
    )


def renumbered(context: Context, upto: int, passed: int) -> Context:
    """The same request, with the numbers that its entries were given."""
    if not passed:
        return context
    facts, head = facts_of(context), context.head + passed
    moves = [replace(one, seq=one.seq + passed) if one.seq > upto else one for one in facts.moves]
    facts = replace(facts, moves=moves, reduction=moved_on(facts.reduction, upto, passed))
    return replace(context, head=head, id=f"{head}:{digest_of(context.id)}", _facts=facts)
