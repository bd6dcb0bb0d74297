"""Finds a graph's items by a query, with the store's own search."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from langgraph.store.base import get_text_at_path

from threadkeep._api.resources import Resources
from threadkeep._jobs import queue
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._search.query import Match as SearchMatch
from threadkeep._search.query import Query
from threadkeep._search.search import EMBED_JOB
from threadkeep.integrations._langgraph_rows.items import Item, Items, Listed, kind_of
from threadkeep.integrations._langgraph_rows.trees import NODE

_LONGEST_WAIT = 10  # seconds for another worker's vectors; without them, words still match


class Match(NamedTuple):
    items: Items
    item: Item
    score: float | None = None


def searchable_text(tree: Any, paths: Sequence[str] | None) -> str:
    """The text at these paths, or else all of an item's strings and numbers."""
    value = _as_json(tree)
    if paths is None or "$" in paths:
        return "\n".join(_lines(value, ""))
    return "\n".join(text for path in paths for text in get_text_at_path(value, path))


def _as_json(tree: Any) -> Any:
    """An object counts as its fields, and bytes as nothing."""
    if type(tree) is list:
        return [*map(_as_json, tree)]
    if type(tree) is not dict:
        return None if type(tree) is bytes else tree
    if NODE in tree:
        return _as_json(tree[NODE][1])
    return {name: _as_json(member) for name, member in tree.items()}


def _lines(tree: Any, label: str) -> Iterator[str]:
    """A field's name stays by its value, for the secret filter to see."""
    if type(tree) is dict:
        for name, member in tree.items():
            yield from _lines(member, f"{name}: ")
    elif type(tree) is list:
        for member in tree:
            yield from _lines(member, label)
    elif type(tree) in (str, int, float) and tree != "":
        yield f"{label}{tree}"


def ranked(
    resources: Resources,
    places: Sequence[tuple[Listed, Items]],
    query: str,
    passes: Callable[[Item], bool],
    limit: int,
) -> list[Match]:
    homes = {items.space.owner: items for _, items in places}
    for items in homes.values() if resources.search.handlers else ():
        _finish_embedding(resources, items.space)
    found: list[Match] = []

    def accept(hit: SearchMatch) -> bool:
        items = homes[hit.owner]
        item = items.get([bytes.fromhex(hit.document or "")])[0]
        if item is None or not passes(item):
            return False
        found.append(Match(items, item, hit.score))
        return True

    kinds = {kind_of(listed.namespace) for listed, _ in places}
    resources.search.find(list(homes), Query(query, limit=limit, kinds=kinds, accept=accept))
    return found


def _finish_embedding(resources: Resources, space: Namespace) -> None:
    """A graph expects to find by meaning what it has just put."""
    slot = queue.Slot(resources.db, EMBED_JOB, space.partition)
    deadline = time.monotonic() + _LONGEST_WAIT
    while (job := slot.read()) and not job.error and time.monotonic() < deadline:
        if claim := resources.worker._claim(slot, job.listed):
            resources.worker._run(claim)
        else:
            time.sleep(0.01)
