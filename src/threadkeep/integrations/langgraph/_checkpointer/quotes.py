"""Stores once the text of a message that a node returned as plain data, such as a dict.

The reducer makes a message object of it, which becomes the entry. What the node returned is kept
as it was, with each long text replaced by a quote: the entry, and the way to the text within it.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from threadkeep.integrations._langgraph_rows.trees import NODE, QUOTE, Pointer, link, read_link

_SHORTEST = 64
_VERBATIM = -1
# How a call's arguments may have been written as JSON. The order is part of the stored format.
_STYLES: list[dict[str, Any]] = [
    {"ensure_ascii": escaped, "separators": separators}
    for separators in ((",", ":"), (", ", ": "))
    for escaped in (False, True)
]


def quotes_of(state: Any, seq: int) -> dict[str, Any]:
    """A quote for each long text in the message that entry `seq` holds."""
    entry = link(Pointer.RUN, seq, seq)
    return {
        text: {NODE: [QUOTE, [entry, *way]]}
        for text, way in _texts(state, ())
        if len(text) >= _SHORTEST
    }


def _texts(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str, list[Any]]]:
    if type(value) is str:
        yield value, [_VERBATIM, *path]
    elif type(value) in (dict, list):
        if path[-1:] == ("args",):
            with suppress(TypeError, ValueError):
                for number, style in enumerate(_STYLES):
                    yield json.dumps(value, **style), [number, *path]
        for key, member in value.items() if type(value) is dict else enumerate(value):
            if type(key) in (str, int):
                yield from _texts(member, (*path, key))


def text_in(state: Any, style: int, *path: str | int) -> str:
    """The text that a quote stands for. A malformed quote raises LookupError or TypeError."""
    for key in path:
        state = state[key]
    return str.__str__(state) if style == _VERBATIM else json.dumps(state, **_STYLES[style])


def quoted(tree: Any, quotes: Mapping[str, Any]) -> Any:
    """A copy of the tree, with quotes in place of those texts."""
    if type(tree) is str:
        return quotes.get(tree, tree)
    if type(tree) is list:
        return [quoted(member, quotes) for member in tree]
    if type(tree) is not dict or read_link(tree):
        return tree
    if NODE not in tree:
        return {key: quoted(member, quotes) for key, member in tree.items()}
    name, state = tree[NODE]
    return tree if name == QUOTE else {NODE: [name, quoted(state, quotes)]}
