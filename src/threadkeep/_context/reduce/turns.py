"""Chooses the identifiers for the note that stands in for what was left out."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import chain, islice, zip_longest

from threadkeep._context import identifiers
from threadkeep._context.entries import FoundIdentifier, Reduction
from threadkeep._context.render.layout import Layout, shown_items
from threadkeep._context.window import Window

_MOST_CANDIDATES = 5000


def choose_identifiers(
    window: Window, plan: Reduction, layout: Layout, fits: Callable[[str], bool]
) -> tuple[FoundIdentifier, ...]:
    """The newest that `layout` does not show, as many as fit."""
    whole = {item.seq for item in shown_items(window, plan)} - {s.seq for s in plan.shortened}
    hidden = (i for i in reversed(window.items.values()) if not i.leading and i.seq not in whole)
    found = chain.from_iterable(identifiers.in_message(i.record.message, i.seq) for i in hidden)
    candidates = identifiers.distinct(
        chain(islice(found, _MOST_CANDIDATES), window.plan.identifiers)
    )
    visible = {value for piece in layout.pieces for value in identifiers.values_in(piece.message)}
    candidates = [one for one in candidates if one.value not in visible]
    # One search result can list hundreds, which must not crowd out those that were in use.
    used, seen = [c for c in candidates if c.used], [c for c in candidates if not c.used]
    ranked = [one for pair in zip_longest(used, seen) for one in pair if one]

    def first(count: int) -> list[FoundIdentifier]:
        return sorted(ranked[:count], key=lambda one: -one.seq)

    counts = range(1, len(ranked) + 1)
    return tuple(
        first(bisect_right(counts, False, key=lambda n: not fits(identifiers.listed(first(n)))))
    )
