"""The text by which a search finds an item."""

from collections.abc import Iterator, Sequence
from typing import Any

from langgraph.store.base import get_text_at_path

from threadkeep.integrations._langgraph_rows.trees import NODE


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
