"""Graph values as plain data. What is stored can name only a type on the allow-list."""

import re
import sys
from collections.abc import Iterable
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfoNotFoundError

from langchain_core.messages import BaseMessage

from threadkeep import InputError
from threadkeep.integrations._langgraph_rows.borrowed import (
    MAX_DEPTH,
    UNREADABLE,
    Refusal,
    damaged,
    newer,
)
from threadkeep.integrations._langgraph_rows.trees import ATOMS, NODE
from threadkeep.integrations.langgraph._types import (
    ARRAY,
    BUILT_IN,
    NUMPY_SCALAR,
    PAIRS,
    Shape,
    allowed_shapes,
    shape_of,
)


class _Unlisted(Refusal):
    def __init__(self, cause: str, kind: type) -> None:
        super().__init__(cause)
        self.kind = kind


def unlisted_kind(error: Exception) -> type | None:
    """The type that `flatten` refused with this error, if `allow` could list it."""
    return error.__context__.kind if isinstance(error.__context__, _Unlisted) else None


class Values:
    """`flatten` gives JSON, with bytes allowed, in which an object is {"@": [its type, state]}."""

    def __init__(self, allow: Iterable[type] = ()) -> None:
        self.allowed = allowed_shapes(allow)
        self._shapes = {**BUILT_IN, **self.allowed}
        shapes = (*self._shapes.values(), PAIRS, ARRAY, NUMPY_SCALAR)
        self._named = {shape.name: shape for shape in shapes}
        self.message_types = frozenset(k for k in self._shapes if issubclass(k, BaseMessage))
        self.message_shapes = {kind: self._shapes[kind] for kind in self.message_types}
        self.message_names = {shape.name: kind for kind, shape in self.message_shapes.items()}

    def flatten(self, value: Any, place: str = "value") -> Any:
        """Raises InputError, naming the field, for a value that would not come back."""
        try:
            return self._flatten(value, 0)
        except Refusal as refusal:
            raise refusal.as_error(place) from None

    def revive(self, tree: Any) -> Any:
        """A fresh copy of what was flattened."""
        kind = type(tree)
        if kind is list:
            return self._revive_list(tree)
        if kind is not dict:
            return tree
        if NODE in tree:
            return self._revive_node(tree[NODE])
        return {k: v if type(v) in ATOMS else self.revive(v) for k, v in tree.items()}

    def _revive_list(self, tree: list[Any]) -> list[Any]:
        return [v if type(v) in ATOMS else self.revive(v) for v in tree]

    def _revive_node(self, node: list[Any]) -> Any:
        name, state = node
        is_ours = "." not in name  # an application's types are named with their module
        if name not in self._named:
            if is_ours:
                raise newer(f"A stored value has a type, {name!r:.60},")
            raise InputError(
                f"A stored value is a {name:.200}, which is not on the allow-list, so it was "
                "not loaded. Pass that class in allow=[…]."
            )
        shape, state = self._named[name], self.revive(state)
        if not isinstance(state, shape.kept_as):
            raise damaged(f"A stored {name} is malformed")
        try:
            return shape.build(state)
        except ZoneInfoNotFoundError as error:
            raise InputError(
                f"This machine has no time zone {state:.60}. Install tzdata."
            ) from error
        except (*UNREADABLE, re.error, OSError) as error:
            if is_ours:
                raise damaged(f"A stored {name} cannot be read ({error!s:.200})") from error
            raise InputError(
                f"A stored {name} no longer fits its class ({error!s:.200}). "
                "Change the class so that it accepts the stored value."
            ) from error

    def _flatten(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in ATOMS:
            return value
        if depth >= MAX_DEPTH - 8:
            raise Refusal("is nested too deep, or contains itself. Flatten it.")
        if kind is list:
            return self._flatten_list(value, depth)
        if kind is dict and NODE not in value and all(type(key) is str for key in value):
            return {key: self._member(key, member, depth) for key, member in value.items()}
        shape = PAIRS if kind is dict else self._shapes.get(kind) or _numpy_shape(value)
        if shape is None:
            return self._flatten(_plainer(value), depth + 1)
        return {NODE: [shape.name, self._flatten(shape.state(value), depth + 2)]}

    def _flatten_list(self, value: list[Any], depth: int) -> list[Any]:
        return [self._member(index, member, depth) for index, member in enumerate(value)]

    def _member(self, key: str | int, member: Any, depth: int) -> Any:
        try:
            return self._flatten(member, depth + 1)
        except Refusal as refusal:
            raise refusal.within(key) from None


def _numpy_shape(value: Any) -> Shape | None:
    if (numpy := sys.modules.get("numpy")) is None:
        return None
    if isinstance(value, numpy.ndarray):
        return ARRAY
    return NUMPY_SCALAR if isinstance(value, numpy.number | numpy.bool_) else None


def _plainer(value: Any) -> Any:
    """What LangGraph's own savers keep of an error, or of a subclass of a built-in type."""
    if isinstance(value, BaseException):
        return repr(value)
    if not isinstance(value, Enum):
        if isinstance(value, str):
            return str.__str__(value)
        bases: tuple[Any, ...] = (dict, list, int, float)
        for base in bases:
            if isinstance(value, base):
                return base(value)
    kind = type(value)
    cause = f"is a {kind.__module__}.{kind.__qualname__}, which is not on the allow-list."
    if shape_of(kind, ""):
        raise _Unlisted(f"{cause} Pass allow=[{kind.__name__}].", kind)
    raise Refusal(
        f"{cause} That takes only Pydantic models, dataclasses, enums and named tuples, so store "
        "one of those or plain data."
    )
