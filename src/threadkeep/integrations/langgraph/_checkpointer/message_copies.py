"""Private copies of a thread's messages. Nodes change messages in place, so none is shared."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any

from threadkeep.integrations._langgraph_rows.borrowed import Role
from threadkeep.integrations._langgraph_rows.trees import ATOMS
from threadkeep.integrations.langgraph._types import assemble
from threadkeep.integrations.langgraph._values import Values

_EMPTY: dict[type, Any] = {dict: {}, list: []}
_COMPARED: tuple[tuple[Callable[[Any], Any], Callable[[Any], Any]], ...] = (
    (type, attrgetter("_kind")),
    (attrgetter("__dict__"), attrgetter("_fields")),
    (attrgetter("__pydantic_extra__"), attrgetter("_extra")),
)


class MessageCopy:
    """One version of one message: LangChain's, or a dict in a provider's format."""

    __slots__ = ("_empty", "_extra", "_fields", "_filled", "_kind", "digest", "message", "slot")

    def __init__(self, message: Any) -> None:
        self.message = message
        self.slot: MessageSlot | None = None  # the entries that hold it
        self.digest: bytes | None = None  # the row that holds it, for one that had no entry
        self._kind = type(message)
        is_dict = self._kind is dict
        fields = message if is_dict else message.__dict__
        self._fields = fields.copy()
        self._extra = None if is_dict else _shared(message.__pydantic_extra__)
        empty: list[Any] = []
        filled = []
        for name, value in fields.items():
            if (kind := type(value)) in ATOMS:
                continue
            if kind in _EMPTY and not value:
                self._fields[name] = _EMPTY[kind]
                empty.append((name, kind))
            else:
                filled.append(name)
        self._empty, self._filled = _layout(tuple(empty), tuple(filled))

    def matches(self, message: Any) -> bool:
        try:
            if type(message) is not self._kind:
                return False
            if self._kind is dict:
                return bool(message == self._fields)
            return bool(
                message.__dict__ == self._fields and message.__pydantic_extra__ == self._extra
            )
        except ValueError:  # it holds an array, which has no single truth value
            return False

    def copy(self) -> Any:
        fields = self._fields.copy()
        for name, kind in self._empty:
            fields[name] = kind()
        for name in self._filled:
            fields[name] = _copy(fields[name])
        if self._kind is dict:
            return fields
        if self._extra is None or self.message.__pydantic_private__:
            return deepcopy(self.message)
        given = self.message.__pydantic_fields_set__.copy()
        return assemble(self._kind, fields, _copy(self._extra) if self._extra else {}, given)


@dataclass(eq=False, slots=True)
class MessageSlot:
    """One place in the session's history: one entry, or the entries of one reply."""

    seqs: tuple[int, ...]  # the entries that hold its content
    origins: tuple[int, ...]  # the MESSAGE entries that those are, or replace
    items: list[MessageCopy]
    role: Role
    is_foreign: bool = False
    by_framework: bool = False

    def fits(self, items: Sequence[Any], at: int) -> bool:
        return self.items == items[at : at + len(self.items)]


class MessageCopies:
    """Finds the private copy that equals a message."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._by_key: dict[object, list[MessageCopy]] = {}
        self._columned: list[MessageCopy] = []
        self._columns: list[list[Any]] = [[] for _ in _COMPARED]  # what is compared of those
        self.count = 0

    def of(self, message: Any, place: str = "message") -> MessageCopy:
        key = _key(message)
        versions = self._by_key.get(key, ())
        for item in versions:
            if item.matches(message):
                return item
        tree = self._values.flatten(message, place)
        # Some values never compare equal to their copy, such as NaN, arrays and errors.
        for item in versions[:1]:
            if repr(self._values.flatten(item.message)) == repr(tree):
                return item
        return self._add(key, self._values.revive(tree))

    def of_each(self, messages: list[Any], likely: list[MessageCopy]) -> list[MessageCopy]:
        """A list usually starts with the items that it held before, and those compare in bulk."""
        if likely[: len(self._columned)] != self._columned:
            self._columned, self._columns = [], [[] for _ in _COMPARED]
        for column, (_, ours) in zip(self._columns, _COMPARED, strict=True):
            column += map(ours, likely[len(self._columned) :])
        self._columned, front = likely, messages[: len(likely)]
        with suppress(AttributeError, ValueError):  # dicts and arrays go one by one
            pairs = zip(self._columns, _COMPARED, strict=True)
            if all([*map(theirs, front)] == column for column, (theirs, _) in pairs):
                return [*likely, *map(self.of, messages[len(likely) :])]
        return [*map(self.of, messages)]

    def adopt(self, message: Any) -> MessageCopy:
        """For a message that was just read from the store, and so is already private."""
        key = _key(message)
        for item in self._by_key.get(key, ()):
            if item.matches(message):
                return item
        return self._add(key, message)

    def _add(self, key: object, message: Any) -> MessageCopy:
        item = MessageCopy(message)
        self._by_key.setdefault(key, []).insert(0, item)
        self.count += 1
        return item


def _key(message: Any) -> object:
    fields = message if type(message) is dict else message.__dict__
    if (id := fields.get("id")) and type(id) is str:
        return id
    # Some models give every call the same id.
    texts = (fields.get("tool_call_id"), fields.get("content"))
    return tuple(text for text in texts if text and type(text) is str) or repr(fields)


def _shared(value: Any) -> Any:
    """Most fields are empty. With one object for them all, a long list compares much faster."""
    return _EMPTY[type(value)] if type(value) in _EMPTY and not value else value


@lru_cache(maxsize=256)
def _layout(*parts: Any) -> Any:
    """One copy for all messages of a shape, which leaves the garbage collector less to walk."""
    return parts


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        if not value:
            return {}
        return {key: v if type(v) in ATOMS else _copy(v) for key, v in value.items()}
    if kind is list:
        return [v if type(v) in ATOMS else _copy(v) for v in value] if value else []
    return deepcopy(value)
